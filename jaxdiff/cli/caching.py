"""Keeping compiled programs on disk, since compiling is most of a short command."""

import argparse
import contextlib
import os
from pathlib import Path

import jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-cache", action="store_true", help="do not read or keep compiled programs in ~/.cache")


def keep_compiled_programs(options: argparse.Namespace) -> None:
    if options.no_cache:
        jax.config.update("jax_enable_compilation_cache", False)
        return
    if jax.__version_info__ < (0, 12):  # for each program that it loads, 0.10 prints pages of false alarms
        return
    with contextlib.suppress(OSError, RuntimeError):  # without a home to write to, each command compiles anew
        if not jax.config.jax_compilation_cache_dir:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxdiff"
            folder.mkdir(0o700, parents=True, exist_ok=True)  # the programs hold the potential's data
            jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
