"""Probability densities on a grid, and the Gibbs law."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdiff._tabulate import scalars, tabulator
from jaxdiff.exact.grid import Grid, probe, refine
from jaxdiff.exact.sampling import boundary, concrete, float64

_PIECES = 8  # of a cell, at whose ends a predicate is tested


@dataclasses.dataclass(frozen=True, eq=False)
class Density:
    """A law on equal cells; from `evolve`, one for each time, and `law[i]` picks one."""

    edges: np.ndarray
    """Of the cells."""
    density: np.ndarray
    """With the cells on the last axis."""

    @classmethod
    def of(cls, grid: Grid, mass: np.ndarray) -> "Density":
        return cls(np.linspace(grid.lower, grid.upper, grid.cells + 1), mass / grid.width)

    @property
    def x(self) -> np.ndarray:
        """The cells' centres."""
        return (self.edges[:-1] + self.edges[1:]) / 2

    @property
    def mass(self) -> np.ndarray:
        """The probability of each cell."""
        return self.density * (self.edges[-1] - self.edges[0]) / (len(self.edges) - 1)

    def __getitem__(self, index: Any) -> "Density":
        if self.density.ndim == 1:
            raise TypeError("this Density has no axis of times to index")
        return Density(self.edges, self.density[index])

    @float64
    def mean(self, fn: Callable | None = None) -> Any:
        """The mean of fn(x), or of x."""
        return np.tensordot(self.mass, self.x if fn is None else tabulator("fn", fn)(self.x), 1)[()]

    @float64
    def probability(self, predicate: Callable) -> Any:
        """The probability that predicate(x) holds. A cell in which the answer changes counts in part."""
        points = np.linspace(self.edges[0], self.edges[-1], _PIECES * len(self.x) + 1)
        holds_at = scalars("predicate", predicate)
        holds = holds_at(points)
        if holds.dtype != bool:
            raise TypeError("predicate must return True or False; for a number, use mean(fn)")
        share = holds[:-1].astype(float)
        if len(cut := np.flatnonzero(holds[:-1] != holds[1:])):
            inside, outside = points[cut + holds[cut + 1]], points[cut + holds[cut]]
            ends = boundary(holds_at, inside, outside)
            share[cut] = (ends - inside) / (outside - inside)
        return self.mass @ share.reshape(-1, _PIECES).mean(1)

    def cumulative(self, x: Any) -> np.ndarray:
        """The probability of lying below each x."""
        return np.apply_along_axis(lambda total: np.interp(x, self.edges, total), -1, self._totals)

    @functools.cached_property
    def _totals(self) -> np.ndarray:
        return np.cumsum(np.insert(self.mass, 0, 0, axis=-1), axis=-1)


def disagreement(coarse: Density, fine: Density) -> np.ndarray:
    """For each time, the largest difference between two cumulative laws, also inside the coarse cells."""
    return abs(coarse.cumulative(fine.edges) - fine._totals).max(-1)


@float64
def gibbs(U: Callable, temperature: float, domain: Any, *, args: tuple = (), cells: int | None = None) -> Density:
    """The Gibbs law, in proportion to exp(−U / temperature). The other arguments are as in `evolve`.

    >>> law = gibbs(lambda x: x**4 / 4 + x**3 / 3 - x**2, 1.0, (-5, 5))
    >>> print(f"{law.mean():.5f} {law.probability(lambda x: x < 0):.5f}")
    -1.48474 0.88775
    """
    temperature = concrete("temperature", temperature, above=0)

    def solve(grid: Grid) -> Density:
        return Density.of(grid, np.exp(grid.log_gibbs(temperature)))

    fine = probe(U, domain, args)
    reference = solve(fine)

    def distance(coarse: Density, finer: Density) -> float:
        # Two coarse grids can put a jump in U at the same wrong place.
        return disagreement(coarse, reference if len(finer.x) < fine.cells else finer).max()

    return refine(fine, temperature, cells, solve, distance, 1e-5, fewest=4096)
