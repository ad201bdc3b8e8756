"""What `simulate` is asked to do, and the state in which each particle starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import noise
from jaxdiff._digests import hash_sum
from jaxdiff._trees import PyTree, as_position, flatten_exactly, pytree, select, static
from jaxdiff.ensemble.run import Clock
from jaxdiff.observe import Observable, Watcher
from jaxdiff.steppers.approximation import Approximation
from jaxdiff.steppers.gradient import GainDiffusion
from jaxdiff.steppers.protocol import Rule, State, Stepper, all_finite


@pytree
class Job:
    """What stays the same throughout a call."""

    stepper: Stepper
    observables: tuple[Observable, ...]
    seed: Any
    began: Clock

    def ticks(self, counts: jax.Array) -> jax.Array:
        """The counts at which to ask for coefficients.

        A gain reads the time as count × step_size. So after steps of another size it gets time / step_size instead.
        """
        if not isinstance(self.stepper, GainDiffusion | Approximation):
            return counts
        ticks = self.began.time / self.stepper.step_size + (counts - self.began.count)
        # Where only round-off parts the two, a continued run keeps the bits of an unbroken one.
        is_unchanged = abs(counts - ticks) <= 16 * jnp.finfo(ticks.dtype).eps * ticks
        return ticks + jax.lax.stop_gradient(jnp.where(is_unchanged, counts - ticks, 0))


@pytree
class Origin:
    """Where the particles come from.

    The kind is one "point", a "sampler", an "ensemble" of positions, the states and divergence flags of an earlier
    "run", or the "saved" particles of this run.
    """

    source: Any
    kind: str = static()
    particles: int = static()
    first: Any = None
    """The index of the source's first row, if it holds only one device's share."""
    notes: tuple = ()
    """For each observable that goes on from an earlier run, the notes that it has taken; None for the others."""

    @property
    def has_rows(self) -> bool:
        return self.kind not in ("point", "sampler")

    def default_seed(self) -> Any:
        """With one seed for all starts, a loop that starts each call where the last ended would replay its noise."""
        return _seed_of(self.source) if self.kind == "ensemble" else noise.seed_words(0)

    def row(self, index: jax.Array, of: PyTree = None) -> PyTree:
        """Of the source, unless other rows are given."""
        index = index if self.first is None else index - self.first
        rows = self.source if of is None else of
        return jax.tree.map(
            lambda leaf: leaf.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), rows
        )


@jax.jit
def _seed_of(positions: PyTree) -> jax.Array:
    """0 for many copies of one point, as for that point itself."""
    leaves, words = jax.tree.leaves(jax.lax.stop_gradient(positions)), jnp.zeros(2, np.uint32)
    for leaf in leaves:
        words = words[::-1] * np.uint32(0x9E3779B9) + hash_sum(leaf)
    are_copies = jnp.array([(leaf.min(0) == leaf.max(0)).all() for leaf in leaves]).all() & (len(leaves[0]) > 1)
    return jnp.where(are_copies, np.uint32(0), words)


class Particle(NamedTuple):
    state: Any
    diverged: jax.Array
    notes: tuple
    """One for each observable; None unless it is a `Watcher`."""


def start_particle(job: Job, origin: Origin, index: jax.Array) -> Particle:
    if origin.kind == "saved":
        return origin.row(index)
    if origin.kind == "run":
        state, diverged = origin.row(index)
        state = _hand_over(job.stepper, state)
    else:
        x = _starting_point(job, origin, index)
        state, diverged = initial_state(job.stepper, x), ~all_finite(x)

    def first_note(observable: Any, earlier: PyTree) -> PyTree:
        note = observable.start(state.position, job.began.time) if isinstance(observable, Watcher) else None
        return note if earlier is None else select(observable.is_resumed, origin.row(index, earlier), note)

    earlier = origin.notes or [None] * len(job.observables)
    return Particle(state, diverged, tuple(map(first_note, job.observables, earlier)))


def _starting_point(job: Job, origin: Origin, index: jax.Array) -> PyTree:
    if origin.kind == "ensemble":
        return origin.row(index)
    if origin.kind == "point":
        return origin.source
    key = noise.Keys.wrap(noise.Draw(noise.START_KEYS, 2).once(job.seed, index, 0))
    return as_position("x0(key)", origin.source(key))


def initial_state(stepper: Stepper, x: PyTree) -> Any:
    state = stepper.init(jax.tree.map(jnp.asarray, x))
    if isinstance(stepper, Rule):
        state = state._replace(recall=None)  # the loop carries the reading itself
    if jax.tree_util.all_leaves([state]) or not hasattr(state, "position"):
        raise TypeError("the stepper's init must return a pytree, such as a NamedTuple, with `position` and `count`")
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)


def _hand_over(stepper: Stepper, state: Any) -> Any:
    """An earlier run's state, for a stepper that may be of another kind or have another domain."""
    fresh = initial_state(stepper, state.position)
    if isinstance(fresh, State) and isinstance(state, State):
        state = state._replace(recall=fresh.recall)
    same = flatten_exactly(fresh)[1] == flatten_exactly(state)[1]
    if isinstance(stepper, Rule) and isinstance(state, State):
        return state._replace(position=fresh.position, memory=state.memory if same else fresh.memory)
    return state
