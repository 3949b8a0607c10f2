"""The process's environment variables, which every run looks through. They are decoded again only after a change."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

from blackbox.store import secrets


class Environment:
    """The variables as they stood at one moment. It is shared: never edit it."""

    def __init__(self) -> None:
        self._raw = dict(_raw_variables())
        self.variables = os.environ.copy()

    @property
    def is_current(self) -> bool:
        return bool(self._raw == _raw_variables())

    @cached_property
    def secret_names(self) -> list[str]:
        return sorted(secrets.in_environment(self.variables))


def _raw_variables() -> Any:
    return getattr(os.environ, "_data", os.environ)


_latest: Environment | None = None


def current_environment() -> Environment:
    """Return the environment as it is now, which is the same object for as long as nothing in it changes."""
    global _latest
    if _latest is None or not _latest.is_current:
        _latest = Environment()
    return _latest
