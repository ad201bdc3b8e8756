"""Each picture of `jd.plot` on a new figure, drawn to an Agg canvas, beside plain matplotlib with the usual calls.

The plain code has the potential as a NumPy function, and draws the same data with the same labels, colours and
legends. At most 3% of the pixels may differ visibly. The first call of `observable` includes making its run.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import jaxdiff as jd
from benchmarks.sweep.row import Row

SQUARE = [(-3, 3)] * 2


def well(x: Any) -> Any:
    return x * x * (x * (x / 4 + 1 / 3) - 1)


def hills(x: Any, module: Any = jnp) -> Any:
    return x[0] ** 2 + x[1] ** 2 + 3 * module.cos(2 * x[0]) * module.sin(3 * x[1])


def drawn(draw: Callable) -> Callable[[], np.ndarray]:
    def job() -> np.ndarray:
        canvas = FigureCanvasAgg(Figure())
        result = draw(canvas.figure.subplots())
        if isinstance(result, FuncAnimation):
            result.to_jshtml()
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    return job


def look_alike(ours: np.ndarray, theirs: np.ndarray) -> None:
    differing = np.mean(abs(ours.astype(int) - theirs).max(axis=-1) > 40)
    assert differing < 0.03, differing


def row(name: str, ours: Callable, theirs: Callable) -> Row:
    return Row(name, drawn(ours), "matplotlib", drawn(theirs), look_alike)


@functools.cache
def normals(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape).clip(-4, 4).astype(np.float32)


@functools.cache
def walks(records: int, particles: int) -> np.ndarray:
    return np.cumsum(normals(records, particles, 2), axis=0) / np.sqrt(records)


@functools.cache
def run(records: int) -> jd.Run:
    stepper, observe = jd.langevin(well, 0.01, 1.0), {"x": jd.observe.moments()}
    return jd.simulate(stepper, 1.0, records, particles=100, observe=observe, every=1)


def curve(ax: Any) -> None:
    x = np.linspace(-3, 3, 1000)
    ax.plot(x, well(x), color="0.25")
    ax.set(xlabel="x", ylabel="U", xlim=(-3, 3))


def contours(ax: Any) -> Any:
    side = np.linspace(-3, 3, 250)
    heights = hills(np.meshgrid(side, side), np)
    ax.set(xlabel="x[0]", ylabel="x[1]", xlim=(-3, 3), ylim=(-3, 3))
    levels, greys = np.quantile(heights, np.linspace(0, 1, 17) ** 1.5), colormaps["gray"](np.linspace(0.5, 0.98, 16))
    return ax.contourf(side, side, heights, levels=levels, colors=greys)


def paths(ax: Any, records: np.ndarray) -> None:
    contours(ax)
    few = records.shape[1] <= 10
    lines = ax.plot(records[..., 0], records[..., 1], linewidth=1 if few else 0.6, alpha=0.9 if few else 0.5)
    for ends, colors in ((records[0], "white"), (records[-1], [line.get_color() for line in lines])):
        ax.scatter(*ends.T, s=25, c=colors, edgecolors="black", linewidths=0.6, zorder=3)


def animation(ax: Any, records: np.ndarray) -> FuncAnimation:
    contours(ax)
    (dots,) = ax.plot([], [], "o", color="C1", markeredgecolor="0.2", markeredgewidth=0.6, alpha=0.8)

    def draw(record: int) -> None:
        dots.set_data(*records[record].T)
        ax.set_title(f"record {record}", loc="right")

    return FuncAnimation(ax.figure, draw, frames=len(records), interval=50)


def histogram(ax: Any, x: np.ndarray) -> None:
    ax.hist(x, 60, density=True, histtype="stepfilled", alpha=0.6)
    ax.set(xlabel="x", ylabel="density")


def histogram_2d(ax: Any, x: np.ndarray) -> None:
    shades = ListedColormap(colormaps["Blues"](np.linspace(0.2, 1, 256)))
    mesh = ax.hist2d(*x.T, 60, density=True, cmin=1e-12, vmin=0, cmap=shades)[-1]
    ax.figure.colorbar(mesh, ax=ax, label="density")
    ax.set(xlabel="x[0]", ylabel="x[1]")


def moments(ax: Any, run: jd.Run) -> None:
    times, mean, std = map(np.asarray, (run.times, run.observed["x"].mean, run.observed["x"].std))
    ax.plot(times, mean)
    ax.fill_between(times, mean - std, mean + std, alpha=0.2, linewidth=0)
    ax.set(xlabel="time", ylabel="x", xmargin=0)


def gains(ax: Any, times: np.ndarray) -> None:
    for exponent in (0.3, 1.0):
        ax.semilogx(times, (1 + times) ** -exponent, label=str(exponent))
    ax.set(xlabel="time", ylabel="gain", xmargin=0)
    ax.legend()


def rows_of_size(scale: int) -> Iterator[Row]:
    many, count, records = 100_000 * scale, 10 * scale, 1000 * scale
    yield row(
        f"paths, {count} of 1,000 records",
        lambda ax: jd.plot.paths(hills, walks(1000, count), domain=SQUARE, ax=ax),
        lambda ax: paths(ax, walks(1000, count)),
    )
    yield row(
        f"animate, 8 frames of {2 * count} particles",
        lambda ax: jd.plot.animate(hills, walks(8, 2 * count), domain=SQUARE, ax=ax),
        lambda ax: animation(ax, walks(8, 2 * count)),
    )
    yield row(
        f"histogram, {many:,} particles",
        lambda ax: jd.plot.histogram(normals(many), ax=ax),
        lambda ax: histogram(ax, normals(many)),
    )
    yield row(
        f"histogram in 2-D, {many:,} particles",
        lambda ax: jd.plot.histogram(normals(many, 2), ax=ax),
        lambda ax: histogram_2d(ax, normals(many, 2)),
    )
    yield row(
        f"observable, {records:,} records",
        lambda ax: jd.plot.observable(run(records), "x", ax=ax),
        lambda ax: moments(ax, run(records)),
    )


def rows() -> Iterator[Row]:
    yield row("landscape", lambda ax: jd.plot.landscape(well, (-3, 3), ax=ax), curve)
    yield row(
        "landscape in 2-D",
        lambda ax: jd.plot.landscape(hills, SQUARE, ax=ax),
        lambda ax: ax.figure.colorbar(contours(ax), ax=ax, label="U", format="%.3g"),
    )
    times, named = np.geomspace(0.1, 1e4, 200), {str(power): jd.gains.power_law(1.0, power) for power in (0.3, 1.0)}
    yield row("gains", lambda ax: jd.plot.gains(named, times, ax=ax), lambda ax: gains(ax, times))
    yield from rows_of_size(1)
    yield from rows_of_size(10)
