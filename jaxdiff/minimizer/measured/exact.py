"""The search for exact values: scouts share the evaluations, and each lead of theirs is followed by a descent."""

import dataclasses

import numpy as np

from jaxdiff.minimizer.measured.descent import Descent
from jaxdiff.minimizer.measured.differences import Differences
from jaxdiff.minimizer.measured.quadratic import terms
from jaxdiff.minimizer.measured.region import Region
from jaxdiff.minimizer.measured.scouts import Clouds, Jumps, Lead, Restarts, Scout, Trend
from jaxdiff.minimizer.measured.strategy import Strategy

_MODELS_UP_TO = 15  # dimensions; beyond them differences take fewer evaluations, on all but quadratics
_TREND_UP_TO = 200
_FIRST_RADIUS, _SAME_WELL = 0.15, 2e-3
_LEADER_BONUS, _KEPT_MINIMA = 3, 64
_WAY = np.array([1 / 128, 1 / 32, 1 / 8, 1 / 2])  # where a way down is tried, as shares of it


@dataclasses.dataclass
class Arm:
    scout: Scout
    descent: Descent | Differences | None = None
    queue: float = 0.0
    """The arm with the least goes next."""


@dataclasses.dataclass
class Doubt:
    """The end of a descent that may have stalled on a kink. It is no minimum if no hill parts it from a lower point."""

    x: np.ndarray
    value: float
    is_due: bool = True
    cleared: float | None = None
    """The distance to the lower point from which a hill is known to part it, if there is one."""


@dataclasses.dataclass(kw_only=True)
class Exact(Strategy):
    arms: list[Arm]
    minima: list[tuple[np.ndarray, float, int]] = dataclasses.field(default_factory=list)
    current: int = 0
    is_free: bool = False
    """Whether the current arm went first by right, and so keeps its place in the queue."""
    leader: int = 0
    """The arm that last made a gain beyond round-off."""
    count_at_gain: int = 0
    value_at_gain: float = np.inf
    early_value: float = np.inf
    """The best after a first look around. The fall from there tells which gains are too small to go on for."""
    milestone: tuple[int, float] = (0, np.inf)
    """The count and the value at the last gain that was worth going on for."""
    is_polishing: bool = False
    has_met_kinks: bool = False
    doubts: list[Doubt] = dataclasses.field(default_factory=list)
    trial: int | None = None
    """The doubt whose way down the round under way tries."""

    @classmethod
    def over(cls, region: Region) -> "Exact":
        points, values = np.zeros((0, region.size)), np.zeros(0)
        arms = [Arm(Restarts()), Arm(Clouds(points, values)), Arm(Jumps())]
        if region.size <= _TREND_UP_TO:
            # The trend needs many points at once, so it lets the others have some first.
            arms.append(Arm(Trend(points, values), queue=terms(region.size) / 4))
        return cls(region, np.zeros(region.size), arms=arms)

    @property
    def best(self) -> Lead:
        return Lead(self.x, self.value, 1e-3)

    def propose(self, left: float) -> np.ndarray:
        if not (self.count and self.region.size):
            return self.x[None]
        if self.value == np.inf:
            return self.region.sample(2 * self.region.size + 4)
        was_polishing, self.is_polishing = self.is_polishing, left <= min(self.count / 6, 30 * self.region.size)
        if self.is_polishing and not was_polishing:
            self._polish()
        while True:
            if (points := self._try_way_down()) is not None:
                return points
            self.current = min(range(len(self.arms)), key=self._place_in_queue)
            arm, self.is_free = self.arms[self.current], self._place_in_queue(self.current) == -np.inf
            if arm.descent is None:
                return arm.scout.propose(self.region, self.best)
            if (points := arm.descent.propose(self.region, self.value)) is not None:
                return points
            self._end_descent(arm)

    def _try_way_down(self) -> np.ndarray | None:
        for index, doubt in enumerate(self.doubts):
            if not (doubt.is_due and self.value < doubt.value):
                continue
            lower = np.array([self.x, *(x for x, value, _ in self.minima if value < doubt.value)])
            distances = self.region.distances(lower, doubt.x)
            if distances[0] >= _SAME_WELL:  # else it is listed as the answer
                self.trial, doubt.is_due = index, False
                return doubt.x + np.outer(_WAY, self.region.offsets(lower[distances.argmin()], doubt.x))
        return None

    def _place_in_queue(self, index: int) -> float:
        """A descent that holds the record goes first, as long as it gains."""
        descent = self.arms[index].descent
        if descent is None or descent.value > self.value:
            return self.arms[index].queue
        is_gaining = self.count - self.count_at_gain < 5 * self.region.size + 10
        return -np.inf if is_gaining or self.is_polishing else self.arms[index].queue

    def _polish(self) -> None:
        """Spend the last evaluations on a descent from the best point, unless one has ended there."""
        if any(np.array_equal(x, self.x) for x, _, _ in self.minima):
            return
        arm = self.arms[self.leader]
        if not any(arm.descent and arm.descent.value <= self.value for arm in self.arms):
            cloud = getattr(arm.scout, "cloud", None)
            self._follow(arm, Lead(self.x, self.value, cloud.width if cloud else 0.01))

    def update(self, points: np.ndarray, values: np.ndarray) -> None:
        values, arm = np.fmin(values, np.inf), self.arms[self.current]
        if self.trial is not None:
            doubt, self.trial = self.doubts[self.trial], None
            distance = self.region.distances(points[-1:], doubt.x)[0] / _WAY[-1]
            doubt.cleared = None if (values <= doubt.value).all() else float(distance)
            return
        if self.value_at_gain == np.inf:
            if self.value < np.inf and self.region.size:
                self.value_at_gain, self.count_at_gain = self.value, self.count
                self._follow(arm, Lead(self.x, self.value, _FIRST_RADIUS))
            return
        if not self.is_free:
            arm.queue += len(values) / self._share(arm)
        if self.value < self.value_at_gain - 1e-10 * abs(self.value):
            self.leader, self.count_at_gain, self.value_at_gain = self.current, self.count, self.value
        if self.early_value == np.inf or self.count < 10 * self.region.size:
            self.early_value = self.value
        if self.value + 1e-9 * (self.early_value - self.value) + 1e-12 * abs(self.value) < self.milestone[1]:
            self.milestone = self.count, self.value
        if arm.descent is None:
            self._follow(arm, arm.scout.update(self.region, self.best, points, values))
            return
        arm.descent.update(self.region, points, values)
        arm.descent = self._suited(arm.descent)
        well = self._well_of(arm.descent.x)  # one that enters a known well need not go on
        if well is not None and arm.descent.value >= self.minima[well][1] and arm.descent.radius < 5 * _SAME_WELL:
            self._end_descent(arm)

    def _suited(self, descent: Descent | Differences) -> Descent | Differences:
        """Each kind takes over where the other fails."""
        lead = Lead(descent.x, descent.value, descent.radius)
        if isinstance(descent, Descent):
            self.has_met_kinks |= bool(descent.has_met_kinks)
            return Differences(*lead) if descent.has_met_kinks else descent
        return Descent.at(*lead) if descent.is_misled and self.region.size <= _MODELS_UP_TO else descent

    def _share(self, arm: Arm) -> float:
        return arm.scout.share * (_LEADER_BONUS if arm is self.arms[self.leader] else 1)

    def see(self, points: np.ndarray, values: np.ndarray) -> None:
        if (values < self.value).any():
            best = np.fmin(values, np.inf).argmin()
            self.x, self.value = points[best], float(values[best])

    def _follow(self, arm: Arm, lead: Lead | None) -> None:
        if lead and np.isfinite(lead.value):
            arm.descent = Descent.at(*lead) if self.region.size <= _MODELS_UP_TO else Differences(*lead)

    def _end_descent(self, arm: Arm) -> None:
        assert arm.descent is not None
        x, value, radius, arm.descent = arm.descent.x, arm.descent.value, arm.descent.radius, None
        if (well := self._well_of(x, radius)) is None:
            self.minima.append((x, value, 1))
        else:
            known, lowest, hits = self.minima[well]
            self.minima[well] = (x, value, hits + 1) if value < lowest else (known, lowest, hits + 1)
        self.minima = sorted(self.minima, key=lambda minimum: minimum[1])[:_KEPT_MINIMA]
        # Differences cannot tell a kink from a minimum.
        if self.has_met_kinks or self.region.size > _MODELS_UP_TO:
            self._doubt(x, value)

    def _doubt(self, x: np.ndarray, value: float) -> None:
        """Try the end of a descent, and try again those that it lies below, if it is their nearest by far."""
        for doubt in self.doubts:
            if doubt.cleared and value < doubt.value:
                doubt.is_due |= bool(self.region.distances(x[None], doubt.x)[0] < doubt.cleared / 2)
        places = {minimum[0].tobytes() for minimum in self.minima}
        if not any(np.array_equal(doubt.x, x) for doubt in self.doubts):
            self.doubts.append(Doubt(x, value))
        self.doubts = [doubt for doubt in self.doubts if doubt.x.tobytes() in places]

    def _well_of(self, x: np.ndarray, radius: float = 0.0) -> int | None:
        if not self.minima:
            return None
        distances = self.region.distances(np.array([minimum[0] for minimum in self.minima]), x)
        return int(distances.argmin()) if distances.min() < _SAME_WELL + 2 * radius else None

    def list_minima(self) -> list[tuple[np.ndarray, float, int]]:
        if not np.isfinite(self.value):
            return []
        well = self._well_of(self.x)
        stalls = {doubt.x.tobytes() for doubt in self.doubts if doubt.cleared is None and self.value < doubt.value}
        others = [row for index, row in enumerate(self.minima) if index != well and row[0].tobytes() not in stalls]
        return [(self.x, self.value, 1 if well is None else self.minima[well][2]), *others]

    @property
    def has_done_enough(self) -> bool:
        return self.count > max(400 * (self.region.size + 1), 3 * self.milestone[0])
