"""Named test problems, each with its box and known minimum. Call one like any potential."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff._trees import as_float

__all__ = ["Potential", "ackley", "lennard_jones", "quartic", "rastrigin", "ridge", "ripple", "rosenbrock"]


@dataclasses.dataclass(frozen=True, eq=False)
class Potential:
    """A test problem: call it on one particle. All but `ridge` also work in other dimensions, or with more atoms.

    `lower` and `upper` limit every coordinate, and `bounds` is that box as `minimize` takes it. `minimum` is the
    lowest value in it at `shape`, and `in_global_well(x)`, where known, tells whether x is in a well that has it.
    """

    name: str
    description: str
    function: Callable[[jax.Array], jax.Array] = dataclasses.field(repr=False)
    lower: float
    upper: float
    start: Any = dataclasses.field(repr=False)
    """A starting point outside the global well; it also gives the shape that `minimum` refers to."""
    minimum: float
    in_global_well: Callable[[jax.Array], jax.Array] | None = dataclasses.field(repr=False)
    step_size: float
    """With `gamma`, settings at which `simulated_annealing` is stable."""
    gamma: float
    needs_box: bool = False
    """Whether particles would leave for good without walls."""
    minimizer: Any = dataclasses.field(default=None, repr=False)
    """One point at which the minimum is reached, where that is known in closed form or to many digits."""

    def __call__(self, x: Any) -> jax.Array:
        return self.function(as_float(x))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.start)

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(self.lower, self.upper)] * math.prod(self.shape)


def _ridge(x: jax.Array) -> jax.Array:
    if x.shape != (2,):  # JAX would clamp the indices without a word
        raise ValueError(f"ridge takes two coordinates, got shape {x.shape}")
    return 0.01 * ((x[0] + 5) ** 2 + (x[1] - 5) ** 2) - 0.99 / (1 + 4 * (x[0] - x[1]) ** 2)


def _ackley(x: jax.Array) -> jax.Array:
    ripples = jnp.exp(jnp.mean(jnp.cos(2 * jnp.pi * x)))
    return 20 + math.e - 20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(x**2))) - ripples


def _rosenbrock(x: jax.Array) -> jax.Array:
    if x.ndim != 1 or x.size < 2:  # one coordinate would give an empty sum
        raise ValueError(f"rosenbrock takes a vector of two or more coordinates, got shape {x.shape}")
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _lennard_jones(x: jax.Array) -> jax.Array:
    if x.size % 3 or x.size < 6 or (x.ndim > 1 and x.shape[-1] != 3):
        raise ValueError(f"lennard_jones takes three coordinates for each of two or more atoms, got shape {x.shape}")
    atoms = x.reshape(-1, 3)
    if len(atoms) > 5000:  # their pairs would take gigabytes
        raise ValueError(f"lennard_jones takes at most 5,000 atoms, got {len(atoms):,}")
    first, second = np.triu_indices(len(atoms), 1)
    attraction = jnp.sum((atoms[first] - atoms[second]) ** 2, axis=-1) ** -3
    return 4 * jnp.sum(attraction**2 - attraction)


quartic = Potential(
    "quartic",
    "x⁴/4 + x³/3 − x², two wells (Feng, Georgii and Brown)",
    lambda x: jnp.sum(x**4 / 4 + x**3 / 3 - x**2),
    lower=-4.0,
    upper=4.0,
    start=1.0,
    minimum=-8 / 3,
    minimizer=-2.0,
    in_global_well=lambda x: jnp.all(x < 0),
    step_size=0.1,
    gamma=2.0,
)
ripple = Potential(
    "ripple",
    "x² cos 10x, narrow wells (Poliannikov, Zhizhina and Krim)",
    lambda x: jnp.sum(x**2 * jnp.cos(10 * x)),
    lower=-math.pi,
    upper=math.pi,
    start=0.0,
    minimum=-8.014338,
    minimizer=2.834477,
    in_global_well=lambda x: jnp.all(abs(x) > 2.5212),
    step_size=1e-3,
    gamma=4.0,
    needs_box=True,
)
ridge = Potential(
    "ridge",
    "two pixels under an edge-preserving penalty (Poliannikov, Zhizhina and Krim)",
    _ridge,
    lower=-10.0,
    upper=10.0,
    start=np.array([-5.0, 5.0]),
    minimum=-0.490631,
    minimizer=np.array([-0.0063131, 0.0063131]),
    in_global_well=lambda x: abs(x[0] - x[1]) < 1.66,
    step_size=0.05,
    gamma=1.0,
)
rosenbrock = Potential(
    "rosenbrock",
    "a curved, narrow valley",
    _rosenbrock,
    lower=-2.0,
    upper=2.0,
    start=np.append(-1.0, np.ones(9)),
    minimum=0.0,
    minimizer=np.ones(10),
    in_global_well=lambda x: x[0] > 0,
    step_size=2e-4,
    gamma=2.0,
)
rastrigin = Potential(
    "rastrigin",
    "a bowl with a well at every integer point",
    lambda x: jnp.sum(x**2 + 10 - 10 * jnp.cos(2 * jnp.pi * x)),
    lower=-5.12,
    upper=5.12,
    start=np.full(2, 3.0),
    minimum=0.0,
    minimizer=np.zeros(2),
    in_global_well=lambda x: jnp.all(abs(x) < 0.5),
    step_size=2e-3,
    gamma=5.0,
)
ackley = Potential(
    "ackley",
    "a rippled funnel with a kink at the bottom",
    _ackley,
    lower=-32.768,
    upper=32.768,
    start=np.full(2, 3.0),
    minimum=0.0,
    minimizer=np.zeros(2),
    in_global_well=lambda x: jnp.all(abs(x) < 0.6),
    step_size=5e-3,
    needs_box=True,
    gamma=2.0,
)
lennard_jones = Potential(
    "lennard_jones",
    "a cluster of 13 atoms",
    _lennard_jones,
    lower=-3.0,
    upper=3.0,
    start=1.12 * (np.indices((2, 3, 3)).reshape(3, -1).T[:13] - 1.0),
    minimum=-44.326801,
    in_global_well=None,
    step_size=5e-4,
    needs_box=True,
    gamma=1.0,
)

BY_NAME = {p.name: p for p in (quartic, ripple, ridge, rosenbrock, rastrigin, ackley, lennard_jones)}
