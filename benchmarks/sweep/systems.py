"""The potentials of the sweep, none of which was tuned to, and the plain Langevin code that a user would write."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.timing import check_same_law


class System(NamedTuple):
    potential: Callable
    start: Any
    step_size: float
    temperature: float

    def ensemble(self, particles: int, dtype: Any = np.float32) -> Any:
        return jax.tree.map(
            lambda leaf: jnp.broadcast_to(jnp.asarray(leaf, dtype), (particles, *np.shape(leaf))), self.start
        )

    def same_law(self, ours: Any, theirs: Any) -> None:
        """For two ensembles, or two sets of well-spaced points from a path."""
        both = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), (ours, theirs))
        check_same_law("the peer", *(np.asarray(jax.vmap(self.potential)(x), float) for x in both))


def _springs(x: jax.Array) -> jax.Array:
    stretch = jnp.diff(x)
    return jnp.sum(stretch**2 / 2 + stretch**4 / 4) + jnp.sum(x**2) / 2


def _soft_spheres(x: jax.Array) -> jax.Array:
    squares = jnp.sum((x[:, None] - x[None]) ** 2, -1)
    return jnp.sum(x**2) + jnp.sum(1 / (0.5 + squares)) / 2


_random = np.random.default_rng(0)
_INPUTS = _random.normal(size=(200, 6)).astype(np.float32)
_LABELS = np.sign(_INPUTS[:, 0] * _INPUTS[:, 1])


def _network(weights: dict) -> jax.Array:
    scores = jnp.tanh(_INPUTS @ weights["first"] + weights["bias"]) @ weights["second"]
    return jnp.sum(jax.nn.softplus(-_LABELS * scores)) / 10 + sum(jnp.sum(w**2) for w in weights.values())


WELL = System(lambda x: (x**2 - 1) ** 2 + 0.3 * x, 1.0, 0.02, 0.6)
BOWL = System(lambda x: x**2 / 2 + x**4 / 4, 0.0, 0.02, 0.6)  # derivatives through a double well have heavy tails
SPRINGS = System(_springs, np.zeros(7), 0.03, 0.5)
LONG_SPRINGS = System(_springs, np.zeros(50_000), 0.02, 0.5)
SPHERES = System(_soft_spheres, _random.normal(size=(20, 3)), 0.02, 0.3)
NETWORK = System(_network, {"first": np.zeros((6, 16)), "bias": np.zeros(16), "second": np.zeros(16)}, 0.02, 0.2)
SCALARS = System(lambda x: _springs(jnp.stack(list(x.values()))), {f"{i:03}": 0.0 for i in range(200)}, 0.03, 0.5)


def langevin_step(gradient: Callable, step_size: Any, temperature: Any, key: jax.Array, x: Any) -> Any:
    leaves, structure = jax.tree.flatten(x)
    keys = structure.unflatten(jax.random.split(key, len(leaves)) if len(leaves) > 1 else [key])

    def move(x: jax.Array, slope: jax.Array, key: jax.Array) -> jax.Array:
        return x - step_size * slope + (2 * temperature * step_size) ** 0.5 * jax.random.normal(key, x.shape, x.dtype)

    return jax.tree.map(move, x, gradient(x), keys)


def ensemble_step(system: System) -> Callable:
    """step(key, positions), with all the noise from one key."""
    gradient = jax.vmap(jax.grad(system.potential))
    return lambda key, x: langevin_step(gradient, system.step_size, system.temperature, key, x)


def repeat(step: Callable, state: Any, steps: int, key: jax.Array | None = None) -> Any:
    """state = step(key, state), in a scan."""
    keys = jax.random.split(jax.random.key(0) if key is None else key, steps)
    return lax.scan(lambda state, key: (step(key, state), None), state, keys)[0]
