"""Readings of a JAX measurement, each with its own key."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdiff._trees import PyTree
from jaxdiff.ensemble import host
from jaxdiff.minimizer.objective import Objective, trace
from jaxdiff.minimizer.request import Request
from jaxdiff.minimizer.space import make_space
from jaxdiff.noise import Keys
from jaxdiff.steppers.approximation import check_signature


class Meter:
    def __init__(self, request: Request, measure: Callable) -> None:
        check_signature(measure, request.args)
        self.space, self.form = make_space(request.x0, request.bounds, request.dtype)
        self._bits = np.random.PCG64([*request.seed, 1])

        def keyed(x: PyTree, words: jax.Array, *args: Any) -> Any:
            return measure(x, Keys.wrap(words), *args)

        objective = trace(keyed, (np.zeros(2, np.uint32), *request.args), self.space, self.form)
        device = host.device_of(request.args)
        self._data = jax.device_put((objective.constants, objective.args[1:]), device)

        def read(x: jax.Array, words: jax.Array, constants: list, args: list) -> jax.Array:
            return Objective(constants, [words, *args], objective.program)(x)

        # Kept outside JAX's caches, where the trace would have to be cleared on leaving float64.
        executables, key = objective.profile.executables, (Meter, device)
        if key not in executables:
            executables[key] = jax.jit(read).lower(self.space.start[:, 0], objective.args[0], *self._data).compile()
        self._read = executables[key]

    def read(self, x: np.ndarray) -> float:
        """At one flat point."""
        words = self._bits.random_raw(1).view(np.uint32)
        return np.asarray(self._read(x, words, *self._data)).item()  # quicker than float() of a JAX array

    def read_point(self, x: PyTree) -> float:
        return self.read(np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(x)]))
