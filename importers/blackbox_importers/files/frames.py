"""Tables as pandas saves them: in any of its JSON layouts, with NaN for nothing and Python's spelling in cells."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Set
from typing import Any

from blackbox.trace.content import parse_if_json
from blackbox_importers.files.limits import BrokenInput
from blackbox_importers.spans import as_count, items_of, mapping, microseconds, objects, text

Row = dict[str, Any]
_NOTHING = ("", "NaN", "nan", "NaT", "<NA>")
_MAX_LITERAL = 16 << 20
_MAX_QUOTED = 40
# A string or the end of an object, and any gap before the next. NumPy writes an array's items without commas.
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\})(\s+(?=['"{]))?""")
# Calls that stand for their one argument.
_WRAPPERS = re.compile(r"array|UUID|Timestamp|Decimal|(?:float|int)\d+|str_|bool_")
_CONSTANTS = {"True_": True, "False_": False}


def rows_of(value: Any, columns: Set[str]) -> list[Row]:
    """Return the rows of a whole table that has one of these columns. Any other object is a row by itself."""
    table = mapping(value)
    if not columns.isdisjoint(map(str, items_of(table.get("columns")))):  # orient="split"
        names = list(map(str, table["columns"]))
        rows = [dict(zip(names, items_of(cells), strict=False)) for cells in items_of(table.get("data"))]
    elif "schema" in table and "data" in table:  # orient="table"
        rows = objects(table["data"])
    elif not columns.isdisjoint(table) and all(isinstance(cells, dict | list) for cells in table.values()):
        rows = _turn_columns(table)
    elif len(table) > 1 and all(not columns.isdisjoint(mapping(row)) for row in table.values()):  # orient="index"
        rows = list(table.values())
    else:
        rows = objects([value])
    return [{name: cell for name, cell in row.items() if not _is_empty(cell)} for row in rows]


def _turn_columns(table: dict[str, Any]) -> list[Row]:
    rows: dict[Any, Row] = {}
    for name, cells in table.items():
        for index, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows.setdefault(index, {})[name] = cell
    return list(rows.values())


def _is_empty(cell: Any) -> bool:
    return cell is None or cell in _NOTHING or (isinstance(cell, float) and math.isnan(cell))


def parse_cell(cell: Any) -> Any:
    """Return the list or object in a cell, as JSON, Python or NumPy spells it. Return anything else as it is."""
    value = parse_if_json(cell)
    if not isinstance(value, str) or not value.startswith(("[", "{")) or len(value) > _MAX_LITERAL:
        return value
    source = _ITEM_END.sub(lambda match: match[1] + "," * bool(match[2]), value)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _read_literal(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return value


def _read_literal(node: ast.expr | None) -> Any:
    """Return the value that a syntax tree spells. Nothing in it is run, and an object of another class is None."""
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_read_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_read_literal(key)): _read_literal(item) for key, item in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[inner]) if _WRAPPERS.fullmatch(name):
            return _read_literal(inner)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return _CONSTANTS.get(name)
        case ast.Call() | ast.Constant(value=bytes()):
            return None
    raise ValueError("not a literal")


def read_start(cell: Any, place: str) -> int | None:
    """Return when a row started. Rows come in any order, so a time that a spreadsheet has rewritten is refused."""
    start = microseconds(cell)
    if start is None and text(cell).strip():
        shown = cell[:_MAX_QUOTED]
        raise BrokenInput(f"the start time {shown!r} is not in ISO form. Use the export as it was saved", place)
    return start


def read_count(cell: Any, place: str) -> int:
    """Return a count, which NaN in its column has made a float, perhaps with a decimal comma. Refuse anything else."""
    number = as_count(cell.removesuffix(",0") if isinstance(cell, str) else cell)
    if number is None:
        shown = str(cell)[:_MAX_QUOTED]
        raise BrokenInput(f"the count of tokens {shown!r} is no number. Use the export as it was saved", place)
    return number
