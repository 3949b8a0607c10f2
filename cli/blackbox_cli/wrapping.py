"""Measuring, cutting and wrapping styled text by the columns that it takes in a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from blackbox.trace import printable

# A text and its style.
Styled = tuple[str, str]

# Ids and commands have this style. They are there to be copied, so no line breaks inside one.
_COPIED = "cyan"
_SPACES_OR_WORD = re.compile(r" +|[^ ]+")
_WIDEST_LABELS = 24


def as_styled(part: str | Styled) -> Styled:
    """Return a part with its style, and with an escape for each control character."""
    if isinstance(part, str):
        return printable(part), ""
    return printable(part[0]), part[1]


def text_width(text: str) -> int:
    """Return how many columns of a terminal the text takes."""
    if text.removesuffix("…").isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut(text: str, width: int) -> str:
    if text_width(text) <= width:
        return text
    return f"{_start_of(text, width - 1)}…"


def _start_of(text: str, width: int) -> str:
    text = text[: max(width, 0)]
    while text and text_width(text) > width:
        text = text[:-1]
    return text


def wrap(parts: Sequence[Styled], width: int) -> list[list[Styled]]:
    """Break a line at its spaces. Later lines start where its text does, after any margin and labels."""
    if sum(text_width(text) for text, _ in parts) <= width:
        return [list(parts)]
    indent = _hanging_indent(parts, min(_WIDEST_LABELS, width // 2))
    lines: list[list[Styled]] = [[]]
    used = 0
    for spaces, word in _words(parts, width - indent):
        size = sum(text_width(text) for text, _ in word)
        if lines[-1] and used + len(spaces) + size > width:
            lines.append([])
            used, spaces = 0, " " * max(min(indent, width - size), 0)
        lines[-1] += [(spaces, ""), *word]
        used += len(spaces) + size
    return lines


def _hanging_indent(parts: Sequence[Styled], limit: int) -> int:
    """Return the width of the margin and of the labels, which are the first parts that end in padding."""
    line = "".join(text for text, _ in parts)
    margin = len(line) - len(line.lstrip(" "))
    indent = min(margin, limit)
    start = ""
    for text, _ in parts:
        start += text
        if text_width(start) > limit:
            break
        # A label that fills its column has only one space after it.
        if start.endswith("  ") or (margin and start.endswith(" ") and not start.endswith(": ")):
            indent = max(indent, text_width(start))
        elif indent and text:
            break
    return indent


def _words(parts: Sequence[Styled], room: int) -> Iterator[tuple[str, list[Styled]]]:
    """Yield each stretch that stays on one line, with the spaces before it. It may be in several styles."""
    spaces = ""
    word: list[Styled] = []
    for text, style in parts:
        for piece in _pieces(text, style, room):
            if piece.strip(" "):
                word.append((piece, style))
                continue
            if word:
                yield spaces, word
                spaces, word = "", []
            spaces += piece
    if word:
        yield spaces, word


def _pieces(text: str, style: str, room: int) -> Iterator[str]:
    """Yield a text's words and its spaces, and an empty text wherever else a line may break."""
    if _COPIED in style.split():
        yield from filter(None, re.split(r"(^ +| +$)", text))
        return
    for piece in _SPACES_OR_WORD.findall(text):
        if not piece.isascii() and text_width(piece) > len(piece):  # such scripts have no spaces between words
            for character in re.findall(r"[!-~]+|.", piece):
                yield from (character, "")
        elif len(piece) > room and "/" not in piece:  # a path or an address is left whole, to be copied
            for start in range(0, len(piece), room):
                yield from ("", piece[start : start + room])
        else:
            yield piece
