"""Finding and reading the files that people write."""

from __future__ import annotations

import functools
import io
import json
import os
from pathlib import Path

from blackbox.trace.errors import UsageError


def find_nearest(name: str, start: Path | None = None) -> Path | None:
    """Return the file or folder of this name in `start`, or else in the closest folder above it."""
    for path in _places_for(name, str(start or os.getcwd())):
        if os.access(path, os.F_OK):  # unlike `exists`, this raises nothing for the many that are not there
            return _as_path(path)
    return None


# Every run looks for the same few files, and making a `Path` takes longer than asking the system.
_as_path = functools.lru_cache(maxsize=64)(Path)


@functools.lru_cache(maxsize=64)
def _places_for(name: str, start: str) -> list[str]:
    return [str(folder / name) for folder in (Path(start), *Path(start).parents)]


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
        with open(path, "rb", buffering=0) as file:
            return decode_text(file.read(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def dotenv(start: Path | None = None) -> dict[str, str]:
    """Return the variables of the nearest `.env`, without touching the environment."""
    path = find_nearest(".env", start)
    if path is None or not path.is_file():
        return {}
    text = read_text(path)
    # A value with `${NAME}` in it changes with the environment.
    return dict(_parse_dotenv(text, tuple(os.environ.items()) if "${" in text else ()))


@functools.lru_cache(maxsize=8)
def _parse_dotenv(text: str, environment: tuple[tuple[str, str], ...]) -> dict[str, str]:
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value}
