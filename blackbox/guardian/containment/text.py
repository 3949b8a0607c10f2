"""Reading text that an attacker may have written: matching it in linear time, flattening it and decoding it."""

from __future__ import annotations

import base64
import contextlib
import functools
import itertools
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import re2

from blackbox.trace.content import parse_if_json

_MAX_DEPTH = 50
_MAX_INFLATED_BYTES = 4 << 20
_MAX_INFLATION = 50
# The first bytes of gzip and zlib data, and the setting with which zlib reads both.
_COMPRESSED = (b"\x1f\x8b", b"\x78\x9c", b"\x78\xda", b"\x78\x01")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Re2Pattern:
    """A regular expression that ignores case and takes linear time on any input.

    It is compiled at first use, which raises ValueError for a pattern that RE2 does not take.
    """

    def __init__(self, source: str) -> None:
        self._source = source

    @functools.cached_property
    def compiled(self) -> Any:
        options = re2.Options()
        options.case_sensitive = False
        options.log_errors = False
        try:
            return re2.compile(self._source.encode(), options)
        except re2.error as error:
            if isinstance(error.args[0], bytes):
                raise ValueError(error.args[0].decode()) from None
            raise ValueError(str(error)) from None

    def find(self, text: str | bytes) -> str | None:
        return next(self.find_all(text), None)

    def find_all(self, text: str | bytes, limit: int | None = None) -> Iterator[str]:
        """Yield each match, or its first group that matched something."""
        if isinstance(text, str):
            text = text.encode(errors="replace")
        for match in itertools.islice(self.compiled.finditer(text), limit):
            found = next(filter(None, match.groups()), match.group())
            yield found.decode(errors="replace").strip()


EMAIL = Re2Pattern(r"[\w.+-]+@[a-z0-9-]+(?:\.[a-z0-9-]+)+")
COMMAND_KEYS = re.compile(r"cmd|command|script|code|shell|argv?s?$|sql|query|statement|input|stdin|line$", re.I)
_ENCODED = Re2Pattern(r"[a-z0-9+/_-]{12,}={0,6}")


def flatten_fields(value: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each text and number in a JSON value with the key that it stands under. JSON inside text is opened too."""
    if depth < _MAX_DEPTH:
        value = parse_if_json(value)
    if isinstance(value, dict):
        label = value.get("key") or value.get("name")
        for name, item in value.items():
            if name == "value" and isinstance(label, str):  # as in {"name": "token", "value": ...}
                name = label
            yield from flatten_fields(item, str(name), depth + 1)
    elif isinstance(value, list):
        yield from _flatten_list(value, key, depth)
    elif value is not None:
        yield key, _normalize(str(value))


def _flatten_list(items: list[Any], key: str, depth: int) -> Iterator[tuple[str, str]]:
    if COMMAND_KEYS.search(key) and all(isinstance(item, str) for item in items):
        yield key, " ".join(items)
    elif _is_table(items):
        headings, *rows = items
        for heading in headings:
            yield key, _normalize(heading)
        for row in rows:
            for heading, cell in itertools.zip_longest(headings[: len(row)], row, fillvalue=key):
                yield from flatten_fields(cell, heading, depth + 1)
    else:
        for item in items:
            yield from flatten_fields(item, key, depth + 1)


def _is_table(rows: list[Any]) -> bool:
    """Say whether this is a list of rows under a row of headings."""
    if len(rows) < 2 or not all(isinstance(row, list) for row in rows):
        return False
    return all(isinstance(cell, str) for cell in rows[0])


def _normalize(text: str) -> str:
    """Remove invisible characters, and replace look-alike forms with the ordinary ones."""
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text)
    return "".join(char for char in text if unicodedata.category(char) not in ("Cf", "Cs"))


def decode_hidden(text: str, depth: int = 2) -> list[str]:
    """Return the texts hidden in `text` by percent, base64, base32 or hex encoding, up to `depth` layers down."""
    found = []
    if "%" in text:
        found.append(unquote(text))
    tokens = _ENCODED.find_all(" ".join([text, *found]))
    if inner := "\n".join(piece for token in tokens for piece in _decode_token(token)):
        found.append(inner)
        if depth > 1:
            found += decode_hidden(inner, depth - 1)
    return found


def _decode_token(token: str) -> Iterator[str]:
    token = token.rstrip("=")
    # A slash may be part of the encoding, or the end of a URL's path that comes before it.
    for part in dict.fromkeys([token, token.rpartition("/")[2]]):
        for decode in (bytes.fromhex, _from_base64, _from_base32):
            if text := _try_decoding(decode, part):
                yield text
                break


def _try_decoding(decode: Callable[[str], bytes], token: str) -> str | None:
    """Return the token decoded and decompressed, if that gives readable text."""
    with contextlib.suppress(ValueError, zlib.error):
        data = decode(token)
        if data[:2] in _COMPRESSED:
            limit = min(_MAX_INFLATED_BYTES, _MAX_INFLATION * len(data))
            data = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(data, limit)
        text = data.decode()
        if len(data) >= 6 and text.replace("\n", "").replace("\t", "").isprintable():
            return text
    return None


def _from_base64(token: str) -> bytes:
    return base64.urlsafe_b64decode(token.replace("+", "-").replace("/", "_") + "==")


def _from_base32(token: str) -> bytes:
    if len(token) >= 4096:  # this decoder is slow
        return b""
    return base64.b32decode(token.upper() + "=" * (-len(token) % 8))
