"""Ways to find a promising place, from which a descent then starts. Each suits another kind of landscape."""

import dataclasses
import statistics
from typing import NamedTuple

import numpy as np

from jaxdiff.minimizer.measured.cloud import Cloud, usual_count
from jaxdiff.minimizer.measured.quadratic import regress, terms
from jaxdiff.minimizer.measured.region import Region

_SWEEPS = 30  # of jumps, between two descents


class Lead(NamedTuple):
    x: np.ndarray
    value: float
    radius: float


class Scout:
    """A turn is `propose`, an evaluation, and `update`. `best` is the lowest point known."""

    @property
    def share(self) -> float:
        """Its claim on the evaluations, by what it has seen of the landscape."""
        raise NotImplementedError

    def propose(self, region: Region, best: Lead) -> np.ndarray:
        raise NotImplementedError

    def update(self, region: Region, best: Lead, points: np.ndarray, values: np.ndarray) -> Lead | None:
        raise NotImplementedError


@dataclasses.dataclass
class Restarts(Scout):
    """The best of a few points: by turns anywhere, and the best point with some coordinates drawn anew."""

    turn: int = 0

    @property
    def share(self) -> float:
        return 1

    def propose(self, region: Region, best: Lead) -> np.ndarray:
        points = region.sample(2 * region.size + 6)
        if self.turn % 2 and region.size > 1:
            order = region.random.random(points.shape).argsort(axis=1)
            points = np.where(order < region.random.integers(1, region.size // 2 + 2), points, best.x)
        return points

    def update(self, region: Region, best: Lead, points: np.ndarray, values: np.ndarray) -> Lead | None:
        self.turn += 1
        return Lead(points[values.argmin()], values.min(), 0.1 * 0.1 ** region.random.random())


@dataclasses.dataclass
class Trend(Scout):
    """The bottom of a bowl fitted to points from all over the box, for landscapes that are a bowl with ripples."""

    points: np.ndarray
    values: np.ndarray
    bottom: np.ndarray | None = None
    unexplained: float = 0.0
    is_skewed: bool = False

    @property
    def share(self) -> float:
        return 3 if self.unexplained < 0.15 and not self.is_skewed else 0.15

    def propose(self, region: Region, best: Lead) -> np.ndarray:
        if self.bottom is not None:
            return self.bottom[None]
        return region.sample(min(max(len(self.values) // 2, int(1.5 * terms(region.size)) + 4), 2000))

    def update(self, region: Region, best: Lead, points: np.ndarray, values: np.ndarray) -> Lead | None:
        if self.bottom is not None:
            self.bottom = None
            return Lead(points[0], values[0], 0.01)
        self.points, self.values = np.vstack([self.points, points])[-10_000:], np.append(self.values, values)[-10_000:]
        fit = regress(self.points, self.values, region.centre, np.eye(region.size))
        self.unexplained = fit.unexplained if fit else 1.0
        self.is_skewed = fit is None or fit.skew > 3
        if fit and fit.unexplained < 0.5:
            self.bottom = fit.model.lowest(region, 1e3)[0]
        return None


@dataclasses.dataclass
class Clouds(Scout):
    """Ever larger clouds, each run until it has settled in one well."""

    points: np.ndarray
    values: np.ndarray
    cloud: Cloud | None = None
    hint: np.ndarray | None = None
    """The bottom of a bowl fitted to the latest points."""
    runs: int = 0
    lowest: float = np.inf
    idle: int = 0

    @property
    def share(self) -> float:
        return 1.2

    def propose(self, region: Region, best: Lead) -> np.ndarray:
        if self.cloud is None:
            start = best.x if self.runs == 0 else (region.centre + region.sample(1)[0]) / 2
            self.cloud, self.hint, self.lowest, self.idle = Cloud.at(start, 0.2), None, np.inf, 0
            self.points, self.values = self.points[:0], self.values[:0]
        points = self.cloud.draw(region, usual_count(region.size) * 2 ** (self.runs % 9))
        if self.hint is not None:
            points[0] = self.hint
        return points

    def update(self, region: Region, best: Lead, points: np.ndarray, values: np.ndarray) -> Lead | None:
        cloud, size = self.cloud, region.size
        assert cloud is not None
        kept = max(2 * terms(size) + 8, 2 * len(values))
        self.points, self.values = np.vstack([self.points, points])[-kept:], np.append(self.values, values)[-kept:]
        cloud.breed(region, points, values)
        self.lowest, self.idle = min(self.lowest, values.min()), 0 if values.min() < self.lowest else self.idle + 1

        fit = regress(self.points, self.values, cloud.mean, cloud.frame)
        self.hint = fit.model.lowest(region, np.sqrt(size) + 2)[0] if fit else None
        spread = np.sort(values)[len(values) // 2] - values.min()
        # A descent finishes a smooth well sooner than the cloud would.
        is_smooth = fit is not None and fit.unexplained < 1e-3 and cloud.width < 0.02
        is_hopeless = self.lowest - best.value > 20 * spread and (spread > 0 or self.idle >= 3)
        is_spent = cloud.width < 1e-12 * (1 + abs(cloud.mean).max()) or self.idle > 15 + 30 * size / len(values)
        if not (is_smooth or is_hopeless or is_spent or np.linalg.cond(cloud.frame) > 1e12):
            return None
        self.cloud, self.runs = None, self.runs + 1
        return Lead(self.points[self.values.argmin()], self.values.min(), cloud.width) if is_smooth else None


@dataclasses.dataclass
class Jumps(Scout):
    """Jumps along one coordinate at a time, for landscapes whose coordinates hardly interact.

    Each line keeps what it has seen. It splits the gap that most easily hides a new low (Swarzberg, Seront and
    Bersini, 1994), or tries the vertex of a parabola that promises one (Baudiš and Pošík, 2015).
    """

    x: np.ndarray | None = None
    value: float = np.inf
    lines: list[np.ndarray] = dataclasses.field(default_factory=list)
    """For each coordinate, a row of positions and a row of their rises above `value`."""
    turn: int = 0
    runs: int = 0
    led: float = np.inf
    """The value when it last gave a lead."""
    is_separable: bool = False

    @property
    def share(self) -> float:
        return 10 if self.is_separable else 0.7

    def propose(self, region: Region, best: Lead) -> np.ndarray:
        if self.x is None:
            self.x, self.value, self.led, self.turn = best.x, best.value, best.value, 0
            self.lines = [np.array([[position], [0.0]]) for position in best.x]
            # Two jumps in different coordinates, alone and together, tell whether their effects add up.
            far, half = region.sample(1)[0], region.random.permutation(region.size) % 2 == 0
            return np.array([np.where(half, far, best.x), np.where(half, best.x, far), far])
        sweep, axis = divmod(self.turn, region.size)
        point = self.x.copy()
        if sweep < 2:
            point[axis] = region.sample(1)[0, axis]
        else:
            point[axis] = self._next(region, axis, refine=sweep % 4 > 0)
        return region.clip(point)[None]

    def _next(self, region: Region, axis: int, refine: bool) -> float:
        t, rise = self.lines[axis]
        finite = rise[np.isfinite(rise)]
        rise, usual = np.minimum(rise, 2 * finite.max()), statistics.median(finite.tolist()) + 1e-300
        gaps = t[1:] - t[:-1]
        slopes = (rise[1:] - rise[:-1]) / gaps
        bends = (slopes[1:] - slopes[:-1]) / (gaps[1:] + gaps[:-1])
        shifts = -(slopes[:-1] / bends + gaps[:-1]) / 2
        lows = np.where((slopes[:-1] < 0) & (slopes[1:] > 0), rise[1:-1] - bends * shifts**2, np.inf)
        if refine and len(lows) and lows.min() < -1e-5 * usual:
            return t[1 + lows.argmin()] + shifts[lows.argmin()]
        # The ends count as gaps too, out to the sides of the box.
        ends = region.centre[axis] + np.array([-0.5, 0.5])
        t = np.concatenate([[min(ends[0], t[0])], t, [max(ends[1], t[-1])]])
        depths = np.sqrt(np.concatenate([rise[:1], rise, rise[-1:]]) + 0.03 * usual)
        gap = np.argmax(np.diff(t) / (depths[1:] + depths[:-1]))
        return t[gap] + (t[gap + 1] - t[gap]) * region.random.uniform(0.4, 0.6)

    def update(self, region: Region, best: Lead, points: np.ndarray, values: np.ndarray) -> Lead | None:
        assert self.x is not None
        if len(points) > 1:
            one, other, both = values - self.value
            adds_up = abs(one + other - both) < 1e-3 * min(abs(one), abs(other))
            self.is_separable = bool(adds_up) and self.runs < 2  # by then it has had its chance
            return None
        axis, self.turn = self.turn % region.size, self.turn + 1
        line, position, rise = self.lines[axis], points[0, axis], values[0] - self.value
        if position not in line[0]:
            place = line[0].searchsorted(position)
            line = np.concatenate([line[:, :place], [[position], [rise]], line[:, place:]], axis=1)
        if rise < 0:
            self.x, self.value, line[1] = points[0], values[0], line[1] - rise
        self.lines[axis] = line
        x, (sweeps, rest) = self.x, divmod(self.turn, region.size)
        if rest or sweeps % _SWEEPS:
            return None
        has_gained, self.led = self.value < self.led, self.value
        if not has_gained and (sweeps > _SWEEPS * self.runs or best.value < self.value):
            self.x, self.runs = None, self.runs + 1
        return Lead(x, self.value, 0.003) if has_gained else None
