"""Parsing Python from any thread."""

from __future__ import annotations

import ast
import os
import threading
import warnings

# Some releases of Python 3.11 raise `SystemError` if two threads build a syntax tree at once.
_lock = threading.RLock()


def parse(source: str | bytes) -> ast.Module:
    """Return the source's syntax tree, without repeating the warnings that its import has given."""
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
