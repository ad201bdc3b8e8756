"""Telling whether two traces are the same program, so that a function can be traced afresh but compiled once."""

import functools
import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxdiff._trees import is_traced


@functools.lru_cache(maxsize=4096)
def token(long: Hashable) -> object:
    """Stands for a long outline, and is quick to compare."""
    return object()


def outline(jaxpr: Any) -> Hashable:
    """Equal for two traces that do the same to their constants and inputs."""
    names = {var: number for number, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def name(atom: Any) -> Hashable:
        return (atom.aval, _digest(atom.val)) if isinstance(atom, core.Literal) else names[atom]

    lines: list[Hashable] = [tuple(var.aval for var in names)]
    for equation in jaxpr.eqns:
        # Custom derivatives are new objects in each trace.
        is_custom = equation.primitive.name in ("custom_jvp_call", "custom_vjp_call")
        params = [equation.params["call_jaxpr"]] if is_custom else equation.params.values()
        lines.append((equation.primitive, tuple(map(_describe, params)), tuple(map(name, equation.invars))))
        names.update({var: len(names) + number for number, var in enumerate(equation.outvars)})
    return (*lines, tuple(map(name, jaxpr.outvars)))


_inner_outlines: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def _describe(param: Any) -> Hashable:
    if type(param) is tuple:
        return tuple(map(_describe, param))
    if not hasattr(param, "eqns"):
        return param
    if param not in _inner_outlines:
        constants = tuple(map(_digest, getattr(param, "consts", ())))
        _inner_outlines[param] = token((outline(getattr(param, "jaxpr", param)), constants))
    return _inner_outlines[param]


def _digest(value: Any) -> Hashable:
    if is_traced(value):
        return object()
    if jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return hashlib.sha256(np.asarray(value).tobytes()).digest()
