"""The one interpreter. Everything that reads a jaxpr walks it through these functions."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend import core, source_info_util

from jaxdiff._jaxpr.primitives import has_only, name_of, names, params_of

_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_LOOP_PARAMETERS = names("jaxpr length reverse unroll ft_in ft_out linear num_carry num_consts")


class Body(NamedTuple):
    """The parts of a jaxpr, which versions of JAX hold in different ways."""

    constvars: Sequence
    invars: Sequence
    eqns: Sequence
    outvars: Sequence
    consts: Sequence


def body_of(traced: Any) -> Body:
    if isinstance(traced, Body):
        return traced
    jaxpr = getattr(traced, "jaxpr", traced)
    if not hasattr(traced, "consts"):  # an open one, whose constants are given to it like inputs
        return Body((), [*jaxpr.constvars, *jaxpr.invars], jaxpr.eqns, jaxpr.outvars, ())
    return Body(jaxpr.constvars, jaxpr.invars, jaxpr.eqns, jaxpr.outvars, traced.consts)


def with_constants(traced: Any, constants: Sequence) -> Body:
    return body_of(traced)._replace(consts=constants)


def interpret(traced: Any, inputs: Sequence, apply: Callable, constant: Callable = lambda value, aval: value) -> list:
    """The outputs, if `apply(equation, operands)` gives each equation's results and `constant` reads each constant."""
    body = body_of(traced)
    values = {var: constant(value, var.aval) for var, value in zip(body.constvars, body.consts, strict=True)}
    values.update(zip(body.invars, inputs, strict=True))

    def read(atom: Any) -> Any:
        return constant(atom.val, atom.aval) if is_literal(atom) else values[atom]

    for equation in body.eqns:
        values.update(zip(equation.outvars, apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, body.outvars))


def evaluate(traced: Any, *inputs: Any) -> list:
    return interpret(traced, inputs, run)


def run(equation: Any, operands: Sequence) -> list:
    """The results of an equation as it stands."""
    with source_info_util.user_context(equation.source_info.traceback), equation.ctx.manager:
        return listed(equation, bind(equation, *operands))


def bind(equation: Any, *operands: Any) -> Any:
    return equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))


def listed(equation: Any, results: Any) -> list:
    return list(results) if equation.primitive.multiple_results else [results]


def is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def as_jaxpr(value: Any) -> Any:
    """The jaxpr that a parameter holds, or None."""
    value = value.jaxpr if isinstance(value, jax.stages.Traced) else value
    return value if isinstance(value, core.Jaxpr | core.ClosedJaxpr) else None


def inner_jaxprs(equation: Any) -> list:
    values = (
        item for value in params_of(equation).values() for item in (value if isinstance(value, tuple) else [value])
    )
    return [jaxpr for jaxpr in map(as_jaxpr, values) if jaxpr is not None]


def equations(traced: Any) -> Iterator[Any]:
    """Every equation, those of inner functions and loops included."""
    for equation in body_of(traced).eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from equations(inner)


def dependent_equations(traced: Any, marked: Sequence[bool] | None = None) -> Iterator[tuple[Any, list[bool]]]:
    """The outermost equations that depend on the marked inputs, by default all, and which of their operands do."""
    body = body_of(traced)
    dependent = {var for i, var in enumerate(body.invars) if marked is None or marked[i]}
    for equation in body.eqns:
        if any(flags := [not is_literal(atom) and atom in dependent for atom in equation.invars]):
            dependent.update(equation.outvars)
            yield equation, flags


def used_inputs(traced: Any) -> list[bool]:
    body = body_of(traced)
    read = {id(atom) for atoms in (body.outvars, *(equation.invars for equation in body.eqns)) for atom in atoms}
    return [id(var) in read for var in body.invars]


def is_jaxs_own(traced: Any) -> bool:
    """Whether it is the trace of one of JAX's functions, such as `jnp.linalg.norm`."""
    return (source_of(traced).func_filename or "").startswith(_JAX_FOLDER)


def source_of(traced: Any) -> core.DebugInfo:
    return getattr(traced, "jaxpr", traced).debug_info


def can_enter(equation: Any) -> bool:
    """Whether `enter` can build it again: a loop, a branch, or a user's function under `jit` or `checkpoint`."""
    name, params = name_of(equation), equation.params
    if equation.effects:
        return False
    if name == "jit":
        placed = (*params["in_shardings"], *params["out_shardings"])
        is_free = all(type(sharding).__name__ == "UnspecifiedValue" for sharding in placed)
        return is_free and not params["compiler_options_kvs"] and not is_jaxs_own(params["jaxpr"])
    if name == "scan":
        return has_only(equation, _LOOP_PARAMETERS)
    if name == "remat2":
        return not params["differentiated"]
    return name == "while" or (name == "cond" and has_only(equation, frozenset({"branches"})))


def enter(equation: Any, operands: Sequence, inside: Callable[..., list]) -> list:
    """The results of such an equation, if `inside(jaxpr, *inputs)` stands for each of its inner jaxprs."""
    name, params = name_of(equation), equation.params
    if name == "jit":
        return inside(params["jaxpr"], *operands)
    if name == "remat2":
        options = {"prevent_cse": bool(params["prevent_cse"]), "policy": params["policy"]}
        return jax.checkpoint(functools.partial(inside, params["jaxpr"]), **options)(*operands)
    if name == "cond":
        return lax.switch(operands[0], [functools.partial(inside, each) for each in params["branches"]], *operands[1:])
    if name == "while":
        return lax.while_loop(*while_parts(equation, operands, inside))
    if "ft_in" in params:
        constants, carry, rows = map(list, params["ft_in"].update(operands).unpack())
    else:
        constants, carry, rows = _split(operands, params["num_consts"], params["num_carry"])

    def step(carry: list, row: list) -> tuple[list, list]:
        results = inside(params["jaxpr"], *constants, *carry, *row)
        return results[: len(carry)], results[len(carry) :]

    carry, path = lax.scan(step, carry, rows, params["length"], params["reverse"], params["unroll"])
    return [*carry, *path]


def while_parts(equation: Any, operands: Sequence, inside: Callable[..., list]) -> tuple[Callable, Callable, list]:
    """The arguments of `lax.while_loop`."""
    params = equation.params
    for_test, for_step, start = _split(operands, params["cond_nconsts"], params["body_nconsts"])
    return (
        lambda carry: inside(params["cond_jaxpr"], *for_test, *carry)[0],
        lambda carry: inside(params["body_jaxpr"], *for_step, *carry),
        start,
    )


def _split(items: Sequence, first: int, second: int) -> tuple[list, list, list]:
    return list(items[:first]), list(items[first : first + second]), list(items[first + second :])
