"""The box as the searches see it: a closed side has length 1, and the search starts at 0."""

import dataclasses

import numpy as np

FAR = 1e60
"""Stands for an open side."""


@dataclasses.dataclass
class Region:
    """Points are rows."""

    lower: np.ndarray
    upper: np.ndarray
    centre: np.ndarray
    is_open: np.ndarray
    wraps: bool
    random: np.random.Generator

    @property
    def size(self) -> int:
        return len(self.lower)

    def clip(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(points, self.lower), self.upper)

    def holds(self, x: np.ndarray) -> bool:
        return bool(((self.lower <= x) & (x <= self.upper)).all())

    def reflect(self, points: np.ndarray) -> np.ndarray:
        return self.clip(2 * self.clip(points) - points)

    def stencil(self, x: np.ndarray, radius: float) -> np.ndarray:
        """Two points along each axis, on the same side if a wall is near."""
        ahead = np.where(x + radius <= self.upper, radius, -2 * radius)
        behind = np.where(x - radius >= self.lower, -radius, 2 * radius)
        return self.clip(x + np.concatenate([np.diag(ahead), np.diag(behind)]))

    def offsets(self, points: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The shortest moves from x to each."""
        offsets = points - x
        return offsets - np.round(offsets) * (self.wraps & ~self.is_open)

    def distances(self, points: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Along the coordinate in which each differs most from x."""
        return abs(self.offsets(points, x)).max(axis=1)

    def is_remote(self, x: np.ndarray) -> bool:
        """Whether x is near the far wall that stands for an open side."""
        is_far = abs(x) > 1e20
        return bool(is_far.any() and np.any(is_far & (abs(x) > np.where(x > 0, self.upper, -self.lower) / 10)))

    def sample(self, count: int) -> np.ndarray:
        """Where a side is open the scale is only a guess, so points are spread from a third of it to a hundredfold."""
        spread = np.where(self.is_open, 300 ** self.random.random((count, 1)) ** 2 / 3, 1)
        return self.reflect(self.centre + spread * (self.random.random((count, self.size)) - 0.5))
