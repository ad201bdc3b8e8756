"""The folder of a checkpoint: any path will do, and a save goes only once a later one has been read back."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import jax.numpy as jnp
import numpy as np
import orbax.checkpoint
import pytest

import jaxdiff as jd
from jaxdiff.ensemble.checkpoint.store import Store, as_folder

# When one read of a damaged save fails, orbax closes its event loop on the others.
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*Event loop is closed:pytest.PytestUnraisableExceptionWarning")

STEPPER = jd.langevin(jnp.square, 0.01, 1.0)
ARRAYS = {"rows": np.array([[0.5, np.nan], [-0.0, np.inf]]).T, "flags": np.array([True, False]), "count": np.array(3)}


def run(folder, steps):
    return jd.simulate(STEPPER, 1.0, steps, particles=8, seed=0, checkpoint=folder).positions


def write(folder, step):
    with (store := Store(as_folder(folder), None)).claimed():
        store.write(step, {"step": step}, ARRAYS)


def read(folder):
    store = Store(as_folder(folder), None)
    with store.reading():
        return store.read_arrays(dict.fromkeys(ARRAYS))


def saves(folder):
    return sorted(name for name in os.listdir(folder) if name != "jaxdiff.lock")


def damage(save):
    for path in save.glob("**/d/*"):
        path.write_bytes(b"")


@pytest.mark.parametrize("name", ["run_[0.5, 1.0]", "sweep[3]/run", "back\\slash"])
def test_a_run_resumes_under_an_odd_name_and_can_be_moved_there(name, tmp_path):
    (folder := tmp_path / name).parent.mkdir(exist_ok=True)
    run(tmp_path / "plain", 5)
    (tmp_path / "plain").rename(folder)
    run(folder, 10)
    np.testing.assert_allclose(run(folder, 15), run(None, 15), rtol=1e-5)
    assert saves(folder) == ["step-0000000015"]
    assert os.listdir(tmp_path) == [name.split("/")[0]]


@pytest.mark.parametrize(
    "name",
    ["x**2", "a*b?", "{a,b}", "100%25 #1", " é 温度 ", "logs:/run", "a\\b/c", "x.__lock/y", "new\nline", "~draft"],
)
def test_any_path_holds_a_save(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(name, 1)
    write(name, 2)
    np.testing.assert_equal(read(name), ARRAYS)
    assert saves(name) == ["step-0000000002"]
    assert os.listdir() == [name.split("/")[0]]


def test_a_link_to_an_odd_folder_that_also_holds_the_temporary_files(tmp_path, monkeypatch):
    (odd := tmp_path / "[scratch]").mkdir()
    (tmp_path / "link").symlink_to(odd)
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    write(tmp_path / "link/run", 1)
    np.testing.assert_equal(read(odd / "run"), ARRAYS)
    assert os.listdir(odd) == ["run"]


@pytest.mark.parametrize("fault", ["empty files", "no manifest", "other numbers"])
def test_a_save_that_does_not_read_back_replaces_none(fault, tmp_path):
    write(tmp_path, 1)
    save = orbax.checkpoint.Checkpointer.save

    def faulty(checkpointer, folder, args):
        if fault == "other numbers":
            args.item = args.item | {"count": np.array(4)}
        save(checkpointer, folder, args)
        if fault == "empty files":
            damage(Path(folder))
        if fault == "no manifest":
            Path(folder, "manifest.ocdbt").unlink()

    with mock.patch.object(orbax.checkpoint.Checkpointer, "save", faulty):  # noqa: SIM117
        with pytest.raises(OSError, match=r"could not save step 2 .*step-0000000001 is intact"):
            write(tmp_path, 2)
    assert saves(tmp_path) == ["step-0000000001"]
    np.testing.assert_equal(read(tmp_path), ARRAYS)


def test_an_older_save_outlasts_a_damaged_one(tmp_path):
    write(tmp_path, 1)
    damage(shutil.copytree(tmp_path / "step-0000000001", tmp_path / "step-0000000003"))
    with pytest.raises(ValueError, match="move step-0000000003 out to go on from step-0000000001"):
        read(tmp_path)
    with mock.patch("os.fsync", side_effect=OSError("No space")), pytest.raises(OSError, match="No space"):
        write(tmp_path, 4)
    assert saves(tmp_path) == ["step-0000000001", "step-0000000003"]
    write(tmp_path, 2)
    assert saves(tmp_path) == ["step-0000000002", "step-0000000003"]
