"""A fast computation that borrows the derivative of a plain one."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

T = TypeVar("T")


def with_derivative_of(quick: Callable[[], tuple[T, Any]], steady: Callable[[Any], T]) -> T:
    """The result of `result, hint = quick()`, with the derivative of the equivalent `steady(hint)`."""
    # Tracing brings out all that the two close over, the user's own closures included.
    quick_jaxpr, (shapes, hint) = jax.make_jaxpr(quick, return_shape=True)()
    steady_jaxpr = jax.make_jaxpr(steady)(hint)
    structure: Any = jax.tree.structure(shapes)

    @jax.custom_jvp
    def run(quick_inputs: list, steady_inputs: list) -> tuple[list, list]:
        outputs = jax.core.eval_jaxpr(quick_jaxpr.jaxpr, quick_inputs)
        return outputs[: structure.num_leaves], outputs[structure.num_leaves :]

    def differentiate(inputs: tuple, tangents: tuple) -> tuple:
        # Before jax 0.12 a scan forgets this rule once it has used it, so a second derivative must not reach quick().
        is_kept = jax.__version_info__ >= (0, 12)
        result, hint = run(*(inputs if is_kept else jax.lax.stop_gradient(inputs)))
        # Zeros written out would cost as much as any other tangent, and turn an infinite slope into NaN.
        moving = {i: tangent for i, tangent in enumerate(tangents[1]) if not isinstance(tangent, SymbolicZero)}

        def run_steady(varied: dict) -> list:
            return jax.core.eval_jaxpr(steady_jaxpr.jaxpr, [varied.get(i, x) for i, x in enumerate(inputs[1])], *hint)

        again, slopes = jax.jvp(run_steady, ({i: inputs[1][i] for i in moving},), (moving,))
        still = [SymbolicZero(jax.typeof(leaf).to_tangent_aval()) for leaf in hint]
        return (result if is_kept else list(map(_with_slope_of, result, again)), hint), (slopes, still)

    run.defjvp(differentiate, symbolic_zeros=True)
    return structure.unflatten(run(list(quick_jaxpr.consts), list(steady_jaxpr.consts))[0])


def _with_slope_of(value: jax.Array, twin: jax.Array) -> jax.Array:
    if not jnp.issubdtype(value.dtype, jnp.inexact):
        return value
    return value + jnp.where(jnp.isfinite(twin), twin - jax.lax.stop_gradient(twin), 0)
