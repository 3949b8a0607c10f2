"""Asking one model step again. That costs one call, where a trial costs the rest of the run."""

from __future__ import annotations

import re
from typing import Any

from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.normalize import canonical, facts, fields
from blackbox.causes.trials import Trials
from blackbox.engine.edits import Edit
from blackbox.trace.content import parse_if_json
from blackbox.trace.step import Step

# A text of up to this many words is a label or a bare answer, in which every word counts.
_LABEL_WORDS = 5
# Two texts without a number or an identifier are about the same thing if they share this much of the shorter one.
_SHARED_WORDS = 0.4
_WORD = re.compile(r"-?\d+(?:[.,]\d+)*|\w+")
_LIST_MARKER = re.compile(r"^\s*\d+[.)]\s", re.M)
_DENIAL = re.compile(r"\b(?:no|not|never|cannot|unable|sorry|unfortunately)\b|n['\u2019]t\b", re.I)


class Probes:
    """The probes of one diagnosis. They are remembered, so asking for the same ones again is free."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    def ask(self, step: Step, count: int, **job_fields: Any) -> list[Step]:
        """Ask the step's model `count` times, and return the fresh steps. One that got no reply is left out."""
        fresh = (self._reply_in(outcome) for outcome in self.outcomes(step, count, **job_fields))
        return [other for other in fresh if other]

    def outcomes(self, step: Step, count: int, **job_fields: Any) -> list[Outcome]:
        """Return what came of the probes. Raises `TrialsStopped` if the provider refuses even the recorded requests."""
        outcomes = self._trials.outcomes(_probe_of(step, **job_fields), count)
        if not job_fields and any(outcome.refused for outcome in outcomes):
            first = next(step for step in self._trials.recording.steps if step.kind == "model")
            one, other = self._trials.outcomes(_probe_of(first), 2)
            if one.refused and other.refused:
                self._trials.stop_for_refusal(one.refused)
        return outcomes

    def _reply_in(self, outcome: Outcome) -> Step | None:
        steps = self._trials.steps_of(outcome)
        return next((step for step in steps if step.kind == "model" and step.executed and step.status == "done"), None)


def _probe_of(step: Step, **job_fields: Any) -> Job:
    return Job((Edit(step, "rerun"),), probe=1, **job_fields)


def same_decision(a: Step, b: Step) -> bool:
    """Say whether two replies make the same tool calls, or else say the same thing, in whatever words."""
    if a.error or b.error:
        return bool(a.error and b.error)
    if a.reply.tool_calls or b.reply.tool_calls:
        return _calls_of(a) == _calls_of(b)
    if not (a.reply.text or b.reply.text):
        return a.plain_output == b.plain_output
    first, second = dict(fields(parse_if_json(a.reply.text))), dict(fields(parse_if_json(b.reply.text)))
    return first.keys() == second.keys() and all(_same_value(first[path], second[path]) for path in first)


def _calls_of(step: Step) -> list[str]:
    return sorted(canonical([call.name, call.arguments]) for call in step.reply.tool_calls)


def _same_value(a: Any, b: Any) -> bool:
    if not (isinstance(a, str) and isinstance(b, str)):
        return bool(a == b)
    a, b = _LIST_MARKER.sub("", a), _LIST_MARKER.sub("", b)
    words_a, words_b = _WORD.findall(a.casefold()), _WORD.findall(b.casefold())
    if words_a == words_b:
        return True
    if max(len(words_a), len(words_b)) <= _LABEL_WORDS:
        return False
    if facts(a) != facts(b) or bool(_DENIAL.search(a)) != bool(_DENIAL.search(b)):
        return False
    if facts(a):
        return True
    shorter = min(len(set(words_a)), len(set(words_b)))
    return shorter > 0 and len(set(words_a) & set(words_b)) >= _SHARED_WORDS * shorter
