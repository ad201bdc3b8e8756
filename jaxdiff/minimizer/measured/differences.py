"""Descent in many dimensions, where a model costs too much to fit: BFGS on central differences.

The differences are about a tenth as wide as the steps, so that ripples and rounding in the function do not mislead it.
"""

import dataclasses

import numpy as np

from jaxdiff.minimizer.measured.region import Region

_EPS = np.finfo(float).eps
_FAILURES, _SHORTENINGS = 3, 4  # in a row, at most


@dataclasses.dataclass
class Differences:
    x: np.ndarray
    value: float
    radius: float
    """The width of the differences."""
    anchor: np.ndarray | None = None
    """Where they were last taken."""
    gradient: np.ndarray | None = None
    inverse: np.ndarray | None = None
    """Of the Hessian."""
    step: np.ndarray | None = None
    """From the anchor, during a line search."""
    tries: int = 0
    failures: int = 0

    def propose(self, region: Region, record: float) -> np.ndarray | None:
        """None once it has reached a minimum, or as near as matters to one above the record."""
        if self.step is not None and self.anchor is not None:
            point = region.clip(self.anchor + self.step)
            promise = (self.anchor - point) @ self.gradient
            if promise > 8 * _EPS * abs(self.value) + 1e-6 * (self.value - record):
                return point[None]
            self._end_line(has_gained=self.tries < 0)
        has_ended = self.failures >= _FAILURES or self.radius < 4 * _EPS * (1 + abs(self.x).max())
        return None if has_ended else region.stencil(self.x, self.radius)

    def update(self, region: Region, points: np.ndarray, values: np.ndarray) -> None:
        if self.step is None:
            self._aim(region, points, values)
        elif values[0] < self.value:
            # While the function falls as if it were straight, go further.
            is_straight = self.tries <= 0 and self.value - values[0] > -0.55 * self.step @ self.gradient
            self.x, self.value = points[0], float(values[0])
            if is_straight:
                self.step, self.tries = 4 * self.step, -1
            else:
                self._end_line(has_gained=True)
        elif 0 <= self.tries < _SHORTENINGS:
            self.step, self.tries = 0.3 * self.step, self.tries + 1
        else:
            self._end_line(has_gained=self.tries < 0)

    def _aim(self, region: Region, points: np.ndarray, values: np.ndarray) -> None:
        x, size = self.x, region.size
        ahead, behind = np.diagonal(points[:size]) - x, np.diagonal(points[size:]) - x
        front, back = (values[:size] - self.value) / ahead, (values[size:] - self.value) / behind
        curvature = 2 * (front - back) / (ahead - behind)
        gradient = np.nan_to_num(front - curvature * ahead / 2, posinf=0, neginf=0)
        free = ~(((x <= region.lower) & (gradient > 0)) | ((x >= region.upper) & (gradient < 0)))
        if self.inverse is None:
            least = abs(gradient[free]).max(initial=1e-300) / (10 * self.radius)
            self.inverse = np.diag(1 / np.fmax(curvature, least))
        elif (bend := (s := x - self.anchor) @ (y := (gradient - self.gradient) * (free | (s != 0)))) > 0:
            predicted = self.inverse @ y
            growth = max(bend / (y @ predicted), 1)  # BFGS is slow to correct a matrix that is too small
            half = (s * (1 + growth * (y @ predicted) / bend) / 2 - growth * predicted) / bend
            self.inverse = growth * self.inverse + np.outer(s, half) + np.outer(half, s)
        self.anchor, self.gradient, self.tries = x, gradient, 0
        self.step = -(self.inverse @ (gradient * free)) * free

    def _end_line(self, has_gained: bool) -> None:
        self.step, self.failures = None, 0 if has_gained else self.failures + 1
        if has_gained:
            self.radius = max(0.1 * float(np.mean((self.x - self.anchor) ** 2)) ** 0.5, 0.03 * self.radius)
        else:
            self.radius, self.inverse = 0.03 * self.radius, None
