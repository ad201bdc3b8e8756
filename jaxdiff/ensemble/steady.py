"""A leg as derivatives go through it: in scans, which reverse mode computes again instead of storing."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._jaxpr.lanes import over_block
from jaxdiff._trees import for_all_mapped, nbytes, select
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.leg import Block, Leg, Mover, row
from jaxdiff.steppers.protocol import Walker

_BATCH_BYTES = 2**25  # of the block, over the steps that reverse mode holds at once
_LEAST_BATCH = 8

replayed = functools.partial(jax.checkpoint, prevent_cse=False)


def take_steadily(
    mover: Mover, layout: Layout, leg: Leg, particles: jax.Array, block: Block, was_hasty: jax.Array | None
) -> tuple[Block, Block | None]:
    """The block after the leg, and its trail. The guard is left out if the leg has been taken without it."""
    kernel, each = mover.kernel, functools.partial(over_block, on_cpu=layout.on_cpu, differentiable=True)
    batches = -(-layout.leg // max(_BATCH_BYTES // nbytes(block), _LEAST_BATCH))
    batch = -(-layout.leg // batches)
    spare = max((draw.source.span for draw in kernel.draws.values()), default=1) - 1  # a batch may begin in a group

    def take(rule: Callable) -> tuple[Block, Block | None]:
        def advance(walker: Walker, *inputs: Any) -> Walker:
            # Read afresh, so that no derivative passes through where a refused move had landed; it may be NaN there.
            return rule(kernel.read(walker), *inputs)._replace(reading=None)

        def take_batch(block: Block, offsets: jax.Array) -> tuple:
            begin = leg.start + offsets[0]
            packed = mover.draw(particles, begin, batch + spare)

            def take_step(block: Block, now: tuple) -> tuple:
                offset, (coefficients, time) = now
                count = leg.start + offset
                move = functools.partial(mover.move, advance, coefficients=coefficients, time=time, count=count)
                block = select(offset < leg.length, each(move)(block, mover.pick(packed, begin, count)), block)
                return block, block.snapshot if layout.has_trail else None

            rows = jax.vmap(row, (None, 0))((leg.coefficients, leg.times), offsets)
            return lax.scan(replayed(take_step), block, (offsets, rows))

        offsets = jnp.arange(batches * batch, dtype=jnp.int32).reshape(batches, batch)
        end, path = lax.scan(replayed(take_batch) if batches > 1 else take_batch, block, offsets)
        trail = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[layout.every - 1 : layout.leg : layout.every], path)
        return end, trail

    carefully = replayed(lambda: take(kernel.advance))
    if was_hasty is None:
        return carefully()
    coasting = replayed(lambda: take(kernel.coast))
    return replayed(lambda flag: lax.cond(flag, coasting, carefully))(for_all_mapped(was_hasty))
