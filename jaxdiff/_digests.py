"""Short digests of arrays and of what functions compute, the same in any process and on any devices."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxdiff._jaxprs import CALLS
from jaxdiff._trees import PyTree, Sealed, is_traced

NUMBERS = (jax.Array, np.ndarray, np.generic, int, float, complex)

# Parameters that are hints, or follow from the shapes, and that versions of JAX spell differently.
_INCIDENTAL = {"ft_in", "ft_out", "linear", "name", "num_carry", "num_consts", "num_streams", "unroll", "weak_type"}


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


def trace(function: Callable, *args: Any) -> Any:
    """The jaxpr of a call whose arguments may hold things other than numbers."""
    return jax.make_jaxpr(lambda sealed: function(*sealed.content))(Sealed(args))


def of_program(traced: Any) -> list[str]:
    """For each output, a digest of the operations and constants that lead to it. Names and comments play no part."""
    writes: list[str] = []
    inputs = [digest("input", i) for i in range(len(getattr(traced, "jaxpr", traced).invars))]
    return _of_outputs(traced, inputs, writes) + writes


def _of_outputs(traced: Any, inputs: Sequence[str], writes: list[str]) -> list[str]:
    """Operations on mutable arrays can matter without leading to an output, so they are added to `writes`."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
    known = {
        var: digest("traced", i, var.aval.shape) if is_traced(value) else _of_constant(value, var.aval)
        for i, (var, value) in enumerate(zip(jaxpr.constvars, constants, strict=True))
    }
    known.update(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> str:
        return _of_constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, [read(atom) for atom in equation.invars]
        if name in CALLS:
            results = _of_outputs(equation.params[CALLS[name]], operands, writes)
        elif name == "convert_element_type" and equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype:
            results = operands
        else:
            params = ((key, _of_parameter(value)) for key, value in equation.params.items() if key not in _INCIDENTAL)
            call = digest(name, operands, sorted(pair for pair in params if pair[1] is not None))
            results = [digest(call, i, getattr(var.aval, "shape", ())) for i, var in enumerate(equation.outvars)]
            if any(isinstance(atom.aval, jax.ref.AbstractRef) for atom in equation.invars):
                writes.append(call)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _of_constant(value: Any, aval: Any) -> str:
    return of_array(value, None if is_key(aval) else aval.dtype)


def _of_parameter(value: Any) -> Any:
    """None for what has no bearing on the result, such as a sharding."""
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return of_program(value)
    if isinstance(value, tuple | list):
        return [_of_parameter(item) for item in value]
    if isinstance(value, str | int | float | enum.Enum | np.dtype | np.generic):
        return str(value)
    return _of_python(value.callback_func, set()) if hasattr(value, "callback_func") else None


def _of_python(thing: Any, seen: set[int]) -> Any:
    """Code behind a callback cannot be traced, so it is known by its bytecode and the numbers and code it names."""
    if isinstance(thing, NUMBERS) and getattr(thing, "dtype", None) != np.dtype(object):
        return repr(thing) if isinstance(thing, int | float) else of_array(thing, getattr(thing, "dtype", None))
    if isinstance(thing, str) or id(thing) in seen:
        return thing if isinstance(thing, str) else None
    parts: Sequence = ()
    if isinstance(thing, types.CodeType):
        parts = (thing.co_code.hex(), *thing.co_names, *thing.co_consts)
    elif isinstance(thing, types.FunctionType):
        named = inspect.getclosurevars(thing)
        own = {name: value for name, value in named.globals.items() if _is_beside(value, thing)}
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
    return digest([_of_python(part, seen) for part in parts])


def _is_data(value: Any) -> bool:
    """Other attributes, such as a logger or a connection, could lead anywhere."""
    return isinstance(value, (*NUMBERS, str, dict, list, tuple)) or dataclasses.is_dataclass(value)


def _is_beside(value: Any, function: types.FunctionType) -> bool:
    """Whether a global is data, or code of the function's own module and not a library's."""
    return not isinstance(value, types.FunctionType) or value.__module__ == function.__module__
