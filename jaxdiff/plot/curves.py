"""Quantities over time: what a run observed, and gains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxdiff import _checks
from jaxdiff._tabulate import tabulator
from jaxdiff.ensemble.run import Run
from jaxdiff.gains import as_gain
from jaxdiff.observe import Best, Moments, Passage
from jaxdiff.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def observable(run: Run, name: Any, *, edges: Any = None, ax: Axes | None = None) -> Axes:
    """`run.observed[name]` against time.

    Moments give the mean in a band of one standard deviation; `best` its value; `first_passage` the share of particles
    that have arrived; a histogram an image, whose vertical axis is x if you give its `edges`; and all else, such as a
    fraction or paths, one curve for each component.
    """
    if not isinstance(run, Run):
        raise TypeError(f"run must come from jd.simulate, got {type(run).__name__}")
    if not isinstance(run.observed, Mapping) or not run.observed:
        raise ValueError("run has no named observables; give simulate some, as in observe={'x': jd.observe.moments()}")
    record = run.observed[_checks.choice("name", name, run.observed)]
    times = np.asarray(run.times, float)
    if times.ndim != 1:
        raise ValueError("run holds a batch of runs; choose one with jax.tree.map(lambda leaf: leaf[0], run)")
    ax, label = canvas.axes(ax), canvas.literal(name)
    quantity = label
    if isinstance(record, Moments):
        for (part, mean), (_, std) in zip(_columns(record.mean), _columns(record.std), strict=True):
            _curve(ax, times, mean, label + part, band=(mean - std, mean + std))
    elif isinstance(record, Best):
        _curve(ax, times, np.asarray(record.value), label)
    elif isinstance(record, Passage):
        _curve(ax, times, np.asarray(record.arrived) / len(record.times), label)
        quantity = f"{label}: share arrived"
    elif edges is not None or _holds_counts(record):
        quantity = _image(ax, times, record, edges, label)
    else:
        columns = list(_columns(record))
        for part, values in columns:
            _curve(ax, times, values, label + part, linewidth=1.5 if len(columns) == 1 else 0.8)
    # Several observables on the same axes are told apart by the legend.
    ax.set_ylabel(quantity if ax.get_ylabel() in ("", quantity) else "value")
    canvas.time_axis(ax, times)
    canvas.legend(ax)
    return ax


def gains(gains: Any, times: Any, *, ax: Axes | None = None) -> Axes:
    """A gain, or a dict of named gains, against time. One that has `.bounds(t)` is drawn in a band between them."""
    times = canvas.numbers("times", times)
    if times.ndim != 1 or not times.size or not np.all(np.isfinite(times) & (times >= 0)):
        raise ValueError("times must be finite numbers from 0 on, such as np.geomspace(0.1, 1e4, 200)")
    named = gains if isinstance(gains, Mapping) else {"gain": gains}
    named = {canvas.literal(name): as_gain(gain) for name, gain in named.items()}
    ax = canvas.axes(ax)
    for label, gain in named.items():
        values, *bounds = tabulator("gain", _with_bounds, gain, chunk=len(times))(times).T
        _curve(
            ax,
            times,
            values,
            label,
            band=bounds or None,
            band_label="bounds" if len(named) == 1 else f"{label}: bounds",
        )
    ax.set_ylabel("gain")
    canvas.time_axis(ax, times)
    canvas.legend(ax)
    return ax


def _with_bounds(t: jax.Array, gain: Any) -> list:
    return [gain(t), *(gain.bounds(t) if hasattr(gain, "bounds") else ())]


def _curve(
    ax: Axes,
    times: np.ndarray,
    values: np.ndarray,
    label: str,
    band: Any = None,
    band_label: str | None = None,
    **style: Any,
) -> None:
    alone = len(times) == 1  # a run that recorded only its end
    (line,) = ax.plot(times, values, label=label, marker="o" if alone else None, **style)
    if band is not None:
        width = 4 if alone else 0
        ax.fill_between(times, *band, color=line.get_color(), alpha=0.2, linewidth=width, label=band_label)


def _columns(records: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Each number of a record as a series over time, with a suffix that names it."""
    for path, leaf in jax.tree.leaves_with_path(records):
        leaf = np.asarray(leaf, float)
        for index in np.ndindex(leaf.shape[1:]):
            yield canvas.literal(jax.tree_util.keystr(path) + (str(list(index)) if index else "")), leaf[:, *index]


def _holds_counts(record: Any) -> bool:
    return all(np.ndim(leaf) > 1 and leaf.dtype.kind == "i" for leaf in jax.tree.leaves(record))


def _image(ax: Axes, times: np.ndarray, record: Any, edges: Any, label: str) -> str:
    """Draw a histogram over time, and return the name of the vertical axis."""
    leaves = jax.tree.leaves(record)
    if not _holds_counts(record):
        raise ValueError("edges is only for the records of jd.observe.histogram")
    bins = leaves[0].shape[-1]
    if len(leaves) > 1 or leaves[0].size != len(times) * bins:
        raise ValueError(
            "only one coordinate's histogram can be drawn; use jd.observe.histogram(edges, lambda x: x[0])"
        )
    up = np.arange(bins + 1) - 0.5 if edges is None else canvas.numbers("edges", edges)
    if up.shape != (bins + 1,):
        raise ValueError(f"edges must be the {bins + 1} edges that the histogram was made with, got shape {up.shape}")
    first, last = canvas.widened(times[0], times[-1])
    across = np.concatenate([[first], (times[:-1] + times[1:]) / 2, [last]])
    counts = np.reshape(leaves[0], (-1, bins))
    # A start from one point would leave all later records in the palest shade.
    top = np.median(counts.max(axis=1)) * 1.5
    clipped = 0 < top < counts.max()
    mesh = ax.pcolormesh(across, up, counts.T, cmap="Blues", vmin=0, vmax=top if clipped else None, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="particles", extend="max" if clipped else "neither")
    return f"{label}: bin" if edges is None else label
