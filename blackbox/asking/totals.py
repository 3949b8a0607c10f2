"""Sums and counts over all the runs that a question is about, and for each agent."""

from __future__ import annotations

from collections import Counter, defaultdict

from blackbox.asking.measures import MEASURES
from blackbox.asking.rows import QueryRow
from blackbox.asking.selection import OUTCOMES, Selection, describe_outcomes, outcome_of
from blackbox.trace.run import Summary
from blackbox.trace.text import brief, count


def describe_totals(selection: Selection, measure: str) -> str:
    """Sum up a measure over the selected runs or, for `runs`, count them."""
    runs = selection.runs
    if measure == "runs" or not runs:
        return selection.count_sentences() + _describe_rates(selection.among)
    noun, _, format_value = MEASURES[measure]
    known = MEASURES[measure].known(runs)
    if not known:
        return f"No total: {noun} unknown for {selection.describe()}."
    text = f"{format_value(sum(known))} in total{_describe_parts(runs, measure)} for "
    if len(known) < len(runs):
        text += f"{len(known):,} of "
    text += selection.describe()
    if len(known) > 1:
        text += f", or {format_value(sum(known) / len(known))} a run on average"
    if unknown := len(runs) - len(known):
        text += f". The true total may be higher: {noun} unknown for {count(unknown, 'run')}"
    return f"{text}."


def describe_leader(selection: Selection, measure: str) -> str:
    """Name the agent with the most of a measure, in a sentence to add, unless another has as much."""
    (name, runs), (_, next_runs), *_ = _runs_by_agent(selection, measure)
    if _amount(runs, measure) == _amount(next_runs, measure):
        return ""
    if measure != "runs":
        return f" The most by one agent: {brief(name, 60)}, with {MEASURES[measure].describe_total(runs)}."
    which = "" if selection.outcome == "any" else f" that {OUTCOMES[selection.outcome][0]}"
    return f" The most by one agent: {brief(name, 60)}, with {count(len(runs), 'run')}{which}."


def rows_by_agent(selection: Selection, measure: str) -> list[QueryRow]:
    """Return a row of totals for each agent, from the one with the most of the measure down."""
    all_runs = Counter(run.name for run in selection.among)
    rows = []
    for name, runs in _runs_by_agent(selection, measure):
        counts = f"{count(len(runs), 'run')}, {describe_outcomes(runs)}"
        if selection.outcome != "any":
            counts = f"{describe_outcomes(runs)} of {count(all_runs[name], 'run')}"
        shown = dict.fromkeys(one for one in (measure, "cost", "tokens") if one != "runs")
        sums = ", ".join(MEASURES[one].describe_total(runs) for one in shown)
        rows.append(QueryRow(f"{brief(name, 60)}: {counts}; {sums}.", agent=name))
    return rows


def _runs_by_agent(selection: Selection, measure: str) -> list[tuple[str, list[Summary]]]:
    groups: dict[str, list[Summary]] = defaultdict(list)
    for run in selection.runs:
        groups[run.name].append(run)
    return sorted(groups.items(), key=lambda group: -_amount(group[1], measure))


def _amount(runs: list[Summary], measure: str) -> float:
    return len(runs) if measure == "runs" else sum(MEASURES[measure].known(runs))


def _describe_rates(runs: list[Summary]) -> str:
    outcomes = Counter(map(outcome_of, runs))
    judged = outcomes["passed"] + outcomes["failed"]
    if judged < 2:
        return ""
    passed, failed = (f"{100 * outcomes[outcome] / judged:.3g}%" for outcome in ("passed", "failed"))
    return f" Of the {judged:,} with a verdict, {passed} passed and {failed} failed."


def _describe_parts(runs: list[Summary], measure: str) -> str:
    if measure == "tokens":
        return f" ({sum(run.input_tokens for run in runs):,} in, {sum(run.output_tokens for run in runs):,} out)"
    if measure == "steps":
        to_models, to_tools = sum(run.model_calls for run in runs), sum(run.tool_calls for run in runs)
        return f" ({to_models:,} to models, {to_tools:,} to tools)"
    return ""
