"""The loop of a move for a function that may raise at some points, as diffrax does when it runs out of steps.

An error would end a compiled loop. So here the host takes part in each turn, and such a point counts as worse.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxdiff.minimizer import evaluator
from jaxdiff.minimizer.evaluator import Orders, Progress

_REFUSAL = "_EquinoxRuntimeError"


class TolerantLoop:
    """Called like the compiled loop. `unpack(data)` gives the move, the objective and the space."""

    def __init__(self, unpack: Callable, begin: Callable) -> None:
        def propose(now: Progress, data: tuple, orders: Orders) -> jax.Array:
            move, _, space = unpack(data)
            return evaluator.propose(move, space, now, orders)[1]

        def evaluate(points: jax.Array, data: tuple) -> tuple:
            move, objective, _ = unpack(data)
            return evaluator.evaluate(move, objective, points, on_cpu=False)

        def learn(now: Progress, data: tuple, orders: Orders, points: jax.Array, found: tuple) -> tuple:
            move, _, space = unpack(data)
            now = evaluator.learn(move, space, now, orders, move.roll(space, orders.stream, now.turn), points, *found)
            return now, evaluator.goes_on(move, now, orders), move.is_paused(now.state)

        def resume(now: Progress, data: tuple) -> Progress:
            return now._replace(state=unpack(data)[0].resume(now.state))

        self._begin, self._resume = begin, jax.jit(resume)
        self._propose, self._evaluate, self._learn = jax.jit(propose), jax.jit(evaluate), jax.jit(learn)

    def __call__(self, now: Progress, data: tuple, start: Any, local: Any, orders: Orders, refusals: list) -> tuple:
        now, goes_on = self._resume(now if now.turn else self._begin(data, start, local, orders), data), True
        while goes_on:
            points = self._propose(now, data, orders)
            now, goes_on, is_paused = self._learn(now, data, orders, points, self._values(points, data, refusals))
        return now, is_paused

    def _values(self, points: Any, data: tuple, refusals: list) -> tuple:
        """All at once, or if that is refused, one by one."""
        try:
            return jax.device_get(self._evaluate(points, data))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if _REFUSAL not in str(error):
                raise
            if points.shape[1] == 1:
                refusals.append(error.with_traceback(None))
                shapes = self._evaluate.eval_shape(points, data)
                return jax.tree.map(lambda like: np.full(like.shape, np.inf, like.dtype), shapes)
        each = (self._values(point[:, None], data, refusals) for point in np.asarray(points).T)
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *each)


@contextlib.contextmanager
def refusals_unlogged() -> Iterator[None]:
    """JAX would log a traceback for each."""

    def is_other(record: logging.LogRecord) -> bool:
        return not (record.exc_info and type(record.exc_info[1]).__name__ == _REFUSAL)

    logger = logging.getLogger(jax.pure_callback.__module__)
    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)
