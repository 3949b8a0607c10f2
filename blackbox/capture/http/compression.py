"""Making a compressed body again, byte for byte, for a client that hands it to the agent as it came.

The compressed bytes are never stored, since no secret could be taken out of them. What is stored is a recipe: the
header, and the setting with which zlib gives the same bytes.
"""

from __future__ import annotations

import struct
import zlib
from typing import Any

Recipe = dict[str, Any]
# The usual ones come first.
_LEVELS = (6, 9, 1, 5, 4, 2, 3, 7, 8, 0)
_MEMORY_LEVELS = (8, 9)
_GZIP_HEAD, _ZLIB_HEAD, _HAS_FILE_NAME = 10, 2, 8
_PIECE = 1 << 16


def find_recipe(encoding: str, raw: bytes, body: bytes) -> Recipe | None:
    """Return how to make `raw` out of `body`, or None if another compressor made it."""
    if encoding not in ("gzip", "deflate"):
        return None
    end = _GZIP_HEAD if encoding == "gzip" else _ZLIB_HEAD
    if encoding == "gzip" and len(raw) > end and raw[3] & _HAS_FILE_NAME:
        end = raw.find(b"\0", end) + 1
    for memory in _MEMORY_LEVELS:
        for level in _LEVELS:
            recipe = {"head": raw[:end].decode("latin-1"), "level": level, "memory": memory}
            if _gives(recipe, body, raw[end:], _trailer(encoding, body)):
                return recipe
    return None


def _gives(recipe: Recipe, body: bytes, wanted: bytes, trailer: bytes) -> bool:
    compressor, position = _compressor(recipe), 0
    for start in range(0, len(body), _PIECE):
        made = compressor.compress(body[start : start + _PIECE])
        if not wanted.startswith(made, position):
            return False
        position += len(made)
    return bool(wanted[position:] == compressor.flush() + trailer)


def compress(encoding: str, recipe: Recipe, body: bytes) -> bytes:
    compressor = _compressor(recipe)
    pieces = [compressor.compress(body[start : start + _PIECE]) for start in range(0, len(body), _PIECE)]
    return b"".join([recipe["head"].encode("latin-1"), *pieces, compressor.flush(), _trailer(encoding, body)])


def _compressor(recipe: Recipe) -> Any:
    return zlib.compressobj(recipe["level"], wbits=-zlib.MAX_WBITS, memLevel=recipe["memory"])


def _trailer(encoding: str, body: bytes) -> bytes:
    if encoding == "gzip":
        return struct.pack("<II", zlib.crc32(body), len(body) & 0xFFFFFFFF)
    return struct.pack(">I", zlib.adler32(body))
