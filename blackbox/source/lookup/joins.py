"""Taking apart what reads as one sentence, but is several texts that code has joined, such as a list of rules."""

from __future__ import annotations

import re

from blackbox.source.lookup.index import EDGE, index_of
from blackbox.source.lookup.sentences import find_text
from blackbox.source.lookup.templates import squeeze
from blackbox.trace.source import Snapshot
from blackbox.trace.step import Step

_GAP = re.compile(r"\s*[,;|]\s*|\s+")
# A longer stretch without a full stop is data.
_MAX_CHARS = 4000


def split_as_written(snapshot: Snapshot, sentence: str, near: Step | None = None) -> list[str]:
    """Return the pieces of a sentence, if it is written nowhere and each of them is. Otherwise it is the one piece."""
    if len(sentence) > _MAX_CHARS:
        return [sentence]
    pieces, rest = [], sentence
    while not find_text(snapshot, rest, near):
        seam = _last_seam(snapshot, rest, near)
        if seam is None:
            return [sentence]
        pieces.append(rest[: seam.start()])
        rest = rest[seam.end() :]
    return [*pieces, rest]


def _last_seam(snapshot: Snapshot, text: str, near: Step | None) -> re.Match[str] | None:
    """Return the gap after the longest written start of a text, where a written text ends or another begins."""
    index = index_of(snapshot)
    for gap in reversed(list(_GAP.finditer(text))):
        head, tail = text[: gap.start()], text[gap.end() :]
        is_edge = squeeze(head)[-EDGE:] in index.endings or squeeze(tail)[:EDGE] in index.beginnings
        if is_edge and find_text(snapshot, head, near):
            return gap
    return None
