"""The cases of a call that takes its expected value from a table, by a loop or by a look-up."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from blackbox.evidence.review import names
from blackbox.evidence.review.code import Function, Values, assigned, bind, keywords, literal, rows_of, write_out


class Row(NamedTuple):
    given: list[ast.expr]
    expected: ast.expr


def rows_in(function: Function) -> Iterator[Row]:
    if not any(map(_expected_of, function.nodes)):
        return
    values = dict(function.module.constants)
    for statement in function.body:
        values |= assigned(statement, values)
    for node in function.nodes:
        if expected := _expected_of(node):
            yield from _looked_up(write_out(expected, values))
        elif isinstance(node, ast.For):
            yield from _looped_over(node, node, values)
        elif isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp):
            yield from _looped_over(node.generators[0], node, values)


def _expected_of(node: ast.AST) -> ast.expr | None:
    return keywords(node).get("expected") if isinstance(node, ast.Call) else None


def _looked_up(expected: ast.expr) -> Iterator[Row]:
    match expected:
        case ast.Subscript(ast.Dict() as table) | ast.Call(ast.Attribute(ast.Dict() as table, "get")):
            yield from (Row([key], value) for key, value in zip(table.keys, table.values, strict=True) if key)


def _looped_over(loop: ast.For | ast.comprehension, body: ast.AST, values: Values) -> Iterator[Row]:
    calls = [node for node in ast.walk(body) if isinstance(node, ast.Call) and _expected_of(node)]
    for row in rows_of(write_out(loop.iter, values)) or ():
        if _names_its_expected_value(row):
            continue
        cells = bind(loop.target, row)
        for call in (write_out(call, cells) for call in calls):
            yield Row(call.args, keywords(call)["expected"])


def _names_its_expected_value(row: ast.expr) -> bool:
    """Say whether a row is a case as it stands, which needs no call to explain it."""
    return isinstance(row, ast.Dict) and any("expected" in names.words(str(literal(key))) for key in row.keys)
