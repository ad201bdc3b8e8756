"""`minimize` for a noisy measurement, by a stepper that measures: it runs in rounds that each end with an estimate."""

import dataclasses
import math
import time
from typing import Any

import jax
import numpy as np

from jaxdiff import _checks
from jaxdiff._progress import progress_bar
from jaxdiff.domains import Domain
from jaxdiff.ensemble.simulate import simulate
from jaxdiff.minimizer.measured.meter import Meter
from jaxdiff.minimizer.measured.noisy import closing_count, estimate
from jaxdiff.minimizer.request import Request
from jaxdiff.minimizer.result import Minimum, Result, Status
from jaxdiff.steppers.approximation import Approximation

_PARTICLES, _STEPS_FOR_EACH = 8, 2000  # fewer particles if each would get fewer steps
_FIRST_STEPS, _USUAL_STEPS, _MOST_STEPS = 100, 20_000, 2**24


class Stepping:
    """Particles that start at x0, and the latest estimate for the best of them."""

    def __init__(self, request: Request, meter: Meter) -> None:
        stepper, space, form = request.stepper, meter.space, meter.form
        if not isinstance(stepper, Approximation):
            raise ValueError(
                'jd.noisy(measure) has no gradient, so method must be "auto" or a stepper that measures: jd.spsa, '
                "jd.kiefer_wolfowitz, jd.robbins_monro or the result of jd.calibrate"
            )
        domain = Domain(form.unflatten(space.lower[:, 0]), form.unflatten(space.upper[:, 0]), space.wraps)
        self.stepper = dataclasses.replace(stepper, domain=domain, args=stepper.args or request.args)
        self.request, self.meter, start = request, meter, np.array(space.start[:, 0])
        probes = self.stepper.kernel(form.unflatten(start)).probes
        self.particles = int(max(min(request.maxfev / probes / _STEPS_FOR_EACH, _PARTICLES), 1))
        self.cost = probes * self.particles
        """Of one step of them all."""
        self.state: Any = form.unflatten(np.tile(start, (self.particles, 1)))
        self.x, self.value, self.error = start, math.inf, math.inf
        self.steps = self.steps_at_gain = self.rounds = self.nfev = 0

    def advance(self, steps: int) -> None:
        seed = None if self.steps else self.request.seed
        self.state = simulate(self.stepper, self.state, steps, seed=seed, progress=False).state
        self.steps, self.nfev = self.steps + steps, self.nfev + steps * self.cost

    def assess(self, readings: int) -> None:
        """Half of the readings choose a particle, and the rest estimate its value."""
        leaves = jax.tree.leaves(getattr(self.state, "position", self.state))
        points = np.column_stack([np.asarray(leaf).reshape(self.particles, -1) for leaf in leaves])
        each = readings // (2 * self.particles) if self.particles > 1 else 0
        x = min(points, key=lambda point: self._estimate(point, each)[0])
        value, error = self._estimate(x, readings - each * self.particles)
        if value < self.value - 3 * math.hypot(error, self.error):
            self.steps_at_gain = self.steps
        if value < math.inf or self.value == math.inf:
            self.x, self.value, self.error = x, value, error
        self.rounds += 1

    def _estimate(self, x: np.ndarray, count: int) -> tuple[float, float]:
        readings = []
        for _ in range(count):
            readings.append(self.meter.read(x))
            self.nfev += 1
        with np.errstate(all="ignore"):
            return estimate(np.array(readings))

    def result(self, status: Status) -> Result:
        x, unflatten = self.x, self.meter.form.unflatten
        minima = [Minimum(unflatten(x.copy()), self.value, 1)] if math.isfinite(self.value) else []
        counts = self.rounds, self.nfev, 0
        return Result(unflatten(x.copy()), self.value, status, *counts, self.error, self.request.target, minima.copy)


def solve(request: Request, meter: Meter) -> Result:
    run = Stepping(request, meter)
    try:
        return run.result(_loop(request, run))
    except KeyboardInterrupt:
        if not run.rounds:
            raise
        return run.result(Status.INTERRUPTED)


def _loop(request: Request, run: Stepping) -> Status:
    is_limited, deadline, steps = request.maxfev < math.inf, request.began + request.timeout, _FIRST_STEPS
    closing = closing_count(request.maxfev) if is_limited else 0
    with progress_bar(int(request.maxfev) if is_limited else None, request.progress, "eval") as show:
        while True:
            began, left = time.perf_counter(), request.maxfev - run.nfev
            readings = max(closing_count(steps * run.cost), 16)
            if is_last := left - closing < (steps + 1) * run.cost + readings:
                steps = int(max(left - closing, 0) // run.cost)
                readings = int(left - steps * run.cost)
            if steps:
                run.advance(steps)
            run.assess(readings)
            show(run.nfev, f"best {run.value:.10g}")
            wants_to_stop, now = request.callback and request.callback(run.result(Status.RUNNING)), time.perf_counter()
            if run.value == -math.inf:
                return Status.UNBOUNDED
            if request.target is not None and run.value + 2 * run.error <= request.target:
                return Status.TARGET
            if is_last or run.steps > _checks.MAX_COUNT - _MOST_STEPS:
                return Status.MAXFEV
            if wants_to_stop or now >= deadline:
                return Status.CALLBACK if wants_to_stop else Status.TIMEOUT
            if run.steps > max(_USUAL_STEPS, 3 * run.steps_at_gain) and not is_limited and deadline == math.inf:
                if run.value == math.inf:
                    return Status.NOTHING_FINITE
                if request.target is None:
                    return Status.CONVERGED
            steps = int(min(2 * steps, _MOST_STEPS, max(steps * (deadline - now) / (now - began), 1)))
