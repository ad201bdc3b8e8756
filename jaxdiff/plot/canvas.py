"""What the pictures share: axes, labels, and a user's function on a grid."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdiff._tabulate import CHUNK, scalars

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_LEGEND = 10


def axes(ax: Axes | None) -> Axes:
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, got {type(ax).__name__}")
    return ax


def literal(label: Any) -> str:
    """A label that is shown as typed: matplotlib reads $…$ as maths, and a legend drops what starts with _."""
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def legend(ax: Axes) -> None:
    """Name the curves, if there are several and their names fit."""
    if 1 < len(ax.get_legend_handles_labels()[1]) <= _LONGEST_LEGEND:
        ax.legend(loc="best")


def numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be one array of numbers, got {type(values).__name__}; of a pytree, give the leaf to draw"
        ) from None


def time_axis(ax: Axes, times: np.ndarray, label: str = "time") -> None:
    """Put time on the horizontal axis, on a logarithmic scale if the times are spaced like that."""
    ax.set_xlabel(label)
    positive = times[times > 0]
    if len(positive) > 2 and np.median(positive) < 0.1 * positive.max():
        if len(positive) == len(times):
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())), linscale=0.5)
    ax.set_xmargin(0)


def widened(lower: float, upper: float, margin: float = 0.0) -> tuple[float, float]:
    """An interval with a margin on each side, as a share of its width. A point gets some room too."""
    room = margin * (upper - lower) if upper - lower > 1e-12 * abs(lower) else 0.5 * abs(lower) or 0.5
    return lower - room, upper + room


def grid(*sides: np.ndarray) -> np.ndarray:
    """All points of a plane, with the axes (second coordinate, first coordinate, 2) that `contour` expects."""
    return np.stack(np.meshgrid(*sides), axis=-1)


def values_at(
    name: str, function: Callable, points: np.ndarray, shape: tuple[int, ...], args: tuple = ()
) -> np.ndarray:
    """A function of one point of the given shape, at each of many points. What is not finite comes back as NaN."""
    flat = points.reshape(-1, *shape)
    values = scalars(name, function, *args, shape=shape, chunk=min(len(flat), CHUNK))(flat)
    return np.where(np.isfinite(values), values, np.nan).reshape(points.shape[: points.ndim - len(shape)])
