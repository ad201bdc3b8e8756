"""Euler steps that refuse a move which would blow up, and go on with a shorter step.

A move Δ with step h is refused when it is unstable, h ⟨Δ∇U, Δ⟩ > 2 |Δ|², and the drift that follows it dwarfs the
noise. Neither test needs units or an origin. So is a move to where the potential is not finite,
and one that throws the particle off a cliff, far out onto flat ground.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdiff._jaxpr.derivatives import without_derivative_if
from jaxdiff._jaxpr.walls import is_polynomial, showing_walls
from jaxdiff._trees import select
from jaxdiff.steppers.euler import Coefficients, Euler, Reading
from jaxdiff.steppers.protocol import Walker, move_or_stop
from jaxdiff.steppers.recall import Recall

_LOUD = 8.0  # a drift of this many standard deviations of the noise dwarfs it
_REGROWTH = math.log(1.1)  # a cut step regrows by 10% per step
_DEEPEST_CUT, MILDEST_CUT = 0.02, 0.5  # after an unstable move
_WALL_CUT = 0.9  # noise alone hits a wall at most half the time, which regrowth makes up for
_WALL_HEIGHT = 30.0  # a rise of this many times the temperature is as good as infinite
HOPELESS = 1e-30  # a particle whose step has been cut to this fraction has diverged
_ROUND_OFF = 64  # a drift within this many units in the last place of x says nothing about stability


class GuardMemory(NamedTuple):
    refused_at: jax.Array
    """The last step that was refused; −1 if none was."""
    cut_to: jax.Array
    """The fraction of the full step that the particle was cut to then."""

    @classmethod
    def fresh(cls, dtype: Any) -> "GuardMemory":
        return cls(jnp.array(-1, jnp.int32), jnp.ones((), dtype))

    @property
    def limited(self) -> jax.Array:
        return self.refused_at >= 0

    def scale(self, count: jax.Array) -> jax.Array:
        """The fraction of the full step in force at a later step."""
        waited = (count - 1 - self.refused_at).astype(self.cut_to.dtype)
        return jnp.minimum(self.cut_to * jnp.exp(jnp.clip(_REGROWTH * waited, 0, 80)), 1)


class Guarded(Euler):
    def new_memory(self) -> GuardMemory:
        return GuardMemory.fresh(self.dtype)

    def new_recall(self) -> Recall:
        return Recall.blank(self.rule.reading_size(self.size), self.dtype)

    def sense(self, x: jax.Array) -> Reading:
        reading = self.evaluate(x)
        return (
            reading._replace(value=None)
            if self._is_polynomial
            else spoiled_unless(jnp.isfinite(reading.value), reading)
        )

    def read(self, walker: Walker) -> Walker:
        walker = super().read(walker)
        # A polynomial is finite everywhere or, with a bad number in its data, nowhere. So one look at it will do.
        return (
            walker._replace(diverged=walker.diverged | ~jnp.isfinite(self.value(walker.x)))
            if self._is_polynomial
            else walker
        )

    @functools.cached_property
    def _is_polynomial(self) -> bool:
        return is_polynomial(self.value, self.example)

    @functools.cached_property
    def _sense_gradient(self) -> Callable[[jax.Array], Reading]:
        """`sense`, for those who do not use its value. That costs extra, unless the gradient shows every wall."""
        potential = showing_walls(self.value, self.example)
        return self.sense if potential is None else functools.partial(self.reading_of, potential)

    def advance(
        self, walker: Walker, noise: dict[str, jax.Array], coefficients: Coefficients, count: jax.Array
    ) -> Walker:
        scale = walker.memory.scale(count)
        step = coefficients.scaled(scale)
        move = self.displacement(walker.reading.usable(), noise, step)
        target = self.displaced(walker.x, move)
        x = self.fold(jnp.where(jnp.isfinite(target), target, walker.x))
        proposed = walker._replace(x=x, reading=self.sense(x))

        if self.box is not None and not self.box.wraps:
            move = self.fold(target) - walker.x  # whereas across a periodic face it is the move before wrapping
        ends = (walker.reading, proposed.reading)
        refused, cut, lost, _ = judge(*lax.stop_gradient((x, self.unpinned(move), *ends, step)))
        if proposed.reading.value is not None:
            refused &= ~_lacks_only_gradient(*ends, step)
            lost |= proposed.reading.value == -jnp.inf
        held = walker._replace(memory=GuardMemory(count, scale * cut))
        lost |= refused & (held.memory.cut_to < HOPELESS)
        end = move_or_stop(walker, select(refused, held, proposed), ~lost)
        # Whether and how far a step is cut depends on the parameters, in jumps that a derivative cannot see.
        return end._replace(x=without_derivative_if(refused, end.x, target))

    def hasten(
        self, walker: Walker, noise: dict[str, jax.Array], coefficients: Coefficients, count: jax.Array
    ) -> Walker:
        moved = self.coast(walker, noise, coefficients, count)
        # A quiet drift throws no particle, so the value is not kept up to date.
        reading = self._sense_gradient(moved.x)._replace(value=walker.reading.value)
        return moved._replace(reading=spoiled_unless(_is_quiet(reading, coefficients), reading))

    def is_calm(self, walker: Walker, coefficients: Coefficients, count: jax.Array) -> jax.Array:
        return ~walker.diverged & _is_quiet(walker.reading, coefficients).all() & (walker.memory.scale(count) == 1)


def spoiled_unless(condition: jax.Array, reading: Reading) -> Reading:
    return reading._replace(gradient=jnp.where(condition, reading.gradient, jnp.nan))


def _lacks_only_gradient(before: Reading, after: Reading, step: Coefficients) -> jax.Array:
    """Whether a move ends where particles belong, but the gradient is NaN. To turn them back would bend their law."""
    assert before.value is not None
    assert after.value is not None
    is_low = jnp.isfinite(after.value) & (2 * step.rate * (after.value - before.value) <= _WALL_HEIGHT * step.spread**2)
    return is_low & jnp.isnan(after.gradient).any()


def _is_quiet(reading: Reading, step: Coefficients, slack: jax.Array | float = 0.0) -> jax.Array:
    """For each coordinate, whether the drift is no match for the noise. False for NaN."""
    return abs(reading.drift(step)) <= _LOUD * reading.spread(step) + slack


class Verdict(NamedTuple):
    refused: jax.Array
    cut: jax.Array
    """The factor on the step, if the move is refused."""
    lost: jax.Array
    """Whether no shorter step can help."""
    stable: jax.Array
    """Whether the move passed the test of stability, however loud the drift."""


def judge(x: jax.Array, move: jax.Array, before: Reading, after: Reading, step: Coefficients) -> Verdict:
    """Judge a move that ended at x by the readings at its two ends."""
    # In units of the noise, so that the squares stay in range.
    per_unit = 1 / jnp.where(step.spread > 0, step.spread, 1)
    change, span = per_unit * (before.usable().drift(step) - after.drift(step)), per_unit * move
    bend, length = jnp.sum(change * span), jnp.sum(span * span)
    quiet = _is_quiet(after, step, _ROUND_OFF * jnp.finfo(x.dtype).eps * abs(x))
    # One reduction for two questions: 1 if the drift is loud, 2 if it has no finite value at either end.
    defined = jnp.isfinite(before.gradient) | jnp.isfinite(after.gradient)
    alarm = jnp.max(jnp.where(quiet, 0.0, jnp.where(defined, 1.0, 2.0)))
    stable = (bend <= 2 * length) & (bend < jnp.inf)
    refused = (alarm > 0) & ~stable & (length != 0)

    # bend / |change|² is 1 / (h λ) for the stiffest direction that the move has a share in.
    safe = bend / jnp.sum(change * change)
    cut = jnp.where(safe > _DEEPEST_CUT, jnp.minimum(safe, MILDEST_CUT), _DEEPEST_CUT)
    cut = jnp.where(jnp.isnan(bend), _WALL_CUT, cut)
    thrown = _is_thrown(move, before, after, step)
    lost = jnp.isnan(length) | ((alarm > 1) & (length != 0))
    return Verdict(refused | thrown, jnp.where(thrown, _DEEPEST_CUT, cut), lost, stable)


def _is_thrown(move: jax.Array, before: Reading, after: Reading, step: Coefficients) -> jax.Array | bool:
    """To the gradients, a throw from a cliff looks like a perfect step in a bowl. But the potential falls far less."""
    if before.value is None or after.value is None:
        return False
    promised, remaining = (-jnp.sum(reading.gradient * move) for reading in (before, after))
    loud = step.rate * promised > (_LOUD * step.spread) ** 2
    clear = promised > _ROUND_OFF * jnp.finfo(move.dtype).eps * abs(before.value)
    fall = before.value - after.value
    # In a bowl the fall would be half of what the first slope promised.
    onto_flat = (abs(remaining) < promised / 10) & (fall < promised / 20)
    onto_higher_cliff = (before.value != 0) & (-fall > jnp.maximum(10 * abs(before.value), promised / 100))
    return loud & clear & (onto_flat | onto_higher_cliff)
