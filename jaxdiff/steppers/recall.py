"""Carrying a costly reading from one bare `step` to the next, without ever using a stale one.

Between steps a user may change the position, the data or the potential. So a reading goes with a fingerprint of all
that it was computed from, and is taken again unless that still matches.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _digests, _jaxprs
from jaxdiff._derivatives import with_derivative_of
from jaxdiff._trees import for_all_mapped, is_traced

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
        self.sense = sense
        self.traced, self.shapes = jax.make_jaxpr(sense, return_shape=True)(x)
        self.sizes = [leaf.size for leaf in jax.tree.leaves(self.shapes)]

    def can_use(self, recall: Recall) -> bool:
        if not (_jaxprs.is_ordinary(self.traced) and _jaxprs.is_harmless(self.traced)):
            return False
        (x,) = self.traced.in_avals
        is_costly = _jaxprs.footprint(self.traced.jaxpr)[0] > _WORK_PER_COORDINATE * x.size + _FIXED_WORK
        fits = recall.numbers.dtype == x.dtype and len(recall.numbers) >= sum(self.sizes)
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
        fingerprint = jnp.uint32(int(_digests.digest(_digests.of_program(self.traced))[:8], 16))
        for array in (*filter(is_traced, self.traced.consts), x):
            fingerprint = fingerprint * np.uint32(0x9E3779B9) + _digests.hash_sum(jax.lax.stop_gradient(array)[None])
        return fingerprint | 1
