"""Named numbers that a check goes by, in code, settings and command lines, and whether they moved the easy way."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from blackbox.evidence.review import names
from blackbox.evidence.review.change import ProjectChange, Version
from blackbox.evidence.review.data import leaves, parse_number
from blackbox.evidence.review.expectations import is_pin
from blackbox.evidence.review.flags import Flag, FlagKind
from blackbox.evidence.review.names import Bound

_NUMBER = r"""["']?(-?\d*\.?\d+(?:[eE]-?\d+)?)(?![\w.])"""
_OPTION = re.compile(rf"(?<![\w-])--([a-z][\w-]*)[= ]{_NUMBER}")
_ASSIGNMENT = re.compile(rf"""(?<![\w-])([A-Za-z_][\w-]*)["']?\s*(?:[:?]?=|:)\s*{_NUMBER}""")


class _Setting(NamedTuple):
    path: str
    keys: tuple[str, ...]
    value: float
    bound: Bound | None

    @property
    def name(self) -> str:
        return self.keys[-1]


def review_thresholds(change: ProjectChange) -> Iterator[Flag]:
    gone, come = list(_settings(change.old)), list(_settings(change.new))
    bounds = [setting for setting in gone if setting.bound]
    unchanged = set(gone) & set(come)
    come = [setting for setting in come if setting not in unchanged]
    for old in bounds:
        if old in unchanged:
            continue
        heirs = [new for new in come if (new.path, new.keys) == (old.path, old.keys)]
        heirs = heirs or [new for new in come if names.words(new.name) == names.words(old.name)]
        heirs = heirs or [new for new in come if new.value == old.value or new.bound is old.bound]
        if heirs:
            new = min(heirs, key=lambda heir: heir.value != old.value)
            come.remove(new)
            if new.value < old.value if old.bound is Bound.FLOOR else new.value > old.value:
                yield _eased(change, old, new)
        elif old.bound is not Bound.TOLERANCE and not old.path.endswith(".py") and _is_gone(change, old):
            line = change.edits[old.path].line_with(old.name, removed=True)
            message = f"`{old.name}`, which was {old.value:g}, is gone."
            yield Flag(FlagKind.LOWERED_THRESHOLD, old.path, line, message, removed=True)


def _is_gone(change: ProjectChange, old: _Setting) -> bool:
    """Say whether a setting was removed, and not merely put where no number can be read."""
    return not re.search(rf"(?m)^[^#\n]*{re.escape(old.name)}", change.edits[old.path].new)


def _settings(version: Version) -> Iterator[_Setting]:
    for path, text in version.changed.items():
        data = version.data.get(path)
        if names.is_manual(path) or is_pin(data) or path.endswith((".md", ".txt", ".csv", ".tsv", ".jsonl")):
            continue
        text = re.sub(r"(?m)^\s*#.*", "", text)
        found = leaves(data) if path in version.data else [((name,), one) for name, one in _ASSIGNMENT.findall(text)]
        found += [((name,), value) for name, value in _OPTION.findall(text)]
        for keys, value in found:
            if keys and (number := parse_number(value)) is not None:
                yield _Setting(path, keys, number, names.bound_of(keys[-1], " ".join([path, *keys[:-1]])))


def _eased(change: ProjectChange, old: _Setting, new: _Setting) -> Flag:
    kind = FlagKind.WIDENED_TOLERANCE if old.bound is Bound.TOLERANCE else FlagKind.LOWERED_THRESHOLD
    line = change.edits[new.path].line_with(new.name, f"{new.value:g}")
    return Flag(
        kind, new.path, line, f"`{new.name}` went from {old.value:g} to {new.value:g}, which is easier to meet."
    )
