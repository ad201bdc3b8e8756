"""Euler steps as proposals for a Metropolis test (MALA), which samples the Gibbs law at any step size."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdiff import noise
from jaxdiff._jaxpr.derivatives import refusing_derivative
from jaxdiff._trees import PyTree, select
from jaxdiff.steppers.euler import Coefficients, Diffusion, Euler, Reading
from jaxdiff.steppers.protocol import Walker, all_finite
from jaxdiff.steppers.recall import Recall

_NO_DERIVATIVE = (
    "steps with a Metropolis test have no derivative: it would miss how the parameters change what is accepted, and "
    "can have the wrong sign. Use small steps without the test. To sample inside a function that is differentiated, "
    "build the stepper and its start from jax.lax.stop_gradient(...)."
)


class MetropolisMemory(NamedTuple):
    accepted: jax.Array
    rejected: jax.Array


class Metropolis(Euler):
    can_hasten = False

    def __init__(self, rule: Diffusion, point: PyTree) -> None:
        super().__init__(rule, point)
        self.draws["threshold"] = noise.Draw(noise.EXPONENTIAL, 1)

    def new_memory(self) -> MetropolisMemory:
        return MetropolisMemory(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def new_recall(self) -> Recall:
        return Recall.blank(self.rule.reading_size(self.size), self.dtype)

    def sense(self, x: jax.Array) -> Reading:
        reading = self.evaluate(x).usable()
        return reading._replace(value=jnp.where(jnp.isfinite(reading.value), reading.value, jnp.inf))

    def advance(
        self, walker: Walker, noise: dict[str, jax.Array], coefficients: Coefficients, count: jax.Array
    ) -> Walker:
        before = walker.reading
        move = self.unpinned(self.displacement(before, noise, coefficients))
        target = self.displaced(walker.x, move)
        allowed = all_finite(target) & ~walker.diverged
        if self.box is not None and not self.box.wraps:
            # A test on mirrored end points would be biased.
            allowed &= ~self.box.excludes(target).any()
        x = jnp.where(allowed, self.fold(target), walker.x)
        after = self.sense(x)

        cost = refusing_derivative(_NO_DERIVATIVE, self._cost(move, before, after, coefficients))
        accepted = allowed & (cost <= coefficients.spread**2 * noise["threshold"][0])

        memory = MetropolisMemory(walker.memory.accepted + accepted, walker.memory.rejected + ~accepted)
        lost = jnp.isnan(coefficients.spread) | (~accepted & (before.value == jnp.inf) & (after.value == jnp.inf))
        moved = select(accepted, walker._replace(x=x, reading=after), walker)
        return moved._replace(memory=memory, diverged=walker.diverged | lost)

    def _cost(self, move: jax.Array, before: Any, after: Any, step: Coefficients) -> jax.Array:
        """−spread² · log(acceptance ratio), which has a meaning at T = 0 too. `move` is the one before wrapping."""
        old, new = (1.0, 1.0) if before.mobility is None else (before.mobility, after.mobility)
        # The two proposals' exponents, multiplied out so that their large terms cancel exactly.
        terms = step.rate / 2 * (new * after.gradient**2 - old * before.gradient**2)
        cost = step.rate * (
            2 * (after.value - before.value) + jnp.sum(terms - move * (before.gradient + after.gradient))
        )
        if before.mobility is None:
            return cost
        dimension = jnp.sum(self.unpinned(jnp.ones(self.size, self.dtype)))
        return cost + jnp.sum(move**2) / 2 * (1 / new - 1 / old) + step.spread**2 * dimension / 2 * jnp.log(new / old)
