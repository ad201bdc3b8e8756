import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "jaxdiff"
LAYERS = [
    ("gains", "schedules", "mobility", "domains", "noise"),
    ("steppers",),
    ("ensemble", "observe"),
    ("minimizer",),
    ("exact", "optim", "plot", "potentials", "reproduce", "cli", "__init__", "__main__"),
]


def layer_of(name):
    return next((depth for depth, names in enumerate(LAYERS) if name in names), 0 if name[0] == "_" else None)


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jaxdiff":
            yield from node.module.split(".")[1:2] or (alias.name for alias in node.names)


def test_imports_point_one_way():
    upward = [
        (path.name, part)
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if layer_of(part) > layer_of(path.relative_to(PACKAGE).with_suffix("").parts[0])
    ]
    assert upward == []


def test_only_one_package_reads_jaxprs_or_uses_unstable_parts_of_jax():
    unstable = re.compile(r"jax\.(_src|extend|interpreters|core\.(?!Tracer))|\.(eqns|invars|outvars|jaxpr|consts)\b")
    outside = (path for path in PACKAGE.rglob("*.py") if "_jaxpr" not in path.parts)
    assert [path.name for path in outside if unstable.search(path.read_text(encoding="utf-8"))] == []
