"""Diffusion with the ensemble's covariance as mobility: particles are redrawn around the mean of the better ones.

The mobility's factor is updated as in the matrix adaptation strategy (Beyer and Sendhoff, 2017), which needs no
decomposition. A generation is several turns, each ranked on its own, so a larger ensemble needs no new compilation.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._trees import pytree, select
from jaxdiff.minimizer.adaptation import Rates, growth, learning_rates, rank_weights
from jaxdiff.minimizer.move import Dice, Move, Probe
from jaxdiff.minimizer.space import Space

FULL_UP_TO = 200  # in more dimensions the mobility is diagonal
_LARGEST_ENSEMBLE = 256  # for each dimension


class Generation(NamedTuple):
    """Sums over its turns so far, in the coordinates of the noise."""

    turns: jax.Array
    shift: jax.Array
    stretch: jax.Array
    lowest: jax.Array
    quartile: jax.Array


class Cloud(NamedTuple):
    """One run, from a wide cloud to its collapse. Lengths are in units of the space's scale."""

    mean: jax.Array
    sigma: jax.Array
    factor: jax.Array
    path: jax.Array
    turns: jax.Array
    """In each generation."""
    lowest: jax.Array
    idle: jax.Array
    """Generations since it last got lower."""
    first_spread: jax.Array


class Clouds(NamedTuple):
    cloud: Cloud
    generation: Generation
    turns: jax.Array
    """In each generation of the latest large run."""
    credit: jax.Array
    """Turns that small runs may take before the next large one."""
    is_small: jax.Array
    runs: jax.Array
    local: jax.Array


@pytree
class Covariance(Move):
    def dice_rows(self, size: int) -> tuple[int, int]:
        return size, -(-(size + 3) // self.width)

    def overhead(self, size: int) -> float:
        return 25_000 + self.width * (self.width + size * (30 + (size // 2 if size <= FULL_UP_TO else 0)))

    def init(self, space: Space, dice: Dice, start: jax.Array, local: jax.Array) -> Clouds:
        one = jnp.ones((), space.dtype)
        cloud = _cloud(start[:, :1], jnp.where(local, 1e-4, 0.2) * one, one)
        return Clouds(cloud, _generation(cloud), one, 0 * one, jnp.array(False), jnp.int32(0), local)

    def is_paused(self, state: Clouds) -> jax.Array:
        return state.local & (state.runs > 0)

    def propose(self, state: Clouds, space: Space, dice: Dice) -> jax.Array:
        return state.cloud.mean + space.scale * state.cloud.sigma * _times(state.cloud.factor, dice.normal)

    def update(self, state: Clouds, space: Space, dice: Dice, probe: Probe, record: jax.Array) -> Clouds:
        values, lane, z = probe.values, jnp.arange(self.width), dice.normal
        is_ahead = (values[:, None] < values) | ((values[:, None] == values) & (lane[:, None] < lane))
        rank = jnp.sum(is_ahead, axis=0, dtype=jnp.int32)
        better, worse = (jnp.asarray(weights, space.dtype)[rank] for weights in rank_weights(self.width))
        _, shrink = self._rates(space.size, state.cloud.turns)
        weighted = z * (better - shrink * worse)
        now = state.generation
        generation = Generation(
            now.turns + 1,
            now.shift + jnp.sum(z * better, axis=1, keepdims=True),
            now.stretch + _outer(state.cloud.factor, weighted, z),
            jnp.minimum(now.lowest, values.min()),
            now.quartile + jnp.sum(jnp.where(rank == max(self.width // 4, 1), values, 0)),
        )
        state = state._replace(generation=generation, credit=state.credit + jnp.where(state.is_small, -1, 0.25))
        is_complete = generation.turns >= state.cloud.turns
        return lax.cond(is_complete, lambda: self._breed(state, space, dice, record), lambda: state)

    def _rates(self, size: int, turns: jax.Array) -> tuple[Rates, jax.Array]:
        """With the weight of the worse half, along which the mobility shrinks."""
        rates = learning_rates(jnp, size, self.width, turns, speed=1 if size <= FULL_UP_TO else (size + 2) / 3)
        return rates, jnp.minimum(1, 0.1 / rates.many)

    def _breed(self, state: Clouds, space: Space, dice: Dice, record: jax.Array) -> Clouds:
        cloud, (turns, shift, stretch, lowest, quartile), size = state.cloud, state.generation, space.size
        (rates, shrink), shift = self._rates(size, turns), shift / turns
        path = (1 - rates.path) * cloud.path + rates.push * shift
        change = rates.one * _outer(cloud.factor, path, path) + rates.many * stretch / turns
        kept = 1 - (rates.one + rates.many * (1 - shrink)) / 2
        spread = quartile / turns - lowest
        cloud = Cloud(
            cloud.mean + space.scale * cloud.sigma * _times(cloud.factor, shift),
            cloud.sigma * growth(jnp, path, rates),
            kept * cloud.factor + _times(cloud.factor, change) / 2,
            path,
            turns,
            jnp.minimum(cloud.lowest, lowest),
            jnp.where(lowest < cloud.lowest, 0, cloud.idle + 1),
            jnp.where((cloud.first_spread > 0) | ~jnp.isfinite(spread), cloud.first_spread, spread),
        )

        eps = jnp.finfo(space.dtype).eps
        reach = cloud.sigma * jnp.max(abs(cloud.factor), axis=1, keepdims=True)
        precision = jnp.where(state.local, 0, eps**0.6 * cloud.first_spread + 0.01 * (lowest - record))
        ended = (
            ((spread <= precision + 4 * eps * abs(lowest)) & (cloud.idle + (spread > 0) * 5 >= 5))
            | jnp.all(space.scale * reach <= space.resolution(cloud.mean))
            | ~jnp.all(reach < jnp.where(space.is_open, jnp.inf, 4))
            | (cloud.idle > 60 + 4 * size + 30 * size / (turns * self.width))
        )
        state = state._replace(cloud=cloud, generation=_generation(cloud))
        return select(ended, self._restart(state, space, dice), state)

    def _restart(self, state: Clouds, space: Space, dice: Dice) -> Clouds:
        """Ever larger ensembles take turns with small, narrow ones, which suit landscapes with no overall trend."""
        uniform, is_small = dice.uniform.ravel(), state.credit > 0
        doubled = jnp.where(state.turns * self.width < _LARGEST_ENSEMBLE * space.size, 2 * state.turns, 2)
        sigma = 0.2 * jnp.exp(jnp.where(is_small, -4 * uniform[0], 0))
        mean = space.sample(0.1 + 0.8 * uniform[3 : 3 + space.size, None], uniform[1])
        turns = jnp.where(is_small, state.turns, doubled)
        cloud = _cloud(mean, sigma, jnp.where(is_small, jnp.ceil((turns / 2) ** (uniform[2] ** 2) - 0.5), turns))
        return state._replace(cloud=cloud, turns=turns, is_small=is_small, runs=state.runs + 1)


def _cloud(mean: jax.Array, sigma: jax.Array, turns: jax.Array) -> Cloud:
    factor = jnp.eye(len(mean), dtype=mean.dtype) if len(mean) <= FULL_UP_TO else jnp.ones_like(mean)
    zero = jnp.zeros_like(sigma)
    return Cloud(mean, sigma, factor, jnp.zeros_like(mean), jnp.maximum(turns, 1), zero + jnp.inf, zero, zero)


def _generation(cloud: Cloud) -> Generation:
    zero = jnp.zeros_like(cloud.sigma)
    return Generation(zero, jnp.zeros_like(cloud.path), jnp.zeros_like(cloud.factor), zero + jnp.inf, zero)


def _times(factor: jax.Array, columns: jax.Array) -> jax.Array:
    return factor * columns if factor.shape[1] == 1 else jnp.matmul(factor, columns, precision="highest")


def _outer(factor: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """a bᵀ, or only its diagonal if the factor is one."""
    return jnp.sum(a * b, axis=1, keepdims=True) if factor.shape[1] == 1 else jnp.matmul(a, b.T, precision="highest")
