"""A stretch of one of the project's files."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

import yaml

from blackbox.source.parsing import parse
from blackbox.trace.source import LINE_END, Site, Snapshot

_PARSERS: dict[str, Callable[[str], object]] = {
    ".py": parse,
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": lambda text: list(yaml.compose_all(text, yaml.SafeLoader)),
    ".yml": lambda text: list(yaml.compose_all(text, yaml.SafeLoader)),
}


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True)
class Passage:
    """Where a sentence or a value is written. `spans` are the ranges of `Snapshot.text(file)` that hold it."""

    # The line on which it starts.
    site: Site
    spans: tuple[Span, ...]
    # What has to stand in its place for the rest to mean the same, or None if taking it out would break the rest.
    filler: str | None = field(default="", compare=False)

    @classmethod
    def at(cls, snapshot: Snapshot, file: str, start: int, spans: list[Span], filler: str | None = "") -> Passage:
        line = len(LINE_END.findall(snapshot.text(file) or "", 0, start)) + 1
        return cls(snapshot.site(file, line) or Site(file, line, ""), tuple(_merged(spans)), filler)

    @property
    def file(self) -> str:
        return self.site.file

    def deleted_from(self, text: str) -> str | None:
        """Return the file's text without the passage, or None if what is left would not work."""
        return None if self.filler is None else self.replaced_in(text, self.filler)

    def replaced_in(self, text: str, source: str) -> str | None:
        """Return the file's text with `source` in place of the passage, or None if that would not parse."""
        for index, span in reversed(list(enumerate(self.spans))):
            text = text[: span.start] + ("" if index else source) + text[span.end :]
        return text if is_well_formed(self.file, text) else None


def is_well_formed(path: str, text: str) -> bool:
    """Say whether a text parses as the kind of file that its name says."""
    try:
        _PARSERS.get(PurePosixPath(path).suffix.lower(), str)(text)
    except (SyntaxError, ValueError, yaml.YAMLError):
        return False
    return True


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(span for span in spans if span.start < span.end):
        if merged and span.start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged
