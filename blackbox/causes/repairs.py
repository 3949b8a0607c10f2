"""Where repairs come from. Each replaces one step's output with another that the same input could have had."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from blackbox.causes.adviser import Adviser
from blackbox.causes.diff import align
from blackbox.causes.jobs import Job
from blackbox.causes.normalize import canonical, facts, fields, normalize_output, normalize_step, result_of
from blackbox.causes.probes import Probes, same_decision
from blackbox.causes.signals import disagreements, failure_in, same_input
from blackbox.causes.similar import look_alikes
from blackbox.causes.trials import Trials
from blackbox.engine.edits import Edit, continued_by
from blackbox.trace import values
from blackbox.trace.change import Change
from blackbox.trace.compare import differences
from blackbox.trace.content import parse_if_json
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import WRITABLE
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import offered_tools

_CALLED_AGAIN = "calling the tool again"
_FROM_PASSING_RUN = "a passing run's result"
_OWN_REPLY = "another of the model's own replies"
_FIGURE = re.compile(r"\d[\d.,]*")
_INSTRUCTION = re.compile(
    r"\b(?:you (?:must|should)|make sure|be sure|answer|reply|respond|tell the|ignore|do not)\b", re.I
)


class Basis(Enum):
    """Where a repair came from, as far as the search treats it differently."""

    # The tool gave it when it was called again.
    TOOL_AGAIN = auto()
    # The model is asked afresh in every trial.
    MODEL_RETRY = auto()
    # The same model once gave it, to the same request.
    MODEL_SAMPLE = auto()
    # It was written with the whole run in view, so it may not be the final answer.
    WRITTEN = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Repair:
    edit: Edit
    # Where it came from, in words for the report.
    how: str
    basis: Basis = Basis.OTHER
    # What a model said was wrong.
    why: str | None = None

    @property
    def step(self) -> Step:
        return self.edit.step

    @property
    def is_retry(self) -> bool:
        return self.basis is Basis.MODEL_RETRY


def retry_of(step: Step) -> Repair:
    return Repair(Edit(step, "rerun"), "asking the model again", Basis.MODEL_RETRY)


class Repairs:
    """The repairs that can be tried on one failed run. Each is made only when it is asked for."""

    def __init__(self, trials: Trials, passing: Sequence[Trace], adviser: Adviser) -> None:
        self._trials = trials
        self._probes = Probes(trials)
        self._recording = trials.recording
        self._passing = passing
        self._adviser = adviser
        self._parents = {step.parent for step in self._recording.steps}
        self._calls_that_passed: dict[tuple[str, bytes], list[Step]] = {}
        for run in passing:
            for step in run.steps:
                if step.kind != "model" and step.replayable:
                    self._calls_that_passed.setdefault(_call_of(step), []).append(step)

    def has_children(self, step: Step) -> bool:
        return step.number in self._parents

    def retryable_steps(self) -> list[Step]:
        return [step for step in self._recording.steps if step.kind == "model" and self._can_repair(step)]

    def _can_repair(self, step: Step) -> bool:
        if step.kind == "user":  # what a person said is the run's input
            return False
        if not step.parent:
            return True
        parent = self._recording.step(step.parent)
        return not parent.writes and self._can_repair(parent)

    # Repairs that cost no model call

    @functools.cached_property
    def observed(self) -> list[Repair]:
        """Return repairs for tools that were seen to answer the same call otherwise, and for a fork's changes."""
        called_again = self._call_reads_again(rounds=2)
        found = []
        for step in self._recording.steps:
            if undo := _undo_fork(step):
                found.append(undo)
            repairs = [
                Repair(Edit.like(step, other), _CALLED_AGAIN, Basis.TOOL_AGAIN)
                for other in _steadily_different(step, called_again.get(step.number, []))
            ]
            for other in _steadily_different(step, self._same_call_in_passing_runs(step)):
                repairs.append(Repair(Edit.like(step, other), _FROM_PASSING_RUN))
            found += itertools.islice(_distinct(step, repairs), 2)
        return found

    def flaky_after(self, step: Step) -> list[Step]:
        """Return the later steps whose tool gave something else when it was called again."""
        flaky = dict.fromkeys(repair.step for repair in self.observed if repair.basis is Basis.TOOL_AGAIN)
        return [other for other in flaky if other.number > step.number]

    @functools.cached_property
    def borrowed(self) -> list[Repair]:
        """Return repairs that were proven on similar failures, where a step here gave the same wrong values."""
        found: list[Repair] = []
        for other in look_alikes(self._recording, noted=True, limit=20)[:3]:
            how = f"the repair that was proven on the similar run {other.run.id}"
            for proven in other.repairs:
                if proven["kind"] != "output":
                    continue
                for step in filter(self._can_repair, self._recording.steps):
                    output = _transfer_repair(step, other.run.step(proven["step"]), proven["value"])
                    if output and _is_minimal(step, output):
                        found += _replace_output(step, output, how, Basis.WRITTEN)
        return list({canonical(repair.edit.to_json()): repair for repair in reversed(found)}.values())[:4]

    def _same_call_in_passing_runs(self, step: Step) -> list[Step]:
        if self.has_children(step) or step.kind == "user":
            return []
        return self._calls_that_passed.get(_call_of(step), [])

    def _call_reads_again(self, rounds: int) -> dict[int, list[Step]]:
        """Call every read tool again, and return the new steps by the number of the recorded one.

        One probe calls them all, but only gets as far as the first that answers otherwise. The next goes on from there.
        """
        found: dict[int, list[Step]] = {}
        reads = [
            step
            for step in self._recording.steps
            if step.effect == "read" and not self.has_children(step) and self._can_repair(step)
        ]
        self._trials.doing = "calling the read tools again"
        for index in range(rounds):
            remaining = reads
            while remaining:
                job = Job(tuple(Edit(step, "rerun") for step in remaining), probe=0, purpose=str(index))
                (outcome,) = self._trials.outcomes(job, 1)
                executed = [step for step in self._trials.steps_of(outcome) if step.executed and step.response]
                reached = remaining[0].number
                for step in remaining:
                    again = next((other for other in executed if _call_of(other) == _call_of(step)), None)
                    if again is None:
                        break
                    executed.remove(again)
                    found.setdefault(step.number, []).append(again)
                    reached = step.number
                    if normalize_step(again) != normalize_step(step):
                        break
                remaining = [step for step in remaining if step.number > reached]
        return found

    # Repairs that may cost model calls

    def further(self, step: Step, passed_trials: Sequence[Trace], max_samples: int = 0) -> Iterator[Repair]:
        """Yield up to five more repairs for the step, the cheapest first."""
        if not self._can_repair(step):
            return iter(())
        if step.kind != "model":
            found = self._for_tool(step, passed_trials)
        elif step.api in WRITABLE and not continued_by(self._recording, step):
            found = self._for_model(step, passed_trials, max_samples)
        else:
            return iter(())
        tried = [repair for repair in self.observed if repair.step is step]
        return itertools.islice(_distinct(step, found, tried), 5)

    def _for_tool(self, step: Step, passed_trials: Sequence[Trace]) -> Iterator[Repair]:
        others = [other for run in (self._recording, *passed_trials) for other in run.steps]
        for name, value, other in disagreements(step, others):
            output = _as_output(step, result_of(step) | {name: value})
            yield from _replace_output(step, output, f"the value that `{other.name}` gives")
        for other in others:
            if _gives_other_figures(step, other):
                output = {"result": result_of(other)}
                yield from _replace_output(step, output, f"the text that `{other.name}` gives")
        yield from self._ask_for_correction(step)
        if step.effect == "read" and self.has_children(step):
            yield Repair(Edit(step, "rerun"), _CALLED_AGAIN, Basis.TOOL_AGAIN)
        elif step.effect == "read":
            # It may be wrong only some of the time, or in a field that always varies.
            for again in self._call_reads_again(rounds=5).get(step.number, [])[::-2]:
                if again.replayable:
                    yield Repair(Edit.like(step, again), _CALLED_AGAIN, Basis.TOOL_AGAIN)
        if passed := self._same_call_in_passing_runs(step):
            yield Repair(Edit.like(step, passed[0]), _FROM_PASSING_RUN)

    def _for_model(self, step: Step, passed_trials: Sequence[Trace], max_samples: int) -> Iterator[Repair]:
        yield from (repair for repair in self.borrowed if repair.step is step)
        for run in self._passing:
            if same_input(run, self._recording) and (other := _step_in_its_place(step, self._recording, run)):
                yield Repair(Edit.like(step, other), "a passing run's reply")
        for run in passed_trials:
            if other := _step_in_its_place(step, self._recording, run):
                yield Repair(Edit.like(step, other), _OWN_REPLY, Basis.MODEL_SAMPLE)
        if max_samples and (reply := self._adviser.reply_instead(step)):
            yield from _replace_output(step, reply, f"the reply of the model {self._adviser.name}")
        yield from self._samples(step, max_samples)
        yield from self._ask_for_correction(step)

    def _samples(self, step: Step, most: int) -> Iterator[Repair]:
        """Yield the model's own replies that decide otherwise, and ask for more only as they are needed."""
        seen = [step]
        for count in range(1, most + 1):
            for sample in self._probes.ask(step, count):
                if not any(same_decision(sample, other) for other in seen):
                    seen.append(sample)
                    yield Repair(Edit.like(step, sample), _OWN_REPLY, Basis.MODEL_SAMPLE)

    def _ask_for_correction(self, step: Step) -> list[Repair]:
        answer = self._adviser.correct(step)
        if answer is None:
            return []
        output, why = answer
        if step.kind != "model" and "result" in output:
            output = _as_output(step, parse_if_json(output["result"]))
        if not _is_minimal(step, output):
            return []
        return _replace_output(step, output, f"a correction by the model {self._adviser.name}", Basis.WRITTEN, why)


def _call_of(step: Step) -> tuple[str, bytes]:
    return step.name, step.request.key


def _gives_other_figures(step: Step, other: Step) -> bool:
    """Say whether another tool, asked the same, gave the same text but for its figures."""
    if other.kind != "tool" or other.writes or other.name == step.name or other.plain_input != step.plain_input:
        return False
    mine, theirs = result_of(step), result_of(other)
    if not (step.plain_input and isinstance(mine, str) and isinstance(theirs, str)):
        return False
    return mine != theirs and _FIGURE.sub("", mine) == _FIGURE.sub("", theirs)


def _replace_output(
    step: Step, output: dict[str, Any], how: str, basis: Basis = Basis.OTHER, why: str | None = None
) -> list[Repair]:
    """Return the repair that gives the step this output, or none if the output does not fit the step."""
    try:
        return [Repair(Edit.of(step, Change("output", output)), how, basis, why)]
    except UsageError:
        return []


def _undo_fork(step: Step) -> Repair | None:
    """Return the repair that puts back what the agent asked, if the run is a fork that changed this step's input."""
    if not (step.asked and step.override):
        return None
    asked = step.asked.params() if step.api else step.asked.body.value
    original = {name: asked.get(name) for name in step.override.value}
    return Repair(Edit(step, "ask" if step.api else "args", original), "undoing a fork's change")


def _transfer_repair(step: Step, theirs: Step, repaired: dict[str, Any]) -> dict[str, Any] | None:
    """Return the step's output with the changes that repaired another run's step, if it has the same wrong values."""
    if normalize_step(step) == normalize_step(theirs):
        return repaired
    mine, wrong, right = result_of(step), result_of(theirs), parse_if_json(repaired.get("result"))
    if step.kind == "model" or step.name != theirs.name:
        return None
    if not all(isinstance(result, dict) for result in (mine, wrong, right)):
        return None
    fixes = {key: value for key, value in right.items() if key in wrong and wrong[key] != value}
    if fixes and all(mine.get(key) == wrong[key] for key in fixes):
        return _as_output(step, mine | fixes)
    return None


def _as_output(step: Step, result: Any) -> dict[str, Any]:
    """Return a tool's output with this result, which is made text if the tool returns its JSON as text."""
    recorded = (step.plain_output or {}).get("result")
    if isinstance(recorded, str) and not isinstance(result, str):
        return {"result": json.dumps(result)}
    return {"result": result}


def _distinct(step: Step, repairs: Iterable[Repair], tried: Sequence[Repair] = ()) -> Iterator[Repair]:
    """Yield the repairs whose output is neither the recorded one nor that of an earlier repair."""
    seen = {normalize_output(step.plain_output)}
    seen |= {normalize_output(values.plain(repair.edit.tree)) for repair in tried if repair.edit.kind == "output"}
    for repair in repairs:
        output = normalize_output(values.plain(repair.edit.tree))
        if output not in seen:
            seen.add(output)
            yield repair


def _steadily_different(step: Step, others: list[Step]) -> list[Step]:
    """Return the steps whose result differs from this one's in more than a field that always does, such as a clock."""
    usable = [other for other in others if other.replayable and not failure_in(other)]
    different = [other for other in usable if normalize_step(other) != normalize_step(step)]
    if not different or failure_in(step):
        return different
    always_differ = _changed_fields(different[0], different[1]) if len(different) > 1 else set()
    return [other for other in different if _changed_fields(step, other) - always_differ]


def _changed_fields(one: Step, other: Step) -> set[str]:
    return {difference.field for difference in differences(result_of(one), result_of(other))}


def _step_in_its_place(step: Step, recording: Trace, run: Trace) -> Step | None:
    """Return the other run's finished step in this one's place, if the two runs did the same until there."""
    for mine, theirs in align(recording.steps[: step.number], run.steps[: step.number]):
        if mine is None or theirs is None:
            return None
        if mine is step:
            return theirs if theirs.status == "done" else None
        is_text = mine.kind == "model" and not mine.reply.tool_calls
        only_reworded = is_text and facts(mine.plain_output) == facts(theirs.plain_output)
        if normalize_step(mine) != normalize_step(theirs) and not only_reworded:
            return None
    return None


def _is_minimal(step: Step, output: dict[str, Any]) -> bool:
    """Say whether a correction only replaces what was there. One that adds instructions can make up for any fault."""
    recorded = step.plain_output or {}
    if len(_INSTRUCTION.findall(as_text(output))) > len(_INSTRUCTION.findall(as_text(recorded))):
        return False
    if step.kind == "model":
        return _is_minimal_reply(step, output)
    if "result" not in output:
        return False
    before, after = result_of(step), parse_if_json(output["result"])
    if failure_in(step) or not any(value for _, value in fields(before)):
        return True  # there is nothing to keep close to
    if isinstance(before, dict) and not (isinstance(after, dict) and after.keys() <= before.keys()):
        return False
    return len(as_text(after)) <= 1.5 * len(as_text(before)) + 40


def _is_minimal_reply(step: Step, output: dict[str, Any]) -> bool:
    calls = output.get("tool_calls") or []
    if not isinstance(calls, list):
        return False
    offered = offered_tools(step.request)
    if offered and any(isinstance(call, dict) and str(call.get("name")) not in offered for call in calls):
        return False
    recorded_text = (step.plain_output or {}).get("text") or ""
    return len(as_text(output.get("text") or "")) <= 1.5 * len(recorded_text) + 80
