"""Cutting a piece out of a file's text, with the comma, the key or the line that it would leave behind."""

from __future__ import annotations

import ast
import re

from blackbox.source.lookup.modules import Module
from blackbox.source.lookup.passage import Span

_COMMA_AFTER = re.compile(r"\s*,[ \t]*")
_KEY_BEFORE = re.compile(r"""(?:"(?:\\.|[^"\\\n])*"|'[^'\n]*'|[\w.-]+)[ \t]*[:=]\s*\Z""")
_ONLY_A_COMMENT = re.compile(r"[ \t]*(?:#[^\n]*)?")
_LONGEST_KEY = 300


def replace(text: str, span: Span, new: str) -> str:
    return text[: span.start] + new + text[span.end :]


def line_around(text: str, start: int, end: int | None = None) -> Span:
    """Return the whole lines that hold a place or a range, without the last one's ending."""
    ending = text.find("\n", start if end is None else end)
    return Span(text.rfind("\n", 0, start) + 1, len(text) if ending < 0 else ending)


def line_at(text: str, number: int) -> Span:
    return line_around(text, sum(len(line) + 1 for line in text.split("\n")[: number - 1]))


def cut_lines(text: str, lines: Span) -> str:
    """Take out whole lines. If they were a paragraph, one of the empty lines around it goes too."""
    before, after = text[: lines.start], text[lines.end + 1 :]
    if (not before or before.endswith("\n\n")) and after.startswith("\n"):
        after = after[1:]
    elif not after and before.endswith("\n\n"):
        before = before[:-1]
    if lines.end == len(text):
        before = before.removesuffix("\n")
    return before + after


def cut(text: str, span: Span) -> str:
    """Take out a range, and its lines if they hold nothing else but a comment on it."""
    lines = line_around(text, *span)
    if text[lines.start : span.start].strip(" \t-") or not _ONLY_A_COMMENT.fullmatch(text, span.end, lines.end):
        return replace(text, span, "")
    return cut_lines(text, lines)


def cut_item(text: str, span: Span) -> str:
    """Take an item out of a list, a call or a mapping, with one of the commas beside it."""
    if comma := _COMMA_AFTER.match(text, span.end):
        before = text[: span.start].rstrip(" \t")
        if before.endswith(",") and text[comma.end() : comma.end() + 1] == "\n":
            return replace(text, Span(len(before), comma.end()), "")
        return cut(text, Span(span.start, comma.end()))
    before = text[: span.start].rstrip()
    if before.endswith(",") and text[span.end :].lstrip()[:1] in (")", "]", "}"):
        return replace(text, Span(len(before) - 1, span.end), "")
    return cut(text, span)


def cut_entry(text: str, value: Span) -> str:
    """Take out a value, with the key or the keyword before it if it has one."""
    key = _KEY_BEFORE.search(text, max(value.start - _LONGEST_KEY, 0), value.start)
    return cut_item(text, Span(key.start(), value.end) if key else value)


def cut_statement(module: Module, statement: ast.stmt) -> str | None:
    """Take out a statement, and an `if` or a loop that holds nothing else. None if a block would be left empty."""
    parent = module.parents[statement]
    block = next(value for _, value in ast.iter_fields(parent) if isinstance(value, list) and statement in value)
    if len(block) > 1 or isinstance(parent, ast.Module):
        return cut(module.source, module.span(statement))
    if isinstance(parent, ast.If | ast.While | ast.For) and not parent.orelse:
        is_elif = module.source.startswith("elif", module.span(parent).start)
        return cut(module.source, module.span(parent)) if is_elif else cut_statement(module, parent)
    return None


def node_at(module: Module, span: Span) -> ast.expr | None:
    """Return the innermost expression that holds a range. A string counts as one, whatever is inside it."""
    found = None
    for node in ast.walk(module.tree):
        if isinstance(node, ast.expr) and (own := module.span(node)).start <= span.start and span.end <= own.end:
            found = node
            if isinstance(node, ast.JoinedStr):
                break
    return found
