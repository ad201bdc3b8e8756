"""Steps as a GPU takes them: several in each kernel, with their noise made there too.

A small particle is held as one array for each of its numbers, so that it stays in registers throughout a kernel.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._jaxpr.inspection import instructions
from jaxdiff._jaxpr.opaque import call_opaquely
from jaxdiff._jaxpr.scalars import from_scalars, scalarize, to_scalars
from jaxdiff._trees import PyTree, select
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.leg import Block, Leg, groups_met, quotient, row
from jaxdiff.noise import Draw

_MOST_STEPS = 16  # in one kernel; a power of two, as the spans of the noise are
_MOST_INSTRUCTIONS = 3000  # XLA counts their constants too, and splits a kernel at 10,000
_LARGE_BLOCK = 2**15
_STATIC_TRIPS = 4  # outside a CUDA graph, the host waits for the device at each trip of a loop with a traced bound


class _Shared(NamedTuple):
    """What all particles have in common at one step of a kernel."""

    streams: dict[str, tuple]
    first_particle: jax.Array
    begin: jax.Array
    """The count at the kernel's first step."""
    wanted: tuple[jax.Array, jax.Array]
    """The range of the kernel's steps that belong to the leg."""
    coefficients: Any
    time: jax.Array


class FusedSteps:
    """Moves the `parts` of one block through one leg."""

    def __init__(
        self, layout: Layout, draws: dict[str, Draw], streams: dict, leg: Leg, block: Block, first_particle: jax.Array
    ) -> None:
        self.layout, self.draws, self.leg = layout, draws, leg
        self.streams = {name: tuple(stream) for name, stream in streams.items()}
        self.first_particle = first_particle.astype(jnp.uint32)
        self._split: Callable = lambda particle: particle
        self._join: Callable = lambda parts: parts
        if layout.in_registers:
            like = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), block)
            self._split, self._join = to_scalars, functools.partial(from_scalars, like=like)
        self.parts = jax.vmap(self._split, in_axes=-1)(block)

    def block(self) -> Block:
        return jax.vmap(self._join, out_axes=-1)(self.parts)

    def take(self, move: Callable, condition: jax.Array | bool, is_fallback: bool = False) -> None:
        """Take the leg, if the condition holds, by move(particle, noise, coefficients, time, count)."""
        leg, one = self.leg, functools.partial(self._step, move)
        step = jax.jit(jax.vmap(scalarize(one) if self.layout.in_registers else one, (0, 0, None, None, None)))
        steps = self._steps_per_kernel(step, is_fallback)

        def kernel(_: jax.Array, carry: tuple) -> tuple:
            begin, parts = carry
            skipped, lanes = leg.start - begin, jnp.arange(self.layout.lanes, dtype=jnp.uint32)
            rows = jax.vmap(row, (None, 0))((leg.coefficients, leg.times), jnp.arange(steps, dtype=jnp.int32) - skipped)
            # Computed apart, so that the large kernel has only to load them.
            rows, bounds = lax.optimization_barrier((rows, jnp.stack([begin, skipped, skipped + leg.length])))
            for offset in range(steps):
                shared = _Shared(self.streams, self.first_particle, bounds[0], tuple(bounds[1:]), *row(rows, offset))
                parts = step(parts, lanes, shared, jnp.int32(offset), jnp.int32(steps))
            return begin + steps, parts

        trips = min(_STATIC_TRIPS, -(-self.layout.leg // steps))
        repeats = jnp.where(condition, quotient(groups_met(leg, steps) + trips - 1, trips), 0)
        start = (quotient(leg.start, steps) * steps, self.parts)
        self.parts = lax.fori_loop(0, repeats, lambda _, carry: lax.fori_loop(0, trips, kernel, carry), start)[1]

    def _steps_per_kernel(self, step: Any, is_fallback: bool) -> int:
        leg, zero = self.leg, jnp.int32(0)
        shared = _Shared(self.streams, self.first_particle, zero, (zero, zero), *row((leg.coefficients, leg.times), 0))
        traced = step.trace(self.parts, jax.ShapeDtypeStruct((self.layout.lanes,), jnp.uint32), shared, zero, zero)
        # A long kernel takes seconds to compile, which only a large ensemble's usual path repays.
        sparing = is_fallback or self.layout.lanes < _LARGE_BLOCK
        affordable = (_MOST_INSTRUCTIONS // 2 if sparing else _MOST_INSTRUCTIONS) // instructions(traced)
        # Whole arrays do not fuse from step to step, but two steps share their hashes.
        most = min(_MOST_STEPS if self.layout.in_registers else 2, affordable, self.layout.leg)
        return 2 ** (max(most, 1).bit_length() - 1)

    def _step(
        self, move: Callable, parts: PyTree, lane: jax.Array, shared: _Shared, offset: jax.Array, steps: jax.Array
    ) -> PyTree:
        """One particle's step. `offset` and `steps` are constants to XLA, which then shares each hash between steps."""
        if self.layout.in_registers:
            # Unless they seem to vary, XLA gives each sum of shared numbers a kernel of its own. LLVM sees through it.
            shared = jax.tree.map(lambda n: jnp.where(lane < self.layout.lanes, n, jnp.zeros_like(n)), shared)
        particle, count, noise = self._join(parts), shared.begin + offset, {}
        for name, (source, size) in self.draws.items():
            group = quotient(shared.begin, source.span) + quotient(offset, source.span)
            indices = (shared.first_particle + lane, group, jnp.arange(size, dtype=jnp.uint32))
            packed = call_opaquely(functools.partial(_draw, source), *shared.streams[name], *indices)
            noise[name] = source.pick(packed, jnp.where(steps >= source.span, offset, count))
        moved = move(particle, noise, shared.coefficients, shared.time, count)
        return self._split(select((shared.wanted[0] <= offset) & (offset < shared.wanted[1]), moved, particle))


def _draw(source: Any, first_word: jax.Array, second_word: jax.Array, *indices: jax.Array) -> jax.Array:
    return source.draw((first_word, second_word), *indices)
