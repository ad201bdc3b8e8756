"""Where the particles are, against where they should be."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdiff.ensemble.run import Run
from jaxdiff.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TAIL = 1e-3  # the share of particles, or of the exact law, that may lie beyond each end of the picture
_SAMPLE = 20_000  # particles, which are enough to find those ends


def histogram(positions_or_run: Any, exact: Any = None, *, bins: Any = 60, ax: Axes | None = None) -> Axes:
    """The density of particles with one or two coordinates. Those of a `Run` that diverged are left out.

    Args:
        exact: the law to draw over it: a `Density` from `jd.exact` (its last time, if it has several), or a function
            that gives the normalised density at one point.
        bins: a number of bins for each coordinate, or their edges.
    """
    coordinates, shape = _coordinates(positions_or_run)
    if not (exact is None or callable(exact) or _is_table(exact)):
        raise TypeError(f"exact must be a Density from jd.exact or a function of x, got {type(exact).__name__}")
    if _is_table(exact) and len(coordinates) == 2:
        raise ValueError("a Density has one coordinate but the positions have two; give exact as a function of x")
    edges = [_edges(bins, coordinate) for coordinate in coordinates]
    # Particles beyond the edges count in the total, or the rest would stand above the exact law.
    share = _counts(coordinates, edges, are_even=np.ndim(bins) == 0) / max(len(coordinates[0]), 1)
    ax = canvas.axes(ax)
    if len(edges) == 1:
        _draw_line(ax, edges[0], share, exact, shape)
    else:
        _draw_plane(ax, edges, share, exact)
    return ax


def _draw_line(ax: Axes, edges: np.ndarray, share: np.ndarray, exact: Any, shape: tuple[int, ...]) -> None:
    ax.stairs(share / np.diff(edges), edges, fill=True, alpha=0.6, label="particles")
    ax.set(xlabel="x", ylabel="density")
    if exact is None:
        return
    if _is_table(exact):
        x = canvas.numbers("exact.x", exact.x)
        density = canvas.numbers("exact.density", exact.density).reshape(-1, len(x))[-1]
        # The law's own bulk stays in view: a well that the particles have missed is what one looks for.
        shown = np.flatnonzero((density > _TAIL * density.max()) | ((x >= edges[0]) & (x <= edges[-1])))
        x, density = (values[shown.min() : shown.max() + 1] for values in (x, density))
    else:
        x = np.linspace(*canvas.widened(edges[0], edges[-1], 0.05), 400)
        density = canvas.values_at("exact", exact, x.reshape(-1, *shape), shape)
    ax.plot(x, density, color="black", linewidth=1.2, label="exact")
    canvas.legend(ax)


def _draw_plane(ax: Axes, edges: list[np.ndarray], share: np.ndarray, exact: Any) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    density = share / np.outer(*map(np.diff, edges))
    # The palest shade is visible, so that a bin with one particle differs from an empty one.
    shades = ListedColormap(colormaps["Blues"](np.linspace(0.2, 1, 256)))
    mesh = ax.pcolormesh(*edges, np.ma.masked_equal(density.T, 0), cmap=shades, vmin=0, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="density")
    ax.set(xlabel="x[0]", ylabel="x[1]")
    if exact is not None:
        sides = [np.linspace(side[0], side[-1], 100) for side in edges]
        law = canvas.values_at("exact", exact, canvas.grid(*sides), (2,))
        ax.contour(*sides, law, levels=5, colors="C1", linewidths=1.0)


def _is_table(exact: Any) -> bool:
    return hasattr(exact, "x") and hasattr(exact, "density")


def _coordinates(source: Any) -> tuple[list[np.ndarray], tuple[int, ...]]:
    """Each coordinate of the finite positions, and the shape of one position."""
    positions = canvas.numbers("the positions", source.positions if isinstance(source, Run) else source)
    shape = positions.shape[1:]
    if positions.ndim == 0 or shape not in ((), (1,), (2,)):
        raise ValueError(
            f"the positions must have the axes (particle,) or (particle, 2), got shape {positions.shape}; choose "
            "the coordinates to draw, as in run.positions[:, :2]"
        )
    coordinates = list(positions.T) if shape else [positions]
    kept = np.isfinite(coordinates[0]) & np.isfinite(coordinates[-1])
    if isinstance(source, Run):
        kept &= ~np.asarray(source.state.diverged)
    return coordinates if kept.all() else [coordinate[kept] for coordinate in coordinates], shape


def _counts(coordinates: list[np.ndarray], edges: list[np.ndarray], are_even: bool) -> np.ndarray:
    if not are_even:
        return np.histogramdd(coordinates, edges)[0]
    # Several times faster than that search. Each side has one more bin at both ends, for what lies beyond.
    index: Any = 0
    shape = [len(side) + 1 for side in edges]
    for x, side in zip(coordinates, edges, strict=True):
        width = (side[-1] - side[0]) / (len(side) - 1) * (1 + 1e-12)  # the last edge belongs to the last bin
        place = (x.clip(side[0] - width / 2, side[-1] + width / 2) - side[0]) / width + 1
        index = index * (len(side) + 1) + place.astype(np.int32)
    return np.bincount(index, minlength=math.prod(shape)).reshape(shape)[(slice(1, -1),) * len(edges)]


def _edges(bins: Any, coordinate: np.ndarray) -> np.ndarray:
    given = canvas.numbers("bins", bins)
    if given.ndim == 1 and len(given) > 1 and np.all(np.diff(given) > 0):
        return given
    if given.ndim or not (given >= 1 and given % 1 == 0):
        raise ValueError(f"bins must be a positive whole number or increasing edges, got {bins!r}")
    if not coordinate.size:
        return np.linspace(0, 1, int(given) + 1)
    # A few particles far away must not squeeze all the others into one bin.
    sample = np.random.default_rng(0).choice(coordinate, _SAMPLE) if len(coordinate) > _SAMPLE else coordinate
    first, last = np.quantile(sample, [_TAIL, 1 - _TAIL], method="nearest")
    lower, upper = canvas.widened(first, last, margin=0.25)
    return np.linspace(*canvas.widened(max(lower, coordinate.min()), min(upper, coordinate.max())), int(given) + 1)
