"""Write docs/api.md from the signatures and docstrings of the public names. With --print, print it instead."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
import sys
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import blackbox
import blackbox_importers
from blackbox.api.options import RerunOptions, TrialOptions

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# Python API

`make docs` writes this page from the source. These are the names that programs may rely on; everything else may change.
[Concepts](concepts.md) explains the words, and [Recording](reference/recording.md#runs-and-steps) the fields of runs
and steps."""
# What most programs need comes first, in the order in which they need it.
FIRST = ["wrap", "tool", "run", "agent", "load", "runs", "replay", "fork", "prove", "diagnose", "fix", "verify"]
LINE_WIDTH = 110
# The manual explains their public fields. The other attributes are Blackbox's own.
FIELDS_IN_THE_MANUAL = (blackbox.Trace, blackbox.Step, blackbox_importers.ImportedRun, blackbox_importers.Transcript)
# A reader of someone else's is written against these, so their methods are listed.
WITH_METHODS = (blackbox_importers.Reader, blackbox_importers.LogFile, blackbox_importers.Transcript)


def signature(function: Any) -> str:
    """Return the function's first line as its source has it, or a parameter a line if that is too long."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    parameters = ast.unparse(node.args).replace("=", " = ")
    returns = ast.unparse(node.returns) if node.returns else "None"
    line = f"{keyword} {node.name}({parameters}) -> {returns}"
    if len(line) <= LINE_WIDTH:
        return line
    lines = [f"    {parameter}," for parameter in split_outside_brackets(parameters)]
    return "\n".join([f"{keyword} {node.name}(", *lines, f") -> {returns}"])


def split_outside_brackets(text: str) -> Iterator[str]:
    """Split at each comma but those in brackets, which belong to a type."""
    pieces: list[str] = []
    for piece in text.split(", "):
        pieces.append(piece)
        joined = ", ".join(pieces)
        if len(re.findall(r"[\[(]", joined)) == len(re.findall(r"[\])]", joined)):
            yield joined
            pieces = []


def declaration(cls: type) -> str:
    if issubclass(cls, BaseException):
        return f"class {cls.__name__}({', '.join(base.__name__ for base in cls.__bases__)})"
    lines = [f"class {cls.__name__}"]
    if dataclasses.is_dataclass(cls) and cls not in FIELDS_IN_THE_MANUAL:
        types = typing.get_type_hints(cls)
        lines += [f"    {field.name}: {type_name(types[field.name])}" for field in dataclasses.fields(cls)]
    return "\n".join(lines)


def type_name(annotation: Any) -> str:
    """Return a type as people write it: with `|` for a choice, and without the modules of its parts."""
    if typing.get_origin(annotation) is typing.Union:
        return " | ".join(map(type_name, typing.get_args(annotation)))
    return re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(annotation)).replace("NoneType", "None")


def written_docstring(thing: Any) -> str:
    """Return the docstring in the source, and not one that is inherited or that `dataclass` made up."""
    node = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
    assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    docstring = ast.get_docstring(node)
    if not docstring:
        sys.exit(f"{thing.__module__}.{thing.__name__} is public, and needs a docstring.")
    return docstring


def entry(thing: Any) -> str:
    code = declaration(thing) if inspect.isclass(thing) else signature(thing)
    parts = [f"### `{thing.__name__}`", f"```py\n{code}\n```", written_docstring(thing)]
    if thing in WITH_METHODS:
        for name, method in inspect.getmembers(thing, inspect.isfunction):
            if not name.startswith("_"):
                parts += [f"```py\n{signature(method)}\n```", written_docstring(method)]
    return "\n\n".join(parts)


def position(thing: Any) -> tuple[bool, int, str, bool]:
    """Return a key that puts functions before classes, and each async function after the one that it mirrors."""
    is_async = inspect.iscoroutinefunction(thing)
    name = thing.__name__.removeprefix("a") if is_async else thing.__name__
    return inspect.isclass(thing), FIRST.index(name) if name in FIRST else len(FIRST), name, is_async


def overview() -> str:
    lines = ["| function | what it does |", "|---|---|"]
    for name in FIRST:
        first_sentence = written_docstring(getattr(blackbox, name)).splitlines()[0].partition(". ")[0]
        lines.append(f"| [`{name}`](#{name}) | {first_sentence.rstrip('.')}. |")
    return "\n".join(lines)


def page() -> str:
    parts = [INTRODUCTION, overview()]
    for package in (blackbox, blackbox_importers):
        things = [getattr(package, name) for name in package.__all__]
        parts.append(f"## `{package.__name__}`")
        parts += [entry(thing) for thing in sorted(things, key=position)]
    parts.append("## Shared options")
    parts += [f"### `{options.__name__}`\n\n{written_docstring(options)}" for options in (RerunOptions, TrialOptions)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if "--print" in sys.argv:
        print(page(), end="")
    else:
        PAGE.write_text(page())
