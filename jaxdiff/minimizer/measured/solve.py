"""`minimize` for a function that gives only values: a loop over `AskTell`."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdiff._progress import progress_bar
from jaxdiff._trees import PyTree
from jaxdiff.minimizer.measured import stepping
from jaxdiff.minimizer.measured.ask_tell import AskTell, as_values
from jaxdiff.minimizer.measured.functions import Measured
from jaxdiff.minimizer.measured.meter import Meter
from jaxdiff.minimizer.request import Request
from jaxdiff.minimizer.result import Result, Status

_CLOSING_SHARE = 0.15  # of the timeout
_COUNTLESS = 2**62


def solve(request: Request, measured: Measured) -> Result:
    if not measured.takes_key:
        if request.stepper is not None:
            raise ValueError(
                'a stepper runs inside JAX, which cannot trace a blackbox; leave method as "auto", or write the '
                "function in JAX and give it as jd.noisy(measure)"
            )
        return _search(request, measured, _caller(measured, request.args))
    meter = Meter(request, measured.fun)
    with jax.enable_x64(meter.space.dtype == np.float64):
        if request.stepper is None:
            return _search(request, measured, meter.read_point)
        return stepping.solve(request, meter).astype(request.dtype)


def _caller(measured: Measured, args: tuple) -> Callable[[PyTree], Any]:
    def call(x: PyTree) -> Any:
        if measured.is_vectorized:
            return as_values("fun must return", measured.fun(x, *args), len(jax.tree.leaves(x)[0]))
        value = measured.fun(x, *args)
        return value if isinstance(value, float) else as_values("fun must return", value, 1)[0]

    return call


def _search(request: Request, measured: Measured, evaluate: Callable[[PyTree], Any]) -> Result:
    maxfev = request.maxfev if request.timeout == math.inf else min(request.maxfev, _COUNTLESS)
    options = {name: getattr(request, name) for name in ("x0", "bounds", "seed", "target", "dtype")}
    opt = AskTell(noisy=measured.is_noisy, maxfev=maxfev, **options)
    try:
        status = _loop(request, opt, evaluate, measured)
    except KeyboardInterrupt:
        if not opt.nfev:
            raise
        status = Status.INTERRUPTED
    except Exception as error:
        if opt.nfev:
            opt.maxfev = request.maxfev
            vars(error)["search"] = opt
            error.add_note(
                f"The search so far is kept as a jd.AskTell in this exception's attribute `search`. After "
                f"{opt.nfev:,} evaluations its best value is {opt.result.fun!r}, at {opt.result.x!r}."
            )
        raise
    result = opt.result
    return dataclasses.replace(result, status=status or result.status)


def _loop(request: Request, opt: AskTell, evaluate: Callable[[PyTree], Any], measured: Measured) -> Status | None:
    """None if the search itself says why it ended."""
    began, deadline, is_closing = time.perf_counter(), request.began + request.timeout, False
    target = -math.inf if request.target is None or measured.is_noisy else request.target
    with progress_bar(int(request.maxfev) if request.maxfev < math.inf else None, request.progress, "eval") as show:

        def is_enough(count: int, value: float) -> bool:
            show(opt.nfev + count, f"best {opt.fun:.10g}")
            return value <= target or time.perf_counter() >= deadline

        while True:
            rounds = opt.nit
            if measured.is_vectorized:
                opt.tell(evaluate(opt.ask()))
            else:
                _one_by_one(opt, evaluate, is_enough)
            is_done, wants_to_stop, now = opt.done, False, time.perf_counter()
            if request.callback and (opt.nit > rounds or is_done):
                wants_to_stop = request.callback(opt.result)
            show(opt.nfev, f"best {opt.fun:.10g}")
            if is_done:
                return Status.TIMEOUT if opt.result.status == Status.MAXFEV and opt.nfev < request.maxfev else None
            if wants_to_stop or now >= deadline:
                return Status.CALLBACK if wants_to_stop else Status.TIMEOUT
            if opt.nit > rounds and not is_closing and deadline - now < _CLOSING_SHARE * request.timeout:
                # What still fits becomes the limit, so that the search ends as it does at one.
                is_closing = True
                opt.maxfev = min(opt.maxfev, opt.nfev + 1 + 0.9 * opt.nfev * (deadline - now) / (now - began))


def _one_by_one(opt: AskTell, evaluate: Callable[[PyTree], float], is_enough: Callable[[int, float], bool]) -> None:
    """Evaluate a round's points in turn, and tell the values so far however that ends."""
    leaves, structure = jax.tree.flatten(opt.ask())
    values: list[float] = []
    try:
        for point in zip(*leaves, strict=True):
            values.append(evaluate(jax.tree.unflatten(structure, point)))
            if is_enough(len(values), values[-1]):
                break
    finally:
        if 0 < len(values) < len(leaves[0]):
            opt.ask(len(values))
        if values:
            opt.tell(values)
