"""A file as a stream: decompressed, split into read_frames, and decoded as text."""

from __future__ import annotations

import codecs
import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from blackbox_importers.files.limits import (
    CUT_SHORT,
    MAX_EXPANSION,
    MAX_RECORD,
    BrokenInput,
    ExpandsTooFar,
    NotUtf8,
    RecordTooLarge,
)

_GZIP = b"\x1f\x8b"
_ZSTD = zstandard.FRAME_HEADER
CHUNK_BYTES = 1 << 18
# Small, as each byte may stand for thousands.
_ZSTD_READ_BYTES = 2048
_MAX_COMPRESSION_LAYERS = 2


class ByteStream:
    """A stream that can be looked into before it is read, and that says where it was cut."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._held = b""
        self._failure: BrokenInput | None = None
        self.position = 0

    def _next_chunk(self) -> bytes:
        try:
            return next(self._chunks, b"")
        except BrokenInput as failure:  # raised only once all that came before it has been read
            self._failure = failure
            return b""

    def peek(self, size: int) -> bytes:
        parts = [self._held]
        have = len(self._held)
        while have < size and (chunk := self._next_chunk()):
            parts.append(chunk)
            have += len(chunk)
        self._held = b"".join(parts)
        return self._held[:size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._held = self._held[size:]
        self.position += len(data)
        if not data and size and self._failure:
            raise self._failure
        return data

    def read_exactly(self, size: int, place: str) -> bytes:
        if size > MAX_RECORD:
            raise RecordTooLarge(place)
        if len(data := self.read(size)) < size:
            raise BrokenInput(CUT_SHORT, place)
        return data

    def raise_if_cut(self) -> None:
        """Raise whatever ended the stream early. Call once all of it has been read."""
        self.read(1)

    def chunks(self) -> Iterator[bytes]:
        return iter(lambda: self.read(CHUNK_BYTES), b"")


def open_stream(file: IO[bytes], advance: Callable[[int], None]) -> ByteStream:
    """Return a file's decompressed bytes. `advance` is given the size of each piece that is read from the file."""

    def chunks() -> Iterator[bytes]:
        while chunk := file.read(CHUNK_BYTES):
            advance(len(chunk))
            yield chunk

    return decompress_stream(ByteStream(chunks()))


def decompress_stream(stream: ByteStream, limit: int | None = None) -> ByteStream:
    """Undo gzip or zstd, if the stream begins like either. With a `limit`, it may expand to no more."""
    for _ in range(_MAX_COMPRESSION_LAYERS):
        if stream.peek(4).startswith((_GZIP, _ZSTD)):
            stream = ByteStream(_decompress(stream, limit))
    return stream


def _decompress(stream: ByteStream, limit: int | None) -> Iterator[bytes]:
    chunks = _gunzip(stream) if stream.peek(2) == _GZIP else _unzstd(stream)
    total = 0
    try:
        for chunk in chunks:
            total += len(chunk)
            if limit and total > limit:
                raise ExpandsTooFar(f"it expands past the limit of {limit >> 20} MB")
            if not limit and total > max(MAX_RECORD, MAX_EXPANSION * stream.position):
                raise ExpandsTooFar(
                    f"it expands past the limit of {MAX_RECORD >> 20} MB and {MAX_EXPANSION} times its size"
                )
            yield chunk
    except (EOFError, OSError, zlib.error, zstandard.ZstdError) as error:
        raise BrokenInput(f"its compressed data is cut or damaged ({error})", f"byte {stream.position:,}") from None


def _gunzip(stream: Any) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=stream, mode="rb") as file:
        yield from iter(lambda: file.read1(CHUNK_BYTES), b"")


def _unzstd(stream: ByteStream) -> Iterator[bytes]:
    """Decompress frame by frame, since the library's reader takes a cut frame for the end of the file."""
    rest = b""
    while rest or stream.peek(1):
        frame = zstandard.ZstdDecompressor().decompressobj()
        while not frame.eof:
            data = rest or stream.read(_ZSTD_READ_BYTES)
            rest = b""
            if not data:
                raise EOFError("it ends in the middle of a frame")
            if expanded := frame.decompress(data):
                yield expanded
        rest = frame.unused_data


def decode_stream(stream: ByteStream) -> Iterator[str]:
    """Yield the stream as text, as far as it is UTF-8, UTF-16 or UTF-32, and then raise if there is more."""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(stream.peek(4)))()
    try:
        for chunk in stream.chunks():
            yield decoder.decode(chunk)
    except UnicodeDecodeError as error:
        yield error.object[: error.start].decode(error.encoding)
        raise NotUtf8 from None
    unfinished_character, _ = decoder.getstate()
    if unfinished_character:
        raise BrokenInput(CUT_SHORT)


def read_frames(stream: ByteStream) -> Iterator[tuple[ByteStream, str]]:
    """Yield each message of the collector's file, with its place. Each follows its length and may be compressed."""
    while stream.peek(1):
        place = f"byte {stream.position:,}"
        size = int.from_bytes(stream.read_exactly(4, place))
        data = stream.read_exactly(size, place)
        yield decompress_stream(ByteStream(iter([data])), MAX_RECORD), place
    stream.raise_if_cut()


def is_framed(start: bytes) -> bool:
    """Return whether a file begins with a four-byte length that is no text, and then with a message."""
    return len(start) > 4 and start[0] < 0x0A and start[4:].startswith((b"\n", b"{", _ZSTD, _GZIP))
