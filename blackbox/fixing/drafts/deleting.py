"""Deleting a sentence or a record, as a person would: what it leaves empty goes with it."""

from __future__ import annotations

import ast
import contextlib
import csv
import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import yaml

from blackbox.fixing.drafts.cutting import (
    cut_entry,
    cut_item,
    cut_lines,
    cut_statement,
    line_around,
    line_at,
    node_at,
    replace,
)
from blackbox.source.lookup.documents import DataFile
from blackbox.source.lookup.modules import Module
from blackbox.source.lookup.passage import Passage, Span, is_well_formed
from blackbox.source.patch import lines_of
from blackbox.trace.copies import words_of

_BULLET = r"(?:[-*+•>]+|\d+[.)])"
_EMPTY_LINE = re.compile(rf"[ \t]*{_BULLET}?[ \t]*")
_EMPTY_LITERAL = re.compile(rf"""[rRfFuU]{{0,2}}(["'])(?:\s|\\n)*{_BULLET}?(?:\s|\\n)*\1""")
_YAML = (".yaml", ".yml")
# A record of a JSON file is looked for among so many opening braces before its line.
_MAX_BRACES = 200


def without_sentence(text: str, passage: Passage) -> str | None:
    """Return the file's text without the passage, or None if what is left would not work."""
    shorter = passage.deleted_from(text)
    if shorter is None:
        return None
    gaps, removed = [], 0
    for span in passage.spans:
        gaps.append(span.start - removed)
        removed += span.end - span.start - (0 if removed else len(passage.filler or ""))
    ends_bare = not (passage.filler or text[passage.spans[-1].end - 1].isspace())
    # One gap of each line, from the bottom up, so that the others keep their places.
    for gap in sorted({line_around(shorter, gap).start: gap for gap in reversed(gaps)}.values(), reverse=True):
        tidier = _without_emptied(passage.file, shorter, gap)
        if tidier is None and ends_bare and gap == gaps[0]:
            tidier = _without_space_before(shorter, gap)
        if tidier is not None and is_well_formed(passage.file, tidier):
            shorter = tidier
    return shorter


def _without_space_before(text: str, gap: int) -> str | None:
    before = text[:gap].rstrip(" ")
    if before.endswith("\n") or text[gap : gap + 1] not in ("", "\n", '"', "'", "\\"):
        return None
    return before + text[gap:]


def _without_emptied(path: str, text: str, gap: int) -> str | None:
    """Return the text without the line, the literal or the item that holds nothing since the gap was made."""
    line = line_around(text, gap)
    if _EMPTY_LINE.fullmatch(text, *line):
        return cut_lines(text, line)
    literals = (Span(*match.span()) for match in _EMPTY_LITERAL.finditer(text, *line))
    literal = next((span for span in literals if span.start <= gap < span.end), None)
    if literal is None:
        return None
    if path.endswith(".py"):
        return _without_literal(Module(path, text), literal)
    before, after = text[: literal.start].rstrip(), text[literal.end :].lstrip()
    if before.endswith(("[", ",")) and after.startswith((",", "]")):
        return cut_item(text, literal)
    if path.endswith(_YAML) and text[line.start : literal.start].strip() == "-":
        # A list that loses its only item would be no list.
        return cut_item(text, literal) if not before[:-1].rstrip().endswith(":") or after.startswith("- ") else None
    return None


def _without_literal(module: Module, literal: Span) -> str | None:
    node, text = node_at(module, literal), module.source
    if node is None:
        return None
    if module.span(node) != literal:  # one of several that are written side by side
        pieces = replace(text, literal, "")
        line = line_around(pieces, literal.start)
        return None if pieces[line.start : line.end].strip() else cut_lines(pieces, line)
    match parent := module.parents[node]:
        case ast.List() | ast.Tuple([_, _, _, *_]):
            return cut_item(text, literal)
        case ast.BinOp(left, ast.Add(), right):
            other = module.span(right if node is left else left)
            return replace(text, module.span(parent), text[other.start : other.end])
        case ast.AugAssign(op=ast.Add()):
            return cut_statement(module, parent)
        case ast.Call(ast.Attribute(attr="append")) if isinstance(statement := module.parents[parent], ast.Expr):
            return cut_statement(module, statement)
    return None


def without_record(path: str, text: str, line: int, record: Any) -> str | None:
    """Return a data file's text without the record that has this line, or None if it has no such record."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        return cut_lines(text, line_at(text, line))
    if suffix in (".csv", ".tsv"):
        return _without_row(text, line, "\t" if suffix == ".tsv" else ",")
    wanted = set(words_of(record))

    def likeness(span: Span) -> float:
        words = set(words_of(text[span.start : span.end]))
        return len(words & wanted) / max(len(words | wanted), 1)

    place = line_at(text, line)
    around = [span for span in _records_in(path, text, place) if span.start < place.end and place.start < span.end]
    return cut_entry(text, max(around, key=likeness)) if around else None


def without_field(path: str, text: str, line: int, key: str) -> str | None:
    """Return a file's text without the field of this name whose value is on the line."""
    place = line_at(text, line)
    if path.endswith(".py"):
        module = Module(path, text)
        tables = [node for node in module.parents if isinstance(node, ast.Dict)]
        pairs = [pair for table in tables for pair in zip(table.keys, table.values, strict=True)]
        spans = [module.span(value) for name, value in pairs if isinstance(name, ast.Constant) and name.value == key]
    else:
        spans = [entry.span for entry in DataFile(path, text).entries if entry.keys[-1] == key]
    spans = [span for span in spans if span.start < place.end and place.start < span.end]
    return cut_entry(text, spans[0]) if len(spans) == 1 else None


def _without_row(text: str, line: int, delimiter: str) -> str | None:
    lines = lines_of(text)
    reader, start = csv.reader(lines, delimiter=delimiter), 0
    with contextlib.suppress(csv.Error):
        for _ in reader:
            if reader.line_num >= line:
                return "".join(lines[:start] + lines[reader.line_num :])
            start = reader.line_num
    return None


def _records_in(path: str, text: str, place: Span) -> Iterator[Span]:
    if path.endswith(".py"):
        module = Module(path, text)
        for node, parent in module.parents.items():
            if isinstance(node, ast.Dict | ast.Call | ast.Tuple) and isinstance(parent, ast.List | ast.Dict):
                yield module.span(node)
    elif path.endswith(".json"):
        for brace in [match.start() for match in re.finditer("{", text[: place.end])][-_MAX_BRACES:]:
            with contextlib.suppress(ValueError, RecursionError):
                if text[:brace].strip():
                    yield Span(brace, json.JSONDecoder().raw_decode(text, brace)[1])
    elif path.endswith(_YAML):
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            for document in yaml.compose_all(text, yaml.SafeLoader):
                yield from _yaml_records(document, text)


def _yaml_records(parent: yaml.Node, text: str) -> Iterator[Span]:
    children = parent.value if isinstance(parent, yaml.CollectionNode) else []
    for node in (child[1] if isinstance(child, tuple) else child for child in children):
        start = node.start_mark.index
        if start < parent.start_mark.index:  # an alias
            continue
        if isinstance(node, yaml.MappingNode):
            # A block ends where the next one starts, which is after that one's comments.
            yield Span(start, start + len(re.sub(r"(?:\n[ \t]*(?:#.*)?)+\Z", "", text[start : node.end_mark.index])))
        yield from _yaml_records(node, text)
