"""The compiled loop of any move. It alone evaluates, so it owns the bounds, NaN, the count and the best point."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._jaxpr.derivatives import value_and_gradient
from jaxdiff._jaxpr.frozen import Frozen, hoisted
from jaxdiff._jaxpr.lanes import map_lanes
from jaxdiff.minimizer.move import Dice, Move, Probe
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


def advance(move: Move, objective: Frozen, space: Space, now: Progress, orders: Orders, on_cpu: bool) -> Progress:
    """Take turns until the orders are met or the move pauses."""
    objective = hoisted(objective)

    def take_turn(now: Progress) -> Progress:
        dice, points = propose(move, space, now, orders)
        return learn(move, space, now, orders, dice, points, *evaluate(move, objective, points, on_cpu))

    start = now._replace(state=move.resume(now.state))
    return lax.while_loop(lambda now: goes_on(move, now, orders), take_turn, start)


def goes_on(move: Move, now: Progress, orders: Orders) -> jax.Array:
    return (now.turn < orders.until) & (now.value > orders.target) & jnp.logical_not(move.is_paused(now.state))


def propose(move: Move, space: Space, now: Progress, orders: Orders) -> tuple[Dice, jax.Array]:
    dice = move.roll(space, orders.stream, now.turn)
    return dice, lax.optimization_barrier(space.fold(move.propose(now.state, space, dice)))


def evaluate(move: Move, objective: Frozen, points: jax.Array, on_cpu: bool) -> tuple[jax.Array, Any]:
    """The values, and the gradients if the move needs them."""

    def value(x: jax.Array) -> jax.Array:
        return objective(x, ())

    def at_one(x: jax.Array) -> tuple[jax.Array, Any]:
        return value_and_gradient(value, x) if move.needs_gradients else (value(x), None)

    return (map_lanes(at_one, for_search=True) if on_cpu else jax.vmap(at_one, -1, -1))(points)


def learn(
    move: Move, space: Space, now: Progress, orders: Orders, dice: Dice, points: jax.Array, values: Any, gradients: Any
) -> Progress:
    probe = Probe(points, *lax.optimization_barrier((jnp.where(jnp.isnan(values), jnp.inf, values), gradients)))
    best = jnp.argmin(probe.values)
    x = jnp.where(probe.values[best] < now.value, points[:, best, None], now.x)
    value = jnp.minimum(probe.values[best], now.value)
    state = move.update(now.state, space, dice, probe, jnp.minimum(value, orders.record))
    first_value = jnp.where(now.turn == 0, probe.values[1:].min(initial=jnp.inf), now.first_value)
    return Progress(state, now.turn + 1, x, value, first_value)
