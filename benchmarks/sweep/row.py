"""One comparison of the sweep, and how it is timed."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

_LEAST_TURNS, _MOST_TURNS, _ENOUGH_SECONDS = 2, 30, 0.5


class Row(NamedTuple):
    """Two ways to do one job. `agree` raises if their results differ, so that a fast wrong answer does not count."""

    name: str
    ours: Callable[[], Any]
    peer: str
    theirs: Callable[[], Any]
    agree: Callable[[Any, Any], Any]


class Seconds(NamedTuple):
    first: float
    warm: float


def _timed(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(job())
    return time.perf_counter() - start, result


def measure(row: Row) -> tuple[Seconds, Seconds]:
    """Our times and theirs. Warm calls take turns, so that a slow spell of the machine falls on both."""
    firsts = []
    for job in (row.ours, row.theirs):
        jax.clear_caches()
        firsts.append(_timed(job))
    row.agree(*(result for _, result in firsts))
    turns: list[tuple[float, float]] = []
    while len(turns) < _LEAST_TURNS or (len(turns) < _MOST_TURNS and sum(map(sum, turns)) < _ENOUGH_SECONDS):
        turns.append((_timed(row.ours)[0], _timed(row.theirs)[0]))
    ours, theirs = (
        Seconds(first, min(warm)) for (first, _), warm in zip(firsts, zip(*turns, strict=True), strict=True)
    )
    return ours, theirs
