"""Write the API reference from the signatures and docstrings: python docs/api.py"""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxdiff as jd

PAGE = Path(__file__).with_name("api.md")
HEADER = """# API reference

Every public name after `import jaxdiff as jd`. `python docs/api.py` writes this page from the docstrings; `help()`
shows the same with types and examples.
"""


def call_of(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    listed = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return name + re.sub(r"<class '(.*?)'>", r"\1", listed)


def prose(docstring: str | None) -> str:
    """Without the doctest, and with the arguments as a list."""
    text = inspect.cleandoc(docstring or "").split(">>>")[0]

    def as_list(match: re.Match) -> str:
        return re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", textwrap.dedent(match[1]))

    text = re.sub(r"(?m)^(?:Args|Attributes):\n((?: +.*\n?)+)", as_list, text)
    return re.sub(r"(?m)^(Returns|Warns|Raises):\n +", r"\1: ", text).strip()


def members(cls: type) -> Iterator[str]:
    """Fields, with the string that follows each in the source, and then properties and methods."""
    fields = [*getattr(cls, "__members__", ()), *getattr(cls, "_fields", ()), *getattr(cls, "__dataclass_fields__", ())]
    if "Attributes:" in (cls.__doc__ or ""):
        fields = []
    source = inspect.getsource(cls) if fields else ""  # it is not found for a class that sets its own __module__
    notes = dict(re.findall(r'(?m)^    (\w+)\b.*\n    """((?s:.*?))"""', source))
    entries = {name: notes.get(name) for name in fields}
    for name, member in vars(cls).items():
        if isinstance(member, property | functools.cached_property):
            entries[name] = member.__doc__
        elif inspect.isfunction(member):
            entries[call_of(name, member)] = member.__doc__
    for name, note in entries.items():
        if not name.startswith("_"):
            yield f"- `.{name}`" + (f": {' '.join(prose(note).split())}" if note else "")


def entry(name: str, thing: Any) -> str:
    if inspect.isclass(thing):
        is_made_by_users = inspect.isfunction(vars(thing).get("__init__")) and not dataclasses.is_dataclass(thing)
        is_made_by_users &= not getattr(thing, "_is_protocol", False)
        parts = [call_of(name, thing) if is_made_by_users else name, prose(thing.__doc__), "\n".join(members(thing))]
    elif inspect.isroutine(inspect.unwrap(thing)):
        parts = [call_of(name, thing), prose(thing.__doc__)]
    else:
        parts = [name, getattr(thing, "description", "")]
    return "\n\n".join(filter(None, [f"### `{parts[0]}`", *parts[1:]])) + "\n"


def reference() -> str:
    things = {name: getattr(jd, name) for name in sorted(jd.__all__, key=lambda name: (name[0].isupper(), name))}
    sections = [
        HEADER,
        "## jd\n",
        *(entry(f"jd.{n}", thing) for n, thing in things.items() if not inspect.ismodule(thing)),
    ]
    for name, module in things.items():
        if inspect.ismodule(module):
            sections.append(f"## jd.{name}\n\n{prose(module.__doc__)}\n")
            names = sorted(module.__all__, key=lambda name: (name[0].isupper(), name))
            sections += [entry(f"jd.{name}.{inner}", getattr(module, inner)) for inner in names]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
