"""Which moves a search uses, and how many points each takes at a time."""

import dataclasses
import math

from jaxdiff.minimizer.cooling import Cooling
from jaxdiff.minimizer.covariance import FULL_UP_TO, Covariance
from jaxdiff.minimizer.diffusing import Diffusing
from jaxdiff.minimizer.hops import Hops
from jaxdiff.minimizer.jumps import Jumps
from jaxdiff.minimizer.move import Move
from jaxdiff.minimizer.objective import Profile

_CPU_BYTES, _ACCELERATOR_BYTES = 2**19, 2**28  # of the widest array in a turn
_ACCELERATOR_LANES = 32  # times those of a CPU
_WALKERS, _DESCENT_BYTES = 8, 96  # the second for each coordinate
_WIDEST_RANKING = 512  # its cost goes with the square


def choose_moves(
    profile: Profile, size: int, evaluations: float, on_cpu: bool, method: Diffusing | None = None
) -> tuple[list[Move], list[Move]]:
    """The moves that search, and those that refine. Few evaluations, or large arrays, call for narrow turns."""
    fitting = (_CPU_BYTES if on_cpu else _ACCELERATOR_BYTES) / max(profile.widest, 8 * size)

    def width(usual: int, least: int, turns: int) -> int:
        most = min(usual * (1 if on_cpu else _ACCELERATOR_LANES), fitting, evaluations / turns)
        return max(least, 2 ** int(math.log2(max(most, 1))))

    # On a CPU a few long walkers fill no SIMD lanes, and one alone does, along its own arrays.
    is_long = on_cpu and _WALKERS * max(profile.widest, _DESCENT_BYTES * size) > _CPU_BYTES
    hops: list[Move] = (
        [Hops(1 if is_long else width(_WALKERS, 1, 200 + 20 * size))] if profile.is_differentiable else []
    )
    covariance = Covariance(min(width(64, 8, 200 + 20 * size), _WIDEST_RANKING))
    refiners = [*hops, covariance]
    if method:
        return [dataclasses.replace(method, width=width(256, 1, 1000 * method.evaluations))], refiners
    diffusion = Cooling(width(4, 1, 10_000)) if hops and size > FULL_UP_TO else covariance
    return [*hops, diffusion, Jumps(width(64, 4, 500))], refiners
