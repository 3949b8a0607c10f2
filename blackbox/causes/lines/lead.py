"""A guess at a cause in the user's source, with the experiment that tests it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox.causes.cause import CauseKind
from blackbox.causes.jobs import Job
from blackbox.causes.proof import Experiment
from blackbox.engine.edits import Edit
from blackbox.engine.rewrites import AnyRewrite
from blackbox.trace import values
from blackbox.trace.run import Trace
from blackbox.trace.source import Site
from blackbox.trace.step import Step


@dataclass(frozen=True)
class Lead:
    kind: CauseKind
    experiment: Experiment
    # What seems wrong, and the change that is to show it, both in words for the report.
    evidence: str
    how: str
    # It is asked only once the lead is proven, since it may take a replay.
    locate: Callable[[], list[Site]] = list
    # Where the fault first shows. Without one, that is where the repaired trials first go another way.
    step: Step | None = None
    # The sentence, or the setting with its value.
    text: str | None = None
    # Little speaks for it, so a trial or two have to before it is tested.
    is_weak: bool = False
    # For a change to the source: says from a repaired trial what kind of cause it has taken away.
    classify: Callable[[Trace], CauseKind] | None = None

    @property
    def change(self) -> dict[str, Any]:
        return self.experiment.changes[0]


def job_from(start: Step, rewrites: Sequence[AnyRewrite] = ()) -> Job:
    """Return the trial that is served up to a step, and from there on is live and rewritten."""
    # A write that is made again is held. So a control is served the one that was recorded.
    return Job((Edit(start, "keep" if start.writes else "repeat"),), rewrites=tuple(rewrites))


def rewriting(start: Step, rewrite: AnyRewrite) -> Experiment:
    return Experiment(job_from(start, [rewrite]), job_from(start), (describe_rewrite(start, rewrite),))


def started_at(step: Step, lead: Lead) -> Lead:
    """Return the lead with both arms going live at an earlier model step."""

    def earlier(job: Job) -> Job:
        if job.source is not None:
            return dataclasses.replace(job, shared_steps=step.number - 1)
        return job_from(step, job.rewrites)

    experiment = lead.experiment
    arms = Experiment(earlier(experiment.repaired), earlier(experiment.control), experiment.changes)
    return dataclasses.replace(lead, experiment=arms)


def describe_rewrite(start: Step, rewrite: AnyRewrite) -> dict[str, Any]:
    return {"step": start.number, "kind": "rewrite", "value": rewrite.to_json()}


def changeable_steps(recording: Trace, kind: str) -> Iterator[Step]:
    """Yield the steps of a kind at which a trial can start. One inside a write cannot, since the write is held."""
    for step in recording.steps:
        around = step
        while around.parent and not recording.step(around.parent).writes:
            around = recording.step(around.parent)
        if step.kind == kind and not (around.parent or step.undone or step.rebuilt):
            yield step


def run_inputs(recording: Trace) -> list[Any]:
    """Return what the agent was asked: its arguments, its command line, and what a person said on the way."""
    arguments = values.plain(recording.header("arguments") or {})
    inputs = [*arguments.get("args", ()), *arguments.get("kwargs", {}).values()]
    inputs += ((recording.header("origin") or {}).get("command") or {}).get("argv", [])[1:]
    inputs += [step.plain_output for step in recording.steps if step.kind == "user"]
    if recording.request:
        inputs.append(recording.request.get("body"))
    return inputs
