"""The Euler-Maruyama step, on which the guard and the Metropolis test build."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdiff import _checks, _jaxprs, noise
from jaxdiff._trees import PyTree, pytree, static
from jaxdiff.steppers.protocol import FlatKernel, Rule, Walker, all_finite, move_or_stop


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

    def kernel(self, point: PyTree, args: tuple | None = None) -> "Euler":
        return self.kernel_type(self, point, self.args if args is None else args)


def potential_at(potential: Callable, position: PyTree, args: tuple) -> jax.Array:
    value = _checks.scalar_result("the potential", _checks.call_traced("the potential", potential, position, *args))
    if jnp.iscomplexobj(value):
        raise TypeError(f"the potential must be real, but it returned {value.dtype}")
    return value


class Euler(FlatKernel):
    """Plain Euler steps. A particle that would become non-finite is stopped."""

    def __init__(self, rule: Diffusion, point: PyTree, args: tuple) -> None:
        super().__init__(rule, point, args)
        self.rule = rule
        self.draws = {"increment": noise.Draw(noise.INCREMENTS[rule.increments], self.size)}
        # Jitted so that the user's function is traced once, however many loops use it.
        self._value = jax.jit(self._potential)
        self.evaluate = jax.jit(self._evaluate)

    def _potential(self, x: jax.Array) -> jax.Array:
        return potential_at(self.rule.potential, self.unravel(x), self.args).astype(self.dtype)

    @functools.cached_property
    def traced_potential(self) -> Any:
        return jax.make_jaxpr(self._value)(self.example)

    @property
    def can_hasten(self) -> bool:  # type: ignore[override]
        return _jaxprs.is_harmless(jax.make_jaxpr(self.evaluate)(self.example))

    def coefficients(self, count: jax.Array) -> Coefficients:
        return jax.tree.map(lambda number: number.astype(self.dtype), self.rule.coefficients(count))

    def _evaluate(self, x: jax.Array) -> Reading:
        return self.survey(jax.value_and_grad(self._value), x)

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

    def coast(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        move = self.displacement(walker.reading, noise, coefficients)
        return walker._replace(x=self.fold(self.displaced(walker.x, move)))

    def hasten(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        return self.read(self.coast(walker, noise, coefficients, count))

    def advance(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        moved = self.coast(walker, noise, coefficients, count)
        return self.read(move_or_stop(walker, moved, all_finite(moved.x)))
