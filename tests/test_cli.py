import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdiff as jd
from jaxdiff.cli import main, run, values
from jaxdiff.cli.signals import Termination
from jaxdiff.ensemble.checkpoint.signals import HeldSignals

WELL = """import jax.numpy as jnp
from neighbour import CENTRE
print("loading")

def well(x):  # μ
    return jnp.sum((x - CENTRE) ** 2)

def broken(x):
    return y

def with_numpy(x):
    import numpy
    return numpy.sin(x)

def third(x):
    return x[2] ** 2

import argparse
argparse.ArgumentParser().parse_args()

if __name__ == "__main__":
    raise SystemExit("not a script")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "my files").mkdir()
    (tmp_path / "my files/neighbour.py").write_text("CENTRE = 3.0")
    (tmp_path / "my files/well.py").write_text(WELL, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "typo.py").write_text("def f(x:\n")
    (tmp_path / "mine.npz").write_text("precious")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def report(capsys, *arguments):
    assert main([*arguments, "--json", *["--no-cache"] * (arguments[0] == "run")]) == 0
    return json.loads(capsys.readouterr().out)


def test_bare_run_anneals_a_million_particles(tmp_path):
    command = [sys.executable, "-m", "jaxdiff", "run", "--no-cache"]
    caching = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    text = subprocess.check_output(command, cwd=tmp_path, env=os.environ | caching, text=True)
    assert list(tmp_path.iterdir()) == []
    assert "1,000,000 particles" in text
    assert float(text.split("in the global well")[1].split("%")[0]) > 99


def test_list(capsys, monkeypatch):
    assert report(capsys, "list")["quartic"]["minimum"] == pytest.approx(-8 / 3)
    assert main(["list"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(jd.potentials.BY_NAME)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["list"]) == 0


@pytest.mark.parametrize("name", jd.potentials.BY_NAME)
def test_each_built_in_runs_cleanly_on_its_own_settings(name, capsys):
    found, potential = report(capsys, "run", name, "--particles", "256"), jd.potentials.BY_NAME[name]
    assert found["warnings"] == []
    assert potential.minimum - 1e-5 <= found["best_energy"] <= found["mean_energy"] < np.inf


def test_the_users_file_with_saved_arrays_and_a_picture(folder, capsys):
    options = ["--x0", "-1,2e0", "--temperature", "0.5", "--particles", "2,000", "--steps", "1e3", "--float64"]
    options += ["--out", "end", "--plot", "end.png"]
    found = report(capsys, "run", "my files/well.py:well", *options)
    assert found["mean_energy"] == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(2000))
    with np.load(folder / "end.npz") as saved:
        assert (saved["positions"].shape, saved["positions"].dtype) == ((2000, 2), np.float64)
        assert (saved["steps"][-1], saved["mean_energy"][0]) == (1000, 17)
    assert (folder / "end.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_write_leaves_the_old_file(folder, capsys, monkeypatch):
    def fill_the_disk(path, **arrays):
        path.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    assert main(["run", "--particles", "64", "--steps", "50", "--out", "mine", "--overwrite", "--no-cache"]) == 2
    assert "No space" in capsys.readouterr().err
    assert (folder / "mine.npz").read_text() == "precious"


def test_a_checkpoint_is_resumed_until_the_file_changes(folder, capsys, monkeypatch):
    command = ["run", "my files/well.py:well", "--particles", "64", "--steps", "50", "--checkpoint", "saved"]
    command.append("--no-cache")
    first = report(capsys, *command)
    assert report(capsys, *command, "--out", "end") | {"seconds": 0, "out": None} == first | {"seconds": 0}
    monkeypatch.setattr(sys.modules["neighbour"], "CENTRE", 3.5)
    assert main(command) == 2
    assert "stepper.potential differs" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)
    assert main(command) == 2
    assert "pip install orbax-checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("minimize moves.py:U --blackbox --x0 1 --maxfev 5 --out keep.npz", "keep.npz"),
        ("minimize moves.py:later --blackbox --x0 1 --maxfev 5 --plot keep.png", "keep.png"),
        ("run moves.py:U --particles 64 --steps 50 --out keep --checkpoint saved[1]", "saved[1]/step-0000000050"),
    ],
)
def test_paths_are_fixed_before_the_users_file_changes_directory(line, written, folder):
    (folder / "moves.py").write_text(
        "import os\nthere = os.path.abspath('other')\n"
        "def U(x): return x**2\n"
        "def later(x): return os.chdir(there) or x**2\n" + "os.chdir(there)" * (":U" in line)
    )
    (folder / "other").mkdir()
    for name in ("keep.npz", "keep.png"):
        (folder / "other" / name).write_text("precious")
    assert main([*line.split(), "--no-cache"]) == 0
    assert (folder / written).exists()
    assert [path.read_bytes() for path in (folder / "other").iterdir()] == [b"precious"] * 2


def test_sigterm_saves_a_checkpoint_and_has_its_own_status(folder, capsys, monkeypatch):
    hold = HeldSignals.hold

    def terminated(signals):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        hold(signals)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(HeldSignals, "hold", terminated)
    assert main(["run", "--particles", "64", "--steps", "1e9", "--checkpoint", "saved", "--no-cache"]) == 143
    assert capsys.readouterr() == ("", "jaxdiff: interrupted\n")
    assert len(list(folder.glob("saved/step-*"))) == 1


def test_a_repeated_sigterm_lets_the_saving_finish():
    termination = Termination()
    with pytest.raises(KeyboardInterrupt):
        termination(signal.SIGTERM, None)
    termination(signal.SIGHUP, None)
    assert termination.number == signal.SIGTERM


@pytest.mark.parametrize(("step_size", "least", "most"), [("0.001", 0.99, 1), ("0.5", 0.1, 0.9), ("20", 0, 0.05)])
def test_mala_shows_its_acceptance(step_size, least, most, capsys):
    found = report(capsys, "run", "--method", "mala", "--particles", "256", "--steps", "50", "--step-size", step_size)
    assert least < found["acceptance"] <= most
    assert f"acceptance          {found['acceptance']:.2%}" in run.describe(found)


@pytest.mark.parametrize("walls", ["--reflecting -pi/4,-Inf -pi/4,0", "--reflecting -pi/4 -pi/4 --reflecting -INF 0"])
def test_walls_for_each_coordinate(walls, capsys):
    found = report(capsys, "run", "ridge", "--x0", "-pi/4,0", "--particles", "256", "--steps", "50", *walls.split())
    assert found["best_position"][0] == pytest.approx(-np.pi / 4)
    assert found["best_position"][1] < 0
    assert found["acceptance"] is None


def test_spellings_of_a_point_agree(capsys):
    spellings = (["-1,2"], ["-1", "2"], ["[-1, 2]"], ["(−1;", "2.0)"], ["-2/2", "--x0", "2"])
    found = [report(capsys, "run", "ridge", "--steps", "0", "--particles", "256", "--x0", *x0) for x0 in spellings]
    assert [one["best_position"] for one in found] == [[-1, 2]] * 5


@given(st.integers(-(2**63), 2**63), st.floats(allow_nan=False))
def test_numbers_are_read_back_however_they_are_written(whole, real):
    spellings = [f"{whole}", f"{whole:_}", f" {whole} ".replace("-", "−")]
    spellings += [f"{whole:,}".replace(",", mark) for mark in ", '\u202f"] * (whole > 0)
    assert {values.count(text) for text in spellings} == {whole}
    assert values.numbers(f"[{real!r}; {real:.17E}, -2pi]".replace("-", "−")) == [real, real, -2 * np.pi]


@pytest.mark.parametrize("method", ["self-annealing", "mala"])
def test_other_methods_in_a_box(method, capsys):
    found = report(capsys, "run", "--method", method, "--reflecting", "-0.1", "inf", "--particles", "256")
    assert found["best_position"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["run", "quartik"], "quartic"),
        (["run", "missing.py:f"], "missing.py"),
        (["run", "typo.py:f"], "SyntaxError"),
        (["run", "my files/well.py:wel"], "it defines well"),
        (["run", "my files/well.py:broken"], "line 9: NameError"),
        (["run", "my files/well.py:with_numpy"], "jax.numpy"),
        (["run", "my files/well.py:third", "--x0", "0,0"], "reads index 2"),
        (["run", "ridge", "--x0", "1"], "two coordinates"),
        (["run", "--particles", "0"], "particles"),
        (["run", "--particles", "10.000"], "thousands"),
        (["run", "--steps", "many"], "--steps"),
        (["run", "--step-size", "0,1"], "0.5"),
        (["run", "--c1", "1"], "c1"),
        (["run", "--method", "mala", "--gamma", "2"], "--gamma"),
        (["run", "--reflecting", "2", "3"], "outside"),
        (["run", "--out", "nowhere/end.npz"], "no folder"),
        (["run", "--out", "mine"], "--overwrite"),
        (["run", "my files/well.py"], "as in my files/well.py:function; it defines well"),
        (["run", "--x0", "1,000"], "comma"),
        (["run", "rosenbrock", "--x0", "1"], "two or more"),
        (["run", "--plot", "end.txt"], ".png"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(arguments, message, folder, capsys):
    assert main(arguments and [*arguments, "--no-cache"]) == 2
    out, error = capsys.readouterr()
    (line,) = error.replace("loading\n", "").splitlines()
    assert out == ""
    assert message in line
    assert (folder / "mine.npz").read_text() == "precious"
