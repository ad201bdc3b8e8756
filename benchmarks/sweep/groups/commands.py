"""Whole processes, from start to exit: the imports and the commands, beside the plain script that does the same.

Each job keeps its compiled programs in a folder that is empty at its first call; all share their bytecode. The plain
`run` is a `lax.scan` with `jax.random`, and must find the same share in the global well. The plain `minimize` is
SciPy's `dual_annealing` on a NumPy function, so it never imports JAX, and must find the same minimum.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

from benchmarks.sweep.row import Row

_BYTECODE = tempfile.TemporaryDirectory()
_HELP = "import argparse; argparse.ArgumentParser(prog='jaxdiff').parse_args(['--help'])"
_LIST = "from jaxdiff.potentials import BY_NAME; print(*BY_NAME.values(), sep='\\n')"
_RUN = """
import jax, jax.numpy as jnp
slope = jax.grad(lambda x: jnp.sum(x**4 / 4 + x**3 / 3 - x**2))
def step(x, n):
    noise = jax.random.normal(jax.random.fold_in(jax.random.key(0), n), x.shape)
    return x - 0.1 * slope(x) + jnp.sqrt(0.4 / jnp.log(0.1 * n + 10)) * noise, None
print(jax.jit(lambda: jnp.mean(jax.lax.scan(step, jnp.ones({particles}), jnp.arange(2000))[0] < 0))())
"""
_MINIMIZE = """
import numpy as np
from scipy.optimize import dual_annealing
f = lambda x: np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))
print(dual_annealing(f, [(-5.12, 5.12)] * {dimension}, rng=0, callback=lambda x, value, _: value < 1e-6).fun)
"""


def process(*arguments: str) -> Callable[[], str]:
    folder = tempfile.TemporaryDirectory()  # it lives as long as the job

    def job() -> str:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        environment |= {"PYTHONPYCACHEPREFIX": _BYTECODE.name, "JAX_COMPILATION_CACHE_DIR": folder.name}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    return job


def command(line: str) -> Callable[[], str]:
    return process("-m", "jaxdiff", *line.split())


def both_say(word: str) -> Callable[[str, str], None]:
    def agree(ours: str, theirs: str) -> None:
        assert word in ours
        assert word in theirs

    return agree


def close(key: str, tolerance: float) -> Callable[[str, str], None]:
    def agree(ours: str, theirs: str) -> None:
        assert abs(json.loads(ours)[key] - float(theirs)) < tolerance, (ours, theirs)

    return agree


def rows() -> Iterator[Row]:
    ours = process("-c", "from jaxdiff import langevin, minimize, simulate; print(langevin)")
    yield Row(
        "import", ours, "blackjax", process("-c", "from blackjax import mala; print('langevin')"), both_say("langevin")
    )
    yield Row("--help", command("--help"), "bare argparse", process("-c", _HELP), both_say("usage: jaxdiff"))
    yield Row("list", command("list"), "a script", process("-c", _LIST), both_say("rastrigin"))
    for particles in (1000, 300_000):
        theirs, agree = (
            process("-c", _RUN.format(particles=particles)),
            close("share_in_global_well", 0.4 / particles**0.5),
        )
        yield Row(
            f"run, {particles:,} particles", command(f"run --particles {particles} --json"), "a script", theirs, agree
        )
    for dimension in (10, 50):
        ours = command(f"minimize rastrigin --dimension {dimension} --target 1e-6 --json")
        theirs = process("-c", _MINIMIZE.format(dimension=dimension))
        yield Row(f"minimize, Rastrigin in {dimension}-D", ours, "a SciPy script", theirs, close("fun", 1e-6))
