"""What `simulate` returns."""

from typing import Any, NamedTuple

import jax

from jaxdiff._trees import PyTree, pytree


class Clock(NamedTuple):
    """The steps taken and the time that they add up to."""

    count: Any
    time: Any
    lost: Any
    """What rounding has dropped from `time` (Kahan's sum), so that a small step still counts after a long run."""

    def after(self, steps: jax.Array, duration: jax.Array) -> "Clock":
        duration = duration + self.lost
        time = self.time + duration
        return Clock(self.count + steps, time, duration - (time - self.time))


class Outcome(NamedTuple):
    """All that a run has come to, at its end or at a checkpoint."""

    particles: Any
    clock: Clock
    times: Any
    records: tuple
    """With one row for each stop."""


class Watch(NamedTuple):
    """What an observable such as `first_passage` has seen, for a continued run that looks for the same thing."""

    signature: Any
    since: Any
    notes: Any


@pytree
class Ensemble:
    """All that a run needs to go on. It holds plain arrays only, so any pytree serialiser can store it."""

    particles: Any
    """The stepper's state, with a leading particle axis."""
    diverged: jax.Array
    """One flag for each particle."""
    clock: Clock
    seed: jax.Array
    watches: tuple[Watch, ...] = ()

    @property
    def position(self) -> PyTree:
        """With the particle axis first."""
        return self.particles.position

    @property
    def count(self) -> jax.Array:
        """The steps taken."""
        return self.clock.count


@pytree
class Run:
    """The result of `simulate`, a pytree of arrays."""

    state: Ensemble
    """Give this to `simulate` in place of x0 to go on."""
    observed: Any
    """Shaped like `observe`, with a leading axis of records."""
    steps: jax.Array
    """The step count at each record, from the start of the whole run."""
    times: jax.Array
    """The sum of the step sizes at each record, likewise."""
    diverged: jax.Array
    """How many particles were stopped at their last finite position."""
    limited: jax.Array
    """How many particles have had a step refused by the guard."""
    still_limited: jax.Array
    """How many had their step cut near the end of the run."""
    _acceptance: jax.Array | None = None

    @property
    def positions(self) -> PyTree:
        """Where the particles ended, with the particle axis first."""
        return self.state.position

    @property
    def acceptance(self) -> jax.Array:
        """The share of this call's proposals that the Metropolis test has accepted."""
        if self._acceptance is None:
            raise AttributeError("only a run with a Metropolis test has an acceptance rate")
        return self._acceptance
