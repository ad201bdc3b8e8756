"""Who holds and moves the slabs in a direct call: the threads of one device, or the devices of a mesh."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._settings import own_settings
from jaxdiff._trees import Sealed
from jaxdiff.ensemble.host import threads
from jaxdiff.ensemble.job import Particle
from jaxdiff.ensemble.layout import Layout
from jaxdiff.ensemble.mesh import Split
from jaxdiff.ensemble.plan import Plan
from jaxdiff.ensemble.run import Clock
from jaxdiff.ensemble.slab import Progress, Slabs

_POOL_WORK = 2**30  # of a whole call: less is done before threads have paid for their start


@contextlib.contextmanager
def hire(plan: Plan, job: Sealed, steps: int) -> Iterator["Threads | Devices"]:
    if plan.split:
        yield Devices(plan, job, plan.split)
        return
    worth_threads = steps * plan.layout.particles * plan.layout.work > _POOL_WORK
    with threads(plan.layout.slabs if worth_threads else 1) as pool:
        yield Threads(plan, job, pool)


class Threads:
    def __init__(self, plan: Plan, job: Sealed, pool: ThreadPoolExecutor | None) -> None:
        self.plan, self.pool = plan, pool
        self.job = self._place(job)
        self.firsts = np.arange(plan.layout.slabs, dtype=np.int32) * plan.layout.slab_size
        self._advance: Callable = functools.partial(_jitted(_advance_slab, plan.layout), plan)
        self._join: Callable = functools.partial(_call, Slabs.join)

    def _place(self, tree: Any) -> Any:
        """Copied to the device once, if it will be read there often."""
        return jax.device_put(tree) if self.pool or not self.plan.layout.on_cpu else tree

    def make(self, origin: Sealed) -> None:
        origin = self._place(origin)
        self.slabs = [_call(Slabs.make, self.plan, self.job, origin, first) for first in self.firsts]

    def compile(self, clock: Clock, width: int) -> None:
        """Traced here, since JAX's settings belong to the calling thread, and compiled side by side."""
        if self.pool:
            joining = self.pool.submit(_call.lower(Slabs.join, self.plan, self.job, self.slabs, clock.count).compile)
            example = (self.job, self.slabs[0], self.firsts[0], clock, np.zeros(width, np.int32), np.int32(0))
            self._advance = _jitted(_advance_slab, self.plan.layout).lower(self.plan, *example).compile()
            self._join = joining.result()

    def advance(self, clock: Clock, stops: np.ndarray, legs: np.int32) -> Progress:
        clock = self._place(clock)  # here, since the pool's threads would round a float64 to their own precision
        calls = [(self.job, *slab, clock, stops, legs) for slab in zip(self.slabs, self.firsts, strict=True)]
        each: Callable = self.pool.map if self.pool else map
        ends = list(each(own_settings()(lambda call: jax.block_until_ready(self._advance(*call))), calls))
        self.slabs, self.summaries = [end.slab for end in ends], [end.summaries for end in ends]
        return ends[0]

    def combine(self) -> tuple:
        return _call(Slabs.combine, self.plan, self.job, self.summaries)

    def join(self, count: Any) -> Particle:
        return self._join(self.plan, self.job, self.slabs, count)


@functools.partial(bounded_jit, static_argnums=0, methods=3)
def _call(method: Callable, plan: Plan, job: Sealed, *args: Any) -> Any:
    return method(plan.slabs(job.content), *(arg.content if isinstance(arg, Sealed) else arg for arg in args))


def _advance_slab(plan: Plan, job: Sealed, *args: Any) -> Progress:
    return plan.slabs(job.content).advance(*args)


class Devices:
    """Each method is one program for the whole mesh. Only `combine` communicates, and `join` on an uneven split."""

    def __init__(self, plan: Plan, job: Sealed, split: Split) -> None:
        self.plan, self.job, self.split = plan, split.place(job, P()), split

    def make(self, origin: Sealed) -> None:
        spec = self.split.spec_of(origin.content)
        self.slab = _call_on_mesh(_make, spec, self.split.slabs, self.plan, self.job, self.split.place(origin, spec))

    def compile(self, clock: Clock, width: int) -> None:
        """Left to the first call."""

    def advance(self, clock: Clock, stops: np.ndarray, legs: np.int32) -> Progress:
        advance, clock = _jitted(_advance_mesh, self.plan.layout), self.split.place(clock, P())
        end = jax.block_until_ready(advance(self.plan, self.job, self.slab, clock, stops, legs))
        self.slab, self.summaries = end.slab, end.summaries
        return end

    def combine(self) -> tuple:
        return _call_on_mesh(_combine, self.split.slabs, P(), self.plan, self.job, self.summaries)

    def join(self, count: Any) -> Particle:
        specs = (self.split.slabs, P())
        return _call_on_mesh(_join, specs, self.split.rows, self.plan, self.job, (self.slab, count))


def _make(slabs: Any, origin: Sealed) -> Any:
    return slabs.make(origin.content, slabs.split.first())


def _combine(slabs: Slabs, summaries: tuple) -> tuple:
    return slabs.combine([summaries])


def _join(slabs: Slabs, slab_and_count: tuple) -> Particle:
    slab, count = slab_and_count
    return slabs.join([slab], count)


@functools.partial(bounded_jit, static_argnums=(0, 1, 2), methods=3)
def _call_on_mesh(function: Callable, in_spec: Any, out_spec: P, plan: Plan, job: Sealed, argument: Any) -> Any:
    def on_device(job: Sealed, argument: Any) -> Any:
        return function(plan.slabs(job.content), argument)

    assert plan.split
    return plan.split.map(on_device, (P(), in_spec), out_spec)(job, argument)


def _advance_mesh(plan: Plan, job: Sealed, slab: Any, *shared: Any) -> Progress:
    split = plan.split
    assert split

    def on_device(job: Sealed, slab: Any, shared: tuple) -> Progress:
        return _advance_slab(plan, job, slab, split.first(), *shared)

    specs: Any = (split.slabs, P(), P(), P(), split.slabs)
    return split.map(on_device, (P(), split.slabs, P()), Progress(*specs))(job, slab, shared)


def _jitted(advance: Callable, layout: Layout) -> Any:
    return _jit_with_options(advance, tuple(layout.compiler_options.items()))


@functools.cache
def _jit_with_options(advance: Callable, options: tuple) -> Any:
    return bounded_jit(advance, static_argnums=0, donate_argnums=2, compiler_options=dict(options))
