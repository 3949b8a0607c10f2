"""Finding and reading the files that people write."""

from __future__ import annotations

import codecs
import io
import os
from pathlib import Path

from blackbox.trace.errors import UsageError


def nearest(name: str, start: Path | None = None) -> Path | None:
    start = start or Path.cwd()
    return next((folder / name for folder in (start, *start.parents) if os.path.exists(folder / name)), None)


def decode(data: bytes, source: str) -> str:
    """Text as editors and shells save it: UTF-8 or UTF-16, with or without a byte-order mark, any line ending."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"{source} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def dotenv(start: Path | None = None) -> dict[str, str]:
    """The nearest `.env`, without touching the environment."""
    path = nearest(".env", start)
    if path is None or not path.is_file():
        return {}
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=io.StringIO(read_text(path))).items() if value}
