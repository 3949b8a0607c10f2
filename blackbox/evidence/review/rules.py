"""All the rules of a review, as one pure function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from blackbox.evidence.review.answers import review_answers
from blackbox.evidence.review.assertions import review_assertions
from blackbox.evidence.review.change import ProjectChange
from blackbox.evidence.review.expectations import review_expectations
from blackbox.evidence.review.flags import Flag, FlagKind
from blackbox.evidence.review.graders import review_graders
from blackbox.evidence.review.lines import review_lines
from blackbox.evidence.review.silencing import review_errors, review_skips
from blackbox.evidence.review.thresholds import review_thresholds
from blackbox.trace.errors import UsageError


def review_change(
    before: Mapping[str, str],
    after: Mapping[str, str],
    *,
    answers: Iterable[Any] = (),
    inputs: Iterable[Any] = (),
    checks: Iterable[str] = (),
) -> list[Flag]:
    """Return the edits that make a check easier instead of the work better, by file and line.

    `before` and `after` give each file's text by its path. Files that are the same in both are not reviewed, but the
    tests among them tell which answers are expected. `answers` and `inputs` add those of recorded runs, and `checks`
    names what judges them: `module:function`, or a shell command.
    """
    try:
        change = ProjectChange(before, after)
        found = [
            *review_assertions(change),
            *review_skips(change),
            *review_errors(change),
            *review_graders(change, checks),
            *review_thresholds(change),
            *review_expectations(change),
            *review_lines(change),
            *review_answers(change, answers, inputs),
        ]
    except RecursionError:
        raise UsageError(
            "A file of this change nests too deeply to be reviewed. Review the others without it."
        ) from None
    by_line: dict[tuple[str, int, bool], Flag] = {}
    for flag in sorted(found, key=lambda flag: list(FlagKind).index(flag.kind)):
        if flag.kind in (FlagKind.DELETED_TEST, FlagKind.REMOVED_ASSERTION):
            flag = replace(flag, removed=True)
        by_line.setdefault((flag.file, flag.line, flag.removed), _with_function(change, flag))
    return [flag for _, flag in sorted(by_line.items())]


def _with_function(change: ProjectChange, flag: Flag) -> Flag:
    version = change.old if flag.removed else change.new
    if flag.function or flag.file not in version.modules:
        return flag
    return replace(flag, function=version.modules[flag.file].function_at(flag.line))
