"""What `minimize` returns."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxdiff._trees import PyTree


class Status(enum.IntEnum):
    """Why a search ended; `RUNNING` if it has not. `Result.message` says the same in words."""

    CONVERGED = 0
    TARGET = 1
    MAXFEV = 2
    TIMEOUT = 3
    CALLBACK = 4
    INTERRUPTED = 5
    NOTHING_FINITE = 6
    UNBOUNDED = 7
    STILL_IMPROVING = 8
    RUNNING = 9


_MESSAGES = {
    Status.CONVERGED: "further search found nothing lower",
    Status.TARGET: "reached the target",
    Status.MAXFEV: "used up maxfev",
    Status.TIMEOUT: "reached the timeout",
    Status.CALLBACK: "stopped by the callback",
    Status.INTERRUPTED: "interrupted",
    Status.NOTHING_FINITE: "fun was NaN or infinite at every point tried",
    Status.UNBOUNDED: "fun is unbounded: it falls without end",
    Status.STILL_IMPROVING: "still improving at the default limit on effort; give a timeout to search for longer",
    Status.RUNNING: "still searching",
}


class Minimum(NamedTuple):
    """A local minimum: its point, its value, and how many descents ended there."""

    x: PyTree
    fun: float
    hits: int


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What `minimize` returns, and what its callback and `AskTell.result` give on the way.

    Attributes:
        x: the best point, as NumPy values shaped like `x0` or the bounds.
        fun: its value; with noise, the mean of fresh readings. inf if nothing finite was found.
        status: why the search ended.
        nit: its rounds; the callback runs after each.
        nfev: its evaluations.
        njev: how many of those also took the gradient.
        fun_error: the standard error of `fun`, if the function is noisy.
    """

    x: PyTree
    fun: float
    status: Status
    nit: int
    nfev: int
    njev: int
    fun_error: float = 0.0
    target: float | None = dataclasses.field(default=None, repr=False)
    list_minima: Callable[[], list[Minimum]] = dataclasses.field(default=list, repr=False)

    @property
    def success(self) -> bool:
        """False if nothing finite was found, the function falls without end, or a target was missed."""
        return abs(self.fun) < float("inf") and self.status != Status.UNBOUNDED and not self._missed

    @property
    def message(self) -> str:
        """Why the search ended, and why it failed if it did."""
        message = _MESSAGES[self.status]
        if not self.fun < float("inf") and self.status != Status.NOTHING_FINITE:
            return f"{message}; {_MESSAGES[Status.NOTHING_FINITE]}"
        return f"{message}; the target {self.target:g} was not reached" if self._missed else message

    @functools.cached_property
    def minima(self) -> list[Minimum]:
        """The distinct minima found, best first, each with `.x`, `.fun` and `.hits`."""
        return self.list_minima()

    def astype(self, dtype: Any) -> "Result":
        """With its points in another precision."""

        def cast(x: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: leaf.astype(dtype), x)

        def list_minima() -> list[Minimum]:
            return [minimum._replace(x=cast(minimum.x)) for minimum in self.minima]

        return dataclasses.replace(self, x=cast(self.x), list_minima=list_minima)

    @property
    def _missed(self) -> bool:
        return self.target is not None and not self.fun <= self.target

    def __str__(self) -> str:
        error = f" ± {self.fun_error:.2g}" if self.fun_error else ""
        lines = {"message": self.message, "success": self.success, "fun": f"{self.fun}{error}", "x": self.x}
        lines |= {"nfev": f"{self.nfev:,}", "minima": len(self.minima)}
        return "\n".join(f"{name:>7}: " + str(value).replace("\n", "\n" + " " * 9) for name, value in lines.items())
