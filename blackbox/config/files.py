"""Finding and reading the files that people write."""

from __future__ import annotations

import io
import json
import os
from pathlib import Path

from blackbox.trace.errors import UsageError


def find_nearest(name: str, start: Path | None = None) -> Path | None:
    """Return the file or folder of this name in `start`, or else in the closest folder above it."""
    start = start or Path.cwd()
    for folder in (start, *start.parents):
        if os.path.exists(folder / name):
            return folder / name
    return None


def decode_text(data: bytes, name: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and end every line with a line feed.

    `name` is what an error calls the data.
    """
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def dotenv(start: Path | None = None) -> dict[str, str]:
    """Return the variables of the nearest `.env`, without touching the environment."""
    path = find_nearest(".env", start)
    if path is None or not path.is_file():
        return {}
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=io.StringIO(read_text(path))).items() if value}
