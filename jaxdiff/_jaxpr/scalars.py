"""Rewrites a function of small arrays as arithmetic on scalars, which a GPU can keep in registers.

Mapped over particles, the result is purely elementwise, and only then does XLA fuse many steps into one kernel. While
the jaxpr is evaluated, an array that depends on the inputs is *apart*: a NumPy array of traced scalars, so indexing it
costs nothing at run time. Custom derivatives are dropped, so the result is not to be differentiated.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._digests import is_key
from jaxdiff._jaxpr import interpreter
from jaxdiff._jaxpr.inspection import is_pure
from jaxdiff._jaxpr.interpreter import bind, listed
from jaxdiff._jaxpr.primitives import CALLS, ELEMENTWISE, REDUCTIONS, has_only, name_of, names
from jaxdiff._trees import PyTree, is_traced


def to_scalars(tree: PyTree) -> list[jax.Array]:
    return [scalar for leaf in jax.tree.leaves(tree) for scalar in _apart(leaf).flat]


def from_scalars(scalars: Iterable[jax.Array], like: PyTree) -> PyTree:
    rest = iter(scalars)
    return jax.tree.map(lambda leaf: _whole(_array_of(rest, leaf.shape), leaf), like)


def scalarize(function: Callable) -> Callable:
    """The same function, with no arrays inside except around pure primitives that have no rule here.

    One that has any other primitive is left as it is.
    """

    def rewritten(*args: PyTree) -> PyTree:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        leaves = jax.tree.leaves(args)
        results = (
            _evaluate(traced, list(map(_apart, leaves))) if is_pure(traced) else interpreter.evaluate(traced, *leaves)
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), map(_whole, results, traced.out_avals))

    return rewritten


def _evaluate(traced: Any, inputs: Sequence[Any]) -> list:
    def apply(equation: Any, operands: list) -> list:
        with equation.ctx.manager:
            return _apply(equation, operands)

    return interpreter.interpret(traced, inputs, apply)


def _apply(equation: Any, operands: list) -> list:
    name = name_of(equation)
    if name in CALLS:
        return _evaluate(equation.params[CALLS[name]], operands)
    if not any(map(_is_apart, operands)):
        if _may_be_indices(equation) and not is_traced(operands):
            with _eagerly():
                return list(map(np.asarray, listed(equation, bind(equation, *operands))))
        return listed(equation, bind(equation, *operands))
    has_rule = name in _RULES and has_only(equation, _PARAMETERS) and not any(map(_is_keys, equation.outvars))
    if has_rule and (results := _RULES[name](equation, *operands)) is not None:
        return listed(equation, results)
    arrays = map(_whole, operands, (atom.aval for atom in equation.invars))
    return list(map(_apart, listed(equation, bind(equation, *arrays))))


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    """Compute now, outside any trace and any `shard_map`."""
    with jax.ensure_compile_time_eval(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        yield


def _may_be_indices(equation: Any) -> bool:
    return not any(map(_is_keys, equation.outvars)) and all(var.aval.dtype.kind in "ib" for var in equation.outvars)


def _is_keys(var: Any) -> bool:
    return is_key(var.aval)


def _is_apart(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def _is_known(array: Any) -> bool:
    return not _is_apart(array) and not is_traced(array)


def _array_of(scalars: Iterable, shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(scalars, object, math.prod(shape)).reshape(shape)


def _apart(array: Any) -> np.ndarray:
    if _is_apart(array):
        return array
    shape = np.shape(array)
    if shape == ():
        return _array_of([array], shape)
    return _array_of((array if is_traced(array) or is_key(array) else np.asarray(array)).reshape(-1), shape)


def _whole(array: Any, like: Any) -> Any:
    if not _is_apart(array):
        return array
    if array.size == 0:
        return jnp.zeros(like.shape, like.dtype)
    return jnp.stack(list(array.flat)).reshape(like.shape) if array.ndim else array.item()


def _shape(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


# A rule takes (equation, *operands), and returns None to have the equation run on whole arrays.


def _elementwise(equation: Any, *operands: Any) -> Any:
    columns = (np.broadcast_to(_apart(operand), _shape(equation)).flat for operand in operands)
    return _array_of(map(functools.partial(bind, equation), *columns), _shape(equation))


def _bitcast(equation: Any, x: np.ndarray) -> Any:
    return _elementwise(equation, x) if x.shape == _shape(equation) else None


def _broadcast(equation: Any, x: np.ndarray) -> np.ndarray:
    shape = _shape(equation)
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in equation.params["broadcast_dimensions"])
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _reshape(equation: Any, x: np.ndarray) -> np.ndarray:
    return x.transpose(equation.params["dimensions"] or range(x.ndim)).reshape(_shape(equation))


def _slice(equation: Any, x: np.ndarray) -> np.ndarray:
    starts, limits, strides = (equation.params[key] for key in ("start_indices", "limit_indices", "strides"))
    index: Any = (*map(slice, starts, limits, strides or itertools.repeat(1)), ...)
    return x[index]


def _unstack(equation: Any, x: np.ndarray) -> list[np.ndarray]:
    x = np.moveaxis(x, equation.params["axis"], 0)
    return [x[index, ...] for index in range(len(x))]


def _rearrange(sources: Sequence[int], equation: Any, *operands: Any) -> np.ndarray | None:
    """For a primitive that only moves the elements of some operands: run it on their labels, to see where they go."""
    if not all(_is_known(operand) for i, operand in enumerate(operands) if i not in sources):
        return None
    params, arguments = dict(equation.params), list(operands)
    pool: list = []
    if "fill_value" in params:
        params["fill_value"] = -1
    for i in sources:
        scalars = _apart(operands[i])
        arguments[i] = len(pool) + np.arange(scalars.size, dtype=np.int32).reshape(scalars.shape)
        pool.extend(scalars.flat)
    with _eagerly():
        labels = np.asarray(equation.primitive.bind(*arguments, **params))
    return None if -1 in labels else _array_of((pool[label] for label in labels.flat), labels.shape)


def _scatter(equation: Any, *operands: Any) -> np.ndarray | None:
    """With a function to combine old and new, as from `x.at[i].apply(f)`, it does more than move."""
    return None if equation.params["update_jaxpr"] else _rearrange([0, 2], equation, *operands)


def _scatter_add(equation: Any, x: Any, indices: Any, updates: Any) -> np.ndarray | None:
    if not _is_known(indices):
        return None
    totals, updates, params = _apart(x).flatten(), _apart(updates), equation.params

    def scatter(updates: jax.Array) -> jax.Array:
        zeros = np.zeros(np.shape(x), np.float32)
        return lax.scatter_add(zeros, indices, updates, params["dimension_numbers"], mode=params["mode"])

    # The transpose fetches, for each update, the label of its target; 0 if it is dropped.
    with _eagerly():
        fetch = jax.linear_transpose(scatter, np.zeros(updates.shape, np.float32))
        targets = np.asarray(fetch(1 + np.arange(totals.size, dtype=np.float32).reshape(np.shape(x)))[0], int)
    for target, update in zip(targets.flat, updates.flat, strict=True):
        if target:
            totals[target - 1] = lax.add(totals[target - 1], update)
    return totals.reshape(np.shape(x))


def _reduce(combine: Callable, equation: Any, x: np.ndarray) -> np.ndarray | None:
    if x.size == 0:
        return None
    axes, shape = equation.params["axes"], _shape(equation)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
    return _array_of((functools.reduce(combine, row) for row in rows), shape)


def _accumulate(combine: Callable, equation: Any, x: np.ndarray) -> np.ndarray:
    axis = equation.params["axis"]
    rows = np.moveaxis(x, axis, -1)[..., :: -1 if equation.params["reverse"] else 1]
    totals = (total for index in np.ndindex(rows.shape[:-1]) for total in itertools.accumulate(rows[index], combine))
    return np.moveaxis(_array_of(totals, rows.shape)[..., :: -1 if equation.params["reverse"] else 1], -1, axis)


def _product(equation: Any, a: Any, b: Any) -> np.ndarray | None:
    (sum_a, sum_b), (batch_a, batch_b) = equation.params["dimension_numbers"]
    dtypes = {atom.aval.dtype for atom in (*equation.invars, *equation.outvars)}
    if 0 in (*np.shape(a), *np.shape(b)) or len(dtypes) > 1 or np.dtype(bool) in dtypes:
        return None

    def vectors(x: np.ndarray, batch: Sequence[int], summed: Sequence[int]) -> np.ndarray:
        """With the axes (batch, free, summed)."""
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        groups = (batch, free, summed)
        return x.transpose([*batch, *free, *summed]).reshape([math.prod(x.shape[i] for i in axes) for axes in groups])

    matrices = zip(vectors(_apart(a), batch_a, sum_a), vectors(_apart(b), batch_b, sum_b), strict=True)
    pairs = (pair for left, right in matrices for pair in itertools.product(left, right))
    return _array_of((functools.reduce(lax.add, map(lax.mul, *pair)) for pair in pairs), _shape(equation))


_PARAMETERS = names("""
    axes axis broadcast_dimensions dimension dimension_numbers dimensions fill_value function indices_are_sorted
    limit_indices mode new_dtype new_sizes padding_config permutation precision preferred_element_type reps reverse
    rounding_method shape sizes slice_sizes start_indices strides unique_indices update_consts update_jaxpr weak_type y
""")

_RULES: dict[str, Callable] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **{f"reduce_{name}": functools.partial(_reduce, combine) for name, combine in REDUCTIONS.items()},
    **{f"cum{name}": functools.partial(_accumulate, combine) for name, combine in REDUCTIONS.items()},
    **dict.fromkeys(("dynamic_slice", "gather", "rev", "tile"), functools.partial(_rearrange, [0])),
    **dict.fromkeys(("dynamic_update_slice", "pad"), functools.partial(_rearrange, [0, 1])),
    "scatter": _scatter,
    "scatter-add": _scatter_add,
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "unstack": _unstack,
    "dot_general": _product,
    "squeeze": lambda equation, x: x.reshape(_shape(equation)),
    "transpose": lambda equation, x: x.transpose(equation.params["permutation"]),
    "split": lambda equation, x: np.split(x, np.cumsum(equation.params["sizes"])[:-1], equation.params["axis"]),
    "stack": lambda equation, *parts: np.stack(list(map(_apart, parts)), equation.params["axis"]),
    "concatenate": lambda equation, *parts: np.concatenate(list(map(_apart, parts)), equation.params["dimension"]),
}
