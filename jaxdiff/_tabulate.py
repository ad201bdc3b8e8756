"""A user's function of one point, evaluated at many, for code that needs its values only."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks
from jaxdiff._indices import check_indices
from jaxdiff._outlines import outline, token
from jaxdiff._precision import trace_cleanly
from jaxdiff._trees import Sealed, is_traced

CHUNK = 8192  # points in one call, so that a function compiles once for any number of them

Table = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Program:
    identity: Hashable
    jaxpr: Any = dataclasses.field(compare=False)


def tabulator(
    name: str, function: Callable, *args: Any, shape: tuple[int, ...] = (), dtype: Any = float, chunk: int = CHUNK
) -> Table:
    """From points of that shape and type to function(point, *args) at each, with the points on the first axis.

    The function is traced anew, so that it sees the present values of all that it closes over, and is compiled only
    if it does something new. If JAX cannot trace it, it is called point by point.
    """
    sealed = Sealed((_checks.function(name, function), args))
    point = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
    if traced := trace_cleanly(lambda: _trace(name, sealed, point)):
        check_indices(name, traced)
        program = _Program(token(outline(traced.jaxpr)), traced.jaxpr)

    def tabulate(points: np.ndarray) -> np.ndarray:
        if traced:
            padded = np.concatenate([points, points[-1:].repeat(-len(points) % chunk, 0)], dtype=point.dtype)
            chunks = [
                _map(program, traced.consts, jax.tree.leaves(sealed), part)
                for part in padded.reshape(-1, chunk, *shape)
            ]
        else:
            chunks = [np.array([function(point, *args) for point in points])]
        if is_traced(chunks):
            raise TypeError("the result is made of NumPy values, so make this call outside jit, vmap and grad")
        values = np.concatenate(chunks)[: len(points)]
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must return real numbers, but it returned {values.dtype}")
        return values if values.dtype == bool else values.astype(float, copy=False)

    return tabulate


def scalars(name: str, function: Callable, *args: Any, **options: Any) -> Table:
    """`tabulator` for a function that returns one number."""
    tabulate = tabulator(name, function, *args, **options)

    def at(points: np.ndarray) -> np.ndarray:
        values = tabulate(points)
        if values.size != len(points):
            raise ValueError(f"{name} must return one number for one point, but it returned shape {values.shape[1:]}")
        return values.ravel()

    return at


def _trace(name: str, sealed: Sealed, point: jax.ShapeDtypeStruct) -> Any:
    """The closed jaxpr, or False for NumPy code and Python's `if`."""

    def at_one(point: jax.Array, sealed: Sealed) -> jax.Array:
        function, args = sealed.content
        if (result := function(point, *args)) is None:
            raise TypeError(f"{name} must return real numbers, but it returned None")
        return jnp.asarray(result)

    try:
        return jax.make_jaxpr(at_one)(point, sealed)
    except jax.errors.JAXTypeError:
        return False


@functools.partial(jax.jit, static_argnums=0)
def _map(program: _Program, constants: list, numbers: list, points: jax.Array) -> jax.Array:
    return jax.vmap(lambda point: jax.core.eval_jaxpr(program.jaxpr, constants, point, *numbers)[0])(points)
