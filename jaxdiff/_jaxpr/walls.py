"""Functions whose gradient alone shows where they are not finite, so that a step need not compute their value."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxdiff._jaxpr import interpreter, vector_math
from jaxdiff._jaxpr.primitives import MOVES, has_only, name_of, names

_LOGARITHMS = {"log": 0, "log1p": -1, "log2": 0}  # with the least argument
_QUICKER = {"sin": vector_math.sin, "cos": vector_math.cos}
_HIGHEST_DEGREE = 8  # of one power; a higher one is as good as a cliff
# In each operand.
_LINEAR = MOVES | names("""
    add add_any concatenate copy cumsum dot_general dynamic_slice gather mul neg pad reduce_sum rev scatter-add split
    stack sub tile unstack
""")
# Where one of these turns infinite or NaN, so does its slope. None chooses, so none can drop that slope on its way.
_SMOOTH = _LINEAR | names("""
    abs atan cos cosh div erf exp expm1 integer_pow logistic pow reduce_prod rsqrt sin sinh sqrt square tanh
""")


def showing_walls(function: Callable, x: Any) -> Callable | None:
    """A form of the function whose gradient is NaN wherever its value is not finite; None if none is known.

    The exception is a function that is not finite anywhere, which one look at its value shows. The gradient may be
    NaN elsewhere too, so this serves a first try that is taken again by the function itself if it meets one.
    """
    traced = jax.make_jaxpr(function)(x)
    return (
        (lambda x: interpreter.interpret(traced, [x], _apply)[0]) if _is_smooth(traced, [True], _shows_walls) else None
    )


def is_polynomial(function: Callable, x: Any) -> bool:
    """Whether it is only sums and products of x, and so has no wall and no cliff."""
    return _is_smooth(jax.make_jaxpr(function)(x), [True], _is_sum_or_product)


def _is_sum_or_product(equation: Any, flags: list[bool]) -> bool:
    name = name_of(equation)
    if name == "integer_pow":
        return 0 <= equation.params["y"] <= _HIGHEST_DEGREE
    return name in _LINEAR or (name == "div" and not flags[1])


def _shows_walls(equation: Any, flags: list[bool]) -> bool:
    return name_of(equation) in _SMOOTH or name_of(equation) in _LOGARITHMS


def _is_smooth(traced: Any, marked: Sequence[bool], is_allowed: Callable) -> bool:
    def is_smooth(equation: Any, flags: list[bool]) -> bool:
        if name_of(equation) == "jit":
            return _is_smooth(equation.params["jaxpr"], flags, is_allowed)
        is_real = all(jnp.issubdtype(var.aval.dtype, jnp.floating) for var in equation.outvars)
        return is_real and is_allowed(equation, flags)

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
