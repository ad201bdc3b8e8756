"""Passing a user's function between float32 and float64: open `computing_in`, and in it use `trace_cleanly`.

While any trace holds a NumPy array, JAX reuses that conversion of it in either precision, and then fails or rounds.
So a function that closes over one can change precision only once no such trace is left.
"""

import contextlib
import dataclasses
import gc
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass
class _Block:
    """One whose precision differs from its caller's."""

    callers_itemsize: int
    has_forgotten: bool = False
    constants: list[weakref.ref] = dataclasses.field(default_factory=list)


_block: ContextVar[_Block | None] = ContextVar("block", default=None)


@contextlib.contextmanager
def computing_in(dtype: Any) -> Iterator[None]:
    """A block, or a decorator, that computes in `dtype` and leaves no trace behind that would trip its caller."""
    is_double = np.dtype(dtype) == np.float64
    if jax.enable_x64.value == is_double:
        yield
        return
    outside = _block.set(block := _Block(4 if is_double else 8))
    try:
        with jax.enable_x64(is_double):
            yield
    finally:
        _block.reset(outside)
        if any(constant() is not None for constant in block.constants):
            _forget_traces()


def trace_cleanly(trace: Callable[[], Any], is_known: Callable[[Any], bool] = lambda jaxpr: False) -> Any:
    """The closed jaxpr `trace()`, made anew if it may hold arrays as the caller's precision converted them.

    `is_known(jaxpr)` tells that one like it has come from a clean trace before.
    """
    if (block := _block.get()) is None:
        return trace()
    jaxpr = None
    if not block.has_forgotten:
        with contextlib.suppress(TypeError):  # if it is a real fault, it will come again
            jaxpr = trace()
        if jaxpr is None or (_is_suspect(jaxpr, block) and not is_known(jaxpr)):
            jaxpr, block.has_forgotten = None, True
            _forget_traces()
    jaxpr = trace() if jaxpr is None else jaxpr
    block.constants += map(weakref.ref, _numpy_constants(jaxpr))
    return jaxpr


def _is_suspect(jaxpr: Any, block: _Block) -> bool:
    return any(c.dtype.kind in "fiu" and c.dtype.itemsize == block.callers_itemsize for c in _numpy_constants(jaxpr))


def _numpy_constants(node: Any) -> Iterator[np.ndarray]:
    """The NumPy arrays among the constants of a traced program, or of any part of one."""
    if isinstance(node, np.ndarray) and node.ndim:
        yield node
    elif isinstance(node, tuple | list):
        for part in node:
            yield from _numpy_constants(part)
    elif hasattr(node, "eqns"):
        parts = [(list(eqn.params.values()), [getattr(var, "val", None) for var in eqn.invars]) for eqn in node.eqns]
        yield from _numpy_constants((parts, getattr(node, "consts", None)))


def _forget_traces() -> None:
    jax.clear_caches()
    gc.collect()
