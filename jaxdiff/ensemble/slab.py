"""The pure functions of a run: make a slab of particles, advance it and summarise it, and join the slabs.

A slab is a stack of blocks, so its leaves have the axes (block, ..., lane).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdiff import _laws
from jaxdiff._jaxpr.lanes import over_block
from jaxdiff._trees import PyTree
from jaxdiff.ensemble.foreign import kernel_of
from jaxdiff.ensemble.job import Job, Origin, Particle, start_particle
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.leg import Block, Leg, Mover, with_rows
from jaxdiff.ensemble.loop import take_leg
from jaxdiff.ensemble.run import Clock
from jaxdiff.ensemble.steady import replayed
from jaxdiff.observe import Group, Watcher


class Progress(NamedTuple):
    slab: Block
    clock: Clock
    recorded: jax.Array
    times: jax.Array
    summaries: tuple


class Slabs:
    """Built while tracing. `first` is the index of a slab's first particle, and it has room for `share` of them."""

    def __init__(self, job: Job, layout: Layout, point: PyTree, differentiable: bool = False) -> None:
        self.job, self.layout, self.differentiable, self.share = job, layout, differentiable, layout.share
        self.kernel = kernel_of(job.stepper, point)

    def make(self, origin: Origin, first: jax.Array) -> Block:
        """The last particle is repeated as padding."""
        last = jnp.minimum(self.share, self.layout.particles - first) - 1

        def pack(offset: jax.Array) -> Block:
            particle = start_particle(self.job, origin, first + jnp.minimum(offset, last))
            return Block(self.kernel.pack(particle.state)._replace(diverged=particle.diverged), particle.notes)

        offsets = jnp.arange(self.layout.slab_size, dtype=jnp.int32).reshape(self.layout.blocks, self.layout.lanes)
        return jax.vmap(jax.vmap(pack, out_axes=-1))(offsets)

    def advance(self, slab: Block, first: jax.Array, clock: Clock, stops: jax.Array, legs: Any) -> Progress:
        """Take `legs` legs. None goes past the next of the step counts `stops`.

        Each stop adds `layout.records` rows: those of the trail of the leg that ends there, or one for the slab.
        """
        layout, job = self.layout, self.job
        streams = {name: draw.source.stream(job.seed) for name, draw in self.kernel.draws.items()}
        mover = Mover(self.kernel, job.observables, streams)

        def next_leg(_: Any, now: Progress) -> Progress:
            stop, index = stops[now.recorded], now.recorded * layout.records
            leg, clock = self._plan_leg(now.clock, stop)
            slab, trail = take_leg(mover, layout, leg, now.slab, first, self.differentiable)
            if trail:
                times = leg.times[jnp.minimum(np.arange(1, layout.records + 1) * layout.every, leg.length) - 1]
                rows = jax.vmap(summarize, (1, 0))(trail, times)
            else:
                times, rows = clock.time, ()
                if job.observables:
                    rows = replayed(lambda slab: lax.cond(clock.count == stop, summarize, blank, slab, times))(slab)
            records = with_rows((now.times, now.summaries), index, (times, rows))
            return Progress(slab, clock, now.recorded + (clock.count == stop), *records)

        def summarize(slab: Block, time: jax.Array) -> tuple:
            return self.summarize(slab, first, time)

        def blank(*_: Any) -> tuple:
            return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)

        shapes = jax.eval_shape(summarize, slab, clock.time)
        empty = jax.tree.map(lambda leaf: lax.broadcast(leaf, (len(stops) * layout.records,)), (clock.time, blank()))
        return lax.fori_loop(0, legs, next_leg, Progress(slab, clock, jnp.int32(0), *empty))

    def _plan_leg(self, clock: Clock, stop: jax.Array) -> tuple[Leg, Clock]:
        length, offsets = jnp.minimum(stop - clock.count, self.layout.leg), jnp.arange(self.layout.leg, dtype=jnp.int32)
        # Rows past the end repeat the last step, so that no schedule is asked about a step that is not taken.
        counts = clock.count + jnp.clip(offsets, 0, jnp.maximum(length - 1, 0))
        step_size = getattr(self.job.stepper, "step_size", 1.0)
        durations = _laws.evaluate("step_size", step_size, counts).astype(clock.time.dtype)
        elapsed = jnp.cumsum(durations) if callable(step_size) else (offsets + 1) * durations
        later = clock.after(length, jnp.where(length > 0, elapsed[length - 1], 0))
        times = clock.time + (elapsed + clock.lost)
        return Leg(clock.count, length, jax.vmap(self.kernel.coefficients)(self.job.ticks(counts)), times), later

    def summarize(self, slab: Block, first: jax.Array, time: jax.Array) -> tuple:
        """One summary for each observable."""
        job = self.job
        if not job.observables:
            return ()

        def measure(block: Block) -> tuple:
            x = self.kernel.position(block.walker)
            pairs = zip(job.observables, block.notes, strict=True)
            return tuple(note if isinstance(o, Watcher) else o.measure(x, job.stepper) for o, note in pairs)

        rows = _as_rows(
            (lax.map(over_block(measure, self.layout.on_cpu, self.differentiable), slab), slab.walker.diverged)
        )
        values, diverged = jax.tree.map(lambda leaf: leaf[: self.share], rows)
        real = jnp.arange(self.share, dtype=jnp.int32) < self.layout.particles - first
        group = Group(real & ~diverged, time, job.began.time, real)
        return tuple(o.summarize(value, group) for o, value in zip(job.observables, values, strict=True))

    def combine(self, summaries: list[tuple]) -> tuple:
        """The records, from each slab's summaries."""
        stacked = self.stack(summaries)
        return tuple(jax.vmap(o.combine)(parts) for o, parts in zip(self.job.observables, stacked, strict=True))

    def stack(self, summaries: list[tuple]) -> tuple:
        return jax.tree.map(lambda *parts: jnp.stack(parts, axis=1), *summaries)

    def first_record(self, origin: Origin) -> tuple[tuple, tuple]:
        """One slab's summaries at the start, and a record made of them. It serves to find their shapes."""
        summaries = self.summarize(self.make(origin, jnp.int32(0)), jnp.int32(0), self.job.began.time)
        return summaries, self.combine([jax.tree.map(lambda leaf: leaf[None], summaries)] * self.layout.slabs)

    def join(self, slabs: list[Block], count: jax.Array) -> Particle:
        """All the particles, on the first axis and without the padding."""
        rows = _as_rows(jax.tree.map(lambda *parts: jnp.concatenate(parts), *slabs))
        walkers, notes = jax.tree.map(lambda leaf: leaf[: self.layout.particles], rows)
        return Particle(jax.vmap(lambda walker: self.kernel.unpack(walker, count))(walkers), walkers.diverged, notes)


def _as_rows(slab: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: lax.collapse(jnp.moveaxis(leaf, -1, 1), 0, 2), slab)
