"""What the solvers do with a user's function: evaluate it in float64, check it, and search along it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdiff._checks import number
from jaxdiff._tabulate import CHUNK, in_float64
from jaxdiff._trees import is_traced

_RESOLUTION = 1e-12  # of a search between two points, as a share of their distance

float64 = in_float64()
"""The decorator of every public function."""


def concrete(name: str, value: Any, **limits: float) -> float:
    if is_traced(value):
        raise TypeError(f"{name} is traced, but jd.exact returns NumPy values; call it outside jit, vmap and grad")
    return float(number(name, value, **limits))


def require(name: str, rule: str, holds: np.ndarray, values: np.ndarray, variable: str, points: np.ndarray) -> None:
    """Refuse a tabulated function at the first point where a rule is broken."""
    if not holds.all():
        first = np.argmin(holds)
        raise ValueError(f"{name} must be {rule}, but it is {values[first]:g} at {variable} = {points[first]:g}")


def zooms(searches: int) -> list[np.ndarray]:
    """For each round of some searches that go side by side, points from 0 to 1: as many as one call evaluates."""
    pieces = 2 * max(min(CHUNK // searches - 1, 2048) // 2, 4)
    return [np.linspace(0, 1, pieces + 1)] * math.ceil(-math.log(_RESOLUTION, pieces / 2))


def boundary(holds: Callable, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Between each pair of points, the last one at which a condition holds."""
    pairs = np.arange(len(inside))
    for fractions in zooms(len(inside)):
        points = inside[:, None] + (outside - inside)[:, None] * fractions
        held = holds(points[:, 1:-1].ravel()).reshape(len(pairs), -1)
        last = np.logical_and.accumulate(held, axis=1).sum(1)
        inside, outside = points[pairs, last], points[pairs, last + 1]
    return inside
