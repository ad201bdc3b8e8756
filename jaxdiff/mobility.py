"""Mobilities ω(x) > 0 for `adapted_diffusion`. They change how fast particles mix, not the law that they settle in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxdiff import _checks
from jaxdiff._checks import number
from jaxdiff._settings import own_settings
from jaxdiff._trees import PyTree, Scalar, as_position, is_traced, pytree, static

__all__ = ["Mobility", "Site", "as_mobility", "constant", "covariance", "flattening", "inverse_gradient", "tabulated"]

_LARGEST_MATRIX = 20_000  # coordinates
_BYTES_PER_ENTRY = 16  # while it is made, in float32


class Site(NamedTuple):
    """What a mobility may depend on."""

    position: PyTree
    value: jax.Array
    """Of the potential."""
    gradient: jax.Array
    """Of the potential, as one flat vector."""


class Mobility:
    """ω as a function of a `Site`. Subclass this for one that needs the potential; otherwise `omega(x)` will do."""

    def __call__(self, site: Site) -> jax.Array:
        """ω, one positive number."""
        raise NotImplementedError

    @own_settings()
    def at(self, potential: Callable, x: PyTree, *args: Any) -> jax.Array:
        """ω at one point of a potential."""
        x = as_position("x", x)
        value, gradient = jax.value_and_grad(lambda x: _checks.scalar_result("the potential", potential(x, *args)))(x)
        return self(Site(x, value, ravel_pytree(gradient)[0]))


@pytree
class Constant(Mobility):
    value: Scalar

    @own_settings()
    def __call__(self, site: Site) -> jax.Array:
        return jnp.asarray(self.value)


@pytree
class InverseGradient(Mobility):
    k: Scalar

    @own_settings()
    def __call__(self, site: Site) -> jax.Array:
        # In squares, since the norm has no derivative where the gradient vanishes.
        return lax.rsqrt(jnp.maximum(jnp.sum(site.gradient**2), self.k**2))


@pytree
class Flattening(Mobility):
    temperature: Scalar
    floor: Scalar
    cap: Scalar

    @own_settings()
    def __call__(self, site: Site) -> jax.Array:
        return jnp.exp(jnp.clip((site.value - self.floor) / self.temperature, 0, jnp.log(self.cap)))


@pytree
class Tabulated(Mobility):
    lower: Scalar
    upper: Scalar
    values: jax.Array
    periodic: bool = static()

    @own_settings()
    def __call__(self, site: Site) -> jax.Array:
        x = ravel_pytree(site.position)[0]
        if x.size != 1:
            raise ValueError(f"a tabulated mobility is for one dimension, but the position has {x.size} coordinates")
        cells = len(self.values)
        place = (x[0] - self.lower) / (self.upper - self.lower) * cells - 0.5
        left = jnp.floor(place)
        index = left.astype(jnp.int32) + jnp.arange(2)
        ends = jnp.log(jnp.asarray(self.values))[index % cells if self.periodic else jnp.clip(index, 0, cells - 1)]
        return jnp.exp(ends[0] + (place - left) * (ends[1] - ends[0]))


@pytree
class Matrix(Constant):
    """The constant matrix value · factor · factorᵀ, over the flattened position."""

    factor: jax.Array


@pytree
class UserMobility(Mobility):
    omega: Callable

    @own_settings()
    def __call__(self, site: Site) -> jax.Array:
        return _checks.scalar_result("mobility", _checks.call_traced("mobility", self.omega, site.position))


def constant(value: Scalar = 1.0) -> Constant:
    """ω = value: classical diffusion."""
    return Constant(number("value", value, above=0))


def inverse_gradient(k: Scalar) -> InverseGradient:
    """The paper's ω = 1 / max(|∇U|, k): hot on the flats and cold on the slopes.

    >>> float(inverse_gradient(k=0.01).at(lambda x: x**2, 2.0))
    0.25
    """
    return InverseGradient(number("k", k, above=0))


def flattening(temperature: Scalar, floor: Scalar, cap: Scalar = 100.0) -> Flattening:
    """ω = exp((U − floor) / temperature), kept between 1 and `cap`: particles hurry over barriers.

    `floor` is about the potential's lowest value.
    """
    return Flattening(
        number("temperature", temperature, above=0), number("floor", floor), number("cap", cap, at_least=1)
    )


@own_settings()
def tabulated(lower: Scalar, upper: Scalar, values: Any, *, periodic: bool = False) -> Tabulated:
    """A mobility in one dimension, given at the centres of equal cells from `lower` to `upper`.

    Its logarithm is interpolated linearly. Beyond the ends it is constant, or repeats if `periodic`.
    """
    lower, upper = number("lower", lower), number("upper", upper)
    if not is_traced((lower, upper)) and lower >= upper:
        raise ValueError(f"lower must be less than upper, got {lower:g} and {upper:g}")
    values = as_position("values", values)
    if np.ndim(values) != 1 or not (is_traced(values) or np.all(np.isfinite(values) & (values > 0))):
        raise ValueError("values must be a flat array of positive, finite numbers")
    return Tabulated(lower, upper, values, _checks.flag("periodic", periodic))


@own_settings()
def covariance(positions: PyTree, shrinkage: Scalar = 0.01) -> Matrix:
    """The covariance matrix of an ensemble, such as `run.positions`, which evens out stiff and soft directions.

    Correlations are scaled by 1 − shrinkage, which keeps the matrix of full rank. 20,000 coordinates is the limit.
    """
    positions = as_position("positions", positions)
    shrinkage = number("shrinkage", shrinkage, at_least=0)
    if not is_traced(shrinkage) and shrinkage > 1:
        raise ValueError(f"shrinkage must be at most 1, got {shrinkage:g}")
    if any(leaf.ndim == 0 or len(leaf) < 2 for leaf in jax.tree.leaves(positions)):
        raise ValueError("positions must have a leading axis of at least two particles")
    if (size := sum(leaf.size // len(leaf) for leaf in jax.tree.leaves(positions))) > _LARGEST_MATRIX:
        raise ValueError(
            f"positions has {size:,} coordinates, and covariance takes at most {_LARGEST_MATRIX:,}: its matrices would "
            f"need {_BYTES_PER_ENTRY * size**2 / 1e9:,.0f} GB. Divide each coordinate by its standard deviation instead"
        )
    rows = jax.vmap(lambda x: ravel_pytree(x)[0])(positions)
    matrix = jnp.atleast_2d(jnp.cov(rows, rowvar=False))
    factor = jnp.linalg.cholesky((1 - shrinkage) * matrix + shrinkage * jnp.diag(jnp.diag(matrix)))
    if not is_traced(factor) and not np.isfinite(factor).all():
        raise ValueError(
            "positions must be finite and vary in every coordinate, and in every direction if shrinkage is 0"
        )
    return Matrix(1.0, factor)


def as_mobility(mobility: Any) -> Mobility:
    """A number or a function `omega(x)` as a mobility."""
    if isinstance(mobility, Mobility):
        return mobility
    if callable(mobility):
        return UserMobility(_checks.function("mobility", mobility))
    return Constant(number("mobility", mobility, above=0))
