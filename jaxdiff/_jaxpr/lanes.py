"""A `vmap` for CPUs that keeps the particles on the last axis of every intermediate array.

`jax.vmap` moves the mapped axis to the front at each broadcast, reshape, gather or product. Kept last, it fills the
SIMD lanes of every kernel, and indexing moves whole rows. A pure primitive with no rule here goes through
`jax.vmap`, and a function that has any other goes through it whole.
"""

import collections
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._jaxpr import interpreter, vector_math
from jaxdiff._jaxpr.inspection import is_pure
from jaxdiff._jaxpr.interpreter import bind, is_literal
from jaxdiff._jaxpr.primitives import CALLS, MOVES, REDUCTIONS, has_only, name_of, names
from jaxdiff._trees import PyTree, for_all_mapped
from jaxdiff.noise import Keys

# XLA's reductions and matrix products are library calls that cost more than they save over so few terms.
_UNROLLED_TERMS = 16
_UNROLLED_PRODUCTS = 4
_WORTH_STORING = 8
_LARGEST_EXPONENT = 16  # each factor adds a rounding
_OWN_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call", "pow", "remat2")  # which a rewritten form would lose


class Operand(NamedTuple):
    array: Any
    mapped: bool
    cost: int = 0
    """Operations for each element since the last arrays that were stored."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape for one particle."""
        return np.shape(self.array)[: -1 if self.mapped else None]

    def with_lanes(self) -> jax.Array:
        return self.array if self.mapped else jnp.asarray(self.array)[..., None]

    def spread(self, shape: Sequence[int], lanes: int) -> jax.Array:
        rank = len(self.shape)
        axes = (*range(len(shape) - rank, len(shape)), *[len(shape)] * self.mapped)
        return lax.broadcast_in_dim(self.array, (*shape, lanes), axes)


def over_block(function: Callable, on_cpu: bool, differentiable: bool = False) -> Callable:
    """Map a function of one particle over a block, whose particles are on the last axis."""
    return map_lanes(function, differentiable) if on_cpu else jax.vmap(function, in_axes=-1, out_axes=-1)


def map_lanes(function: Callable, differentiable: bool = False, for_search: bool = False) -> Callable:
    """Like `jax.vmap(function, in_axes=-1, out_axes=-1)`. Unless `differentiable`, custom derivatives are dropped.

    `for_search` allows sines and powers in float64 that are off in their last digits, since XLA's take one number at a
    time, and a search gets its final value from the plain function.
    """
    rules = _RULES | _SEARCH_RULES if for_search else _RULES

    def mapped(*args: PyTree) -> PyTree:
        leaves = jax.tree.leaves(args)
        one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), args)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
        if is_pure(traced):
            lanes = leaves[0].shape[-1]
            ends = _evaluate(traced, [Operand(leaf, True) for leaf in leaves], lanes, differentiable, rules)
            results = [end.spread(end.shape, lanes) for end in ends]
        else:
            results = jax.vmap(functools.partial(interpreter.evaluate, traced), -1, -1)(*leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return mapped


def _evaluate(traced: Any, inputs: Sequence[Operand], lanes: int, differentiable: bool, rules: dict) -> list[Operand]:
    body = interpreter.body_of(traced)
    equations, uses = _needed(body)

    def kept(var: Any, operand: Operand) -> Operand:
        # XLA gives a kernel one output, and would compute a shared array again in each kernel that reads it.
        shared = uses[var] > 1 and operand.cost >= _WORTH_STORING
        return Operand(_store(operand.array, differentiable), True) if shared else operand

    def apply(equation: Any, operands: list[Operand]) -> list[Operand]:
        with equation.ctx.manager:
            return list(map(kept, equation.outvars, _apply(equation, operands, lanes, differentiable, rules)))

    inputs = list(map(kept, body.invars, inputs))
    return interpreter.interpret(body._replace(eqns=equations), inputs, apply, lambda value, _: Operand(value, False))


def _store(array: jax.Array, differentiable: bool = False) -> jax.Array:
    """The same array, which XLA must write to memory."""
    if differentiable or jax.__version_info__ >= (0, 11, 2):
        return lax.optimization_barrier(array)
    # Earlier versions drop barriers just before they fuse kernels, but they keep a loop that never runs.
    never = lax.optimization_barrier(False)
    return lax.while_loop(lambda c: c[0], lambda c: (~c[0], jnp.zeros_like(c[1])), (never, array))[1]


def _needed(jaxpr: Any) -> tuple[list[Any], collections.Counter]:
    """The equations that the results depend on, and how often each variable is read; a broadcast counts twice."""
    uses, needed = collections.Counter({atom for atom in jaxpr.outvars if not is_literal(atom)}), []
    for equation in reversed(jaxpr.eqns):
        if any(var in uses for var in equation.outvars):
            size = max((getattr(var.aval, "size", 0) for var in equation.outvars), default=0)
            for var in {atom for atom in equation.invars if not is_literal(atom)}:
                uses[var] += 2 if getattr(var.aval, "size", 0) < size and equation.primitive.name in _SPREADS else 1
            needed.append(equation)
    return needed[::-1], uses


def _apply(equation: Any, operands: list[Operand], lanes: int, differentiable: bool, rules: dict) -> list[Operand]:
    name, arrays = name_of(equation), [operand.array for operand in operands]
    mapped = any(operand.mapped for operand in operands)
    as_written = differentiable and name in _OWN_DERIVATIVES
    if mapped and name == "custom_jvp_call" and (formula := _formula_of(equation)):
        return [Operand(formula(*arrays), True, _WORTH_STORING)]
    if mapped and name in CALLS and not as_written:
        return _evaluate(equation.params[CALLS[name]], operands, lanes, differentiable, rules)
    if mapped:
        has_rule = name in rules and not as_written and has_only(equation, _PARAMETERS)
        results = rules[name](equation, lanes, *operands) if has_rule else None
        if results is None:
            axes = [-1 if operand.mapped else None for operand in operands]
            results = jax.vmap(functools.partial(bind, equation), axes, -1)(*arrays)
    elif name in _FOLDED and all(map(_is_constant, arrays)):
        results = np.asarray(_FOLDED[name](*arrays), equation.outvars[0].aval.dtype)
    else:
        results = bind(equation, *arrays)
    if mapped and name == "concatenate" and len(_shape(equation)) > 1:
        return [
            Operand(_store(jnp.asarray(results), differentiable), True)
        ]  # fused with its readers, it branches at each element
    cost = _cost(name, operands) if mapped else 0
    return [Operand(result, mapped, cost) for result in interpreter.listed(equation, results)]


def _formula_of(equation: Any) -> Callable | None:
    """One of our own functions of a number, which is stored whole or not at all."""
    source = interpreter.source_of(equation.params["call_jaxpr"])
    return getattr(vector_math, source.func_name) if source.func_filename == vector_math.__file__ else None


def _cost(name: str, operands: list[Operand]) -> int:
    if name == "dot_general":
        return _WORTH_STORING if all(operand.mapped for operand in operands) else 0
    if name in ("sin", "cos", "pow", "jaxdiff_philox", "erf_inv") or name.startswith("reduce_"):
        return _WORTH_STORING
    return sum(operand.cost for operand in operands) + (name not in MOVES)


def _is_constant(value: Any) -> bool:
    return not isinstance(value, jax.Array) and np.ndim(value) == 0


def _shape(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


# A rule takes (equation, lanes, *operands), and returns None to leave the equation to `jax.vmap`.


def _elementwise(equation: Any, lanes: int, *operands: Operand) -> Any:
    return bind(equation, *(operand.spread(_shape(equation), lanes) for operand in operands))


def _along_own_axes(equation: Any, lanes: int, *operands: Operand) -> Any:
    """For primitives whose parameters name axes from the front, and so ignore one more at the back."""
    return bind(equation, *(operand.spread(operand.shape, lanes) for operand in operands))


def _broadcast(equation: Any, lanes: int, x: Operand) -> jax.Array:
    shape = _shape(equation)
    return lax.broadcast_in_dim(x.array, (*shape, lanes), (*equation.params["broadcast_dimensions"], len(shape)))


def _reshape(equation: Any, lanes: int, x: Operand) -> jax.Array | None:
    return x.array.reshape(*_shape(equation), lanes) if equation.params["dimensions"] is None else None


def _transpose(equation: Any, lanes: int, x: Operand) -> jax.Array:
    return x.array.transpose(*equation.params["permutation"], -1)


def _gather(equation: Any, lanes: int, x: Operand, indices: Operand) -> jax.Array | None:
    if indices.mapped:
        return None
    params = dict(equation.params)
    numbers = params["dimension_numbers"]
    params["dimension_numbers"] = numbers._replace(offset_dims=(*numbers.offset_dims, len(_shape(equation))))
    params["slice_sizes"] = (*params["slice_sizes"], lanes)
    return equation.primitive.bind(x.array, indices.array, **params)


def _scatter(equation: Any, lanes: int, x: Operand, indices: Operand, updates: Operand) -> jax.Array | None:
    if indices.mapped:
        return None
    params = dict(equation.params)
    numbers = params["dimension_numbers"]
    params["dimension_numbers"] = numbers._replace(update_window_dims=(*numbers.update_window_dims, len(updates.shape)))
    return equation.primitive.bind(
        x.spread(x.shape, lanes), indices.array, updates.spread(updates.shape, lanes), **params
    )


def _reduce(combine: Callable, equation: Any, lanes: int, x: Operand) -> jax.Array:
    array, axes = x.array, equation.params["axes"]
    if not 0 < math.prod(array.shape[axis] for axis in axes) <= _UNROLLED_TERMS:
        return bind(equation, array)
    for axis in sorted(axes, reverse=True):
        array = functools.reduce(combine, (lax.index_in_dim(array, i, axis, False) for i in range(array.shape[axis])))
    return array


def _product(equation: Any, lanes: int, a: Operand, b: Operand) -> jax.Array | None:
    (sum_a, sum_b), (batch_a, batch_b) = equation.params["dimension_numbers"]
    dtype, terms = equation.outvars[0].aval.dtype, math.prod(a.shape[axis] for axis in sum_a)
    free_a = [axis for axis in range(len(a.shape)) if axis not in (*sum_a, *batch_a)]
    free_b = [axis for axis in range(len(b.shape)) if axis not in (*sum_b, *batch_b)]
    if not jnp.issubdtype(dtype, jnp.floating) or terms == 0:
        return None

    if lanes == 1 and terms > _UNROLLED_PRODUCTS:
        return bind(equation, *(x.array[..., 0] if x.mapped else x.array for x in (a, b)))[..., None]

    if a.mapped != b.mapped and terms > _UNROLLED_PRODUCTS:
        # A fixed matrix times the whole block.
        options = {"precision": equation.params["precision"], "preferred_element_type": dtype}
        if b.mapped:
            return lax.dot_general(a.array, b.array, ((sum_a, sum_b), (batch_a, batch_b)), **options)
        swapped = lax.dot_general(b.array, a.array, ((sum_b, sum_a), (batch_b, batch_a)), **options)
        own = range(len(batch_a) + len(free_b), swapped.ndim - 1)
        return jnp.moveaxis(swapped, own, range(len(batch_a), len(batch_a) + len(free_a)))

    if terms > _UNROLLED_TERMS and min(math.prod(a.shape), math.prod(b.shape)) > 8 * terms:
        return None  # each particle has large matrices of its own
    # Both to the axes (terms, *batch, *free_a, *free_b, lanes).
    left = a.with_lanes().astype(dtype).transpose(*sum_a, *batch_a, *free_a, -1)
    right = b.with_lanes().astype(dtype).transpose(*sum_b, *batch_b, *free_b, -1)
    left, right = left.reshape(terms, *left.shape[len(sum_a) :]), right.reshape(terms, *right.shape[len(sum_b) :])
    left = jnp.expand_dims(left, range(left.ndim - 1, left.ndim - 1 + len(free_b)))
    right = jnp.expand_dims(right, range(1 + len(batch_b), 1 + len(batch_b) + len(free_a)))
    if terms > _UNROLLED_TERMS:
        return jnp.sum(left * right, axis=0)
    return functools.reduce(operator.add, (left[i] * right[i] for i in range(terms)))


def _hash_counts(equation: Any, keys: Operand) -> tuple[jax.Array, jax.Array] | None:
    """The two words that JAX draws for each element of the result, if the keys are of its default kind."""
    shape, axes = equation.params["shape"], len(keys.shape)
    if jax.random.key_impl(keys.array) != "threefry2x32" or not jax.config.jax_threefry_partitionable:
        return None
    words = jnp.expand_dims(jax.random.key_data(keys.array), range(axes, axes + len(shape)))
    counter = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(*shape, 1)
    return vector_math.threefry((_store(words[..., 0]), _store(words[..., 1])), counter)


def _random_bits(equation: Any, lanes: int, keys: Operand) -> Any:
    width, streams = equation.params["bit_width"], equation.params.get("num_streams", 1)
    if width not in (32, 64) or streams != 1 or (words := _hash_counts(equation, keys)) is None:
        return None
    bits = words[0] ^ words[1] if width == 32 else words[0].astype(np.uint64) << 32 | words[1].astype(np.uint64)
    return [_store(bits)] if equation.primitive.multiple_results else _store(bits)


def _random_split(equation: Any, lanes: int, keys: Operand) -> jax.Array | None:
    words = _hash_counts(equation, keys)
    return None if words is None else Keys.wrap(jnp.stack([_store(word) for word in words], axis=-1))


def _power(equation: Any, lanes: int, x: Operand, exponent: Operand) -> jax.Array:
    is_simple = _is_constant(exponent.array) and x.array.dtype in (np.float32, np.float64)
    if is_simple and abs(exponent.array) <= _LARGEST_EXPONENT and 2 * float(exponent.array) % 1 == 0:
        return vector_math.power(x.array, float(exponent.array))
    return _elementwise(equation, lanes, x, exponent)


def _quick_sine(formula: Callable, equation: Any, lanes: int, x: Operand) -> jax.Array | None:
    if x.array.dtype != np.float64:
        return None
    in_reach = abs(x.array).max(initial=0) <= vector_math.REACH[np.float64]
    return lax.cond(
        for_all_mapped(in_reach), lambda x: formula(x).clip(-1, 1), functools.partial(bind, equation), x.array
    )


def _quick_power(equation: Any, lanes: int, x: Operand, exponent: Operand) -> jax.Array:
    if _is_constant(exponent.array) or {atom.aval.dtype for atom in equation.invars} != {np.dtype(np.float64)}:
        return _power(equation, lanes, x, exponent)
    base, power = (operand.spread(_shape(equation), lanes) for operand in (x, exponent))
    is_usual = ((base > 0) & (base < jnp.inf) & jnp.isfinite(power)).all()
    return lax.cond(for_all_mapped(is_usual), lambda x, y: jnp.exp(y * jnp.log(x)), lax.pow, base, power)


# Enough to see through the derivative of x ** constant.
_FOLDED: dict[str, Callable] = {"add": np.add, "sub": np.subtract, "convert_element_type": np.asarray}

_ELEMENTWISE = """
    abs add add_any and atan2 clamp complex convert_element_type div eq exp ge gt integer_pow is_finite jaxdiff_philox
    le log lt max min mul ne neg not or rem select_n shift_left shift_right_logical sqrt stop_gradient sub xor
"""
_PARAMETERS = names("""
    axes axis bit_width broadcast_dimensions dimension dimension_numbers dimensions fill_value indices_are_sorted mode
    new_dtype new_sizes num_streams permutation precision preferred_element_type shape sizes slice_sizes unique_indices
    update_consts update_jaxpr weak_type y
""")
_SPREADS = {"broadcast_in_dim", *_ELEMENTWISE.split()}

# `jax.vmap` already leaves the axis in place for other unary functions, slices and padding.
_RULES: dict[str, Callable] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(("concatenate", "split", "stack", "unstack"), _along_own_axes),
    **dict.fromkeys(("scatter", "scatter-add"), _scatter),
    **{f"reduce_{name}": functools.partial(_reduce, combine) for name, combine in REDUCTIONS.items()},
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "gather": _gather,
    "dot_general": _product,
    "random_bits": _random_bits,
    "random_split": _random_split,
    "pow": _power,
}
_SEARCH_RULES: dict[str, Callable] = {
    "sin": functools.partial(_quick_sine, vector_math.sin),
    "cos": functools.partial(_quick_sine, vector_math.cos),
    "pow": _quick_power,
}
