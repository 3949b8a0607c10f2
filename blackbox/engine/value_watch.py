"""A value that did not arrive whole, described by its words so that it can be known in any form."""

from __future__ import annotations

from msgspec import Struct


class ValueWatch(Struct, frozen=True):
    # The step that it arrived at, or None for the run's output.
    step: int | None
    # The words that did not arrive, those that did, and those that arrived in place of others. Each is sorted.
    lost: tuple[str, ...]
    kept: tuple[str, ...]
    added: tuple[str, ...]
    # The step that gave it, or 0. Code that ran earlier can have its words only by chance.
    given_at: int = 0
