"""What a kind of search is: it proposes points and learns from their values, and neither evaluates nor loops."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff._jaxpr.philox import philox
from jaxdiff._trees import pytree, static
from jaxdiff.minimizer.space import Space
from jaxdiff.noise import GAUSSIAN


class Dice(NamedTuple):
    """One turn's random numbers, with a column for each lane."""

    normal: jax.Array
    uniform: jax.Array


class Probe(NamedTuple):
    """What was found at the proposed points. NaN has become inf."""

    points: jax.Array
    values: jax.Array
    gradients: Any


@pytree
class Move:
    """A turn is `propose`, an evaluation, and `update`. Lanes are on the last axis of every array."""

    width: int = static()
    """Points in each turn."""

    needs_gradients = False

    @property
    def evaluations(self) -> int:
        """In each turn."""
        return self.width

    @property
    def gradients(self) -> int:
        return self.width * self.needs_gradients

    def bound_to(self, space: Space) -> "Move":
        """The move as it runs on a problem. Only a stepper, which has a domain of its own, needs to know."""
        return self

    def dice_rows(self, size: int) -> tuple[int, int]:
        """How many normal and how many uniform numbers a lane takes in a turn."""
        raise NotImplementedError

    def overhead(self, size: int) -> float:
        """A turn's cost apart from the evaluations, in operations of the objective. Effort is shared out by it."""
        raise NotImplementedError

    def init(self, space: Space, dice: Dice, start: jax.Array, local: jax.Array) -> Any:
        """Search the whole space from `start`; or, if `local`, refine it and finish. It has one column, or `width`."""
        raise NotImplementedError

    def propose(self, state: Any, space: Space, dice: Dice) -> jax.Array:
        """Points, which the evaluator folds into the box."""
        raise NotImplementedError

    def update(self, state: Any, space: Space, dice: Dice, probe: Probe, record: jax.Array) -> Any:
        """`record` is the lowest value known."""
        raise NotImplementedError

    def is_paused(self, state: Any) -> Any:
        """Whether it has finished, or needs attention before it can go on."""
        return False

    def without_log(self, state: Any) -> Any:
        """The state for a run whose minima nobody reads, and which so never pauses for them."""
        return state

    def resume(self, state: Any) -> Any:
        return state

    def roll(self, space: Space, stream: jax.Array, turn: jax.Array) -> Dice:
        """The dice of a turn, from two words that name the stream."""
        normals, uniforms = self.dice_rows(space.size)
        lanes, turn = jnp.arange(self.width, dtype=np.uint32), turn.astype(np.uint32)
        rows = jnp.arange(-(-normals // 2) + uniforms, dtype=np.uint32)[:, None]
        # Stored, since XLA would hash again for each consumer.
        pairs = lax.optimization_barrier(GAUSSIAN.draw(stream, lanes, turn, rows[uniforms:]))
        words = lax.optimization_barrier(philox(turn, lanes ^ stream[0], rows[:uniforms] ^ stream[1])[0])
        normal = jnp.concatenate([pairs.real, pairs.imag])[:normals].astype(space.dtype)
        return Dice(lax.optimization_barrier(normal), ((words >> 9).astype(space.dtype) + 0.5) / 2**23)


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """For each lane."""
    return jnp.sum(a * b, axis=0)
