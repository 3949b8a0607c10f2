"""Writing to the terminal. Recorded text only ever goes out through `line`, so it is never markup or a control."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from blackbox.trace.text import printable

if TYPE_CHECKING:
    from rich.console import Console

    from blackbox.trace.run import Summary

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
Part = str | tuple[str, str]
_gathered: list[list[str]] = []


def emit(document: Any) -> None:
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def console() -> Console:
    """For progress bars. Importing rich takes as long as a whole listing."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


@functools.cache
def _traits(stream: Any) -> tuple[int, bool]:
    terminal, columns = stream.isatty(), os.environ.get("COLUMNS", "")
    wide = int(columns) if columns.isdecimal() else 160
    with contextlib.suppress(OSError, ValueError):
        wide = os.get_terminal_size(stream.fileno()).columns or 80 if terminal and not columns else wide
    colours = bool(os.environ.get("FORCE_COLOR")) or (terminal and os.environ.get("TERM") != "dumb")
    return wide, colours and not os.environ.get("NO_COLOR")


def width() -> int:
    return _traits(sys.stdout)[0]


def _styled(part: Part, colours: bool) -> str:
    words, style = (part, []) if isinstance(part, str) else (part[0], part[1].split() if colours else [])
    if not style:
        return printable(words)
    ways: dict[str, Any] = {word: True for word in style if word in ("bold", "dim", "reverse")}
    return click.style(printable(words), next((word for word in style if word not in ways), None), **ways)


def line(*parts: Part, err: bool = False) -> None:
    """Each part is a string, or a string and its style: a colour, `bold`, `dim`, `reverse`."""
    stream = sys.stderr if err else sys.stdout
    colours = _traits(stream)[1]
    told = "".join([_styled(part, colours) for part in parts])
    if _gathered and not err:
        _gathered[-1].append(told)
    else:
        _write(told, stream)


def _write(told: str, stream: Any) -> None:
    click.echo(told, stream, color=True) if _traits(stream)[1] else print(told, file=stream, flush=True)


@contextlib.contextmanager
def at_once() -> Iterator[None]:
    """Many lines in one write."""
    _gathered.append([])
    try:
        yield
    finally:
        _write("\n".join(_gathered.pop()), sys.stdout)


def _cells(words: str) -> int:
    if words.removesuffix("…").isascii():
        return len(words)
    from rich.cells import cell_len

    return cell_len(words)


def _cut(words: str, room: int) -> str:
    if _cells(words) <= room:
        return words
    words = words[: room - 1]
    while _cells(words) >= room:
        words = words[:-1]
    return f"{words}…"


def table(headers: list[str], rows: list[list[Part]]) -> None:
    """Columns as wide as their content. The last one is cut to fit."""
    styled = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    cells = [[(header, "dim") for header in headers], *([(printable(a), b) for a, b in row] for row in styled)]
    widths = [max(_cells(row[index][0]) for row in cells) + 2 for index in range(len(headers) - 1)]
    for *first, (last, style) in cells:
        while not last and first:
            *first, (last, style) = first
        padded = [(cell, " " * (size - _cells(cell[0]))) for cell, size in zip(first, widths, strict=False)]
        room = max(width() - sum(widths), 14) if len(first) == len(widths) else widths[len(first)]
        line(*(part for pair in padded for part in pair), (_cut(last, room), style))


def note(told: str) -> None:
    """On standard error, so that it can stand beside JSON."""
    line(("Note: ", "yellow"), told, err=True)


def hint(what: str, command: str) -> None:
    line((f"{what}: ", "dim"), (command, "cyan"))


def outcome(run: Summary) -> tuple[str, str]:
    """One word for how a run stands, and its colour."""
    if run.status == "done":
        return {True: ("passed", "green"), False: ("failed", "red"), None: ("done", "")}[run.passed]
    word = run.status + (", passed" if run.passed else "")
    return word, {"running": "cyan", "held": "yellow", "stopped": "yellow"}.get(run.status, "red")


def dollars(amount: float | None) -> str:
    if amount is None:
        return "$?"
    return (
        "$0"
        if amount == 0
        else f"${amount:,.2f}"
        if amount >= 1
        else f"${amount:.4f}"
        if amount >= 1e-4
        else "<$0.0001"
    )


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60:.0f} s"


def ago(moment: float) -> str:
    passed = time.time() - moment
    for limit, unit, size in ((60, "s", 1), (3600, "min", 60), (86400, "h", 3600), (14 * 86400, "d", 86400)):
        if passed < limit:
            return f"{max(passed, 0) // size:.0f} {unit} ago"
    return time.strftime("%Y-%m-%d", time.localtime(moment))


@contextlib.contextmanager
def agent_output_aside() -> Iterator[None]:
    """What an agent or its subprocesses print goes to standard error, so standard output holds only our answer."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
