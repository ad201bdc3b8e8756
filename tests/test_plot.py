"""The pictures, read back from their artists."""

import dataclasses
import io
import subprocess
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import jaxdiff as jd
from jaxdiff import plot

EDGES = np.linspace(-4, 4, 17)
AWKWARD = r"_cost in $\nonsense{$"


def bowl(x, centre=0.0):
    return jnp.sum((x - centre) ** 2) / 2


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def run():
    observe = {
        "x": jd.observe.moments(),
        "parts": jd.observe.moments(lambda x: {"a": x, "b": jnp.stack([x, 2 * x])}),
        AWKWARD: jd.observe.fraction(lambda x: x < 0),
        "best": jd.observe.best(),
        "passage": jd.observe.first_passage(lambda x: x < 0),
        "counts": jd.observe.histogram(EDGES),
        "paths": jd.observe.paths(3),
    }
    return jd.simulate(jd.langevin(bowl, 0.1, 1.0), 2.0, 50, particles=200, observe=observe, every=10)


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="raw", dpi=20)


def band_at(collection, t):
    corners = collection.get_paths()[0].vertices
    heights = corners[corners[:, 0] == t, 1]
    return heights.min(), heights.max()


def test_importing_leaves_matplotlib_alone():
    code = "import sys, jaxdiff.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_without_axes_there_is_a_new_figure_and_no_show(monkeypatch):
    matplotlib.use("agg")
    monkeypatch.setattr(pyplot, "show", lambda: pytest.fail("show was called"))
    first, second = plot.histogram([0.0, 1.0]), plot.histogram([0.0, 1.0])
    assert first.figure is not second.figure
    pyplot.close("all")


@pytest.mark.parametrize("U", [bowl, lambda x, centre: np.square(x - centre) / 2])
@pytest.mark.parametrize("domain", [(-1, 3), [(-1, 3)], jd.periodic(-1, 3)])
def test_a_landscape_in_one_dimension(U, domain, ax):
    assert plot.landscape(U, domain, args=(1.0,), ax=ax) is ax
    x, height = ax.lines[0].get_data()
    assert (x[0], x[-1]) == (-1, 3)
    np.testing.assert_allclose(height, (x - 1) ** 2 / 2, atol=1e-5)


def test_the_darkest_shade_surrounds_the_minimum(ax):
    plot.landscape(bowl, [(-2, 2), (0, 6)], args=(np.array([1.0, 4.0]),), ax=ax)
    shading = ax.collections[0]
    np.testing.assert_allclose(shading.get_paths()[0].vertices.mean(axis=0), [1, 4], atol=0.05)
    assert shading.get_facecolor()[:, 0].argmin() == 0


@pytest.mark.parametrize("U", [lambda x: 1.0, lambda x: jnp.log(x[0]), lambda x: jnp.nan * x[0]])
def test_flat_and_undefined_landscapes_are_drawn(U, ax):
    render(plot.landscape(U, [(-1, 1), (0, 2)], ax=ax))
    assert (ax.get_xlim(), ax.get_ylim()) == ((-1, 1), (0, 2))


def test_a_named_problem_knows_its_dimension(ax):
    assert plot.landscape(jd.potentials.ridge, (-10, 10), colorbar=False, ax=ax).get_ylim() == (-10, 10)
    assert ax.figure.axes == [ax]


def test_paths_in_one_dimension_run_against_time(run, ax):
    paths = run.observed["paths"]
    plot.paths(bowl, paths, times=run.times, domain=jd.reflecting(-5, None), ax=ax)
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], paths.T)
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), run.times)
    assert ax.get_ylim()[0] == -5
    assert paths.max() < ax.get_ylim()[1] < 5


def test_a_path_is_cut_only_at_a_periodic_face():
    path = np.array([[0.5, 0.0], [0.9, 0.1], [-0.9, 0.2]])
    for make, drawn in ((jd.periodic, np.insert(path, 2, np.nan, axis=0)), (jd.reflecting, path)):
        ax = plot.paths(bowl, path[:, None], domain=make(-1, 1), ax=Figure().subplots())
        np.testing.assert_array_equal(ax.lines[0].get_xydata(), drawn)


@pytest.mark.parametrize("shape", [(), (1,), (2,)])
def test_an_animation_ends_on_the_last_record(shape, ax, tmp_path):
    paths = np.random.default_rng(0).normal(size=(3, 5, *shape))
    plot.animate(bowl, paths, times=[0, 1, 2.5], ax=ax).save(tmp_path / "run.gif", writer="pillow", dpi=20)
    last = paths[-1] if shape == (2,) else np.column_stack([paths[-1], paths[-1] ** 2 / 2])
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), last, rtol=1e-5)
    assert ax.get_title("right") == "t = 2.5"


def test_particles_beyond_the_edges_do_not_raise_the_rest(ax):
    plot.histogram([0.1, 0.2, 0.7, 9.0, np.nan], bins=[0, 0.5, 1], ax=ax)
    np.testing.assert_allclose(ax.patches[0].get_data().values, [1.0, 0.5])


@given(
    st.lists(st.tuples(*[st.integers(-99, 99)] * 2), min_size=1, max_size=50), st.integers(1, 9), st.floats(1e-9, 1e9)
)
@settings(max_examples=10)
def test_every_particle_of_a_small_ensemble_is_in_its_bin(points, bins, unit):
    points = unit * np.array(points)
    mesh = plot.histogram(points, bins=bins, ax=Figure().subplots()).collections[0]
    corners = np.asarray(mesh.get_coordinates())
    across, up = corners[0, :, 0], corners[:, 0, 1]
    counts = mesh.get_array().filled(0).T * np.outer(np.diff(across), np.diff(up)) * len(points)
    assert counts.sum() == pytest.approx(len(points))
    below = np.cumsum(counts.sum(1)).round()
    assert all(
        (points[:, 0] < edge - unit / 1e3).sum() <= n <= (points[:, 0] < edge + unit / 1e3).sum()
        for edge, n in zip(across[1:], below, strict=True)
    )


def test_a_stray_particle_does_not_set_the_scale(ax):
    plot.histogram(np.append(np.random.default_rng(0).normal(size=5000), 1e9), ax=ax)
    assert ax.patches[0].get_data().edges[-1] < 6
    assert np.isfinite(plot.histogram([1, 1 + 2e-16], ax=ax).patches[1].get_data().values).all()


def test_diverged_particles_are_left_out(run):
    def drawn(diverged):
        marked = dataclasses.replace(run, state=dataclasses.replace(run.state, diverged=diverged))
        return plot.histogram(marked, bins=[-10, 0, 10], ax=Figure().subplots()).patches[0].get_data().values

    np.testing.assert_allclose(drawn(run.positions > 0), [0.1, 0])
    np.testing.assert_array_equal(drawn(np.ones(200, bool)), [0, 0])


GRID = np.linspace(-30, 30, 601)


@pytest.mark.parametrize(
    "exact",
    [
        stats.norm.pdf,
        lambda x: jnp.exp(-bowl(x)) / np.sqrt(2 * np.pi),
        SimpleNamespace(x=GRID, density=stats.norm.pdf(GRID)),
        SimpleNamespace(x=GRID, density=stats.norm.pdf(GRID, [[5], [0]])),
    ],
)
def test_the_exact_law_is_drawn_over_the_histogram(exact, run, ax):
    x, density = plot.histogram(run, exact, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(density, stats.norm.pdf(x), atol=1e-6)
    assert -5 < x[0] < -2


def test_a_histogram_in_two_dimensions(ax):
    plot.histogram([[0.5, 2.0], [0.5, 2.0], [0.5, 2.0], [0.5, 0.5]], lambda x: jnp.exp(-bowl(x)), bins=[0, 1, 3], ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array().filled(0), [[0.25, 0], [0.375, 0]])
    assert len(ax.collections) == 2


def test_each_observable_draws_its_own_numbers(run):
    seen = run.observed
    curves = {
        "x": [seen["x"].mean],
        "parts": [seen["x"].mean, seen["x"].mean, 2 * seen["x"].mean],
        AWKWARD: [seen[AWKWARD]],
        "best": [seen["best"].value],
        "passage": [[np.mean(seen["passage"].times <= t + 1e-4) for t in run.times]],
        "paths": seen["paths"].T,
    }
    for name, expected in curves.items():
        ax = plot.observable(run, name, ax=Figure().subplots())
        np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected, atol=1e-5)
        np.testing.assert_array_equal(ax.lines[0].get_xdata(), run.times)


def test_moments_have_a_band_of_one_standard_deviation(run, ax):
    band = band_at(plot.observable(run, "x", ax=ax).collections[0], float(run.times[-1]))
    np.testing.assert_allclose(band, np.mean(run.positions) + np.std(run.positions) * np.array([-1, 1]), atol=1e-4)


def test_a_histogram_over_time_is_an_image(run, ax):
    plot.observable(run, "counts", edges=EDGES, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_array()[:, -1], np.histogram(run.positions, EDGES)[0])
    assert ax.get_ylim() == (-4, 4)


def test_gains_are_drawn_with_their_bounds(ax):
    gain, times = jd.gains.self_annealing(2.0, 10.0), np.array([1.0, 10.0, 20.0, 1000.0])
    plot.gains({"paper": gain, "own": lambda t: 1 / (1 + t), "flat": 2}, times, ax=ax)
    assert ax.lines[0].get_ydata()[[0, 1, 3]] == pytest.approx([1.627470, 1.254761, 0.608051], rel=1e-5)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines[1:]], [1 / (1 + times), [2] * 4], rtol=1e-6)
    (band,) = ax.collections
    assert band_at(band, 1000) == pytest.approx(np.array(gain.bounds(1000.0)), rel=1e-5)
    assert ax.get_xscale() == "log"


def test_labels_stay_text(run, ax):
    render(plot.observable(run, AWKWARD, ax=ax))
    render(plot.gains({AWKWARD: 1.0}, [0, 1], ax=ax))
    assert [text.get_text().count("nonsense") for text in ax.get_legend().get_texts()] == [1, 1]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda run, ax: plot.landscape(bowl, jd.reflecting(0, None), ax=ax), "finite limits"),
        (lambda run, ax: plot.landscape(bowl, [(0, 1)] * 3, ax=ax), "one or two coordinates"),
        (lambda run, ax: plot.landscape(lambda x: x[0] * x[1], (0, 1), ax=ax), "give a domain like"),
        (lambda run, ax: plot.landscape(lambda x: x[0] * x[2], [(0, 1)] * 2, ax=ax), "reads index 2"),
        (lambda run, ax: plot.paths(bowl, np.zeros((4, 2, 3)), ax=ax), "paths must have the axes"),
        (lambda run, ax: plot.paths(bowl, {"a": np.zeros((4, 2))}, ax=ax), "give the leaf"),
        (lambda run, ax: plot.paths(bowl, np.zeros((4, 2)), times=[0, 1], ax=ax), "each of the 4 records"),
        (lambda run, ax: plot.histogram(np.zeros((9, 3)), ax=ax), "choose the coordinates"),
        (lambda run, ax: plot.histogram(run, bins=0, ax=ax), "bins"),
        (lambda run, ax: plot.histogram(run, 1.0, ax=ax), "exact must be"),
        (lambda run, ax: plot.histogram(run, ax=[ax]), "one matplotlib Axes"),
        (lambda run, ax: plot.observable(run, "y", ax=ax), "'best'"),
        (lambda run, ax: plot.observable(run, "counts", edges=[0, 1], ax=ax), "17 edges"),
        (lambda run, ax: plot.gains(1.0, [-1, 1], ax=ax), "times"),
    ],
)
def test_mistakes_are_named(draw, message, run, ax):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(run, ax)
