"""The folder on disk. A save is written to `partial-N`, and renamed to `step-N` once it has been read back."""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdiff.ensemble.mesh import Split, largest_of_hosts

FORMAT = 2
_LOCK, _NOTE, _ARRAYS = "jaxdiff.lock", "run.json", "arrays"
_CHUNK_BYTES = 2**24  # so that a host reads little more than its own rows
_PLAIN_PATH = re.compile(r"(?!.*\.__lock)[\w/.+ -]+", re.ASCII)  # tensorstore keeps that ending for itself


def as_folder(checkpoint: Any) -> Path:
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f"checkpoint must be the path of a folder, got {checkpoint!r}")
    if not os.fspath(checkpoint) or "://" in os.fspath(checkpoint):
        raise ValueError(f"checkpoint must be the path of a folder on a mounted file system, got {checkpoint!r}")
    return Path(os.path.expanduser(checkpoint)).resolve()


def _orbax() -> Any:
    try:
        import orbax.checkpoint  # type: ignore[import-untyped]
    except ImportError as error:
        raise ImportError("checkpoints need orbax: pip install orbax-checkpoint") from error
    return orbax.checkpoint


@contextlib.contextmanager
def _orbax_silenced() -> Iterator[None]:
    """Each of its threads would log a traceback of the error that we raise anyway."""

    def is_not_from_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    logger = logging.getLogger("absl")
    logger.addFilter(is_not_from_orbax)
    try:
        yield
    finally:
        logger.removeFilter(is_not_from_orbax)


@contextlib.contextmanager
def _plainly_named(save: Path) -> Iterator[Path]:
    """The folder itself, or a link to it: orbax reads brackets and stars as a pattern, and a backslash as a slash."""
    if _PLAIN_PATH.fullmatch(str(save)):
        yield save
        return
    with tempfile.TemporaryDirectory(dir=None if _PLAIN_PATH.fullmatch(tempfile.gettempdir()) else "/tmp") as folder:
        (link := Path(folder, save.name)).symlink_to(save)
        yield link


class Store:
    """Every host makes the same calls; the first one looks after the folder."""

    def __init__(self, folder: Path, split: Split | None) -> None:
        self.folder, self.split, self.is_first_host = folder, split, jax.process_index() == 0
        self.orbax = _orbax()
        self.checkpointer = self.orbax.Checkpointer(self.orbax.PyTreeCheckpointHandler())

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The system drops the lock when its process ends, however that happens."""
        with contextlib.ExitStack() as stack:
            self.together(lambda: self._lock(stack) if self.is_first_host else None)
            self.together(self._check_shared)
            yield

    def _lock(self, stack: contextlib.ExitStack) -> None:
        import fcntl

        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"checkpoint must be a folder, but {self.folder} is a file")
        self.folder.mkdir(parents=True, exist_ok=True)
        names = sorted(name for name in os.listdir(self.folder) if not name.startswith(".") and name != "lost+found")
        if names and _LOCK not in names and not any((save / _NOTE).exists() for save in self._saves()):
            raise ValueError(
                f"the checkpoint folder {self.folder} holds other files, such as {names[0]}; give a new or empty one"
            )
        try:
            fcntl.flock(stack.enter_context((self.folder / _LOCK).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"the checkpoint folder {self.folder} is in use by a run that is still going") from None

    def _check_shared(self) -> None:
        if not (self.folder / _LOCK).exists():
            raise ValueError(f"the checkpoint folder {self.folder} must be on a file system that all hosts share")

    def together(self, action: Callable[[], Any]) -> Any:
        """If the action fails on any host, it fails on all, so that none is left waiting."""
        try:
            result = action()
        except Exception:
            largest_of_hosts(self.split, True)
            raise
        if largest_of_hosts(self.split, False)[0]:
            raise ValueError(f"another host could not use the checkpoint folder {self.folder}; its error says why")
        return result

    def _saves(self, kind: str = "step") -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob(f"{kind}-" + "[0-9]" * 10))

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            saves = self._saves()
            cure = f"move {saves[-1].name} out to go on from {saves[-2].name}" if len(saves) > 1 else "put back a copy"
            raise ValueError(
                f"the checkpoint in {self.folder} is damaged or cannot be read ({_reason(error)}). It is left as it "
                f"is; {cure}, or give another folder to start afresh."
            ) from error

    def read_note(self) -> dict[str, Any] | None:
        """What the latest save says of itself, if there is one."""
        if not (saves := self._saves()):
            return None
        with self.reading():
            note = json.loads((saves[-1] / _NOTE).read_text(encoding="utf-8"))
            version = note["format"]
        if version not in (1, FORMAT):
            raise ValueError(
                f"the checkpoint in {self.folder} has format {version}, and this jaxdiff reads those up to {FORMAT}; "
                "resume it with the version that wrote it"
            )
        return note

    def read_arrays(self, shardings: dict[str, Any]) -> dict[str, Any]:
        """Each with its sharding, or as a NumPy array where that is None."""
        return self._read(self._saves()[-1], shardings)

    def _read(self, save: Path, shardings: dict[str, Any]) -> dict[str, Any]:
        whole = self.orbax.RestoreArgs(restore_type=np.ndarray)
        how = {
            name: self.orbax.ArrayRestoreArgs(sharding=where) if where else whole for name, where in shardings.items()
        }
        with _plainly_named(save) as plain:
            return self.checkpointer.restore(plain / _ARRAYS, self.orbax.args.PyTreeRestore(restore_args=how))

    def write(self, step: int, note: dict[str, Any], arrays: dict[str, Any]) -> None:
        partial = self.folder / f"partial-{step:010}"
        arrays = {name: np.asarray(a) if getattr(a, "is_fully_addressable", True) else a for name, a in arrays.items()}
        how = dict.fromkeys(arrays, self.orbax.SaveArgs(chunk_byte_size=_CHUNK_BYTES))
        try:
            self.together(lambda: self._make_room(partial) if self.is_first_host else None)
            with _orbax_silenced():
                with _plainly_named(partial) as plain:
                    self.checkpointer.save(plain / _ARRAYS, self.orbax.args.PyTreeSave(arrays, save_args=how))
                found = self._read(partial, {name: getattr(a, "sharding", None) for name, a in arrays.items()})
            self.together(lambda: _check_same(found, arrays))
            self.together(lambda: self._commit(partial, step, note) if self.is_first_host else None)
        except Exception as error:
            if self.is_first_host:
                shutil.rmtree(partial, ignore_errors=True)
            saves = self._saves()
            kept = f"The checkpoint {saves[-1].name} is intact, and the same call resumes from it." if saves else ""
            raise OSError(f"could not save step {step:,} in {self.folder}: {_reason(error)}. {kept}".strip()) from error

    def _make_room(self, partial: Path) -> None:
        """Clear away what a killed run left unfinished. Finished saves stay until this one has been read back."""
        for path in self._saves("partial"):
            shutil.rmtree(path)
        partial.mkdir()

    def _commit(self, partial: Path, step: int, note: dict[str, Any]) -> None:
        (partial / _NOTE).write_text(json.dumps({"format": FORMAT, **note}, indent=1) + "\n", encoding="utf-8")
        (partial / _ARRAYS / "commit_success.txt").write_bytes(b"")  # orbax puts this machine's path in it
        for path in [*partial.rglob("*"), partial]:
            _flush(path)
        save = partial.rename(self.folder / f"step-{step:010}")
        _flush(self.folder)
        for old in self._saves():
            if old < save:
                shutil.rmtree(old)


def _check_same(found: dict[str, Any], written: dict[str, Any]) -> None:
    """Each host compares its own part."""

    def parts(array: Any) -> list[np.ndarray]:
        own = [shard.data for shard in array.addressable_shards] if isinstance(array, jax.Array) else [array]
        return [np.ravel(part).view(np.uint8) for part in own]  # as bytes, since NaN differs from itself

    for name, array in written.items():
        if not all(np.array_equal(a, b) for a, b in zip(parts(found[name]), parts(array), strict=True)):
            raise OSError("it reads back with other numbers")


def _flush(path: Path) -> None:
    """Without this, a power cut could keep the removal of the old save and lose the new one."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _reason(error: BaseException) -> str:
    """The system's own words, where they can be found in the page of details that tensorstore gives."""
    while error.__cause__:
        error = error.__cause__
    text = getattr(error, "strerror", None) or str(error)
    code = re.search(r"os_error_code='(\d+)'", text)
    return os.strerror(int(code[1])) if code else text.split(" [")[0][:200]
