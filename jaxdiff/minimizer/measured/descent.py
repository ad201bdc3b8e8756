"""Descent without gradients, in a trust region whose shape follows the curvature.

The model passes through the nearest values, and changes its curvature as little as that allows (Powell, 2004).
"""

import dataclasses
import math

import numpy as np

from jaxdiff.minimizer.measured.quadratic import Quadratic, terms
from jaxdiff.minimizer.measured.region import Region

_SMALLEST_RADIUS, _SHORT = 1e-14, 1e-3
_EPS = np.finfo(float).eps


@dataclasses.dataclass
class Descent:
    x: np.ndarray
    value: float
    radius: float
    frame: np.ndarray
    """Its columns are the axes of the trust region; the longest has length 1."""
    hessian: np.ndarray
    """In the coordinates of the frame."""
    points: np.ndarray
    values: np.ndarray
    promise: float = 0.0
    """The fall that the model expects of the proposed step; 0 for points that only inform it."""
    length: float = 0.0
    has_failed: bool = False
    misses: int = 0
    """Failed steps so short that on a smooth function the model would have been right."""

    @classmethod
    def at(cls, x: np.ndarray, value: float, radius: float) -> "Descent":
        return cls(x, value, radius, np.eye(len(x)), np.zeros((len(x), len(x))), x[None], np.array([value]))

    def propose(self, region: Region, record: float) -> np.ndarray | None:
        """None once it has reached a minimum, or as near as matters to one above the record."""
        if len(self.values) == 1:
            return region.stencil(self.x, self.radius)
        offsets = self._fit_offsets()
        model = self._fit(offsets)
        if model is None:
            return None
        while self.radius > _SMALLEST_RADIUS + 4 * _EPS * abs(self.x).max():
            point, z = model.lowest(region, self.radius)
            self.promise, self.length = -model.rise(z), math.sqrt(z @ z)
            # A step that the radius cuts short says little of how much is left to gain.
            precision = 1e-4 if self.length < self.radius / 2 else 1e-7
            tolerance = 8 * _EPS * abs(self.value) + precision * (self.value - record)
            is_futile = not self.promise > tolerance or self.length < _SMALLEST_RADIUS
            if not (self.has_failed or is_futile):
                self._reshape()
                return point[None]
            self.has_failed = False
            if (probe := self._probe(region, model, offsets)) is not None:
                self.promise = 0.0
                return probe[None]
            if is_futile and self._variation(offsets) <= 100 * tolerance:
                break
            self.radius *= 0.03 if is_futile else 0.5
        return None

    def update(self, region: Region, points: np.ndarray, values: np.ndarray) -> None:
        best = values.argmin()
        if self.promise:
            ratio = (self.value - values[best]) / self.promise
            self.has_failed = not ratio > 0.1
            if self.has_failed:
                self.misses += self.radius < _SHORT and self.promise > 1e-6 * abs(self.value)
                self.radius = min(self.radius, max(2 * self.length, 0.1 * self.radius)) * 0.8
            else:
                floor = 0.1 if abs(ratio - 1) < 0.1 else 0.5
                self.radius = max(floor * self.radius, (2 if ratio > 0.7 else 1) * self.length)
        elif not np.isfinite(values).all():
            self.radius *= 0.7
        if values[best] < self.value:
            self.x, self.value = points[best], float(values[best])
        self.points, self.values = np.concatenate([self.points, points]), np.concatenate([self.values, values])

    @property
    def has_met_kinks(self) -> bool:
        return self.misses > len(self.x) + 3

    def _fit_offsets(self) -> np.ndarray:
        """Keep the nearest points with finite values, and give them in the frame."""
        size = len(self.x)
        offsets = np.linalg.solve(self.frame, (self.points - self.x).T).T
        order = np.vecdot(offsets, offsets).argsort()
        order = order[np.isfinite(self.values[order])]
        order = order[: int(1.2 * terms(size) + 2)]
        if len(order) == 1:  # twice, so that it does not look like a fresh start
            order = np.repeat(order, 2)
        self.points, self.values = self.points[order], self.values[order]
        return offsets[order]

    def _fit(self, offsets: np.ndarray) -> Quadratic | None:
        """A kernel fit. Its cubic term takes up most of the misfit of far points, and the old curvature may rescale."""
        size, z = len(self.x), offsets / self.radius
        squares = np.maximum(np.vecdot(z, z), 1e-6)
        bends = np.vecdot(offsets @ self.hessian, offsets) / 2
        misfit = (self.values - self.value - bends) / squares
        directions = z / np.sqrt(squares)[:, None]
        shape = bends / squares
        shape /= (largest := abs(shape).max() or 1)
        system = np.diag(np.concatenate([1e-11 + 1e-10 * squares, [-1e-14] * size]))
        system[:-size, :-size] += (directions @ directions.T) ** 2 * (1 + 1e-5 * z @ z.T) + shape[:, None] * shape
        system[:-size, -size:] = linear = z / squares[:, None]
        system[-size:, :-size] = linear.T
        solution = np.linalg.solve(system, np.concatenate([misfit, np.zeros(size)]))
        weights = solution[:-size]
        rescale = 1 + shape @ weights / largest
        hessian = rescale * self.hessian + directions.T * (2 / self.radius**2 * weights) @ directions
        gradient = solution[-size:] / self.radius
        if not abs(hessian).max() * max(self.radius, 1) + abs(gradient).max() < 1e290:  # near overflow, or NaN
            return None
        self.hessian = hessian
        return Quadratic(self.x, self.frame, gradient, hessian)

    def _reshape(self) -> None:
        """Stretch the frame a little toward one in which the model is round."""
        curvatures, axes = np.linalg.eigh(self.hessian)
        if not (largest := max(-curvatures[0], curvatures[-1])):
            return
        factors = (abs(curvatures) / largest + 1e-3) ** -(0.2 / (len(self.x) + 2))
        frame = self.frame @ axes * factors
        lengths = np.linalg.svd(frame, compute_uv=False)
        if lengths[0] < 1e7 * lengths[-1]:
            self.frame, self.hessian = frame / lengths[0], np.diag(curvatures * (factors / lengths[0]) ** 2)
            growth = float(lengths[0] / factors.prod() ** (1 / len(factors)))
            self.radius, self.length = growth * self.radius, growth * self.length

    def _probe(self, region: Region, model: Quadratic, offsets: np.ndarray) -> np.ndarray | None:
        """A point in the direction of which the near points tell least, unless they cover all directions."""
        z = offsets / self.radius
        z = z / np.maximum(np.vecdot(z, z) / 3**2, 1)[:, None] ** 1.5
        coverage, axes = np.linalg.eigh(z.T @ z)
        if coverage[0] > 0.5:
            return None
        direction = -np.copysign(1, model.gradient @ axes[:, 0]) * axes[:, 0]
        points = region.clip(self.x + self.radius * np.outer([1, -1], self.frame @ direction))
        moves = np.linalg.solve(self.frame, (points - self.x).T).T / self.radius
        gains = abs(moves @ direction) / np.maximum(np.linalg.norm(moves, axis=1), 1)
        if gains.min() < 0.9:  # a wall is in the way; its coverage may never be complete
            self.radius *= 0.9
        return points[int(gains[1] > gains[0] + 0.1)]

    def _variation(self, offsets: np.ndarray) -> float:
        """Of the values within a few radii."""
        return np.ptp(self.values[np.vecdot(offsets, offsets) <= (3 * self.radius) ** 2])
