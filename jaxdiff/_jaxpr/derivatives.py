"""Derivatives: by whichever mode a function allows, borrowed from a plainer form, or withheld where they mislead."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxdiff._jaxpr.interpreter import evaluate, with_constants
from jaxdiff._jaxpr.tracing import converting_afresh

T = TypeVar("T")
_DIRECTIONS = 32  # that forward mode takes at once


def value_and_gradient(function: Callable, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """At a flat vector; by forward mode where there is no reverse mode, as through a `while` loop."""
    with converting_afresh():  # a custom rule is traced only now
        try:
            return jax.value_and_grad(function)(x)
        except (ValueError, NotImplementedError):
            value, slopes = jax.lax.map(
                lambda i: jax.jvp(function, (x,), ((jnp.arange(x.size) == i).astype(x.dtype),)),
                jnp.arange(x.size),
                batch_size=_DIRECTIONS,
            )
            return value[0], slopes


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_derivative(message: str, inputs: T) -> T:
    """The inputs; an attempt to differentiate them raises a TypeError."""
    return inputs


@refusing_derivative.defjvp
def _(message: str, inputs: Any, tangents: Any) -> NoReturn:
    raise TypeError(message)


@jax.custom_jvp
def without_derivative_if(condition: jax.Array, value: jax.Array, cause: jax.Array) -> jax.Array:
    """The value. Where the condition holds, its derivative in all that the cause depends on is NaN."""
    return value


@without_derivative_if.defjvp
def _(inputs: tuple, tangents: tuple) -> tuple:
    condition, value, _ = inputs
    poison = jnp.where(condition, jnp.nan, 0).astype(value.dtype)
    return without_derivative_if(*inputs), tangents[1] + poison * tangents[2]


@jax.custom_jvp
def nan_derivative(inputs: Any) -> jax.Array:
    """Zero, with the derivative NaN."""
    return jnp.zeros((), np.float32)


@nan_derivative.defjvp
def _(inputs: tuple, tangents: tuple) -> tuple:
    total = sum(jnp.sum(leaf, dtype=np.float32) for leaf in jax.tree.leaves(tangents))
    return nan_derivative(*inputs), total * np.float32(np.nan)


def with_derivative_of(quick: Callable[[], tuple[T, Any]], steady: Callable[[Any], T]) -> T:
    """The result of `result, hint = quick()`, with the derivative of the equivalent `steady(hint)`."""
    # Tracing brings out all that the two close over, the user's own closures included.
    quick_jaxpr, (shapes, hint) = jax.make_jaxpr(quick, return_shape=True)()
    steady_jaxpr = jax.make_jaxpr(steady)(hint)
    structure: Any = jax.tree.structure(shapes)

    @jax.custom_jvp
    def run(quick_inputs: list, steady_inputs: list) -> tuple[list, list]:
        outputs = evaluate(with_constants(quick_jaxpr, quick_inputs))
        return outputs[: structure.num_leaves], outputs[structure.num_leaves :]

    def differentiate(inputs: tuple, tangents: tuple) -> tuple:
        # Before jax 0.12 a scan forgets this rule once it has used it, so a second derivative must not reach quick().
        is_kept = jax.__version_info__ >= (0, 12)
        result, hint = run(*(inputs if is_kept else jax.lax.stop_gradient(inputs)))
        # Zeros written out would cost as much as any other tangent, and turn an infinite slope into NaN.
        moving = {i: tangent for i, tangent in enumerate(tangents[1]) if not isinstance(tangent, SymbolicZero)}

        def run_steady(varied: dict) -> list:
            return evaluate(with_constants(steady_jaxpr, [varied.get(i, x) for i, x in enumerate(inputs[1])]), *hint)

        again, slopes = jax.jvp(run_steady, ({i: inputs[1][i] for i in moving},), (moving,))
        still = [SymbolicZero(jax.typeof(leaf).to_tangent_aval()) for leaf in hint]
        return (result if is_kept else list(map(_with_slope_of, result, again)), hint), (slopes, still)

    run.defjvp(differentiate, symbolic_zeros=True)
    return structure.unflatten(run(list(quick_jaxpr.consts), list(steady_jaxpr.consts))[0])


def _with_slope_of(value: jax.Array, twin: jax.Array) -> jax.Array:
    if not jnp.issubdtype(value.dtype, jnp.inexact):
        return value
    return value + jnp.where(jnp.isfinite(twin), twin - jax.lax.stop_gradient(twin), 0)
