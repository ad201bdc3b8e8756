"""What the user's own `vmap` does with a bare step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from jaxdiff._jaxpr import interpreter
from jaxdiff._jaxpr.derivatives import with_derivative_of
from jaxdiff._jaxpr.inspection import are_ordinary, is_ordinary
from jaxdiff._jaxpr.lanes import map_lanes
from jaxdiff._trees import PyTree


def in_lanes_under_vmap(function: Callable[[], PyTree], coordinates: int) -> PyTree:
    """function(). If the caller maps over what it closes over, a CPU evaluates it as `map_lanes` would."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    if jax.default_backend() != "cpu" or not is_ordinary(traced):
        return jax.tree.unflatten(jax.tree.structure(shapes), interpreter.evaluate(traced))

    def plainly(*inputs: Any) -> list:
        return interpreter.evaluate(interpreter.with_constants(traced, inputs))

    def in_lanes(lanes: int, are_mapped: list[bool], *inputs: Any) -> tuple[list, list]:
        mapped = {i: x for i, x in enumerate(inputs) if are_mapped[i]}

        def one(own: dict) -> list:
            return plainly(*(own.get(i, x) for i, x in enumerate(inputs)))

        # With few particles, the coordinates fill the vectors better.
        if not are_ordinary(inputs) or lanes < np.clip(coordinates // 4, 16, 128):
            results = jax.vmap(one)(mapped)
        else:
            results = map_lanes(one)({i: jnp.moveaxis(x, 0, -1) for i, x in mapped.items()})
            results = [jnp.moveaxis(result, -1, 0) for result in results]
        return results, [True] * len(results)

    quickly = custom_vmap(plainly)
    quickly.def_vmap(in_lanes)
    results = with_derivative_of(lambda: (quickly(*traced.consts), None), lambda _: plainly(*traced.consts))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
