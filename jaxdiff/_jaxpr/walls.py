"""Functions whose gradient alone shows where they are not finite, so that a step need not compute their value."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxdiff._jaxpr import interpreter, vector_math
from jaxdiff._jaxpr.primitives import MOVES, has_only, name_of

_LOGARITHMS = {"log": 0, "log1p": -1, "log2": 0}  # with the least argument
_QUICKER = {"sin": vector_math.sin, "cos": vector_math.cos}
# Where one of these turns infinite or NaN, so does its slope. None chooses, so none can drop that slope on its way.
_SMOOTH = MOVES | frozenset(
    """
    abs add add_any atan concatenate copy cos cosh cumsum div dot_general dynamic_slice erf exp expm1 gather integer_pow
    logistic mul neg pad pow reduce_prod reduce_sum rev rsqrt scatter-add sin sinh split sqrt square stack sub tanh tile
    unstack
    """.split()  # noqa: SIM905
)


def showing_walls(function: Callable, x: Any) -> Callable | None:
    """A form of the function whose gradient is NaN wherever its value is not finite; None if none is known.

    The exception is a function that is not finite anywhere, which one look at its value shows. The gradient may be
    NaN elsewhere too, so this serves a first try that is taken again by the function itself if it meets one.
    """
    traced = jax.make_jaxpr(function)(x)
    return (lambda x: interpreter.interpret(traced, [x], _apply)[0]) if _is_smooth(traced, [True]) else None


def _is_smooth(traced: Any, marked: Sequence[bool]) -> bool:
    def is_smooth(equation: Any, flags: list[bool]) -> bool:
        name = name_of(equation)
        if name == "jit":
            return _is_smooth(equation.params["jaxpr"], flags)
        is_real = all(jnp.issubdtype(var.aval.dtype, jnp.floating) for var in equation.outvars)
        return is_real and (name in _SMOOTH or name in _LOGARITHMS)

    return all(is_smooth(*pair) for pair in interpreter.dependent_equations(traced, marked))


def _apply(equation: Any, operands: list) -> list:
    name = name_of(equation)
    if name == "jit":
        return interpreter.interpret(equation.params["jaxpr"], operands, _apply)
    if name in _LOGARITHMS and jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating):
        # The slope of a logarithm stays finite where it has no value.
        (y,) = operands
        operands = [y + jnp.where(y < _LOGARITHMS[name], jnp.nan, 0).astype(equation.outvars[0].aval.dtype)]
    if name in _QUICKER and jax.default_backend() == "cpu" and equation.outvars[0].aval.dtype in ("float32", "float64"):
        return [_QUICKER[name](*operands)] if has_only(equation, frozenset()) else interpreter.run(equation, operands)
    return interpreter.run(equation, operands)
