"""Whether a run's results can be trusted, and what to do if not."""

import warnings
from typing import Any, NamedTuple

from jaxdiff import _laws
from jaxdiff.steppers.approximation import Approximation
from jaxdiff.steppers.guard import MILDEST_CUT, GuardMemory
from jaxdiff.steppers.metropolis import MetropolisMemory

_NOTABLE_SHARE = 1e-3
_STUCK_STEPS = 100


class SimulationWarning(RuntimeWarning):
    """A run finished, but its results are not what its settings promise."""


class Health(NamedTuple):
    diverged: Any
    limited: Any = 0
    still_limited: Any = 0
    cuts: Any = 0.0
    """Summed over the particles that are still limited."""
    stuck: Any = 0


def examine(memory: Any, diverged: Any, count: Any, steps: int) -> Health:
    """The health of an ensemble that has just taken `steps` steps. The arrays are all JAX's or all NumPy's."""
    xp = diverged.__array_namespace__()
    health = Health(xp.count_nonzero(diverged))
    if isinstance(memory, GuardMemory):
        near_end = count - max(steps // 10, min((steps + 1) // 2, 50))
        still = (memory.refused_at >= near_end) & (memory.cut_to <= MILDEST_CUT) & ~diverged
        cuts = xp.sum(memory.cut_to * still)
        return Health(health.diverged, xp.count_nonzero(memory.limited), xp.count_nonzero(still), cuts)
    if isinstance(memory, MetropolisMemory):
        stuck = (memory.accepted == 0) & (memory.rejected >= _STUCK_STEPS) & ~diverged
        return health._replace(stuck=xp.count_nonzero(stuck))
    return health


def warn(health: Health, stepper: Any, particles: int, count: int) -> None:
    def say(number: Any, message: str) -> None:
        warnings.warn(f"{int(number):,} of {particles:,} particles {message}", SimulationWarning, stacklevel=4)

    if int(health.diverged):
        cure = "Check that the potential is finite where they start and bounded below, and no schedule turns negative."
        if isinstance(stepper, Approximation):
            cure = (
                "Check that the measurements are finite and that the width is not lost in the rounding of x, and lower "
                "the gain; jd.calibrate picks a stable one."
            )
        stopped = "diverged and were stopped at their last finite position; observables leave them out."
        say(health.diverged, f"{stopped} {cure}")
    if int(health.still_limited) > _NOTABLE_SHARE * particles:
        step_size = _laws.evaluate("step_size", getattr(stepper, "step_size", 1.0), count - 1)
        stable = float(step_size) * float(health.cuts) / int(health.still_limited) / 2
        say(
            health.still_limited,
            f"still had their steps limited at the end of the run, so their law is off. Try step_size={stable:.2g}.",
        )
    if int(health.stuck) > _NOTABLE_SHARE * particles:
        say(health.stuck, "never moved: the Metropolis test rejected every proposal. Try a smaller step_size.")
