"""Refusing a function whose result depends on a read past the end of an array, which JAX moves to the last entry.

The function is run twice, the second time with such reads spoiled. So a read that is masked out later is allowed.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend import source_info_util

from jaxdiff._digests import is_key
from jaxdiff._jaxpr import interpreter
from jaxdiff._jaxpr.frozen import Frozen, Program
from jaxdiff._jaxpr.inspection import is_shaped
from jaxdiff._jaxpr.primitives import CALLS, HARMLESS, name_of
from jaxdiff._jaxpr.tracing import at_top_level, bounded_jit
from jaxdiff._trees import is_traced

_ROUND_OFF = 256  # units in the last place
_SIZES = (1.0, -1.0, 1e3)  # of the trial inputs; the function may be NaN or flat at some


def check_indices(name: str, function: Frozen) -> None:
    """Raise a ValueError for an index out of range, unless it depends on the inputs or is read with a `mode`."""
    if not function.program.indexes or jax.sharding.get_abstract_mesh().manual_axes or not _has_reads(function.program):
        return
    known = dataclasses.replace(function, arrays=[_Unknown.like(x) if is_traced(x) else x for x in function.arrays])
    if any(where == "fixed" and is_traced(what) for where, what in function.program.sources):
        return
    with at_top_level():
        # An unknown array may be the mask, so the read must matter even where that is all zeros.
        may_mask = any(isinstance(x, _Unknown) and math.prod(x.shape) > 1 for x in known.arrays)
        if not np.asarray(_matters(known, np.float32(1))) or (
            may_mask and not np.asarray(_matters(known, np.float32(0)))
        ):
            return
        reads: list[str] = []
        jax.block_until_ready(jax.jit(functools.partial(_trial, 1.0, 0, 1.0, report=reads.append))(known))
        jax.effects_barrier()
    raise ValueError(
        f"{name} reads {reads[0] if reads else 'past the end of an array'}. Check that x has as many coordinates as it "
        "expects, and that indices count from 0. To read past the end on purpose, write "
        'array.at[index].get(mode="clip") or mode="fill".'
    )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Unknown:
    """An array whose value is not known yet."""

    shape: tuple
    dtype: Any

    @classmethod
    def like(cls, array: Any) -> "_Unknown":
        return cls(array.shape, array.dtype)

    def made_up(self, size: jax.Array) -> jax.Array:
        if is_key(self):
            key = jax.random.key(size.astype(np.int32), dtype=self.dtype)
            return jnp.broadcast_to(key, self.shape)
        uneven = 1 + jnp.sin(1 + jnp.arange(math.prod(self.shape), dtype=np.float32) ** 1.5) / 2
        return (size * uneven).reshape(self.shape).astype(self.dtype)


@functools.lru_cache(maxsize=64)
def _has_reads(program: Program) -> bool:
    def search(traced: Any) -> bool:
        own = (equation for equation in interpreter.body_of(traced).eqns if not _is_library_call(equation))
        return any(_is_read(each) or any(map(search, interpreter.inner_jaxprs(each))) for each in own)

    avals = [var.aval for var in (*program.body.constvars, *program.body.invars)]
    return all(is_shaped(aval) and all(type(size) is int for size in aval.shape) for aval in avals) and search(
        program.body
    )


def _is_library_call(equation: Any) -> bool:
    return name_of(equation) == "jit" and interpreter.is_jaxs_own(equation.params["jaxpr"])


def _is_read(equation: Any) -> bool:
    """Whether it reads at indices that are taken to be in range. A longer window promises to slide back inside."""
    name, params = name_of(equation), equation.params
    if name == "dynamic_slice":
        return 1 in params["slice_sizes"]
    return name == "gather" and params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS


@bounded_jit
def _matters(function: Frozen, unknown: jax.Array) -> jax.Array:
    sizes, spoils = np.repeat(_SIZES, 2).astype(np.float32), np.tile([0, 1], len(_SIZES))
    results = lax.map(lambda trial: _trial(trial[0], trial[1], unknown, function), (sizes, spoils))
    return jnp.array([_differ(rows[0::2], rows[1::2]) for rows in results]).any()


def _differ(plain: jax.Array, spoiled: jax.Array) -> jax.Array:
    round_off = _ROUND_OFF * jnp.finfo(plain.dtype).eps if jnp.issubdtype(plain.dtype, jnp.inexact) else 0
    return ~jnp.isclose(spoiled, plain, rtol=round_off, atol=0, equal_nan=True).all()


def _trial(size: Any, spoil: Any, unknown: Any, function: Frozen, report: Callable | None = None) -> list:
    """The function's results. All that is unknown is mapped, so that `vmap` tells which indices depend on it."""

    def run(size: jax.Array) -> list:
        def apply(equation: Any, operands: list, inside: Callable) -> list:
            name = name_of(equation)
            if _is_read(equation):
                return [_read(equation, operands, spoil, report)]
            if name == "while":  # one trip, since it might never end on these inputs
                goes_on, step, start = interpreter.while_parts(equation, operands, inside)
                return lax.cond(goes_on(start), step, list, start)
            if interpreter.can_enter(equation):
                return interpreter.enter(equation, operands, inside)
            is_harmless = all(name_of(each) in HARMLESS for each in interpreter.equations(_alone(equation)))
            if name in CALLS and not (is_harmless and _is_library_call(equation)):
                return inside(equation.params[CALLS[name]], *operands)
            return interpreter.run(equation, operands) if is_harmless else _stand_ins(equation, operands, size)

        likes = jax.tree.leaves(function.program.inputs)
        inputs = tuple(_Unknown.like(like).made_up(size * (1 + 1 / (2 + i))) for i, like in enumerate(likes))
        arrays = [array.made_up(size * unknown) if isinstance(array, _Unknown) else array for array in function.arrays]
        results = dataclasses.replace(function, arrays=arrays).interpret(inputs, apply)
        return [result for result in results if not is_key(result)]

    return jax.vmap(run)(jnp.full(1, size, np.float32))


def _alone(equation: Any) -> interpreter.Body:
    return interpreter.Body((), (), [equation], (), ())


def _stand_ins(equation: Any, operands: list, size: jax.Array) -> list:
    """For an equation that must not run, such as a callback: results that change when its operands do."""
    numbers = [jnp.real(operand) for operand in operands if not is_key(operand)]
    total = sum((jnp.sum(jnp.nan_to_num(number), dtype=np.float32) for number in numbers), size)
    return [
        _Unknown(getattr(var.aval, "shape", ()), getattr(var.aval, "dtype", bool)).made_up(total)
        for var in equation.outvars
    ]


def _read(equation: Any, operands: list, spoil: Any, report: Callable | None) -> jax.Array:
    (result,), (array, *indices), params = interpreter.run(equation, operands), operands, equation.params
    shape, sizes = jnp.shape(array), params["slice_sizes"]
    if name_of(equation) == "gather":
        by_axis = dict(zip(params["dimension_numbers"].start_index_map, jnp.moveaxis(indices[0], -1, 0), strict=True))
        window = params["dimension_numbers"].offset_dims
    else:
        by_axis, window = dict(enumerate(indices)), tuple(range(result.ndim))
    for axis, index in by_axis.items():
        if sizes[axis] != 1 or is_key(result):
            continue
        index = jnp.asarray(index).astype(int)
        outside = ((index < 0) | (index >= shape[axis])) & ~_is_mapped(index)
        spoiled = ~result if result.dtype.kind in "bu" else -2 * result - 1
        result = jnp.where(jnp.expand_dims(outside & (spoil == 1), window), spoiled, result)
        if report:
            place = source_info_util.summarize(equation.source_info)
            jax.debug.callback(functools.partial(_tell, report, axis, shape, place), index, outside)
    return result


def _tell(report: Callable, axis: int, shape: tuple, place: str, index: Any, outside: Any) -> None:
    for first in np.extract(outside, index)[:1]:
        as_written = first - shape[axis] * (first < 0)  # the length was added to a negative one
        report(f"index {as_written} on axis {axis} of an array of shape {shape}, at {place}")


@custom_vmap
def _is_mapped(array: jax.Array) -> jax.Array:
    return jnp.array(False)


@_is_mapped.def_vmap
def _(size: int, are_mapped: list[bool], array: jax.Array) -> tuple[jax.Array, bool]:
    return jnp.array(are_mapped[0]), False
