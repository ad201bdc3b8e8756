"""A long function of scalars as one elementwise instruction.

XLA stops growing a GPU kernel at 10,000 instructions, and takes time in their square to get there. It does not look
inside a `map`, whose body LLVM inlines later.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import batching, mlir


def call_opaquely(function: Callable, *operands: Any) -> jax.Array:
    """function(*operands), for each element. The function closes over no tracer, and gives one scalar."""
    return _map_p.bind(*jnp.broadcast_arrays(*operands), function=function)


def _scalars(operands: Any) -> list:
    return [jax.core.ShapedArray((), operand.dtype) for operand in operands]


def _result(*operands: Any, function: Callable) -> Any:
    return operands[0].update(dtype=jax.eval_shape(function, *_scalars(operands)).dtype)


def _lower(context: mlir.LoweringRuleContext, *operands: Any, function: Callable) -> Any:
    (result,), scalars = context.avals_out, _scalars(context.avals_in)
    operation = stablehlo.MapOp(_type(result), operands, mlir.dense_int_array(range(result.ndim)))
    body = operation.computation.blocks.append(*map(_type, scalars))
    with ir.InsertionPoint(body):
        inside = context.replace(avals_in=scalars, avals_out=_scalars([result]))
        stablehlo.return_(mlir.lower_fun(function, multiple_results=False)(inside, *body.arguments))
    return operation.results


def _type(array: Any) -> Any:
    return ir.RankedTensorType.get(array.shape, mlir.dtype_to_ir_type(array.dtype))


def _batch(operands: tuple, axes: tuple, function: Callable) -> tuple:
    leading = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True))
    return call_opaquely(function, *leading), 0


_map_p = Primitive("jaxdiff_map")
_map_p.def_impl(lambda *operands, function: function(*operands))
_map_p.def_abstract_eval(_result)
mlir.register_lowering(_map_p, _lower)
batching.primitive_batchers[_map_p] = _batch
