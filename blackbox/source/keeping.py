"""Making a run's snapshot from the files that it rested on. A file is read, hashed and redacted once in a process."""

from __future__ import annotations

import copy
import fnmatch
import functools
import io
import json
import tokenize
from collections.abc import Callable
from functools import cached_property

from blackbox.config.settings import SourceSettings
from blackbox.source import selection
from blackbox.store import secrets, spellings
from blackbox.store.redaction import Redactor
from blackbox.store.source_text import redact_lines, secrets_in
from blackbox.trace.content import Blob
from blackbox.trace.run import Trace
from blackbox.trace.source import SourceFile, hash_bytes, is_project_path

MAX_CODE_BYTES = 1 << 20
MAX_TEXT_BYTES = 256 << 10
_MAX_TOTAL_BYTES = 16 << 20
_MAX_REMEMBERED_SECRETS = 200


class File:
    """One version of one of the project's files. Its `path` is relative to the project."""

    def __init__(self, path: str, data: bytes, *, is_guess: bool = False) -> None:
        """Describe a file. With `is_guess`, nothing shows that it was read unless a run used its text."""
        self.path = path
        self.is_guess = is_guess
        self.data = data
        self.hash = hash_bytes(data)
        self._may_hold: dict[str, bool] = {}
        # The content that was made last, with the text and the placeholders that it was made from.
        self._last: tuple[str, list[str], Blob] | None = None

    @cached_property
    def _encoding(self) -> str:
        if self.path.endswith(".py"):
            return tokenize.detect_encoding(io.BytesIO(self.data).readline)[0]
        return json.detect_encoding(self.data)

    @cached_property
    def text(self) -> str | None:
        """Return its text, or None if it is binary or in an encoding that it does not name."""
        try:
            text = self.data.decode(self._encoding)
        except (UnicodeError, SyntaxError):
            return None
        return None if "\0" in text else text

    @cached_property
    def is_source(self) -> bool:
        return selection.is_source(self.path, self.text or "")

    @cached_property
    def is_always_whole(self) -> bool:
        """Say whether it is kept whole or not at all, whatever a run has said."""
        return self.text is None or (self.is_source and not self.is_guess)

    @cached_property
    def document(self) -> selection.Document:
        return selection.Document(self.path, self.text or "")

    @cached_property
    def own_secrets(self) -> list[str]:
        return secrets_in(self.text or "")

    @cached_property
    def _skeleton(self) -> str:
        return spellings.skeleton((self.text or "").encode(errors="replace"))

    def content(self, text: str, redactor: Redactor) -> Blob:
        """Return its text, or a part of that, as it is stored."""
        if len(self._may_hold) > _MAX_REMEMBERED_SECRETS + len(redactor.known):
            self._may_hold = {}
        may_hold = self._may_hold
        for secret in redactor.known.keys() - may_hold.keys():
            may_hold[secret] = spellings.may_hold(self._skeleton, secret)
        masks = [mask for secret, mask in redactor.known.items() if may_hold[secret]]
        if (last := self._last) and last[:2] == (text, masks):
            return last[2]
        fields = {"source": redact_lines(text, redactor) if masks or self.own_secrets else text}
        if self._encoding != "utf-8":
            fields["encoding"] = self._encoding
        self._last = last = (text, masks, Blob.of(fields))
        return last[2]

    def holds_secret(self, redactor: Redactor) -> bool:
        return bool(self.own_secrets) or any(spellings.may_hold(self._skeleton, secret) for secret in redactor.known)


def files_to_keep(
    files: list[File], settings: SourceSettings, trace: Trace, redactor: Redactor
) -> dict[str, SourceFile]:
    """Return, by path, what the run keeps of these files. Those that come first are the last to be left out."""
    said = selection.Said(trace)
    texts: dict[File, str] = {}
    room = _MAX_TOTAL_BYTES
    for file in files:
        if len(file.data) <= room and (text := _text_to_keep(file, settings, said)) is not None:
            texts[file] = text
            room -= len(file.data)
    # What only the source gives away stays unknown to the run, whose calls have to match those of a replay.
    redactor = copy.copy(redactor)
    redactor.on_learned = None
    for file in texts:
        for secret in filter(secrets.is_distinctive, file.own_secrets):
            redactor.learn(secret)
    kept = {}
    for file, text in texts.items():
        if text != file.text and file.holds_secret(redactor):
            # A secret that is cut in two would not be recognised, so the whole is redacted first.
            whole = file.content(file.text or "", redactor).value["source"]
            text = selection.Document(file.path, whole).used_text(said) or ""
        kept[file.path] = SourceFile(file.hash, file.content(text, redactor))
    return kept


def _text_to_keep(file: File, settings: SourceSettings, said: selection.Said) -> str | None:
    if file.text is None or _matcher(settings.exclude)(file.path):
        return None
    if file.is_guess and not (file.document.used_text(said) or "").strip():
        return None
    if _matcher(settings.include)(file.path):
        return file.text
    if not _may_keep(file.path):
        return None
    return file.text if file.is_source else file.document.used_text(said)


@functools.lru_cache(maxsize=4096)
def _may_keep(path: str) -> bool:
    return is_project_path(path) and selection.may_keep(path)


@functools.cache
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Return a test of whether a path matches one of the patterns, or is in a folder that does."""
    both = [one for pattern in patterns for one in (pattern, f"{pattern.rstrip('/')}/*")]
    return lambda path: any(fnmatch.fnmatchcase(path, pattern) for pattern in both)
