"""Makes the stored searches beside this file. Those here are from jaxdiff 0.1.0, and must never be made again.

Each pickle holds the `AskTell`, its result as plain data, and the points that are out, if any.
"""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxdiff as jd

OPTIMUM = 0.5  # in every coordinate
FOLDER = Path(__file__).parent


def flat(x):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(x)])


def well(x):
    return np.sum(np.hypot(1, x - OPTIMUM) - 1)


def kinks(x):
    return abs(np.cumsum(x - OPTIMUM)).sum()


def waves(x):
    return np.sum(1 - np.cos(x - OPTIMUM))


def two_wells(x):
    return np.sum((x - OPTIMUM) ** 2 * ((x + 2) ** 2 + 0.3))


class Case(NamedTuple):
    fun: Callable
    options: dict
    told: int
    """Readings before it was stored."""
    out: int = 0
    """Points asked for and not told."""


def box(size):
    return [(-3, 5)] * size


CASES = {
    "trust-region": Case(well, {"bounds": box(3), "maxfev": 200}, 15),
    "kinks": Case(kinks, {"bounds": box(3), "maxfev": 900}, 150),
    "differences": Case(well, {"bounds": box(16), "maxfev": 600}, 55),
    "no-trend": Case(well, {"x0": np.linspace(1, 2, 201), "maxfev": 4000}, 1),
    "scouts": Case(two_wells, {"x0": [-2.0, -2.0], "bounds": box(2)}, 150),
    "pytree": Case(well, {"x0": {"w": np.ones((2, 2)), "b": (2.0, np.zeros(1))}, "maxfev": 400}, 20),
    "periodic": Case(waves, {"x0": [5.5, 6.0], "bounds": jd.periodic(0, 2 * np.pi), "maxfev": 200}, 8),
    "float32": Case(well, {"bounds": [*box(2), (OPTIMUM, OPTIMUM)], "dtype": np.float32, "maxfev": 200}, 8),
    "points-out": Case(well, {"bounds": box(4), "target": 1e-10}, 4, out=3),
    "finished": Case(two_wells, {"x0": -2.0, "bounds": (-3, 5), "maxfev": 120}, 120),
    "noisy": Case(well, {"bounds": box(2), "noisy": True, "maxfev": 1200}, 400),
    "noisy-wide": Case(well, {"bounds": box(16), "noisy": True, "maxfev": 2500}, 50, out=2),
}


def answer(opt, case, points, random):
    leaves = jax.tree.leaves(points)
    values = [case.fun(flat(point)) for point in zip(*leaves, strict=True)]
    opt.tell(values + case.options.get("noisy", 0) * 0.05 * random.normal(size=len(values)))


def summary(result):
    fields = {name: getattr(result, name) for name in ("x", "fun", "fun_error", "nit", "nfev", "message", "success")}
    return fields | {"status": result.status.name, "minima": list(map(tuple, result.minima))}


if __name__ == "__main__":
    for name, case in CASES.items():
        opt, random = jd.AskTell(**case.options), np.random.default_rng(0)
        while opt.nfev < case.told:
            answer(opt, case, opt.ask(case.told - opt.nfev), random)
        out = opt.ask(case.out) if case.out else None
        with open(FOLDER / f"{name}.pickle", "xb") as file:
            pickle.dump((opt, summary(opt.result), out), file, protocol=4)
