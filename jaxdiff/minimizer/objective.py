"""The user's function of one flat vector, as it is now, and what has been worked out about it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks
from jaxdiff._jaxpr import inspection
from jaxdiff._jaxpr.derivatives import value_and_gradient
from jaxdiff._jaxpr.frozen import Frozen, Program, freeze
from jaxdiff._jaxpr.indices import check_indices
from jaxdiff._jaxpr.precision import in_precision
from jaxdiff._jaxpr.tracing import MOST_PROGRAMS
from jaxdiff._settings import full_precision
from jaxdiff.minimizer.request import Request
from jaxdiff.minimizer.space import Form, Space, make_space

_HOST_WORK = 20_000  # for each point, if the host takes part in every turn


@dataclasses.dataclass(eq=False)
class Profile:
    """What holds for all functions that do the same to their numbers."""

    work: int
    """The rough count of operations for one point."""
    widest: int
    """The bytes of the largest array for one point."""
    may_refuse: bool
    """Whether it can raise at some points, as diffrax does when it runs out of steps."""
    is_rewritten: bool
    """Whether the search evaluates it in a form of its own."""
    is_differentiable: bool | None = None
    executables: dict = dataclasses.field(default_factory=dict)


def prepare(request: Request, fun: Callable, *inputs: Any) -> tuple[Space, Form, Frozen]:
    """`fun(x, *inputs, *args)` in the precision asked for, or in the caller's if it is another function there."""

    def attempt() -> tuple[Frozen, tuple[Space, Form]]:
        space, form = make_space(request.x0, request.bounds, np.dtype(jax.dtypes.result_type(float)))
        return trace(fun, request.args, space, form, *inputs), (space, form)

    objective, (space, form) = in_precision(request.dtype, attempt)
    return space, form, objective


def trace(fun: Callable, args: tuple, space: Space, form: Form, *inputs: Any) -> Frozen:
    def value(x: jax.Array, inputs: tuple, fun: Callable, args: tuple) -> jax.Array:
        result = _checks.scalar_result("fun", _call(fun, form.unflatten(x), *inputs, *args))
        if jnp.iscomplexobj(result):
            raise TypeError(f"fun must be real, but it returned {result.dtype}")
        return result if jax.typeof(result) == jax.typeof(x).update(shape=()) else result.astype(x.dtype)

    point = jax.ShapeDtypeStruct((space.size,), space.dtype)
    with contextlib.nullcontext() if jax.default_backend() == "cpu" else full_precision():
        objective = freeze(value, point, inputs, data=(fun, args))
    check_indices("fun", objective)
    if (profile := profile_of(objective)).is_differentiable is None:
        profile.is_differentiable = not inputs and _is_differentiable(objective, point)
    return objective


def _call(fun: Callable, *args: Any) -> Any:
    """NumPy code fails on tracers in many ways, such as by assigning to an entry or by a mask."""
    try:
        return _checks.call_traced("fun", fun, *args)
    except Exception as error:
        if "jd.blackbox" not in str(error):
            error.add_note("JAX was tracing fun. If fun is written for NumPy, call jd.minimize(jd.blackbox(fun), ...).")
        raise


def _is_differentiable(objective: Frozen, point: jax.ShapeDtypeStruct) -> bool:
    """A callback, for instance, is not."""
    try:
        traced = jax.make_jaxpr(lambda x: value_and_gradient(lambda x: objective(x, ()), x))(point)
    except (ValueError, NotImplementedError):
        return False
    return inspection.can_be_compiled(traced)


def profile_of(objective: Frozen) -> Profile:
    return _profile(objective.program)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _profile(program: Program) -> Profile:
    work, widest = inspection.footprint(program.body, program.marks(0))
    may_refuse = inspection.has_runtime_checks(program.body)
    return Profile(max(work, _HOST_WORK * may_refuse), widest, may_refuse, inspection.is_pure(program.body))
