"""What a reader of one format implements, and what it is given."""

from __future__ import annotations

import abc
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from blackbox.trace.content import digest
from blackbox.trace.text import brief
from blackbox_importers.files.limits import CUT, BrokenInput, Record
from blackbox_importers.files.streams import ByteStream
from blackbox_importers.left_out import LeftOut, may_hold_call
from blackbox_importers.payloads import to_json
from blackbox_importers.spans import Score, Span
from blackbox_importers.transcripts import Transcript

_MAX_KIND_LENGTH = 40
_PEEK_BYTES = 4096


class LogFile:
    """One file, decompressed. It is read once: as records, or else as bytes."""

    def __init__(self, path: Path | None, stream: ByteStream, records: Iterator[Record]) -> None:
        # None for standard input.
        self.path = path
        self._stream = stream
        self._records = records
        # What ended the records early.
        self.broken: BrokenInput | None = None
        # Records of unknown kinds: those that may hold a call, which make their run incomplete, and the others.
        self.lost = LeftOut()
        self.skipped = LeftOut()

    def records(self) -> Iterator[Record]:
        """Yield each JSON document, line or item of a list, or each row of a table, up to any break in the file."""
        try:
            for record in self._records:
                if not (isinstance(record.value, dict) and CUT in record.value):
                    yield record
        except BrokenInput as broken:
            self.broken = broken

    def distinct_records(self) -> Iterator[Record]:
        """Yield the records without exact repeats. This is for formats whose records each have an id or a time."""
        seen = set()
        for record in self.records():
            key = digest(to_json(record.value))
            if key not in seen:
                seen.add(key)
                yield record

    def peek(self) -> bytes:
        """Return the next bytes without reading them, for a reader whose format comes both as JSON and otherwise."""
        return self._stream.peek(_PEEK_BYTES)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the bytes, for a reader that knew the file by `recognises_start`."""
        with tempfile.TemporaryFile() as file:
            file.writelines(self._stream.chunks())
            file.seek(0)
            yield file

    def report_unknown(self, value: Any, place: str, kind: Any = None) -> None:
        """Tell the user of a record that the reader neither uses nor has a rule for."""
        what = "a record of no known kind"
        if isinstance(kind, str) and kind:
            what = f"a record of the unknown kind `{brief(kind, _MAX_KIND_LENGTH)}`"
        tally = self.lost if may_hold_call(value) else self.skipped
        tally.add(what, place)


class Reader(abc.ABC):
    """Reads one format. A package adds one by naming its class under the entry point group `blackbox.readers`."""

    # As in `blackbox import NAME FILE`, and in a run's `export`.
    name: str
    # How a message names such a file: "a Codex rollout".
    title: str
    # Keys that are typical of its records. They tell which format a file that nobody recognises is nearest to.
    keys: frozenset[str] = frozenset()
    # The wider kind under which it is read too: `chat` or `otel`.
    kind = "chat"

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        """Say whether a file whose first few records are these objects is in this format."""
        return False

    def recognises_start(self, start: bytes) -> bool:
        """Say whether a file that starts with these bytes is in this format, for one that is no JSON or table."""
        return False

    @abc.abstractmethod
    def read(self, log: LogFile) -> Iterator[Transcript | Span | Score]:
        """Yield a transcript for each run, or spans and scores. Raise `BrokenInput` for a file that is damaged."""
