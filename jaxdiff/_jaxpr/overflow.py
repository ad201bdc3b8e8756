"""Functions of a step count, in which a power such as n² does not wrap round at 2³¹."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdiff._jaxpr import interpreter
from jaxdiff._jaxpr.primitives import name_of
from jaxdiff._jaxpr.tracing import trace

_GROWING = ("mul", "integer_pow", "square")
_FOLLOWED = (*_GROWING, "abs", "add", "convert_element_type", "max", "min", "neg", "select_n", "sub")
_COMPARISONS = ("ge", "gt", "le", "lt")


class _Value(NamedTuple):
    array: Any
    shadow: Any = None
    """Of a whole number that may have wrapped round: the same as a float."""

    @property
    def has_wrapped(self) -> Any:
        if self.shadow is None:
            return False
        return ~(abs(self.shadow - self.array.astype(float)) < float(jnp.iinfo(self.array.dtype).max))

    @property
    def true(self) -> Any:
        whole = jnp.asarray(self.array).astype(float)
        return whole if self.shadow is None else jnp.where(self.has_wrapped, self.shadow, whole)


def without_overflow(function: Callable, count: jax.Array) -> jax.Array:
    """function(count), as a float. It is NaN where a number that has wrapped round is used as a whole number."""
    traced, _ = trace(function, count)
    lost: list = [False]

    def apply(equation: Any, operands: list[_Value]) -> list[_Value]:
        name = name_of(equation)
        if name == "jit":
            return interpreter.interpret(equation.params["jaxpr"], operands, apply, lambda value, _: _Value(value))
        results = interpreter.run(equation, [operand.array for operand in operands])
        are_shadowed = [operand.shadow is not None for operand in operands]
        if _is_signed(equation) and name in (_FOLLOWED if any(are_shadowed) else _GROWING):
            return [_Value(results[0], _in_floats(equation, operands))]
        if any(are_shadowed) and name == "convert_element_type" and results[0].dtype.kind == "f":
            return [_Value(operands[0].true.astype(results[0].dtype))]
        wrapped = (
            jnp.any(jnp.array([jnp.any(operand.has_wrapped) for operand in operands])) if any(are_shadowed) else False
        )
        if any(are_shadowed) and name in _COMPARISONS:
            return [_Value(jnp.where(wrapped, _in_floats(equation, operands), results[0]))]
        lost.append(wrapped)
        return list(map(_Value, results))

    (result,) = interpreter.interpret(traced, [_Value(count)], apply, lambda value, _: _Value(value))
    value = result.array if result.shadow is None else result.true
    return jnp.where(jnp.array(lost).any(), jnp.nan, value) if any(flag is not False for flag in lost) else value


def _is_signed(equation: Any) -> bool:
    return len(equation.outvars) == 1 and jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.signedinteger)


def _in_floats(equation: Any, operands: list[_Value]) -> jax.Array:
    name, floats = name_of(equation), [operand.true for operand in operands]
    if name == "convert_element_type":
        return floats[0]
    return interpreter.bind(equation, *([operands[0].array, *floats[1:]] if name == "select_n" else floats))
