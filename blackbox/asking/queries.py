"""The fixed, read-only queries that a question can be answered from. A model chooses among them by their docstrings."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from blackbox.causes.ranking import rank
from blackbox.causes.signals import failure_in
from blackbox.causes.similar import Fingerprint, proven_repairs
from blackbox.store import Store
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief, count, signature
from blackbox.trace.times import moment
from blackbox.trace.transcript import new_messages

_LISTED = 5000
_READ = 200
_ROWS = 15
PARAMETERS = {
    "since": "Runs that started from then on: 2h, 3d, today, yesterday, or a local time such as 2026-12-24T18:00.",
    "until": "Runs that started before then, written like `since`.",
    "agent": "Part of the agent's name. Only if the question names one.",
    "outcome": "failed, passed or any.",
    "order": "newest, cost, seconds or steps.",
    "text": "One word, id or exact phrase.",
    "run": "A run's id, or `last`.",
}


@dataclass
class Row:
    text: str
    run: str | None = None
    step: int | None = None
    # What an answer cites it by.
    number: int = 0

    @property
    def command(self) -> str | None:
        return self.run and f"blackbox show {self.run} {self.step or ''}".strip()

    @property
    def link(self) -> str | None:
        """In the viewer."""
        return self.run and f"#/runs/{self.run}" + f"?step={self.step}" * bool(self.step)


class Queries:
    NAMES = ("why_runs_failed", "list_runs", "search", "read_run", "failed_steps", "totals")

    def __init__(self, store: Store) -> None:
        self._store = store

    def _runs(self, since: str, until: str, agent: str, outcome: str = "any", text: str = "") -> list[Summary]:
        if outcome not in ("any", "failed", "passed"):
            raise UsageError(f"`outcome` is {PARAMETERS['outcome']}")
        found = self._store.runs(
            failing=outcome == "failed",
            passing=outcome == "passed",
            forks=False,
            since=moment(since) if since else None,
            until=moment(until) if until else None,
            search=text,
            limit=_READ if text and agent else _ROWS if text else _LISTED,
        )
        wanted = _letters(agent)
        return [
            run for run in found if wanted in _letters(run.name) and (outcome != "failed" or run.status != "running")
        ]

    def _traces(self, runs: Iterable[Summary]) -> Iterator[Trace]:
        for run in itertools.islice(runs, _READ):
            with contextlib.suppress(StoreError, UsageError):
                yield self._store.load(run.id)

    def why_runs_failed(self, since: str = "", until: str = "", agent: str = "") -> Iterator[Row]:
        """The failed runs grouped by kind, each kind with its proven cause or its most suspicious step."""
        kinds: dict[Fingerprint, list[Trace]] = defaultdict(list)
        for trace in self._traces(runs := self._runs(since, until, agent, "failed")):
            kinds[Fingerprint.of(trace)].append(trace)
        among = f" (of the latest {_READ} among {len(runs):,} failures)" * (len(runs) > _READ)
        for traces in sorted(kinds.values(), key=len, reverse=True):
            trace, step, why = traces[0], None, ""
            if repairs := proven_repairs(trace):
                step = trace.step(repairs[0]["step"])
                repair = brief(repairs[0]["value"] or "the call made again", 200)
                why = f" Proven cause: {_step(step)} It passes with: {repair}."
            elif (suspects := rank(trace, [])) and suspects[0].score:
                step = trace.step(suspects[0].step)
                why = f" Suspected, not proven: {_step(step)} Evidence: {'; '.join(suspects[0].evidence[:2])}."
            yield Row(
                f"{count(len(traces), 'run')}{among} failed like this. {_run(trace)}{why}",
                trace.id,
                step.number if step else None,
            )

    def list_runs(
        self, since: str = "", until: str = "", agent: str = "", outcome: str = "any", order: str = "newest"
    ) -> Iterator[Row]:
        """Runs with their outcome, cost and duration: the newest, the dearest, the slowest or the longest."""
        sizes = {"newest": "started_at", "cost": "cost", "seconds": "seconds", "steps": "model_calls"}
        if order not in sizes:
            raise UsageError(f"`order` is {PARAMETERS['order']}")
        runs = sorted(self._runs(since, until, agent, outcome), key=lambda run: -(getattr(run, sizes[order]) or 0))
        return (Row(_run(run), run.id) for run in runs)

    def search(self, text: str, since: str = "", until: str = "", agent: str = "") -> Iterator[Row]:
        """The steps whose input, output or error holds a text."""
        for trace in self._traces(self._runs(since, until, agent, text=text) if text.strip() else ()):
            found = matching_steps(trace, text)
            head = f"Run {trace.id} of {brief(trace.name, 60)} ({_outcome(trace)})"
            for step, excerpt in found:
                yield Row(f"{head}, step {step.number}, {step.label}: {excerpt}", trace.id, step.number)
            yield from [] if found else [Row(_run(trace), trace.id)]

    def read_run(self, run: str) -> Iterator[Row]:
        """One run and its steps."""
        trace = self._store.load(run)
        causes = {repair["step"] for repair in proven_repairs(trace)}
        yield Row(_run(trace), trace.id)
        telling = sorted(trace.steps, key=lambda s: (s.number not in causes, not failure_in(s), -s.number))[: _ROWS - 1]
        for step in sorted(telling, key=lambda step: step.number):
            yield Row("Proven cause: " * (step.number in causes) + _step(step), trace.id, step.number)

    def failed_steps(self, since: str = "", until: str = "", agent: str = "") -> Iterator[Row]:
        """The tools and models whose calls gave errors, the most frequent first."""
        failed: dict[str, list[tuple[str, Step]]] = defaultdict(list)
        for trace in self._traces(runs := self._runs(since, until, agent)):
            for step in filter(failure_in, trace.steps):
                failed[step.label].append((trace.id, step))
        for label, found in sorted(failed.items(), key=lambda entry: -len(entry[1])):
            (run, step), among = found[0], count(min(len(runs), _READ), "run")
            yield Row(
                f"{label} failed {count(len(found), 'time')} in {among}. Last in run {run}: {_step(step)}",
                run,
                step.number,
            )

    def totals(self, since: str = "", until: str = "", agent: str = "") -> Iterator[Row]:
        """By agent: how many runs there were, how many passed and failed, and their tokens and cost."""
        agents: dict[str, list[Summary]] = defaultdict(list)
        for run in (runs := self._runs(since, until, agent)):
            agents[run.name].append(run)
        among = f" (among the latest {_LISTED:,} runs)" * (len(runs) == _LISTED)
        for name, own in sorted(agents.items(), key=lambda entry: -len(entry[1])):
            verdicts, unpriced = [run.passed for run in own], sum(run.cost is None for run in own)
            tokens, cost = sum(r.input_tokens + r.output_tokens for r in own), sum(run.cost or 0 for run in own)
            told = f"{count(len(own), 'run')}{among}, {verdicts.count(True)} passed, {verdicts.count(False)} failed"
            unknown = f", and {count(unpriced, 'run')} of unknown cost" * bool(unpriced)
            yield Row(f"{brief(name, 60)}: {told}; {count(tokens, 'token')}, ${cost:.4f}{unknown}.", own[0].id)

    def rows(self, name: str, arguments: dict[str, str]) -> list[Row]:
        return list(itertools.islice(getattr(self, name)(**arguments), _ROWS))


def matching_steps(trace: Trace, text: str, most: int = 3) -> list[tuple[Step, str]]:
    """The first steps at which the text is new, each with the words around it."""
    fresh, found = new_messages(trace.steps), []
    for step in trace.steps:
        given = [message.text for message in fresh[step.number]] if step.kind == "model" else [step.plain_input]
        whole = " ".join(as_text(part) for part in (step.name, *given, step.plain_output or "", step.error or ""))
        if (at := whole.lower().find(text.lower())) >= 0:
            found.append((step, "…" * (at > 100) + brief(whole[max(0, at - 100) : at + 400], 300)))
        if len(found) == most:
            break
    return found


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _outcome(run: Summary) -> str:
    return {True: "passed", False: "failed", None: "not judged"}[run.passed] if run.status == "done" else run.status


def _run(run: Summary) -> str:
    when = dt.datetime.fromtimestamp(run.started_at).isoformat(" ", "minutes")
    cost = "unknown cost" if run.cost is None else f"${run.cost:.4f}"
    facts = f"{_outcome(run)}, {count(run.model_calls + run.tool_calls, 'call')}, {run.seconds or 0:.1f} s, {cost}"
    ending = f"Error: {brief(run.error, 200)}" if run.error else f"Output: {brief(run.plain_output, 200)}"
    return f"Run {run.id} of {brief(run.name, 60)}, {when} ({facts}). {ending}"


def _step(step: Step) -> str:
    call = step.label if step.api else brief(signature(step.name, step.plain_input), 160)
    return f"step {step.number}, {call}, gave {brief(step.error or step.plain_output, 240)}."
