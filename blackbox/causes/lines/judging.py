"""What judges a run. Every model is kept from seeing it, and a patch from making it easier."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.causes.lines.lead import run_inputs
from blackbox.evidence.review.flags import Flag
from blackbox.evidence.review.rules import review_change
from blackbox.runner.prepare import PreparedRerun
from blackbox.source.lookup.modules import is_test_file
from blackbox.source.patch import SourcePatch
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.copies import words_of
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

_ANSWER_KEY = re.compile(r"(?:expected|gold|ideal)\w*|(?:correct_|reference_)?answers?|ground_?truth|solution", re.I)


@dataclass(frozen=True)
class Judging:
    # Each is `module:function`, or a shell command.
    checks: list[str]
    answers: list[Any]

    @classmethod
    def of_run(cls, run: Trace) -> Judging:
        """Return what the run was recorded with, and what it has been marked with since."""
        origin = run.header("origin") or {}
        checks = [origin.get("check"), (origin.get("command") or {}).get("check")]
        return cls([check for check in checks if isinstance(check, str)], expected_answers(run))

    @classmethod
    def of(cls, prepared: PreparedRerun) -> Judging:
        """Return what judges the run, and what the user has given for its re-runs."""
        given = prepared.spec.criteria
        checks = [*cls.of_run(prepared.recording).checks, *filter(None, [prepared.spec.check_text])]
        if name := getattr(getattr(given.check, "func", given.check), "__name__", None):
            checks.append(f"{given.check.__module__}:{name}")
        return cls(checks, expected_answers(prepared.recording, given.to_json()))

    @property
    def functions(self) -> set[str]:
        """Return the names under which the checks that are functions are defined, or that of their class."""
        references = (re.fullmatch(r"[\w./-]+:(\w+)[\w.]*", check) for check in self.checks)
        return {reference[1] for reference in references if reference}


def expected_answers(run: Trace, given: dict[str, Any] | None = None) -> list[Any]:
    """Return what the run's output should be or contain, by the `given` criteria and by the run's own."""
    marks = [mark.get("criteria") for mark in run.marks]
    stated = filter(None, [given, run.header("criteria"), *marks])
    return [values.plain(one[key]) for one in stated for key in ("expected", "typed", "contains") if key in one]


def without_answers(value: Any, answers: list[Any]) -> Any:
    """Return an input without the fields that hold its answer, as a row of a test set does."""
    if isinstance(value, list):
        return [without_answers(item, answers) for item in value]
    if not isinstance(value, dict) or value.keys() >= {"role", "content"}:
        return value
    return {
        key: without_answers(item, answers)
        for key, item in value.items()
        if not (_ANSWER_KEY.fullmatch(str(key)) or is_answer(item, answers))
    }


def is_answer(value: Any, answers: list[Any]) -> bool:
    words = words_of(value)
    return bool(words) and any(words == words_of(answer) for answer in answers)


def review_patch(patch: SourcePatch, prepared: PreparedRerun, passed: Trace | None = None) -> list[Flag]:
    """Return the patch's edits that make a check easier. The output of a trial that `passed` is an answer too."""
    recording, judging = prepared.recording, Judging.of(prepared)
    paths = {*patch.files, *(recording.source.paths if recording.source else ())}
    before, after = (
        {path: text for path in paths if (text := tree.text(path)) is not None}
        for tree in (prepared.source, prepared.source.patched(patch))
    )
    answers = [*judging.answers, *([passed.plain_output] if passed else [])]
    return review_change(before, after, answers=answers, inputs=run_inputs(recording), checks=judging.checks)


def objection_to(patch: SourcePatch, prepared: PreparedRerun, passed: Trace | None = None) -> str | None:
    """Return why a patch is not to be offered: it edits a test, or makes a check easier."""
    objection = next(_objections(patch, prepared, passed), None)
    return objection and str(Redactor(prepared.project.dotenv).redact(objection))


def _objections(patch: SourcePatch, prepared: PreparedRerun, passed: Trace | None) -> Iterator[str]:
    # An agent may well be written in a test's file. Then the review tells the agent from the test.
    of_agent = {site.file for step in prepared.recording.steps for site in (step.called_at, step.defined_at) if site}
    yield from (f"{path} is a test" for path in patch.files if is_test_file(path) and path not in of_agent)
    try:
        flags = review_patch(patch, prepared, passed)
    except UsageError as error:
        yield str(error)
    else:
        yield from (str(flag).rstrip(".") for flag in flags)
