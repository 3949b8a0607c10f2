"""JSON in any layout (a document, an array, lines, or indented objects one after another), and CSV."""

from __future__ import annotations

import codecs
import contextlib
import csv
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from blackbox_importers.files.limits import CUT, MAX_RECORD, TOO_DEEP, TOO_LARGE, Broken, Record, Unknown
from blackbox_importers.files.streams import Bytes

_BLANK = re.compile(r"[\s\ufeff\x1e]*")
_SPACE = re.compile(r"[\s,:]*")
_HEADER = re.compile(r"^[^{]*?(?:trace|project)[_ ]?id", re.IGNORECASE)
_COLUMNS = """id name type input output metadata level model value usage timestamp bookmarked traceId traceName
    projectId sessionId observationId parentObservationId startTime endTime statusMessage stringValue providedModelName
    modelParameters usageDetails promptTokens completionTokens inputUsage outputUsage"""
_SPELLINGS = {name.lower(): name for name in _COLUMNS.split()}
_DECODER = json.JSONDecoder(parse_constant=str)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("blackbox-cp1252", _as_windows)


def decoded(stream: Bytes, encoding: str, errors: str = "strict") -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    try:
        for chunk in stream.chunks():
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        yield error.object[: error.start].decode(getattr(decoder, "encoding", encoding), "ignore")
        cut = error.end == len(error.object)
        raise Broken("it ends in the middle of a record" if cut else "it is not UTF-8 or UTF-16 text") from None


def salvaged(text: str, at: int = 0, depth: int = 0) -> Any:
    """As much of a cut or broken JSON value as comes before the damage."""
    return _salvage(text, _SPACE.match(text, at).end(), depth)[0]  # type: ignore[union-attr]


def _salvage(text: str, at: int, depth: int) -> tuple[Any, int | None]:
    """The value, and where it ends if it is whole."""
    with contextlib.suppress(ValueError, RecursionError):
        return _DECODER.raw_decode(text, at)
    opening = text[at : at + 1]
    if opening == '"':
        with contextlib.suppress(ValueError):
            return json.loads(re.sub(r"\\(u\w{0,3})?$", "", text[at : at + 100_000]) + '"'), None
    if opening not in ("{", "[") or depth > 12:
        return None, None
    items: list[Any] = []
    end: int | None = at + 1
    while end is not None:
        item, end = _salvage(text, _SPACE.match(text, end).end(), depth + 1)  # type: ignore[union-attr]
        if end is not None or item is not None:
            items.append(item)
    if opening == "[":
        return items, None
    return {str(key): value for key, value in zip(items[::2], items[1::2], strict=False)} | {CUT: True}, None


class Json:
    """Holds one record at a time. The items of a top-level array count as records."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text, self._at = "", 0
        self._line, self._counted = 1, 0
        self._failure: Broken | None = None

    def _more(self) -> bool:
        self._place(self._at)
        parts = [self._text[self._at :]]
        have, wanted = len(parts[0]), min(4 * len(parts[0]), MAX_RECORD)
        if have > MAX_RECORD:
            raise Broken(TOO_LARGE, self._place(self._at))
        try:
            for chunk in self._chunks:
                parts.append(chunk)
                if (have := have + len(chunk)) > wanted:
                    break
        except Broken as failure:
            self._failure = failure
        self._text, self._at, self._counted = "".join(parts), 0, 0
        if len(self._text) == len(parts[0]) and self._failure:
            raise Broken(self._failure.what, self._place(len(self._text)))
        return len(self._text) > len(parts[0])

    def _place(self, at: int) -> str:
        self._line, self._counted = self._line + self._text.count("\n", self._counted, at), at
        return f"line {self._line:,}"

    def _next(self) -> str:
        """The next character that is not blank, or nothing at the end."""
        while True:
            self._at = _BLANK.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _record(self, array: int) -> Record:
        while True:
            place = self._place(self._at)
            try:
                value, self._at = self._value(array)
                return Record(value, place, array)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or len(self._text[error.pos : error.pos + 99].strip()) < 12
                if not cut:
                    column = f", column {error.colno:,}" if error.lineno > 1 else ""
                    raise Broken(f"it is not valid JSON: {error.msg}", self._place(error.pos) + column) from None
                if not self._more():
                    if error.msg.startswith("Expecting") and error.doc[error.pos : error.pos + 1] in ("}", "]"):
                        raise Broken(
                            f"it is not valid JSON: {error.msg}", self._place(len(self._text.rstrip()))
                        ) from None
                    raise Broken("it ends in the middle of a record", self._place(len(self._text.rstrip()))) from None
            except RecursionError:
                raise Broken(TOO_DEEP, place) from None
            except ValueError:
                raise Broken("it holds a number that is too long", place) from None

    def _value(self, array: int) -> tuple[Any, int]:
        end = -1 if array else self._text.find("\n", self._at)
        if end > self._at + 200:
            try:
                return msgspec.json.decode(self._text[self._at : end]), end
            except (ValueError, msgspec.DecodeError):
                pass
        return _DECODER.raw_decode(self._text, self._at)

    def __iter__(self) -> Iterator[Record]:
        try:
            yield from self._records()
        except Broken as broken:
            if broken.what != TOO_LARGE:
                if isinstance(before := salvaged(self._text, self._at), dict) and CUT in before:
                    yield Record(before, broken.place)
                broken.rest = self._lines_after(broken.place)
            raise

    def _lines_after(self, place: str) -> int:
        self._at = min(self._counted, len(self._text))
        text, lines = self._text[self._at :], self._line
        with contextlib.suppress(Broken):
            for chunk in filter(None, self._chunks):
                lines, text = lines + text.count("\n"), chunk
        lines += text.rstrip().count("\n")
        return max(0, lines - int(re.sub(r"\D", "", place.partition(", col")[0]) or lines))

    def _records(self) -> Iterator[Record]:
        arrays = itertools.count(1)
        while first := self._next():
            if first != "[":
                yield self._record(0)
                continue
            array, self._at = next(arrays), self._at + 1
            while (mark := self._next()) != "]":
                yield self._record(array)
                if (mark := self._next()) not in (",", "]"):
                    what = "it is not valid JSON: a comma is missing" if mark else "it ends in the middle of a list"
                    raise Broken(what, self._place(self._at))
                self._at += mark == ","
            self._at += 1


def _lines(chunks: Iterator[str]) -> Iterator[str]:
    pending: list[str] = []
    for chunk in chunks:
        *whole, rest = re.split(r"(?<=\n)|(?<=\r)(?=[^\n])", chunk) if "\r" in chunk else re.split(r"(?<=\n)", chunk)
        for line in whole:
            yield "".join([*pending, line])
            pending = []
        pending.append(rest)
        if len(pending) << 18 > 2 * MAX_RECORD:
            raise Broken(TOO_LARGE)
    yield "".join(pending)


def _column(name: str) -> str:
    """A column as it was exported, after someone has changed its case or spaced it out."""
    return name if "_" in name and name.islower() else _SPELLINGS.get(re.sub("[_ ]", "", name).lower(), name)


def table(chunks: Iterator[str]) -> Iterator[Record]:
    """Rows under the header that names a trace id, with whichever separator that header uses."""
    lines = _lines(chunks)
    skipped, header = next(
        ((n, line) for n, line in enumerate(itertools.islice(lines, 20)) if _HEADER.search(line)), (0, "")
    )
    if not header:
        raise Unknown("it is neither JSON, protobuf, nor a CSV export with a traceId column", "line 1")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    rows = csv.reader(
        itertools.chain([header], lines), delimiter=max(",;\t|", key=header.count), strict=True, skipinitialspace=True
    )
    try:
        written = [name.strip() for name in next(rows)]
        names = list(map(_column, written))
        needed = max(index for index, name in enumerate(names, 1) if name)
        for row in rows:
            place = f"line {rows.line_num + skipped:,}"
            if not any(cell.strip() for cell in row) or [cell.strip() for cell in row] == written:
                continue
            if len(row) < needed or any(row[len(names) :]):
                raise Broken(f"a row has {len(row)} cells where the header has {len(names)}", place)
            yield Record(dict(zip(names, row, strict=False)), place, 1)
    except csv.Error as error:
        raise Broken(f"it is not valid CSV: {error}", f"line {rows.line_num + skipped:,}") from None
