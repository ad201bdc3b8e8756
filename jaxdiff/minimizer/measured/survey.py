"""One cloud on a noisy function. Where noise drowns the signal it grows in number, and no longer shrinks in size."""

import dataclasses
import math

import numpy as np

from jaxdiff.minimizer.measured.cloud import Cloud, usual_count
from jaxdiff.minimizer.measured.quadratic import Fit, regress, terms
from jaxdiff.minimizer.measured.region import Region

_KEPT, _LARGEST_GENERATION = 20_000, 4000


@dataclasses.dataclass
class Survey:
    cloud: Cloud
    points: np.ndarray
    values: np.ndarray
    least_count: int
    x: np.ndarray
    """Where the minimum seems to be."""
    noise: float = 0.0
    """The variance of a reading, from recent repeats."""
    repeats: float = 0.0
    contrast: float = 1.0
    """The cloud stays wide enough for the function's variance over it to be so many times that of the noise."""
    drowned: int = 0
    """Evaluations in generations that had less."""
    spent: int = 0

    @classmethod
    def at(cls, x: np.ndarray, width: float, multiple: float = 1) -> "Survey":
        return cls(Cloud.at(x, width), x[None][:0], np.zeros(0), int(multiple * usual_count(len(x))), x)

    @property
    def has_collapsed(self) -> bool:
        """As it does where there is no noise."""
        cloud = self.cloud
        return cloud.width < 1e-11 * (1 + abs(cloud.mean).max()) or np.linalg.cond(cloud.frame) > 1e12

    def propose(self, region: Region) -> np.ndarray:
        """A generation, and then the answer a few times: the noise that matters is the noise there."""
        return np.concatenate([self.cloud.draw(region, self._count), [self.x] * (2 + self._count // 20)])

    @property
    def _count(self) -> int:
        return min(self.least_count + int(0.08 * self.drowned), _LARGEST_GENERATION)

    def update(self, region: Region, points: np.ndarray, values: np.ndarray) -> None:
        count, cloud = min(self._count, len(values)), self.cloud  # the budget may have cut it short
        values = np.fmin(values, np.inf)
        self.points = np.concatenate([self.points, points])[-_KEPT:]
        self.values = np.concatenate([self.values, values])[-_KEPT:]
        self.spent += len(values)
        finite, repeats = (part[np.isfinite(part)] for part in (values[:count], values[count:]))
        variance = finite.var(ddof=1) if len(finite) > 1 else np.inf
        if len(repeats) > 1:
            is_stale = variance < self.noise / 2  # as where the noise falls with the value
            self.repeats = (0 if is_stale else 0.7 * self.repeats) + len(repeats) - 1
            self.noise += (len(repeats) - 1) * (repeats.var(ddof=1) - self.noise) / self.repeats
        if count == self._count:
            cloud.breed(region, points[:count], values[:count])
        signal = variance / self.noise - 1 if self.noise else np.inf
        if signal < self.contrast:
            self.drowned += len(values)
            if cloud.width < 10:
                cloud.frame = cloud.frame * min((self.contrast / max(signal, 1e-9)) ** 0.25, 1.3)
                cloud.confine(region)
        self._locate(region)

    def _locate(self, region: Region) -> None:
        """By a fit to the longest stretch of the latest readings in which a quadratic is no worse than the noise."""
        cloud, size = self.cloud, region.size
        shortest = int(max(1.5 * terms(size) + 8, 2 * self._count))
        length, chosen, used = shortest, None, 0
        while used < len(self.values):
            fit = regress(self.points[-length:], self.values[-length:], cloud.mean, cloud.frame)
            if fit is None or not self._is_adequate(fit, size):
                break
            chosen, used, length = fit, min(length, len(self.values)), int(1.6 * length)
        # A wider cloud tells more, for as long as a quadratic fits it.
        is_roomy = used >= min(1.5 * shortest, len(self.values))
        self.contrast = min(max(self.contrast * (1.5 if is_roomy else 0.6), 1), 1e4)
        self.x = cloud.mean
        if chosen:
            # Curvatures below their own standard error are not believed, which keeps the step from following noise.
            curvatures, axes = np.linalg.eigh(chosen.model.hessian)
            doubt = math.sqrt(chosen.residual * size / used)
            model = chosen.model._replace(hessian=axes * np.hypot(np.maximum(curvatures, 0), doubt) @ axes.T)
            self.x = model.lowest(region, math.sqrt(size))[0]
            cloud.mean = cloud.mean + 0.5 * (self.x - cloud.mean)

    def _is_adequate(self, fit: Fit, size: int) -> bool:
        is_close = fit.residual < 3 * self.noise or fit.unexplained < 0.02
        return is_close and fit.skew < 1 + 3 / math.sqrt(size)
