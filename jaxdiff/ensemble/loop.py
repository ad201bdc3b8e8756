"""The compiled loop that moves blocks of particles through one leg of steps.

It first tries the leg without safety checks, and takes it again with them only if that left a non-finite number. A CPU
takes the steps in batches, and a GPU fused into kernels. Derivatives go through `steady` instead.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._jaxpr.derivatives import with_derivative_of
from jaxdiff._jaxpr.lanes import over_block
from jaxdiff._settings import full_precision
from jaxdiff.ensemble.fused import FusedSteps
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.leg import Block, Leg, Mover, groups_met, quotient, row, with_rows
from jaxdiff.ensemble.steady import take_steadily
from jaxdiff.steppers.protocol import all_finite

T = TypeVar("T")
Trip = tuple[Block, Block | None]
"""A block, and its trail if the layout has one: a snapshot for each record within the leg."""


def take_leg(mover: Mover, layout: Layout, leg: Leg, slab: Block, first: jax.Array, differentiable: bool) -> Trip:
    """Move each block of a slab in turn. `first` is the index of its first particle."""
    chex.assert_shape(slab.walker.diverged, (layout.blocks, layout.lanes))
    indices = jnp.arange(layout.blocks, dtype=jnp.int32)

    def loop(index: jax.Array) -> BlockLoop:
        return BlockLoop(mover, layout, leg, first + index * layout.lanes)

    def move_in_place(slab: Block, index: jax.Array) -> tuple[Block, tuple]:
        (block, trail), was_hasty = loop(index).take(row(slab, index))
        return with_rows(slab, index, block), (trail, was_hasty)

    def quick() -> tuple[Trip, jax.Array | None]:
        end, by_block = lax.scan(move_in_place, slab, indices)
        return (end, by_block[0]), by_block[1]

    def steady(were_hasty: jax.Array | None) -> Trip:
        return lax.map(
            lambda one: take_steadily(mover, layout, leg, loop(one[0]).particles, *one[1:]), (indices, slab, were_hasty)
        )

    with contextlib.nullcontext() if layout.on_cpu else full_precision():
        return with_derivative_of(quick, steady) if differentiable else quick()[0]


class BlockLoop:
    def __init__(self, mover: Mover, layout: Layout, leg: Leg, first_particle: jax.Array) -> None:
        self.mover, self.kernel, self.layout, self.leg, self.first = mover, mover.kernel, layout, leg, first_particle
        self.each = functools.partial(over_block, on_cpu=layout.on_cpu)

    @property
    def particles(self) -> jax.Array:
        return self.first.astype(jnp.uint32) + jnp.arange(self.layout.lanes, dtype=jnp.uint32)

    def take(self, block: Block) -> tuple[Trip, jax.Array | None]:
        """Also gives whether the hasty try got through, if the kernel has one."""
        kernel, leg, form = self.kernel, self.leg, self._batches if self.layout.on_cpu else self._fused
        trail = jax.tree.map(lambda leaf: lax.broadcast(leaf, (self.layout.records,)), block.snapshot)
        start = block._replace(walker=self.each(kernel.read)(block.walker)), trail if self.layout.has_trail else None

        if kernel.can_hasten:
            first = row(leg.coefficients, 0)
            calm = _all(self.each(lambda walker: kernel.is_calm(walker, first, leg.start))(start[0].walker))

            def attempt(carry: tuple) -> tuple:
                _, hasty, _ = carry
                trip = form(start, hasty)
                failed = hasty & ~_all(self.each(all_finite)((trip[0].walker.x, trip[0].walker.reading)))
                return failed, hasty & ~failed, trip

            _, was_hasty, (end, trail) = lax.while_loop(lambda c: c[0], attempt, (jnp.ones_like(calm), calm, start))
        else:
            was_hasty, (end, trail) = None, form(start, None)
        return (end._replace(walker=end.walker._replace(reading=None)), trail), was_hasty

    def _fused(self, trip: Trip, hasty: jax.Array | None) -> Trip:
        steps = FusedSteps(self.layout, self.kernel.draws, self.mover.streams, self.leg, trip[0], self.first)
        carefully = functools.partial(self.mover.move, self.kernel.advance)
        if hasty is None:
            steps.take(carefully, True)
        else:
            steps.take(functools.partial(self.mover.move, self.kernel.hasten), hasty)
            steps.take(carefully, ~hasty, is_fallback=True)
        return steps.block(), None

    def _batches(self, trip: Trip, hasty: jax.Array | None) -> Trip:
        batch = self.layout.batch

        def take_batch(index: jax.Array, trip: Trip) -> Trip:
            # Drawn outside the loop over steps, since XLA would compute it again for each of its consumers.
            begin = (quotient(self.leg.start, batch) + index) * batch
            steps = functools.partial(self._steps, begin, self.mover.draw(self.particles, begin, batch))
            carefully = functools.partial(steps, self.kernel.advance)
            if hasty is None:
                return carefully(trip)
            return _when(~hasty, carefully, _when(hasty, functools.partial(steps, self.kernel.hasten), trip))

        return lax.fori_loop(jnp.int32(0), groups_met(self.leg, batch), take_batch, trip)

    def _steps(self, begin: jax.Array, packed: dict[str, jax.Array], advance: Callable, trip: Trip) -> Trip:
        """Those steps of the batch that belong to the leg."""
        leg, layout = self.leg, self.layout

        def take_step(offset: jax.Array, trip: Trip) -> Trip:
            (block, trail), count = trip, begin + offset
            coefficients, time = row((leg.coefficients, leg.times), count - leg.start)
            move = functools.partial(self.mover.move, advance, coefficients=coefficients, time=time, count=count)
            block = self.each(move)(block, self.mover.pick(packed, 0, offset))
            # Each step overwrites the row of the next record, which costs less than a branch.
            return block, trail and with_rows(trail, quotient(count - leg.start, layout.every), block.snapshot)

        first = leg.start - begin
        return lax.fori_loop(jnp.maximum(first, 0), jnp.minimum(first + leg.length, layout.batch), take_step, trip)


def _all(flags: jax.Array) -> jax.Array:
    """`flags.all()`, in a form that XLA compiles as one small loop and not as an unrolled tree."""
    return flags[jnp.argmin(flags)]


def _when(condition: jax.Array, function: Callable[[T], T], value: T) -> T:
    """Apply a function if the condition holds. Unlike `lax.cond`, this can still skip it under `vmap`."""
    return lax.while_loop(lambda c: c[0], lambda c: (jnp.zeros_like(c[0]), function(c[1])), (condition, value))[1]
