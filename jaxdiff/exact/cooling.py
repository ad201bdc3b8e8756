"""Any schedule, gain or stepper as one thing: a temperature over the clock on which the gain is 1."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdiff import _laws
from jaxdiff._laws import Law
from jaxdiff._tabulate import scalars, tabulator
from jaxdiff.exact.sampling import require
from jaxdiff.steppers.euler import Diffusion

_SAMPLES = 2**17  # of a function of time, evenly spaced, and as many again log-spaced
_EVERY_STEP = 2**20  # later steps are sampled, log-spaced
_SWING = 0.2  # the change in log T after which the integration must stop and look


class Cooling(NamedTuple):
    clock: np.ndarray
    temperature: np.ndarray
    """At each reading of the clock, and linear in between."""
    records: np.ndarray
    """The clock at each time that was asked for."""

    def temperature_at(self, clock: np.ndarray) -> np.ndarray:
        return np.interp(clock, self.clock, self.temperature)

    def stops(self) -> np.ndarray:
        """The records, and enough other readings that a long step cannot jump over a burst of heat."""
        warmth = np.log(self.temperature + 1e-3 * self.temperature.max() + 1e-300)
        swings = np.cumsum(abs(np.diff(warmth, prepend=warmth[0]))) // _SWING
        return np.union1d(self.records, self.clock[1:][np.diff(swings) > 0])


def of_functions(temperature: Law, gain: Law, times: np.ndarray) -> Cooling:
    temperature = _laws.time_function("temperature", temperature, at_least=0)
    gain = _laws.time_function("gain", gain, above=0)
    edges = np.union1d(times, [0.0, times.max() or 1.0])
    if callable(temperature) or callable(gain):
        edges = np.union1d(edges, edges[-1] * np.r_[np.linspace(0, 1, _SAMPLES), np.geomspace(1e-12, 1, _SAMPLES)])
    middles = (edges[:-1] + edges[1:]) / 2

    def sample(name: str, law: Law) -> np.ndarray:
        values = scalars(name, law)(middles) if callable(law) else np.full(len(middles), law)
        return _checked(name, values, "t", middles)

    return _cooling(edges, sample("gain", gain), sample("temperature", temperature), times)


def of_stepper(stepper: Diffusion, steps: np.ndarray) -> Cooling:
    last = max(int(steps.max()), 1)
    edges = np.union1d(steps, np.arange(min(last, _EVERY_STEP) + 1)).astype(np.int64)
    if last > _EVERY_STEP:
        edges = np.union1d(edges, np.geomspace(_EVERY_STEP, last, _EVERY_STEP).round().astype(np.int64))
    counts = (edges[:-1] + edges[1:] - 1) // 2
    rate, spread = tabulator("the stepper", _coefficients, stepper, dtype=counts.dtype)(counts).T
    _checked("the step size", rate, "step", counts)
    temperature = _checked("the temperature", spread**2 / np.where(rate > 0, 2 * rate, 1), "step", counts)
    return _cooling(edges, rate, temperature, steps)


def _coefficients(count: Any, stepper: Diffusion) -> Any:
    return jnp.stack(stepper.coefficients(count))


def _checked(name: str, values: np.ndarray, variable: str, points: np.ndarray) -> np.ndarray:
    require(name, "finite and at least 0", np.isfinite(values) & (values >= 0), values, variable, points)
    return values


def _cooling(edges: np.ndarray, gain: np.ndarray, temperature: np.ndarray, records: np.ndarray) -> Cooling:
    """From the gain and the temperature in the middle of each interval."""
    clock = np.r_[0, np.cumsum(gain * np.diff(edges))]
    moving = (gain > 0) | (clock[-1] == 0)
    return Cooling(((clock[:-1] + clock[1:]) / 2)[moving], temperature[moving], np.interp(records, edges, clock))
