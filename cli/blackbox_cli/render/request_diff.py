"""What a model saw differently, in a terminal: the old in red, the new in green, and changed words in reverse."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from blackbox.causes import MessageChange, RequestDiff
from blackbox.trace import TextChange, brief, count
from blackbox_cli.output import Part, print_line, terminal_width
from blackbox_cli.render.differences import print_differences

T = TypeVar("T")
_STYLES = {"added": "green", "dropped": "red", "removed": "red"}
# Of more messages or lines than this, all added or all dropped in a row, only both ends are printed.
_MAX_IN_A_ROW = 40
_MAX_PIECE = 400


def print_request_diff(found: RequestDiff, labels: tuple[str, str], indent: int, full: bool) -> None:
    margin = " " * indent
    for change, messages in itertools.groupby(found.messages, lambda message: message.change):
        in_a_row = change in ("added", "dropped") and not full
        _print_folded(list(messages), lambda one: _print_message(one, margin, full), margin, "message", in_a_row)
    for tool in found.tools:
        print_line(margin, (f"tool `{tool.name}` {tool.change}", f"bold {_STYLES.get(tool.change, '')}"))
        if tool.change == "changed":
            print_differences(tool.differences, labels, indent + 2)
    print_differences(found.settings, labels, indent)


def _print_folded(items: Sequence[T], show: Callable[[T], None], margin: str, noun: str, may_fold: bool) -> None:
    if may_fold and len(items) > _MAX_IN_A_ROW:
        kept = _MAX_IN_A_ROW // 4
        _print_folded(items[:kept], show, margin, noun, False)
        print_line(margin, (f"… {count(len(items) - 2 * kept, f'more {noun}')} (--full shows them)", "dim"))
        items = items[-kept:]
    for item in items:
        show(item)


def _print_message(message: MessageChange, margin: str, full: bool) -> None:
    place = " → ".join(dict.fromkeys(filter(None, (message.old_place, message.new_place))))
    heading = f"{place} ({message.role}) {message.change}"
    if not message.lines:
        text = message.old or message.new or ""
        if not full:
            text = brief(text, max(40, terminal_width() - len(margin + heading) - 2))
        style = _STYLES.get(message.change, "")
        print_line(margin, (f"{heading}:", "bold"), " ", (text.replace("\n", f"\n{margin}  "), style))
        return
    if message.change != "reworded":
        heading += f" from {len(message.old or ''):,} to {count(len(message.new or ''), 'character')}"
    print_line(margin, (heading, "bold"))
    for is_whole, lines in itertools.groupby(message.lines, lambda line: not (line.old_line and line.new_line)):
        # Only a text that was cut or extended is folded, since each line of a rewording may be the one that matters.
        may_fold = is_whole and message.change != "reworded" and not full
        _print_folded(list(lines), lambda one: _print_change(one, margin, full), f"{margin}  ", "line", may_fold)


def _print_change(change: TextChange, margin: str, full: bool) -> None:
    for number, sign, state in ((change.old_line, "-", "removed"), (change.new_line, "+", "added")):
        if number is None:
            continue
        colour = _STYLES[state]
        parts: list[Part] = []
        for piece in change.pieces:
            if piece.state == "same":
                parts.append((piece.text, colour))
            elif piece.state == state:
                style = f"{colour} reverse" if len(change.pieces) > 1 else colour
                parts.append((piece.text if full else _shorten(piece.text), style))
        print_line(margin, (f"  {sign} {number:>4}  ", "dim"), *parts)


def _shorten(text: str) -> str:
    if len(text) <= _MAX_PIECE:
        return text
    kept = _MAX_PIECE // 4
    return f"{text[:kept]} … {len(text) - 2 * kept:,} more characters … {text[-kept:]}"
