"""What a stepper would read from its potential, made from what an optimiser is given."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdiff import _checks
from jaxdiff._jaxpr.interpreter import used_inputs
from jaxdiff._jaxpr.tracing import trace
from jaxdiff.mobility import Site
from jaxdiff.steppers.adapted import AdaptedDiffusion
from jaxdiff.steppers.euler import Euler, Reading, potential_at, zero_unless_finite
from jaxdiff.steppers.guard import Guarded, spoiled_unless
from jaxdiff.steppers.metropolis import Metropolis


class Needs(NamedTuple):
    """What an update needs besides the gradient. The value and the curvature come from value_fn."""

    params: bool
    value: bool = False
    curvature: bool = False


def needs_of(kernel: Euler, has_value: bool) -> Needs:
    rule = kernel.rule
    located = rule.domain is not None or isinstance(kernel, Metropolis)
    if not isinstance(rule, AdaptedDiffusion):
        return Needs(located)
    # A mobility may be the user's own class, so its trace says which parts of the site it looks at.
    site = jax.eval_shape(lambda x: Site(kernel.unravel(x), x[0], x), kernel.example)
    *position, value, slope = used_inputs(trace(rule.mobility, site)[0])
    value, curvature = value and not has_value, slope and rule.scheme == "ito"
    return Needs(located or any(position) or value or curvature, value, curvature)


def read(kernel: Euler, x: jax.Array, slope: jax.Array, value: Any, needs: Needs) -> Reading:
    """The reading at x, from the gradient that the optimiser was given."""

    def loss(y: jax.Array) -> jax.Array:
        return potential_at(kernel.rule.potential, kernel.unravel(y), ())

    height = loss(x) if needs.value else _checks.scalar_result("value", 0.0 if value is None else value)

    def expansion(y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The loss and its gradient to first order around x, so that a mobility can be differentiated."""
        bend = jax.jvp(jax.grad(loss), (x,), (y - x,))[1] if needs.curvature else 0
        return height.astype(x.dtype) + jnp.sum(zero_unless_finite(slope) * (y - x)), slope + bend

    known = needs.value or value is not None
    reading = kernel.survey(expansion, x)._replace(value=height.astype(x.dtype) if known else None)
    return spoiled_unless(jnp.isfinite(height), reading) if isinstance(kernel, Guarded) else reading
