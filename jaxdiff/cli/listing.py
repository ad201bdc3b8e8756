"""`jaxdiff list`: a table of `jd.potentials`."""

import argparse
from typing import Any

from jaxdiff import potentials


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def execute(options: argparse.Namespace) -> dict[str, Any]:
    return {
        name: {"description": p.description, "shape": list(p.shape), "box": [p.lower, p.upper], "minimum": p.minimum}
        for name, p in potentials.BY_NAME.items()
    }


def describe(report: dict[str, Any]) -> str:
    lines = [f"{'name':15}{'shape':9}{'box':20}{'minimum':>10}  description"]
    for name, p in report.items():
        shape, box = "x".join(map(str, p["shape"])) or "scalar", "[{:.5g}, {:.5g}]".format(*p["box"])
        lines.append(f"{name:15}{shape:9}{box:20}{p['minimum']:10.6g}  {p['description']}")
    return "\n".join(lines)
