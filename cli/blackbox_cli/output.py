"""Writing to the terminal. Recorded text goes out only through `print_line`, so it is never markup or a control."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from blackbox_cli import hints, wrapping

if TYPE_CHECKING:
    from rich.console import Console

    from blackbox.trace import Summary

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
# A text, or a text and its style: a colour and any of `_ATTRIBUTES`, separated by spaces.
Part = str | tuple[str, str]

_ATTRIBUTES = ("bold", "dim", "reverse")
_PIPE_WIDTH = 160
_ORDINARY_WIDTH = 80
_NARROWEST_WIDTH = 20
_STATUS_COLOURS = {"running": "cyan", "held": "yellow", "stopped": "yellow"}
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
# The lines that each open `buffered()` holds back.
_buffers: list[list[str]] = []


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def print_line(*parts: Part, err: bool = False, wrap: bool = True) -> None:
    """Print one line. A narrow terminal gets it as several, broken between words, unless `wrap` is off."""
    stream = sys.stderr if err else sys.stdout
    colours = _uses_colour(stream)
    lines = [[wrapping.as_styled(part) for part in parts]]
    if wrap and _NARROWEST_WIDTH <= _width_of(stream) < _ORDINARY_WIDTH:
        lines = wrapping.wrap(lines[0], _width_of(stream))
    text = "\n".join("".join([_styled(part, colours) for part in line]) for line in lines)
    if _buffers and not err:
        _buffers[-1].append(text)
    else:
        _write(text, stream)


def print_note(message: str, *, err: bool = False) -> None:
    """Print a note. On standard error, it can stand beside JSON."""
    print_line(("Note: ", "yellow"), hints.with_flags(message), err=err)


def print_hint(purpose: str, command: str) -> None:
    """Print what to do next. Several commands are separated by commas, where the line may break."""
    print_line((f"{purpose}: ", "dim"), *((part, "cyan") for part in re.split("(?<=, )(?=blackbox )", command)))


def _styled(part: wrapping.Styled, colours: bool) -> str:
    text, style = part
    if not (colours and style):
        return text
    words = style.split()
    attributes: dict[str, Any] = {word: True for word in words if word in _ATTRIBUTES}
    colour = next((word for word in words if word not in _ATTRIBUTES), None)
    return click.style(text, colour, **attributes)


def _write(text: str, stream: Any) -> None:
    if _uses_colour(stream):
        click.echo(text, stream, color=True)
    else:
        print(text, file=stream, flush=True)


@functools.cache
def _uses_colour(stream: Any) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return bool(stream.isatty()) and os.environ.get("TERM") != "dumb"


def terminal_width() -> int:
    return _width_of(sys.stdout)


@functools.cache
def _width_of(stream: Any) -> int:
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal():
        return int(columns)
    if stream.isatty() and not columns:
        with contextlib.suppress(OSError, ValueError):
            return os.get_terminal_size(stream.fileno()).columns or _ORDINARY_WIDTH
    return _PIPE_WIDTH


def progress_console() -> Console:
    """Return a console for progress bars. Nothing else uses one: importing rich takes as long as a whole listing."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


@contextlib.contextmanager
def buffered() -> Iterator[None]:
    """Hold back the lines that are printed inside, and write them all at once."""
    _buffers.append([])
    try:
        yield
    finally:
        _write("\n".join(_buffers.pop()), sys.stdout)


@contextlib.contextmanager
def agent_output_to_stderr() -> Iterator[None]:
    """Send what an agent or its subprocesses print to standard error, so that standard output holds only our answer."""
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


def outcome_label(run: Summary) -> tuple[str, str]:
    """Return a word for how a run stands, and its colour."""
    if run.status == "done":
        return {True: ("passed", "green"), False: ("failed", "red"), None: ("done", "")}[run.passed]
    colour = _STATUS_COLOURS.get(run.status, "red")
    if run.passed:
        return f"{run.status}, passed", colour
    return run.status, colour


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return "$?"
    if amount == 0:
        return "$0"
    if amount >= 1:
        return f"${amount:,.2f}"
    if amount >= 0.0001:
        return f"${amount:.4f}"
    return "<$0.0001"


def format_duration(seconds: float) -> str:
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 2 * _MINUTE:
        return f"{seconds:.1f} s"
    return f"{seconds // _MINUTE:.0f} min {seconds % _MINUTE:.0f} s"


def format_age(timestamp: float) -> str:
    """Return how long ago a time was or, after two weeks, its date."""
    age = max(time.time() - timestamp, 0)
    for limit, unit, unit_seconds in (
        (_MINUTE, "s", 1),
        (_HOUR, "min", _MINUTE),
        (_DAY, "h", _HOUR),
        (14 * _DAY, "d", _DAY),
    ):
        if age < limit:
            return f"{age // unit_seconds:.0f} {unit} ago"
    return time.strftime("%Y-%m-%d", time.localtime(timestamp))


def format_numbers(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))
