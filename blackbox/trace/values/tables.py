"""A stored frame or series as a table of text, for which pandas is not needed."""

from __future__ import annotations

from typing import Any

from blackbox.trace.text import as_text, brief, count
from blackbox.trace.values.scalars import TAG
from blackbox.trace.values.views import plain

_MAX_ROWS, _MAX_COLUMNS, _MAX_WIDTH = 10, 8, 24


def as_table(tree: Any) -> list[str] | None:
    """Return a line that says what the value is, and one for each of its first rows. Return None for other values."""
    form = tree.get("form") if isinstance(tree, dict) and tree.get(TAG) == "foreign" else None
    try:
        if form == "pandas.DataFrame":
            table = plain(tree)
            size = f"{count(len(table['data']), 'row')} and {count(len(table['columns']), 'column')}"
            return _render(f"DataFrame of {size}", table, table["columns"])
        if form == "pandas.Series":
            table = plain(tree)
            title = f"Series of {count(len(table['data']), 'value')} ({tree['value']['dtypes'][0]})"
            return _render(title, table, ["" if tree["name"] is None else plain(tree["name"])])
    except (LookupError, TypeError):  # a fork or an import has given it another shape
        return None
    return None


def _render(title: str, table: dict[str, Any], columns: list[Any]) -> list[str]:
    corner = [name for name in table["index_names"] if name is not None]
    rows = [[corner, *columns]]
    rows += [[label, *cells] for label, cells in zip(table["index"], table["data"][:_MAX_ROWS], strict=False)]
    texts = [[_label(row[0]), *map(_label if row is rows[0] else _cell, row[1 : _MAX_COLUMNS + 1])] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=False)]
    more = "  …" if len(columns) > _MAX_COLUMNS else ""
    lines = ["  ".join(map(str.ljust, row, widths)) + more for row in texts if any(row)]
    if len(table["data"]) > _MAX_ROWS:
        lines.append(f"(and {count(len(table['data']) - _MAX_ROWS, 'more row')})")
    return [title, *map(str.rstrip, lines)]


def _label(label: Any) -> str:
    return " / ".join(map(_cell, label)) if isinstance(label, list) else _cell(label)


def _cell(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.12g}"
    return "-" if cell is None else brief(as_text(cell).removesuffix("T00:00:00"), _MAX_WIDTH)
