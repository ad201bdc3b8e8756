"""The files that a command saves. They are checked before the work, so that neither it nor an old file is lost."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxdiff.cli import values


def add_arguments(parser: argparse.ArgumentParser, arrays: str) -> None:
    parser.set_defaults(working_folder=Path.cwd())
    parser.add_argument("--out", type=_array_file, metavar="FILE.npz", help=f"save {arrays}")
    parser.add_argument("--plot", type=_picture_file, metavar="FILE.png", help="save a picture; also .pdf, .svg, .jpg")
    parser.add_argument("--overwrite", action="store_true", help="let --out and --plot replace existing files")


def _array_file(text: str) -> Path:
    if not Path(text).name or text.endswith(("/", os.sep)):
        raise argparse.ArgumentTypeError(f"{text!r} names no file; write it like results/run.npz")
    return values.path(text if text.endswith(".npz") else text + ".npz")


def _picture_file(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg"):
        raise argparse.ArgumentTypeError(f"{text} must end in .png, .pdf, .svg or .jpg")
    return values.path(text)


def check_writable(*paths: Path | None, overwrite: bool) -> None:
    for path in (_as_typed(path, Path.cwd()) for path in paths if path):
        if not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        existed = path.exists()
        if path.is_file() and path.stat().st_size and not overwrite:
            raise ValueError(f"{path} exists; choose another name, or pass --overwrite")
        path.open("ab").close()
        if not existed:
            path.resolve().unlink()


def save(options: argparse.Namespace, arrays: dict[str, Any], picture: Callable[[], Any]) -> dict[str, str | None]:
    """Write what was asked for, and return the files' names for the report. `picture()` gives a matplotlib figure."""
    if options.out:
        _write_whole(options.out, lambda path: np.savez(path, **arrays))
    if options.plot:
        _write_whole(options.plot, lambda path: picture().savefig(path, dpi=130))
    paths = {"out": options.out, "plot": options.plot}
    return {name: path and str(_as_typed(path, options.working_folder)) for name, path in paths.items()}


def _as_typed(path: Path, folder: Path) -> Path:
    return path.relative_to(folder) if path.is_relative_to(folder) else path


def _write_whole(path: Path, write: Callable[[Path], Any]) -> None:
    """An old file stays until the new one is complete."""
    target = path.resolve()
    if target.exists() and not target.is_file():  # a pipe or a device
        write(path)
        return
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxdiff-") as folder:
        write(draft := Path(folder, path.name))
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def two_panels(title: str) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure, figure.subplots(1, 2)


def describe(report: dict[str, Any]) -> list[str]:
    return [f"Saved {report[kind]}" for kind in ("out", "plot") if report[kind]]
