"""Command-line values, read as people type them."""

import argparse
import contextlib
import math
import os
import re
from pathlib import Path

import numpy as np


def number(text: str) -> float:
    """Also with a typeset minus, or as 1/3, 2pi, -3*pi/4 or np.inf."""
    plain = re.sub(r"\b(j?np|math)\.", "", re.sub("[−–]", "-", text.strip().lower())).replace("∞", "inf")
    top, slash, bottom = plain.partition("/")
    try:
        turns = re.fullmatch(r"([+-]?)(?:([\d.]+)\*?)?(?:pi|π)", top)
        value = float(turns[1] + (turns[2] or "1")) * math.pi if turns else float(top)
        return value / float(bottom) if slash else value
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number; write it like 0.5 or 1e-3") from None


def count(text: str) -> int:
    """1000000, 1e6, 1_000_000 or 1,000,000."""
    plain = text.strip().replace("−", "-")
    if re.fullmatch(r"[1-9]\d{0,2}\.000", plain):
        raise argparse.ArgumentTypeError(f"{text!r} could be a decimal or thousands; write it without the point")
    if re.fullmatch(r"\d{1,3}([,'\s]\d{3})+", plain):
        plain = re.sub(r"\D", "", plain)
    with contextlib.suppress(ValueError):
        return int(plain)  # with all its digits, for a long seed
    with contextlib.suppress(ValueError):
        if float(plain).is_integer():
            return int(float(plain))
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number; write it like 2000 or 1e6")


def numbers(text: str) -> list[float]:
    """1,2 or "1 2" or "[1, 2]"."""
    return [number(item) for item in _items(text)]


def limits(text: str) -> list[float | None]:
    """Like `numbers`; also -5:5, and None for an open side, which beside a colon can be left out."""
    text = re.sub(r":(?=[,;\])]|$)", ":none", re.sub(r"(^|[,;\[(]):", r"\1none:", text.strip()))
    return [None if item.lower() == "none" else number(item) for item in _items(text.replace(":", ","))]


def _items(text: str) -> list[str]:
    if re.search(r"\d,0\d", text):
        raise argparse.ArgumentTypeError(f"a comma separates numbers, so {text!r} is unclear; write 1000 or 0.05")
    return list(filter(None, re.split(r"[\s,;\[\]()]+", text)))


def path(text: str) -> Path:
    """Absolute, since the user's file may change the working directory."""
    return Path(os.path.expanduser(text)).absolute()


def point(words: list[list[float]]) -> np.ndarray:
    """The `numbers` of an option's words as one point; a single number is a scalar."""
    values = [value for word in words for value in word]
    return np.array(values[0] if len(values) == 1 else values)
