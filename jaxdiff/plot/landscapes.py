"""A potential of one or two coordinates, and particles moving over it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdiff import _checks
from jaxdiff.domains import Domain, reflecting
from jaxdiff.plot import canvas
from jaxdiff.steppers.protocol import check_args

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes

_POINTS = {1: 1000, 2: 250}  # along each side of the grid
_SHADES = 16


class _Terrain:
    """A potential on a grid over the domain. Where that is open, the grid reaches a little beyond the paths."""

    def __init__(
        self, U: Callable, args: tuple, domain: Domain | None, shape: tuple[int, ...], paths: np.ndarray | None = None
    ) -> None:
        _checks.function("U", U)
        self._potential, self._args, self._shape = U, check_args(args), shape
        self.dimension = int(np.prod(shape))
        walls = np.reshape((domain or reflecting(None, None)).limits(np.zeros(shape)), (2, -1)).T
        self.periods = np.ptp(walls, axis=1) if domain and domain.wraps else np.full(self.dimension, np.inf)
        if paths is not None:
            seen = np.array([_extent(paths[..., i]) for i in range(self.dimension)])
            walls = np.where(np.isfinite(walls), walls, seen)
        if not np.isfinite(walls).all():
            raise ValueError("domain must have finite limits to be drawn, such as (-3, 3) or [(-3, 3), (0, 1)]")
        self.sides = [np.linspace(*canvas.widened(*side), _POINTS[self.dimension]) for side in walls]
        self.heights = self.at(canvas.grid(*self.sides))

    def at(self, points: np.ndarray) -> np.ndarray:
        """The potential at points whose last axis holds the coordinates."""
        points = points.reshape(*points.shape[:-1], *self._shape)
        return canvas.values_at("U", self._potential, points, self._shape, self._args)

    def draw(self, ax: Axes) -> Any:
        if self.dimension == 1:
            ax.plot(self.sides[0], self.heights, color="0.25")
            ax.set(xlabel="x", ylabel="U", xlim=self.sides[0][[0, -1]])
            return None
        ax.set(xlabel="x[0]", ylabel="x[1]", xlim=self.sides[0][[0, -1]], ylim=self.sides[1][[0, -1]])
        return _shade(ax, self.sides[0], self.sides[1], self.heights)


def landscape(U: Callable, domain: Any, *, args: tuple = (), colorbar: bool = True, ax: Axes | None = None) -> Axes:
    """The potential over a domain: a curve in 1-D, and in 2-D shaded contours, darker where it is lower.

    `domain` is from `jd.periodic` or `jd.reflecting`, a pair `(lower, upper)`, or a list with a pair for each
    coordinate. Scalar limits mean 1-D, except for the two-dimensional problems of `jd.potentials`. A 2-D picture
    gets a colour bar unless `colorbar` is False.
    """
    domain = _as_domain(domain)
    if domain is None:
        raise TypeError("domain must say what to draw, such as (-3, 3) or [(-3, 3), (0, 1)], got None")
    shape = np.broadcast_shapes(np.shape(domain.lower), np.shape(domain.upper)) or getattr(U, "shape", ())
    if shape not in ((), (1,), (2,)):
        raise ValueError(f"a landscape has one or two coordinates, got shape {shape}; give a domain like [(-3, 3)] * 2")
    try:
        terrain = _Terrain(U, args, domain, shape)
    except IndexError as error:
        raise ValueError(
            f"U indexes its input, but the domain's limits have shape {shape}; give a domain like [(-3, 3)] * 2"
        ) from error
    ax = canvas.axes(ax)
    if (shading := terrain.draw(ax)) is not None and colorbar:
        ax.figure.colorbar(shading, ax=ax, label="U", format="%.3g")
    return ax


def paths(
    U: Callable, paths: Any, *, times: Any = None, domain: Any = None, args: tuple = (), ax: Axes | None = None
) -> Axes:
    """Particles' paths over the potential, which is shaded darker where it is lower.

    In 1-D position is drawn against `times` (`run.times`), or the record's number. In 2-D each path runs from a
    white dot to a coloured one.

    Args:
        paths: from `jd.observe.paths`, with the axes (record, particle) or (record, particle, 2).
        domain: the region to draw, as in `landscape`; by default, where the paths go. Paths are cut where they
            cross the face of a periodic domain.
    """
    terrain, paths, clock = _scene(U, paths, times, domain, args)
    ax = canvas.axes(ax)
    count = paths.shape[1]
    style: dict[str, Any] = {"linewidth": 1.0 if count <= 10 else 0.6, "alpha": 0.9 if count <= 30 else 0.5}
    if terrain.dimension == 1:
        side = terrain.sides[0]
        _shade(ax, np.array(canvas.widened(clock.min(), clock.max())), side, np.stack([terrain.heights] * 2, axis=1))
        canvas.time_axis(ax, clock, "record" if times is None else "time")
        ax.set(ylabel="x", ylim=side[[0, -1]])
    else:
        terrain.draw(ax)
    points = paths if terrain.dimension == 2 else np.stack(np.broadcast_arrays(clock[:, None], paths[..., 0]), axis=-1)
    curves: Any = points.swapaxes(0, 1)
    if np.isfinite(terrain.periods).any():
        crossings = (abs(np.diff(paths, axis=0)) > terrain.periods / 2).any(axis=-1)
        cuts = [np.flatnonzero(crossed) + 1 for crossed in crossings.T]
        curves = [np.insert(curve, cut, np.nan, axis=0) for curve, cut in zip(curves, cuts, strict=True)]
    lines = ax.plot(*(coordinate for curve in curves for coordinate in curve.T), **style)
    if terrain.dimension == 2 or len(paths) == 1:
        colors = ["white"] * count + [line.get_color() for line in lines]
        across, up = np.concatenate(points[[0, -1]]).T
        ax.scatter(across, up, s=25, c=colors, edgecolors="black", linewidths=0.6, zorder=3)
    return ax


def animate(
    U: Callable,
    paths: Any,
    *,
    times: Any = None,
    domain: Any = None,
    args: tuple = (),
    fps: float = 20.0,
    ax: Axes | None = None,
) -> FuncAnimation:
    """The ensemble moving over the potential, with one frame for each record. The arguments are as in `paths`.

    Keep the result, and call its `.save("run.gif")` or, in a notebook, `.to_jshtml()`.
    """
    from matplotlib.animation import FuncAnimation

    interval = 1000 / float(_checks.number("fps", fps, above=0))
    terrain, paths, clock = _scene(U, paths, times, domain, args)
    frames = paths if terrain.dimension == 2 else np.stack([paths[..., 0], terrain.at(paths)], axis=-1)
    ax = canvas.axes(ax)
    terrain.draw(ax)
    size = 6 if paths.shape[1] <= 200 else 3
    (dots,) = ax.plot([], [], "o", color="C1", mec="0.2", mew=0.6, markersize=size, alpha=0.8, zorder=3)
    caption = ax.set_title("", loc="right")

    def draw(record: int) -> tuple:
        dots.set_data(*frames[record].T)
        caption.set_text(f"record {record}" if times is None else f"t = {clock[record]:.4g}")
        return dots, caption

    draw(0)
    figure: Any = ax.figure
    return FuncAnimation(figure.figure, draw, frames=len(frames), interval=interval)


def _scene(U: Callable, paths: Any, times: Any, domain: Any, args: tuple) -> tuple[_Terrain, np.ndarray, np.ndarray]:
    """The terrain, the paths with the axes (record, particle, coordinate), and the time of each record."""
    paths = canvas.numbers("paths", paths)
    shape = paths.shape[2:]
    if paths.ndim < 2 or shape not in ((), (1,), (2,)) or not paths.size:
        raise ValueError(
            "paths must have the axes (record, particle) or (record, particle, 2), as jd.observe.paths gives them, "
            f"got shape {paths.shape}"
        )
    clock = np.arange(len(paths), dtype=float) if times is None else canvas.numbers("times", times)
    if clock.shape != (len(paths),):
        raise ValueError(f"times must have one entry for each of the {len(paths)} records, got shape {clock.shape}")
    paths = paths.reshape(*paths.shape[:2], -1)
    return _Terrain(U, args, _as_domain(domain), shape, paths), paths, clock


def _as_domain(domain: Any) -> Domain | None:
    if domain is None or isinstance(domain, Domain):
        return domain
    pairs = canvas.numbers("domain", domain)
    if pairs.ndim not in (1, 2) or pairs.shape[-1] != 2:
        raise ValueError(f"domain must be a domain, a pair (lower, upper) or a list of pairs, got shape {pairs.shape}")
    # One pair fits a position of any shape.
    return reflecting(*(pairs.ravel() if pairs.size == 2 else pairs.T))


def _extent(coordinate: np.ndarray) -> tuple[float, float]:
    finite = coordinate[np.isfinite(coordinate)]
    return canvas.widened(finite.min(), finite.max(), 0.1) if finite.size else (-1.0, 1.0)


def _shade(ax: Axes, across: np.ndarray, up: np.ndarray, heights: np.ndarray) -> Any:
    """Grey contours, light enough to draw on. None if there is no relief."""
    from matplotlib import colormaps

    finite = heights[np.isfinite(heights)]
    if not finite.size or finite.min() == finite.max():
        return None
    # Levels by area, and closer at the bottom, so that steep walls do not leave all the wells in one shade.
    levels = np.unique(np.quantile(finite, np.linspace(0, 1, _SHADES + 1) ** 1.5))
    greys = colormaps["gray"](np.linspace(0.5, 0.98, len(levels) - 1))
    return ax.contourf(across, up, heights, levels=levels, colors=greys)
