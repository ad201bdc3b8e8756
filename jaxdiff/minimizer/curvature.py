"""Quasi-Newton estimates of the inverse Hessian, one for each lane.

Each is told of a step s and the change y in the gradient along it, with s · y > 0, and multiplies a gradient. Being
told the same pair again changes nothing, so a lane with nothing new repeats its last pair.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxdiff._jaxpr.lanes import map_lanes
from jaxdiff.minimizer.move import dot

DENSE_UP_TO = 24
_PAIRS = 6


def blank(like: jax.Array) -> Any:
    size, lanes = like.shape
    if size <= DENSE_UP_TO:
        return jnp.zeros((size, size, lanes), like.dtype)
    pairs = jnp.zeros((_PAIRS, size, lanes), like.dtype)
    return pairs, pairs, jnp.zeros((_PAIRS, lanes), like.dtype), jnp.ones((), jnp.int32)


def precondition(memory: Any, s: jax.Array, y: jax.Array, gradient: jax.Array, forget: jax.Array) -> tuple:
    """The inverse Hessian times the gradient, and the new memory. Lanes that `forget` know only this pair."""
    return (_dense if len(s) <= DENSE_UP_TO else _limited)(memory, s, y, gradient, forget)


def _dense(inverse: jax.Array, s: jax.Array, y: jax.Array, gradient: jax.Array, forget: jax.Array) -> tuple:
    """BFGS with the whole matrix, which forgets no direction, as an ill-conditioned fit needs."""
    bend = dot(s, y)
    inverse = jnp.where(forget, jnp.eye(len(s), dtype=s.dtype)[..., None] * (bend / dot(y, y)), inverse)
    predicted = dot(inverse, y[:, None])
    # BFGS soon corrects a matrix that is too large, but not one that is too small.
    growth = jnp.maximum(bend / dot(y, predicted), 1)
    predicted = growth * predicted
    half = (s * (1 + dot(y, predicted) / bend) / 2 - predicted) / bend
    inverse = growth * inverse + (s[:, None] * half + half[:, None] * s)
    return dot(inverse, gradient[:, None]), inverse


def _limited(memory: Any, s: jax.Array, y: jax.Array, gradient: jax.Array, forget: jax.Array) -> tuple:
    import optax

    def one_lane(s: jax.Array, y: jax.Array, gradient: jax.Array, *earlier: jax.Array) -> tuple:
        # optax takes the pair as the differences from its last call, so that call is made up to give ours.
        last = optax.ScaleByLBFGSState(count, -s, gradient - y, *earlier)
        product, new = optax.scale_by_lbfgs(_PAIRS).update(gradient, last, jnp.zeros_like(s))
        return product, new.diff_params_memory, new.diff_updates_memory, new.weights_memory

    steps, changes, weights, count = memory
    steps, changes, weights = (jnp.where(forget, 0, part) for part in (steps, changes, weights))
    product, *parts = map_lanes(one_lane)(s, y, gradient, steps, changes, weights)
    return product, (*parts, count % _PAIRS + 1)
