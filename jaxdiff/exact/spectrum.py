"""The slowest modes of the diffusion, as the largest eigenvalues of its Green operator.

At low temperature the gap lies far below the round-off of the generator's largest eigenvalue, but its inverse is the
Green operator's largest. On the faces that operator is K[e, f] = √(R_e R_f) · (mass below both) · (mass above both),
for the faces' resistances R, which takes no subtraction to form and linear time to apply.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxdiff.exact.grid import Grid, probe, refine
from jaxdiff.exact.sampling import concrete, float64

_MOST_SWEEPS = 2000
_MODERATE = 600  # beside factors up to e to this power, whatever underflows is below round-off


class Modes(NamedTuple):
    log_rates: np.ndarray
    """Slowest first."""
    shapes: np.ndarray
    """Unit rows over the faces. An entry's square is −∂ log rate / ∂ log R of that face."""


@float64
def spectral_gap(
    U: Callable, temperature: float, domain: Any, mobility: Any = 1.0, *, args: tuple = (), cells: int | None = None
) -> float:
    """The rate at which the diffusion forgets its start: the least positive eigenvalue of −T e^(U/T) (ω e^(−U/T) f′)′.

    The temperature is a number. The other arguments are as in `evolve`. A gap below the range of float64 is 0.

    >>> round(spectral_gap(lambda x: 3 * x**2 / 2, 1.0, (-5, 5)), 3)
    3.0
    """
    temperature = concrete("temperature", temperature, above=0)
    return float(np.exp(resolved_gap(probe(U, domain, args, mobility), temperature, cells, 3e-5, fewest=1024)[1]))


def resolved_gap(
    fine: Grid, temperature: float, cells: int | None, tolerance: float, fewest: int
) -> tuple[Grid, float]:
    """A grid that is fine enough, and the logarithm of the gap on it."""

    shapes = None

    def solve(grid: Grid) -> tuple[Grid, float]:
        nonlocal shapes  # each grid has twice the cells of the last, and nearly the same modes
        guess = random_shapes(6, grid) if shapes is None else np.repeat(shapes, 2, axis=1)
        log_rates, shapes = slowest_modes(grid, temperature, grid.omega_at(grid.x), guess)
        return grid, log_rates[0]

    return refine(fine, temperature, cells, solve, lambda a, b: abs(a[1] - b[1]), tolerance, fewest, most=2**18)


def random_shapes(count: int, grid: Grid) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((min(count, grid.cells - 1), grid.cells))


def slowest_modes(
    grid: Grid, temperature: float, omega: np.ndarray, guess: np.ndarray, tolerance: float = 1e-9
) -> Modes:
    """By subspace iteration from the guessed shapes, which copes with equal eigenvalues, as on a symmetric circle."""
    green, log_scale = _green_operator(grid, temperature, omega)
    image, previous = green(guess), np.inf
    for _ in range(_MOST_SWEEPS):
        basis = np.linalg.qr(image.T)[0].T
        image = green(basis)
        times, rotation = np.linalg.eigh(image @ basis.T)
        if abs(times[-1] - previous) <= tolerance * times[-1]:
            break
        previous = times[-1]
    # Modes below the slowest one's round-off are only known to be fast.
    times = np.maximum(times[::-1], 1e-16 * times[-1])
    return Modes(-np.log(times) - log_scale, rotation.T[::-1] @ basis)


def _green_operator(grid: Grid, temperature: float, omega: np.ndarray) -> tuple[Callable, float]:
    """K / scale as a function of rows, and log scale. All quantities here are logarithms."""
    mass = grid.log_gibbs(temperature)
    # The flux of `chain`, seen from the higher cell.
    height = np.maximum(abs(np.roll(mass, -1) - mass), 1e-200)
    speed = np.log(temperature * height / -np.expm1(-height))
    slowness = np.log((1 / omega + 1 / np.roll(omega, -1)) / 2 * grid.width**2)
    resistance = slowness - speed - np.minimum(mass, np.roll(mass, -1))

    # A circle is cut at its hardest face. Closing it again then changes K by a modest factor, and loses no digits.
    cut = int(resistance.argmax()) + 1 if grid.wraps else 0
    mass, root = np.roll(mass, -cut), np.roll(resistance, -cut) / 2
    below = root + np.logaddexp.accumulate(mass)
    above = root + np.r_[np.logaddexp.accumulate(mass[:0:-1])[::-1], -np.inf]
    log_scale = np.max(below + above)
    above -= log_scale
    # Round a circle, a function's differences add up to zero: they have no part along √R.
    loop = np.exp(root - root.max()) if grid.wraps else np.zeros(grid.cells)
    loop /= np.linalg.norm(loop) or 1

    is_moderate = max(below.max(), above.max()) < _MODERATE
    factors = np.exp([below, above]) if is_moderate else None

    def green(rows: np.ndarray) -> np.ndarray:
        rows = np.roll(rows, -cut, axis=1)
        rows -= np.outer(rows @ loop, loop)
        rows = _product_in_logarithms(below, above, rows) if factors is None else _product(factors[0], factors[1], rows)
        return np.roll(rows - np.outer(rows @ loop, loop), cut, axis=1)

    return green, log_scale


def _product(below: np.ndarray, above: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows times the symmetric matrix that has below[e] · above[f] for e ≤ f."""
    image = above * np.cumsum(below * rows, axis=-1)
    image[:, :-1] += below[:-1] * np.cumsum((above * rows)[:, :0:-1], axis=-1)[:, ::-1]
    return image


def _product_in_logarithms(below: np.ndarray, above: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The same for factors beyond the range of floats. It is ten times slower."""
    with np.errstate(divide="ignore"):
        parts = np.log(np.maximum([rows, -rows], 0))
    image = np.exp(above + np.logaddexp.accumulate(below + parts, axis=-1))
    image[..., :-1] += np.exp(below[:-1] + np.logaddexp.accumulate((above + parts)[..., :0:-1], axis=-1)[..., ::-1])
    return image[0] - image[1]
