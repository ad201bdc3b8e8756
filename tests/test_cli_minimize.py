import json
import signal
import subprocess
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import jaxdiff as jd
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

def forgetful(x):
    CALLS.append(x)
    return simulator(x) if len(CALLS) <= 20 else "no number"

def signalling(name):
    def cost(x):
        import signal
        CALLS.append(x)
        if len(CALLS) > 20:
            assert signal.getsignal(getattr(signal, name)) != signal.SIG_DFL
            signal.raise_signal(getattr(signal, name))
        return simulator(x)
    return cost

SIGINT, SIGTERM, SIGHUP = map(signalling, ["SIGINT", "SIGTERM", "SIGHUP"])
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


@pytest.mark.parametrize("function", ["model.py:flaky", "model.py:forgetful"])
def test_a_simulator_that_fails_leaves_its_best_point_and_no_print(function, capfd):
    assert main(["minimize", function, "--blackbox", "--bounds", "0,3", "--out", "best", "--no-cache"]) == 2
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
        ("model.py:well --x0 1,2 --x0 3,4", "given 2 times"),
        ("model.py:well --bounds 0,1/2pi", "not a number"),
        ("model.py:well --bounds 0,1/0", "not a number"),
    ],
)
def test_a_mistake_gives_one_line(capsys, line, words):
    assert main(["minimize", *line.split(), "--no-cache"]) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert words in output.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("region", "lower", "upper"),
    [
        ("--bounds -Inf,Inf", -np.inf, np.inf),
        ("--bounds -INFINITY +inf -∞,np.inf", [-np.inf] * 2, [np.inf] * 2),
        ("--bounds -pi/2,pi/2", -np.pi / 2, np.pi / 2),
        ("--bounds -3*Pi/4:-1/3 -np.pi,2π", [-3 * np.pi / 4, -np.pi], [-1 / 3, 2 * np.pi]),
        ("--bounds -5,5 --bounds 0,1", [-5, 0], [5, 1]),
        ("--bounds -5 5 --x0 -pi/2 --bounds=-.5,1 --x0 0", [-5, -0.5], [5, 1]),
        ("--bounds 0: 0: :1", [0, 0, -np.inf], [np.inf, np.inf, 1]),
    ],
)
def test_bounds_are_read_as_meant(region, lower, upper):
    with mock.patch.object(jd, "minimize", side_effect=InterruptedError) as minimize:
        main(["minimize", "model.py:simulator", "--blackbox", "--no-cache", *region.split()])
    bounds = minimize.call_args.kwargs["bounds"]
    assert (bounds.lower.tolist(), bounds.upper.tolist()) == (lower, upper)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("minimize rastrigin --dimension 1e9", "--dimension 1,000,000,000"),
        ("minimize model.py:simulator --blackbox --bounds 0,1 --dimension 1e30", "--dimension"),
        ("run --particles 1e12", "particles"),
        ("run rastrigin --particles 2e9 --x0 " + ",".join(["1"] * 1000), "GB"),
        ("run --steps 1e30 --out end", "--steps"),
    ],
    ids=lambda text: text[:40],
)
def test_a_size_that_cannot_be_held_is_refused_before_it_is_allocated(line, words, capsys):
    tracemalloc.start()
    try:
        assert main([*line.split(), "--no-cache"]) == 2
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()
    assert words in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_search_and_saves_the_best_so_far(name, capsys):
    number, usual = getattr(signal, name), signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
    earlier = signal.signal(number, usual)
    try:
        found = report(capsys, f"model.py:{name} --blackbox --bounds 0,3 0,3 --out best")
    finally:
        assert signal.signal(number, earlier) == usual
    assert (found["status"], found["nfev"], found["fun"]) == ("interrupted", 20, np.load("best.npz")["fun"])


POOLED = """import multiprocessing, os, signal, time

def square(y):
    return float(y) ** 2

def cost(x):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        value = pool.apply_async(square, [float(x)]).get(30)
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
    worker.start()
    time.sleep(0.2)
    worker.terminate()
    worker.join()
    assert worker.exitcode == -signal.SIGTERM
    return value
"""


def test_a_simulator_can_start_and_end_worker_processes(tmp_path):
    (tmp_path / "pooled.py").write_text(POOLED)
    line = "minimize pooled.py:cost --blackbox --x0 3 --maxfev 1 --json --no-cache"
    assert json.loads(subprocess.check_output([sys.executable, "-m", "jaxdiff", *line.split()]))["fun"] == 9
