"""Each solver of `jd.exact` beside the NumPy and SciPy code for the same answer, to the tolerance that ours promises.

The plain code gets the potential as a NumPy function, and one grid. Sums and scans use the 65,536 cells at which ours
looks for narrow wells. Matrix problems use the coarsest power of two that is accurate enough, chosen beforehand, while
ours has to find its grid and check it. "Rough" is the quartic with ripples, and needs about ten times the cells.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import integrate, linalg, optimize, special

import jaxdiff as jd
from benchmarks.sweep.row import Row

BOX, FINE = (-4.0, 4.0), 2**16
PLACES = np.linspace(*BOX, 1000)


def quartic(x: Any, module: Any = jnp) -> Any:
    return x * x * (x * (x / 4 + 1 / 3) - 1)


def rough(x: Any, module: Any = jnp) -> Any:
    return quartic(x) + 0.2 * module.cos(40 * x)


def on_grid(U: Callable, cells: int, lower: float = BOX[0], upper: float = BOX[1]) -> tuple[Any, Any, float]:
    width = (upper - lower) / cells
    x = lower + width * (np.arange(cells) + 0.5)
    return x, U(x, np), width


def gibbs(U: Callable, T: float) -> tuple[float, float]:
    x, u, _ = on_grid(U, FINE)
    mass = np.exp((u.min() - u) / T)
    mass /= mass.sum()
    return np.sum(mass * x), mass[x < 0].sum()


def passage_time(U: Callable, T: float) -> float:
    x, u, width = on_grid(U, FINE, -2, BOX[1])
    mass = np.exp(-u / T)
    behind = np.cumsum(mass[::-1])[::-1] - mass / 2
    return np.sum(behind[x < 1] / mass[x < 1]) * width**2 / T


def rates(rise: np.ndarray, width: float, T: float) -> tuple[np.ndarray, np.ndarray]:
    """Scharfetter and Gummel's, rightwards and leftwards across each face."""
    right = T / width**2 / special.exprel(rise / T)
    return right, right + rise / width**2


def outflow(right: np.ndarray, left: np.ndarray) -> np.ndarray:
    return np.r_[right, 0] + np.r_[0, left]


def spectral_gap(U: Callable, T: float, cells: int) -> float:
    _, u, width = on_grid(U, cells)
    right, left = rates(np.diff(u), width, T)
    return linalg.eigvalsh_tridiagonal(outflow(right, left), -np.sqrt(right * left), "i", (1, 1))[0]


def evolve(U: Callable, temperature: Callable, times: np.ndarray, cells: int) -> np.ndarray:
    """The cumulative law, by LSODA with a banded Jacobian."""
    x, u, width = on_grid(U, cells)
    rise = np.diff(u)

    def change(mass: np.ndarray, t: float) -> np.ndarray:
        right, left = rates(rise, width, temperature(t))
        return -np.diff(right * mass[:-1] - left * mass[1:], prepend=0, append=0)

    start = np.maximum(1 - abs(x - 1) / width, 0)
    masses = integrate.odeint(change, start, np.r_[0, times], ml=1, mu=1, rtol=1e-4, atol=1e-4 / cells, mxstep=10**5)
    edges = np.linspace(*BOX, cells + 1)
    return np.array([np.interp(PLACES, edges, np.r_[0, np.cumsum(mass)]) for mass in masses[1:]])


def critical_gamma(U: Callable) -> float:
    u = on_grid(U, FINE)[1]
    sides = u[u.argmin() :], u[u.argmin() :: -1]
    return np.sqrt(2 * max(np.max(np.maximum.accumulate(side) - side) for side in sides))


def two_wells(x: Any, module: Any = jnp) -> Any:
    return (x * x - 1) ** 2


def learn_mobility(T: float, cells: int = 256) -> Any:
    """L-BFGS on log ω, with the gap's gradient from its eigenvector, and penalties for the cap and for roughness."""
    x, u, width = on_grid(two_wells, cells, -2.5, 2.5)
    right, left = rates(np.diff(u), width, T)
    mass = np.exp(-u / T) / np.exp(-u / T).sum()
    at_faces = (mass[1:] + mass[:-1]) / 2

    def loss(log_omega: np.ndarray) -> tuple[float, np.ndarray]:
        omega = np.exp(log_omega)
        mean, diagonals = at_faces @ omega, (outflow(omega * right, omega * left), -omega * np.sqrt(right * left))
        (gap,), mode = linalg.eigh_tridiagonal(*diagonals, select="i", select_range=(1, 1))
        share = omega * (np.sqrt(right) * mode[:-1, 0] - np.sqrt(left) * mode[1:, 0]) ** 2 / gap
        slope = np.diff(log_omega)
        value = -np.log(gap / mean) + 10 * np.log(mean) ** 2 + 0.05 * slope @ slope
        bend = np.diff(slope, prepend=0, append=0)
        return value, (1 + 20 * np.log(mean)) * at_faces * omega / mean - share - 0.1 * bend

    limits = optimize.Bounds(-np.log(30), np.log(30))
    best = optimize.minimize(loss, np.zeros(cells - 1), jac=True, bounds=limits, tol=1e-5).x
    omega = np.exp(best) / (at_faces @ np.exp(best))
    return jd.mobility.tabulated(x[0], x[-1], omega)


def as_fast(ours: Any, theirs: Any) -> None:
    gaps = [jd.exact.spectral_gap(two_wells, 0.15, (-2.5, 2.5), mobility) for mobility in (ours, theirs)]
    np.testing.assert_allclose(*gaps, rtol=0.1)


def within(**tolerance: float) -> Callable:
    return lambda ours, theirs: np.testing.assert_allclose(ours, theirs, **tolerance)


def is_left(x: Any) -> Any:
    return x < 0


def cooling(t: Any, module: Any = jnp) -> Any:
    return 2 / module.log(t + 10)


def rows_of(name: str, U: Callable, gap_cells: int, cells: int) -> Iterator[Row]:
    def summary() -> tuple[float, float]:
        law = jd.exact.gibbs(U, 0.7, BOX)
        return law.mean(), law.probability(is_left)

    yield Row(f"gibbs, {name}", summary, "NumPy", lambda: gibbs(U, 0.7), within(atol=3e-5))
    yield Row(
        f"passage_time, {name}",
        lambda: jd.exact.passage_time(U, 0.3, BOX, 1, -2),
        "NumPy",
        lambda: passage_time(U, 0.3),
        within(rtol=1e-5),
    )
    yield Row(
        f"spectral_gap, {name}",
        lambda: jd.exact.spectral_gap(U, 0.3, BOX),
        "LAPACK",
        lambda: spectral_gap(U, 0.3, gap_cells),
        within(rtol=3e-5),
    )
    yield Row(
        f"critical_gamma, {name}",
        lambda: jd.exact.critical_gamma(U, BOX),
        "NumPy",
        lambda: critical_gamma(U),
        within(rtol=2e-6),
    )
    times = np.geomspace(0.1, 100, 7)
    yield Row(
        f"evolve, {name}",
        lambda: jd.exact.evolve(U, 0.5, BOX, 1.0, times).cumulative(PLACES),
        "LSODA",
        lambda: evolve(U, lambda t: 0.5, times, cells),
        within(atol=3e-4),
    )
    stepper, steps = jd.simulated_annealing(U, 0.01, 2.0, 10.0), np.array([100, 1000, 10_000, 100_000])
    yield Row(
        f"evolve_stepper, {name}",
        lambda: jd.exact.evolve_stepper(stepper, 1.0, steps, domain=BOX).cumulative(PLACES),
        "LSODA",
        lambda: evolve(U, lambda t: cooling(t, np), 0.01 * steps, cells),
        within(atol=3e-4),
    )


def rows() -> Iterator[Row]:
    yield from rows_of("quartic", quartic, 1024, 512)
    yield from rows_of("rough", rough, 8192, 1024)
    yield Row(
        "learn_mobility",
        lambda: jd.exact.learn_mobility(two_wells, 0.15, (-2.5, 2.5)),
        "L-BFGS-B",
        lambda: learn_mobility(0.15),
        as_fast,
    )
