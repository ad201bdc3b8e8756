"""`minimize` for a function that JAX can trace: run the portfolio until something stops it."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxdiff._jaxpr.frozen import Frozen
from jaxdiff._jaxpr.tracing import bounded_jit
from jaxdiff._progress import progress_bar
from jaxdiff.ensemble import host
from jaxdiff.ensemble.layout import cpu_cores
from jaxdiff.minimizer import finish
from jaxdiff.minimizer.diffusing import Diffusing
from jaxdiff.minimizer.ledger import Ledger
from jaxdiff.minimizer.objective import prepare, profile_of
from jaxdiff.minimizer.portfolio import Portfolio
from jaxdiff.minimizer.repertoire import choose_moves
from jaxdiff.minimizer.request import Request
from jaxdiff.minimizer.result import Result, Status
from jaxdiff.minimizer.searcher import Brake, Problem
from jaxdiff.minimizer.space import Form, Space
from jaxdiff.minimizer.tolerant import refusals_unlogged

_POLISH_SHARE = 0.1  # of maxfev or the timeout
_POLISH_EVALUATIONS, _POLISH_SECONDS = 100_000, 1.0  # at most


def solve(request: Request) -> Result:
    space, form, objective = prepare(request, request.fun)
    with jax.enable_x64(space.dtype == np.float64), refusals_unlogged():
        result = _solve(dataclasses.replace(request, dtype=space.dtype), objective, space, form)
    return result if space.dtype == request.dtype else result.astype(request.dtype)


def _solve(request: Request, objective: Frozen, space: Space, form: Form) -> Result:
    brake = Brake(request.began + request.timeout - min(_POLISH_SHARE * request.timeout, _POLISH_SECONDS))
    problems = _problems(request, objective, space, brake)
    method = None if request.stepper is None else Diffusing.of(request.stepper, request.fun, request.args, form, space)
    moves, refiners = choose_moves(
        problems[0].profile, space.size, request.maxfev, problems[0].device.platform == "cpu", method
    )
    if (least := min(move.evaluations for move in moves)) > request.maxfev:
        raise ValueError(f"maxfev must be at least {least} for this function and method, got {request.maxfev:g}")

    ledger = Ledger(space, form)
    with ThreadPoolExecutor(len(problems), thread_name_prefix="jaxdiff") as pool:
        portfolio = Portfolio(moves, refiners, problems, ledger, pool, request.seed)
        try:
            status = _explore(request, portfolio, brake)
            if status in (Status.CONVERGED, Status.STILL_IMPROVING, Status.MAXFEV, Status.TIMEOUT):
                brake.deadline = request.began + request.timeout
                finish.polish(portfolio, request.maxfev)
                finish.verify_minima(portfolio, request.maxfev)
                if request.is_open_ended:
                    finish.settle_last_digits(portfolio)
                status = _verdict(request, ledger) or (Status.UNBOUNDED if ledger.has_run_away else status)
        except KeyboardInterrupt:
            status = Status.INTERRUPTED
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            portfolio.collect()
            if ledger.value < math.inf:
                vars(error)["result"] = ledger.result(Status.INTERRUPTED, request.target)
                error.add_note(f"The best so far, {ledger.value!r}, is kept in this exception's attribute `result`.")
            raise
        finally:
            brake.deadline = -math.inf
    portfolio.collect()
    if not ledger.nfev:
        raise KeyboardInterrupt
    if problems[0].profile.is_rewritten and math.isfinite(ledger.value):
        plain = float(_value_at(problems[0].objective, ledger.x[:, 0]))
        # The two differ by round-off, which must not undo a target that has been met.
        if math.isfinite(plain) and (
            request.target is None or (plain <= request.target) == (ledger.value <= request.target)
        ):
            ledger.value = plain
    return ledger.result(status, request.target)


@bounded_jit
def _value_at(objective: Frozen, x: jax.Array) -> jax.Array:
    return objective(x, ())


def _problems(request: Request, objective: Frozen, space: Space, brake: Brake) -> list[Problem]:
    """One for each thread: a core of the CPU, or an accelerator."""
    device = host.device_of((request.x0, request.args))
    target = space.dtype.type(-np.inf if request.target is None else request.target)
    if request.target is not None and float(target) > request.target:
        target = np.nextafter(target, space.dtype.type(-np.inf))

    def on(device: Any) -> Problem:
        # A few numbers reach a CPU's loop sooner as they are.
        is_light = device.platform == "cpu" and all(
            type(x) is np.ndarray and x.size < 1000 for x in jax.tree.leaves(objective)
        )
        placed, box = objective if is_light else jax.device_put(objective, device), jax.device_put(space, device)
        return Problem(placed, profile_of(objective), box, device, target, brake)

    if device.platform == "cpu" and len(jax.local_devices(backend="cpu")) == 1:
        return [on(device)] * cpu_cores()
    return [on(each) for each in jax.local_devices(backend=device.platform)]


def _explore(request: Request, portfolio: Portfolio, brake: Brake) -> Status:
    ledger, has_limit = portfolio.ledger, request.maxfev < math.inf
    evaluations = request.maxfev - int(min(_POLISH_SHARE * request.maxfev, _POLISH_EVALUATIONS))
    with progress_bar(int(request.maxfev) if has_limit else None, request.progress, "eval") as show:
        while portfolio.explore((evaluations if ledger.rounds else request.maxfev) - ledger.nfev):
            show(ledger.nfev, f"best {ledger.value:.10g}")
            if portfolio.refusal and ledger.value == math.inf:
                portfolio.refusal.add_note(
                    f"fun has raised, or has not been finite, at all {ledger.nfev:,} points so far. With diffrax or "
                    "optimistix, raise max_steps, or pass throw=False and return inf where the solver fails."
                )
                raise portfolio.refusal
            status = _verdict(request, ledger)
            if request.callback and request.callback(ledger.result(Status.RUNNING, request.target)):
                return status or Status.CALLBACK
            if status:
                return status
            if brake.is_on:
                return Status.TIMEOUT
            if (status := ledger.judge(portfolio.cost(portfolio.arms[0].move))) is not None:
                if ledger.value == math.inf and request.maxfev == request.timeout == math.inf:
                    return Status.NOTHING_FINITE
                if request.is_open_ended:
                    return status
    return Status.MAXFEV


def _verdict(request: Request, ledger: Ledger) -> Status | None:
    """What ends a search, whatever its limits."""
    if ledger.value > -math.inf and request.target is not None and ledger.value <= request.target:
        return Status.TARGET
    is_bottomless = ledger.value < -(float(np.finfo(request.dtype).max) ** 0.2) and ledger.has_run_away
    return Status.UNBOUNDED if is_bottomless else None
