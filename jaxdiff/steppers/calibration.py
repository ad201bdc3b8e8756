"""Stochastic approximation that sets its own gain from pilot measurements."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxdiff import _checks, gains, noise
from jaxdiff._jaxpr.frozen import shapes_of
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._settings import own_settings
from jaxdiff._trees import PyTree, Sealed, as_position, lists_to_arrays
from jaxdiff.domains import Domain, reflecting, shaped_like
from jaxdiff.steppers.approximation import Approximation, KieferWolfowitz, RobbinsMonro, Spsa, approximation

_METHODS = {"spsa": Spsa, "kiefer_wolfowitz": KieferWolfowitz, "robbins_monro": RobbinsMonro}
_PILOT_POINTS, _REPEATS = 32, 1024
_WIDTH, _REACH = 0.25, 2.0  # of the first probes and of the longest move, in units of the scale


@own_settings()
def calibrate(
    measure: Callable,
    x0: PyTree,
    gamma: float,
    *,
    method: str = "spsa",
    c1: float = 10.0,
    scale: PyTree = None,
    args: tuple = (),
    domain: Domain | None = None,
    seed: Any = 0,
) -> Approximation:
    """A stable stepper that anneals to the global minimum, for measurements whose noise level is unknown.

    It measures about 100,000 times around x0 to estimate the noise and the curvature, and picks Theorem 3's gain
    and width for the temperature gamma² / (2 log(s + c1)). Where measurements are too quiet for that gain to be
    stable, it adds noise. Its step size is 1, so time counts steps.

    Args:
        measure: `measure(x, key, *args)`: a value to minimise, or for "robbins_monro" the field −∇U.
        x0: one point in the region of interest.
        gamma: gamma² must exceed twice the depth of the deepest well that is not global.
        method: "spsa", "kiefer_wolfowitz" or "robbins_monro".
        scale: about the width of a well: a number, or shaped like x. By default an eighth of each side of the domain,
            and 1 where it is open.
    """
    kernel_type = _METHODS[_checks.choice("method", method, _METHODS)]
    gamma, c1 = float(_checks.number("gamma", gamma, above=0)), float(_checks.number("c1", c1, above=1))
    pilot = approximation(kernel_type, measure, 1.0, 1.0, 1.0, args, domain, None, None)
    x0 = pilot.init(as_position("x0", x0)).position
    units = _units(scale, domain, x0)

    survey = _survey(Sealed(dataclasses.replace(pilot, units=units).frozen(shapes_of(x0))), x0, noise.seed_words(seed))
    heights, variances, curvatures = (np.asarray(part, float) for part in survey)
    usable = np.flatnonzero(np.isfinite(curvatures) & np.isfinite(variances).all(axis=1))
    if not usable.size:
        raise ValueError("measure is not finite anywhere near x0; move x0, or give a domain or a smaller scale")
    # Particles will stay low down; on steeper ground the cap on each move keeps them in hand.
    lowest = usable[np.argsort(heights[usable])[: _PILOT_POINTS // 4]]
    variances, curvature = variances[lowest], float(curvatures[lowest].max())

    # The first step must be stable, and its noise must not jump over a well.
    temperature = gamma**2 / (2 * math.log(c1))
    rate = 1 / max(2 * curvature, 2 * temperature / _WIDTH**2)
    # A step's temperature is rate · variance / leverage.
    leverage = 2.0 if kernel_type is RobbinsMonro else 4 * _WIDTH**2
    # Noise that varies from place to place is drowned, since the temperature would vary with it.
    variance = max(variances.mean(), leverage * temperature / rate, 4 * np.ptp(variances))
    added = math.sqrt(variance - variances.mean()) or None

    gain: gains.Gain = gains.self_annealing(gamma, c1, math.sqrt(variance))
    if kernel_type is not RobbinsMonro:
        # Falling like 1 / √t, so that the width, and with it the bias, goes to zero.
        start = leverage * temperature / variance
        delay = 5 * c1 / start
        gain = gains.power_law(start * math.sqrt(delay), 0.5, delay)
    widths = gains.annealing_width(gain, gamma, c1, math.sqrt(variance))
    stepper = approximation(kernel_type, measure, 1.0, gain, widths, args, domain, added, _REACH)
    return dataclasses.replace(stepper, units=units)


def _units(scale: PyTree, domain: Domain | None, x0: PyTree) -> np.ndarray:
    def flat(tree: PyTree) -> np.ndarray:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(float)

    if scale is not None:
        units = flat(shaped_like("scale", lists_to_arrays(scale), x0))
        if not np.all(np.isfinite(units) & (units > 0)):
            raise ValueError("scale must be positive and finite")
        return units
    lower, upper = map(flat, (domain or reflecting(None, None)).limits(x0))
    return np.where(np.isfinite(upper - lower) & (upper > lower), (upper - lower) / 8, 1.0)


@bounded_jit
def _survey(sealed: Sealed, x0: PyTree, seed: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """At points around x0: the value or the field's size, each measured number's variance, and the Hessian's trace."""
    kernel = sealed.content.kernel(x0)
    centre, is_field = ravel_pytree(x0)[0], isinstance(kernel, RobbinsMonro)

    def probe(x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The three probes share a key, so that most of their noise cancels.
        key, signs_key = jax.random.split(key)
        signs = kernel.unpinned(jax.random.rademacher(signs_key, x.shape, x.dtype))
        behind, here, ahead = (kernel.measure(x + k * _WIDTH * kernel.units * signs, key) for k in (-1, 0, 1))
        if is_field:
            return here, jnp.sum((ahead - behind) * signs) / (2 * _WIDTH)
        return here[None], (ahead - 2 * here + behind) / _WIDTH**2

    def examine(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        keys = jax.random.split(key, _REPEATS + 1)
        x = centre + kernel.units * jax.random.uniform(keys[0], centre.shape, centre.dtype, -_REACH, _REACH)
        values, bends = lax.map(functools.partial(probe, kernel.fold(x)), keys[1:], batch_size=64)
        height = jnp.linalg.norm(values.mean(axis=0)) if is_field else values.mean()
        return height, values.var(axis=0), abs(bends.mean())

    return lax.map(examine, jax.random.split(noise.Keys.wrap(seed), _PILOT_POINTS))
