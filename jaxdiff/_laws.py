"""Quantities that change during a run: by step count (schedules) or by continuous time (gains)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxdiff import _checks
from jaxdiff._jaxpr.frozen import Frozen, freeze
from jaxdiff._jaxpr.overflow import without_overflow
from jaxdiff._trees import Scalar, as_float, as_tree, is_ours, map_functions

Law = Scalar | Callable[[Any], ArrayLike]


class Schedule:
    """A function of the zero-based step count."""


class TimeFunction:
    """A function of continuous time, t = count × step_size."""

    def with_methods(self, change: Callable) -> Any:
        """For a user's subclass: the same function, made of `change(method)` for each method that we call."""
        raise NotImplementedError


def schedule(name: str, value: Any, **limits: float) -> Law:
    """Check an argument that takes a number or a schedule."""
    if isinstance(value, TimeFunction):
        raise TypeError(
            f"{name} takes a number or a schedule (a function of the step count), but got a function of time from "
            "jd.gains. Use jd.schedules, or give the gain to jd.gain_diffusion."
        )
    return as_tree(value) if callable(value) else _checks.number(name, value, **limits)


def time_function(name: str, value: Any, **limits: float) -> Law:
    """Check an argument that takes a number or a function of time."""
    if isinstance(value, Schedule):
        raise TypeError(
            f"{name} takes a number or a function of time, but got a schedule (a function of the step count). "
            "Use jd.gains, or give the schedule to jd.langevin."
        )
    return as_tree(value) if callable(value) else _checks.number(name, value, **limits)


def evaluate(name: str, law: Law, at: ArrayLike) -> jax.Array:
    """The value of a number, a schedule or a function of time, at one point or an array of them."""
    if not callable(law):
        return jnp.broadcast_to(as_float(law), jnp.shape(at))
    return as_float(jnp.vectorize(lambda one: _value(name, one, law))(at))


def frozen(name: str, law: Any, dtype: Any) -> Any:
    """The law as it is now, for a count or a time of that type."""
    if not callable(law):
        return law
    if is_ours(law):
        return map_functions(lambda part: frozen(name, part, dtype), law)
    if isinstance(law, TimeFunction):
        return law.with_methods(lambda method: frozen(name, as_tree(method), dtype))
    at = jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(dtype))
    return freeze(lambda at, law: _value(name, at, law), at, data=(law,))


def _value(name: str, at: jax.Array, law: Callable) -> jax.Array:
    def call(at: jax.Array) -> jax.Array:
        return _checks.scalar_result(name, _checks.call_traced(name, law, at))

    may_overflow = jnp.issubdtype(at.dtype, jnp.integer) and not isinstance(law, Frozen | Schedule)
    return without_overflow(call, at) if may_overflow else call(at)
