"""The arguments of `minimize`, checked."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdiff import _checks, noise
from jaxdiff._trees import PyTree
from jaxdiff.minimizer.porting import check_callback
from jaxdiff.minimizer.result import Result
from jaxdiff.steppers.protocol import check_args


@dataclasses.dataclass(frozen=True)
class Request:
    fun: Any
    x0: PyTree
    bounds: Any
    args: tuple
    stepper: Any
    """None for method="auto"."""
    seed: np.ndarray
    target: float | None
    maxfev: float
    timeout: float
    """With `maxfev`, inf if there is no limit."""
    callback: Callable[[Result], Any] | None
    progress: bool | None
    dtype: np.dtype
    began: float = dataclasses.field(default_factory=time.perf_counter)

    @property
    def is_open_ended(self) -> bool:
        """Whether the search must decide by itself when to stop."""
        return self.target is None and self.maxfev == self.timeout == math.inf


def check_request(
    fun: Any,
    x0: PyTree,
    bounds: Any,
    args: Any,
    method: Any,
    seed: Any,
    target: Any,
    maxfev: Any,
    timeout: Any,
    callback: Any,
    progress: Any,
    dtype: Any,
) -> Request:
    _checks.function("fun", fun)
    is_stepper = not isinstance(method, type) and hasattr(method, "init") and hasattr(method, "step")
    if not (is_stepper or (isinstance(method, str) and method == "auto")):
        raise ValueError(
            f'method must be "auto" or a stepper, such as jd.simulated_annealing(fun, ...); got {method!r}'
        )
    if callback is not None:
        _checks.function("callback", callback)
        callback = check_callback(callback)
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        seed = int.from_bytes(seed.bytes(8))
    if dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64, got {dtype!r}")
    return Request(
        fun,
        x0,
        getattr(method, "domain", None) if bounds is None else bounds,
        check_args(args),
        method if is_stepper else None,
        np.asarray(noise.seed_words(0 if seed is None else seed)),
        None if target is None else float(_checks.number("target", target)),
        _limit("maxfev", maxfev, at_least=1),
        _limit("timeout", timeout, above=0),
        callback,
        None if progress is None else _checks.flag("progress", progress),
        np.dtype(dtype),
    )


def _limit(name: str, value: Any, **least: float) -> float:
    is_absent = value is None or (isinstance(value, float) and value == math.inf)
    return math.inf if is_absent else float(_checks.number(name, value, **least))
