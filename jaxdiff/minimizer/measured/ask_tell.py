"""`AskTell`: the search without gradients, with the loop in the user's hands."""

import collections
import functools
import math
import reprlib
from typing import Any

import jax
import numpy as np

from jaxdiff import _checks
from jaxdiff._trees import PyTree
from jaxdiff.minimizer.measured import storage
from jaxdiff.minimizer.measured.chart import Chart, chart_out
from jaxdiff.minimizer.measured.exact import Exact
from jaxdiff.minimizer.measured.noisy import Noisy
from jaxdiff.minimizer.request import check_request
from jaxdiff.minimizer.result import Minimum, Result, Status
from jaxdiff.minimizer.space import Form, make_space

_LARGEST = 5000  # coordinates


class AskTell:
    """The search of `minimize` for a function that you evaluate yourself. It can be pickled at any moment.

    Repeat `points = opt.ask()` and `opt.tell(values)` until `opt.done`, or as long as you like; then read `opt.result`.

    Args:
        x0, bounds, seed, target, dtype: as in `minimize`.
        noisy: whether readings at one point vary. The mean is then minimised.
        maxfev: the readings that you mean to take, if known. It ends with the answer polished or, with noise, measured.

    >>> import numpy as np
    >>> opt = AskTell(bounds=[(-5, 5)] * 2, maxfev=30)
    >>> while not opt.done:
    ...     opt.tell([np.sum((x - 1) ** 2) for x in opt.ask()])
    >>> opt.result.x.round(4)
    array([1., 1.])
    """

    __module__ = "jaxdiff"  # the name that pickles hold

    def __init__(
        self,
        *,
        x0: PyTree = None,
        bounds: Any = None,
        noisy: bool = False,
        seed: Any = None,
        target: float | None = None,
        maxfev: float | None = None,
        dtype: Any = np.float64,
    ) -> None:
        request = check_request(float, x0, bounds, (), "auto", seed, target, maxfev, None, None, None, dtype)
        with jax.enable_x64(True):
            space, self._form = make_space(x0, bounds, request.dtype, _check_size)
        with np.errstate(all="ignore"):
            self._chart, region = chart_out(space, np.random.Generator(np.random.PCG64(request.seed)))
        self._strategy = Noisy.over(region, request.target) if _checks.flag("noisy", noisy) else Exact.over(region)
        self._target, self.maxfev = request.target, request.maxfev
        # The round under way, with as many values as have been told.
        self._points, self._values = np.zeros((0, region.size)), np.zeros(0)
        self._asked = self._rounds = 0

    def ask(self, count: int | None = None) -> PyTree:
        """The next points, along a leading axis of every leaf: `count` at most. Until `tell`, they stay the same."""
        most = _checks.MAX_COUNT if count is None else _checks.count("count", count, at_least=1)
        if (left := self._maxfev - self.nfev) < 1:
            raise ValueError(f"maxfev={self._maxfev:g} is used up; read opt.result, or raise opt.maxfev to go on")
        with np.errstate(all="ignore"):
            if not len(self._points):
                self._points = self._strategy.propose(left)
            points = self._chart.place(self._points[len(self._values) :][: int(min(left, most))])
        self._asked = len(points)
        return self._form.unflatten(points)

    def tell(self, values: Any) -> None:
        """Give a value for each point of the latest `ask`, in order; NaN or masked for a reading that failed."""
        if not self._asked:
            raise ValueError("no points are waiting for values: call ask before each tell")
        values = as_values("tell needs", values, self._asked)
        strategy, points, values = self._strategy, self._points, np.concatenate([self._values, values])
        self._values, strategy.count, self._asked = values, strategy.count + self._asked, 0
        with np.errstate(all="ignore"):
            strategy.see(points[: len(values)], values)
            if len(values) == len(points):
                self._points, self._values, self._rounds = points[:0], values[:0], self._rounds + 1
                strategy.update(points, values)

    @property
    def nfev(self) -> int:
        """The values told so far."""
        return self._strategy.count

    @property
    def fun(self) -> float:
        """`result.fun`, which is quicker to read here."""
        return self._strategy.value

    @property
    def nit(self) -> int:
        """The rounds completed. The points of a round do not depend on each other's values."""
        return self._rounds

    @property
    def maxfev(self) -> float:
        """Set it to go on for longer, or to end sooner."""
        return self._maxfev

    @maxfev.setter
    def maxfev(self, maxfev: float | None) -> None:
        is_absent = maxfev is None or maxfev == math.inf
        self._maxfev = math.inf if is_absent else float(_checks.number("maxfev", maxfev, at_least=1)) // 1

    @property
    def done(self) -> bool:
        """Whether the target is met, maxfev is used up or, with neither given, more search seems of no use."""
        return self._status != Status.RUNNING

    @property
    def _status(self) -> Status:
        strategy, is_limited = self._strategy, self._maxfev < math.inf
        if strategy.has_run_away:
            return Status.UNBOUNDED
        if self._target is not None and strategy.has_reached(self._target):
            return Status.TARGET
        if self.nfev >= self._maxfev:
            return Status.MAXFEV
        is_pinned = self._rounds and not strategy.region.size
        if is_pinned or (not is_limited and strategy.has_done_enough):
            if strategy.value == math.inf:
                return Status.NOTHING_FINITE
            if is_pinned or self._target is None:
                return Status.CONVERGED
        return Status.RUNNING

    @property
    def result(self) -> Result:
        """The result so far. With noise, `x` is the latest point whose value has been estimated."""
        strategy = self._strategy
        minima = functools.partial(_list_minima, self._chart, self._form, strategy.list_minima())
        x, counts = _point(self._chart, self._form, strategy.x), (self._rounds, self.nfev, 0)
        return Result(x, strategy.value, self._status, *counts, strategy.error, self._target, minima)

    def __getstate__(self) -> dict:
        fields = {name: storage.to_plain(value) for name, value in vars(self).items() if name != "_form"}
        return {"version": storage.VERSION, "example": self._form.unflatten(self._chart.template), "fields": fields}

    def __setstate__(self, state: dict) -> None:
        if (version := state["version"]) != storage.VERSION:
            raise ValueError(
                f"this AskTell was saved in format {version}, and this jaxdiff reads format {storage.VERSION}; "
                "load it with the release that saved it"
            )
        vars(self).update({name: storage.from_plain(value) for name, value in state["fields"].items()})
        leaves, structure = jax.tree.flatten(state["example"])
        self._form = Form(structure, tuple(map(np.shape, leaves)))


def _check_size(size: int) -> None:
    if size > _LARGEST:
        raise ValueError(
            f"x has {size:,} coordinates, and a search without gradients takes at most {_LARGEST:,}: each "
            f"of its matrices would need {8 * size**2 / 1e9:.2g} GB. Write the function with jax.numpy"
        )


def as_values(demand: str, values: Any, count: int) -> np.ndarray:
    """`demand` begins the message if they are not `count` real numbers."""
    try:
        array = np.asarray(_unmasked(values))
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{demand} real numbers, with NaN for a failure, but got {reprlib.repr(values)}")
    if array.size != count or (count > 1 and count not in array.shape):
        wanted = "one number for one point" if count == 1 else f"one number for each of the {count} points"
        raise ValueError(f"{demand} {wanted}, but got shape {array.shape}")
    return array.astype(float).ravel()


def _unmasked(values: Any) -> Any:
    """NaN for what is masked, where `np.asarray` would bring out the number that it hides."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data) if values.dtype.kind in "biuf" else values
    if isinstance(values, list | tuple | collections.deque):
        return [value if isinstance(value, float) else _unmasked(value) for value in values]
    return values


def _point(chart: Chart, form: Form, x: np.ndarray) -> PyTree:
    with np.errstate(all="ignore"):
        return form.unflatten(chart.place(x[None])[0])


def _list_minima(chart: Chart, form: Form, minima: list[tuple[np.ndarray, float, int]]) -> list[Minimum]:
    return [Minimum(_point(chart, form, x), value, hits) for x, value, hits in minima]
