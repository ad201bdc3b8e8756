"""Short digests of arrays and of Python code, the same in any process and on any devices."""

import dataclasses
import functools
import hashlib
import inspect
import types
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._trees import PyTree

NUMBERS = (jax.Array, np.ndarray, np.generic, int, float, complex)


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def of_array(array: Any, dtype: Any = None) -> str:
    """Of the values as JAX will see them, so that it makes no difference whether they came from NumPy."""
    array = jax.random.key_data(array) if is_key(array) else array
    array = np.asarray(array, dtype or jax.dtypes.result_type(array))
    return digest(array.dtype.name, array.shape, hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest())


def of_rows(tree: PyTree) -> str:
    """Of arrays with a row for each particle. A sum of hashes needs no device to see the rows of another."""
    return digest([(leaf.shape, int(hash_sum(leaf))) for leaf in jax.tree.leaves(tree)])


@jax.jit
def hash_sum(rows: jax.Array) -> jax.Array:
    rows = jax.random.key_data(rows) if is_key(rows) else rows
    rows = jnp.stack([rows.real, rows.imag], -1) if jnp.iscomplexobj(rows) else rows
    rows = rows.astype(np.uint8) if rows.dtype == bool else rows
    rows = rows.astype(np.float32) if jax.dtypes.itemsize_bits(rows.dtype) < 8 else rows
    words = lax.bitcast_convert_type(rows, np.dtype(f"u{min(rows.dtype.itemsize, 4)}")).astype(np.uint32)
    words = words.reshape(len(rows), words.size // len(rows))
    place = jnp.arange(len(words), dtype=np.uint32)[:, None] * words.shape[1] + jnp.arange(
        words.shape[1], dtype=np.uint32
    )
    words ^= place * np.uint32(0x9E3779B9)
    # Each line is a bijection, so a change in one word always changes the sum. The factors are MurmurHash3's.
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        words = (words ^ words >> 16) * np.uint32(factor)
    return (words ^ words >> 16).sum(dtype=np.uint32)


def of_python(thing: Any, seen: frozenset[int] = frozenset(), nested: bool = True) -> Any:
    """Code behind a callback cannot be traced, so it is known by its bytecode and the numbers and code it names.

    Unless `nested`, globals that only its inner functions name are left out, as checkpoints of format 1 did.
    """
    if isinstance(thing, NUMBERS) and getattr(thing, "dtype", None) != np.dtype(object):
        return repr(thing) if isinstance(thing, int | float) else of_array(thing, getattr(thing, "dtype", None))
    if isinstance(thing, str) or id(thing) in seen:
        return thing if isinstance(thing, str) else None
    parts: Sequence = ()
    if isinstance(thing, types.CodeType):
        parts = (thing.co_code.hex(), *thing.co_names, *thing.co_consts)
    elif isinstance(thing, types.FunctionType):
        named = inspect.getclosurevars(thing)
        read = {name: thing.__globals__[name] for name in _names_in(thing.__code__) if name in thing.__globals__}
        own = {name: value for name, value in (read if nested else named.globals).items() if _is_beside(value, thing)}
        parts = (thing.__code__, thing.__defaults__, thing.__kwdefaults__, dict(named.nonlocals), own)
    elif isinstance(thing, types.MethodType):
        parts = (thing.__func__, thing.__self__)
    elif isinstance(thing, functools.partial):
        parts = (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, tuple | list):
        parts = thing
    elif isinstance(thing, dict):
        parts = [thing[key] for key in sorted(thing, key=str)]
    elif hasattr(thing, "__wrapped__"):
        parts = (thing.__wrapped__,)
    elif hasattr(thing, "__name__"):
        return thing.__name__
    else:
        settings = {name: value for name, value in getattr(thing, "__dict__", {}).items() if _is_data(value)}
        parts = (type(thing).__name__, settings, type(thing).__call__ if callable(thing) else None)
    seen = seen | {id(thing)}
    return digest([of_python(part, seen, nested) for part in parts])


def _names_in(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _is_data(value: Any) -> bool:
    """Other attributes, such as a logger or a connection, could lead anywhere."""
    return isinstance(value, (*NUMBERS, str, dict, list, tuple)) or dataclasses.is_dataclass(value)


def _is_beside(value: Any, function: types.FunctionType) -> bool:
    """Whether a global is data, or code of the function's own module and not a library's."""
    return not isinstance(value, types.FunctionType) or value.__module__ == function.__module__
