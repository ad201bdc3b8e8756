"""Descent by BFGS on finite differences: for many dimensions, and for the kinks that stall a model.

The first differences are central and wide, to learn the scales. Narrow one-sided ones cost half as much, and follow
until rounding or ripples mislead them. From then on they are central, and about a tenth as wide as the steps.
"""

import dataclasses

import numpy as np

from jaxdiff.minimizer.measured.region import Region

_EPS = np.finfo(float).eps
_FAILURES, _TRIES, _REFINEMENTS = 3, 12, 3  # in a row, at most


@dataclasses.dataclass
class Differences:
    x: np.ndarray
    value: float
    radius: float
    """The width of central differences."""
    anchor: np.ndarray | None = None
    """Where differences were last taken."""
    anchor_value: float = np.inf
    gradient: np.ndarray | None = None
    inverse: np.ndarray | None = None
    """Of the Hessian."""
    is_diagonal: bool = False
    step: np.ndarray | None = None
    """From the anchor, during a line search."""
    excess: np.ndarray | None = None
    """The latest step that went too far."""
    tries: int = 0
    failures: int = 0
    is_misled: bool = False

    def propose(self, region: Region, record: float) -> np.ndarray | None:
        """None once it has reached a minimum, or as near as matters to one above the record."""
        if self.step is not None and self.anchor is not None:
            point = region.clip(self.anchor + self.step)
            promise = (self.anchor - point) @ self.gradient
            if promise > 8 * _EPS * abs(self.value) + 1e-6 * (self.value - record):
                return point[None]
            self._end_line()
        size = 1 + abs(self.x).max()
        if self.failures >= _FAILURES or self.radius < 4 * _EPS * size:
            return None
        if self.gradient is None or self.is_misled:
            return region.stencil(self.x, self.radius)
        rounding = _EPS * (1e3 * size + 1e4 * abs(self.value) / np.abs(self.gradient).max())
        return region.stencil(self.x, min(self.radius, 1e-6 * self.radius + rounding))[: region.size]

    def update(self, region: Region, points: np.ndarray, values: np.ndarray) -> None:
        if self.step is None:
            self._aim(region, points, values)
            return
        has_gained = values[0] < self.value
        if has_gained:
            self.x, self.value = points[0], float(values[0])
        else:
            self.excess = self.step
        self.tries += 1
        # A value costs far less than a gradient, so the step is moved to the vertex of a parabola.
        ratio = self._ratio(points[0], values[0])
        factor = min(max(0.5 / (1 - ratio), 0.1), 4) if ratio < 1 else 4
        if self.value == self.anchor_value:
            step, goes_on = min(factor, 0.5) * self.step, self.tries <= _TRIES
        elif self._ratio(self.x, self.value) > 0.875:  # still straight, so the gradient here would teach nothing
            step = 4 * self.step if self.excess is None else (self.x - self.anchor + self.excess) / 2
            goes_on = self.excess is None or self.tries <= _TRIES
        else:
            step, goes_on = factor * self.step, has_gained and self.tries <= _REFINEMENTS and not 0.8 < factor < 1.25
        if goes_on:
            self.step = step
        else:
            self._end_line()

    def _ratio(self, x: np.ndarray, value: float) -> float:
        """Of the fall from the anchor to that which its gradient promises."""
        return (self.anchor_value - value) / ((self.anchor - x) @ self.gradient)

    def _aim(self, region: Region, points: np.ndarray, values: np.ndarray) -> None:
        x, size = self.x, region.size
        ahead = np.diagonal(points[:size]) - x
        gradient, curvature = (values[:size] - self.value) / ahead, np.zeros(size)
        if len(values) > size:
            behind = np.diagonal(points[size:]) - x
            curvature = 2 * (gradient - (values[size:] - self.value) / behind) / (ahead - behind)
        gradient = gradient - curvature * ahead / 2
        gradient[~np.isfinite(gradient)] = 0
        free = ~(((x <= region.lower) & (gradient > 0)) | ((x >= region.upper) & (gradient < 0)))
        if self.inverse is None:
            least = abs(gradient[free]).max(initial=1e-300) / (10 * self.radius)
            self.inverse, self.is_diagonal = np.diag(1 / np.fmax(curvature, least)), True
        else:
            s = x - self.anchor
            self._learn(self.inverse, s, (gradient - self.gradient) * (free | (s != 0)))
        self.anchor, self.anchor_value, self.gradient, self.excess, self.tries = x, self.value, gradient, None, 0
        self.step = -(self.inverse @ (gradient * free)) * free

    def _learn(self, inverse: np.ndarray, s: np.ndarray, y: np.ndarray) -> None:
        """From a step s, over which the gradient changed by y."""
        if not (bend := s @ y) > 0:
            return
        # Far from a minimum the first scales can be worse than none.
        if self.is_diagonal and (y @ inverse @ y) * (s @ (s / np.diagonal(inverse))) > (y @ y) * (s @ s):
            inverse = np.eye(len(s)) * (bend / (y @ y))
        predicted = inverse @ y
        growth = max(bend / (y @ predicted), 1)  # BFGS is slow to correct a matrix that is too small
        half = s[:, None] * ((s * (1 + growth * (y @ predicted) / bend) / 2 - growth * predicted) / bend)
        self.inverse, self.is_diagonal = growth * inverse + half + half.T, False

    def _end_line(self) -> None:
        if self.value < self.anchor_value:
            move = self.x - self.anchor
            self.radius, self.failures = max(0.1 * float(move @ move / len(move)) ** 0.5, 0.03 * self.radius), 0
        else:
            self.radius *= 0.03 if self.is_misled else 1
            self.failures, self.inverse, self.is_misled = self.failures + 1, None, True
        self.step = None
