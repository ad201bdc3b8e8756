"""Diffusion adapted to the landscape, after Poliannikov, Zhizhina and Krim."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxdiff import _checks, _laws
from jaxdiff._jaxpr.frozen import freeze
from jaxdiff._jaxpr.indices import check_indices
from jaxdiff._laws import Law
from jaxdiff._trees import PyTree, is_ours, pytree, static
from jaxdiff.domains import Domain
from jaxdiff.mobility import Matrix, Mobility, Site, UserMobility, as_mobility
from jaxdiff.steppers.euler import Reading, zero_unless_finite
from jaxdiff.steppers.gradient import Langevin, diffusion_fields
from jaxdiff.steppers.protocol import check_domain


@pytree
class AdaptedDiffusion(Langevin):
    mobility: Mobility
    scheme: str = static()

    def survey(self, value_and_gradient: Callable, unravel: Callable, x: jax.Array) -> Reading:
        if self.factor is not None and len(self.factor) != len(x):
            raise ValueError(f"mobility is for {len(self.factor)} coordinates, but the position has {len(x)}")

        def mobility_at(x: jax.Array) -> tuple[jax.Array, Reading]:
            value, gradient = value_and_gradient(x)
            mobility = jnp.asarray(self.mobility(Site(unravel(x), value, zero_unless_finite(gradient))), x.dtype)
            return mobility, Reading(gradient, value, mobility)

        if self.scheme != "ito":
            return mobility_at(x)[1]
        slope, reading = jax.grad(mobility_at, has_aux=True)(x)
        return reading._replace(mobility_gradient=slope)

    def frozen_parts(self, point: PyTree) -> dict[str, Any]:
        if is_ours(self.mobility) and not isinstance(self.mobility, UserMobility):
            return super().frozen_parts(point)
        leaves = jax.tree.leaves(point)
        flat: Any = jax.ShapeDtypeStruct((sum(leaf.size for leaf in leaves),), jnp.result_type(*leaves))
        site = Site(point, flat.update(shape=()), flat)
        mobility = freeze(lambda site, mobility: jnp.asarray(mobility(site)), site, data=(self.mobility,))
        check_indices("mobility", mobility)
        return super().frozen_parts(point) | {"mobility": mobility}

    def reading_size(self, coordinates: int) -> int:
        return (2 if self.scheme == "ito" else 1) * coordinates + 2

    @property
    def factor(self) -> jax.Array | None:
        return self.mobility.factor if isinstance(self.mobility, Matrix) else None


def adapted_diffusion(
    U: Callable,
    step_size: Law,
    temperature: Law,
    mobility: Any,
    *,
    scheme: str = "metropolis",
    args: tuple = (),
    domain: Domain | None = None,
    increments: str = "gaussian",
    guard: bool | None = None,
) -> AdaptedDiffusion:
    """dx = −(ω ∇U − T ∇ω) dt + √(2 T ω) dB, whose stationary law is exp(−U/T) for every mobility ω(x) > 0.

    Args:
        mobility: a number, a function `omega(x)`, or one from `jd.mobility`.
        scheme: "ito" takes Euler-Maruyama steps of that equation, as in the paper, and has the Gibbs law as the step
            size goes to 0. "uncorrected" drops ∇ω, and tends to exp(−U/T) / ω. "metropolis" tests the uncorrected
            steps, and has the Gibbs law at any step size.
        guard: by default on, unless the domain is bounded: nothing can blow up there, and the method relies on steps
            as large as the box.

    The rest is as in `langevin`.
    """
    _checks.choice("scheme", scheme, ("metropolis", "ito", "uncorrected"))
    mobility, domain = as_mobility(mobility), check_domain(domain)
    if isinstance(mobility, Matrix) and domain is not None and not domain.wraps and scheme != "metropolis":
        raise ValueError('mirror walls bias a matrix mobility; use scheme="metropolis" in a reflecting domain')
    guard = (domain is None or not domain.is_bounded) if guard is None else guard
    return AdaptedDiffusion(
        step_size=_laws.schedule("step_size", step_size, above=0),
        temperature=_laws.schedule("temperature", temperature, at_least=0),
        mobility=mobility,
        scheme=scheme,
        **diffusion_fields(U, args, domain, increments, guard, metropolis=scheme == "metropolis"),
    )
