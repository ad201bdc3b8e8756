"""The Euler-Maruyama step, on which the guard and the Metropolis test build."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdiff import _checks, noise
from jaxdiff._jaxpr.derivatives import value_and_gradient
from jaxdiff._jaxpr.frozen import freeze, hoisted
from jaxdiff._jaxpr.indices import check_indices
from jaxdiff._jaxpr.inspection import is_harmless
from jaxdiff._trees import PyTree, pytree, static
from jaxdiff.steppers.protocol import FlatKernel, Rule, Walker, all_finite, move_or_stop

# A random walk that stops once this much more of its last step would cross a boundary stops on it, in the mean.
_OVERSHOOT = 0.46
_LONGEST_NOISE = 4.0  # standard deviations


class Coefficients(NamedTuple):
    """At unit mobility, one step moves a particle by −rate · ∇U + spread · noise."""

    rate: jax.Array
    spread: jax.Array

    def scaled(self, fraction: jax.Array) -> "Coefficients":
        """Those of a shorter step at the same temperature."""
        return Coefficients(self.rate * fraction, self.spread * jnp.sqrt(fraction))


class Reading(NamedTuple):
    gradient: jax.Array
    value: jax.Array | None = None
    mobility: jax.Array | None = None
    mobility_gradient: jax.Array | None = None

    def drift(self, step: Coefficients) -> jax.Array:
        drift = -(step.rate if self.mobility is None else step.rate * self.mobility) * self.gradient
        return drift if self.mobility_gradient is None else drift + step.spread**2 / 2 * self.mobility_gradient

    def spread(self, step: Coefficients) -> jax.Array:
        return step.spread if self.mobility is None else step.spread * jnp.sqrt(self.mobility)

    def usable(self) -> "Reading":
        """With no drift where there is no gradient, so that a particle started on the tip of ‖x‖ lives on."""
        gradient, slope = jax.tree.map(zero_unless_finite, (self.gradient, self.mobility_gradient))
        return self._replace(gradient=gradient, mobility_gradient=slope)


def zero_unless_finite(vector: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(vector), vector, 0)


@pytree
class Diffusion(Rule):
    """A stepper that follows the gradient of a potential and adds noise."""

    potential: Callable
    increments: str = static()
    kernel_type: type["Euler"] = static()

    def coefficients(self, count: jax.Array) -> Coefficients:
        raise NotImplementedError

    def survey(self, value_and_gradient: Callable, unravel: Callable, x: jax.Array) -> Reading:
        """What a step needs to know of the landscape at the flat position x."""
        value, gradient = value_and_gradient(x)
        return Reading(gradient, value)

    @property
    def factor(self) -> jax.Array | None:
        """L, for a mobility with the matrix L Lᵀ. Readings and displacements are then in the coordinates L⁻¹ x."""
        return None

    def reading_size(self, coordinates: int) -> int:
        """The most numbers that `survey` gives."""
        return coordinates + 1

    def kernel(self, point: PyTree) -> "Euler":
        return self.kernel_type(self, point)

    def frozen(self, point: PyTree) -> "Diffusion":
        potential = freeze(lambda x, U, args: potential_at(U, x, args), point, data=(self.potential, self.args))
        check_indices("the potential", potential)
        return dataclasses.replace(self, potential=potential, args=(), **self.frozen_parts(point))

    def frozen_parts(self, point: PyTree) -> dict[str, Any]:
        """The fields, other than the potential, that may hold the user's code."""
        raise NotImplementedError


def potential_at(potential: Callable, position: PyTree, args: tuple) -> jax.Array:
    value = _checks.scalar_result("the potential", _checks.call_traced("the potential", potential, position, *args))
    if jnp.iscomplexobj(value):
        raise TypeError(f"the potential must be real, but it returned {value.dtype}")
    return value


class Euler(FlatKernel):
    """Plain Euler steps. A particle that would become non-finite is stopped."""

    def __init__(self, rule: Diffusion, point: PyTree) -> None:
        super().__init__(rule, point)
        self.rule, self.potential = rule, hoisted(rule.potential)
        self.draws = {"increment": noise.Draw(noise.INCREMENTS[rule.increments], self.size)}
        # Jitted so that the user's function is traced once, however many loops use it.
        self.evaluate = jax.jit(functools.partial(self.reading_of, self.value))

    def value(self, x: jax.Array) -> jax.Array:
        return potential_at(self.potential, self.unravel(x), self.args).astype(self.dtype)

    @property
    def can_hasten(self) -> bool:  # type: ignore[override]
        return is_harmless(jax.make_jaxpr(self.evaluate)(self.example))

    def coefficients(self, count: jax.Array) -> Coefficients:
        return jax.tree.map(lambda number: number.astype(self.dtype), self.rule.coefficients(count))

    def reading_of(self, potential: Callable, x: jax.Array) -> Reading:
        return self.survey(functools.partial(value_and_gradient, potential), x)

    def survey(self, value_and_gradient: Callable, x: jax.Array) -> Reading:
        """The reading at x, from any source of values and gradients."""
        reading = self.rule.survey(value_and_gradient, self.unravel, x)
        gradient, slope = jax.tree.map(self.unpinned, (reading.gradient, reading.mobility_gradient))
        if (factor := self.rule.factor) is not None:
            gradient = jnp.matmul(gradient, factor.astype(self.dtype), precision="highest")
        return reading._replace(gradient=gradient, mobility_gradient=slope)

    def sense(self, x: jax.Array) -> Reading:
        """The part of `evaluate` that this kernel carries from step to step."""
        return self.evaluate(x)._replace(value=None)

    def displacement(self, reading: Reading, noise: dict[str, jax.Array], step: Coefficients) -> jax.Array:
        return reading.drift(step) + reading.spread(step) * noise["increment"].astype(self.dtype)

    def displaced(self, x: jax.Array, move: jax.Array) -> jax.Array:
        """Where a displacement leads, before the domain has its say."""
        factor = self.rule.factor
        return x + (move if factor is None else jnp.matmul(factor.astype(self.dtype), move, precision="highest"))

    def ahead(self, before: Walker, after: Walker, coefficients: Coefficients) -> PyTree:
        reading = self.sense(before.x) if before.reading is None else before.reading
        move, reach = after.x - before.x, _LONGEST_NOISE * reading.spread(coefficients)
        if self.box is not None and self.box.wraps:
            width = self.box.upper - self.box.lower
            move -= jnp.where(abs(move) > width / 2, jnp.sign(move) * width, 0)
        if (factor := self.rule.factor) is not None:
            reach *= jnp.linalg.norm(factor.astype(self.dtype), axis=1)
        # Only noise makes a path stray, so a descent without it reaches no further than it goes.
        return self.unravel(self.fold(after.x + _OVERSHOOT * jnp.clip(move, -reach, reach)))

    def coast(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        move = self.displacement(walker.reading, noise, coefficients)
        return walker._replace(x=self.fold(self.displaced(walker.x, move)))

    def hasten(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        return self.read(self.coast(walker, noise, coefficients, count))

    def advance(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        moved = self.coast(walker, noise, coefficients, count)
        return self.read(move_or_stop(walker, moved, all_finite(moved.x)))
