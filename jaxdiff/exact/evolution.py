"""The density over time: the Fokker-Planck equation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdiff._laws import Law
from jaxdiff._tabulate import scalars
from jaxdiff.exact import chain, cooling
from jaxdiff.exact.density import Density, disagreement
from jaxdiff.exact.grid import PROBE_CELLS, Grid, centres, probe, refine
from jaxdiff.exact.sampling import float64, require
from jaxdiff.steppers.euler import Diffusion
from jaxdiff.steppers.metropolis import Metropolis

_TOLERANCE = 3e-4
_MOST_CELLS = 2**14
_MOST_BYTES = 2**29  # of the result; comparing two grids takes several times as much


@float64
def evolve(
    U: Callable,
    temperature: Law,
    domain: Any,
    x0: Any,
    times: Any,
    *,
    gain: Law = 1.0,
    mobility: Any = 1.0,
    args: tuple = (),
    cells: int | None = None,
) -> Density:
    """The law at each time of dx = gain (−ω U′ + T ω′) dt + √(2 gain T ω) dB.

    Args:
        U: `U(x, *args)`, for a scalar x.
        temperature: T; a number or a function of time. For a schedule over steps, see `evolve_stepper`.
        domain: `jd.reflecting(...)`, `jd.periodic(...)`, or a pair, which reflects.
        x0: the start: a point, a function in proportion to its density, or a `Density` (its last, if it has many).
        times: when to report, in any order. They are the leading axis of the result.
        gain: the speed of the clock; a number or a function of time.
        mobility: ω; a number, `omega(x)`, or one from `jd.mobility`.
        args: data for U.
        cells: fix the grid, instead of refining it until the law settles.

    >>> law = evolve(lambda x: x**2 / 2, 1.0, (-6, 6), x0=2.0, times=[0, 1, 2])
    >>> law.mean().round(2)
    array([2.  , 0.74, 0.27])
    """
    fine = probe(U, domain, args, mobility)
    return _evolve(fine, cooling.of_functions(temperature, gain, _instants("times", times)), x0, cells)


@float64
def evolve_stepper(stepper: Diffusion, x0: Any, steps: Any, *, domain: Any = None, cells: int | None = None) -> Density:
    """The law of the diffusion that a gradient stepper follows, after each number of steps.

    It takes the potential, schedules, gain, mobility and scheme from the stepper, so `simulate` differs from it only
    by the bias of finite steps. `domain` is needed if the stepper has none. The rest is as in `evolve`.
    """
    if not isinstance(stepper, Diffusion):
        raise TypeError(f"stepper must follow a gradient, as jd.langevin(U, ...) does; got {type(stepper).__name__}")
    if domain is None and stepper.domain is None:
        raise ValueError(
            "the stepper has no domain, so give domain=(lower, upper), with walls where particles never go"
        )
    steps = _instants("steps", steps)
    if np.any(steps % 1):
        raise ValueError("steps must be whole numbers; for times, use evolve")
    domain = stepper.domain if domain is None else domain
    fine = probe(stepper.potential, domain, stepper.args, getattr(stepper, "mobility", 1.0))
    scheme = getattr(stepper, "scheme", "metropolis" if stepper.kernel_type is Metropolis else "ito")
    return _evolve(fine, cooling.of_stepper(stepper, steps), x0, cells, scheme)


def _instants(name: str, values: Any) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "iuf" or values.ndim > 1 or not values.size:
        raise TypeError(f"{name} must be a number or a flat, non-empty list of numbers")
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError(f"{name} must be finite and at least 0")
    return np.atleast_1d(values).astype(float)


def _evolve(fine: Grid, plan: cooling.Cooling, x0: Any, cells: int | None, scheme: str = "metropolis") -> Density:
    stops = plan.stops()
    recorded = np.isin(stops, plan.records)

    def solve(grid: Grid) -> Density:
        if (size := 8 * grid.cells * len(plan.records)) > _MOST_BYTES:
            raise ValueError(f"the laws on {grid.cells:,} cells would take {size / 1e9:.1f} GB; ask for fewer times")
        masses = chain.integrate(_start(grid, x0), _faces(grid, scheme), plan.temperature_at, stops)
        kept = np.array([mass for mass, wanted in zip(masses, recorded, strict=True) if wanted])
        return Density.of(grid, kept[np.searchsorted(stops[recorded], plan.records)])

    def distance(coarse: Density, finer: Density) -> float:
        last_chance = cells is None and len(finer.x) == _MOST_CELLS
        errors = _misplaced(coarse, finer) if last_chance else disagreement(coarse, finer)
        return errors.max(where=plan.records > 0, initial=0)

    coolest = max(plan.temperature.min(), 0.05 * plan.temperature.max())
    return refine(fine, coolest, cells, solve, distance, _TOLERANCE, chain.CAPACITY // 2, _MOST_CELLS)


def _misplaced(coarse: Density, fine: Density) -> np.ndarray:
    """The probability that is off by more than a cell. As T → 0 no grid resolves a peak, but its weight is known."""
    totals = fine.cumulative(coarse.edges)
    bounds = coarse.cumulative(coarse.edges)
    return np.maximum(bounds[..., :-1] - totals[..., 1:], totals[..., :-1] - bounds[..., 1:]).max(-1)


def _faces(grid: Grid, scheme: str) -> chain.Faces:
    rise = grid.rise.copy()
    if grid.wraps and scheme != "metropolis":
        # A jump in U where the ends meet has no gradient, so only a Metropolis test feels it.
        rise[-1] += np.diff(grid.energy_at(np.array([grid.lower, grid.upper])))[0]
    before = grid.omega_at(grid.x)
    after = np.roll(before, -1)
    if scheme != "uncorrected":
        before = after = 2 / (1 / before + 1 / after)
    opening = np.r_[np.ones(grid.cells - 1), grid.wraps] / grid.width**2
    return chain.Faces(rise, before * opening, after * opening)


def _start(grid: Grid, x0: Any) -> np.ndarray:
    """The mass of each cell at time 0."""
    if isinstance(x0, Density):
        law = x0 if x0.density.ndim == 1 else x0[-1]
        mass = np.diff(law.cumulative(np.linspace(grid.lower, grid.upper, grid.cells + 1)))
        if mass.sum() < 1 - 1e-6:
            raise ValueError(f"x0 has {1 - mass.sum():.2g} of its probability outside the domain")
    elif callable(x0):
        points = centres(grid.lower, grid.upper, grid.cells * max(4 * PROBE_CELLS // grid.cells, 1))
        values = scalars("x0", x0)(points).astype(float)
        require("x0", "a density, finite and at least 0", np.isfinite(values) & (values >= 0), values, "x", points)
        mass = values.reshape(grid.cells, -1).sum(1)
        if not mass.any():
            raise ValueError("x0 is a density that vanishes all over the domain")
    else:
        # Shared between the two nearest cells, which keeps the mean.
        away = abs(grid.x - grid.place("x0", x0)) / grid.width
        mass = np.maximum(1 - (np.minimum(away, grid.cells - away) if grid.wraps else away), 0)
    return mass / mass.sum()
