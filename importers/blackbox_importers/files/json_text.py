"""JSON in any layout: a document, an array, lines, or indented objects one after another. It may be cut or broken."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from blackbox_importers.files.limits import (
    CUT,
    CUT_SHORT,
    MAX_RECORD,
    NOT_JSON,
    TOO_DEEP,
    BrokenInput,
    Record,
    RecordTooLarge,
)

_BLANK = re.compile(r"[\s\ufeff\x1e]*")
_BETWEEN_ITEMS = re.compile(r"[\s,:]*")
_UNFINISHED_ESCAPE = re.compile(r"\\(u\w{0,3})?$")
_DECODER = json.JSONDecoder(parse_constant=str)
_MAX_SALVAGED_DEPTH = 12
_MAX_SALVAGED_TEXT = 100_000
# A line longer than this is worth trying with the faster parser, which cannot stop at the end of a value.
_LONG_LINE = 200
# An error with less than this after it may only be a cut literal, number or escape.
_LONGEST_CUT_TOKEN = 12


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def salvage(text: str, at: int = 0) -> Any:
    """Return as much of a cut or broken JSON value as comes before the damage.

    Whatever parses is taken whole. Whatever does not is opened, and its items are read one by one until one fails,
    which is opened in turn. Exactly the objects that never closed get the key `CUT`. So `[{"a": 1}, {"b": "xy` gives
    `[{"a": 1}, {"b": "xy", CUT: True}]`, and a whole span can be told from the one that was cut.
    """
    value, _ = _salvage(text, at, depth=0)
    return value


def _salvage(text: str, at: int, depth: int) -> tuple[Any, int | None]:
    """Return the next value, and where it ends if it is whole."""
    at = _skip(_BETWEEN_ITEMS, text, at)
    with contextlib.suppress(ValueError, RecursionError):
        return _DECODER.raw_decode(text, at)
    opening = text[at : at + 1]
    if opening == '"':
        with contextlib.suppress(ValueError):
            return json.loads(_UNFINISHED_ESCAPE.sub("", text[at : at + _MAX_SALVAGED_TEXT]) + '"'), None
    if opening not in ("{", "[") or depth > _MAX_SALVAGED_DEPTH:
        return None, None
    items: list[Any] = []
    end: int | None = at + 1
    while end is not None:
        item, end = _salvage(text, end, depth + 1)
        if end is not None or item is not None:
            items.append(item)
    if opening == "[":
        return items, None
    return {str(key): value for key, value in zip(items[::2], items[1::2], strict=False)} | {CUT: True}, None


class JsonReader:
    """Yields records, holding about one at a time. The items of a top-level array count as records."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        # The text that is held, and where in it the next record starts.
        self._text = ""
        self._at = 0
        # The place that was last named: its line, and its position in the text.
        self._line = 1
        self._line_at = 0
        # Whether the last record was a line.
        self._has_lines = False
        # What ended the chunks early. It is raised once the text before it is used up.
        self._failure: BrokenInput | None = None

    def __iter__(self) -> Iterator[Record]:
        try:
            yield from self._read_all()
        except RecordTooLarge:
            raise
        except BrokenInput as broken:
            unfinished = salvage(self._text, self._at)
            if isinstance(unfinished, dict) and CUT in unfinished:
                yield Record(unfinished, broken.place)
            broken.lines_after = self._count_remaining_lines()
            raise

    def _read_all(self) -> Iterator[Record]:
        arrays = itertools.count(1)
        while opening := self._peek():
            if opening == "[":
                yield from self._read_array(next(arrays))
            else:
                self._hold_whole_line()
                yield self._read_record(array=0)

    def _hold_whole_line(self) -> None:
        """In a file of lines, read on to the end of this one, which is quicker than failing to parse its start."""
        if self._has_lines and self._text.find("\n", self._at) < 0:
            with contextlib.suppress(BrokenInput):  # it is raised again if the record does need more
                self._read_more()

    def _read_array(self, array: int) -> Iterator[Record]:
        self._at += 1
        while self._peek() != "]":
            yield self._read_record(array)
            following = self._peek()
            if following == ",":
                self._at += 1
            elif not following:
                raise BrokenInput("it ends in the middle of a list", self._place(self._at))
            elif following != "]":
                raise BrokenInput(f"{NOT_JSON}: a comma is missing", self._place(self._at))
        self._at += 1

    def _read_record(self, array: int) -> Record:
        while True:
            place = self._place(self._at)
            try:
                value, self._at = self._parse_value(array)
                return Record(value, place, array)
            except json.JSONDecodeError as error:
                self._read_more_or_raise(error)
            except RecursionError:
                raise BrokenInput(TOO_DEEP, place) from None
            except ValueError:
                raise BrokenInput("it holds a number that is too long", place) from None

    def _parse_value(self, array: int) -> tuple[Any, int]:
        if not array:
            end = self._text.find("\n", self._at)
            if end > self._at + _LONG_LINE:
                with contextlib.suppress(ValueError, msgspec.DecodeError):
                    value = msgspec.json.decode(self._text[self._at : end])
                    self._has_lines = True
                    return value, end
        self._has_lines = False
        return _DECODER.raw_decode(self._text, self._at)

    def _read_more_or_raise(self, error: json.JSONDecodeError) -> None:
        """Read on if the error may only mean that the record goes on past the text that is held."""
        invalid = f"{NOT_JSON}: {error.msg}"
        after = self._text[error.pos : error.pos + 99]
        if not error.msg.startswith("Unterminated") and len(after.strip()) >= _LONGEST_CUT_TOKEN:
            place = self._place(error.pos)
            if error.lineno > 1:
                place += f", column {error.colno:,}"
            raise BrokenInput(invalid, place) from None
        if self._read_more():
            return
        place = self._place(len(self._text.rstrip()))
        if error.msg.startswith("Expecting") and after.startswith(("}", "]")):
            raise BrokenInput(invalid, place) from None
        raise BrokenInput(CUT_SHORT, place) from None

    def _peek(self) -> str:
        """Move to the next character that is not blank and return it, or nothing at the end."""
        while True:
            self._at = _skip(_BLANK, self._text, self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _read_more(self) -> bool:
        """Drop the text that is used up and read more. Return whether there was any."""
        place = self._place(self._at)
        unused = self._text[self._at :]
        if len(unused) > MAX_RECORD:
            raise RecordTooLarge(place)
        parts = [unused]
        have = len(unused)
        # A record is parsed from its start each time, so growing fourfold keeps the total cost linear.
        wanted = min(4 * have, MAX_RECORD)
        try:
            for chunk in self._chunks:
                parts.append(chunk)
                have += len(chunk)
                if have > wanted:
                    break
        except BrokenInput as failure:
            self._failure = failure
        self._text = "".join(parts)
        self._at = self._line_at = 0
        if have == len(unused) and self._failure:
            self._failure.place = self._place(have)
            raise self._failure
        return have > len(unused)

    def _place(self, at: int) -> str:
        """Name the line of this position, counting on from the place that was last named."""
        self._line += self._text.count("\n", self._line_at, at)
        self._line_at = at
        return f"line {self._line:,}"

    def _count_remaining_lines(self) -> int:
        """Read to the end, and return how many lines follow the place that was last named."""
        text = self._text[self._line_at :]
        lines = 0
        with contextlib.suppress(BrokenInput):
            for chunk in filter(None, self._chunks):
                lines += text.count("\n")
                text = chunk
        return lines + text.rstrip().count("\n")
