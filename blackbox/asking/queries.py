"""The fixed, read-only queries that a question can be answered from."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from blackbox.asking.measures import MEASURES
from blackbox.asking.rows import (
    QueryResult,
    QueryRow,
    describe_outcome,
    describe_run,
    describe_step,
    explain_failure,
    label_of,
)
from blackbox.asking.selection import OUTCOMES, Selection, outcome_of, whole_number
from blackbox.asking.totals import describe_leader, describe_totals, rows_by_agent
from blackbox.causes.signals import failure_in
from blackbox.causes.similar import FailureFingerprint, proven_repairs
from blackbox.store import Store, has_start_time
from blackbox.trace.errors import StoreError, UsageError
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief, count
from blackbox.trace.transcript import new_messages

NO_EVIDENCE = "The store holds no evidence on that."
_MAX_OPENED_RUNS = 2000
_SELECTING = ("since", "until", "agent", "outcome", "latest")


class Query(NamedTuple):
    """What a model is told of a query, and the parameters that it takes."""

    description: str
    optional: tuple[str, ...]
    required: tuple[str, ...] = ()


# Each query is the method of `Queries` with that name.
QUERIES = {
    "why_runs_failed": Query(
        "The failed runs grouped by kind, each kind with its proven cause or its most suspicious step.",
        ("since", "until", "agent", "latest"),
    ),
    "list_runs": Query(
        "Which runs failed or passed, or are the newest, dearest, slowest or longest, and how many there are.",
        (*_SELECTING, "order", "limit"),
    ),
    "search": Query("The steps whose input, output or error holds a text.", _SELECTING, ("text",)),
    "read_run": Query("One run and its steps.", (), ("run",)),
    "failed_steps": Query("The tools and models whose calls gave errors, the most first.", (*_SELECTING, "kind")),
    "used_steps": Query("How often each tool and model was called, the most first.", (*_SELECTING, "kind")),
    "runs_with_calls": Query(
        "The runs that called a tool, or in which a tool gave an error.", (*_SELECTING, "tool", "calls")
    ),
    "totals": Query(
        "In all and by agent: how many runs there were, how many passed and failed, and their cost, tokens or time.",
        (*_SELECTING, "measure"),
    ),
}
PARAMETERS = {
    "since": "Runs that started from then on: 2h, 3d, today, yesterday, or a local time such as 2026-12-24T18:00.",
    "until": "Runs that started before then, written like `since`.",
    "agent": "Part of the agent's name. Only if the question names one.",
    "outcome": f"One of {', '.join(OUTCOMES)}.",
    "latest": "Look only at this many of the latest runs. Only if the question gives a number.",
    "order": "newest, cost, tokens, seconds or steps: the most first, or with `-` before it the least.",
    "limit": "How many runs to list. Only if the question gives a number.",
    "measure": "runs, cost, tokens, seconds or steps.",
    "kind": "tool, model or any.",
    "tool": "A tool's exact name. Only if the question names one.",
    "calls": "failed or any.",
    "text": "One word, id or exact phrase.",
    "run": "A run's id, or `last`.",
}


@dataclass
class _Tally:
    """The calls of one tool or model."""

    calls: int = 0
    # By run, how many of them count: all, or only those that gave an error.
    counted: Counter[str] = field(default_factory=Counter)
    example: QueryRow | None = None


class Queries:
    """Runs the queries on one store. Each counts all that match, and gives at most `max_rows` rows."""

    def __init__(self, store: Store, runs: list[Summary], max_rows: int) -> None:
        self._store = store
        self._runs = runs
        self._max_rows = max_rows

    def run(self, name: str, arguments: dict[str, str]) -> QueryResult:
        """Run the query of this name."""
        if name == "read_run":
            return self.read_run(**arguments)
        selecting = {key: value for key, value in arguments.items() if key in _SELECTING}
        if name == "why_runs_failed":
            selecting["outcome"] = "failed"
        selection = Selection(self._runs, **selecting)
        own = {key: value for key, value in arguments.items() if key not in _SELECTING}
        result: QueryResult = getattr(self, name)(selection, **own)
        result.notes += selection.notes
        return result

    def why_runs_failed(self, selection: Selection) -> QueryResult:
        """Group the failures by kind, and explain the latest of each."""
        result = QueryResult(selection.count_sentences())
        kinds: dict[FailureFingerprint, list[str]] = defaultdict(list)
        for trace in self._load_runs(selection.runs, result):
            kinds[FailureFingerprint.of(trace)].append(trace.id)
        if len(selection.runs) > 1:
            result.summary += f" The failures are of {count(len(kinds), 'kind')}."
        for runs in sorted(kinds.values(), key=len, reverse=True)[: self._room(len(kinds), "kind", result)]:
            latest = self._store.load(runs[0])
            step, explanation = explain_failure(latest)
            text = f"{count(len(runs), 'run')} failed like this. {describe_run(latest, self._store)}{explanation}"
            result.rows.append(QueryRow(text, latest.id, step))
        return result

    def list_runs(self, selection: Selection, order: str = "newest", limit: str = "") -> QueryResult:
        """List the runs in an order, without those that do not record what they are ordered by."""
        result = QueryResult(selection.count_sentences())
        name, least_first = order.removeprefix("-"), order.startswith("-")
        if name in MEASURES:
            measure = MEASURES[name]
            runs = [run for run in selection.runs if measure.of(run) is not None]
            runs.sort(key=lambda run: measure.of(run) or 0, reverse=not least_first)
            if runs:
                first = f"Run {runs[0].id} of {brief(runs[0].name, 60)}"
                extreme = f"the {'least' if least_first else 'most'} among {selection.describe()}"
                result.summary = f"{first} took {measure.describe_total(runs[:1])}, {extreme}."
            if unknown := len(selection.runs) - len(runs):
                result.notes.append(f"Not ranked: {count(unknown, 'run')} of unknown {measure.noun}.")
        elif name == "newest":
            runs = selection.runs[::-1] if least_first else selection.runs
            if (limit or least_first) and not all(map(has_start_time, runs)):
                result.notes.append("A run whose log gives no times is placed by when it was imported.")
        else:
            raise UsageError(f"`order` is {PARAMETERS['order']}")
        if limit:
            runs = runs[: whole_number("limit", limit)]
        shown = runs[: self._room(len(runs), "run", result)]
        result.rows = [QueryRow(describe_run(run, self._store), run.id) for run in shown]
        return result

    def search(self, selection: Selection, text: str) -> QueryResult:
        """Count the runs that hold a text, and show where the newest of them do."""
        holding = {run.id for run in self._store.runs(search=text, forks=False)} if text.strip() else set()
        runs = [run for run in selection.runs if run.id in holding]
        if not runs:
            return QueryResult(f"{NO_EVIDENCE} “{brief(text)}” is in none of {selection.describe()}.")
        result = QueryResult(f"“{brief(text)}” is in {len(runs):,} of {selection.describe()}.")
        steps_each = 3 if len(runs) * 3 <= self._max_rows else 1
        for trace in self._load_runs(runs[: self._room(len(runs), "run", result)], result):
            matches = matching_steps(trace, text, steps_each)
            if not matches:
                result.rows.append(QueryRow(describe_run(trace, self._store), trace.id))
            head = f"Run {trace.id} of {brief(trace.name, 60)} ({describe_outcome(trace)})"
            for step, excerpt in matches:
                place = f"{head}, step {step.number}, {label_of(step)}"
                result.rows.append(QueryRow(f"{place}: {excerpt}", trace.id, step.number))
        return result

    def read_run(self, run: str) -> QueryResult:
        """Describe one run and its steps."""
        trace = self._store.load(run)
        causes = {repair["step"] for repair in proven_repairs(trace)}
        description = describe_run(trace, self._store)
        result = QueryResult(description, [QueryRow(description, trace.id)])
        if outcome_of(trace) == "failed":
            result.summary += explain_failure(trace)[1]
        # If not all steps fit, proven causes are kept first, then steps that failed, then the latest.
        by_interest = sorted(
            trace.steps, key=lambda step: (step.number not in causes, not failure_in(step), -step.number)
        )
        for step in sorted(by_interest[: self._room(len(by_interest), "step", result)], key=lambda step: step.number):
            text = describe_step(step)
            if step.number in causes:
                text = f"Proven cause: {text}"
            result.rows.append(QueryRow(text, trace.id, step.number))
        return result

    def failed_steps(self, selection: Selection, kind: str = "any") -> QueryResult:
        """Count the errors of each tool or model, whether it raised or returned them."""
        return self._count_steps(selection, kind, only_errors=True)

    def used_steps(self, selection: Selection, kind: str = "any") -> QueryResult:
        """Count the calls of each tool or model."""
        return self._count_steps(selection, kind, only_errors=False)

    def runs_with_calls(self, selection: Selection, tool: str = "", calls: str = "any") -> QueryResult:
        """List the runs that called a tool, or any tool, or in which such a call gave an error."""
        if calls not in ("failed", "any"):
            raise UsageError(f"`calls` is {PARAMETERS['calls']}")
        result = QueryResult(selection.count_sentences())
        total = 0
        for trace in self._load_runs(selection.runs, result):
            steps = [step for step in trace.steps if step.kind == "tool" and tool in ("", step.name)]
            if calls == "failed":
                steps = list(filter(failure_in, steps))
            if steps:
                total += len(steps)
                head = f"Run {trace.id} of {brief(trace.name, 60)} ({describe_outcome(trace)})"
                text = f"{head}, {count(len(steps), 'time')}. First at {describe_step(steps[0])}"
                result.rows.append(QueryRow(text, trace.id, steps[0].number))
        if selection.runs:
            what = f"`{brief(tool, 60)}`" if tool else "A tool"
            did = "gave an error" if calls == "failed" else "was called"
            result.summary = f"{what} {did} {count(total, 'time')}, in {len(result.rows):,} of {selection.describe()}."
        del result.rows[self._room(len(result.rows), "run", result) :]
        return result

    def totals(self, selection: Selection, measure: str = "") -> QueryResult:
        """Sum up a measure, in all and by agent. With none named, give the counts, the cost and the tokens."""
        if measure not in ("", "runs", *MEASURES):
            raise UsageError(f"`measure` is {PARAMETERS['measure']}")
        measures = [measure] if measure else ["runs", "cost", "tokens"]
        result = QueryResult(" ".join(dict.fromkeys(describe_totals(selection, one) for one in measures)))
        rows = rows_by_agent(selection, measures[0])
        if len(rows) > 1:
            result.summary += describe_leader(selection, measures[0])
        result.rows = rows[: self._room(len(rows), "agent", result)]
        return result

    def steps_behind(self, rows: list[QueryRow]) -> Iterator[Step]:
        """Yield the steps of the runs that the rows are about. An agent's latest run stands for its totals."""
        runs = [row.run for row in rows if row.run]
        runs += [run.id for row in rows if row.agent for run in self._store.runs(name=row.agent, limit=1)]
        for run in dict.fromkeys(runs):
            with contextlib.suppress(StoreError, UsageError):
                yield from self._store.load(run).steps

    def _count_steps(self, selection: Selection, kind: str, *, only_errors: bool) -> QueryResult:
        if kind not in ("tool", "model", "any"):
            raise UsageError(f"`kind` is {PARAMETERS['kind']}")
        result = QueryResult(selection.count_sentences())
        if not selection.runs:
            return result
        tallies: dict[str, _Tally] = defaultdict(_Tally)
        for trace in self._load_runs(selection.runs, result):
            for step in trace.steps:
                if step.kind == "user" or kind not in ("any", step.kind):
                    continue
                tally = tallies[label_of(step)]
                tally.calls += 1
                if not only_errors or failure_in(step):
                    tally.counted[trace.id] += 1
                    tally.example = tally.example or QueryRow(_describe_example(trace, step), trace.id, step.number)
        calls = count(sum(tally.calls for tally in tallies.values()), "call" if kind == "any" else f"{kind} call")
        result.summary = f"{calls} in {selection.describe()}."
        if only_errors:
            errors = sum(tally.counted.total() for tally in tallies.values())
            result.summary = f"{errors:,} of the {calls} in {selection.describe()} gave an error."
        ranked = sorted(tallies.items(), key=lambda item: -item[1].counted.total())
        for label, tally in ranked:
            if example := tally.example:
                text = f"{label} was called {count(tally.calls, 'time')}"
                if only_errors:
                    text = f"{label} failed {tally.counted.total():,} of {count(tally.calls, 'time')}"
                text += f", in {count(len(tally.counted), 'run')}. {example.text}"
                result.rows.append(QueryRow(text, example.run, example.step))
        if leaders := [f"{label} ({tally.counted.total():,})" for label, tally in ranked[:3] if tally.counted]:
            result.summary += f" {'Most often' if len(result.rows) > 3 else 'By name'}: {', '.join(leaders)}."
        del result.rows[self._room(len(result.rows), "name", result) :]
        return result

    def _room(self, wanted: int, noun: str, result: QueryResult) -> int:
        """Return how many rows may be shown, and note it in the result if that is not all."""
        if wanted > self._max_rows:
            result.notes.append(f"Only {self._max_rows} of the {count(wanted, noun)} are listed.")
        return self._max_rows

    def _load_runs(self, runs: list[Summary], result: QueryResult) -> Iterator[Trace]:
        """Yield the newest of the runs whole, and note in the result any that are not read."""
        if len(runs) > _MAX_OPENED_RUNS:
            result.notes.append(f"Only the steps of the latest {_MAX_OPENED_RUNS:,} of {len(runs):,} runs are counted.")
        for run in runs[:_MAX_OPENED_RUNS]:
            try:
                trace = self._store.load(run.id)
            except (StoreError, UsageError):
                result.notes.append(f"Run {run.id} cannot be read, so its steps are not counted.")
            else:
                yield trace


def _describe_example(trace: Trace, step: Step) -> str:
    place = f"As in run {trace.id}, step {step.number}"
    failure = failure_in(step)
    return f"{place}: {failure}" if failure else f"{place}."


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
