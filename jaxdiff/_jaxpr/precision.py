"""Computing a user's function in another precision than their program's, if it is the same function there."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxdiff._jaxpr.frozen import Frozen
from jaxdiff._jaxpr.inspection import fixed_draws, takes_from_callback

T = TypeVar("T")


def in_precision(dtype: Any, attempt: Callable[[], tuple[Frozen, T]]) -> tuple[Frozen, T]:
    """What `attempt()` freezes in that precision, or else in the present one.

    The function stays in the present one if it fails in the other, if a callback gives it numbers of a set type, or if
    it draws from a fixed key, which gives other numbers there. Any input after the first is a key that changes.
    """
    is_double = np.dtype(dtype) == np.float64
    if jax.enable_x64.value == is_double:
        return attempt()
    other = None
    with contextlib.suppress(Exception), jax.enable_x64(is_double):  # if it is a real fault, it will come again
        other = attempt()
    if other is None or takes_from_callback(other[0].program.body):
        return attempt()
    if not (draws := _draws(other[0])):
        return other
    own = attempt()
    return other if _draws(own[0]) == draws else own


def _draws(function: Frozen) -> list[tuple]:
    program = function.program
    return fixed_draws(program.body, program.marks(*range(1, len(jax.tree.leaves(program.inputs)))))
