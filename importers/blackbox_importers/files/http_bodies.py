"""The body of a recorded HTTP message, with its compression undone."""

from __future__ import annotations

import importlib
import io
import zlib

import zstandard

from blackbox_importers.files.limits import MAX_EXPANSION, MAX_RECORD, ExpandsTooFar

_GZIP = b"\x1f\x8b"
# Small, as each byte may stand for megabytes.
_BROTLI_READ_BYTES = 16


class Unreadable(Exception):
    """Why a body cannot be decompressed."""


class Bodies:
    """Decompresses the bodies of one file, which share its limit on expansion."""

    def __init__(self) -> None:
        self._allowance = MAX_RECORD

    def decompress(self, data: bytes, encoding: str) -> bytes:
        """Return the body. Recorders often keep the header `encoding` on a body that they have decompressed."""
        self._allowance += MAX_EXPANSION * len(data)
        limit = min(self._allowance, MAX_RECORD)
        try:
            if data.startswith(_GZIP):
                data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, limit + 1)
            elif data.startswith(zstandard.FRAME_HEADER):
                data = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(limit + 1)
            elif encoding == "deflate" and not _is_text(data):
                data = _inflate(data, limit)
            elif encoding == "br" and not _is_text(data):
                data = _unbrotli(data, limit)
        except (zlib.error, zstandard.ZstdError):
            raise Unreadable("whose compressed data is damaged") from None
        if len(data) > limit:
            raise ExpandsTooFar(f"its bodies expand past the limit of {MAX_RECORD >> 20} MB")
        self._allowance -= len(data)
        return data


def _is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _inflate(data: bytes, limit: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, limit + 1)
    except zlib.error:  # some servers leave zlib's header out
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, limit + 1)


def _unbrotli(data: bytes, limit: int) -> bytes:
    try:
        brotli = importlib.import_module("brotli")
    except ImportError:
        raise Unreadable("compressed with brotli, which needs `pip install brotli`") from None
    decompressor = brotli.Decompressor()
    expanded = io.BytesIO()
    try:
        for at in range(0, len(data), _BROTLI_READ_BYTES):
            expanded.write(decompressor.process(data[at : at + _BROTLI_READ_BYTES]))
            if expanded.tell() > limit:
                break
    except brotli.error:
        raise Unreadable("whose compressed data is damaged") from None
    return expanded.getvalue()
