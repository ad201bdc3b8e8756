"""Gains α(t) for the diffusion dx = α(t) (−∇U dt + β(t) dB), after Feng, Georgii and Brown.

On the clock s(t) = ∫₀ᵗ α this is Langevin dynamics at temperature α β² / 2. It settles on the global minima if
that temperature is γ² / (2 log(s + c1)) with γ large enough.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.ode import odeint
from jax.typing import ArrayLike

from jaxdiff import _checks, _laws, _quadrature
from jaxdiff._checks import number
from jaxdiff._laws import Law, TimeFunction
from jaxdiff._settings import own_settings
from jaxdiff._trees import Scalar, as_float, is_traced, pytree

__all__ = [
    "Gain",
    "accelerated",
    "annealing_noise",
    "annealing_width",
    "as_gain",
    "constant",
    "power_law",
    "self_annealing",
    "solve",
]


class Gain(TimeFunction):
    """A positive function of time that knows its integral. Subclasses with closed forms override the numerics."""

    def __call__(self, t: ArrayLike) -> jax.Array:
        """α(t), at one time or an array of them."""
        raise NotImplementedError

    @own_settings()
    def integral(self, t: ArrayLike) -> jax.Array:
        """The clock s(t) = ∫₀ᵗ α, which may jump or oscillate."""
        return _quadrature.of_any(self, as_float(t))

    @own_settings()
    def time_at(self, s: ArrayLike) -> jax.Array:
        """The time at which the clock reads s; inf if it never does."""
        s = as_float(s)

        def time(place: jax.Array) -> jax.Array:
            """From e⁻⁸⁰ to e⁸⁰, spread so that the first tries are at ordinary times, whose integrals are cheap."""
            return jnp.where(s > 0, jnp.exp(jnp.sinh(math.asinh(80) * place)), 0)

        def halve(place: jax.Array, width: jax.Array) -> tuple[jax.Array, None]:
            return jnp.where(self.integral(time(place)) < s, place + width, place - width), None

        rounds = min(jnp.finfo(s.dtype).nmant + 1, 36)
        t = lax.stop_gradient(
            time(lax.scan(halve, jnp.zeros_like(s), 0.5 ** jnp.arange(1, rounds + 1, dtype=s.dtype))[0])
        )
        # One Newton step gives the last digits and the derivative. At a jump it could go far, so it is held back.
        gain, doubt = self(t), 1000 * 0.5**rounds * t
        step = (s - self.integral(t)) / jnp.where(gain > 0, gain, jnp.inf)
        held = lax.stop_gradient(step)
        return jnp.where(t > math.exp(79), jnp.inf, t + jnp.clip(held, -doubt, doubt) + (step - held))

    def with_methods(self, change: Callable) -> "Gain":
        value = change(self.__call__)
        return UserGain(value) if type(self).integral is Gain.integral else _Integrated(value, change(self.integral))


@pytree
class Constant(Gain):
    value: Scalar

    @own_settings()
    def __call__(self, t: ArrayLike) -> jax.Array:
        return self.value * jnp.ones_like(as_float(t))

    @own_settings()
    def integral(self, t: ArrayLike) -> jax.Array:
        return self.value * as_float(t)

    @own_settings()
    def time_at(self, s: ArrayLike) -> jax.Array:
        return as_float(s) / self.value


@pytree
class PowerLaw(Gain):
    scale: Scalar
    exponent: Scalar
    offset: Scalar

    @own_settings()
    def __call__(self, t: ArrayLike) -> jax.Array:
        return self.scale * (as_float(t) + self.offset) ** -self.exponent

    @own_settings()
    def integral(self, t: ArrayLike) -> jax.Array:
        v = jnp.log1p(as_float(t) / self.offset)
        return self(0.0) * self.offset * v * _over_argument(jnp.expm1, (1 - self.exponent) * v, slope=0.5)

    @own_settings()
    def time_at(self, s: ArrayLike) -> jax.Array:
        u = as_float(s) / (self(0.0) * self.offset)
        bend = jnp.maximum((1 - self.exponent) * u, -1)  # at −1 a summable gain has run out
        return self.offset * jnp.expm1(u * _over_argument(jnp.log1p, bend, slope=-0.5))


def _over_argument(function: Callable, x: jax.Array, slope: float) -> jax.Array:
    """function(x) / x, continued through x = 0."""
    small = abs(x) < 1e-8
    safe = jnp.where(small, 1, x)
    return jnp.where(small, 1 + slope * x, function(safe) / safe)


@pytree
class SelfAnnealing(Gain):
    """Written in v = log(1 + s / c1), which keeps its digits where the Lambert form has a branch point (c1 → 1)."""

    gamma: Scalar
    c1: Scalar
    noise_scale: Scalar

    @own_settings()
    def __call__(self, t: ArrayLike) -> jax.Array:
        return self._strength / (jnp.log(self.c1) + self._log_clock(t))

    @own_settings()
    def integral(self, t: ArrayLike) -> jax.Array:
        return self.c1 * jnp.expm1(self._log_clock(t))

    @own_settings()
    def time_at(self, s: ArrayLike) -> jax.Array:
        return self.c1 / self._strength * self._scaled_time(jnp.log1p(as_float(s) / self.c1))

    @own_settings()
    def bounds(self, t: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """The paper's lower and upper bounds (2.28) on the gain."""
        start = self._strength / jnp.log(self.c1)
        decay = start / self._strength * jnp.log1p(start * as_float(t) / self.c1)
        return start / (1 + decay), start / jnp.sqrt(1 + 2 * decay)

    @property
    def _strength(self) -> Scalar:
        return (self.gamma / self.noise_scale) ** 2

    def _scaled_time(self, v: jax.Array) -> jax.Array:
        """∫₀ᵛ (log c1 + y) eʸ dy, which is t γ² / c1."""
        series = v**2 * jnp.polyval(jnp.array([(n - 1) / math.factorial(n) for n in range(12, 1, -1)], v.dtype), v)
        return jnp.log(self.c1) * jnp.expm1(v) + jnp.where(v < 0.25, series, (v - 1) * jnp.exp(v) + 1)

    def _log_clock(self, t: ArrayLike) -> jax.Array:
        """Invert `_scaled_time` by Newton's method, which is how Lambert's W is evaluated too."""
        goal, start = as_float(t) * self._strength / self.c1, jnp.log(self.c1)
        below = jnp.log1p(2 * goal / (start + jnp.sqrt(start**2 + 2 * goal)))
        guess = jnp.log1p(goal / (start + below / 2))

        def newton(v: jax.Array, _: None) -> tuple[jax.Array, None]:
            return v - (self._scaled_time(v) - goal) * jnp.exp(-v) / (start + v), None

        return lax.scan(newton, guess, length=8 if guess.dtype == jnp.float64 else 7)[0]


@pytree
class Accelerated(Gain):
    c1: Scalar

    @own_settings()
    def __call__(self, t: ArrayLike) -> jax.Array:
        return jnp.log(jnp.log(as_float(t) + self.c1) + self.c1)

    @own_settings()
    def integral(self, t: ArrayLike) -> jax.Array:
        return _quadrature.of_smooth(self, as_float(t))


@pytree
class UserGain(Gain):
    function: Callable

    @own_settings()
    def __call__(self, t: ArrayLike) -> jax.Array:
        value = _laws.evaluate("gain", self.function, as_float(t))
        # A negative gain would climb without a word; as NaN it is noticed. One that ends at zero may round below it.
        return jnp.where(value < -1e-6, jnp.nan, value)


@pytree
class _Integrated(UserGain):
    clock: Callable

    def integral(self, t: ArrayLike) -> jax.Array:
        return _laws.evaluate("gain", self.clock, as_float(t))


@pytree
class AnnealingNoise(TimeFunction):
    gain: Gain
    gamma: Scalar
    c1: Scalar

    @own_settings()
    def __call__(self, t: ArrayLike) -> jax.Array:
        return self.gamma * lax.rsqrt(self.gain(t) * jnp.log(self.gain.integral(t) + self.c1))


@pytree
class AnnealingWidth(TimeFunction):
    noise: AnnealingNoise
    noise_scale: Scalar

    @own_settings()
    def __call__(self, t: ArrayLike) -> jax.Array:
        return self.noise_scale / (math.sqrt(2) * self.noise(t))


def constant(value: Scalar) -> Constant:
    """α = value."""
    return Constant(number("value", value, above=0))


def power_law(scale: Scalar, exponent: Scalar, offset: Scalar = 1.0) -> PowerLaw:
    """α = scale (t + offset)^−exponent. The classical gain, exponent 1, can leave particles in a local minimum."""
    return PowerLaw(number("scale", scale, above=0), number("exponent", exponent), number("offset", offset, above=0))


def self_annealing(gamma: Scalar, c1: Scalar, noise_scale: Scalar = 1.0) -> SelfAnnealing:
    """Theorem 2's gain, α = (γ / noise_scale)² / log(s + c1): it anneals under noise of constant strength.

    It is evaluated in closed form, so it needs no running sum and resumes at any time.

    >>> round(float(self_annealing(gamma=2.0, c1=10.0)(1000.0)), 4)
    0.6081
    """
    return SelfAnnealing(*_annealing_numbers(gamma, c1), number("noise_scale", noise_scale, above=0))


def accelerated(c1: Scalar) -> Accelerated:
    """Corollary 1's gain, α = log(log(t + c1) + c1), whose clock outruns real time. Use with `annealing_noise`."""
    return Accelerated(number("c1", c1, above=1))


def as_gain(gain: Law) -> Gain:
    """Any number or function of time as a gain, with a numerical integral where it has none of its own."""
    gain = _laws.time_function("gain", gain, above=0)
    if isinstance(gain, Gain):
        return gain
    return UserGain(gain) if callable(gain) else Constant(gain)


def annealing_noise(gain: Law, gamma: Scalar, c1: Scalar) -> AnnealingNoise:
    """Theorem 1's noise, β = γ / √(α log(s + c1)), with which any gain of infinite integral anneals."""
    return AnnealingNoise(as_gain(gain), *_annealing_numbers(gamma, c1))


def annealing_width(gain: Law, gamma: Scalar, c1: Scalar, noise_scale: Scalar = 1.0) -> AnnealingWidth:
    """Theorem 3's Kiefer-Wolfowitz probe width, c = noise_scale √(α log(s + c1) / 2) / γ.

    Measurements of standard deviation σ, taken once per step h, have noise_scale = σ √h.
    """
    return AnnealingWidth(annealing_noise(gain, gamma, c1), number("noise_scale", noise_scale, above=0))


@own_settings()
def solve(noise_law: Callable[[jax.Array], ArrayLike], times: Any) -> tuple[jax.Array, jax.Array]:
    """The gain that turns constant noise into the noise law σ(s), and its integral, at the given times.

    Integrates ds/dt = σ(s)² from s(0) = 0 as a `lax.scan` over the times, with adaptive Runge-Kutta steps between
    them. σ(s) = γ / √log(s + c1) gives `self_annealing`.

    >>> gain, clock = solve(lambda s: 2 / jnp.sqrt(jnp.log(s + 10)), [0, 1000])
    >>> round(float(gain[1]), 4)
    0.6081
    """
    noise_law = _checks.function("noise_law", noise_law)
    times = as_float(jnp.asarray(times))
    if not is_traced(times) and not np.all(np.isfinite(times) & (np.asarray(times) >= 0)):
        raise ValueError("times must be finite and at least 0")

    def rate(s: jax.Array, _: Any = None) -> jax.Array:
        return (_laws.evaluate("noise_law", noise_law, s) ** 2).astype(times.dtype)

    order = jnp.argsort(times.ravel())
    precision = jnp.finfo(times.dtype)
    # The solver cannot report at its own start, so time 0 is asked for as the next instant.
    grid = jnp.append(0, jnp.maximum(times.ravel()[order], precision.eps**2))
    tolerance = max(float(precision.eps), 1e-13)
    clock = odeint(rate, jnp.zeros((), times.dtype), grid, rtol=tolerance, atol=tolerance * 1e-3)[1:]
    clock = jnp.where(times > 0, clock[jnp.argsort(order)].reshape(times.shape), 0)
    return rate(clock), clock


def _annealing_numbers(gamma: Scalar, c1: Scalar) -> tuple[Scalar, Scalar]:
    return number("gamma", gamma, above=0), number("c1", c1, above=1)
