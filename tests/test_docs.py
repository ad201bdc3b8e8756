import ast
import re
import runpy
import sys
import types
from fractions import Fraction
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


NUMBER = r"(-?\d+(?:\.(\d+)|/\d+)?)(?: ± ([\d.]+))?"


def check_shown(value, comment):
    """The numbers that open a comment are the value's first ones, to their last digit or within their ±."""
    shown = re.findall(NUMBER, re.split("[a-zA-Z]", comment)[0])
    assert shown, "a snippet that prints must show the answer in a comment"
    found = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(value)])[: len(shown)]
    for number, (text, decimals, margin) in zip(found, shown, strict=True):
        assert number == pytest.approx(float(Fraction(text)), abs=float(margin or 10.0 ** -(len(decimals) or 3)))


def run_checked(snippet, name, names):
    for statement in ast.parse(snippet).body:
        comment = snippet.splitlines()[statement.end_lineno - 1].partition("  # ")[2]
        text = ast.unparse(statement)
        if text.startswith("print(") or (isinstance(statement, ast.Expr) and re.match(NUMBER, comment)):
            check_shown(eval(text.removeprefix("print"), names), comment)
        else:
            exec(compile(ast.Module([statement], []), name, "exec"), names)


def test_a_wrong_answer_in_a_snippet_is_noticed():
    run_checked("print(0.994, [1, 2])  # 0.99, [1.0 ± 0.1, ...]", "right", {})
    for wrong in ("print(0.97)  # 0.99", "print(1)", "1 + 1  # 3"):
        with pytest.raises(AssertionError):
            run_checked(wrong, "wrong", {})


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "snippets", module := types.ModuleType("snippets"))
    for snippet in snippets(page):
        run_checked(snippet, page.name, vars(module))
    assert "jd" in vars(module)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(ROOT / "docs" / "api.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference"](), "run python docs/api.py"
