"""Texts that this process has in place of recorded ones, and that no re-run could have made the same."""

from __future__ import annotations

import os.path
import re

TEMPORARY_NAMES = "the names of temporary files"
LOAD_DATE = "the date on which the program was loaded"
DRAWN_ON_IMPORT = "random text that was drawn on import"
_MAX_PATHS = 2000
_MAX_DRAWS = 200
# A shorter piece of a draw could be in a request by accident.
_LEAST_OF_A_DRAW = 6
_HEX, _TOKEN = re.compile(r"[0-9a-f-]+"), re.compile(r"[\w+/-]+")
# The ids, tokens and temporary names that the program drew while it was imported for a re-run.
drawn_on_import: list[str] = []
# By a temporary path of this process, the recorded one. They are random, so no run mistakes another's for its own.
temporary_paths: dict[str, str] = {}


def add_temporary_path(made: str, recorded: str) -> None:
    temporary_paths[made] = recorded
    temporary_paths[os.path.basename(made)] = os.path.basename(recorded)
    for oldest in list(temporary_paths)[:-_MAX_PATHS]:
        temporary_paths.pop(oldest, None)


def add_drawn_on_import(*spellings: str) -> None:
    drawn_on_import.extend(text for text in spellings if len(text) >= _LEAST_OF_A_DRAW)
    del drawn_on_import[:-_MAX_DRAWS]


def find_drawn(old: str, new: str, known: dict[str, str]) -> None:
    """Add to `known` what the recorded text has in each place where the new one has a draw, or the start of one.

    Nothing observed those draws when they were recorded. But a random text of the same length and kind, in the same
    place of a request that is otherwise the same, can only be the same draw.
    """
    while drawn_on_import and len(old) == len(new) and old != (renamed := as_recorded(new, known)):
        differs_at = len(os.path.commonprefix([old, renamed]))
        for draw in drawn_on_import:
            start = new.rfind(draw[:_LEAST_OF_A_DRAW], 0, differs_at + _LEAST_OF_A_DRAW)
            piece = os.path.commonprefix([draw, new[start:]]) if start >= 0 else ""
            recorded = old[start : start + len(piece)]
            kind = _HEX if _HEX.fullmatch(draw) else _TOKEN
            if start + len(piece) > differs_at and piece not in known and kind.fullmatch(recorded):
                known[piece] = recorded
                break
        else:
            return


def as_recorded(text: str, aliases: dict[str, str]) -> str:
    for now, recorded in list(aliases.items()):
        text = text.replace(now, recorded)
    return text
