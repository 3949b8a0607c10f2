"""The fixed, read-only queries that a question can be answered from."""

from __future__ import annotations

import contextlib
import datetime as dt
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from blackbox.causes.ranking import rank_suspects
from blackbox.causes.signals import failure_in
from blackbox.causes.similar import FailureFingerprint, proven_repairs
from blackbox.store import Store
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief, count, signature
from blackbox.trace.times import parse_time
from blackbox.trace.transcript import new_messages

_MAX_LISTED_RUNS = 5000
_MAX_OPENED_RUNS = 200
_MAX_ROWS = 15
# Each query is the method of `Queries` with that name. A model chooses among them by these descriptions.
QUERIES = {
    "why_runs_failed": "The failed runs grouped by kind, each kind with its proven cause or its most suspicious step.",
    "list_runs": "Runs with their outcome, cost and duration: the newest, the dearest, the slowest or the longest.",
    "search": "The steps whose input, output or error holds a text.",
    "read_run": "One run and its steps.",
    "failed_steps": "The tools and models whose calls gave errors, the most frequent first.",
    "totals": "By agent: how many runs there were, how many passed and failed, and their tokens and cost.",
}
PARAMETERS = {
    "since": "Runs that started from then on: 2h, 3d, today, yesterday, or a local time such as 2026-12-24T18:00.",
    "until": "Runs that started before then, written like `since`.",
    "agent": "Part of the agent's name. Only if the question names one.",
    "outcome": "failed, passed or any.",
    "order": "newest, cost, seconds or steps.",
    "text": "One word, id or exact phrase.",
    "run": "A run's id, or `last`.",
}
# The attribute of a run that each `order` sorts by, largest first.
_ORDERS = {"newest": "started_at", "cost": "cost", "seconds": "seconds", "steps": "model_calls"}


@dataclass
class QueryRow:
    """One fact from the store, with the run and step that it is about."""

    text: str
    run: str | None = None
    step: int | None = None
    # What an answer cites it by.
    number: int = 0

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


class Queries:
    def __init__(self, store: Store) -> None:
        self._store = store

    def rows(self, name: str, arguments: dict[str, str]) -> list[QueryRow]:
        """Run the query of this name, and return its first rows."""
        return list(itertools.islice(getattr(self, name)(**arguments), _MAX_ROWS))

    def why_runs_failed(self, since: str = "", until: str = "", agent: str = "") -> Iterator[QueryRow]:
        runs = self._find_runs(since, until, agent, "failed")
        kinds: dict[FailureFingerprint, list[Trace]] = defaultdict(list)
        for trace in self._load_runs(runs):
            kinds[FailureFingerprint.of(trace)].append(trace)
        among = ""
        if len(runs) > _MAX_OPENED_RUNS:
            among = f" (of the latest {_MAX_OPENED_RUNS} among {len(runs):,} failures)"
        for traces in sorted(kinds.values(), key=len, reverse=True):
            latest = traces[0]
            step, explanation = _explain_failure(latest)
            text = f"{count(len(traces), 'run')}{among} failed like this. {_describe_run(latest)}{explanation}"
            yield QueryRow(text, latest.id, step)

    def list_runs(
        self, since: str = "", until: str = "", agent: str = "", outcome: str = "any", order: str = "newest"
    ) -> Iterator[QueryRow]:
        if order not in _ORDERS:
            raise UsageError(f"`order` is {PARAMETERS['order']}")
        runs = self._find_runs(since, until, agent, outcome)
        runs.sort(key=lambda run: getattr(run, _ORDERS[order]) or 0, reverse=True)
        return (QueryRow(_describe_run(run), run.id) for run in runs)

    def search(self, text: str, since: str = "", until: str = "", agent: str = "") -> Iterator[QueryRow]:
        if not text.strip():
            return
        for trace in self._load_runs(self._find_runs(since, until, agent, text=text)):
            matches = matching_steps(trace, text)
            if not matches:
                yield QueryRow(_describe_run(trace), trace.id)
            head = f"Run {trace.id} of {brief(trace.name, 60)} ({_describe_outcome(trace)})"
            for step, excerpt in matches:
                yield QueryRow(f"{head}, step {step.number}, {step.label}: {excerpt}", trace.id, step.number)

    def read_run(self, run: str) -> Iterator[QueryRow]:
        trace = self._store.load(run)
        causes = {repair["step"] for repair in proven_repairs(trace)}
        yield QueryRow(_describe_run(trace), trace.id)
        # If not all steps fit, proven causes are kept first, then steps that failed, then the latest.
        by_interest = sorted(
            trace.steps, key=lambda step: (step.number not in causes, not failure_in(step), -step.number)
        )
        for step in sorted(by_interest[: _MAX_ROWS - 1], key=lambda step: step.number):
            text = _describe_step(step)
            if step.number in causes:
                text = f"Proven cause: {text}"
            yield QueryRow(text, trace.id, step.number)

    def failed_steps(self, since: str = "", until: str = "", agent: str = "") -> Iterator[QueryRow]:
        runs = self._find_runs(since, until, agent)
        failures_by_label: dict[str, list[tuple[str, Step]]] = defaultdict(list)
        for trace in self._load_runs(runs):
            for step in filter(failure_in, trace.steps):
                failures_by_label[step.label].append((trace.id, step))
        among = count(min(len(runs), _MAX_OPENED_RUNS), "run")
        for failures in sorted(failures_by_label.values(), key=len, reverse=True):
            run, step = failures[0]
            frequency = f"{step.label} failed {count(len(failures), 'time')} in {among}."
            yield QueryRow(f"{frequency} Last in run {run}: {_describe_step(step)}", run, step.number)

    def totals(self, since: str = "", until: str = "", agent: str = "") -> Iterator[QueryRow]:
        listed = self._find_runs(since, until, agent)
        runs_by_agent: dict[str, list[Summary]] = defaultdict(list)
        for run in listed:
            runs_by_agent[run.name].append(run)
        among = ""
        if len(listed) == _MAX_LISTED_RUNS:
            among = f" (among the latest {_MAX_LISTED_RUNS:,} runs)"
        for runs in sorted(runs_by_agent.values(), key=len, reverse=True):
            verdicts = [run.passed for run in runs]
            counts = f"{count(len(runs), 'run')}{among}, {verdicts.count(True)} passed, {verdicts.count(False)} failed"
            yield QueryRow(f"{brief(runs[0].name, 60)}: {counts}; {_describe_spending(runs)}.", runs[0].id)

    def steps_behind(self, rows: list[QueryRow]) -> Iterator[Step]:
        """Yield the steps of the runs that the rows are about."""
        for run in dict.fromkeys(row.run for row in rows if row.run):
            with contextlib.suppress(StoreError, UsageError):
                yield from self._store.load(run).steps

    def _find_runs(self, since: str, until: str, agent: str, outcome: str = "any", text: str = "") -> list[Summary]:
        if outcome not in ("any", "failed", "passed"):
            raise UsageError(f"`outcome` is {PARAMETERS['outcome']}")
        if not text:
            limit = _MAX_LISTED_RUNS
        elif agent:  # the runs of other agents are dropped only afterwards
            limit = _MAX_OPENED_RUNS
        else:
            limit = _MAX_ROWS
        runs = self._store.runs(
            failing=outcome == "failed",
            passing=outcome == "passed",
            forks=False,
            since=parse_time(since) if since else None,
            until=parse_time(until) if until else None,
            search=text,
            limit=limit,
        )
        if outcome == "failed":
            runs = [run for run in runs if run.status != "running"]
        wanted = _normalize_name(agent)
        return [run for run in runs if wanted in _normalize_name(run.name)]

    def _load_runs(self, runs: Iterable[Summary]) -> Iterator[Trace]:
        for run in itertools.islice(runs, _MAX_OPENED_RUNS):
            with contextlib.suppress(StoreError, UsageError):
                yield self._store.load(run.id)


def matching_steps(trace: Trace, text: str, limit: int = 3) -> list[tuple[Step, str]]:
    """Return the first steps at which the text is new, each with the words around it."""
    messages = new_messages(trace.steps)
    matches = []
    for step in trace.steps:
        given = [message.text for message in messages[step.number]] if step.kind == "model" else [step.plain_input]
        content = " ".join(as_text(part) for part in (step.name, *given, step.plain_output or "", step.error or ""))
        position = content.lower().find(text.lower())
        if position >= 0:
            matches.append((step, _excerpt_around(content, position)))
        if len(matches) == limit:
            break
    return matches


def _excerpt_around(content: str, position: int) -> str:
    start = max(0, position - 100)
    excerpt = brief(content[start : position + 400], 300)
    return f"…{excerpt}" if start else excerpt


def _normalize_name(name: str) -> str:
    """Return a name's letters and digits, in one case."""
    return "".join(filter(str.isalnum, name.casefold()))


def _explain_failure(trace: Trace) -> tuple[int | None, str]:
    """Return the proven or most suspicious step, and the sentences to add about it."""
    if repairs := proven_repairs(trace):
        step = trace.step(repairs[0]["step"])
        repair = brief(repairs[0]["value"] or "the call made again", 200)
        return step.number, f" Proven cause: {_describe_step(step)} It passes with: {repair}."
    suspects = rank_suspects(trace, [])
    if suspects and suspects[0].score:
        step = trace.step(suspects[0].step)
        evidence = "; ".join(suspects[0].evidence[:2])
        return step.number, f" Suspected, not proven: {_describe_step(step)} Evidence: {evidence}."
    return None, ""


def _describe_spending(runs: list[Summary]) -> str:
    tokens = sum(run.input_tokens + run.output_tokens for run in runs)
    cost = sum(run.cost or 0 for run in runs)
    text = f"{count(tokens, 'token')}, ${cost:.4f}"
    if unpriced := sum(run.cost is None for run in runs):
        text += f", and {count(unpriced, 'run')} of unknown cost"
    return text


def _describe_outcome(run: Summary) -> str:
    if run.status != "done":
        return run.status
    return {True: "passed", False: "failed", None: "not judged"}[run.passed]


def _describe_run(run: Summary) -> str:
    when = dt.datetime.fromtimestamp(run.started_at).isoformat(" ", "minutes")
    cost = "unknown cost" if run.cost is None else f"${run.cost:.4f}"
    calls = count(run.model_calls + run.tool_calls, "call")
    facts = f"{_describe_outcome(run)}, {calls}, {run.seconds or 0:.1f} s, {cost}"
    head = f"Run {run.id} of {brief(run.name, 60)}, {when} ({facts})."
    if run.error:
        return f"{head} Error: {brief(run.error, 200)}"
    return f"{head} Output: {brief(run.plain_output, 200)}"


def _describe_step(step: Step) -> str:
    call = step.label if step.api else brief(signature(step.name, step.plain_input), 160)
    return f"step {step.number}, {call}, gave {brief(step.error or step.plain_output, 240)}."
