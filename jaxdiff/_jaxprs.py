"""Tracing a function, and questions about it that its jaxpr answers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import partial_eval

# Primitives that only call an inner function, and the parameter that holds it.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
MOVES = frozenset(("broadcast_in_dim", "convert_element_type", "reshape", "slice", "squeeze", "transpose"))
REDUCTIONS = {
    "sum": lax.add,
    "prod": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
}

_INSTRUCTIONS = {
    **dict.fromkeys((*CALLS, *MOVES), 0),
    **dict.fromkeys(("random_bits", "random_fold_in", "random_split"), 120),
    **dict.fromkeys(("digamma", "erf_inv", "erfc", "lgamma"), 50),
}
_LOGARITHMS = ("log", "log1p", "log2")
_CLIFFS = ("cosh", "exp", "exp2", "expm1", "lgamma", "log", "log1p", "pow", "rsqrt", "sinh", "sqrt", "tan")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "max", "min")
_NEVER_NEGATIVE = ("abs", "cosh", "exp", "logistic", "rsqrt", "sqrt", "square")
_KEEPS_SIGN = ("add", "div", "integer_pow", "max", "mul", "pow", "reduce_sum")


def full_precision() -> Any:
    """A context for tracing, in which a GPU keeps all the digits of matrix products, unless the user has chosen."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those of inner functions and loops included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def instructions(jaxpr: Any) -> int:
    """The rough count of instructions that XLA will be left with."""
    needed, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return sum(_INSTRUCTIONS.get(equation.primitive.name, 1) for equation in equations(needed))


def bind(equation: Any, *arrays: Any) -> Any:
    """Run an equation on other operands."""
    return equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(equation.params))


def is_harmless(traced: Any) -> bool:
    """Whether a function can be tried on NaN: it calls nothing outside and has no loop that might never end."""
    risky = ("while", "pure_callback", "ffi_call")
    return not traced.effects and not any(equation.primitive.name in risky for equation in equations(traced))


def is_ordinary(traced: Any) -> bool:
    """Whether a function may be rewritten freely: it has no effects, named axes, mesh or symbolic sizes."""
    return not traced.effects and are_ordinary([*traced.consts, *traced.in_avals])


def are_ordinary(arrays: Sequence) -> bool:
    types = [array if isinstance(array, jax.core.ShapedArray) else jax.typeof(array) for array in arrays]
    meshes = [jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in types)]
    sizes = [size for each in types for size in each.shape]
    return all(mesh.empty for mesh in meshes) and not any(map(jax.export.is_symbolic_dim, sizes))


def has_cliffs(traced: Any) -> bool:
    """Whether a function may be far steeper in one place than nearby, as exponentials and poles are."""

    def is_cliff(equation: Any) -> bool:
        name = equation.primitive.name
        has_pole = name == "div" and not isinstance(equation.invars[1], core.Literal)
        return name in _CLIFFS or has_pole or (name == "integer_pow" and not 0 <= equation.params["y"] <= 8)

    return any(map(is_cliff, equations(traced)))


def has_walls(traced: Any) -> bool:
    """Whether a function may be infinite or NaN where its gradient is finite.

    It may if it holds such a constant, picks between x and data that could be one, or takes the logarithm of what
    could be negative, as x − log x does.
    """
    return _find_walls(traced.jaxpr, [None] * len(traced.jaxpr.invars))[0]


def _find_walls(jaxpr: Any, input_kinds: list[str | None]) -> tuple[bool, list[str | None]]:
    """Also gives the kind of each output: "unsigned" if never negative, "data" if closed over, or None."""
    kinds: dict[Any, str | None] = dict.fromkeys(jaxpr.constvars, "data")
    kinds.update(zip(jaxpr.invars, input_kinds, strict=True))

    def kind_of(atom: Any) -> str | None:
        if isinstance(atom, core.Literal):
            return "unsigned" if np.all(np.real(atom.val) >= 0) else None
        return kinds.get(atom)

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, [kind_of(atom) for atom in equation.invars]
        walls = (name in _LOGARITHMS and inputs[0] != "unsigned") or name == "atanh"
        walls |= name == "select_n" and "data" in inputs[1:]
        walls |= name not in _COMPARISONS and not _are_finite(equation.invars)
        outputs = [_kind_of_result(equation, inputs)]
        for inner in core.jaxprs_in_params(equation.params):
            inner_walls, outputs = _find_walls(inner, inputs if name in CALLS else [None] * len(inner.invars))
            walls, outputs = walls or inner_walls, outputs if name in CALLS else []
        if walls:
            return True, []
        kinds.update(zip(equation.outvars, outputs, strict=False))
    return not _are_finite(jaxpr.outvars), list(map(kind_of, jaxpr.outvars))


def _kind_of_result(equation: Any, inputs: list[str | None]) -> str | None:
    name, atoms = equation.primitive.name, equation.invars
    if name in MOVES:
        return inputs[0]
    is_square = (name == "integer_pow" and equation.params["y"] % 2 == 0) or (name == "mul" and atoms[0] is atoms[1])
    unsigned = is_square or name in _NEVER_NEGATIVE or (name in _KEEPS_SIGN and set(inputs) == {"unsigned"})
    return "unsigned" if unsigned else None


def _are_finite(atoms: list[Any]) -> bool:
    return all(np.isfinite(np.asarray(atom.val)).all() for atom in atoms if isinstance(atom, core.Literal))


def footprint(jaxpr: Any, own_inputs: list[bool] | None = None) -> tuple[int, int]:
    """The rough count of operations that depend on the inputs, and the bytes of the largest array among them."""
    own = {var for i, var in enumerate(jaxpr.invars) if own_inputs is None or own_inputs[i]}
    work, widest = 0, 4
    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, [isinstance(a, core.Var) and a in own for a in equation.invars]
        if not any(inputs):
            continue
        own.update(equation.outvars)
        arrays = [var.aval for var in equation.outvars if hasattr(var.aval, "shape")]
        widest = max([widest, *(array.size * array.dtype.itemsize for array in arrays)])
        summed = equation.params["dimension_numbers"][0][0] if name == "dot_general" else ()
        work += sum(array.size for array in arrays) * math.prod(equation.invars[0].aval.shape[i] for i in summed)
        for inner in core.jaxprs_in_params(equation.params):
            inner_work, inner_widest = footprint(inner, inputs if len(inputs) == len(inner.invars) else None)
            work, widest = work + inner_work * equation.params.get("length", 1), max(widest, inner_widest)
    return work, widest
