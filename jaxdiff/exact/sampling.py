"""The user's functions of one number, evaluated at many. This is the only place where they meet JAX."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks
from jaxdiff._precision import computing_in, trace_cleanly
from jaxdiff._trees import Sealed, is_traced

_CHUNK = 8192  # one size, so that a function compiles once for all grids
_RESOLUTION = 1e-12  # of a search between two points, as a share of their distance

float64 = computing_in(np.float64)
"""The decorator of every public function."""


def tabulator(name: str, function: Callable, *args: Any, dtype: Any = float) -> Callable[[np.ndarray], np.ndarray]:
    """From points of that type to function(point, *args) at each, with the points on the first axis."""
    sealed = Sealed((_checks.function(name, function), args))
    # For one point, since a trace that fails under vmap keeps its constants even when the caches are cleared.
    is_traceable = bool(trace_cleanly(lambda: _trace(sealed, jax.ShapeDtypeStruct((), dtype))))

    def tabulate(points: np.ndarray) -> np.ndarray:
        if is_traceable:
            padded = np.concatenate([points, np.full(-len(points) % _CHUNK, points[-1])]).reshape(-1, _CHUNK)
            chunks = [_map(sealed, chunk) for chunk in padded]
        else:  # no derivative is needed, so NumPy and Python's `if` will do
            chunks = [np.array([function(point, *args) for point in points])]
        if is_traced(chunks):
            raise TypeError("jd.exact returns NumPy values, so call it outside jit, vmap and grad")
        values = np.concatenate(chunks)[: len(points)]
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must return real numbers, but it returned {values.dtype}")
        return values if values.dtype == bool else values.astype(float, copy=False)

    return tabulate


@jax.jit
def _at_one(sealed: Sealed, point: jax.Array) -> jax.Array:
    function, args = sealed.content
    return jnp.asarray(function(point, *args))


_map = jax.jit(jax.vmap(_at_one, (None, 0)))


def _trace(sealed: Sealed, point: jax.ShapeDtypeStruct) -> Any:
    """The jaxpr, or False for a function that JAX cannot trace."""
    try:
        return _at_one.trace(sealed, point).jaxpr
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
        return False


def scalars(name: str, function: Callable, *args: Any) -> Callable[[np.ndarray], np.ndarray]:
    """`tabulator` for a function that returns one number."""
    tabulate = tabulator(name, function, *args)

    def at(points: np.ndarray) -> np.ndarray:
        values = tabulate(points)
        if values.size != len(points):
            raise ValueError(f"{name} must return one number for one point, but it returned shape {values.shape[1:]}")
        return values.ravel()

    return at


def require(name: str, rule: str, holds: np.ndarray, values: np.ndarray, variable: str, points: np.ndarray) -> None:
    """Refuse a tabulated function at the first point where a rule is broken."""
    if not holds.all():
        first = np.argmin(holds)
        raise ValueError(f"{name} must be {rule}, but it is {values[first]:g} at {variable} = {points[first]:g}")


def zooms(searches: int) -> list[np.ndarray]:
    """For each round of some searches that go side by side, points from 0 to 1: as many as one call evaluates."""
    pieces = 2 * max(min(_CHUNK // searches - 1, 2048) // 2, 4)
    return [np.linspace(0, 1, pieces + 1)] * math.ceil(-math.log(_RESOLUTION, pieces / 2))


def boundary(holds: Callable, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Between each pair of points, the last one at which a condition holds."""
    pairs = np.arange(len(inside))
    for fractions in zooms(len(inside)):
        points = inside[:, None] + (outside - inside)[:, None] * fractions
        held = holds(points[:, 1:-1].ravel()).reshape(len(pairs), -1)
        last = np.logical_and.accumulate(held, axis=1).sum(1)
        inside, outside = points[pairs, last], points[pairs, last + 1]
    return inside
