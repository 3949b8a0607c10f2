"""Reading the rows of a damaged SQLite file, each page by itself.

SQLite reaches a row only through the header, the schema and the pages above it, and gives up if one is damaged. This
needs none of them, and so cannot say which table a row is from, or that it is right. The caller has to check both.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

# The kinds of page that hold rows. A table without row numbers is an index, whose inner pages hold rows too.
_TABLE_LEAF, _INDEX_LEAF, _INDEX_INTERIOR = 13, 10, 2
_LOG_HEADER, _FRAME_HEADER = 32, 24
_PAGE_SIZES = (2048, 4096, 1024, 512, 8192, 16384, 32768, 65536)
_BYTES_SAMPLED = 1 << 18
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_FLOAT, _FIRST_BYTES = 7, 12
_UNREADABLE = (ValueError, IndexError, struct.error, OSError)


class Row(NamedTuple):
    # None for a row of an index, or of a table without row numbers.
    key: int | None
    values: list[Any]


class Pages:
    """A database's pages, with those that its write-ahead log has committed in their place."""

    def __init__(self, file: BinaryIO, log: BinaryIO | None) -> None:
        self._file = file
        self._log = log
        # By page, where the log has it.
        self._in_log: dict[int, int] = {}
        file_bytes = file.seek(0, 2)
        self._count = file_bytes
        self._size = max(_PAGE_SIZES, key=self._rows_at_size)
        self._count = -(-file_bytes // self._size)
        if log:
            self._read_log(log)

    def _rows_at_size(self, size: int) -> int:
        """Return how many rows the file starts with, if pages are this large. The header's word may be damaged."""
        self._size = size
        return sum(len(self._rows_in(number)) for number in range(2, _BYTES_SAMPLED // size + 1))

    def _read_log(self, log: BinaryIO) -> None:
        salt = log.read(_LOG_HEADER)[16:24]
        uncommitted = {}
        while len(frame := log.read(_FRAME_HEADER + self._size)) == _FRAME_HEADER + self._size:
            if frame[8:16] != salt:  # it is left over from before the log was last emptied
                continue
            number, pages_after_commit = struct.unpack_from(">II", frame)
            uncommitted[number] = log.tell() - self._size
            if pages_after_commit:
                self._in_log |= uncommitted
                self._count = min(pages_after_commit, max([self._count, *uncommitted]))
                uncommitted = {}

    def _page(self, number: int) -> bytes:
        if self._log and number in self._in_log:
            self._log.seek(self._in_log[number])
            return self._log.read(self._size)
        if not 1 <= number <= self._count:
            raise ValueError("there is no such page")
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._size)

    def rows(self) -> Iterator[Row]:
        """Yield every row that can be read. A page whose keys are out of order is damaged, so its rows come last."""
        doubtful = []
        for number in range(2, self._count + 1):  # the first holds only the schema
            rows = self._rows_in(number)
            if _are_in_order(rows):
                yield from rows
            else:
                doubtful.append(number)
        for number in doubtful:
            yield from self._rows_in(number)

    def _rows_in(self, number: int) -> list[Row]:
        rows = []
        with contextlib.suppress(*_UNREADABLE):
            page = self._page(number)
            if page[0] not in (_TABLE_LEAF, _INDEX_LEAF, _INDEX_INTERIOR):
                return []
            (cells,) = struct.unpack_from(">H", page, 3)
            for start in struct.unpack_from(f">{cells}H", page, 12 if page[0] == _INDEX_INTERIOR else 8):
                with contextlib.suppress(*_UNREADABLE):
                    rows.append(self._cell(page, start))
        return rows

    def _cell(self, page: bytes, at: int) -> Row:
        if page[0] == _INDEX_INTERIOR:
            at += 4  # the number of a child page
        length, at = _varint(page, at)
        key = None
        most_in_page = (self._size - 12) * 64 // 255 - 23
        if page[0] == _TABLE_LEAF:
            key, at = _varint(page, at)
            most_in_page = self._size - 35
            if key >= 2**63:
                raise ValueError("the key is negative")
        if length <= most_in_page:
            return Row(key, _record(page[at : at + length]))
        least_in_page = (self._size - 12) * 32 // 255 - 23
        in_page = least_in_page + (length - least_in_page) % (self._size - 4)
        if in_page > most_in_page:
            in_page = least_in_page
        (overflow,) = struct.unpack_from(">I", page, at + in_page)
        return Row(key, _record(page[at : at + in_page] + self._overflow(overflow, length - in_page)))

    def _overflow(self, number: int, length: int) -> bytes:
        """Return the rest of a long row, from the chain of pages that starts at this one."""
        pieces: dict[int, bytes] = {}
        while length > 0:
            if number in pieces:
                raise ValueError("the chain is a ring")
            page = self._page(number)
            pieces[number] = page[4 : 4 + length]
            length -= self._size - 4
            (number,) = struct.unpack_from(">I", page)
        return b"".join(pieces.values())


def _are_in_order(rows: list[Row]) -> bool:
    keys = [row.values[:2] if row.key is None else [row.key] for row in rows]
    try:
        return all(first < second for first, second in itertools.pairwise(keys))
    except TypeError:
        return False


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the number that starts here, and where it ends."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[at + 8], at + 9


def _record(data: bytes) -> list[Any]:
    header_end, at = _varint(data, 0)
    start = header_end
    values: list[Any] = []
    while at < header_end:
        kind, at = _varint(data, at)
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
        elif kind in _INTEGER_BYTES:
            values.append(int.from_bytes(data[start : start + _INTEGER_BYTES[kind]], signed=True))
            start += _INTEGER_BYTES[kind]
        elif kind == _FLOAT:
            values.append(struct.unpack_from(">d", data, start)[0])
            start += 8
        elif kind >= _FIRST_BYTES:
            length, is_text = divmod(kind - _FIRST_BYTES, 2)
            value = data[start : start + length]
            values.append(value.decode() if is_text else value)
            start += length
        else:
            raise ValueError("the type is reserved")
    if start != len(data) or not values:
        raise ValueError("the values do not fill the record")
    return values
