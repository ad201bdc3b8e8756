"""Which steps of a run are recorded."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdiff import _checks
from jaxdiff._trees import is_traced


class Spacing(NamedTuple):
    gap: int
    """The usual number of steps between stops."""
    most_grouped: int
    """How many records one leg may span. More than one needs equal gaps."""


@dataclasses.dataclass(frozen=True)
class Records:
    """The steps to record, counted from the start of this call."""

    steps: int
    listed: range | np.ndarray
    with_end: bool
    """Whether the last step is recorded, listed or not."""

    @classmethod
    def parse(cls, steps: int, every: Any) -> "Records":
        if every is None:
            return cls(steps, range(0), with_end=True)
        if is_traced(every) or (not isinstance(every, Sequence) and np.ndim(every) == 0):
            every = _checks.count("every", every, at_least=1)
            return cls(steps, range(every, steps, every), with_end=True)
        listed = np.asarray(every)
        if listed.ndim != 1 or listed.size == 0 or listed.dtype.kind not in "iuf":
            raise TypeError(f"every must be an interval or a flat list of steps, got {every!r}")
        listed = np.unique(np.round(listed))
        if not (listed[0] >= 0 and listed[-1] <= steps):
            raise ValueError(f"every lists steps from {listed[0]:.0f} to {listed[-1]:.0f}, outside 0 to steps={steps}")
        return cls(steps, listed[listed < steps].astype(np.int64), with_end=bool(listed[-1] == steps))

    def __len__(self) -> int:
        return len(self.listed) + self.with_end

    @functools.cached_property
    def stops(self) -> np.ndarray:
        """Where the loop pauses: at the records, and at the end."""
        listed = self.listed
        listed = np.arange(listed.start, listed.stop, listed.step) if isinstance(listed, range) else listed
        return np.append(listed, self.steps)

    def spacing(self, exact: bool, may_group: bool) -> Spacing:
        """Unless `exact`, `steps` has no say in it, so as not to recompile."""
        if isinstance(self.listed, range) and self.listed:
            return Spacing(self.listed.step, (len(self) if exact else _checks.MAX_COUNT) if may_group else 1)
        return Spacing(max(1, self.steps // (len(self.listed) + 1)) if exact else _checks.MAX_COUNT, 1)

    def in_groups(self, size: int) -> "Records":
        """The last of each group of so many evenly spaced records."""
        return self if size == 1 else Records.parse(self.steps, size * int(self.listed[0]))

    def legs_until_stops(self, leg: int, recorded: int = 0, done: int = 0) -> np.ndarray:
        """For each stop, counted from the step `done`, by which the first `recorded` stops have been passed."""
        legs = np.maximum(-(-np.diff(np.maximum(self.stops, done), prepend=done) // leg), 1)
        legs[:recorded] = 0
        return np.cumsum(legs)
