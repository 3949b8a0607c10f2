"""Bytes: decompressed, and recognised by how they begin."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from blackbox_importers.files.limits import MAX_EXPANSION, MAX_RECORD, TOO_LARGE, Broken, Record

_GZIP, _ZSTD = b"\x1f\x8b", zstandard.FRAME_HEADER
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_CHUNK = 1 << 18


class Bytes:
    """A stream that can be looked into before it is read, and that says where it was cut."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._held = b""
        self._failure: Broken | None = None
        self.position = 0

    def _more(self) -> bytes:
        try:
            return next(self._chunks, b"")
        except Broken as failure:  # raised only once all that came before it has been read
            self._failure = failure
            return b""

    def peek(self, size: int) -> bytes:
        parts, have = [self._held], len(self._held)
        while have < size and (chunk := self._more()):
            parts.append(chunk)
            have += len(chunk)
        self._held = b"".join(parts)
        return self._held[:size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._held, self.position = self._held[size:], self.position + len(data)
        if not data and size and self._failure:
            raise self._failure
        return data

    def exactly(self, size: int, place: str) -> bytes:
        if size > MAX_RECORD:
            raise Broken(TOO_LARGE, place)
        if len(data := self.read(size)) < size:
            raise Broken("it ends in the middle of a record", place)
        return data

    def chunks(self) -> Iterator[bytes]:
        return iter(lambda: self.read(_CHUNK), b"")


def opened(file: IO[bytes], advance: Callable[[int], None]) -> Bytes:
    def chunks() -> Iterator[bytes]:
        while chunk := file.read(_CHUNK):
            advance(len(chunk))
            yield chunk

    return unpacked(Bytes(chunks()))


def unpacked(stream: Bytes, limit: int | None = None) -> Bytes:
    """With a `limit`, that is the most that it may expand to."""
    for _ in range(2):
        if stream.peek(4).startswith((_GZIP, _ZSTD)):
            stream = Bytes(_expanded(stream, limit))
    return stream


def _expanded(stream: Bytes, limit: int | None) -> Iterator[bytes]:
    total = 0
    try:
        for chunk in _gunzipped(stream) if stream.peek(2) == _GZIP else _unzstd(stream):
            total += len(chunk)
            if total > (limit or max(MAX_RECORD, MAX_EXPANSION * stream.position)):
                size = f"{(limit or MAX_RECORD) >> 20} MB" + ("" if limit else f" and {MAX_EXPANSION} times its size")
                raise Broken(f"it expands past the limit of {size}")
            yield chunk
    except (EOFError, OSError, zlib.error, zstandard.ZstdError) as error:
        raise Broken(f"its compressed data is cut or damaged ({error})", f"byte {stream.position:,}") from None


def _gunzipped(stream: Any) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=stream, mode="rb") as file:
        yield from iter(lambda: file.read1(_CHUNK), b"")


def _unzstd(stream: Bytes) -> Iterator[bytes]:
    """Frame by frame, since the library's reader takes a cut frame for the end of the file."""
    rest = b""
    while rest or stream.peek(1):
        frame = zstandard.ZstdDecompressor().decompressobj()
        while not frame.eof:
            data, rest = rest or stream.read(2048), b""  # small, as each byte may stand for thousands
            if not data:
                raise EOFError("it ends in the middle of a frame")
            if expanded := frame.decompress(data):
                yield expanded
        rest = frame.unused_data


def encoding_of(start: bytes) -> str | None:
    """None if these bytes are not text."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for name, zeros, letters in (("utf-16-le", start[1:8:2], start[:8:2]), ("utf-16-be", start[:8:2], start[1:8:2])):
        if len(start) > 1 and not any(zeros) and all(letters):
            return name
    return None if _CONTROL.search(start[:256]) else "utf-8-sig"


def frames(stream: Bytes) -> Iterator[tuple[Bytes, str]]:
    """The collector's file format: each message follows its length, and may be compressed by itself."""
    while stream.peek(1):
        place = f"byte {stream.position:,}"
        data = stream.exactly(int.from_bytes(stream.exactly(4, place)), place)
        yield unpacked(Bytes(iter([data])), MAX_RECORD), place
    stream.read(1)


def is_framed(start: bytes) -> bool:
    return len(start) > 4 and start[0] < 0x0A and start[4:].startswith((b"\n", b"{", _ZSTD, _GZIP))


def parquet(stream: Bytes) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise Broken("reading Parquet needs: pip install 'blackbox-debugger[parquet]'") from None
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(b"".join(stream.chunks())))
        rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist(maps_as_pydicts="lossy"))
        yield from (Record(row, f"row {number:,}", 1) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise Broken(f"it is not valid Parquet ({error})") from None
