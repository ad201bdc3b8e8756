"""One run of one move on one device, driven from the host."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxdiff._jaxpr.frozen import Frozen
from jaxdiff._settings import own_settings
from jaxdiff._trees import Sealed, flatten_exactly
from jaxdiff.ensemble.layout import WIDE_VECTORS
from jaxdiff.minimizer import evaluator
from jaxdiff.minimizer.evaluator import Orders, Progress
from jaxdiff.minimizer.move import Move
from jaxdiff.minimizer.objective import Profile
from jaxdiff.minimizer.space import Space
from jaxdiff.minimizer.tolerant import TolerantLoop

_SLICE_SECONDS = 0.1  # between chances to stop
_CPU_OPTIONS = WIDE_VECTORS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}  # each has a core to itself


@dataclasses.dataclass
class Brake:
    deadline: float
    """On the clock of `time.perf_counter`."""

    @property
    def is_on(self) -> bool:
        return time.perf_counter() > self.deadline


class Problem(NamedTuple):
    """What all searchers on a device share."""

    objective: Frozen
    profile: Profile
    space: Space
    device: Any
    target: Any
    brake: Brake

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """Each thread has its own."""
        with jax.enable_x64(self.space.dtype.itemsize == 8), own_settings():
            yield


class Searcher:
    def __init__(self, move: Move, problem: Problem, stream: np.ndarray, start: np.ndarray, local: bool) -> None:
        self.move, self.problem, self.local = move, problem, local
        data = (Sealed(move), problem.objective.scalars, problem.objective.arrays, problem.space)
        self._stream, self._inputs = stream, (data, np.broadcast_to(start, (len(start), move.width)), np.bool_(local))
        self.progress: Any = None
        self.turn, self.x, self.value = 0, start[:, :1], np.inf
        self.has_finished = False
        self.refusals: list[Exception] = []
        """The errors that the function has raised since the last report."""
        self._reported = 0
        self._logs: list[np.ndarray] = []

    def prepare(self) -> None:
        """Compile, unless that is done."""
        if self.progress is None:
            with self.problem.settings():
                self._loop = _compiled(self.problem, (*self._inputs, self._orders(0, np.inf)))
            self.progress = self._loop.blank

    def _orders(self, until: int, record: float) -> Orders:
        return Orders(self._stream, np.int32(until), self.problem.target, self.problem.space.dtype.type(record))

    def run(self, turns: int, record: float) -> None:
        """Take up to so many turns, in slices whose timing changes no result."""
        problem, end, seconds = self.problem, self.turn + turns, 0.0
        extra = [self.refusals] if problem.profile.may_refuse else []
        while self.turn < end and self.value > problem.target and not self.has_finished:
            self.prepare()
            orders, began = self._orders(min(end, self.turn + self._loop.pace), record), time.perf_counter()
            self.progress, is_paused = self._loop.run(self.progress, *self._inputs, orders, *extra)
            turn, taken = int(self.progress.turn), time.perf_counter() - began
            self._loop.pace = int(_SLICE_SECONDS * (turn - self.turn) / taken) + 1
            self.turn, self.x, self.value = turn, np.asarray(self.progress.x), float(self.progress.value)
            self.has_finished = self.local and bool(is_paused)
            if log := getattr(self.progress.state, "log", None):
                self._logs.append(np.asarray(log.rows)[: int(log.filled)])
            # A moment's grace, so that a compilation which used up the time was not in vain.
            if (seconds := seconds + taken) > _SLICE_SECONDS / 2 and problem.brake.is_on:
                break

    def report(self) -> tuple[int, list[np.ndarray]]:
        """The turns taken, and the logs of the minima reached, since the last report."""
        news = self.turn - self._reported, self._logs
        self._reported, self._logs = self.turn, []
        return news


@dataclasses.dataclass
class _Loop:
    run: Any
    blank: Progress
    """A state that makes it begin."""
    pace: int = 1
    """Turns in a slice."""


_compiling: dict[type, threading.Lock] = {}


def _compiled(problem: Problem, inputs: tuple) -> _Loop:
    program, device, (sealed, *_) = problem.objective.program, problem.device, inputs[0]
    numbers, structure = flatten_exactly(sealed)
    key = (structure, tuple(map(jax.typeof, numbers)), problem.space.wraps, device)
    if key in (executables := problem.profile.executables):
        return executables[key]

    def unpack(data: tuple) -> tuple[Move, Frozen, Space]:
        move, scalars, arrays, space = data
        return move.content.bound_to(space), Frozen(scalars, arrays, program), space

    @jax.jit  # so that it is traced once
    def begin(data: tuple, start: jax.Array, local: jax.Array, orders: Orders) -> Progress:
        move, _, space = unpack(data)
        return evaluator.begin(move, space, orders.stream, start, local)

    def search(now: Progress, data: tuple, start: jax.Array, local: jax.Array, orders: Orders) -> tuple:
        move, objective, space = unpack(data)
        now = lax.cond(now.turn == 0, lambda: begin(data, start, local, orders), lambda: now)
        end = evaluator.advance(move, objective, space, now, orders, device.platform == "cpu")
        return end, move.is_paused(end.state)

    with _compiling.setdefault(type(sealed.content), threading.Lock()):
        if key not in executables:
            shapes = begin.eval_shape(*inputs)
            blank = jax.device_put(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes), device)
            options = _CPU_OPTIONS if device.platform == "cpu" else {}
            if problem.profile.may_refuse:
                executables[key] = _Loop(TolerantLoop(unpack, begin), blank)
            else:
                executables[key] = _Loop(jax.jit(search).lower(blank, *inputs).compile(options), blank)
    return executables[key]
