"""One update of an optimiser: a stepper's step, from a gradient that the caller supplies."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxdiff import noise
from jaxdiff._trees import PyTree
from jaxdiff.optim import guard
from jaxdiff.optim.reading import needs_of, read
from jaxdiff.steppers.adapted import AdaptedDiffusion
from jaxdiff.steppers.euler import Diffusion, Euler
from jaxdiff.steppers.guard import Guarded
from jaxdiff.steppers.metropolis import Metropolis
from jaxdiff.steppers.protocol import Walker

_LONG, _DIVISIBLE = 2**14, 240
_NO_SPARE = 100.0  # beyond any Gaussian that we draw; not NaN, since users check a state for finiteness


class DiffusionState(NamedTuple):
    """The state of the optimisers. It holds plain arrays only, so any pytree serialiser can store it."""

    count: jax.Array  # type: ignore[assignment]
    seed: jax.Array
    memory: Any
    """The records of the guard or the Metropolis test, as in a stepper's state."""
    trail: guard.Trail | None
    spare: jax.Array | None
    """The next update's noise, which came from the same hashes as the last one's, if it has been drawn."""

    @property
    def limited(self) -> jax.Array:
        """Whether the guard has ever taken a move back."""
        return getattr(self.memory, "limited", jnp.zeros_like(self.count, bool))


def first_state(rule: Diffusion, params: PyTree, seed: jax.Array) -> DiffusionState:
    kernel = _kernel(rule, params)
    trail = guard.no_trail(kernel) if isinstance(kernel, Guarded) else None
    # The time that this saves pays for the guard.
    keeps_spare = trail is not None and kernel.draws["increment"].source is noise.GAUSSIAN
    spare = jnp.full(kernel.size, _NO_SPARE, jnp.float32) if keeps_spare else None
    return DiffusionState(jnp.zeros((), jnp.int32), seed, kernel.new_memory(), trail, spare)


def next_update(
    rule: Diffusion, grads: PyTree, state: DiffusionState, params: PyTree, value: Any, key: jax.Array | None
) -> tuple[PyTree, DiffusionState]:
    kernel, count = _kernel(rule, grads if params is None else params), state.count
    needs = needs_of(kernel, has_value=value is not None)
    if params is None and needs.params:
        raise ValueError("this optimiser depends on where the parameters are; call update(grads, state, params)")
    x = jnp.zeros(kernel.size, kernel.dtype) if params is None else _flat(kernel, params)
    numbers, spare = _draw(kernel, state, key)
    step = kernel.coefficients(count)

    if isinstance(kernel, Metropolis):
        # Both ends are read from value_fn: the test is exact only if they come from the same function.
        walker = kernel.advance(kernel.read(Walker(x, jnp.array(False), state.memory)), numbers, step, count)
        shift, state = walker.x - x, state._replace(memory=walker.memory)
    else:
        reading = read(kernel, x, _flat(kernel, grads), value, needs)
        if isinstance(kernel, Guarded) and state.trail is not None:
            position = None if params is None else x
            shift, memory, trail = guard.advance(kernel, state.memory, state.trail, position, reading, numbers, count)
            state = state._replace(memory=memory, trail=trail)
        else:
            shift = kernel.displaced(jnp.zeros_like(x), kernel.displacement(reading, numbers, step))
    shift = lax.optimization_barrier(_confined(kernel, x, shift))
    updates = kernel.unravel(shift)
    state = state._replace(count=optax.safe_increment(count), spare=spare)
    return updates.tree if isinstance(updates, _Padded) else updates, state


class _Padded(NamedTuple):
    tree: PyTree
    padding: jax.ShapeDtypeStruct


def _kernel(rule: Diffusion, tree: PyTree) -> Euler:
    """Where no domain or function sees the point, a long one is padded: threads share odd lengths 5 times slower."""
    size = optax.tree.size(tree)
    if size < _LONG or rule.domain is not None or rule.kernel_type is Metropolis or isinstance(rule, AdaptedDiffusion):
        return rule.kernel(tree)
    return rule.kernel(_Padded(tree, jax.ShapeDtypeStruct((-size % _DIVISIBLE,), jnp.float32)))


def _draw(kernel: Euler, state: DiffusionState, key: jax.Array | None) -> tuple[dict[str, jax.Array], jax.Array | None]:
    """The numbers that the stepper would draw at this count, and the next spare."""
    count, spare, source = state.count, state.spare, noise.GAUSSIAN
    if spare is None or key is not None:
        numbers = {name: draw.once(state.seed if key is None else key, 0, count) for name, draw in kernel.draws.items()}
        return lax.optimization_barrier(numbers), None if spare is None else jnp.full_like(spare, _NO_SPARE)

    def fresh() -> tuple[jax.Array, jax.Array]:
        pair = source.draw(source.stream(state.seed), 0, count // source.span, jnp.arange(kernel.size))
        pair = lax.optimization_barrier(pair)
        return source.pick(pair, count), source.pick(pair, count + 1)

    increment, spare = lax.cond((count % source.span == 0) | ~(spare[0] < _NO_SPARE), fresh, lambda: (spare, spare))
    return {"increment": increment}, spare


def _flat(kernel: Euler, tree: PyTree) -> jax.Array:
    """`ravel_pytree`, apart from its neighbours: fused with them, XLA's concatenation is up to 20 times slower."""
    leaves = [leaf.ravel().astype(kernel.dtype) for leaf in jax.tree.leaves(tree)]
    padding = jnp.zeros(kernel.size - optax.tree.size(tree), kernel.dtype)
    return lax.optimization_barrier(jnp.concatenate(lax.optimization_barrier([*leaves, padding])))


def _confined(kernel: Euler, x: jax.Array, shift: jax.Array) -> jax.Array:
    """The update that takes x where the domain puts x + shift."""
    if kernel.box is None:
        return shift
    shift = jnp.where(kernel.box.excludes(x + shift), kernel.fold(x + shift) - x, shift)
    # Adding the difference back to x can round to just beyond a wall.
    return jnp.where(kernel.box.excludes(x + shift), shift * (1 - jnp.finfo(x.dtype).eps), shift)
