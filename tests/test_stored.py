"""Checkpoints that an earlier release wrote still open, and go on as they did there."""

import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from jaxdiff.ensemble.checkpoint.store import Store
from tests.stored import calls

ARCHIVE = Path(calls.__file__).with_name("checkpoints.tar.xz")

pytestmark = pytest.mark.filterwarnings("ignore::jaxdiff.SimulationWarning")  # these runs are too short to settle


@pytest.fixture(scope="module")
def files():
    with tarfile.open(ARCHIVE) as archive:
        return {Path(member.name): archive.extractfile(member).read() for member in archive if member.isfile()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_agrees(found, stored, tolerance):
    assert found.keys() == stored.keys()
    for name in found.keys() - {"passage.times"}:
        assert (found[name].shape, found[name].dtype) == (stored[name].shape, stored[name].dtype), name
        np.testing.assert_allclose(found[name], stored[name], rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", calls.CALLS)
def test_a_stored_checkpoint_opens_and_goes_on(name, files, tmp_path):
    for path in (path for path in files if path.parts[0] == name):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(files[path])
    folder, call = tmp_path / name / "checkpoint", calls.prepare(name)
    saved, resumed = (dict(np.load(tmp_path / name / f"{kind}.npz")) for kind in ("saved", "resumed"))

    before = contents(folder)
    with mock.patch.object(Store, "read_arrays", autospec=True, side_effect=Store.read_arrays) as read:
        opened = call(calls.SAVED, folder)
        assert contents(folder) == before  # any step would have been saved
        longer = call(calls.RESUMED, folder)
    assert read.call_count == 2
    assert_agrees(opened, saved, tolerance=0)
    assert_agrees(longer, resumed, tolerance=2e-5)  # the noise is made in float32, also for a run in float64

    if "passage.times" in saved:  # later arrivals depend on how crossings between steps are counted
        arrived = np.isfinite(saved["passage.times"])
        assert arrived.any()
        for found in (opened, longer):
            np.testing.assert_array_equal(found["passage.times"][arrived], saved["passage.times"][arrived])


def test_the_samples_name_no_path_and_no_host(files):
    assert {path.parts[0] for path in files} == set(calls.CALLS)
    words = (b"/tmp/", b"/home/", b"site-packages", b'"host')
    assert [path for path, data in files.items() if any(word in data for word in words)] == []
