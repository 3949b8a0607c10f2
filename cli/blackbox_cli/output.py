"""Writing to the terminal. Recorded text only ever goes out through `text`, so it is never markup or a control."""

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

from blackbox.trace.run import Summary
from blackbox.trace.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
Part = str | tuple[str, str]


def emit(document: Any) -> None:
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


@functools.cache
def _console(stream: Any) -> Console:
    from rich.console import Console

    wide = None if stream.isatty() or "COLUMNS" in os.environ else 160
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=wide)


def console(stream: Any = None) -> Console:
    return _console(stream or sys.stdout)


def text(*parts: Part) -> Text:
    """Each part is a string, or a string and its style."""
    from rich.text import Text

    return Text.assemble(*(printable(p) if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts))


def line(*parts: Part) -> None:
    console().print(text(*parts), soft_wrap=True)


def table(headers: list[str], rows: list[list[Part]]) -> None:
    """Columns as wide as their content. The last one is cut to fit."""
    cells = [[text((header, "dim")) for header in headers], *([text(cell) for cell in row] for row in rows)]
    widths = [max(row[index].cell_len for row in cells) for index in range(len(headers))]
    for row in cells:
        joined = text()
        for cell, width in zip(row, widths, strict=True):
            joined.append_text(cell).append(" " * (width - cell.cell_len + 2))
        joined.rstrip()
        joined.truncate(max(console().width, sum(widths[:-1]) + 2 * len(widths) + 12), overflow="ellipsis")
        console().print(joined, soft_wrap=True)


def note(told: str) -> None:
    """On standard error, so that it can stand beside JSON."""
    console(sys.stderr).print(text(("Note: ", "yellow"), told), soft_wrap=True)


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
