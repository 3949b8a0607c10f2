"""Telling quickly whether plain data is exactly what it was."""

from __future__ import annotations

import io
import pickle
from typing import Any, NoReturn


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> NoReturn:
        """Refuse the value. Pickle asks here about all but the built-in types, and before it runs any of their code."""
        raise pickle.PicklingError


def exact_form(value: Any) -> bytes | None:
    """Return bytes that are equal only for equal data, or None if the value holds anything but built-in data.

    They tell apart what `==` does not: the order of keys, and `1` from `True` and `1.0`.
    """
    form = io.BytesIO()
    try:
        _PlainPickler(form, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, RuntimeError):  # the latter if it is too deep, or another thread changes it
        return None
    return form.getvalue()


def from_exact_form(form: bytes) -> Any:
    """Return a new copy of the value that `exact_form` was given in this process."""
    return pickle.loads(form)
