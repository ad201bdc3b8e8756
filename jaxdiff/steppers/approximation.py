"""Stochastic approximation: steppers that measure, with noise, what they cannot differentiate."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxdiff import _checks, _laws, gains
from jaxdiff._jaxpr.frozen import freeze, hoisted
from jaxdiff._jaxpr.indices import check_indices
from jaxdiff._laws import Law
from jaxdiff._trees import PyTree, Scalar, as_float, pytree, select, static
from jaxdiff.domains import Domain
from jaxdiff.noise import GAUSSIAN, SIGNS, STEP_KEYS, Draw, Keys
from jaxdiff.steppers.gradient import fixed_step
from jaxdiff.steppers.guard import GuardMemory
from jaxdiff.steppers.protocol import FlatKernel, Rule, Walker, all_finite, check_args, check_domain, move_or_stop


class Coefficients(NamedTuple):
    rate: jax.Array
    width: jax.Array


@pytree
class Approximation(Rule):
    step_size: Scalar
    measure: Callable
    gain: gains.Gain
    width: Law
    added_noise: Scalar | None
    max_move: Scalar | None
    kernel_type: type["Measuring"] = static()
    units: Any = None
    """The length, for each flat coordinate, in which slopes, widths and moves are counted; None for 1."""

    def kernel(self, point: PyTree) -> "Measuring":
        return self.kernel_type(self, point)

    def frozen(self, point: PyTree) -> "Approximation":
        def call(x: PyTree, key: jax.Array, measure: Callable, args: tuple) -> PyTree:
            return self.kernel_type.checked(_checks.call_traced("measure", measure, x, key, *args), x)

        check_signature(self.measure, self.args)
        measure = freeze(call, point, Keys.shape(), data=(self.measure, self.args))
        check_indices("measure", measure)
        laws = {name: _laws.frozen(name, getattr(self, name), float) for name in ("gain", "width")}
        return dataclasses.replace(self, measure=measure, args=(), **laws)


class Measuring(FlatKernel):
    """x += rate · an estimate of the downhill direction, made from measurements at some probes."""

    probes: int
    """Measurements in each step."""
    terms: int
    """Independent noisy numbers in an estimate."""

    def __init__(self, rule: Approximation, point: PyTree) -> None:
        super().__init__(rule, point)
        self.rule, self.function = rule, hoisted(rule.measure)
        self.units = 1.0 if rule.units is None else jnp.asarray(rule.units, self.dtype)
        self.probes, self.terms = self.counts()
        self.draws = {"keys": Draw(STEP_KEYS, 2 * self.probes)}
        if rule.added_noise is not None:
            self.draws["added"] = Draw(GAUSSIAN, self.terms)

    def counts(self) -> tuple[int, int]:
        raise NotImplementedError

    def estimate(self, x: jax.Array, noise: dict[str, jax.Array], width: jax.Array) -> jax.Array:
        raise NotImplementedError

    @staticmethod
    def checked(result: Any, x: PyTree) -> PyTree:
        """What was measured at x."""
        return _checks.scalar_result("measure", result)

    def flat(self, result: PyTree) -> jax.Array:
        return result

    def measure(self, x: jax.Array, key: jax.Array) -> jax.Array:
        point = self.unravel(self.fold(x))
        result = _checks.call_traced("measure", self.function, point, key, *self.args)
        return self.flat(self.checked(result, point)).astype(self.dtype)

    def keys(self, noise: dict[str, jax.Array]) -> jax.Array:
        return Keys.wrap(noise["keys"].reshape(self.probes, 2))

    def added(self, noise: dict[str, jax.Array]) -> Any:
        strength = self.rule.added_noise
        return 0.0 if strength is None else (strength * noise["added"]).astype(self.dtype)

    def new_memory(self) -> GuardMemory | None:
        return None if self.rule.max_move is None else GuardMemory.fresh(self.dtype)

    def coefficients(self, count: jax.Array) -> Coefficients:
        rule = self.rule
        time = as_float(count) * rule.step_size
        numbers = rule.gain(time) * rule.step_size, _laws.evaluate("width", rule.width, time)
        return Coefficients(*(number.astype(self.dtype) for number in numbers))

    def advance(
        self, walker: Walker, noise: dict[str, jax.Array], coefficients: Coefficients, count: jax.Array
    ) -> Walker:
        move, memory = coefficients.rate * self.estimate(walker.x, noise, coefficients.width), walker.memory
        if self.rule.max_move is not None:
            longest = jnp.max(abs(move))
            cut = (self.rule.max_move / jnp.maximum(longest, self.rule.max_move)).astype(self.dtype)
            move, memory = cut * move, select(longest > self.rule.max_move, GuardMemory(count, cut), memory)
        x = self.fold(walker.x + self.units * move)
        return move_or_stop(walker, walker._replace(x=x, memory=memory), all_finite(x))


class RobbinsMonro(Measuring):
    def counts(self) -> tuple[int, int]:
        return 1, self.size

    @staticmethod
    def checked(result: Any, x: PyTree) -> PyTree:
        if isinstance(result, list | tuple) and jax.tree_util.all_leaves([x]):
            result = jnp.asarray(result)
        if _outline(x) != _outline(result):
            raise ValueError(
                f"measure must return a field shaped like x, {jax.tree.map(np.shape, x)}, but it returned "
                f"{jax.tree.map(np.shape, result)}; to minimise a measured value use jd.spsa or jd.kiefer_wolfowitz"
            )
        return result

    def flat(self, result: PyTree) -> jax.Array:
        return self.units * ravel_pytree(result)[0]

    def estimate(self, x: jax.Array, noise: dict[str, jax.Array], width: jax.Array) -> jax.Array:
        return self.measure(x, self.keys(noise)[0]) + self.added(noise)


class Differencing(Measuring):
    """Central differences of a measured value."""

    def span(self, x: jax.Array, width: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each coordinate's centre and half-width. At a wall both probes move in, which keeps the noise the same."""
        half = self.unpinned(jnp.full_like(x, width) * self.units)
        if self.box is None or self.box.wraps:
            return x, half
        half = jnp.minimum(half, (self.box.upper - self.box.lower) / 2)
        return jnp.clip(x, self.box.lower + half, self.box.upper - half), half

    def rise(self, ahead: jax.Array, behind: jax.Array, keys: jax.Array) -> jax.Array:
        return self.measure(ahead, keys[0]) - self.measure(behind, keys[1])

    def downhill(self, rise: jax.Array, noise: dict[str, jax.Array], centre: jax.Array, half: jax.Array) -> jax.Array:
        """Over the probes' distance as rounded. If that is nothing, the slope is not finite and the particle stops."""
        distance = jnp.where(half == 0, 1, ((centre + half) - (centre - half)) / self.units)
        return self.unpinned(-(rise + 2**0.5 * self.added(noise)) / distance)  # the noise of two measurements


class KieferWolfowitz(Differencing):
    def counts(self) -> tuple[int, int]:
        return 2 * self.size, self.size

    def estimate(self, x: jax.Array, noise: dict[str, jax.Array], width: jax.Array) -> jax.Array:
        centre, half = self.span(x, width)

        def rise_along(probe: tuple[jax.Array, jax.Array]) -> jax.Array:
            along, keys = jnp.arange(self.size) == probe[0], probe[1]
            return self.rise(jnp.where(along, centre + half, x), jnp.where(along, centre - half, x), keys)

        probes = jnp.arange(self.size), self.keys(noise).reshape(self.size, 2)
        # All at once would take memory in the square of the dimension.
        rises = jax.vmap(rise_along)(probes) if self.size <= 64 else lax.map(rise_along, probes, batch_size=8)
        return self.downhill(rises, noise, centre, half)


class Spsa(Differencing):
    def __init__(self, rule: Approximation, point: PyTree) -> None:
        super().__init__(rule, point)
        self.draws["signs"] = Draw(SIGNS, self.size)

    def counts(self) -> tuple[int, int]:
        return 2, 1

    def estimate(self, x: jax.Array, noise: dict[str, jax.Array], width: jax.Array) -> jax.Array:
        centre, half = self.span(x, width)
        half = half * noise["signs"].astype(self.dtype)
        return self.downhill(self.rise(centre + half, centre - half, self.keys(noise)), noise, centre, half)


def robbins_monro(
    measure: Callable,
    step_size: Scalar,
    gain: Law,
    *,
    args: tuple = (),
    domain: Domain | None = None,
    added_noise: Scalar | None = None,
    max_move: Scalar | None = None,
) -> Approximation:
    """x += gain(t) · step_size · measure(x, key): finds a stable root of a field R that is measured with noise.

    If R = −∇U and measurements have the standard deviation σ, the gain
    `self_annealing(gamma, c1, noise_scale=σ · √step_size)` reaches U's global minima. `calibrate` sets this up.

    Args:
        measure: `measure(x, key, *args)`, shaped like x.
        step_size: a number; t = count × step_size.
        gain: a number or a function of time.
        added_noise: the standard deviation of Gaussian noise to add to each measurement.
        max_move: a move that changes some coordinate by more than this is shortened, and counted as limited.
    """
    return approximation(RobbinsMonro, measure, step_size, gain, 1.0, args, domain, added_noise, max_move)


def kiefer_wolfowitz(
    measure: Callable,
    step_size: Scalar,
    gain: Law,
    width: Law,
    *,
    args: tuple = (),
    domain: Domain | None = None,
    added_noise: Scalar | None = None,
    max_move: Scalar | None = None,
) -> Approximation:
    """Descends a value that is measured with noise, by central differences at ± width(t) along each coordinate.

    A step takes two measurements for each coordinate, all inside the domain. With the width from
    `gains.annealing_width` it reaches the global minima. The rest is as in `robbins_monro`.
    """
    return approximation(KieferWolfowitz, measure, step_size, gain, width, args, domain, added_noise, max_move)


def spsa(
    measure: Callable,
    step_size: Scalar,
    gain: Law,
    width: Law,
    *,
    args: tuple = (),
    domain: Domain | None = None,
    added_noise: Scalar | None = None,
    max_move: Scalar | None = None,
) -> Approximation:
    """`kiefer_wolfowitz` with two measurements a step in any dimension: all coordinates are probed at once.

    Each gets a random sign. Measurement noise has the same effect, so the same gains and widths apply.
    """
    return approximation(Spsa, measure, step_size, gain, width, args, domain, added_noise, max_move)


def approximation(
    kernel_type: type[Measuring],
    measure: Callable,
    step_size: Scalar,
    gain: Law,
    width: Law,
    args: tuple,
    domain: Domain | None,
    added_noise: Scalar | None,
    max_move: Scalar | None,
) -> Approximation:
    measure = _checks.function("measure", measure)
    check_signature(measure, check_args(args), complete=False)
    return Approximation(
        step_size=fixed_step(step_size),
        args=check_args(args),
        domain=check_domain(domain),
        measure=measure,
        gain=gains.as_gain(gain),
        width=_laws.time_function("width", width, above=0),
        added_noise=None if added_noise is None else _checks.number("added_noise", added_noise, at_least=0),
        max_move=None if max_move is None else _checks.number("max_move", max_move, above=0),
        kernel_type=kernel_type,
    )


def _outline(tree: PyTree) -> tuple:
    """The structure and the shapes, in which (1,) counts as a scalar."""
    return jax.tree.structure(tree), [np.shape(leaf) if np.size(leaf) > 1 else () for leaf in jax.tree.leaves(tree)]


def check_signature(measure: Callable, args: tuple, complete: bool = True) -> None:
    """Until `complete`, more arguments may come as a minibatch."""
    signature = inspect.signature(measure)
    try:
        (signature.bind if complete else signature.bind_partial)("x", "key", *args)
    except TypeError:
        raise TypeError(
            f"measure is called as measure(x, key, *args) with {len(args)} args, but its signature is {signature}"
        ) from None
