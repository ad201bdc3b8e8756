"""Keeping compiled programs on disk, since compiling is most of a short command."""

import argparse
import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

_MOST_BYTES = 256 * 10**6
_UNREADABLE = "Error reading persistent compilation cache entry for '(.*?)'"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-cache", action="store_true", help="do not read or keep compiled programs in ~/.cache")


@contextlib.contextmanager
def keeping_compiled_programs(options: argparse.Namespace) -> Iterator[None]:
    if options.no_cache:
        jax.config.update("jax_enable_compilation_cache", False)
    own = None if options.no_cache else _choose_folder()
    try:
        with replacing_damaged_programs():
            yield
    finally:
        if own:
            _trim(own)


def _choose_folder() -> Path | None:
    """Returns the folder if it is ours, and not one that the user gave to JAX."""
    given = jax.config.jax_compilation_cache_dir
    if given and "://" not in given:
        jax.config.update("jax_compilation_cache_dir", os.path.abspath(given))  # the user's file may change directory
    if jax.__version_info__ < (0, 12):  # for each program that it loads, 0.10 prints pages of false alarms
        return None
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if given:
        return None
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxdiff").absolute()
        folder.mkdir(0o700, parents=True, exist_ok=True)  # the programs hold the potential's data
    except (OSError, RuntimeError):  # without a home to write to, each command compiles anew
        return None
    jax.config.update("jax_compilation_cache_dir", str(folder))
    return folder


@contextlib.contextmanager
def replacing_damaged_programs() -> Iterator[None]:
    """JAX warns of an entry that it cannot read, compiles, and stores the program only if the entry has gone."""
    show = warnings.showwarning

    def remove_or_show(message: Any, *where: Any, **more: Any) -> None:
        if not (damaged := re.match(_UNREADABLE, str(message))):
            show(message, *where, **more)
            return
        # The warning gives the program's name but not its digest, so its namesakes go too.
        for entry in Path(jax.config.jax_compilation_cache_dir).glob(f"{glob.escape(damaged[1])}-*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE)
        warnings.showwarning = remove_or_show
        yield


def _trim(folder: Path) -> None:
    """Keep the most recently used programs that fit."""
    with contextlib.suppress(OSError):  # another command may be trimming too
        entries, room = {entry: entry.stat() for entry in folder.glob("*-cache")}, _MOST_BYTES
        for entry, info in sorted(entries.items(), key=lambda item: -max(item[1].st_atime, item[1].st_mtime)):
            if info.st_size <= room:
                room -= info.st_size
            else:
                entry.unlink(missing_ok=True)
