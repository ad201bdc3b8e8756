"""What a stepper is: the public protocol, and the finer one through which our own steppers run fast."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxdiff import _checks, noise
from jaxdiff._jaxpr.mapping import in_lanes_under_vmap
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._laws import Law
from jaxdiff._settings import own_settings
from jaxdiff._trees import PyTree, Sealed, as_position, pytree, select, without_functions
from jaxdiff.domains import Domain
from jaxdiff.noise import Draw
from jaxdiff.steppers.recall import Recall, Recaller


class Stepper(Protocol):
    """What `simulate` needs: a pytree that moves one particle. Its state is any pytree with `position` and `count`.

    If it has a `step_size` (a number or a schedule), that sets `run.times`; otherwise a step lasts one unit of time.
    """

    def init(self, x: PyTree) -> Any:
        """The state of a particle at x."""

    def step(self, key: jax.Array, state: Any, args: tuple | None = None) -> Any:
        """Its state one step later. `args`, if given, is the data for this step."""


class State(NamedTuple):
    """One particle of one of our steppers."""

    position: PyTree
    count: jax.Array  # type: ignore[assignment]
    """Steps taken."""
    diverged: jax.Array
    """Whether it was stopped at its last finite position."""
    memory: Any
    """The records of the guard or the Metropolis test."""
    recall: Recall | None = None
    """What the last bare `step` found at this position, which saves the next one a gradient."""

    @property
    def limited(self) -> jax.Array:
        """Whether the guard has ever refused one of its steps."""
        return getattr(self.memory, "limited", jnp.zeros_like(self.diverged))


class Walker(NamedTuple):
    """A particle in the form that a kernel moves it."""

    x: Any
    diverged: jax.Array
    memory: Any = None
    reading: Any = None
    """What is known of the landscape at x. It is never stored, so it is never stale."""


class Kernel:
    """A stepper bound to one shape of position, split so that the caller supplies the noise and the loop.

    A run is `read`, then `advance` for each step. `draws` names the random numbers that a step takes.
    """

    draws: dict[str, Draw]
    can_hasten = False

    def pack(self, state: Any) -> Walker:
        raise NotImplementedError

    def unpack(self, walker: Walker, count: jax.Array) -> Any:
        raise NotImplementedError

    def position(self, walker: Walker) -> PyTree:
        raise NotImplementedError

    def coefficients(self, count: jax.Array) -> Any:
        """The numbers that all particles share at one step."""
        return None

    def read(self, walker: Walker) -> Walker:
        return walker

    def advance(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        raise NotImplementedError

    def hasten(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        """`advance` without its safety checks, if `can_hasten`.

        From a calm walker, either the two agree, or this leaves a non-finite number in the walker for good.
        """
        raise NotImplementedError

    def coast(self, walker: Walker, noise: dict[str, jax.Array], coefficients: Any, count: jax.Array) -> Walker:
        """The move of a step that `hasten` is known to get through. It leaves the reading behind."""
        raise NotImplementedError

    def is_calm(self, walker: Walker, coefficients: Any, count: jax.Array) -> jax.Array:
        return ~walker.diverged

    def ahead(self, before: Walker, after: Walker, coefficients: Any) -> PyTree | None:
        """If a step stands for a continuous path: about how far beyond its end that path has reached."""
        return None


class FlatKernel(Kernel):
    """The base of our kernels: a position is one flat vector, inside an optional box."""

    def __init__(self, rule: "Rule", point: PyTree) -> None:
        flat, self.unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), point))
        self.size, self.dtype = flat.size, flat.dtype
        self.example, self.args = jax.ShapeDtypeStruct(flat.shape, flat.dtype), rule.args
        self.box = None if rule.domain is None else rule.domain.flat(point, self.dtype)

    def new_memory(self) -> Any:
        return None

    def new_recall(self) -> Recall | None:
        """Room for a reading, if a step needs one at both its ends."""
        return None

    def sense(self, x: jax.Array) -> Any:
        """The reading at x."""
        return None

    def read(self, walker: Walker) -> Walker:
        return walker._replace(reading=self.sense(walker.x))

    def pack(self, state: State) -> Walker:
        return Walker(ravel_pytree(state.position)[0], state.diverged, state.memory)

    def unpack(self, walker: Walker, count: jax.Array) -> State:
        return State(self.position(walker), count, walker.diverged, walker.memory)

    def position(self, walker: Walker) -> PyTree:
        return self.unravel(walker.x)

    def fold(self, x: jax.Array) -> jax.Array:
        return x if self.box is None else self.box.fold(x)

    def unpinned(self, vector: jax.Array) -> jax.Array:
        """Zero in the coordinates that the box holds fixed."""
        return vector if self.box is None else jnp.where(self.box.lower < self.box.upper, vector, 0)


def move_or_stop(walker: Walker, moved: Walker, finite: jax.Array) -> Walker:
    """Take a move, unless it is not finite: then the particle stays where it is for good."""
    diverged = walker.diverged | ~finite
    return select(diverged, walker, moved)._replace(diverged=diverged)


def all_finite(tree: PyTree) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


@pytree
class Rule:
    """The base of our steppers. A subclass supplies a kernel, from which `step` and `simulate` both work."""

    step_size: Law
    args: tuple
    domain: Domain | None

    def kernel(self, point: PyTree) -> FlatKernel:
        raise NotImplementedError

    def frozen(self, point: PyTree) -> "Rule":
        """With each of the user's functions as it is now, for positions shaped like the point."""
        raise NotImplementedError

    @own_settings()
    def init(self, x: PyTree) -> State:
        """The state of a particle at x, before its first step."""
        x = as_position("x", x)
        if self.domain is not None:
            self.domain.check_contains("x", x, leading=0)
        return _init(Sealed(dataclasses.replace(without_functions(self), args=())), x)

    @own_settings()
    def step(self, key: jax.Array, state: State, args: tuple | None = None) -> State:
        """One step of one particle. `args`, if given, replaces the stepper's own for this step."""
        if not isinstance(state, State):
            raise TypeError(f"step(key, state) needs the state from init(x), got {type(state).__name__}")
        if jnp.ndim(state.count):
            raise ValueError("step moves one particle, but state holds several; use jax.vmap or jd.simulate")
        rule = self if args is None else dataclasses.replace(self, args=check_args(args))
        seed = noise.seed_words(key, "key")
        return _step(args is None, Sealed(rule.frozen(state.position)), seed, state)


@bounded_jit
def _init(rule: Sealed, x: PyTree) -> State:
    kernel = rule.content.kernel(x)
    flat = ravel_pytree(x)[0]
    walker = Walker(kernel.fold(flat), ~all_finite(flat), kernel.new_memory())
    return kernel.unpack(walker, jnp.zeros((), jnp.int32))._replace(recall=kernel.new_recall())


@functools.partial(bounded_jit, static_argnums=0)
def _step(may_recall: bool, rule: Sealed, seed: jax.Array, state: State) -> State:
    kernel, count = rule.content.kernel(state.position), state.count
    walker, recall = kernel.pack(state), state.recall

    def advance(read: Callable[[Walker], Walker]) -> Walker:
        # Stored, since XLA would hash again in each kernel that reads the noise.
        numbers = lax.optimization_barrier({name: draw.once(seed, 0, count) for name, draw in kernel.draws.items()})
        return kernel.advance(read(walker), numbers, kernel.coefficients(count), count)

    if recall and may_recall and (recaller := Recaller(kernel.sense, walker.x)).can_use(recall):
        reading = recaller.read(recall, walker.x)
        walker = in_lanes_under_vmap(lambda: advance(lambda walker: walker._replace(reading=reading)), kernel.size)
        recall = recaller.keep(recall, walker.x, walker.reading)
    else:
        walker = in_lanes_under_vmap(lambda: advance(kernel.read)._replace(reading=None), kernel.size)
    return kernel.unpack(walker, count + (count < _checks.MAX_COUNT))._replace(recall=recall)


def check_args(args: Any) -> tuple:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, got {type(args).__name__}; for one argument write args=(data,)")
    return tuple(args)


def check_domain(domain: Any) -> Domain | None:
    if not isinstance(domain, Domain | None):
        raise TypeError(f"domain must come from jd.periodic or jd.reflecting, got {type(domain).__name__}")
    return domain
