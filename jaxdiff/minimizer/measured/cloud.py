"""Diffusion with the ensemble's covariance as mobility, in a form that models can read and steer.

Unlike the compiled `Covariance`, it takes a generation of any size, and points that it did not draw (Hansen, 2011).
"""

import dataclasses
import math

import numpy as np

from jaxdiff.minimizer.adaptation import growth, learning_rates, rank_weights
from jaxdiff.minimizer.measured.region import FAR, Region


def usual_count(size: int) -> int:
    """Points in a generation."""
    return 4 + int(3 * math.log(size + 1))


@dataclasses.dataclass
class Cloud:
    mean: np.ndarray
    frame: np.ndarray
    """Points are mean + frame · z, for a standard normal z."""
    path: np.ndarray

    @classmethod
    def at(cls, mean: np.ndarray, width: float) -> "Cloud":
        return cls(mean, width * np.eye(len(mean)), np.zeros(len(mean)))

    @property
    def width(self) -> float:
        return float(abs(self.frame).max())

    def draw(self, region: Region, count: int) -> np.ndarray:
        """In sets of orthogonal directions, which cover more than independent ones."""
        size, random = region.size, region.random
        normal = random.standard_normal((-(-count // size), size, min(size, count)))
        axes, triangles = np.linalg.qr(normal)
        axes = axes * np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
        z = axes.transpose(0, 2, 1).reshape(-1, size)[:count] * np.sqrt(random.chisquare(size, (count, 1)))
        return region.reflect(self.mean + z @ self.frame.T)

    def breed(self, region: Region, points: np.ndarray, values: np.ndarray) -> None:
        """Move to the better half, stretch along it, and shrink along the worse half."""
        size, count = region.size, len(points)
        z = np.linalg.solve(self.frame, (points[np.argsort(values, kind="stable")] - self.mean).T).T
        lengths = np.sqrt(np.vecdot(z, z)) + 1e-9
        z *= np.minimum(1, (math.sqrt(size) + 2) / lengths)[:, None]
        (better, worse), rates = rank_weights(count), learning_rates(np, size, count)
        one, many = rates.one, rates.many
        shrink = min(1 + one / many, (1 - one - many) / (size * many))

        shift = better @ z
        self.mean = region.clip(self.mean + self.frame @ shift)
        self.path = (1 - rates.path) * self.path + rates.push * shift
        weights = many * (better - shrink * worse * size / lengths**2)
        change = one * np.outer(self.path, self.path) + (z.T * weights) @ z
        change += (1 - one - many * (1 - shrink)) * np.eye(size)
        self.frame = growth(np, self.path, rates) * self.frame @ (change + np.eye(size)) / 2
        self.confine(region)

    def confine(self, region: Region) -> None:
        """No wider than the box."""
        reach = np.sqrt(np.vecdot(self.frame, self.frame)) / np.where(region.is_open, FAR, 1)
        self.frame = self.frame / np.maximum(reach / 0.35, 1)[:, None]
