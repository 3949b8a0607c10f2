"""What a row of the table is: a group of patches, and the occasion on which it goes in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from blackbox.capture.hooks import Hook
from blackbox.capture.patching import Patch


class When(StrEnum):
    """What makes a group of patches go in."""

    RUN = "any run"
    INSTRUMENTED = "instrumented runs"
    HTTP = "instrumented runs and re-runs"
    RERUN = "re-runs"
    CONFINED = "a confined process"
    NO_OVERLAY = "re-runs with no overlay"
    PROGRAM = "recorded commands"
    RERUN_PROGRAM = "re-runs of commands"


@dataclass(frozen=True)
class Library:
    """Somebody else's package. Its patches wait until the program has imported it."""

    distribution: str
    module: str
    # An attribute that tells the module from a user's own of the same name.
    telltale: str | None = None


@dataclass(frozen=True)
class PatchGroup:
    """Patches that only work together: all go in, or none."""

    name: str
    when: When
    patches: list[Patch]
    library: Library | None = None
    # Returns the name of the framework's agent that is running.
    running_agent: Callable[[], str | None] | None = None
    after: Callable[[], None] | None = None
    # The user's modules may have imported the library's functions by name already.
    rebinds: bool = False


def each(owner: str, names: str, hook: Hook, **options: Any) -> list[Patch]:
    return [Patch(owner + name, hook, **options) for name in names.split()]
