"""Spelling out the documents, search results and files in a message, which its plain text only names."""

from __future__ import annotations

from typing import Any

from blackbox.trace.providers.neutral import Json, text_of

_FILES = ("file", "input_file")


def with_documents_as_text(value: Any) -> Any:
    """Return a message, or its content, in which each document has become a part of text under its title."""
    if isinstance(value, list):
        return [with_documents_as_text(part) for part in value]
    if not isinstance(value, dict):
        return value
    if text := _spell_out(value):
        return {"type": "text", "text": text}
    return value | {key: with_documents_as_text(value[key]) for key in ("content", "output") if key in value}


def _spell_out(part: Json) -> str | None:
    kind, source = part.get("type"), part.get("source")
    if kind == "search_result":
        return f"{_heading('search result', part.get('title'), source)}\n{text_of(part.get('content'))}"
    if kind == "document" and isinstance(source, dict):
        text = source.get("data") if source.get("type") == "text" else source.get("content")
        return f"{_heading('document', part.get('title'), source.get('url'))}\n{text_of(text)}".rstrip()
    if kind in _FILES:
        file = part["file"] if isinstance(part.get("file"), dict) else part
        return _heading("file", file.get("filename"), file.get("file_id"), file.get("file_url"))
    return None


def _heading(kind: str, *names: Any) -> str:
    given = ", ".join(name for name in names if isinstance(name, str) and name)
    return f"[{kind}: {given}]" if given else f"[{kind}]"
