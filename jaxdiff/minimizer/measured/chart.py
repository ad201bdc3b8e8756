"""Between the user's coordinates and those of a search: the free ones, from the start, in units of their scales."""

import dataclasses

import numpy as np

from jaxdiff.minimizer.measured.region import FAR, Region
from jaxdiff.minimizer.space import Space


@dataclasses.dataclass
class Chart:
    template: np.ndarray
    """A point of the user's type, with the pinned coordinates in place."""
    free: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    start: np.ndarray
    scale: np.ndarray
    wraps: bool

    def place(self, points: np.ndarray) -> np.ndarray:
        """The region's points as the user's, flat."""
        lower, upper, moved = self.lower, self.upper, self.start + self.scale * points
        if self.wraps:
            moved = np.where((lower <= moved) & (moved <= upper), moved, lower + (moved - lower) % (upper - lower))
        else:  # a point on a wall stays exactly on it
            moved = np.where(points <= self.locate(lower), lower, np.where(points >= self.locate(upper), upper, moved))
        placed = self.template[None].repeat(len(points), axis=0)
        placed[:, self.free] = np.minimum(np.maximum(moved, lower), upper)
        return placed

    def locate(self, x: np.ndarray) -> np.ndarray:
        return (x - self.start) / self.scale


def chart_out(space: Space, random: np.random.Generator) -> tuple[Chart, Region]:
    free = np.asarray(space.lower < space.upper)[:, 0]
    sides = (space.lower, space.upper, space.start, space.scale, space.centre)
    lower, upper, start, scale, centre = (np.asarray(side[free, 0], float) for side in sides)
    chart = Chart(np.array(space.lower[:, 0]), free, lower, upper, start, scale, space.wraps)
    reach = np.inf if space.wraps else 0
    walls = np.maximum(chart.locate(lower) - reach, -FAR), np.minimum(chart.locate(upper) + reach, FAR)
    return chart, Region(*walls, chart.locate(centre), np.asarray(space.is_open[free, 0]), space.wraps, random)
