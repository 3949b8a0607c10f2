"""Checking a part of a settings file against its type."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec

from blackbox.trace.errors import UsageError


def validate(value: Any, expected: Any, path: Path, key: str, advice: str, *, strict: bool = True) -> Any:
    """Return `value` as the type `expected`, or raise an error that names the file, the key and what was expected.

    `key` is where the value stands in the file. Without `strict`, a number may be written as text.
    """
    try:
        return msgspec.convert(value, expected, strict=strict)
    except msgspec.ValidationError as error:
        # msgspec ends its message with the place inside the value, as in " - at `$.price.input`".
        problem, _, inner_key = str(error).partition(" - at `$")
        raise UsageError(f"{path}: {key}{inner_key.rstrip('`')} is wrong. {problem}. {advice}") from None
