"""Two ways to run the same slab functions: in rounds from the host, or as one pure loop."""

import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._progress import progress_bar
from jaxdiff._trees import Sealed
from jaxdiff.ensemble.checkpoint.saver import Saver
from jaxdiff.ensemble.crews import hire
from jaxdiff.ensemble.job import Origin
from jaxdiff.ensemble.mesh import largest_of_hosts
from jaxdiff.ensemble.plan import Plan
from jaxdiff.ensemble.records import Records
from jaxdiff.ensemble.run import Outcome

_ROUND_SECONDS = 0.25  # between chances to show progress, to save and to stop
_FIRST_ROUND_WORK = 2**31
_WINDOW_BYTES, _WINDOW_RECORDS = 2**20, 1024  # of the records that one round can hold


def run_from_host(
    job: Sealed, origin: Sealed, plan: Plan, records: Records, progress: bool | None, saver: Saver | None
) -> Outcome:
    """Take all slabs through rounds of legs. Rounds end where legs end, so their timing changes no result."""
    layout, clock, rows, recorded = plan.layout, job.content.began, [], 0
    records = records.in_groups(layout.records)
    start = int(clock.count)
    if saver and (saved := saver.restore()):
        origin = Sealed(Origin(saved.particles, "saved", layout.particles))
        clock, rows, recorded = saved.clock, [(saved.times, saved.records)], len(saved.times)

    stops, done = (start + records.stops).astype(np.int32), int(clock.count) - start
    legs_done, legs_until = 0, records.legs_until_stops(layout.leg, recorded, done)
    fitting = _WINDOW_BYTES // (layout.records * (plan.summary_bytes + 4))
    width = 1 if len(stops) == 1 else min(max(fitting, 1), _WINDOW_RECORDS)
    budget = max(1, _FIRST_ROUND_WORK // (layout.leg * (layout.work * layout.slab_size * layout.slabs + 1000)))

    def outcome() -> Outcome:
        times, table = jax.tree.map(lambda *parts: np.concatenate(parts), *rows) if rows else ((), ())
        return Outcome(crew.join(clock.count), clock, times, table)

    with hire(plan, job, records.steps) as crew, progress_bar(records.steps, progress, "step", done) as show:
        crew.make(origin)
        crew.compile(clock, width)
        while recorded < len(stops):
            window = stops.take(np.arange(recorded, recorded + width), mode="clip")
            legs = int(min(budget, legs_until.take(recorded + width - 1, mode="clip") - legs_done))
            began = time.perf_counter()
            end = crew.advance(clock, window, np.int32(legs))
            (seconds,) = largest_of_hosts(plan.split, time.perf_counter() - began)
            budget = max(1, int(min(_ROUND_SECONDS / seconds * legs, 16 * budget, 2**30)))

            clock, new = end.clock, int(end.recorded)
            if new:
                table = end.times, crew.combine() if job.content.observables else ()
                rows.append(_first_rows(table, new * layout.records))
            legs_done, recorded = legs_done + legs, recorded + new
            show(int(clock.count) - start)
            if saver:
                saver.after_round(int(clock.count), outcome)
        final = outcome()
    if saver:
        saver.save(int(clock.count), lambda: final)
    return final


def _first_rows(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count].copy(), tree)


def run_purely(job: Sealed, origin: Sealed, plan: Plan, records: Records) -> Outcome:
    """The whole run as one traced computation."""
    records = records.in_groups(plan.layout.records)
    legs = int(records.legs_until_stops(plan.layout.leg)[-1])
    return _run_purely(plan, legs, job, origin, records.stops.astype(np.int32))


@functools.partial(bounded_jit, static_argnums=(0, 1))
def _run_purely(plan: Plan, legs: int, job: Sealed, origin: Sealed, stops: jax.Array) -> Outcome:
    run = functools.partial(_run_slab, plan, legs)
    if not (split := plan.split):
        return run(job, origin, stops)
    spec, shared = split.spec_of(origin.content), P()
    outcome: Any = (split.rows, shared, shared, shared)
    on_mesh = split.map(run, (shared, spec, shared), Outcome(*outcome))
    return on_mesh(split.place(job, shared), split.place(origin, spec), stops)


def _run_slab(plan: Plan, legs: int, sealed_job: Sealed, origin: Sealed, stops: jax.Array) -> Outcome:
    job, first = sealed_job.content, plan.split.first() if plan.split else jnp.int32(0)
    slabs = plan.slabs(job, differentiable=True)
    end = slabs.advance(slabs.make(origin.content, first), first, job.began, job.began.count + stops, legs)
    return Outcome(slabs.join([end.slab], end.clock.count), end.clock, end.times, slabs.combine([end.summaries]))
