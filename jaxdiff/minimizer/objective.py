"""The user's function, traced afresh on each call so that it is never stale, and compiled once for each structure."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks
from jaxdiff._indices import check_indices
from jaxdiff._jaxprs import footprint, full_precision
from jaxdiff._outlines import outline
from jaxdiff._precision import trace_cleanly
from jaxdiff._trees import Sealed, pytree, static
from jaxdiff.minimizer.space import Form, Space


@dataclasses.dataclass(eq=False)
class Profile:
    """What has been worked out about all functions that do the same to the same inputs. It holds no trace."""

    work: int = 0
    """The rough count of operations for one point."""
    widest: int = 0
    """The bytes of the largest array for one point."""
    is_differentiable: bool = False
    is_vetted: bool = False
    executables: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Program:
    profile: Profile
    jaxpr: Any = dataclasses.field(compare=False)


@pytree
class Objective:
    """The function of one flat vector."""

    constants: list
    args: list
    program: Program = static()

    def __call__(self, x: jax.Array) -> jax.Array:
        return jax.core.eval_jaxpr(self.program.jaxpr, self.constants, x, *self.args)[0]

    @property
    def profile(self) -> Profile:
        return self.program.profile


def trace(fun: Callable, args: tuple, space: Space, form: Form) -> Objective:
    sealed, point = Sealed((fun, args)), jax.ShapeDtypeStruct((space.size,), space.dtype)

    def value(x: jax.Array, sealed: Sealed) -> jax.Array:
        fun, args = sealed.content
        result = _checks.scalar_result("fun", _call(fun, form.unflatten(x), *args))
        if jnp.iscomplexobj(result):
            raise TypeError(f"fun must be real, but it returned {result.dtype}")
        return result.astype(x.dtype)

    def afresh() -> Any:
        with contextlib.nullcontext() if jax.default_backend() == "cpu" else full_precision():
            return jax.make_jaxpr(functools.partial(value))(point, sealed)  # a new object, which no cache knows

    traced = trace_cleanly(afresh, lambda traced: _profile(outline(traced.jaxpr)).is_vetted)
    profile = _profile(outline(traced.jaxpr))
    if not profile.is_vetted or any(var.aval.dtype in (np.int32, np.int64) for var in traced.jaxpr.constvars):
        check_indices("fun", traced)
    constants, numbers = jax.tree.map(_unknown_to_jax, (list(traced.consts), jax.tree.leaves(sealed)))
    objective = Objective(constants, numbers, Program(profile, traced.jaxpr))
    if not profile.is_vetted:
        _study(objective, point)
    return objective


def _call(fun: Callable, *args: Any) -> Any:
    """NumPy code fails on tracers in many ways, such as by assigning to an entry or by a mask."""
    try:
        return _checks.call_traced("fun", fun, *args)
    except Exception as error:
        if "jd.blackbox" not in str(error):
            error.add_note("JAX was tracing fun. If fun is written for NumPy, call jd.minimize(jd.blackbox(fun), ...).")
        raise


def _unknown_to_jax(leaf: Any) -> Any:
    """JAX converts a new view of an array afresh, in the present precision."""
    return np.asarray(leaf).view() if isinstance(leaf, np.ndarray) else leaf


def _study(objective: Objective, point: jax.ShapeDtypeStruct) -> None:
    profile = objective.profile
    profile.work, profile.widest = footprint(objective.program.jaxpr, [True] + [False] * len(objective.args))
    # Callbacks and `while` loops, for instance, have no reverse-mode derivative.
    with contextlib.suppress(ValueError, NotImplementedError):
        jax.eval_shape(jax.grad(lambda x: objective(x)), point)
        profile.is_differentiable = True
    profile.is_vetted = True


@functools.lru_cache(maxsize=64)
def _profile(program: Hashable) -> Profile:
    return Profile()
