"""Finding the potential that a command names."""

import argparse
import contextlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdiff import potentials
from jaxdiff.cli import values
from jaxdiff.steppers.euler import potential_at


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of `load_with_start`."""
    add = parser.add_argument
    add("potential", nargs="?", default="quartic", help="a built-in name or path/to/file.py:function (default quartic)")
    add_start(parser, "the start, such as 1,2; default 0 for a file")


def add_start(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--x0", type=values.numbers, nargs="+", action="append", metavar="X", help=summary)


def given_start(options: argparse.Namespace) -> np.ndarray | None:
    """--x0 is given once, or once for each coordinate."""
    points = [values.point(words) for words in options.x0 or []]
    if len(points) > 1 and any(point.ndim for point in points):
        raise ValueError(f"--x0 is one point, but is given {len(points)} times; write all of it like --x0 1,2,3")
    return np.array(points) if len(points) > 1 else next(iter(points), None)


def load_with_start(options: argparse.Namespace) -> tuple[Callable, potentials.Potential | None, np.ndarray]:
    """The potential, the same again if it is a built-in, and a start at which it works."""
    potential = load_potential(options.potential)
    known = potential if isinstance(potential, potentials.Potential) else None
    if (x0 := given_start(options)) is None:
        x0 = np.asarray(known.start if known else 0.0)
    if not np.isfinite(x0).all():
        raise ValueError("--x0 must be finite")
    check_potential(options.potential, potential, x0)
    return potential, known, x0


def load_potential(name: str) -> Callable:
    """A built-in name, or `path/to/file.py:function`."""
    name = name.strip()
    if built_in := potentials.BY_NAME.get(name.lower().replace("-", "_")):
        return built_in
    file, _, function = (name, "", "") if name.endswith(".py") else name.removesuffix("()").rpartition(":")
    if not (file := file.rstrip(":")):
        raise ValueError(
            f"{name!r} is neither path/to/file.py:function nor a built-in potential ({', '.join(potentials.BY_NAME)})"
        )
    module = _run_file(file)
    if not callable(getattr(module, function, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        fault = f"{file} has no function {function!r}" if function else f"name a function, as in {file}:function"
        raise ValueError(f"{fault}; it defines {', '.join(own) or 'none'}")
    return getattr(module, function)


def _run_file(file: str) -> types.ModuleType:
    """As if it were a script without arguments, but for its `__main__` block."""
    path = values.path(file)
    if not path.exists():
        raise ValueError(f"there is no file {path}; write the potential as path/to/file.py:function")
    source = path.read_bytes()
    # Under its own name, its neighbours and the worker processes that it spawns can import it.
    name = path.stem if path.suffix == ".py" and path.stem not in sys.modules else "_jaxdiff_potential"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    arguments, sys.argv = sys.argv, [file]
    try:
        with _blaming(file, path):
            exec(compile(source, path, "exec"), vars(module))
    finally:
        sys.argv = arguments
    return module


def check_potential(name: str, potential: Callable, x0: Any) -> None:
    """Trace the potential at the start, so that a mistake in either is reported in a line."""
    with blaming(f"{name} with an x of shape {x0.shape} (see --x0)", potential):
        jax.eval_shape(lambda x: potential_at(potential, x, ()), x0)


def blaming(subject: str, potential: Callable) -> Any:
    """A block or a decorator that turns a failure of the user's function into one line."""
    return _blaming(subject, Path(getattr(getattr(potential, "__code__", None), "co_filename", "")))


@contextlib.contextmanager
def _blaming(subject: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        message = str(error).split("\n--------------------")[0]  # JAX appends a note on its tracebacks
        message = message.replace("call jd.minimize(jd.blackbox(fun), ...)", "use jaxdiff minimize --blackbox")
        raise ValueError(f"{subject} failed{where}: {type(error).__name__}: {message}") from error
