"""Whether a run's results can be trusted, and what to do if not."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdiff import _laws
from jaxdiff.steppers.approximation import Approximation
from jaxdiff.steppers.guard import MILDEST_CUT, GuardMemory
from jaxdiff.steppers.metropolis import MetropolisMemory

_NOTABLE_SHARE = 1e-3
_STUCK_STEPS = 100
# Where the step times the curvature is s, Euler's variance is too large by s / (2 − s).
_FAR_OFF, _ACCURATE = 2 / 3, 0.1  # by a half, and by 5%


class SimulationWarning(RuntimeWarning):
    """A run finished, but its results are not what its settings promise."""


class Health(NamedTuple):
    diverged: Any
    limited: Any = 0
    still_limited: Any = 0
    cuts: Any = 0.0
    """Summed over the particles that are still limited."""
    stuck: Any = 0
    acceptance: Any = None


def examine(memory: Any, earlier: Any, diverged: Any, count: Any, steps: int) -> Health:
    """Of an ensemble that has just taken `steps` steps, from the `earlier` memory. The arrays are JAX's or NumPy's."""
    xp = diverged.__array_namespace__()
    health = Health(xp.count_nonzero(diverged))
    if isinstance(memory, GuardMemory):
        near_end = count - max(steps // 10, min((steps + 1) // 2, 50))
        still = (memory.refused_at >= near_end) & (memory.cut_to <= MILDEST_CUT) & ~diverged
        cuts = xp.sum(memory.cut_to * still)
        return Health(health.diverged, xp.count_nonzero(memory.limited), xp.count_nonzero(still), cuts)
    if isinstance(memory, MetropolisMemory):
        accepted = memory.accepted - (earlier.accepted if isinstance(earlier, MetropolisMemory) else 0)
        stuck = ((accepted == 0) & (steps >= _STUCK_STEPS)) | (
            (memory.accepted == 0) & (memory.rejected >= _STUCK_STEPS)
        )
        acceptance = xp.mean(accepted, dtype=jax.dtypes.result_type(float)) / max(steps, 1)
        return health._replace(stuck=xp.count_nonzero(stuck & ~diverged), acceptance=acceptance)
    return health


def _clearly_too_stiff(stiffness: np.ndarray) -> float | None:
    """Their mean, if it is too high by two standard errors."""
    if not stiffness.size:
        return None
    stiffness = np.clip(stiffness, 0, 1.99)
    error = max(stiffness.std(), 0.3 * stiffness.mean()) / stiffness.size**0.5  # a few particles may agree by chance
    return stiffness.mean() if stiffness.mean() - 2 * error > _FAR_OFF else None


def warn(health: Health, stepper: Any, particles: int, count: int, stiffness: np.ndarray) -> None:
    """`stiffness` is the step times the largest curvature, for each of some particles."""

    def say(number: Any, message: str) -> None:
        subject = "The particles" if number is None else f"{int(number):,} of {particles:,} particles"
        warnings.warn(f"{subject} {message}", SimulationWarning, stacklevel=5)

    def advice(factor: float) -> str:
        if stiffness.size:
            factor = min(factor, _ACCURATE / max(np.quantile(stiffness, 0.9), _FAR_OFF))
        step_size = _laws.evaluate("step_size", getattr(stepper, "step_size", 1.0), count - 1)
        return f"Try step_size={float(step_size) * factor:.2g}."

    if int(health.diverged):
        cure = (
            "Check that the potential and its gradient are finite where they start, that it is bounded below, and that "
            "no schedule turns negative or overflows."
        )
        if isinstance(stepper, Approximation):
            cure = (
                "Check that the measurements are finite and that the width is not lost in the rounding of x, and lower "
                "the gain; jd.calibrate picks a stable one."
            )
        stopped = "diverged and were stopped at their last finite position; observables leave them out."
        say(health.diverged, f"{stopped} {cure}")
    if int(health.still_limited) > _NOTABLE_SHARE * particles:
        stable = float(health.cuts) / int(health.still_limited) / 2
        limited = "still had their steps limited at the end of the run, so their law is off."
        say(health.still_limited, f"{limited} {advice(stable)}")
    elif usual := _clearly_too_stiff(stiffness):
        wide = f"along their stiffest direction the variance is about {2 / (2 - usual):.2g} times the true one."
        say(None, f"take steps so long that their law is far off: {wide} {advice(1)}")
    if int(health.stuck) > _NOTABLE_SHARE * particles:
        say(health.stuck, "never moved: the Metropolis test rejected every proposal. Try a smaller step_size.")
