"""Refusing a fixed index past the end of an array, which JAX would silently move to the last entry."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from jaxdiff._jaxprs import CALLS
from jaxdiff._trees import is_traced

_LARGEST = 2**22  # of the index arrays worth following


def _spread(array: np.ndarray, axes: tuple, shape: tuple) -> np.ndarray:
    return np.broadcast_to(np.expand_dims(array, tuple(set(range(len(shape))) - set(axes))), shape)


def _slice(params: dict, array: np.ndarray) -> np.ndarray:
    strides = params["strides"] or [1] * array.ndim
    return array[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]


# What indices are built with, in NumPy so that nothing is compiled. The caller sets each result's shape and type.
_RULES: dict[str, Callable] = {
    "add": lambda _, a, b: np.add(a, b),
    "sub": lambda _, a, b: np.subtract(a, b),
    "mul": lambda _, a, b: np.multiply(a, b),
    "lt": lambda _, a, b: a < b,
    "select_n": lambda _, which, *cases: np.choose(which, cases),
    "iota": lambda p: _spread(np.arange(p["shape"][p["dimension"]]), (p["dimension"],), p["shape"]),
    "broadcast_in_dim": lambda p, a: _spread(a, p["broadcast_dimensions"], p["shape"]),
    "concatenate": lambda p, *arrays: np.concatenate(arrays, p["dimension"]),
    "reshape": lambda p, a: a.transpose(p["dimensions"]) if p["dimensions"] else a,
    "slice": _slice,
    **dict.fromkeys(("convert_element_type", "squeeze"), lambda _, a: a),
}


def check_indices(name: str, traced: Any) -> None:
    """Raise a ValueError if a function, as `jax.make_jaxpr` traced it, reads an array at a fixed index out of range.

    Indices that depend on the function's inputs are not seen, and those read with a `mode` are meant. Trace it for
    one point, since `jax.vmap` gives single indices a mode.
    """
    _follow(name, traced, None)


def _follow(name: str, traced: Any, inputs: list | None) -> list:
    """The value of each output that is a fixed array of integers or flags, and None for the others."""
    jaxpr = getattr(traced, "jaxpr", traced)
    constants = zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=False)
    known = {var: np.asarray(value) for var, value in constants if _could_index(var) and not is_traced(value)}
    known.update(zip(jaxpr.invars, inputs or (), strict=False))

    def read(atom: Any) -> Any:
        if isinstance(atom, core.Literal):
            return np.asarray(atom.val) if _could_index(atom) else None
        return known.get(atom)

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive.name, list(map(read, equation.invars))
        if primitive in CALLS:
            known.update(zip(equation.outvars, _follow(name, equation.params[CALLS[primitive]], operands), strict=True))
        elif primitive in _RULES:
            (result,) = equation.outvars
            if _could_index(result) and all(operand is not None for operand in operands):
                value = _RULES[primitive](equation.params, *operands)
                known[result] = np.asarray(value).astype(result.aval.dtype).reshape(result.aval.shape)
        elif primitive == "dynamic_slice":
            _check_reading(name, equation, dict(enumerate(operands[1:])))
        elif primitive == "gather":
            if operands[1] is not None and equation.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS:
                axes = equation.params["dimension_numbers"].start_index_map
                _check_reading(name, equation, dict(zip(axes, np.moveaxis(operands[1], -1, 0), strict=True)))
        else:
            for inner in core.jaxprs_in_params(equation.params):
                _follow(name, inner, None)
    return list(map(read, jaxpr.outvars))


def _could_index(atom: Any) -> bool:
    return getattr(getattr(atom.aval, "dtype", None), "kind", "") in ("b", "i", "u") and atom.aval.size <= _LARGEST


def _check_reading(name: str, equation: Any, indices_by_axis: dict[int, Any]) -> None:
    shape = equation.invars[0].aval.shape
    for axis, indices in indices_by_axis.items():
        # A longer window is `lax.dynamic_slice`, which promises to slide it back inside.
        if indices is None or equation.params["slice_sizes"][axis] != 1:
            continue
        if (outside := np.extract((indices < 0) | (indices >= shape[axis]), indices)).size:
            index = int(outside[0]) - shape[axis] * int(outside[0] < 0)  # the length was added to a negative one
            raise ValueError(
                f"{name} reads index {index} on axis {axis} of an array of shape {shape}, at "
                f"{source_info_util.summarize(equation.source_info)}. Check that x has as many coordinates as it "
                'expects. To read past the end on purpose, write array.at[index].get(mode="clip") or mode="fill".'
            )
