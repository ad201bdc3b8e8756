"""The digest by which checkpoints of format 1 know a function. It serves only to open those, so it must not change."""

import enum
from typing import Any

import numpy as np
from jax.extend import core

from jaxdiff._digests import digest, of_python
from jaxdiff._jaxpr import interpreter
from jaxdiff._jaxpr.fingerprint import Number, of_number
from jaxdiff._jaxpr.primitives import CALLS
from jaxdiff._trees import is_traced

_INCIDENTAL = {"ft_in", "ft_out", "linear", "name", "num_carry", "num_consts", "num_streams", "unroll", "weak_type"}


def of_program(traced: Any) -> list[str]:
    """One for each output, and one for each operation on a mutable array."""
    writes: list[str] = []

    def outputs(traced: Any, inputs: list) -> list:
        places = {id(value): i for i, value in enumerate(interpreter.body_of(traced).consts)}

        def constant(value: Any, aval: Any) -> str:
            return (
                digest("traced", places[id(value)], aval.shape) if is_traced(value) else of_number(Number(value, aval))
            )

        return interpreter.interpret(traced, inputs, apply, constant)

    def apply(equation: Any, operands: list) -> list:
        name = equation.primitive.name
        if name in CALLS:
            return outputs(equation.params[CALLS[name]], operands)
        if name == "convert_element_type" and equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype:
            return operands
        params = ((key, _of_parameter(value)) for key, value in equation.params.items() if key not in _INCIDENTAL)
        call = digest(name, operands, sorted(pair for pair in params if pair[1] is not None))
        if any(hasattr(atom.aval, "inner_aval") for atom in equation.invars):
            writes.append(call)
        return [digest(call, i, getattr(var.aval, "shape", ())) for i, var in enumerate(equation.outvars)]

    return outputs(traced, [digest("input", i) for i in range(len(interpreter.body_of(traced).invars))]) + writes


def _of_parameter(value: Any) -> Any:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return of_program(value)
    if isinstance(value, tuple | list):
        return [_of_parameter(item) for item in value]
    if isinstance(value, str | int | float | enum.Enum | np.dtype | np.generic):
        return str(value)
    return of_python(value.callback_func, nested=False) if hasattr(value, "callback_func") else None


def has_users_derivative(traced: Any) -> bool:
    customs = (e for e in interpreter.equations(traced) if e.primitive.name in ("custom_jvp_call", "custom_vjp_call"))
    return not all(interpreter.is_jaxs_own(equation.params["call_jaxpr"]) for equation in customs)
