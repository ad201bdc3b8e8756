"""The notebooks run from top to bottom, draw, and are stored clean."""

import ast
import json
import re
import warnings
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import jaxdiff as jd

FOLDER = Path(__file__).parent.parent / "notebooks"
# What each notebook's prose says that its pictures show, in terms of the names that it leaves behind.
CLAIMS = {
    "tour": ["run.limited > 0 == run.diverged", "abs(law.probability(lambda x: x < 0) - 0.888) < 1e-3"],
    "cluster": ["abs(result.fun + 72.659782) < 1e-6", "result.minima[1].fun > result.fun + 1"],
    "fitting": ["abs(result.x['frequency'] - 7.3) < 0.05", "np.mean(abs(errors) < 0.1) > 0.99"],
    "simulator": [
        "fit.nfev == 500 and np.allclose(fit.x, truth, rtol=0.05) and opt.fun == fit.fun",
        "np.allclose(ported.x, shift, atol=1e-3)",
    ],
    "image": [
        "np.std(images['descent'] - clean) > 1.5 * np.std(images['annealing'] - clean)",
        "result.fun < 0.92 * energy(images['descent'], noisy)",
    ],
    "escape_and_cooling": [
        "np.all(abs(rates - exact) < 3 * errors) and np.allclose(exact, kramers, rtol=0.2)",
        "shares['linear'] > shares['quench'] > shares['geometric'] > shares['hyperbolic']",
        "abs(shares['geometric'] - law.probability(lambda x: x < 0)[-1]) < 0.03",
        "not (runs.diverged.any() or runs.still_limited.any())",
    ],
    "gains": ["runs['classical'].observed['share'][-1] < 0.15 < 0.99 < runs['Theorem 2'].observed['share'][-1]"],
    "adapted_diffusion": ["gap > 10 * jd.exact.spectral_gap(wells, T, box)", "run.observed[-1] > 0.41"],
    "jax_and_optax": [
        "np.allclose(shares, exact, atol=0.04)",
        "abs(np.exp(history[-1]) - 4) < 0.5",
        "np.mean(abs(ends['optax.sgd'] - 9) < 1) < 0.5 < 0.85 < np.mean(abs(ends['jd.optim.langevin'] - 9) < 1)",
    ],
}
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def execute(source, name, namespace):
    """Run a cell as Jupyter does, and return the value of its last expression."""
    body = ast.parse(source).body
    last = body.pop().value if isinstance(body[-1], ast.Expr) else ast.parse("None", mode="eval").body
    exec(compile(ast.Module(body, []), name, "exec"), namespace)
    return eval(compile(ast.Expression(last), name, "eval"), namespace)


@each_notebook
def test_it_runs_and_draws_what_it_says(path, monkeypatch, tmp_path):
    shown = []

    def show():
        for number in pyplot.get_fignums():
            figure = pyplot.figure(number)
            figure.canvas.draw()
            shown.append(all(ax.has_data() for ax in figure.axes))
        pyplot.close("all")

    pyplot.switch_backend("Agg")
    monkeypatch.setattr(pyplot, "show", show)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("error", jd.SimulationWarning)  # a cell that means to show one catches it itself
        for number, cell in enumerate(read(path)["cells"]):
            if cell["cell_type"] == "code":
                value = execute("".join(cell["source"]), f"{path.name}, cell {number}", namespace)
                if hasattr(value, "_repr_html_"):
                    assert value._repr_html_()
    assert len(shown) >= 3
    assert all(shown)
    assert not list(tmp_path.iterdir())
    for claim in CLAIMS[path.stem]:
        assert eval(claim, namespace), claim


@each_notebook
def test_it_is_stored_without_outputs_and_its_links_lead_somewhere(path):
    notebook = read(path)
    assert notebook["metadata"].keys() == {"kernelspec", "language_info"}
    assert notebook["metadata"]["language_info"] == {"name": "python"}
    for cell in notebook["cells"]:
        assert not any(map(cell.get, ("metadata", "outputs", "execution_count")))
        for link in re.findall(r"\]\(([\w./]+\.(?:md|ipynb))\)", "".join(cell["source"])):
            assert (FOLDER / link).is_file()


def test_no_notebook_is_missing():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == set(CLAIMS)
