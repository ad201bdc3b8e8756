import os
import subprocess
import sys

import jax
import pytest

HAS_CACHE = jax.__version_info__ >= (0, 12)
MINIMIZE, RUN = "minimize quartic --target -2.6", "run --particles 64 --steps 5"
needs_cache = pytest.mark.skipif(not HAS_CACHE, reason="the commands keep compiled programs on jax 0.12 and later")


def errors_of(line, folder, **settings):
    """The cache is at a relative path."""
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    environment |= {"XDG_CACHE_HOME": "cache [1]", **settings}
    command = [sys.executable, "-m", "jaxdiff", *line.split()]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True).stderr


def entries(folder):
    return {path: path.read_bytes() for path in folder.glob("*/jaxdiff/*")}


def test_a_second_run_finds_its_programs_in_the_cache_where_jax_loads_them_quietly(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "moves.py").write_text("import os\nos.chdir('other')\ndef U(x): return x**2")
    logs = [errors_of("minimize moves.py:U --x0 1 --target 0.5", tmp_path, JAX_LOG_COMPILES="1") for _ in range(2)]
    assert ["cache hit for" in log for log in logs] == [False, HAS_CACHE]
    assert "cpu_aot_loader" not in logs[1]
    assert os.listdir(tmp_path / "other") == []


@needs_cache
@pytest.mark.parametrize("line", [MINIMIZE, RUN])
def test_damaged_programs_are_replaced_without_a_word(line, tmp_path):
    first = errors_of(line, tmp_path)
    harms = [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: bytes(len(data))]
    for number, (path, data) in enumerate(entries(tmp_path).items()):
        path.write_bytes(harms[number % 3](data))
    damaged = entries(tmp_path)
    assert errors_of(line, tmp_path) == first
    mended = entries(tmp_path)
    assert mended.keys() == damaged.keys() != set()
    assert not mended.items() & damaged.items()
    assert errors_of(line, tmp_path) == first
    assert entries(tmp_path) == mended


@needs_cache
def test_the_least_recently_used_programs_go_beyond_the_size_limit(tmp_path):
    (folder := tmp_path / "cache [1]/jaxdiff").mkdir(parents=True)
    for name, size, used in [("a-cache", 1e8, 3), ("b-cache", 1e8, 1), ("c-cache", 1e8, 2), ("huge-cache", 3e8, 4)]:
        with (folder / name).open("wb") as file:
            file.truncate(int(size))  # sparse, so it takes no room
        os.utime(folder / name, (used, 0))
    (folder / "notes.txt").write_text("mine")
    errors_of(MINIMIZE, tmp_path)
    kept = {name.split("-")[0] for name in os.listdir(folder)}
    assert {name for name in kept if not name.startswith("jit")} == {"a", "c", "notes.txt"} != kept
