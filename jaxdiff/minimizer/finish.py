"""What follows the search: polishing the best point, and checking the other minima."""

import dataclasses

import jax
import numpy as np

from jaxdiff.minimizer.hops import Hops
from jaxdiff.minimizer.portfolio import Portfolio

_LONGEST_DESCENT = 20_000  # turns
_NUDGE = 1e-5
_POLISHES, _VERIFICATIONS = 12, 3  # at most


def polish(portfolio: Portfolio, maxfev: float) -> None:
    """Refine the best point by each refiner in turn, for as long as that gains."""
    ledger = portfolio.ledger
    for _ in range(_POLISHES):
        before = ledger.value
        for move in portfolio.refiners:
            portfolio.refine(move, ledger.x, _LONGEST_DESCENT, maxfev)
        if not ledger.is_lower(ledger.value, before):
            break


def settle_last_digits(portfolio: Portfolio) -> None:
    """Among points whose values differ by round-off alone, the gradient knows best."""
    ledger, move, space = portfolio.ledger, portfolio.refiners[0], portfolio.ledger.space
    if isinstance(move, Hops) and (walkers := portfolio.refine(move, ledger.x, _LONGEST_DESCENT, np.inf)):
        x, value = np.asarray(walkers.descent.x)[:, :1], float(np.asarray(walkers.descent.value)[0])
        is_inside = np.all((space.lower <= x) & (x <= space.upper))
        if is_inside and not ledger.is_lower(ledger.value, value):
            ledger.x, ledger.value = x, value


def verify_minima(portfolio: Portfolio, maxfev: float) -> None:
    """A descent can stall in a narrow valley, at a kink or on a saddle. So descend again, and keep what holds."""
    ledger, move, space = portfolio.ledger, portfolio.refiners[0], portfolio.ledger.space
    if not (isinstance(move, Hops) and np.isfinite(ledger.value)):
        return
    best, *doubtful = ledger.archive.rows(ledger.x[:, 0], ledger.value)
    kept, turns = [best], min(300 + 10 * space.size, _LONGEST_DESCENT // 10)
    for _ in range(_VERIFICATIONS):
        moved: list[np.ndarray] = []
        for first in range(0, len(doubtful), move.width):
            rows = np.array(doubtful[first : first + move.width])
            points = rows[np.arange(move.width) % len(rows), :-2].T
            nudges = _NUDGE * np.minimum(space.scale, abs(points) + 1) * portfolio.random.normal(size=points.shape)
            starts = (points + nudges).astype(space.dtype)
            if (walkers := portfolio.refine(move, starts, turns, maxfev)) is None:
                kept += filter(ledger.archive.is_evident, rows)
                continue
            descent = jax.device_get(walkers.descent)
            for row, x, value, has_converged in zip(
                rows, descent.x.T, descent.value, descent.has_converged, strict=False
            ):
                if ledger.is_lower(value, row[-2]):
                    moved.append(np.array([*x, value, row[-1]]))
                elif has_converged or ledger.archive.is_evident(row):
                    kept.append(row)
        doubtful = moved
    ledger.archive = dataclasses.replace(ledger.archive, tables=(np.array(kept),), is_verified=True)
