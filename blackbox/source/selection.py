"""Deciding how much of a file a run may keep.

Code, prompts and settings are the project's own, and are kept whole. Any other file may hold other customers' records,
so of that only the sentences are kept which the run's calls hold anyway. Spaces stand for the rest.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from blackbox.trace.content import Blob
from blackbox.trace.run import Trace

_ALWAYS = {
    *(".py", ".js", ".mjs", ".ts", ".sh"),
    *(".j2", ".jinja", ".jinja2", ".prompt", ".prompty", ".tmpl", ".tpl", ".template", ".mustache", ".hbs", ".liquid"),
}
_SETTINGS = {".toml", ".ini", ".cfg"}
_STRUCTURED = {".json", ".yaml", ".yml"}
_PROSE = {".md", ".mdx", ".txt", ".rst", ".xml", ".html", ""}
# Tables and logs are records by their nature.
_NEVER = {".csv", ".tsv", ".jsonl", ".ndjson", ".log", ".sql", ".eml", ".mbox", ".db", ".sqlite", ".sqlite3", ".lock"}
_SECRET_STEM = re.compile(r"(?:^|[_.-])(?:secrets?|credentials?|creds|passwords?|(?:api_?)?keys)$", re.IGNORECASE)
_PROMPT_NAME = re.compile(r"(?<![a-z])(?:prompt|template|instruction|persona|skill|system)s?(?![a-z])", re.IGNORECASE)
_SETTINGS_NAME = re.compile(r"(?<![a-z])(?:config\w*|conf|settings|params|agents?|tools|models?|llm)(?![a-z])", re.I)
_RECORDS_NAME = re.compile(r"user|customer|client|patient|member|account|histor|memor|session|chat|(?<![a-z])log", re.I)
_KEY = re.compile(r"""(?:^[ \t-]*|["'])([A-Za-z_][\w-]{0,60})["']?[ \t]*[:=]""", re.MULTILINE)
_SETTING_KEY = re.compile(r"(?:^|_)(?:system|prompts?|instructions?|backstory|model|temperature|tokens)$", re.I)
_MODEL_KEY = re.compile(r"^temperature$|^max_\w*tokens$")
_PERSONAL_KEY = re.compile(
    r"e_?mail|phone|address|ssn|birth|iban|card|^(?:user|customer|patient)(?:_?id|_?name)?$", re.I
)
_HOLE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{\w[\w.]*\}|\$\{\w+\}|\$[A-Za-z_]\w*")
# A sentence, a label, a cell or a string, as far as one line holds it.
_PIECE = re.compile(r'(?:\\.|[^\r\n"|.!?:]|[.!?:](?=\w))+')
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])")
_WORD = re.compile(r"[^\W_]+")
_UNICODE_ESCAPE = re.compile(r"\\+u([0-9a-fA-F]{4})")
# A Markdown file is a document, and no list of records, if the run used this much of it.
_MOSTLY = 0.8
# Fewer words in a row may be in a run by chance.
_TELLING_WORDS = 3
_SHORT_TEXT = 200
_ENDS_KEY = re.compile(r'"?[ \t]*:')
_YAML_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


def may_keep(path: str) -> bool:
    """Say whether anything at all may be kept of the file with this name."""
    name = PurePosixPath(path)
    return name.suffix.lower() not in _NEVER and not _SECRET_STEM.search(name.stem)


def is_source(path: str, text: str) -> bool:
    """Say whether a file is code, a prompt or settings, going by its name and its content."""
    name = PurePosixPath(path)
    suffix = name.suffix.lower()
    if suffix in _ALWAYS:
        return True
    if suffix not in _SETTINGS | _STRUCTURED | _PROSE:
        return False
    keys = Counter(_KEY.findall(text))
    if any(count > 1 and _PERSONAL_KEY.search(key) and key != "user" for key, count in keys.items()):
        return False
    if _PROMPT_NAME.search(name.stem) or _PROMPT_NAME.search(name.parent.name):
        return True
    if _RECORDS_NAME.search(name.stem) or _RECORDS_NAME.search(name.parent.name):
        return False
    if suffix in _PROSE:
        return bool(_SETTINGS_NAME.search(name.stem))
    if suffix in _SETTINGS or _SETTINGS_NAME.search(name.stem) or name.parent.name in ("config", "configs", "conf"):
        return True
    # YAML is written by people, so settings that come again are those of several stages, and no log of calls.
    if suffix != ".json" and any(map(_MODEL_KEY.search, keys)) and "model" in keys and "prompt" not in keys:
        return True
    return any(count == 1 and _SETTING_KEY.search(key) for key, count in keys.items())


def is_document(path: str, text: str) -> bool:
    """Say whether a file is a prompt or prose about nobody in particular, which a model may be sent whole."""
    name = PurePosixPath(path)
    is_about_people = _RECORDS_NAME.search(name.stem) or _RECORDS_NAME.search(name.parent.name) or _has_records(text)
    return name.suffix.lower() in _PROSE and (is_source(path, text) or not is_about_people)


def _words(text: str) -> list[str]:
    text = _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return _WORD.findall(_ESCAPE.sub(" ", text))


class Said:
    """The words that went into a run's calls, or came out of them."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def _text(self) -> str:
        blobs: dict[bytes, Blob] = {}
        for step in self._trace.steps:
            blobs[step.request.body.hash] = step.request.body
            if step.response and step.kind != "model":
                blobs[step.response.hash] = step.response
            link = step.request.messages
            while link and link.blob.hash not in blobs:
                blobs |= {blob.hash: blob for blob in (link.blob, *link.added)}
                link = link.parent
        words = _words(" ".join(blob.data.decode() for blob in blobs.values()))
        return f" {' '.join(words)} "

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set(self._text.split())

    @cached_property
    def phrases(self) -> set[str]:
        """Return every stretch of as many words as are telling."""
        words = self._text.split()
        return {" ".join(words[at : at + _TELLING_WORDS]) for at in range(len(words))}

    def holds(self, words: list[str]) -> bool:
        return self._vocabulary.issuperset(words) and f" {' '.join(words)} " in self._text


class _Piece(NamedTuple):
    start: int
    end: int
    # The words of each part between the holes of a template.
    parts: list[list[str]]


class Document:
    """A file that is not known to be source, cut into pieces."""

    def __init__(self, path: str, text: str) -> None:
        self._text = text
        self._suffix = PurePosixPath(path).suffix.lower()

    def _cut(self) -> Iterator[_Piece]:
        for match in _PIECE.finditer(self._text):
            parts = list(filter(None, map(_words, _HOLE.split(match.group()))))
            if not parts and self._suffix not in _PROSE:  # a value such as `$Bob` is no hole
                parts = list(filter(None, [_words(match.group())]))
            if parts:
                yield _Piece(match.start(), match.end(), parts)

    @cached_property
    def _pieces(self) -> list[_Piece]:
        return list(self._cut())

    @cached_property
    def _phrases(self) -> set[str]:
        """Return how each telling part begins. With these, most of the files that a run did not use cost it little."""
        parts = (part for piece in self._cut() for part in piece.parts if len(part) >= _TELLING_WORDS)
        return {" ".join(part[:_TELLING_WORDS]) for part in parts}

    def used_text(self, said: Said) -> str | None:
        """Return the text with spaces for what the run did not use, or None if it used nothing."""
        if len(self._text) > _SHORT_TEXT and self._phrases.isdisjoint(said.phrases):
            return None
        used: list[_Piece] = []
        unused: list[_Piece] = []
        for piece in self._pieces:
            (used if all(map(said.holds, piece.parts)) else unused).append(piece)
        if unused and not any(sum(map(len, piece.parts)) >= _TELLING_WORDS for piece in used):
            return None
        if self._is_as_good_as_used(unused):
            return self._text
        kept = []
        position = 0
        for piece in unused:
            kept += [self._text[position : piece.start], " " * (piece.end - piece.start)]
            position = piece.end
        return "".join(kept) + self._text[position:]

    def _is_as_good_as_used(self, unused: list[_Piece]) -> bool:
        """Say whether the rest is only keys and comments, or a small part of a Markdown document."""
        if self._suffix in _STRUCTURED:
            comments = [comment.span() for comment in _YAML_COMMENT.finditer(self._text)]
            values = (piece for piece in unused if not _ENDS_KEY.match(self._text, piece.end))
            return all(any(start <= piece.start < end for start, end in comments) for piece in values)
        is_little = sum(piece.end - piece.start for piece in unused) <= (1 - _MOSTLY) * len(self._text)
        return self._suffix in (".md", ".mdx") and is_little and not _has_records(self._text)


def _has_records(text: str) -> bool:
    """Say whether a text names several people by their addresses."""
    return len(set(re.findall(r"\b[\w.+-]{1,64}@[\w-]+\.\w", text))) > 1
