"""A user's function of one point, evaluated at many, for code that needs its values only."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks
from jaxdiff._jaxpr.frozen import Frozen, freeze
from jaxdiff._jaxpr.indices import check_indices
from jaxdiff._jaxpr.precision import in_precision
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._settings import own_settings
from jaxdiff._trees import is_traced

CHUNK = 8192  # points in one call, so that a function compiles once for any number of them

Table = Callable[[np.ndarray], np.ndarray]


_callers_double: ContextVar[bool | None] = ContextVar("callers_double", default=None)


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """A block, or a decorator, that computes in float64. So do its tables, if their functions are the same there."""
    token = _callers_double.set(_is_callers_double())
    try:
        with jax.enable_x64(True), own_settings():
            yield
    finally:
        _callers_double.reset(token)


def _is_callers_double() -> bool:
    return jax.enable_x64.value if (outer := _callers_double.get()) is None else outer


def tabulator(
    name: str, function: Callable, *args: Any, shape: tuple[int, ...] = (), dtype: Any = float, chunk: int = CHUNK
) -> Table:
    """From points of that shape and type to function(point, *args) at each, with the points on the first axis.

    The function is traced anew, so that it sees the present values of all that it closes over, and is compiled only
    if it does something new. If JAX cannot trace it, it is called point by point.
    """
    data, precision = (_checks.function(name, function), args), jax.dtypes.result_type(float)

    def attempt() -> tuple[Frozen, bool]:
        point = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
        frozen = freeze(lambda point, function, args: _value(name, function, point, args), point, data=data)
        check_indices(name, frozen)
        return frozen, jax.enable_x64.value

    frozen = None
    # NumPy code, and Python's `if`, cannot be traced.
    with contextlib.suppress(jax.errors.JAXTypeError), jax.enable_x64(_is_callers_double()), own_settings():
        frozen, is_double = in_precision(precision, attempt)

    def tabulate(points: np.ndarray) -> np.ndarray:
        if frozen:
            padding = points[-1:].repeat(-len(points) % chunk, 0)
            padded = np.concatenate([points, padding], dtype=frozen.program.inputs[0].dtype)
            with jax.enable_x64(is_double), own_settings():
                chunks = [_map(frozen, part) for part in padded.reshape(-1, chunk, *shape)]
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


def _value(name: str, function: Callable, point: jax.Array, args: tuple) -> jax.Array:
    if (result := function(point, *args)) is None:
        raise TypeError(f"{name} must return real numbers, but it returned None")
    return jnp.asarray(result)


@bounded_jit
def _map(function: Frozen, points: jax.Array) -> jax.Array:
    return jax.vmap(function)(points)
