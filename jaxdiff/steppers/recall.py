"""Carrying a costly reading from one bare `step` to the next, without ever using a stale one.

Between steps a user may change the position, the data or the potential. So a reading goes with a fingerprint of all
that it was computed from, and is taken again unless that still matches.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff._jaxpr import inspection
from jaxdiff._jaxpr.derivatives import with_derivative_of
from jaxdiff._jaxpr.fingerprint import signature
from jaxdiff._trees import for_all_mapped

_WORK_PER_COORDINATE, _FIXED_WORK = 50, 500  # a reading that takes less is cheaper to repeat than to recall


class Recall(NamedTuple):
    fingerprint: jax.Array
    """Odd, or 0 while nothing is held."""
    numbers: jax.Array
    """The reading, flattened."""

    @classmethod
    def blank(cls, size: int, dtype: Any) -> "Recall":
        return cls(jnp.zeros((), np.uint32), jnp.zeros(size, dtype))


class Recaller:
    """For the readings that `sense(x)` takes."""

    def __init__(self, sense: Callable, x: jax.Array) -> None:
        self.sense, self.size, self.dtype = sense, x.size, x.dtype
        self.traced, self.shapes = jax.make_jaxpr(sense, return_shape=True)(x)
        self.sizes = [leaf.size for leaf in jax.tree.leaves(self.shapes)]

    def can_use(self, recall: Recall) -> bool:
        if not inspection.is_ordinary(self.traced):
            return False
        is_costly = inspection.footprint(self.traced)[0] > _WORK_PER_COORDINATE * self.size + _FIXED_WORK
        fits = recall.numbers.dtype == self.dtype and len(recall.numbers) >= sum(self.sizes)
        return is_costly and fits

    def read(self, recall: Recall, x: jax.Array) -> Any:
        shapes, structure = jax.tree.flatten(self.shapes)
        parts = jnp.split(recall.numbers, np.cumsum(self.sizes))
        held = jax.tree.unflatten(
            structure, [part.reshape(like.shape) for like, part in zip(shapes, parts, strict=False)]
        )
        is_fresh = for_all_mapped(recall.fingerprint == self._fingerprint(x))
        return with_derivative_of(
            lambda: (jax.lax.cond(is_fresh, lambda: held, lambda: self.sense(x)), None), lambda _: self.sense(x)
        )

    def keep(self, recall: Recall, x: jax.Array, reading: Any) -> Recall:
        flat = [leaf.ravel() for leaf in jax.tree.leaves(reading)]
        numbers = jnp.concatenate([*flat, recall.numbers[sum(self.sizes) :]])
        return Recall(self._fingerprint(x), jax.lax.stop_gradient(numbers))

    def _fingerprint(self, x: jax.Array) -> jax.Array:
        return signature(self.traced, x) | 1
