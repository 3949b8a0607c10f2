"""The values that a file holds, as plain data, whether it is JSON, YAML, TOML, CSV or Python."""

from __future__ import annotations

import ast
import configparser
import contextlib
import csv
import io
import json
import tomllib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import yaml

from blackbox.evidence.review.code import (
    TOP_LEVEL,
    Function,
    Module,
    assignment,
    elements,
    keywords,
    last_name,
    literal,
    write_out,
)
from blackbox.evidence.review.tables import rows_in
from blackbox.trace.compare import ABSENT

DATA = (".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".toml", ".csv", ".tsv")
# YAML's aliases let a small file stand for a huge one, or for one without end.
_MAX_NODES = 500_000
_MAX_DEPTH = 40


def read_data(path: str, text: str) -> Any:
    """Return what a file of data or settings holds, or `ABSENT` if it is no such file or does not parse."""
    suffix = PurePosixPath(path).suffix.lower()
    with contextlib.suppress(ValueError, RecursionError, yaml.YAMLError, csv.Error, configparser.Error):
        if suffix == ".json":
            return json.loads(text)
        if suffix in (".jsonl", ".ndjson"):
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        if suffix in (".yaml", ".yml"):
            return list(yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        if suffix == ".toml":
            return tomllib.loads(text)
        if suffix in (".csv", ".tsv"):
            return _read_table(text)
        if suffix in (".ini", ".cfg") or path.endswith(".coveragerc"):
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(text)
            return {section: dict(parser[section]) for section in parser.sections()}
    return ABSENT


def _read_table(text: str) -> list[dict[str, str]]:
    delimiter = max(",;\t|", key=text[:2000].count)
    rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter)]
    # A title or a comment has one cell, and the header is the first row with more.
    rows = [row for row in rows if sum(map(bool, row)) > 1]
    return [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]


def python_data(module: Module) -> dict[str, Any]:
    """Return the values that a Python file spells out under a name: in variables, defaults, keywords and dicts."""
    data: dict[str, Any] = {name: _function_data(function) for name, function in module.functions.items()}
    for node in ast.walk(module.tree):
        if isinstance(node, ast.ClassDef):
            data[node.name] = _variables(list(node.body))
    rows = (row for function in module.functions.values() for row in rows_in(function))
    data[TOP_LEVEL]["<rows>"] = [
        {"arguments": list(map(_spelled, row.given)), "expected": _spelled(row.expected)} for row in rows
    ]
    return data


def _function_data(function: Function) -> dict[str, Any]:
    data = {name: _spelled(default) for name, default in function.defaults.items()} | _variables(function.nodes)
    calls: dict[str, list[Any]] = {}
    for node in [*function.nodes, *function.decorators]:
        if isinstance(node, ast.Call) and node.keywords:
            call = write_out(node, function.module.constants)
            given = {name: _spelled(value) for name, value in keywords(call).items()}
            arguments = [value for value in map(_spelled, call.args) if value is not None]
            if last_name(node) in ("add_argument", "option") and arguments:
                given = {str(arguments[0]).lstrip("-"): given.get("default")}
            calls.setdefault(f"{last_name(node)}()", []).append(given | {"arguments": arguments})
    return data | calls


def _variables(nodes: list[ast.AST]) -> dict[str, Any]:
    pairs = filter(None, map(assignment, nodes))
    return {last_name(target): _spelled(value) for target, value in pairs if last_name(target)}


def _spelled(node: ast.expr) -> Any:
    """Return as much of a value as is spelled out, with None for the rest."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(literal(key)): _spelled(value) for key, value in pairs if literal(key) is not ABSENT}
    if (items := elements(node)) is not None:
        return list(map(_spelled, items))
    if isinstance(node, ast.Call) and node.args and last_name(node) in ("float", "int", "Decimal", "getenv", "get"):
        is_lookup = last_name(node) in ("getenv", "get")
        return None if is_lookup and len(node.args) < 2 else _spelled(node.args[-1])
    value = literal(node)
    return value if isinstance(value, str | int | float) else None


def walk(data: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield every value in the data, in order, each with the keys above it. Positions in lists are left out."""
    pending: list[tuple[tuple[str, ...], Any, int]] = [((), data, 0)]
    for _ in range(_MAX_NODES):
        if not pending:
            return
        keys, value, depth = pending.pop()
        yield keys, value
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            pending += [((*keys, str(key)), item, depth + 1) for key, item in reversed(value.items())]
        elif isinstance(value, list | tuple) and depth < _MAX_DEPTH:
            pending += [(keys, item, depth + 1) for item in reversed(value)]


def leaves(data: Any) -> list[tuple[tuple[str, ...], Any]]:
    return [(keys, value) for keys, value in walk(data) if isinstance(value, str | int | float)]


def parse_number(value: Any) -> float | None:
    """Return the number that a value is or spells, as in `0.9`, `"1e-6"` or `"80%"`."""
    if isinstance(value, bool):
        return None
    try:
        return float(value.removesuffix("%") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None
