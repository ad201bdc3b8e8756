"""The depth of a potential's wells, which decides how slowly it must be cooled."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdiff.exact.grid import Grid, probe, refine
from jaxdiff.exact.sampling import float64, zooms

_TIE = 1e-9  # minima that differ by this share of the barrier between them are equally low


@float64
def critical_gamma(U: Callable, domain: Any, *, args: tuple = (), cells: int | None = None) -> float:
    """γ₀, above which `simulated_annealing` reaches the global minima; 0 if there are no others.

    γ₀² is twice the depth of the deepest well that is not global. Minima within round-off of the lowest are global.
    The arguments are as in `evolve`.

    >>> round(critical_gamma(lambda x: x**4 / 4 + x**3 / 3 - x**2, (-5, 5)) ** 2, 6)
    0.833333
    """
    fine = probe(U, domain, args)
    scale = _depth(fine)
    if cells is None and scale == 0:
        return 0.0
    depth = refine(fine, scale / 10, cells, _depth, lambda a, b: abs(a - b) / (max(a, b) or 1), 1e-6)
    return float(np.sqrt(2 * depth))


def _depth(grid: Grid) -> float:
    """The longest climb that any point needs to reach a global minimum."""
    levels = _turning_levels(grid)
    if grid.wraps:
        levels = np.r_[levels[levels.argmin() :], levels[: levels.argmin() + 1]]
    round_off = 64 * np.spacing(abs(levels.min()))
    levels = levels - levels.min()
    first = levels.argmin()
    barrier = np.r_[np.maximum.accumulate(levels[first::-1])[:0:-1], np.maximum.accumulate(levels[first:])]
    is_global = levels <= _TIE * barrier + round_off

    def highest_since_global(order: slice) -> np.ndarray:
        pairs = zip(levels[order], is_global[order], strict=True)
        highs = itertools.accumulate(pairs, lambda high, at: at[0] if at[1] else max(high, at[0]), initial=np.inf)
        return np.array(list(highs))[1:][order]

    depth = np.max(np.minimum(highest_since_global(np.s_[:]), highest_since_global(np.s_[::-1])) - levels)
    return float(depth) if depth > round_off else 0.0


def _turning_levels(grid: Grid) -> np.ndarray:
    """U at both ends and at each extremum between them, in order, found to round-off so that ties show."""
    # Just inside the ends, where U may be singular.
    x = np.r_[grid.lower + 1e-9 * grid.width, grid.x, grid.upper - 1e-9 * grid.width]
    first, last = grid.finite_energy_at(x[[0, -1]])
    values = np.r_[first, grid.finite_values, last]
    slope = np.sign(np.diff(values))
    turns = np.flatnonzero(slope[:-1] != slope[1:]) + 1
    if not len(turns):
        return values[[0, -1]]
    upward = np.sign(slope[turns] - slope[turns - 1])[:, None]
    best, reach = x[turns, None], grid.width
    for fractions in zooms(len(turns)):
        points = np.clip(best + reach * (2 * fractions - 1), x[0], x[-1])
        found = upward * grid.finite_energy_at(points.ravel()).reshape(points.shape)
        best, reach = np.take_along_axis(points, found.argmin(1, keepdims=True), 1), 2 * reach * fractions[1]
    return np.r_[values[0], upward[:, 0] * found.min(1), values[-1]]
