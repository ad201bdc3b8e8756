"""A potential on equal cells, and the refinement that decides how many it takes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jaxdiff import _checks
from jaxdiff._tabulate import Table, scalars
from jaxdiff.domains import Domain, reflecting
from jaxdiff.exact.sampling import boundary, concrete, require
from jaxdiff.mobility import Constant, Matrix, Mobility, as_mobility
from jaxdiff.steppers.protocol import check_args

Answer = TypeVar("Answer")

PROBE_CELLS = 2**16
_REMOTE = 1e7
_LAST_TOLERANCE = 0.003  # for the finest grid, before giving up
_FIXED_TOLERANCE = 0.01  # for a grid that the user chose


def centres(lower: float, upper: float, cells: int) -> np.ndarray:
    return lower + (upper - lower) / cells * np.arange(0.5, cells)


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """Face i lies between cells i and i + 1. The last one joins the ends, and is closed unless the grid wraps."""

    potential: Table
    mobility: Table
    lower: float
    upper: float
    wraps: bool
    cells: int = PROBE_CELLS

    def resized(self, cells: int) -> "Grid":
        if cells not in self._resized:
            self._resized[cells] = dataclasses.replace(self, cells=cells)
        return self._resized[cells]

    @functools.cached_property
    def _resized(self) -> dict[int, "Grid"]:
        return {}

    @property
    def width(self) -> float:
        return (self.upper - self.lower) / self.cells

    @functools.cached_property
    def x(self) -> np.ndarray:
        return centres(self.lower, self.upper, self.cells)

    def energy_at(self, x: np.ndarray) -> np.ndarray:
        return self.potential(x).astype(float, copy=False)

    def finite_energy_at(self, x: np.ndarray) -> np.ndarray:
        return _finite(self.energy_at(x), x)

    @functools.cached_property
    def values(self) -> np.ndarray:
        """U in each cell."""
        return self.energy_at(self.x)

    @functools.cached_property
    def finite_values(self) -> np.ndarray:
        return _finite(self.values, self.x)

    @functools.cached_property
    def lowest(self) -> float:
        return self.finite_values.min()

    @functools.cached_property
    def energy(self) -> np.ndarray:
        """U in each cell, above its lowest."""
        return self.values - self.lowest

    @functools.cached_property
    def rise(self) -> np.ndarray:
        """Of U, across each face."""
        return np.roll(self.energy, -1) - self.energy

    def omega_at(self, x: np.ndarray) -> np.ndarray:
        values = self.mobility(x)
        require("mobility", "positive and finite", np.isfinite(values) & (values > 0), values, "x", x)
        return values

    def log_gibbs(self, temperature: float) -> np.ndarray:
        """The logarithm of each cell's share of the Gibbs law."""
        height = self.energy / temperature
        # Far beyond underflow only the slope's sign matters, and sums of smaller logarithms keep their digits.
        remote = height > _REMOTE
        height[remote] = _REMOTE * (1 + np.log(height[remote] / _REMOTE))
        return -height - np.log(np.exp(-height).sum())

    def wrap(self, x: Any) -> Any:
        return self.lower + (x - self.lower) % (self.upper - self.lower) if self.wraps else x

    def place(self, name: str, point: Any) -> float:
        """A user's point, checked against the walls or wrapped."""
        point = concrete(name, point)
        if not (self.wraps or self.lower <= point <= self.upper):
            raise ValueError(f"{name} = {point:g} lies outside the walls at {self.lower:g} and {self.upper:g}")
        return self.wrap(point)


def _finite(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    require("U", "finite on one interval of the domain, and +inf elsewhere", np.isfinite(values), values, "x", x)
    return values


def _omega(mobility: Mobility, U: Callable, args: tuple) -> Table:
    if type(mobility) is Constant:
        return lambda x: np.full(len(x), float(mobility.value))
    return scalars("mobility", _mobility_at, mobility, _checks.function("U", U), args)


def _mobility_at(x: Any, mobility: Mobility, potential: Callable, args: tuple) -> Any:
    omega = mobility.at(potential, x, *args)
    return omega * mobility.factor[0, 0] ** 2 if isinstance(mobility, Matrix) else omega


def probe(U: Callable, domain: Any, args: tuple, mobility: Any = 1.0) -> Grid:
    """Check the arguments that all functions share. The grid is a fine one, to judge others by."""
    if isinstance(domain, tuple | list | np.ndarray):
        pair = domain[0] if len(domain) == 1 else domain  # bounds as minimize takes them
        domain = reflecting(*pair) if np.size(pair) == 2 else domain
    if not isinstance(domain, Domain):
        raise TypeError(
            f"domain must be a pair (lower, upper) or come from jd.periodic or jd.reflecting, got {domain!r}"
        )
    if any(np.size(side) != 1 or isinstance(side, dict) for side in (domain.lower, domain.upper)):
        raise ValueError("domain must have one lower and one upper limit, since jd.exact works in one dimension")
    lower, upper = np.asarray(domain.lower, float).item(), np.asarray(domain.upper, float).item()
    if not 0 < upper - lower < np.inf:
        raise ValueError(
            f"domain must have a finite, positive width, got ({lower:g}, {upper:g}); put walls where particles never go"
        )
    args, mobility = check_args(args), as_mobility(mobility)
    potential = scalars("U", U, *args)
    return _within_walls(Grid(potential, _omega(mobility, U, args), lower, upper, domain.wraps))


def _within_walls(grid: Grid) -> Grid:
    """Where U becomes +inf there is a wall: end the grid there."""
    allowed = np.flatnonzero(grid.values != np.inf)
    if len(allowed) in (0, grid.cells) or (grid.wraps and (allowed[0] == 0 or allowed[-1] == grid.cells - 1)):
        return grid
    beyond = np.r_[grid.lower, grid.x, grid.upper][[allowed[0], allowed[-1] + 2]]
    lower, upper = boundary(lambda x: grid.energy_at(x) != np.inf, grid.x[allowed[[0, -1]]], beyond)
    lower, upper = grid.lower if allowed[0] == 0 else lower, grid.upper if allowed[-1] == grid.cells - 1 else upper
    return dataclasses.replace(grid, lower=float(lower), upper=float(upper), wraps=False)


def refine(
    fine: Grid,
    temperature: float,
    cells: int | None,
    solve: Callable[[Grid], Answer],
    distance: Callable[[Answer, Answer], float],
    tolerance: float,
    fewest: int = 256,
    most: int = 2**20,
) -> Answer:
    """Double the cells until two answers lie within the tolerance. A fixed grid is held to 1% instead.

    The temperature sets the size of the features of U that must not be missed.
    """
    if cells is not None:
        cells = _checks.count("cells", cells, at_least=4)
        if cells > 16 * most:
            raise ValueError(f"cells must be at most {16 * most:,}, got {cells:,}; narrow the domain instead")
        answer, finer = solve(fine.resized(cells)), solve(fine.resized(2 * cells))
        if not (_sees_all(fine, cells, temperature) and distance(answer, finer) <= _FIXED_TOLERANCE):
            raise ValueError(
                f"cells={cells} is too coarse for this potential and temperature; give more, or leave it out"
            )
        return answer

    cells = fewest
    while cells < most and not _sees_all(fine, cells, temperature):
        cells *= 2
    answer = solve(fine.resized(cells))
    while cells < most:
        cells *= 2
        coarser, answer = answer, solve(fine.resized(cells))
        if distance(coarser, answer) <= (tolerance if cells < most else _LAST_TOLERANCE):
            return answer
    raise ValueError(
        f"{most:,} cells are too coarse for this potential and temperature; narrow the domain, raise the temperature, "
        "or ask for more with cells="
    )


def _sees_all(fine: Grid, cells: int, temperature: float) -> bool:
    """Whether no well or barrier hides between the cells, where two coarse grids would agree on a wrong answer."""
    coarse = fine.resized(cells)
    seen = coarse.values - fine.lowest
    # The outer half cells continue the trend, since U may be steep at a wall.
    ends = 1.5 * seen[[0, -1]] - 0.5 * seen[[1, -2]]
    seen = np.r_[ends[0], seen, ends[1]]
    low, high = np.minimum(seen[:-1], seen[1:]), np.maximum(seen[:-1], seen[1:])
    high[[0, -1]] = np.inf
    # The fine cells between each two coarse ones, if there are any.
    starts = np.r_[0, np.searchsorted(fine.x, coarse.x, "right"), fine.cells]
    some = np.flatnonzero(np.diff(starts))
    least, most = (extreme.reduceat(fine.energy, starts[some]) for extreme in (np.minimum, np.maximum))
    slack = 0.1 * (temperature or 1e-3 * np.median(fine.energy))
    return bool(np.all((1.02 * least >= low[some] - slack) & (0.98 * most <= high[some] + slack)))
