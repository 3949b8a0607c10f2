"""Turning a proof into the causes that a diagnosis reports, each with its path to the wrong answer."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from blackbox.causes.cause import Cause, CauseKind
from blackbox.causes.diff import align, aligned_with
from blackbox.causes.jobs import Job
from blackbox.causes.leads import Candidate
from blackbox.causes.lines.lead import Lead
from blackbox.causes.normalize import normalize_step
from blackbox.causes.probes import same_decision
from blackbox.causes.proof import Proof
from blackbox.causes.ranking import Suspect
from blackbox.causes.repairs import Repair
from blackbox.causes.signals import same_input
from blackbox.causes.trials import Trials, TrialsStopped
from blackbox.engine.edits import Edit
from blackbox.trace import values
from blackbox.trace.compare import differences
from blackbox.trace.content import parse_if_json
from blackbox.trace.run import Trace
from blackbox.trace.source import Site
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature

_MAX_DIFFERENCES = 20
_MAX_PATH = 8
_TRIALS_COMPARED = 5
_WIDTH = 200


def describe_lead(trials: Trials, lead: Lead, proof: Proof) -> list[Cause]:
    """Return a cause for each line of a proven lead, or one with no line."""
    recording = trials.recording
    passed = [run for run in map(trials.load, proof.repaired.runs) if run.passed][:_TRIALS_COMPARED]
    start = lead.change["step"]
    # Trials differ by chance too, so the step is the one at which most of them go another way.
    departures = [_first_departure(recording, run, start) for run in passed]
    step = lead.step or recording.step(min(statistics.multimode(departures)))
    typical = passed[departures.index(statistics.mode(departures))]
    again = aligned_with(step, recording.steps, typical.steps)
    sites: Sequence[Site | None] = lead.locate()
    return [
        Cause(
            step=step.number,
            name=step.name,
            kind=(lead.classify(typical) if lead.classify else lead.kind).value,
            evidence=[lead.evidence],
            how=lead.how,
            repair=lead.change["value"],
            diff=_differences(step.plain_output, again.plain_output) if again else [],
            reached=_steps_reached_by(step, recording),
            source=site,
            text=lead.text,
            path=_path(recording, typical, step),
        )
        for site in sites or [None]
    ]


def describe_repairs(
    trials: Trials, repairs: Candidate, proof: Proof, suspects: Sequence[Suspect], passing: Sequence[Trace]
) -> list[Cause]:
    """Return a cause for each repaired step."""
    recording = trials.recording
    passed = next(run for run in map(trials.load, proof.repaired.runs) if run.passed)
    causes = []
    for repair in repairs:
        step, kind = repair.step, _kind_of_repair(repair, proof)
        new = values.plain(repair.edit.tree)
        if kind is CauseKind.BAD_INPUT:
            old = {name: step.plain_input.get(name) for name in new}
            alone = None
        else:
            old = step.plain_output or {}
            if not new:  # the step was made again, so the repair is what it gave then
                again = aligned_with(step, recording.steps, passed.steps)
                new = again and again.plain_output
            alone = _fault_alone(trials, step, passed, proof, passing)
        signs = next(suspect.signs for suspect in suspects if suspect.step == step.number)
        cause = Cause(
            step=step.number,
            name=step.name,
            kind=kind.value,
            evidence=[repair.why, *signs] if repair.why else list(signs),
            how=repair.how,
            repair=new,
            diff=_differences(old, new),
            reached=_steps_reached_by(step, recording),
            alone=alone,
            path=_path(recording, passed, step),
        )
        causes.append(cause)
    return causes


def _kind_of_repair(repair: Repair, proof: Proof) -> CauseKind:
    if repair.edit.kind not in ("output", "rerun"):
        return CauseKind.BAD_INPUT
    if repair.step.kind != "model":
        return CauseKind.BAD_TOOL_RESULT
    if repair.is_retry and proof.repaired.passed >= 0.5 * proof.repaired.trials:
        return CauseKind.BAD_LUCK
    return CauseKind.USUAL_MISTAKE


def _differences(old: dict[str, Any] | None, new: dict[str, Any] | None) -> list[dict[str, Any]]:
    found = differences(_with_json_parsed(old or {}), _with_json_parsed(new or {}))
    return [difference.to_json() for difference in found][:_MAX_DIFFERENCES]


def _steps_that_differ(recording: Trace, repaired: Trace, start: int) -> Iterator[tuple[Step, Step | None]]:
    for old, new in align(recording.steps[start - 1 :], repaired.steps[start - 1 :]):
        if old is None:
            continue
        if new is None or old.kind != new.kind:
            yield old, None
        elif not (same_decision(old, new) if old.kind == "model" else normalize_step(old) == normalize_step(new)):
            yield old, new


def _first_departure(recording: Trace, repaired: Trace, start: int) -> int:
    return next((old.number for old, _ in _steps_that_differ(recording, repaired, start)), len(recording.steps))


def _path(recording: Trace, repaired: Trace, first: Step) -> list[dict[str, Any]]:
    """Return the steps from the first on that a repaired trial made otherwise, and then the two outputs."""
    path: list[dict[str, Any]] = [
        {"step": old.number, "name": old.name, "recorded": _gist(old), "repaired": new and _gist(new)}
        for old, new in _steps_that_differ(recording, repaired, first.number)
    ]
    outputs = [brief(run.error or run.plain_output, _WIDTH) for run in (recording, repaired)]
    if path and path[-1]["recorded"] == outputs[0]:
        path.pop()
    return [*path[:_MAX_PATH], {"step": None, "name": "output", "recorded": outputs[0], "repaired": outputs[1]}]


def _gist(step: Step) -> str:
    if step.kind == "model":
        calls = ", ".join(signature(call.name, call.arguments) for call in step.reply.tool_calls)
        return brief(step.error or calls or step.reply.text, _WIDTH)
    call = signature(step.name, step.plain_input) if step.kind == "tool" else step.name
    result = step.error or (step.plain_output or {}).get("result", step.status)
    return f"{brief(call, _WIDTH // 2)} → {brief(result, _WIDTH // 2)}"


def _fault_alone(
    trials: Trials, step: Step, repaired: Trace, proof: Proof, passing: Sequence[Trace]
) -> dict[str, Any] | None:
    """Put the fault into a run that passed, and count how often that run then fails."""
    if not step.response:
        return None
    if len(proof.steps) == 1:  # a repaired trial with its one fault put back is a trial of the control
        judged = proof.control.trials - proof.control.unjudged
        return {"run": repaired.id, "failed": judged - proof.control.passed, "trials": judged}
    trials.doing = "putting the fault into a passing run"
    own_runs = [run for run in passing if same_input(run, trials.recording)]
    for run in [*own_runs, repaired]:
        counterpart = aligned_with(step, trials.recording.steps, run.steps)
        if counterpart is None or not _same_call_with_other_output(step, counterpart):
            continue
        with contextlib.suppress(TrialsStopped):
            (outcome,) = trials.outcomes(Job((Edit.like(counterpart, step),), recording=run), 1)
            if outcome.passed is not None:
                return {"run": run.id, "failed": int(not outcome.passed), "trials": 1}
    return None


def _with_json_parsed(output: dict[str, Any]) -> dict[str, Any]:
    return {key: parse_if_json(value) for key, value in output.items()}


def _same_call_with_other_output(step: Step, other: Step) -> bool:
    if step.kind != "model" and other.request.key != step.request.key:
        return False
    return normalize_step(other) != normalize_step(step)


def _steps_reached_by(source: Step, trace: Trace) -> list[int]:
    """Return the numbers of the later steps that used the step's output, directly or through others."""
    reached = {source.number}
    for step in trace.steps[source.number :]:
        if reached.intersection(step.uses):
            reached.add(step.number)
    for number in sorted(reached):  # what a tool returns comes of what happened inside it
        parent = trace.step(number).parent
        if parent and parent not in reached:
            reached |= {parent, *_steps_reached_by(trace.step(parent), trace)}
    return sorted(number for number in reached if number > source.number)
