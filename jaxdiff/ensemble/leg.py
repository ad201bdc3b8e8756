"""What the loops work on: a block of particles and a leg of steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._trees import PyTree
from jaxdiff.observe import Observable, Watcher
from jaxdiff.steppers.protocol import Kernel, Walker


class Block(NamedTuple):
    """Particles, on the last axis of every leaf."""

    walker: Walker
    notes: tuple
    """One for each observable; None unless it is a `Watcher`."""

    @property
    def snapshot(self) -> "Block":
        """What a record needs."""
        return Block(Walker(self.walker.x, self.walker.diverged), self.notes)


class Leg(NamedTuple):
    start: jax.Array
    length: jax.Array
    coefficients: Any
    """One row for each step."""
    times: jax.Array
    """The time at the end of each step."""


class Mover(NamedTuple):
    """The step of one particle with its watchers, and the noise of a block. Every form of the loop uses it."""

    kernel: Kernel
    observables: tuple[Observable, ...]
    streams: dict[str, jax.Array]

    def move(
        self, advance: Callable, particle: Block, noise: dict, coefficients: Any, time: jax.Array, count: jax.Array
    ) -> Block:
        walker = advance(particle.walker, noise, coefficients, count)

        def watch(observable: Observable, note: PyTree) -> PyTree:
            if not isinstance(observable, Watcher):
                return None
            note = observable.watch(note, self.kernel.position(walker), time)
            ahead = self.kernel.ahead(particle.walker, walker, coefficients) if observable.follows_path else None
            return note if ahead is None else observable.watch(note, lax.stop_gradient(ahead), time)

        return Block(walker, tuple(map(watch, self.observables, particle.notes)))

    def draw(self, particles: jax.Array, begin: jax.Array, steps: int) -> dict[str, jax.Array]:
        """Packed noise, with the axes (group of steps, coordinate, particle), from the group of step `begin` on."""
        packed = {}
        for name, (source, size) in self.kernel.draws.items():
            group = quotient(begin, source.span) + jnp.arange(-(-steps // source.span), dtype=jnp.int32)
            coordinate = jnp.arange(size, dtype=jnp.uint32)
            packed[name] = source.draw(self.streams[name], particles, group[:, None, None], coordinate[:, None])
        return packed

    def pick(self, packed: dict[str, jax.Array], begin: jax.Array | int, count: jax.Array) -> dict[str, jax.Array]:
        """One step's noise from what was drawn from `begin` on."""
        return {
            name: source.pick(row(packed[name], quotient(count, source.span) - quotient(begin, source.span)), count)
            for name, (source, _) in self.kernel.draws.items()
        }


def groups_met(leg: Leg, size: int) -> jax.Array:
    """How many groups of steps the leg has a share in, if a group begins at each multiple of the size."""
    return jnp.where(leg.length > 0, quotient(leg.start + leg.length - 1, size) - quotient(leg.start, size) + 1, 0)


def quotient(count: jax.Array | int, divisor: int) -> jax.Array:
    """`//` for counts, without its corrections for negative numbers."""
    return lax.div(jnp.int32(count), jnp.int32(divisor))


def row(table: PyTree, index: jax.Array | int) -> PyTree:
    return jax.tree.map(
        lambda rows: lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False), table
    )


def with_rows(table: PyTree, index: jax.Array, rows: PyTree) -> PyTree:
    """The table with some rows, or one, replaced from the index on."""
    if jax.sharding.get_abstract_mesh().explicit_axes:
        table, rows = jax.reshard((table, rows), jax.P())  # constants are on no mesh, which an update cannot mix
    return jax.tree.map(
        lambda old, new: lax.dynamic_update_index_in_dim(old, new, index, 0, allow_negative_indices=False), table, rows
    )
