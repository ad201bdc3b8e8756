"""The compiled loop of any move. It alone evaluates, so it owns the bounds, NaN, the count and the best point."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._lanes import over_block
from jaxdiff.minimizer.move import Move, Probe
from jaxdiff.minimizer.objective import Objective
from jaxdiff.minimizer.space import Space


class Progress(NamedTuple):
    state: Any
    turn: jax.Array
    x: jax.Array
    """The best point that this move has proposed, as a column."""
    value: jax.Array
    first_value: jax.Array
    """The lowest of the first turn, apart from the start's. It tells how much the function varies."""


class Orders(NamedTuple):
    stream: Any
    """Two words that name the random numbers."""
    until: Any
    """The turn at which to stop."""
    target: jax.Array
    record: jax.Array
    """The lowest value found elsewhere."""


def begin(move: Move, space: Space, stream: jax.Array, start: jax.Array, local: jax.Array) -> Progress:
    state = move.init(space, move.roll(space, stream, jnp.int32(-1)), start, local)
    nothing = jnp.array(jnp.inf, space.dtype)
    return Progress(state, jnp.int32(0), space.fold(start[:, :1]), nothing, nothing)


def advance(move: Move, objective: Objective, space: Space, now: Progress, orders: Orders, on_cpu: bool) -> Progress:
    """Take turns until the orders are met or the move pauses."""
    evaluate = over_block(
        jax.value_and_grad(objective) if move.needs_gradients else lambda x: (objective(x), None), on_cpu
    )

    def goes_on(now: Progress) -> jax.Array:
        return (now.turn < orders.until) & (now.value > orders.target) & jnp.logical_not(move.is_paused(now.state))

    def take_turn(now: Progress) -> Progress:
        dice = move.roll(space, orders.stream, now.turn)
        points = lax.optimization_barrier(space.fold(move.propose(now.state, space, dice)))
        values, gradients = evaluate(points)
        probe = Probe(points, *lax.optimization_barrier((jnp.where(jnp.isnan(values), jnp.inf, values), gradients)))
        best = jnp.argmin(probe.values)
        x = jnp.where(probe.values[best] < now.value, points[:, best, None], now.x)
        value = jnp.minimum(probe.values[best], now.value)
        state = move.update(now.state, space, dice, probe, jnp.minimum(value, orders.record))
        first_value = jnp.where(now.turn == 0, probe.values[1:].min(initial=jnp.inf), now.first_value)
        return Progress(state, now.turn + 1, x, value, first_value)

    return lax.while_loop(goes_on, take_turn, now._replace(state=move.resume(now.state)))
