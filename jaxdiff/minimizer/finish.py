"""What follows the search: polishing the best point, and checking the other minima."""

import dataclasses

import jax
import numpy as np

from jaxdiff.minimizer.hops import Hops
from jaxdiff.minimizer.portfolio import Portfolio

_LONGEST_DESCENT = 20_000  # turns
_NUDGE = 1e-5
_POLISHES, _VERIFICATIONS = 12, 3  # at most
_WAY = np.array([1 / 128, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1e-3, 1e-4])  # where a way down is tried, as shares of it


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
        doubtful = [row for row in doubtful if not _has_way_down(portfolio, move, row, kept + doubtful, maxfev)]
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
    if ledger.is_lower(ledger.value, best[-2]):  # a descent has found a new best, in whose well some of them may lie
        kept = [row for row in kept if not _has_way_down(portfolio, move, row, kept, maxfev)]
    ledger.archive = dataclasses.replace(ledger.archive, tables=(np.array(kept or [best]),), is_verified=True)


def _has_way_down(portfolio: Portfolio, move: Hops, row: np.ndarray, rows: list[np.ndarray], maxfev: float) -> bool:
    """Whether no hill parts it from the nearest lower point. On a kink a second descent stalls as the first did."""
    ledger, space, x, value = portfolio.ledger, portfolio.ledger.space, row[:-2], row[-2]
    known = [np.array([*ledger.x[:, 0], ledger.value, 0]), *rows]
    lower = [other[:-2] for other in known if ledger.is_lower(other[-2], value)]
    if not lower:
        return False
    goal = min(lower, key=lambda other: np.sum(((other - x) / space.scale[:, 0]) ** 2))
    for first in range(0, len(_WAY), move.width):
        points = x[:, None] + np.outer(goal - x, np.resize(_WAY[first:], move.width))
        walkers = portfolio.refine(move, points.astype(space.dtype), 1, maxfev)  # one turn evaluates the starts
        values = [np.inf] if walkers is None else np.asarray(walkers.descent.value)[: len(_WAY) - first]
        if not np.all(np.less(values, value + ledger.archive.margin(value))):
            return False
    return True
