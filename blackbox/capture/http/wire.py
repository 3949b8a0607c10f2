"""HTTP/1.1 as it goes over a socket, for the clients that are met at that level.

A served response is written out as a server would send it, and the client parses it. So the agent gets the client's own
types, and the client sees to cookies, redirects and decompression as it always does.
"""

from __future__ import annotations

import contextlib
import io
import zlib
from collections.abc import Iterator
from typing import Any

from blackbox.capture.http import compression
from blackbox.capture.http.exchange import HttpExchange

_WINDOW_BITS = {"gzip": 31, "deflate": 15}


class Framing:
    """Writes the head and the body of a served httpx response. A body that came compressed is compressed again."""

    def __init__(self, response: Any) -> None:
        self._headers = list(response.headers.raw)
        self._status_line = f"HTTP/1.1 {response.status_code} {response.reason_phrase}".encode()
        self._compressor = None
        self._whole: bytes | None = None
        encoding = response.extensions.get("blackbox_encoding")
        if recipe := response.extensions.get("blackbox_recipe"):
            self._whole = compression.compress(encoding, recipe, b"".join(response.stream))
            self._headers = [pair for pair in self._headers if pair[0].lower() != b"content-length"]
            self._headers += [(b"content-encoding", encoding.encode()), (b"content-length", b"%d" % len(self._whole))]
        elif bits := _WINDOW_BITS.get(encoding):
            self._compressor = zlib.compressobj(wbits=bits)
            self._headers = [pair for pair in self._headers if pair[0].lower() != b"content-length"]
            self._headers.append((b"content-encoding", encoding.encode()))
        self._is_chunked = all(name.lower() != b"content-length" for name, _ in self._headers)
        if self._is_chunked:
            self._headers.append((b"transfer-encoding", b"chunked"))

    def head(self) -> bytes:
        return b"\r\n".join([self._status_line, *(b"%b: %b" % pair for pair in self._headers), b"", b""])

    def piece(self, data: bytes) -> bytes:
        if self._whole is not None:
            return b""
        if self._compressor and data:
            data = self._compressor.compress(data) + self._compressor.flush(zlib.Z_SYNC_FLUSH)
        return self._chunk(data)

    def end(self) -> bytes:
        if not self._is_chunked:
            return self._whole or b""
        return self._chunk(self._compressor.flush() if self._compressor else b"") + b"0\r\n\r\n"

    def _chunk(self, data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked and data else data


class ServedSocket:
    """Stands in for the socket that `http.client` reads a response from."""

    def __init__(self, response: Any) -> None:
        self._response = response

    def makefile(self, mode: str) -> io.BufferedReader[Any]:
        return io.BufferedReader(_ServedBytes(self._response))

    def settimeout(self, seconds: float | None) -> None:
        """Do nothing: what is served is never late."""

    def close(self) -> None:
        """Do nothing: the response closes its own file."""


class _ServedBytes(io.RawIOBase):
    def __init__(self, response: Any) -> None:
        self._response = response
        self._pieces = filter(None, self._write())
        self._left = memoryview(b"")

    def _write(self) -> Iterator[bytes]:
        from http.client import IncompleteRead

        framing = Framing(self._response)
        yield framing.head()
        with contextlib.suppress(IncompleteRead):  # the connection ends early again, and the client finds that out
            yield from map(framing.piece, self._response.stream)
            yield framing.end()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._left:
            self._left = memoryview(next(self._pieces, b""))
        given, self._left = self._left[: len(buffer)], self._left[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)

    def close(self) -> None:
        super().close()
        self._response.stream.close()


class BodyParser:
    """Takes a body out of the bytes that carry it. With neither a length nor chunks, it lasts as long as they do."""

    def __init__(self, length: int | None, *, chunked: bool) -> None:
        self.is_complete = length == 0 and not chunked
        self.is_open_ended = length is None and not chunked
        self._chunked = chunked
        # The bytes that are still to come of the body, or of this chunk.
        self._left = 0 if chunked else length or 0
        self._line = b""
        self._is_in_trailer = False

    def parse(self, data: bytes) -> bytes:
        """Return the part of the body that is in the next bytes."""
        if self.is_open_ended:
            return data
        parts, position = [], 0
        while position < len(data) and not self.is_complete:
            if self._left:
                parts.append(data[position : position + self._left])
                position += len(parts[-1])
                self._left -= len(parts[-1])
                self.is_complete = not (self._left or self._chunked)
                continue
            end = data.find(b"\n", position) + 1 or len(data)
            self._line += data[position:end]
            position = end
            if self._line.endswith(b"\n"):
                self._read_line()
        return b"".join(parts)

    def _read_line(self) -> None:
        """Take in a chunk's size, the empty line after a chunk, or a line of the trailer."""
        line, self._line = self._line.strip(), b""
        if self._is_in_trailer:
            self.is_complete = not line
        elif line:
            self._left = int(line.partition(b";")[0], 16)
            self._is_in_trailer = not self._left


def watch(response: Any, exchange: HttpExchange) -> None:
    """Take down the body of a live response of `http.client` as it is read, by whatever method."""
    parser = BodyParser(response.length, chunked=response.chunked and response.length != 0)
    if parser.is_complete or response.fp is None:
        exchange.finish()
    else:
        response.fp = _WatchedFile(response.fp, parser, exchange)


class _WatchedFile:
    def __init__(self, file: Any, parser: BodyParser, exchange: HttpExchange) -> None:
        self._file = file
        self._parser = parser
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> bytes:
        data = self._take(self._file.read, size)
        if data and (size is None or size < 0 or len(data) < size):
            self._connection_ended()
        return data

    def read1(self, size: int = -1) -> bytes:
        return self._take(self._file.read1, size)

    def readline(self, size: int = -1) -> bytes:
        return self._take(self._file.readline, size)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        self._exchange.abandon()

    def _take(self, read: Any, size: int | None) -> bytes:
        try:
            data: bytes = read(size)
        except BaseException as error:
            self._exchange.fail(error)
            raise
        try:
            self._exchange.feed(self._parser.parse(data))
        except ValueError:  # the client trips over the same chunk, and says so in its own words
            self._connection_ended()
        if self._parser.is_complete:
            self._exchange.finish()
        elif not data and size != 0:
            self._connection_ended()
        return data

    def _connection_ended(self) -> None:
        from http.client import IncompleteRead

        is_whole = self._parser.is_open_ended or self._parser.is_complete
        self._exchange.finish(error=None if is_whole else IncompleteRead(b""))
