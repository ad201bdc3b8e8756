"""Mean first-passage times, by quadrature. It works in logarithms, since they grow like exp(barrier / T)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdiff.exact.grid import Grid, centres, probe, refine
from jaxdiff.exact.sampling import concrete, float64


@float64
def passage_time(
    U: Callable,
    temperature: float,
    domain: Any,
    start: float,
    target: float,
    *,
    mobility: Any = 1.0,
    args: tuple = (),
    cells: int | None = None,
) -> float:
    """The mean time that the diffusion takes from `start` until it first meets `target`; on a circle, either way round.

    The temperature is a number. The other arguments are as in `evolve`. A time beyond the range of float64 is `inf`.

    >>> round(passage_time(lambda x: x**4 / 4 + x**3 / 3 - x**2, 0.25, (-5, 5), start=1.0, target=-2.0), 3)
    16.435
    """
    temperature = concrete("temperature", temperature, above=0)
    fine = probe(U, domain, args, mobility)
    start, target = fine.place("start", start), fine.place("target", target)
    if start == target:
        return 0.0
    if fine.wraps:
        behind = target + np.sign(start - target) * (fine.upper - fine.lower)
    else:
        behind = fine.lower if start < target else fine.upper

    def log_time(grid: Grid) -> float:
        _, resistance, wait = _leg(grid, temperature, start, target)
        if behind == start:
            return wait
        mass_behind, resistance_behind, wait_behind = _leg(grid, temperature, start, behind)
        if not grid.wraps:
            return np.logaddexp(wait, resistance + mass_behind)
        # The two ways round are resistors in parallel.
        both = np.logaddexp(wait + resistance_behind, wait_behind + resistance)
        return both - np.logaddexp(resistance, resistance_behind)

    with np.errstate(over="ignore"):
        return float(np.exp(refine(fine, temperature, cells, log_time, lambda a, b: abs(a - b), 1e-5, fewest=1024)))


def _leg(grid: Grid, temperature: float, start: float, end: float) -> tuple[float, float, float]:
    """From start to end, the logarithms of ∫ m, of ∫ r, and of ∫ m(y) ∫ r from y to the end.

    The mass is m = exp(−U/T), and the resistance r = 1 / (T ω m).
    """
    x, log_width = grid.wrap(centres(start, end, grid.cells)), np.log(abs(end - start) / grid.cells)
    height = grid.finite_energy_at(x) / temperature
    mass, resistance = log_width - height, log_width + height - np.log(temperature * grid.omega_at(x))
    onward = np.logaddexp.accumulate(np.r_[resistance, -np.inf][::-1])[::-1]
    from_centre = np.logaddexp(onward[:-1], onward[1:]) - np.log(2)
    return np.logaddexp.reduce(mass), onward[0], np.logaddexp.reduce(mass + from_centre)
