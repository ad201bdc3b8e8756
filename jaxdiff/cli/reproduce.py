"""`jaxdiff reproduce`: the parts of `jaxdiff.reproduce`, run and printed."""

import argparse
import sys
from typing import Any

from jaxdiff import noise
from jaxdiff.cli import outputs, values
from jaxdiff.reproduce import PAPERS, PARTS, picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    papers = " or ".join(f"{paper} ({', '.join(parts)})" for paper, parts in PAPERS.items())
    add("parts", nargs="*", type=_parts, metavar="PART", help=f"a paper or parts of one: {papers}; default all")
    add("--seed", type=values.count, default=0)
    outputs.add_arguments(parser, "the arrays, named like table1_y")


def _parts(text: str) -> list[str]:
    name = "".join(filter(str.isalnum, text.lower()))  # "Table 1" and figure-3 will do
    if name not in (*PAPERS, *PARTS):
        raise argparse.ArgumentTypeError(f"there is no part {text!r}; choose from {', '.join([*PAPERS, *PARTS])}")
    return list(PAPERS.get(name, [name]))


def execute(options: argparse.Namespace) -> dict[str, Any]:
    noise.seed_words(options.seed)  # refuses a bad one
    outputs.check_writable(options.out, options.plot, overwrite=options.overwrite)
    names = [name for name in PARTS if not options.parts or any(name in chosen for chosen in options.parts)]
    results = {}
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {PARTS[name].title}", file=sys.stderr, flush=True)
        results[name] = PARTS[name].run(options.seed)

    arrays = {f"{name}_{key}": array for name in names for key, array in results[name].items()}
    saved = outputs.save(options, arrays, lambda: picture(results))
    return {"seed": options.seed, **saved, "parts": {name: PARTS[name].report(results[name]) for name in names}}


def describe(report: dict[str, Any]) -> str:
    sections = [[PARTS[name].title, *PARTS[name].describe(part)] for name, part in report["parts"].items()]
    ending = outputs.describe(report)
    if not report["plot"]:
        ending.append("--plot FILE.png saves the pictures. For one alone: jaxdiff reproduce figure3 --plot FILE.png")
    return "\n\n".join("\n".join(lines) for lines in [*sections, ending])
