"""The steppers that follow a gradient under noise of the same strength everywhere."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks, _laws, gains, noise
from jaxdiff._laws import Law, evaluate
from jaxdiff._trees import PyTree, Scalar, as_float, pytree
from jaxdiff.domains import Domain
from jaxdiff.steppers.euler import Coefficients, Diffusion, Euler
from jaxdiff.steppers.guard import Guarded
from jaxdiff.steppers.metropolis import Metropolis
from jaxdiff.steppers.protocol import check_args, check_domain


@pytree
class Langevin(Diffusion):
    temperature: Law

    def coefficients(self, count: jax.Array) -> Coefficients:
        rate = _never_below_zero("step_size", self.step_size, count)
        temperature = _never_below_zero("temperature", self.temperature, count)
        # Two roots, so that the derivative in the step size is finite at zero temperature.
        return Coefficients(rate, _root(2 * rate, self.step_size) * _root(temperature, self.temperature))

    def frozen_parts(self, point: PyTree) -> dict[str, Any]:
        return {name: _laws.frozen(name, getattr(self, name), np.int32) for name in ("step_size", "temperature")}


def _root(value: jax.Array, source: Law) -> jax.Array:
    """Where a schedule has run down to zero, its parameters no longer matter, and the root has no slope in them."""
    return jnp.where(value == 0, 0, jnp.sqrt(jnp.where(value == 0, 1, value))) if callable(source) else jnp.sqrt(value)


def _never_below_zero(name: str, schedule: Law, count: jax.Array) -> jax.Array:
    """A schedule that ends at zero can round to just below it. One that is truly negative stays so, and is noticed."""
    value = evaluate(name, schedule, count)
    if not callable(schedule):
        return value
    round_off = 1e-6 * jnp.maximum(evaluate(name, schedule, jnp.zeros_like(count)), 1)
    return jnp.where((value < 0) & (value > -round_off), 0, value)


@pytree
class GainDiffusion(Diffusion):
    step_size: Scalar
    gain: gains.Gain
    noise_scale: Law

    def coefficients(self, count: jax.Array) -> Coefficients:
        time = as_float(count) * self.step_size
        gain = self.gain(time)
        spread = gain * abs(evaluate("noise_scale", self.noise_scale, time)) * jnp.sqrt(self.step_size)
        return Coefficients(gain * self.step_size, spread)

    def frozen_parts(self, point: PyTree) -> dict[str, Any]:
        return {name: _laws.frozen(name, getattr(self, name), float) for name in ("gain", "noise_scale")}


def langevin(
    U: Callable,
    step_size: Law,
    temperature: Law,
    *,
    metropolis: bool = False,
    args: tuple = (),
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool = True,
) -> Langevin:
    """Overdamped Langevin dynamics, dx = −∇U dt + √(2T) dB, by Euler-Maruyama steps of weak order 1.

    Args:
        U: `U(x, *args)`, the potential of one particle.
        step_size: a number or a schedule.
        temperature: T in the Gibbs law exp(−U/T); a number or a schedule.
        metropolis: add a Metropolis test (MALA), which makes that law exact at any step size and replaces the guard.
        args: data for U. New data of the same shape does not recompile.
        domain: `periodic(...)` or `reflecting(...)`.
        increments: "gaussian", or "rademacher" for random signs, which are cheaper and of the same weak order.
        guard: limit steps that would blow up. False gives plain Euler throughout.

    >>> stepper = langevin(lambda x: x**2 / 2, step_size=0.5, temperature=0.0)
    >>> float(stepper.step(jax.random.key(0), stepper.init(1.0)).position)
    0.5
    """
    shared = diffusion_fields(U, args, domain, increments, guard, metropolis)
    return Langevin(
        step_size=_laws.schedule("step_size", step_size, above=0),
        temperature=_laws.schedule("temperature", temperature, at_least=0),
        **shared,
    )


def gain_diffusion(
    U: Callable,
    step_size: Scalar,
    gain: Law,
    noise_scale: Law = 1.0,
    *,
    args: tuple = (),
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool = True,
) -> GainDiffusion:
    """dx = gain(t) (−∇U dt + noise_scale(t) dB) at t = count × step_size, by Euler-Maruyama steps.

    `gain` and `noise_scale` are numbers or functions of time; see `jd.gains`. The rest is as in `langevin`.
    """
    return GainDiffusion(
        step_size=fixed_step(step_size),
        gain=gains.as_gain(gain),
        noise_scale=_laws.time_function("noise_scale", noise_scale, at_least=0),
        **diffusion_fields(U, args, domain, increments, guard),
    )


def simulated_annealing(
    U: Callable,
    step_size: Scalar,
    gamma: Scalar,
    c1: Scalar,
    *,
    args: tuple = (),
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool = True,
) -> GainDiffusion:
    """Langevin dynamics under logarithmic cooling, T = gamma² / (2 log(t + c1)) at t = count × step_size.

    It converges in probability to the global minima if gamma² exceeds twice the depth of the deepest other well.
    The rest is as in `langevin`.
    """
    cooling = gains.annealing_noise(1.0, gamma, c1)
    return gain_diffusion(U, step_size, 1.0, cooling, args=args, domain=domain, increments=increments, guard=guard)


def fixed_step(step_size: Any) -> Scalar:
    if callable(step_size):
        raise TypeError(
            "step_size must be a number here, since time is count × step_size; vary the gain instead, or give the "
            "schedule to jd.langevin"
        )
    return _checks.number("step_size", step_size, above=0)


def diffusion_fields(
    U: Callable, args: tuple, domain: Domain | None, increments: str, guard: bool, metropolis: bool = False
) -> dict[str, Any]:
    """Check the arguments that all gradient steppers share."""
    _checks.choice("increments", increments, noise.INCREMENTS)
    guard, metropolis = _checks.flag("guard", guard), _checks.flag("metropolis", metropolis)
    if metropolis and increments != "gaussian":
        raise ValueError(f'a Metropolis test needs increments="gaussian", got {increments!r}')
    return {
        "potential": _checks.function("U", U),
        "args": check_args(args),
        "domain": check_domain(domain),
        "increments": increments,
        "kernel_type": Metropolis if metropolis else Guarded if guard else Euler,
    }
