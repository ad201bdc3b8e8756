"""Argument checks. Concrete values are checked at once; tracers pass."""

import math
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from jaxdiff._trees import Scalar, as_tree, is_traced

# Step counts and particle indices are 32-bit integers.
MAX_COUNT = 2**31 - 1
_FOR_ARRAYS = (
    "It is the same for all particles and coordinates. To sweep over values, use jax.vmap; for a table with a value "
    "for each step, give the schedule lambda n: jnp.asarray(table)[n]"
)


def number(name: str, value: Any, *, above: float = -math.inf, at_least: float = -math.inf) -> Scalar:
    """A finite real number. It comes back as a Python float, so that its type never causes a recompile."""
    array = value if is_traced(value) and isinstance(value, jax.Array) else np.asarray(value)
    if array.shape != () or array.dtype.kind not in "iuf":
        found = f"an array of shape {array.shape}. {_FOR_ARRAYS}" if array.shape else repr(value)
        raise TypeError(f"{name} must be one real number, got {found}")
    if is_traced(value):
        return value.astype(float) if array.dtype.kind in "iu" else value
    value = float(array)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    if value <= above:
        raise ValueError(f"{name} must be greater than {above:g}, got {value:g}")
    if value < at_least:
        raise ValueError(f"{name} must be at least {at_least:g}, got {value:g}")
    return value


def count(name: str, value: Any, *, at_least: int) -> int:
    """A whole number that fixes a size; `1e6` will do."""
    if is_traced(value):
        raise TypeError(f"{name} fixes a size, so it cannot be traced; pass a Python int (static under jax.jit)")
    whole = number(name, value, at_least=at_least)
    if whole != int(whole):
        raise ValueError(f"{name} must be a whole number, got {whole}")
    if whole > MAX_COUNT:
        raise ValueError(f"{name} must be at most {MAX_COUNT:,}, got {int(whole):,}")
    return int(whole)


def function(name: str, value: Any) -> Callable:
    if not callable(value):
        raise TypeError(f"{name} must be a function, got {type(value).__name__}")
    return as_tree(value)


def choice(name: str, value: Any, options: Collection) -> Any:
    if value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def call_traced(name: str, user_function: Callable, *args: Any) -> Any:
    """Call a user's function on tracers, and explain the usual ways in which that fails."""
    try:
        return user_function(*args)
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
    ) as error:
        raise TypeError(
            f"JAX cannot trace {name}: it is a blackbox that calls NumPy or math on its input, or branches on it in "
            "Python. Write it with jax.numpy and jnp.where, and close over any argument that fixes a size; or, to "
            "minimise it as it is, call jd.minimize(jd.blackbox(fun), ...)."
        ) from error
    except NotImplementedError as error:
        if "shard_map" not in str(error):
            raise
        raise TypeError(
            f"{name} closes over a JAX array on a mesh with explicit axes, which JAX cannot share among the devices. "
            "Pass the array in args=, or close over np.asarray of it."
        ) from error


def scalar_result(name: str, value: Any) -> jax.Array:
    """What a user's function returned, as a scalar; shape (1,) will do."""
    if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float):
        raise TypeError(f"{name} must return one number, but it returned {type(value).__name__}")
    if np.size(value) != 1:
        raise ValueError(f"{name} must return one number for one particle, but it returned shape {np.shape(value)}")
    return value if isinstance(value, jax.Array) and not value.ndim else jax.numpy.asarray(value).reshape(())
