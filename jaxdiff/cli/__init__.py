"""The `jaxdiff` command."""

import argparse
import contextlib
import importlib
import json
import math
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from jaxdiff.cli.signals import Termination

# Each module has `add_arguments(parser)`, `execute(options) -> dict` and `describe(report) -> str`. Only the chosen one
# is imported, since JAX takes half a second.
_COMMANDS = {
    "run": ("run", "Anneal an ensemble of particles on a potential."),
    "minimize": ("minimize", "Find the global minimum of a potential."),
    "reproduce": ("reproduce", "Rerun the two papers' experiments, and print our numbers beside theirs."),
    "list": ("listing", "List the built-in potentials."),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # -1e-3, -Inf and -pi/2,0 are values, not options.
        self._negative_number_matcher = re.compile(r"-([\d.π∞]|inf|nan|pi\b|(j?np|math)\.)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _parse(arguments: Sequence[str]) -> tuple[Any, argparse.Namespace]:
    parser = _Parser(prog="jaxdiff", description="Global minima by diffusion.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{" + ",".join(_COMMANDS) + "}")
    command = None
    for name, (module, summary) in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        if name in arguments[:1]:
            command = importlib.import_module(f"{__name__}.{module}")
            command.add_arguments(subparser)
    return command, parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    termination = Termination()
    try:
        command, options = _parse(sys.argv[1:] if arguments is None else arguments)
        with _printing_to_stderr(), termination.as_ctrl_c():
            report = command.execute(options)
    except KeyboardInterrupt:
        print("jaxdiff: interrupted", file=sys.stderr)
        return 128 + (termination.number or signal.SIGINT)
    except (ValueError, TypeError, OSError) as error:
        print("jaxdiff: error:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    text = json.dumps(_finite(report)) if options.json else command.describe(report)
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows has no x⁴
    print(text.encode(encoding, "replace").decode(encoding))
    return 0


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Keep the prints of the user's file, and of any program that it starts, out of the result."""
    sys.stdout.flush()
    standard_output = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(standard_output, 1)
        os.close(standard_output)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity; they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
