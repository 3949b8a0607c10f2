"""The rows that an answer cites, and how runs and steps are worded in them."""

from __future__ import annotations

from dataclasses import dataclass, field

from blackbox.asking.measures import MEASURES
from blackbox.asking.selection import format_moment, outcome_of
from blackbox.causes.ranking import rank_suspects
from blackbox.causes.similar import proven_repairs
from blackbox.store import Store, has_start_time, title_of
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature


@dataclass
class QueryRow:
    """One fact from the store, with the run and step that it is about, or the agent whose runs it sums up."""

    text: str
    run: str | None = None
    step: int | None = None
    # What an answer cites it by.
    number: int = 0
    agent: str | None = None

    @property
    def command(self) -> str | None:
        """Return the command that shows its run or step."""
        if not self.run:
            return None
        if self.step:
            return f"blackbox show {self.run} {self.step}"
        return f"blackbox show {self.run}"

    @property
    def link(self) -> str | None:
        """Return the address of its run or step in the viewer."""
        if not self.run:
            return None
        if self.step:
            return f"#/runs/{self.run}?step={self.step}"
        return f"#/runs/{self.run}"


@dataclass
class QueryResult:
    """What a query found: a `summary` that holds for all the runs that match, and the first rows."""

    summary: str
    rows: list[QueryRow] = field(default_factory=list)
    # What was not counted, or is not shown.
    notes: list[str] = field(default_factory=list)


def describe_outcome(run: Summary) -> str:
    """Say how a run ended, with the kind of its failure if it did not finish."""
    outcome = outcome_of(run)
    return outcome if run.status in ("done", outcome) else f"{outcome}: {run.status}"


def describe_run(run: Summary, store: Store) -> str:
    """Put a run in a line, leaving out what it does not record."""
    head = f"Run {run.id} of {brief(run.name, 60)}"
    if title := title_of(run, store):
        head += f", “{title}”"
    if has_start_time(run):
        head += f", {format_moment(run.started_at)}"
    facts = [measure.format(value) for measure in MEASURES.values() if (value := measure.of(run))]
    head += f" ({', '.join([describe_outcome(run), *facts])})."
    if run.error:
        return f"{head} Error: {brief(run.error, 200)}"
    if run.plain_output is None:
        return head
    return f"{head} Output: {brief(run.plain_output, 200)}"


def label_of(step: Step) -> str:
    """Return a step's kind and name. An import calls a step `unknown` if its log gives it no name."""
    return f"an unnamed {step.kind}" if step.name == "unknown" else step.label


def describe_step(step: Step) -> str:
    """Put a step's call and what it gave in a line."""
    call = label_of(step) if step.api else brief(signature(step.name, step.plain_input), 160)
    return f"step {step.number}, {call}, gave {brief(step.error or step.plain_output, 240)}."


def explain_failure(trace: Trace) -> tuple[int | None, str]:
    """Return the proven or most suspicious step, and the sentences to add about it."""
    if repairs := proven_repairs(trace):
        step = trace.step(repairs[0]["step"])
        repair = brief(repairs[0]["value"] or "the call made again", 200)
        return step.number, f" Proven cause: {describe_step(step)} It passes with: {repair}."
    suspects = rank_suspects(trace, [])
    if suspects and suspects[0].score:
        step = trace.step(suspects[0].step)
        evidence = "; ".join(suspects[0].evidence[:2])
        return step.number, f" Suspected, not proven: {describe_step(step)} Evidence: {evidence}."
    return None, ""
