"""Printing tables that fit the terminal. Only a name and the last column are ever cut, so an id stays whole."""

from __future__ import annotations

from collections.abc import Sequence

from blackbox_cli.output import Part, print_line, terminal_width
from blackbox_cli.wrapping import Styled, as_styled, cut, text_width, wrap

_GAP = 2
_INDENT = "  "
_NARROWEST_LAST_COLUMN = 20
# The columns whose text may be cut to make room, and how far.
_NAMES = ("name", "session")
_NARROWEST_NAME = 12
_LINES_OF_LAST_COLUMN = 2


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Part]]) -> None:
    """Print columns that are as wide as their content, with the last one cut to fit the terminal.

    If that leaves too little of it, it goes under its row, and so does any other column that does not fit.
    """
    table = _as_cells(headers, rows)
    widths = _column_widths(table)[:-1]
    last = max((text_width(row[-1][0]) for row in table[1:]), default=0)
    room = terminal_width() - _span(widths) - _GAP
    if room >= min(max(last, 1), _NARROWEST_LAST_COLUMN):
        for row in table:
            _print_row(row, [*widths, room])
    else:
        _print_folded(table, _fit(headers, widths))


def print_grid(headers: Sequence[str], rows: Sequence[Sequence[Part]]) -> None:
    """Print columns of which none may be cut. Those that do not fit follow below, beside the first column again."""
    table = _as_cells(headers, rows)
    widths = _column_widths(table)
    blocks = [[0]]
    for column in range(1, len(headers)):
        if len(blocks[-1]) > 1 and _span([widths[one] for one in (*blocks[-1], column)]) > terminal_width():
            blocks.append([0])
        blocks[-1].append(column)
    for number, block in enumerate(blocks):
        if number:
            print_line()
        for row in table:
            _print_row([row[column] for column in block], [widths[column] for column in block])


def _as_cells(headers: Sequence[str], rows: Sequence[Sequence[Part]]) -> list[list[Styled]]:
    return [[(header, "dim") for header in headers], *([as_styled(cell) for cell in row] for row in rows)]


def _column_widths(table: list[list[Styled]]) -> list[int]:
    return [max(text_width(text) for text, _ in column) for column in zip(*table, strict=True)]


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _fit(headers: Sequence[str], widths: list[int]) -> list[int]:
    """Return the widths of as many leading columns as fit on a line, once names are cut."""
    fitted = list(widths)
    names = [column for column in range(len(widths)) if headers[column] in _NAMES]
    for column in names:
        fitted[column] = min(widths[column], _NARROWEST_NAME)
    while len(fitted) > 1 and _span(fitted) > terminal_width():
        fitted.pop()
    for column in names:
        if column < len(fitted):
            fitted[column] = min(widths[column], fitted[column] + max(terminal_width() - _span(fitted), 0))
    return fitted


def _print_folded(table: list[list[Styled]], widths: list[int]) -> None:
    """Print each row's leading columns, under them the others with their headers, and then the last."""
    headers, *rows = table
    shown = len(widths)
    _print_row(headers[:shown], widths)
    for row in rows:
        _print_row(row[:shown], widths)
        labelled = [(header, cell) for (header, _), cell in zip(headers[shown:-1], row[shown:-1], strict=True)]
        _print_labelled([(header, cell) for header, cell in labelled if cell[0]])
        if row[-1][0]:
            _print_text(row[-1])


def _print_labelled(cells: list[tuple[str, Styled]]) -> None:
    line: list[Styled] = []
    for header, cell in cells:
        parts = [(_INDENT, ""), (f"{header}: ", "dim"), cell]
        if line and sum(text_width(text) for text, _ in line + parts) > terminal_width():
            print_line(*line)
            line = []
        line += parts
    if line:
        print_line(*line)


def _print_text(cell: Styled) -> None:
    room = max(terminal_width() - len(_INDENT), _NARROWEST_LAST_COLUMN)
    lines = ["".join(text for text, _ in line) for line in wrap([(cell[0], "")], room)]
    last = _LINES_OF_LAST_COLUMN - 1
    for line in [*lines[:last], " ".join(lines[last:])]:
        if line:
            print_line(_INDENT, (cut(line, room), cell[1]))


def _print_row(row: list[Styled], widths: list[int]) -> None:
    while len(row) > 1 and not row[-1][0]:  # so that no line ends in padding
        row = row[:-1]
    parts: list[Part] = []
    for (text, style), width in zip(row, widths, strict=False):
        text = cut(text, width)
        parts += [(text, style), " " * (width - text_width(text) + _GAP)]
    print_line(*parts[:-1], wrap=False)
