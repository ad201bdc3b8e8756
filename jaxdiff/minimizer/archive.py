"""The distinct minima that descents have reached."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxdiff.minimizer.result import Minimum
from jaxdiff.minimizer.space import Form, Space

_LEVELS = 32  # distinct values
_COPIES = 16  # places with the same value
_UNSORTED_NUMBERS = 2**19
_NEARBY = 1e-4


@dataclasses.dataclass(frozen=True)
class Archive:
    """Immutable, so that a result can keep it and sort it only if asked."""

    space: Space
    form: Form
    tables: tuple[np.ndarray, ...] = ()
    """Each row holds a point, its value and its hits."""
    cutoff: float = np.inf
    """Higher minima can no longer make the list."""
    depth: float = 0.0
    """About how much the function varies."""
    is_verified: bool = False
    """Whether doubtful rows have been weeded out."""

    def margin(self, value: float) -> float:
        """Values that are closer than this count as the same."""
        eps = float(np.finfo(self.space.dtype).eps)
        # In a very wide box the depth says nothing of the round-off at the bottom, and would merge all its minima.
        return eps**0.65 * abs(value) + min(eps**0.75 * self.depth, eps**0.5)

    def with_minima(self, points: np.ndarray, values: np.ndarray) -> "Archive":
        rows = np.column_stack([points, values, np.ones(len(values))])[values < self.cutoff]
        archive = dataclasses.replace(self, tables=(*self.tables, rows)) if len(rows) else self
        held = sum(table.size for table in archive.tables[1:])
        return archive._sorted() if held > _UNSORTED_NUMBERS or len(archive.tables) > 256 else archive

    def minima(self, x: np.ndarray, value: float) -> list[Minimum]:
        """Best first, beginning with the best point known."""
        if not np.isfinite(value):
            return []
        unflatten, dtype = self.form.unflatten, self.space.dtype
        best, *others = self.rows(x, value)
        rows = [best, *(row for row in others if self.is_verified or self.is_evident(row))]
        return [Minimum(unflatten(r[:-2].astype(dtype)), float(r[-2]), max(int(r[-1]), 1)) for r in rows]

    def is_evident(self, row: np.ndarray) -> bool:
        """Whether it is a minimum even without a check.

        Two descents seldom stall at the same value, unless a kink meets a wall there. They meet on a saddle only if
        they are held on its ridge, as they can be by a symmetric start or by a wall.
        """
        space, x = self.space, row[:-2, None]
        touch = np.finfo(space.dtype).eps ** 0.75 * np.minimum(space.scale, abs(x) + 1)
        is_held = (x == space.start) | (x - space.lower <= touch) | (space.upper - x <= touch)
        return bool(row[-1] > 1 and not np.any(is_held & (space.lower < space.upper)))

    def rows(self, x: np.ndarray, value: float) -> list[np.ndarray]:
        rows = []
        for copies in self._levels(np.array([[*x, value, 0]])):
            # Descents never meet twice on a continuum of minima, such as the rotations of a cluster.
            are_isolated = len(copies) <= _COPIES and np.sum(copies[:, -1] > 1) > 1
            rows += list(copies) if are_isolated else [np.append(copies[0, :-1], copies[:, -1].sum())]
        return rows

    def _sorted(self) -> "Archive":
        levels = list(self._levels())
        cutoff = levels[-1][0, -2] + self.margin(levels[-1][0, -2]) if len(levels) == _LEVELS else np.inf
        return dataclasses.replace(self, tables=(np.concatenate(levels),), cutoff=cutoff)

    def _levels(self, *best: np.ndarray) -> Iterator[np.ndarray]:
        """For each of the lowest values, the distinct places that have it. Past `_COPIES`, one row takes the rest."""
        rows = np.concatenate([*best, *self.tables])
        rows[:, -2] = np.maximum(rows[:, -2], best[0][0, -2] if best else -np.inf)
        rows = rows[np.argsort(rows[:, -2], kind="stable")]
        for _ in range(_LEVELS):
            copies: list[np.ndarray] = []
            highest = rows[0, -2] + self.margin(rows[0, -2]) if len(rows) else -np.inf
            while len(rows) and rows[0, -2] <= highest:
                same = self._are_near(rows[:, :-2], rows[0, :-2]) if len(copies) < _COPIES else rows[:, -2] <= highest
                copies.append(np.append(rows[0, :-1], rows[same, -1].sum()))
                rows = rows[~same]
            if copies:
                yield np.array(copies)

    def _are_near(self, points: np.ndarray, x: np.ndarray) -> np.ndarray:
        scale, distance = self.space.scale[:, 0], abs(points - x)
        distance = np.minimum(distance, abs(scale - distance)) if self.space.wraps else distance
        return np.all(distance <= _NEARBY * np.minimum(scale, 10 * (abs(x) + 1)), axis=1)
