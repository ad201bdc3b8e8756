"""A search as plain Python and NumPy data, so that a pickle names none of the classes behind `AskTell`."""

import dataclasses
from typing import Any

import numpy as np

from jaxdiff.minimizer.measured.chart import Chart
from jaxdiff.minimizer.measured.cloud import Cloud
from jaxdiff.minimizer.measured.descent import Descent
from jaxdiff.minimizer.measured.differences import Differences
from jaxdiff.minimizer.measured.exact import Arm, Doubt, Exact
from jaxdiff.minimizer.measured.noisy import Noisy
from jaxdiff.minimizer.measured.region import Region
from jaxdiff.minimizer.measured.scouts import Clouds, Jumps, Restarts, Trend
from jaxdiff.minimizer.measured.survey import Survey

VERSION = 1
"""Raise it whenever a field of these records, or of `AskTell`, changes; a new one with a default is no change."""

_KINDS = Arm, Chart, Cloud, Clouds, Descent, Differences, Doubt, Exact, Jumps, Noisy, Region, Restarts, Survey, Trend
_RECORDS = {kind.__name__: kind for kind in _KINDS}


def to_plain(node: Any) -> Any:
    if isinstance(node, np.random.Generator):
        return {"kind": "random", "fields": node.bit_generator.state}
    if dataclasses.is_dataclass(node):
        return {"kind": type(node).__name__, "fields": {name: to_plain(value) for name, value in vars(node).items()}}
    return list(map(to_plain, node)) if isinstance(node, list) else node


def from_plain(node: Any) -> Any:
    if not isinstance(node, dict):
        return list(map(from_plain, node)) if isinstance(node, list) else node
    if node["kind"] == "random":
        random = np.random.Generator(np.random.PCG64())
        random.bit_generator.state = node["fields"]
        return random
    return _RECORDS[node["kind"]](**{name: from_plain(value) for name, value in node["fields"].items()})
