"""What a span's attributes mean. Dialects mix, even within one span, so each says what it knows and the first wins.

A new dialect is a module with `PREFIXES` and `read`, and a place in `_DIALECTS`.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from blackbox_importers.dialects import adk, genai, langfuse, openinference, own, traceloop, vercel
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.spans import Span

_DIALECTS = (own, langfuse, vercel, adk, openinference, traceloop, genai)


def read(span: Span) -> SpanFields:
    found: Any = {field: value for field, value in span.fields.items() if value is not None} if span.fields else {}
    for dialect in _dialects_of(tuple(span.attributes)):
        found = {field: value for field, value in dialect.read(span).items() if value is not None} | found
    return found  # type: ignore[no-any-return]


# An instrumentor writes the same attributes again and again.
@functools.lru_cache(maxsize=64)
def _dialects_of(keys: tuple[str, ...]) -> list[ModuleType]:
    prefixes = {key.partition(".")[0] for key in keys}
    return [dialect for dialect in _DIALECTS if not prefixes.isdisjoint(dialect.PREFIXES)]
