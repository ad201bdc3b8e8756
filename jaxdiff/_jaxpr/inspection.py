"""Questions about a function that its jaxpr answers."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import partial_eval

from jaxdiff._jaxpr.interpreter import body_of, dependent_equations, equations, inner_jaxprs
from jaxdiff._jaxpr.primitives import CALLBACKS, CALLS, HARMLESS, MOVES, PURE, is_runtime_check, name_of, params_of

_INSTRUCTIONS = {
    **dict.fromkeys((*CALLS, *MOVES), 0),
    **dict.fromkeys(("random_bits", "random_fold_in", "random_split"), 120),
    **dict.fromkeys(("digamma", "erf_inv", "erfc", "lgamma"), 50),
}
_WHILE_TRIPS = 100  # a guess, for the outermost loop; one inside it, as over a solver's stages, is short
_INNER_TRIPS = 4


def is_pure(traced: Any) -> bool:
    """Whether all its primitives are known, and so have no effects."""
    return all(name_of(equation) in PURE for equation in equations(traced))


def is_harmless(traced: Any) -> bool:
    """Whether it can also be tried on NaN: it has no loop that might never end."""
    return all(name_of(equation) in HARMLESS for equation in equations(traced))


def is_ordinary(traced: Any) -> bool:
    """Whether it may be rewritten freely: it is pure, and has no mesh or symbolic sizes."""
    return is_pure(traced) and are_ordinary([*traced.consts, *traced.in_avals])


def is_shaped(aval: Any) -> bool:
    """Whether it is the type of an ordinary array, and not of a mutable one."""
    return isinstance(aval, jax.core.ShapedArray)


def are_ordinary(arrays: Sequence) -> bool:
    types = [array if is_shaped(array) else jax.typeof(array) for array in arrays]
    meshes = [jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in types)]
    sizes = [size for each in types for size in each.shape]
    return all(mesh.empty for mesh in meshes) and not any(map(jax.export.is_symbolic_dim, sizes))


def calls_out(traced: Any) -> bool:
    """Whether someone outside could tell that it has run, as by a print or a callback."""
    return any(name_of(equation) in ("debug_callback", "debug_print") for equation in equations(traced)) or (
        takes_from_callback(traced)
    )


def takes_from_callback(traced: Any) -> bool:
    return any(name_of(equation) in CALLBACKS and not is_runtime_check(equation) for equation in equations(traced))


def has_runtime_checks(traced: Any) -> bool:
    return any(map(is_runtime_check, equations(traced)))


def can_be_compiled(traced: Any) -> bool:
    """Forward mode through a `custom_vjp` can be traced, and fails only later."""
    return all(name_of(equation) != "custom_lin" for equation in equations(traced))


def multiplies_matrices(traced: Any) -> bool:
    return any(name_of(equation) == "dot_general" for equation in equations(traced))


def fixed_draws(traced: Any, keyed: Sequence[bool]) -> list[tuple]:
    """The bits and the shape of each random draw that does not come from the keyed inputs, and so is data."""
    fresh = {id(equation): flags for equation, flags in dependent_equations(traced, keyed)}
    draws = []
    for equation in body_of(traced).eqns:
        flags = fresh.get(id(equation))
        if flags is None and name_of(equation) in ("random_bits", "random_gamma", "rng_bit_generator"):
            draws += [(var.aval.dtype, var.aval.shape) for var in equation.outvars]
        for inner in inner_jaxprs(equation):
            count = len(body_of(inner).invars)
            draws += fixed_draws(inner, flags if flags and name_of(equation) in CALLS else [bool(flags)] * count)
    return draws


def instructions(traced: jax.stages.Traced) -> int:
    """The rough count of instructions that XLA will be left with."""
    jaxpr = traced.jaxpr.jaxpr
    needed, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return sum(_INSTRUCTIONS.get(name_of(equation), 1) for equation in equations(needed))


def footprint(traced: Any, marked: Sequence[bool] | None = None, while_trips: int = _WHILE_TRIPS) -> tuple[int, int]:
    """The rough count of operations that depend on the marked inputs, and the bytes of the largest array among them."""
    work, widest = 0, 4
    for equation, flags in dependent_equations(traced, marked):
        name, params = name_of(equation), params_of(equation)
        arrays = [var.aval for var in equation.outvars if hasattr(var.aval, "shape")]
        widest = max([widest, *(array.size * array.dtype.itemsize for array in arrays)])
        summed = params["dimension_numbers"][0][0] if name == "dot_general" else ()
        work += sum(array.size for array in arrays) * math.prod(equation.invars[0].aval.shape[i] for i in summed)
        trips, inner_trips = (while_trips, _INNER_TRIPS) if name == "while" else (params.get("length", 1), while_trips)
        for inner in inner_jaxprs(equation):
            lines_up = len(flags) == len(body_of(inner).invars) and name in CALLS
            inner_work, inner_widest = footprint(inner, flags if lines_up else None, inner_trips)
            work, widest = work + inner_work * trips, max(widest, inner_widest)
    return work, widest
