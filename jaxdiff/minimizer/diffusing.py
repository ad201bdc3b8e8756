"""One of the papers' steppers, or the user's own, as a move."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxdiff._trees import pytree, static
from jaxdiff.domains import Domain
from jaxdiff.ensemble.foreign import kernel_of
from jaxdiff.ensemble.job import Origin
from jaxdiff.ensemble.present import frozen_stepper
from jaxdiff.minimizer.move import Dice, Move, Probe
from jaxdiff.minimizer.space import Form, Space
from jaxdiff.steppers.approximation import Approximation
from jaxdiff.steppers.protocol import Kernel, Rule, Walker


class Particles(NamedTuple):
    walkers: Walker
    steps: jax.Array
    seed: jax.Array


@pytree
class Diffusing(Move):
    """In a turn each particle is evaluated, and takes one step."""

    stepper: Any
    form: Form = static()
    measurements: int = static()
    """In one step, if the stepper measures."""

    @classmethod
    def of(cls, stepper: Any, fun: Any, args: tuple, form: Form, space: Space) -> "Diffusing":
        potential = getattr(stepper, "potential", None) if isinstance(stepper, Rule) else None
        if potential is not None and fun in (potential, getattr(potential, "func", None)):
            stepper = dataclasses.replace(stepper, args=args)
        start = Origin(form.unflatten(np.zeros(space.size, space.dtype)), "point", 1)
        stepper, _, point = frozen_stepper(stepper, start)
        return cls(1, stepper, form, stepper.kernel(point).probes if isinstance(stepper, Approximation) else 0)

    @property
    def gradients(self) -> int:
        return 0 if self.measurements else 2 * self.width  # at both ends of a step

    @property
    def evaluations(self) -> int:
        return self.width * (1 + self.measurements) + self.gradients

    def bound_to(self, space: Space) -> "Diffusing":
        stepper = self.stepper
        if isinstance(stepper, Rule):
            lower, upper = (self.form.unflatten(limit[:, 0]) for limit in (space.lower, space.upper))
            stepper = dataclasses.replace(stepper, domain=Domain(lower, upper, space.wraps))
        return dataclasses.replace(self, stepper=stepper)

    def dice_rows(self, size: int) -> tuple[int, int]:
        return 0, size + 2

    def overhead(self, size: int) -> float:
        return 20_000 + 200 * self.width * size

    def _kernel(self, space: Space) -> Kernel:
        return kernel_of(self.stepper, self.form.unflatten(space.start[:, 0]))

    def init(self, space: Space, dice: Dice, start: jax.Array, local: jax.Array) -> Particles:
        """Particles are spread over the box, and begin at the start where it is open."""
        stays = space.is_open | (jnp.arange(self.width) == 0)
        points = jnp.where(stays, start, space.sample(dice.uniform[2:], dice.uniform[0]))
        pack = self._kernel(space).pack
        walkers = jax.vmap(lambda x: pack(self.stepper.init(self.form.unflatten(x))), -1, -1)(points)
        return Particles(walkers, jnp.int32(0), (dice.uniform[:2, 0] * 2**23).astype(np.uint32))

    def propose(self, state: Particles, space: Space, dice: Dice) -> jax.Array:
        position = self._kernel(space).position
        return jax.vmap(lambda walker: ravel_pytree(position(walker))[0], -1, -1)(state.walkers)

    def update(self, state: Particles, space: Space, dice: Dice, probe: Probe, record: jax.Array) -> Particles:
        kernel, count = self._kernel(space), state.steps

        def step(walker: Walker, lane: jax.Array) -> Walker:
            noise = {name: draw.once(state.seed, lane, count) for name, draw in kernel.draws.items()}
            return kernel.advance(kernel.read(walker), noise, kernel.coefficients(count), count)._replace(reading=None)

        return Particles(jax.vmap(step, -1, -1)(state.walkers, jnp.arange(self.width)), count + 1, state.seed)
