"""Texts that this process has in place of recorded ones, and that no re-run could have made the same."""

from __future__ import annotations

import os.path

TEMPORARY_NAMES = "the names of temporary files"
LOAD_DATE = "the date on which the program was loaded"
_MAX_PATHS = 2000
# By a temporary path of this process, the recorded one. They are random, so no run mistakes another's for its own.
temporary_paths: dict[str, str] = {}


def add_temporary_path(made: str, recorded: str) -> None:
    temporary_paths[made] = recorded
    temporary_paths[os.path.basename(made)] = os.path.basename(recorded)
    for oldest in list(temporary_paths)[:-_MAX_PATHS]:
        temporary_paths.pop(oldest, None)


def as_recorded(text: str, aliases: dict[str, str]) -> str:
    for now, recorded in list(aliases.items()):
        text = text.replace(now, recorded)
    return text
