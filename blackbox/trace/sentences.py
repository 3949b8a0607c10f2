"""Splitting a prompt or a document into sentences, each of which is a stretch of the text itself."""

from __future__ import annotations

import re

_BULLET = r"(?:[-*•#>]+|\d+[.)])[ \t]"
_BOUNDARY = re.compile(
    "|".join(
        (
            r"(?<=[.!?])(?<!\b[a-zA-Z]\.[a-z]\.)(?<!\bvs\.)(?<!\bNo\.)(?<!\b[MD]r\.)(?<!\bMs\.)(?<!\bMrs\.)\s+",
            r"(?<=[.!?][\"')*])\s+",
            r"(?<=[a-z]{2}[.!?])(?=[A-Z][a-z]* )",  # two literals that were joined without a space
            r"(?<=[\u3002\uff01\uff1f])",
            r"\s*\n\s*\n\s*",
            # A line that goes on in lower case was only wrapped.
            rf"[ \t\r]*\n[ \t]*(?={_BULLET}|[^a-z\d\s$(])",
            r"(?<=:)[ \t\r]*\n\s*",
        )
    )
)
_LEADING_BULLET = re.compile(rf"^\s*{_BULLET}\s*")
_TAG = re.compile(r"</?[\w-]+(?: [^<>\n]*)?>")
_SHORTEST = 6


def sentences(text: str) -> list[str]:
    """Return the sentences, without the bullets and the XML tags that they stand in."""
    pieces = (piece for stretch in _TAG.split(text) for piece in _BOUNDARY.split(stretch))
    bare = (_LEADING_BULLET.sub("", item).strip() for piece in pieces for item in _items_of(piece))
    return [sentence for sentence in bare if len(sentence) >= _SHORTEST and re.search(r"\w", sentence)]


def _items_of(piece: str) -> list[str]:
    """Split a list that was joined with semicolons. A sentence with only one of them stays whole."""
    items = piece.split("; ")
    return items if len(items) > 2 else [piece]
