"""Pytree plumbing: records, positions, and jit over trees that also hold functions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

T = TypeVar("T")
PyTree = Any
Scalar = float | jax.Array

_NUMERIC = (jax.Array, np.ndarray, np.number, np.bool_, int, float, complex)


def static(**options: Any) -> Any:
    """A field that belongs to the tree's structure, so that a new value recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that JAX can flatten."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def as_tree(function: Callable) -> Callable:
    """A function as a pytree: a plain one becomes structure, and one that holds numbers keeps them as leaves."""
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def is_ours(node: Any) -> bool:
    """Whether it is one of our gains, mobilities or observables, whose own code cannot change from call to call."""
    is_pytree = dataclasses.is_dataclass(node) and not jax.tree_util.all_leaves([node])
    return is_pytree and type(node).__module__.startswith("jaxdiff.")


def map_functions(change: Callable, node: T) -> T:
    """One of our dataclasses, with a change to each function that it holds."""
    held = {name: part for name, part in vars(node).items() if callable(part) and not isinstance(part, type)}
    return dataclasses.replace(node, **{name: change(part) for name, part in held.items()}) if held else node  # type: ignore[type-var]


def without_functions(node: T) -> T:
    return map_functions(lambda _: None, node)


def as_float(value: ArrayLike) -> jax.Array:
    """An array of JAX's default float type, unless it has a float type already."""
    array = jnp.asarray(float(value) if isinstance(value, int) else value)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def lists_to_arrays(tree: PyTree) -> PyTree:
    """Read every (nested) list of plain numbers as one array, as NumPy would."""

    def is_number_list(node: Any) -> bool:
        return isinstance(node, list) and all(np.isscalar(item) or is_number_list(item) for item in node)

    return jax.tree.map(lambda node: np.array(node) if is_number_list(node) else node, tree, is_leaf=is_number_list)


def as_position(name: str, tree: PyTree) -> PyTree:
    """A user's point or ensemble, with float32 or float64 arrays as leaves."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, _NUMERIC):
            raise TypeError(f"{name} must hold numbers or arrays, but it holds a {type(leaf).__name__}")
        dtype = jax.dtypes.result_type(leaf)
        if jnp.issubdtype(dtype, jnp.integer) or dtype == np.bool_:
            dtype = jax.dtypes.result_type(float)
        if dtype not in (np.float32, np.float64):
            raise TypeError(f"{name} has type {dtype}; convert it to float32 or float64")
        if isinstance(leaf, jax.Array):
            return leaf if leaf.dtype == dtype and not jax.typeof(leaf).weak_type else leaf.astype(dtype)
        return np.asarray(leaf, dtype)

    try:
        tree = lists_to_arrays(tree)
    except ValueError:
        raise ValueError(f"{name} holds lists of unequal lengths; give an array, or a tuple of arrays") from None
    position = jax.tree.map(convert, tree)
    if not sum(leaf.size for leaf in jax.tree.leaves(position)):
        raise ValueError(f"{name} is empty: it needs at least one particle and one coordinate")
    return position


def select(condition: ArrayLike, if_true: T, if_false: T) -> T:
    """`jnp.where` over two trees."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


@custom_vmap
def for_all_mapped(flag: jax.Array) -> jax.Array:
    """The flag; under `vmap`, whether it holds in all the mapped calls, so that `lax.cond` still takes one branch."""
    return flag


@for_all_mapped.def_vmap
def _(size: int, is_mapped: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return for_all_mapped(flags.all()), False


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def nbytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def flatten_exactly(tree: PyTree) -> tuple[list, tuple]:
    """The leaves, and (structure, its hash) for use in a cache key.

    JAX calls the structures of two dataclasses equal if their fields line up; only their hashes tell them apart.
    """
    leaves, structure = jax.tree.flatten(tree)
    return leaves, (structure, hash(structure))


@jax.tree_util.register_pytree_node_class
class Sealed:
    """Carries any tree through `jax.jit`: numbers are traced, and all else is structure."""

    def __init__(self, content: PyTree) -> None:
        self.content = content

    @functools.cached_property
    def _parts(self) -> tuple[list, tuple]:
        leaves, structure = flatten_exactly(self.content)
        numbers = [leaf if isinstance(leaf, _NUMERIC) else None for leaf in leaves]
        others = tuple(None if isinstance(leaf, _NUMERIC) else _Opaque(leaf) for leaf in leaves)
        return numbers, (structure, others)

    def tree_flatten(self) -> tuple[list, tuple]:
        return self._parts

    @classmethod
    def tree_unflatten(cls, frame: tuple, numbers: list) -> "Sealed":
        (structure, _), others = frame
        leaves = [number if other is None else other.value for number, other in zip(numbers, others, strict=True)]
        sealed = cls(structure.unflatten(leaves))
        sealed.__dict__["_parts"] = list(numbers), frame
        return sealed


class _Opaque:
    """A leaf that is no number. An object that may have changed since the last call never matches the cache."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._identity = value if callable(value) or isinstance(value, str | bytes) else object()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Opaque) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(type(self.value))
