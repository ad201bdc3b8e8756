"""Runs several moves side by side, and gives most effort to the one that is ahead.

Effort is counted in operations, not in seconds, so that a repeated search takes the same course.
"""

import dataclasses
import math
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from jaxdiff.minimizer.hops import Hops
from jaxdiff.minimizer.ledger import Ledger
from jaxdiff.minimizer.move import Move
from jaxdiff.minimizer.searcher import Problem, Searcher

_FIRST_ROUND, _LONGEST_ROUND = 4e6, 1e9  # operations for each thread
_GROWTH = 0.15  # a round's share of the effort so far
_SHARES = (5, 1.5, 1.0)  # by rank
_REFINING = 0.3  # the share of a move's effort that may go to descents from its best point
_MAX_TURN = 2**30
_REFUSAL_EFFORT = 3e7  # an error takes some milliseconds to raise

Task = list[tuple[Searcher, int]]
"""Searchers to run one after another, and their turns."""


@dataclasses.dataclass
class Arm:
    move: Move
    value: float = np.inf
    queue: float = 0.0
    """The arm with the least goes next."""
    searchers: dict[tuple, Searcher] = dataclasses.field(default_factory=dict)
    refined: float = np.inf
    """A point must be lower than this to be worth refining."""
    credit: float = 0.0
    """Effort that it may spend on refining."""


class Portfolio:
    """There is one problem for each thread. The first move goes first, and so does the first refiner."""

    def __init__(
        self,
        moves: list[Move],
        refiners: list[Move],
        problems: list[Problem],
        ledger: Ledger,
        pool: Executor,
        seed: Any,
    ) -> None:
        self.arms, self.refiners = [Arm(move) for move in moves], refiners
        self.problems, self.ledger, self.pool = problems, ledger, pool
        self.random = np.random.default_rng(seed)
        self.refusal: Exception | None = None
        """The latest error by which the function has refused a point."""
        self._running: list[tuple[Arm | None, Task]] = []

    def cost(self, move: Move) -> float:
        """Of one turn."""
        work = self.problems[0].profile.work
        return move.overhead(self.ledger.space.size) + work * (move.evaluations + 2 * move.gradients)

    def explore(self, evaluations: float) -> bool:
        """Run one round within so many evaluations. False if no turn fits."""
        ledger = self.ledger
        # With a target, the first round is one arm's alone, and not charged to it, so that an easy problem
        # compiles no other.
        threads = len(self.problems) if ledger.rounds or self.problems[0].target == -np.inf else 1
        cost = self.cost(self.arms[0].move)
        effort = min(max(_GROWTH * ledger.effort / threads, _FIRST_ROUND), _LONGEST_ROUND)
        effort = min(effort, cost * evaluations / self.arms[0].move.evaluations / 8)
        effort = max(effort, cost * (3 if ledger.rounds else _first_turns(ledger.space.size, threads)))
        tasks: list[tuple[Arm | None, Task]] = []
        for problem in self.problems[:threads]:
            arms = [arm for arm in self.arms if arm.move.evaluations <= evaluations]
            if arms:
                arm = min(arms, key=lambda arm: arm.queue)
                arm.queue += effort / self._share(arm) if threads > 1 or ledger.rounds else 0
                copy = sum(arm is other and task[0][0].problem is problem for other, task in tasks)
                tasks.append((arm, self._task(arm, problem, copy, effort, evaluations)))
                evaluations -= sum(searcher.move.evaluations * turns for searcher, turns in tasks[-1][1])
        futures = self._submit(tasks)
        if threads > 1 and not ledger.rounds and evaluations == self.problems[0].brake.deadline == math.inf:
            # With no limit every move will run, so the first thread to come free compiles those that wait.
            for arm in self.arms[threads:]:
                waiting = Searcher(arm.move, self.problems[0], np.zeros(2, np.uint32), ledger.space.start, local=False)
                self.pool.submit(waiting.prepare)
        self._await(futures)
        ledger.rounds += bool(tasks)
        return bool(tasks)

    def _share(self, arm: Arm) -> float:
        """By rank; arms that have found the same value share their ranks."""
        ahead = sum(self.ledger.is_lower(other.value, arm.value) for other in self.arms)
        behind = sum(self.ledger.is_lower(arm.value, other.value) for other in self.arms)
        shares = _SHARES[ahead : len(self.arms) - behind]
        return sum(shares) / len(shares) if self.ledger.rounds > 2 else 1.0

    def _task(self, arm: Arm, problem: Problem, copy: int, effort: float, evaluations: float) -> Task:
        space, refiner = self.ledger.space, self.refiners[0]
        searcher = arm.searchers.get((problem.device, copy))
        if searcher is None or searcher.turn > _MAX_TURN:
            scatter = 0.6 * space.scale * (self.random.random(space.start.shape) - 0.5)
            stays = space.is_open | (not arm.searchers)
            start = np.where(stays, space.start, space.centre + scatter).astype(space.dtype)
            searcher = arm.searchers[problem.device, copy] = self._searcher(arm.move, problem, start, local=False)
        turns = int(min(math.ceil(effort / self.cost(arm.move)), evaluations / arm.move.evaluations))
        arm.credit += _REFINING * effort
        if isinstance(arm.move, Hops) or arm.credit <= 0 or not self.ledger.is_lower(searcher.value, arm.refined):
            return [(searcher, turns)]
        arm.refined = searcher.value
        spare = evaluations - turns * arm.move.evaluations
        descent = int(min(100 + 4 * space.size, 1000, spare / refiner.evaluations))
        return [(self._searcher(refiner, problem, searcher.x, local=True), descent), (searcher, turns)]

    def _searcher(self, move: Move, problem: Problem, start: np.ndarray, local: bool) -> Searcher:
        return Searcher(move, problem, self.random.integers(2**32, size=2, dtype=np.uint32), start, local)

    def refine(self, move: Move, start: np.ndarray, turns: int, maxfev: float) -> Any:
        """Run a move locally, and give its final state; None if the search is over, or out of time or evaluations."""
        ledger, problem = self.ledger, self.problems[0]
        turns = int(min(turns, (maxfev - ledger.nfev) / move.evaluations))
        if not (turns and problem.target < ledger.value < np.inf) or problem.brake.is_on:
            return None
        searcher = self._searcher(move, problem, start, local=True)
        self._await(self._submit([(None, [(searcher, turns)])]))
        return searcher.progress.state

    def _submit(self, tasks: list[tuple[Arm | None, Task]]) -> list[Future]:
        """Only the pool evaluates, so that Ctrl-C, which stops the calling thread, loses nothing."""
        self._running = tasks
        return [self.pool.submit(_work, task, self.ledger.value) for _, task in tasks]

    def _await(self, futures: list[Future]) -> None:
        for future in futures:
            future.result()
        self.collect()

    def collect(self) -> None:
        """Enter what the latest tasks have done in the ledger."""
        for arm, task in self._running:
            for searcher, _ in task:
                effort = self.ledger.enter(searcher, self.cost(searcher.move))
                if searcher.refusals:
                    self.ledger.effort += _REFUSAL_EFFORT * len(searcher.refusals)
                    self.refusal = searcher.refusals.pop()
                    searcher.refusals.clear()
                if arm:
                    arm.value = min(arm.value, searcher.value)
                    arm.credit = min(arm.credit - effort * searcher.local, 0)


def _first_turns(size: int, threads: int) -> int:
    """On one thread there are enough for a whole descent, which may meet the target."""
    return 30 + (min(size // 8, 300) if threads == 1 else 0)


def _work(task: Task, record: float) -> None:
    for searcher, turns in task:
        with searcher.problem.settings():
            searcher.run(turns, record)
        if searcher.value <= searcher.problem.target:
            break
