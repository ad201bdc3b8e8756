"""Philox-2x32-10 (Salmon, Moraes, Dror and Shaw, 2011), written out so that XLA fuses it with its consumer."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.typing import ArrayLike

_MULTIPLIER = np.uint32(0xD256D193)
_KEY_INCREMENT = 0x9E3779B9
_ROUNDS = 10


def philox(key: ArrayLike, first: ArrayLike, second: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Hash the counter (first, second) to two words. For each key this is a bijection. All are uint32."""
    return _philox_p.bind(*jax.numpy.broadcast_arrays(key, first, second))


def _rounds(key: jax.Array, first: jax.Array, second: jax.Array) -> tuple[jax.Array, jax.Array]:
    for n in range(_ROUNDS):
        high = (first.astype(np.uint64) * np.uint64(_MULTIPLIER) >> np.uint64(32)).astype(np.uint32)
        round_key = key + np.uint32(n * _KEY_INCREMENT % 2**32)
        first, second = high ^ (round_key ^ second), first * _MULTIPLIER
    return first, second


def _lower(context: mlir.LoweringRuleContext, *words: Any) -> Any:
    # The hash is a primitive for this line alone: its 64-bit products must not depend on the user's precision.
    with jax.enable_x64(True):
        return mlir.lower_fun(_rounds, multiple_results=True)(context, *words)


def _batch(words: tuple[jax.Array, ...], axes: tuple[int | None, ...]) -> tuple:
    leading = [w[None] if axis is None else jax.numpy.moveaxis(w, axis, 0) for w, axis in zip(words, axes, strict=True)]
    return philox(*leading), (0, 0)


_philox_p = Primitive("jaxdiff_philox")
_philox_p.multiple_results = True
_philox_p.def_impl(lambda *words: _compiled(*words))
_philox_p.def_abstract_eval(lambda key, first, second: (first, first))
mlir.register_lowering(_philox_p, _lower)
batching.primitive_batchers[_philox_p] = _batch
_compiled: Any = jax.disable_jit(False)(jax.jit(philox))
