"""Observables: what `simulate` records about the ensemble. A particle is left out once it has diverged."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks
from jaxdiff._settings import full_precision
from jaxdiff._trees import PyTree, is_traced, pytree, static
from jaxdiff.steppers.euler import potential_at

__all__ = [
    "Group",
    "Observable",
    "Watcher",
    "best",
    "first_passage",
    "fraction",
    "histogram",
    "moments",
    "paths",
]


class Group(NamedTuple):
    """Some of the particles, at a recorded step."""

    alive: jax.Array
    """One flag for each particle: False if it has diverged or is only padding."""
    time: jax.Array
    start_time: jax.Array
    """The time at which this call of `simulate` began, or the earlier one whose notes it goes on with."""
    real: jax.Array
    """One flag for each particle: False if it is only padding."""


class Observable:
    """The ensemble is recorded in groups, so an observable is a map and a reduction. Subclass this for your own."""

    jumps = False
    """Whether it changes in jumps as particles move, so that its derivative along their paths would mislead."""

    def for_ensemble(self, particles: int) -> "Observable":
        """This observable, fitted to the number of particles."""
        return self

    def measure(self, x: PyTree, stepper: Any) -> PyTree:
        """What is needed of one particle at position x."""
        return x

    def summarize(self, values: PyTree, group: Group) -> PyTree:
        """Reduce a group's measurements, which have a leading particle axis."""
        raise NotImplementedError

    def combine(self, summaries: PyTree) -> PyTree:
        """Make one record from all the summaries, which have a leading axis of groups in particle order."""
        raise NotImplementedError

    def finish(self, records: PyTree, notes: PyTree) -> Any:
        """The entry of `run.observed`, from the stacked records and, for a `Watcher`, every particle's note."""
        return records


class Watcher(Observable):
    """An observable that looks at every step and keeps a note for each particle. `summarize` gets the notes."""

    follows_path = False
    """Whether it is about the whole continuous path. It then also sees how far a diffusion may have strayed beyond each
    step, and a continued run goes on with its notes."""

    def start(self, x: PyTree, time: jax.Array) -> PyTree:
        """The note of a particle that is at x when the call begins."""
        raise NotImplementedError

    def watch(self, note: PyTree, x: PyTree, time: jax.Array) -> PyTree:
        """Its note after a step to x."""
        raise NotImplementedError


def check_complete(name: str, observable: Observable) -> None:
    needed = ("start", "watch") * isinstance(observable, Watcher) + ("summarize", "combine")
    if missing := [method for method in needed if getattr(type(observable), method) is getattr(Watcher, method)]:
        raise TypeError(
            f"{name} is a {type(observable).__name__}, which lacks {' and '.join(missing)}. An observable reduces each "
            "group of particles with summarize(values, group), and the groups to one record with combine(summaries); "
            "a Watcher also needs start(x, time) and watch(note, x, time)."
        )


@pytree
class Moments:
    mean: PyTree
    variance: PyTree
    count: jax.Array
    """The number of particles behind them."""
    std: PyTree
    """Right even where the variance is too small for the precision."""

    def __iter__(self) -> Iterator:
        return iter((self.mean, self.variance, self.count))


class ScaledMoments(NamedTuple):
    mean: PyTree
    variance: PyTree
    """Over the square of `unit`, since that of a small number, such as an energy in joules, would underflow."""
    count: jax.Array  # type: ignore[assignment]
    unit: PyTree


class Best(NamedTuple):
    value: jax.Array
    position: PyTree


class Passage(NamedTuple):
    times: jax.Array
    """For each particle, when it first arrived; inf if it never did."""
    arrived: jax.Array
    """For each record, how many have arrived."""
    rate: jax.Array
    """For each record, arrivals over the time that all particles have waited, those still waiting included."""

    @property
    def rate_error(self) -> jax.Array:
        """The standard error of the rate, if waiting times are exponential; NaN until a particle has arrived."""
        return self.rate / jnp.sqrt(self.arrived)


@pytree
class _Moments(Observable):
    fn: Callable | None

    def measure(self, x: PyTree, stepper: Any) -> PyTree:
        return jax.tree.map(lambda leaf: 1.0 * jnp.asarray(leaf), _apply(self.fn, x))

    def summarize(self, values: PyTree, group: Group) -> ScaledMoments:
        zeros = jax.tree.map(jnp.zeros_like, values)
        return self.combine(ScaledMoments(values, zeros, group.alive, zeros), empty=0.0)

    def combine(self, summaries: ScaledMoments, empty: float = np.nan) -> ScaledMoments:
        count = jnp.sum(summaries.count, dtype=jnp.int32)

        def average(values: jax.Array) -> jax.Array:
            weights = _per_row(summaries.count, values)
            total = jnp.sum(jnp.where(weights > 0, values, 0) * weights, axis=0)
            return jnp.where(count > 0, total / jnp.maximum(count, 1), empty)

        def unit_of(means: jax.Array, units: jax.Array) -> jax.Array:
            sizes = jnp.where(_per_row(summaries.count, means) > 0, jnp.maximum(abs(means), units), 0)
            return jax.lax.stop_gradient(sizes.max(axis=0))

        def spread(means: jax.Array, variances: jax.Array, units: jax.Array, mean: jax.Array, unit: jax.Array) -> Any:
            unit = jnp.where(unit > 0, unit, 1)
            return average(variances * (units / unit) ** 2 + ((means - mean) / unit) ** 2)

        mean, unit = jax.tree.map(average, summaries.mean), jax.tree.map(unit_of, summaries.mean, summaries.unit)
        variance = jax.tree.map(spread, summaries.mean, summaries.variance, summaries.unit, mean, unit)
        return ScaledMoments(mean, variance, count, unit)

    def finish(self, records: ScaledMoments, notes: None) -> Moments:
        def std(variance: jax.Array, unit: jax.Array) -> jax.Array:
            return (variance + (variance == 0)) ** 0.5 * (variance != 0) * unit  # so that it has a slope at 0

        with np.errstate(all="ignore"):
            variance = jax.tree.map(lambda variance, unit: variance * unit * unit, records.variance, records.unit)
            return Moments(records.mean, variance, records.count, jax.tree.map(std, records.variance, records.unit))


@pytree
class _Histogram(Observable):
    edges: jax.Array
    fn: Callable | None

    def measure(self, x: PyTree, stepper: Any) -> PyTree:
        return _apply(self.fn, x)

    def summarize(self, values: PyTree, group: Group) -> PyTree:
        def count(values: jax.Array) -> jax.Array:
            counted = group.alive & (values >= self.edges[0]) & (values <= self.edges[-1])
            bins = _bins_of(values, self.edges)
            counts = jnp.zeros(len(self.edges) - 1, jnp.int32).at[bins]
            return counts.add(counted.astype(jnp.int32), mode="promise_in_bounds", wrap_negative_indices=False)

        return jax.tree.map(lambda leaf: jnp.vectorize(count, signature="(n)->(b)")(jnp.moveaxis(leaf, 0, -1)), values)

    def combine(self, summaries: PyTree) -> PyTree:
        return jax.tree.map(lambda counts: counts.sum(0, dtype=jnp.int32), summaries)


@pytree
class _Fraction(Observable):
    predicate: Callable
    jumps = True

    def measure(self, x: PyTree, stepper: Any) -> jax.Array:
        return _holds(self.predicate, x)

    def summarize(self, values: jax.Array, group: Group) -> tuple[jax.Array, jax.Array]:
        return jnp.sum(values & group.alive, dtype=jnp.int32), jnp.sum(group.alive, dtype=jnp.int32)

    def combine(self, summaries: tuple[jax.Array, jax.Array]) -> jax.Array:
        hits, alive = summaries
        return hits.sum().astype(float) / alive.sum().astype(float)


@pytree
class _FirstPassage(Watcher):
    predicate: Callable
    jumps = follows_path = True

    def start(self, x: PyTree, time: jax.Array) -> jax.Array:
        return self.watch(jnp.full_like(time, jnp.inf), x, time)

    def watch(self, note: jax.Array, x: PyTree, time: jax.Array) -> jax.Array:
        return jnp.where(_holds(self.predicate, x), jnp.minimum(note, time), note)

    def summarize(self, values: jax.Array, group: Group) -> tuple[jax.Array, jax.Array]:
        # An arrival stands even if the particle then runs off and diverges, as it does beyond a cubic's barrier.
        arrived = group.real & jnp.isfinite(values)
        waited = jnp.where(group.alive | arrived, jnp.minimum(values, group.time) - group.start_time, 0)
        return jnp.sum(arrived, dtype=jnp.int32), waited.sum()

    def combine(self, summaries: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        arrived, waited = (part.sum(dtype=part.dtype) for part in summaries)
        return arrived, jnp.where(arrived > 0, arrived / waited, 0)

    def finish(self, records: tuple[jax.Array, jax.Array], notes: jax.Array) -> Passage:
        return Passage(notes, *records)


@pytree
class _Best(Observable):
    fn: Callable | None

    def measure(self, x: PyTree, stepper: Any) -> Best:
        if self.fn is not None:
            return Best(1.0 * _checks.scalar_result("fn", _apply(self.fn, x)), x)
        if not hasattr(stepper, "potential"):
            raise TypeError("this stepper has no potential to rank particles by; use best(fn) with a function of x")
        with full_precision():
            return Best(1.0 * potential_at(stepper.potential, x, getattr(stepper, "args", ())), x)

    def summarize(self, values: Best, group: Group) -> Best:
        counted = group.alive & ~jnp.isnan(values.value)
        return self.combine(values._replace(value=jnp.where(counted, values.value, jnp.inf)))

    def combine(self, summaries: Best) -> Best:
        index = jnp.argmin(summaries.value)
        return jax.tree.map(lambda leaf: leaf[index], summaries)


@pytree
class _Paths(Observable):
    count: int = static()

    def summarize(self, values: PyTree, group: Group) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[: self.count], values)

    def combine(self, summaries: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[: self.count], summaries)

    def for_ensemble(self, particles: int) -> "_Paths":
        return _Paths(min(self.count, particles))


def moments(fn: Callable | None = None) -> Observable:
    """`.mean`, `.variance` and `.std` of fn(x), or of x, for each component, and the `.count` behind them."""
    return _Moments(_optional_function(fn))


def histogram(edges: Any, fn: Callable | None = None) -> Observable:
    """The counts of fn(x), or of x, between increasing edges, as `np.histogram` gives them.

    Each component has its own histogram, with the bins on the last axis.
    """
    if not is_traced(edges):
        edges = np.asarray(edges, float)
        if edges.ndim != 1 or len(edges) < 2 or not np.all(edges[1:] > edges[:-1]):
            raise ValueError("edges must be two or more increasing numbers, such as np.linspace(-3, 3, 61)")
    return _Histogram(edges, _optional_function(fn))


def fraction(predicate: Callable) -> Observable:
    """The share of particles for which predicate(x) holds."""
    return _Fraction(_checks.function("predicate", predicate))


def first_passage(predicate: Callable) -> Observable:
    """When predicate(x) first holds, looking at every step: each particle's `.times`, and `.arrived` and `.rate`.

    For a diffusion it allows for crossings between steps. A continued run with the same predicate goes on watching.
    """
    return _FirstPassage(_checks.function("predicate", predicate))


def best(fn: Callable | None = None) -> Observable:
    """The `.value` and `.position` of the particle that is lowest at that step, by the stepper's potential or fn(x)."""
    return _Best(_optional_function(fn))


def paths(count: int) -> Observable:
    """The positions of the first `count` particles, with the axes (record, particle, ...)."""
    return _Paths(_checks.count("count", count, at_least=1))


def _optional_function(fn: Callable | None) -> Callable | None:
    return None if fn is None else _checks.function("fn", fn)


def _apply(fn: Callable | None, x: PyTree, name: str = "the observable's fn") -> PyTree:
    with full_precision():
        return x if fn is None else _checks.call_traced(name, fn, x)


def _holds(predicate: Callable, x: PyTree) -> jax.Array:
    answer = _checks.scalar_result("predicate", _apply(predicate, x, "predicate"))
    if answer.dtype != bool:
        raise TypeError(f"predicate must return True or False, but it returned {answer.dtype}")
    return answer


def _bins_of(values: jax.Array, edges: jax.Array) -> jax.Array:
    """The bin of each value, or some bin for a value that is in none."""
    bins = len(edges) - 1

    def place(values: jax.Array) -> jax.Array:
        return (values - edges[0]) * (bins / (edges[-1] - edges[0]))

    def from_nearest_edge() -> jax.Array:
        nearest = (place(values) + 0.5).astype(jnp.int32).clip(0, bins)
        return nearest - (values < edges.at[nearest].get(mode="promise_in_bounds", wrap_negative_indices=False))

    def by_bisection() -> jax.Array:
        return jnp.searchsorted(edges, values, side="right", method="scan_unrolled").astype(jnp.int32) - 1

    evenly_spaced = (abs(place(edges) - jnp.arange(bins + 1)) < 0.25).all()
    return jax.lax.cond(evenly_spaced, from_nearest_edge, by_bisection).clip(0, bins - 1)


def _per_row(vector: jax.Array, like: jax.Array) -> jax.Array:
    return vector.reshape(-1, *[1] * (like.ndim - 1)).astype(like.dtype)
