"""The mobility that mixes fastest at a given mean, which Poliannikov, Zhizhina and Krim leave open."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdiff import _checks
from jaxdiff.exact import objectives
from jaxdiff.exact.grid import Grid, centres, probe
from jaxdiff.exact.sampling import concrete, float64
from jaxdiff.exact.spectrum import resolved_gap
from jaxdiff.mobility import Tabulated, tabulated

_RESTRAINT = 2e-3  # pulls ω back to 1 where it makes no difference, such as far up a wall


@float64
def learn_mobility(
    U: Callable,
    temperature: float,
    domain: Any,
    *,
    step_size: float | None = None,
    power: float = 1,
    cap: float = 30.0,
    smoothing: float = 0.05,
    steps: int = 120,
    args: tuple = (),
    cells: int | None = None,
) -> Tabulated:
    """A mobility for `adapted_diffusion` that raises the spectral gap as far as it can at a Gibbs mean of 1.

    Args:
        U: `U(x, *args)`, for a scalar x.
        temperature: at which the particles are to mix.
        domain: `jd.reflecting(...)`, `jd.periodic(...)`, or a pair, which reflects.
        step_size: raise the gap of the Metropolis scheme at this step size, rejections included. Left out, the gap is
            that of the diffusion, which particles reach only with short steps.
        power: the Gibbs mean of ω**power is 1, as it is for classical diffusion; 2 makes peaks dearer.
        cap: ω stays between 1 / cap and cap. It bounds the speed-up, and step_size × cap is the longest step taken.
        smoothing: the weight of a penalty on the slope of log ω, since finite steps cannot follow a rough mobility.
        steps: of Adam.
        args: data for U.
        cells: fix the grid on which the gap is computed.
    """
    temperature = concrete("temperature", temperature, above=0)
    power = concrete("power", power, above=0)
    limit = float(np.log(concrete("cap", cap, above=1)))
    smoothing = concrete("smoothing", smoothing, at_least=0)
    steps = _checks.count("steps", steps, at_least=1)
    fine = probe(U, domain, args)
    grid = resolved_gap(fine, temperature, cells, 3e-3, fewest=256)[0]
    if step_size is None:
        ascent = objectives.of_diffusion(grid, temperature)
    else:
        ascent = objectives.of_metropolis(fine, temperature, concrete("step_size", step_size, above=0))
    length = _thermal_length(grid, temperature)
    knots = int(np.clip(2 * (grid.upper - grid.lower) / length, min(32, grid.cells), grid.cells))
    table = _Table(grid if step_size is None else fine, knots, temperature)
    spacing = (grid.upper - grid.lower) / knots / length
    # The penalties are for each well, or many wells would outweigh the one gap.
    wells = max(np.sum((np.roll(grid.rise, 1) < 0) & (grid.rise >= 0)), 1)

    def loss_gradient(log_omega: np.ndarray) -> np.ndarray:
        in_cells = table.spread(log_omega)
        gain = table.gather(ascent(in_cells))
        slope = np.diff(log_omega, append=log_omega[0 if grid.wraps else -1])
        gain += (smoothing / spacing * (slope - np.roll(slope, 1)) - _RESTRAINT * spacing * log_omega) / wells
        # Restoring the mean lowers every knot that is not held at a limit, and takes back their share of the gain.
        cost = table.gather(table.mass * np.exp(power * in_cells))
        free = abs(log_omega) < limit
        return cost * gain[free].sum() / max(cost[free].sum(), 1e-300) - gain

    log_omega = np.zeros(knots)
    init, update = _adam()
    state = init(log_omega)
    for rate in 0.1 * (1 + np.cos(np.pi * np.arange(steps) / steps)):
        direction, state = update(loss_gradient(log_omega), state)
        log_omega = table.normalized(log_omega - rate * np.asarray(direction), power, limit)
    log_omega = _Table(fine, knots, temperature).normalized(log_omega, power, limit)
    return tabulated(grid.lower, grid.upper, np.exp(log_omega), periodic=grid.wraps)


@functools.cache
def _adam() -> tuple[Callable, Callable]:
    import optax  # slow to import

    adam = optax.scale_by_adam(b1=0.8, b2=0.9)
    return adam.init, jax.jit(adam.update)


def _thermal_length(grid: Grid, temperature: float) -> float:
    """The distance over which the Gibbs density changes: the standard deviation, in a parabolic well."""
    root = np.exp(grid.log_gibbs(temperature) / 2)
    return grid.width / max(2 * float(np.linalg.norm(np.diff(root))), 8 / grid.cells)


class _Table:
    """The linear map from log ω at the knots of a `tabulated` mobility to log ω in a grid's cells."""

    def __init__(self, grid: Grid, knots: int, temperature: float) -> None:
        place = centres(0, knots, grid.cells) - 0.5
        index = np.floor(place).astype(int) + np.arange(2)[:, None]
        self.index = index % knots if grid.wraps else np.clip(index, 0, knots - 1)
        self.weights = 1 - abs(place - index)
        self.mass = np.exp(grid.log_gibbs(temperature))

    def spread(self, at_knots: np.ndarray) -> np.ndarray:
        return (self.weights * at_knots[self.index]).sum(0)

    def gather(self, in_cells: np.ndarray) -> np.ndarray:
        """The transpose of `spread`."""
        return np.bincount(self.index.ravel(), (self.weights * in_cells).ravel())

    def normalized(self, log_omega: np.ndarray, power: float, limit: float) -> np.ndarray:
        """Shifted and clipped, so that ω**power has a Gibbs mean of 1."""
        for _ in range(100):
            clipped = np.clip(log_omega, -limit, limit)
            excess = np.log(self.mass @ np.exp(power * self.spread(clipped))) / power
            if abs(excess) < 1e-10:
                break
            log_omega = log_omega - excess
        return clipped
