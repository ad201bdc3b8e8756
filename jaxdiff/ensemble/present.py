"""The user's code as it is at this call. The loops see nothing else, so they are never stale and seldom compile."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdiff import _checks, _laws, noise
from jaxdiff._jaxpr.fingerprint import signature
from jaxdiff._jaxpr.frozen import Frozen, freeze, shapes_of
from jaxdiff._jaxpr.indices import check_indices
from jaxdiff._jaxpr.tracing import trace
from jaxdiff._laws import Law
from jaxdiff._trees import PyTree, as_position, flatten_exactly, is_ours, pytree, select, static, without_functions
from jaxdiff.ensemble.job import Job, Origin, initial_state
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.run import Watch
from jaxdiff.observe import Group, Observable, Watcher
from jaxdiff.steppers.protocol import Rule, State, Stepper

_ANOTHER_KIND = "x0 is the state of another kind of stepper; give run.positions to start this one afresh"


@pytree
class FrozenStepper:
    init: Frozen
    step: Frozen
    step_size: Law


def frozen_start(job: Job, origin: Origin) -> tuple[Job, Origin, PyTree]:
    """The job, as yet without its observables."""
    stepper, origin, point = frozen_stepper(job.stepper, origin)
    return Job(stepper, (), job.seed, job.began), origin, point


def frozen_stepper(stepper: Stepper, origin: Origin) -> tuple[Any, Origin, PyTree]:
    """The stepper and the origin, and the shapes of one position."""
    if origin.kind == "sampler":
        sampler = freeze(_draw, noise.Keys.shape(), data=(origin.source,))
        origin, start = dataclasses.replace(origin, source=sampler), sampler.program.outputs
    else:
        start = _one_row(origin.source) if origin.has_rows else shapes_of(origin.source)
    state = start[0] if origin.kind == "run" else None
    point = start if state is None else state.position
    if isinstance(stepper, Rule):
        if not isinstance(state, State | None):
            raise TypeError(_ANOTHER_KIND)
        return stepper.frozen(point), origin, point

    init = freeze(lambda x, stepper: initial_state(stepper, x), point, data=(stepper,))
    if state is None:
        state = init.program.outputs
    elif _kind_of(state) != _kind_of(init.program.outputs):
        raise TypeError(_ANOTHER_KIND)
    elif isinstance(state, State):
        state = state._replace(recall=init.program.outputs.recall)
    step = freeze(_step, noise.Keys.shape(), state, data=(stepper,))
    check_indices("the stepper", step)
    step_size = _laws.frozen("step_size", getattr(stepper, "step_size", 1.0), np.int32)
    return FrozenStepper(init, step, step_size), origin, state.position


def _kind_of(state: Any) -> tuple:
    return flatten_exactly(state._replace(recall=None) if isinstance(state, State) else state)[1]


def _one_row(rows: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.update(shape=leaf.shape[1:]), shapes_of(rows))


def _with_rows(count: int, one: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape), leaf.dtype), one)


def _draw(key: jax.Array, sampler: Any) -> PyTree:
    return as_position("x0(key)", _checks.call_traced("x0(key)", sampler, key))


def _step(key: jax.Array, state: Any, stepper: Stepper) -> Any:
    return _checks.call_traced("the stepper", stepper.step, key, state)


@pytree
class _Reductions:
    summarize: Frozen
    combine: Frozen


@pytree
class FrozenObservable(Observable):
    measurement: Frozen
    reductions: Any

    def measure(self, x: PyTree, stepper: Any) -> PyTree:
        return self.measurement(x)

    def summarize(self, values: PyTree, group: Group) -> PyTree:
        return self.reductions.summarize(values, group)

    def combine(self, summaries: PyTree) -> PyTree:
        return self.reductions.combine(summaries)


@pytree
class FrozenWatcher(FrozenObservable, Watcher):
    first_note: Frozen
    since: Any
    """The time from which its notes are taken."""
    is_resumed: Any
    """Whether that was before this call."""
    signature: Any
    """Of what it looks for, if it follows the path."""
    follows_path: bool = static(default=False)

    def start(self, x: PyTree, time: jax.Array) -> PyTree:
        return self.first_note(x, time)

    def watch(self, note: PyTree, x: PyTree, time: jax.Array) -> PyTree:
        return self.measurement(note, x, time)

    def summarize(self, values: PyTree, group: Group) -> PyTree:
        return super().summarize(values, group._replace(start_time=self.since))


def frozen_observable(observable: Observable, stepper: Stepper, point: PyTree, time: Any, layout: Layout) -> Any:
    if isinstance(observable, Watcher):
        start = freeze(lambda x, time, own: own.start(x, time), point, time, data=(observable,))
        values = start.program.outputs
        measure = freeze(lambda note, x, time, own: own.watch(note, x, time), values, point, time, data=(observable,))
    else:
        measure = freeze(lambda x, own, stepper: own.measure(x, stepper), point, data=(observable, stepper))
        values = measure.program.outputs
    check_indices("an observable", measure)
    reductions = _reductions(observable, values, time, layout)
    if isinstance(observable, Watcher):
        name = signature(trace(observable.watch, values, point, time)[0]) if observable.follows_path else None
        return FrozenWatcher(measure, reductions, start, time, np.False_, name, observable.follows_path)
    return FrozenObservable(measure, reductions)


def _reductions(observable: Observable, values: PyTree, time: Any, layout: Layout) -> Any:
    """Ours cannot change, and take longer to trace than a short run does."""
    if is_ours(observable):
        return without_functions(observable)
    flags: Any = jax.ShapeDtypeStruct((layout.share,), bool)
    group = Group(flags, time, time, flags)
    rows = _with_rows(layout.share, values)
    summarize = freeze(lambda rows, group, own: own.summarize(rows, group), rows, group, data=(observable,))
    rows = _with_rows(layout.slabs, summarize.program.outputs)
    return _Reductions(summarize, freeze(lambda rows, own: own.combine(rows), rows, data=(observable,)))


def with_observables(job: Job, origin: Origin, observables: list, earlier: tuple[Watch, ...]) -> tuple[Job, Origin]:
    """Those that follow the path go on from an earlier watch for the same thing, if there is one."""
    notes = [None] * len(observables)
    for i, watcher in enumerate(observables):
        if _follows_path(watcher):
            shapes = jax.tree.map(jnp.shape, watcher.first_note.program.outputs)
            if fitting := [watch for watch in earlier if jax.tree.map(jnp.shape, _one_row(watch.notes)) == shapes]:
                is_resumed, since, notes[i] = _find_watch(watcher.signature, watcher.since, fitting)
                observables[i] = dataclasses.replace(watcher, since=since, is_resumed=is_resumed)
    return dataclasses.replace(job, observables=tuple(observables)), dataclasses.replace(origin, notes=tuple(notes))


def watches_of(job: Job, notes: tuple) -> tuple[Watch, ...]:
    pairs: Any = zip(job.observables, notes, strict=True)
    return tuple(Watch(watcher.signature, watcher.since, own) for watcher, own in pairs if _follows_path(watcher))


def _follows_path(observable: Observable) -> bool:
    return isinstance(observable, Watcher) and observable.follows_path


@jax.jit
def _find_watch(signature: jax.Array, now: jax.Array, earlier: list[Watch]) -> tuple[jax.Array, jax.Array, PyTree]:
    """Whether one has the signature, the time from which to count, and the notes of that one."""
    found = earlier[0]
    for watch in earlier[1:]:
        found = select(watch.signature == signature, watch, found)
    is_found = found.signature == signature
    return is_found, jnp.where(is_found, found.since, now), found.notes
