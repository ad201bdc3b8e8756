"""A user's own stepper, behind the interface of our kernels."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxdiff._jaxpr.frozen import hoisted
from jaxdiff._trees import PyTree
from jaxdiff.noise import STEP_KEYS, Draw, Keys
from jaxdiff.steppers.protocol import Kernel, Rule, State, Stepper, Walker, all_finite, move_or_stop


class Foreign(Kernel):
    """Moves the user's whole state, with a fresh key for each particle and step."""

    def __init__(self, stepper: Stepper) -> None:
        self.step = hoisted(stepper.step)
        self.draws = {"key": Draw(STEP_KEYS, 2)}

    def pack(self, state: Any) -> Walker:
        return Walker(state, ~_is_sound(state))

    def unpack(self, walker: Walker, count: jax.Array) -> Any:
        return walker.x

    def position(self, walker: Walker) -> PyTree:
        return walker.x.position

    def advance(self, walker: Walker, noise: dict[str, jax.Array], coefficients: None, count: jax.Array) -> Walker:
        state = self.step(Keys.wrap(noise["key"]), walker.x)
        before, after = (jax.tree.map(jnp.shape, tree) for tree in (walker.x, state))
        if jax.tree.flatten(before) != jax.tree.flatten(after):
            raise ValueError(f"the stepper's step must keep the shapes of its state, but turned {before} into {after}")
        state = jax.tree.map_with_path(_in_old_type, state, walker.x)
        return move_or_stop(walker, walker._replace(x=state), _is_sound(state))


def _is_sound(state: Any) -> jax.Array:
    """A stepper that wraps one of ours hands on its verdict."""
    return all_finite(state.position) & ~(state.diverged if isinstance(state, State) else jnp.array(False))


def _in_old_type(path: tuple, new: Any, old: jax.Array) -> jax.Array:
    new = jnp.asarray(new)
    if jnp.issubdtype(new.dtype, jnp.inexact) and not jnp.issubdtype(old.dtype, jnp.inexact):
        raise TypeError(
            f"the stepper's init makes state{jax.tree_util.keystr(path)} {old.dtype}, but its step makes it "
            f"{new.dtype}; start it as a float, such as 0.0"
        )
    return new if new.dtype == old.dtype else new.astype(old.dtype)


def kernel_of(stepper: Stepper, point: PyTree) -> Kernel:
    """The kernel that moves positions shaped like the point."""
    return stepper.kernel(point) if isinstance(stepper, Rule) else Foreign(stepper)
