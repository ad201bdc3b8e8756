"""Readings of a JAX measurement, each with its own key."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdiff._jaxpr.frozen import Frozen
from jaxdiff._trees import PyTree
from jaxdiff.ensemble import host
from jaxdiff.minimizer.objective import prepare, profile_of
from jaxdiff.minimizer.request import Request
from jaxdiff.noise import Keys
from jaxdiff.steppers.approximation import check_signature


class Meter:
    def __init__(self, request: Request, measure: Callable) -> None:
        check_signature(measure, request.args)
        self._bits = np.random.PCG64([*request.seed, 1])

        def keyed(x: PyTree, words: jax.Array, *args: Any) -> Any:
            return measure(x, Keys.wrap(words), *args)

        words = np.zeros(2, np.uint32)
        self.space, self.form, objective = prepare(request, keyed, words)
        device, program = host.device_of(request.args), objective.program

        def read(x: jax.Array, words: jax.Array, scalars: dict, arrays: list) -> jax.Array:
            return Frozen(scalars, arrays, program)(x, (words,))

        executables, key = profile_of(objective).executables, (Meter, device)
        with jax.enable_x64(self.space.dtype == np.float64):
            self._data = jax.device_put((objective.scalars, objective.arrays), device)
            if key not in executables:
                executables[key] = jax.jit(read).lower(self.space.start[:, 0], words, *self._data).compile()
        self._read = executables[key]

    def read(self, x: np.ndarray) -> float:
        """At one flat point."""
        words = self._bits.random_raw(1).view(np.uint32)
        return np.asarray(self._read(x, words, *self._data)).item()  # quicker than float() of a JAX array

    def read_point(self, x: PyTree) -> float:
        return self.read(np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(x)]))
