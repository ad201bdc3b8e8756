"""Quadratic models: fitting one to many values, and finding its lowest point within a reach and the walls."""

from typing import NamedTuple

import numpy as np

from jaxdiff.minimizer.measured.region import Region

_FULL_UP_TO = 22  # dimensions; beyond them a fit has no cross terms


class Quadratic(NamedTuple):
    """gradient · z + z · hessian · z / 2, at the point centre + frame · z."""

    centre: np.ndarray
    frame: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray

    def rise(self, z: np.ndarray) -> float:
        return float(z @ (self.gradient + self.hessian @ z / 2))

    def lowest(self, region: Region, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The point and its z, with |z| ≤ reach. It slides along each wall that it meets."""
        step = _within_ball(self.gradient, self.hessian, reach)
        if region.holds(point := self.centre + self.frame @ step):
            return point, step
        point, z, held = self.centre, np.zeros(region.size), np.zeros(region.size, bool)
        while True:
            move = np.where(held, 0, self.frame @ step)
            walls = np.where(move > 0, region.upper, region.lower)
            shares = np.where(move == 0, np.inf, (walls - point) / move)
            if not shares.min() < 1:
                return region.clip(point + move), z + step
            # Of the walls that it already touches, the one it is pressed against hardest.
            pressure = np.sign(-move) * np.linalg.solve(self.frame.T, self.gradient + self.hessian @ z)
            wall = np.argmax(np.where(shares == shares.min(), pressure, -np.inf))
            z, point = z + shares[wall] * step, point + shares[wall] * move
            point[wall], held[wall] = walls[wall], True
            if held.all():
                return region.clip(point), z
            basis = np.linalg.qr(self.frame[held].T, mode="complete")[0][:, held.sum() :]
            fixed = z - basis @ (basis.T @ z)
            room = np.sqrt(max(reach**2 - float(fixed @ fixed), 1e-12 * reach**2))
            slope = basis.T @ (self.gradient + self.hessian @ fixed)
            step = fixed + basis @ _within_ball(slope, basis.T @ self.hessian @ basis, room) - z


def _within_ball(gradient: np.ndarray, hessian: np.ndarray, radius: float) -> np.ndarray:
    """The trust-region step, by Newton's method on the shift of the curvatures."""
    curvatures, axes = np.linalg.eigh(hessian * radius)
    slopes = axes.T @ gradient
    size = max(abs(slopes).max(), -curvatures[0], curvatures[-1])
    if not size > 0:
        return np.zeros_like(gradient)
    slopes, curvatures = slopes / size, curvatures / size
    shift = max((abs(slopes) - curvatures).max(), 1e-15 - curvatures[0], 0)
    for _ in range(20):
        step = slopes / (shifted := curvatures + shift)
        length = (step @ step) ** 0.5
        if length < 1.02:
            break
        shift += (length - 1) * length**2 / (step @ (step / shifted))
    return -radius / max(length, 1) * (axes @ step)


def terms(size: int, count: float = np.inf) -> int:
    """The coefficients of the richest model that so many values support."""
    full = (size + 1) * (size + 2) // 2
    return full if size <= _FULL_UP_TO and count >= 1.3 * full else 2 * size + 1


class Fit(NamedTuple):
    model: Quadratic
    residual: float
    """The variance that the model leaves unexplained."""
    unexplained: float
    """The same, as a share of the values' variance."""
    skew: float
    """The F statistic of cubic terms, which would bias the gradient: about 1 if there are none."""


def regress(points: np.ndarray, values: np.ndarray, centre: np.ndarray, frame: np.ndarray) -> Fit | None:
    """The least-squares model of the finite values, if there are enough."""
    usable, size = np.isfinite(values), len(centre)
    z, values = np.linalg.solve(frame, (points[usable] - centre).T).T, values[usable]
    count = terms(size, len(values))
    if len(values) < count + size + 3:
        return None
    values = values - values.sum() / len(values)
    if not 0 < (spread := (values @ values / len(values)) ** 0.5) < np.inf:
        return None
    first, second = np.tri(size, dtype=bool).T.nonzero() if count > 2 * size + 1 else np.diag_indices(size)
    design = np.column_stack([np.ones(len(z)), z, z[:, first] * z[:, second]])
    lengths = np.sqrt(np.vecdot(design.T, design.T)) + 1e-100
    design = design / lengths
    columns = np.column_stack([values / spread, z * np.vecdot(z, z)[:, None]])
    weights = np.linalg.solve(design.T @ design + 1e-12 * np.eye(count), design.T @ columns)
    rest = columns - design @ weights
    squares = rest[:, 0] @ rest[:, 0]
    if not np.isfinite(rest).all():
        return None
    cubic = (along := rest[:, 0] @ np.linalg.qr(rest[:, 1:])[0]) @ along
    skew = cubic / size / ((squares - cubic) / (len(values) - count - size) + 1e-20)

    weights, half = weights[:, 0] * spread / lengths, np.zeros((size, size))
    half[first, second] = weights[size + 1 :]
    unexplained = squares / (len(values) - count)
    return Fit(
        Quadratic(centre, frame, weights[1 : size + 1], half + half.T), unexplained * spread**2, unexplained, skew
    )
