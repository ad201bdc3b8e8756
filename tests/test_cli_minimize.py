import json
import os
import subprocess
import sys

import numpy as np
import pytest

from jaxdiff.cli import main

MODEL = """import jax.numpy as jnp
import numpy as np
CENTRE = jnp.array([0.1, -3.0])
print("loading")

def well(x):
    return jnp.sum((x - CENTRE) ** 2)

def simulator(x):
    return float(np.sum((np.asarray(x) - 0.5) ** 2))

def broken(x):
    return y

CALLS = []

def flaky(x):
    CALLS.append(__import__("os").write(1, b"from a program that it starts"))
    assert len(CALLS) <= 20
    return simulator(x)
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def report(capsys, line):
    assert main(["minimize", *line.split(), "--json", "--no-cache"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_built_in_is_minimised_and_saved(capsys, tmp_path):
    found = report(capsys, "quartic --out wells --plot wells.png")
    assert [minimum["x"] for minimum in found["minima"]] == pytest.approx([-2, 1])
    assert (found["status"], found["success"]) == ("converged", True)
    assert np.load("wells.npz")["minima_fun"] == pytest.approx([-8 / 3, -5 / 12])
    assert (tmp_path / "wells.png").stat().st_size


@pytest.mark.parametrize(
    "region",
    ["--bounds -5,5 -5,5", "--bounds -5:5 --dimension 2", "--bounds [(-5,5),(None,0)]", "--x0 1,-1", "--dimension 2"],
)
def test_regions_as_people_type_them_and_data_in_float64(capsys, region):
    assert report(capsys, f"model.py:well {region} --target 1e-24")["x"] == pytest.approx([0.1, -3], rel=1e-11)


def test_a_blackbox(capsys):
    found = report(capsys, "model.py:simulator --blackbox --bounds 0,1 0,2 --maxfev 60")
    assert found["x"] == pytest.approx([0.5, 0.5], abs=1e-4)
    assert found["nfev"] <= 60


def test_a_simulator_that_fails_leaves_its_best_point_and_no_print(capfd):
    assert main(["minimize", "model.py:flaky", "--blackbox", "--bounds", "0,3", "--out", "best", "--no-cache"]) == 2
    out, error = capfd.readouterr()
    assert out == ""
    assert f"best of 20 evaluations was {np.load('best.npz')['fun']}" in error


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model.py:well", "--x0 or --bounds"),
        ("model.py:well --bounds 1,2,3", "3 numbers"),
        ("model.py:well --bounds 0,1 2,1", "lower[1] = 2"),
        ("model.py:well --bounds 0,1 0,1 --x0 0,0,0", "3 in --x0"),
        ("model.py:simulator --x0 1", "--blackbox"),
        ("model.py:broken --x0 1 --blackbox", "line 13"),
        ("model.py:well --x0 1 --plot model.py/a.png", "no folder"),
        ("quartic --maxfev 0", "maxfev"),
    ],
)
def test_a_mistake_gives_one_line(capsys, line, words):
    assert main(["minimize", *line.split(), "--no-cache"]) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert words in output.err.splitlines()[-1]


def test_a_second_run_finds_its_programs_in_the_cache(tmp_path):
    command = [sys.executable, "-m", "jaxdiff", "minimize", "quartic", "--target", "-2.6"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    runs = [subprocess.run(command, env=environment, capture_output=True, text=True, check=True) for _ in range(2)]
    assert ["cache hit for 'jit_search'" in run.stderr for run in runs] == [False, True]
    assert "reached the target" in runs[1].stdout
