"""The tools that only read. Their docstrings are the descriptions that the assistant reads."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field

from blackbox.asking import matching_steps
from blackbox.causes import compare_runs, compare_steps, group_failures, passing_runs, proven_repairs, rank_suspects
from blackbox.store import Store
from blackbox.trace import Difference, Message, Step, Summary, Trace, UsageError, brief, new_messages, parse_time
from blackbox_cli.mcp.answers import TARGET_SIZE, make_answer, take_page
from blackbox_cli.render.step import step_lines

Run = Annotated[str, Field(description="A run's id, a unique prefix of it, or `last`.")]
StepNumber = Annotated[int, Field(description="Steps count from 1, as show_run lists them.", ge=1)]
Offset = Annotated[int, Field(description="The `next_offset` of the page before.", ge=0)]
Before = Annotated[str | None, Field(description="The `next_before` of the page before.")]
Since = Annotated[str | None, Field(description="Such as 90m, 2h, 3d, yesterday or 2026-12-24.")]
Limit = Annotated[int, Field(ge=1, le=100)]
_STEP_FIELDS = ("number", "kind", "name", "source", "effect", "uses")
_STEP_PAGE_SIZE = TARGET_SIZE // 2
_RUN_KEYS = ("id", "name", "status", "passed", "started_at", "parent", "forked_at", "model_calls", "tool_calls", "cost")


def _summarize_run(run: Summary, text_limit: int = 200) -> dict[str, Any]:
    fields = Summary.to_json(run)
    summary = {key: fields[key] for key in _RUN_KEYS}
    for key in ("output", "error"):
        if fields[key] is not None:
            summary[key] = brief(fields[key], text_limit)
    return summary


def _summarize_step(trace: Trace, step: Step, messages: list[Message]) -> dict[str, Any]:
    lines = [f"{label}: {text}" for label, text in step_lines(trace, step, messages)]
    return {name: getattr(step, name) for name in _STEP_FIELDS} | {"lines": lines}


def _next_offset(offset: int, page: list[Any], more: bool) -> int | None:
    return offset + len(page) if more else None


def list_runs(
    outcome: Literal["any", "failed", "passed"] = "any",
    name: Annotated[str | None, Field(description="Only runs of this agent.")] = None,
    since: Since = None,
    before: Before = None,
    limit: Limit = 20,
) -> dict[str, Any]:
    """List recorded agent runs, newest first. Start here: with outcome `failed`, it finds the run to debug."""
    runs = Store().runs(
        failing=outcome == "failed",
        passing=outcome == "passed",
        name=name,
        since=parse_time(since) if since else None,
        before=before,
        limit=limit + 1,
    )
    rows, more = take_page(map(_summarize_run, runs), limit)
    return make_answer(rows, next_before=rows[-1]["id"] if more else None)


def search_runs(text: str, since: Since = None, before: Before = None, limit: Limit = 10) -> dict[str, Any]:
    """Find the runs with this text, in any case, in an input, output or error, and the steps where it stands."""
    if not text.strip():
        raise UsageError("Give the text to search for.")
    store = Store()

    def summarize_with_matches(run: Summary) -> dict[str, Any]:
        matches = matching_steps(store.load(run.id), text)
        return _summarize_run(run) | {"steps": [{"step": step.number, "text": excerpt} for step, excerpt in matches]}

    runs = store.runs(search=text, since=parse_time(since) if since else None, before=before, limit=limit + 1)
    rows, more = take_page(map(summarize_with_matches, runs), limit)
    return make_answer(rows, next_before=rows[-1]["id"] if more else None)


def show_run(run: Run, offset: Offset = 0) -> dict[str, Any]:
    """Read a run step by step: what was new at each model or tool call, what came of it, and whose output it `uses`.

    Values are shortened; show_step has all of one step. It also gives the proven cause, if there is one.
    """
    trace = Store().load(run)
    messages = new_messages(trace.steps)
    steps, more = take_page(
        _summarize_step(trace, step, messages.get(step.number, [])) for step in trace.steps[offset:]
    )
    proven = [{key: repair[key] for key in ("step", "kind", "value")} for repair in proven_repairs(trace)]
    fields = _summarize_run(trace, 1000) | {"notes": trace.notes[:5], "proven_repairs": proven, "steps": steps}
    return make_answer(fields, total_steps=len(trace.steps), next_offset=_next_offset(offset, steps, more))


def show_step(run: Run, step: StepNumber, offset: Offset = 0) -> dict[str, Any]:
    """Read all of one step: its exact input, and its output in the shape that fork_run takes. A long one comes as pages
    of JSON text.
    """
    fields = Store().load(run).step(step).to_json()
    text = json.dumps({"output": fields["output"]} | fields)  # the output first, so that it is on the first page
    if len(text) <= _STEP_PAGE_SIZE and not offset:
        return make_answer(fields)
    end = offset + _STEP_PAGE_SIZE
    return make_answer(text[offset:end], total_characters=len(text), next_offset=end if end < len(text) else None)


def diff_runs(run: Run, other: Run, offset: Offset = 0) -> dict[str, Any]:
    """Align two runs, such as a failure and its fork or a passing run, and list the steps that differ. `sent` is what
    the model saw differently, given only at the first step that has it. diff_steps has all of one pair."""
    comparison = compare_runs(Store().load(run), Store().load(other))
    different = [pair for pair in comparison.pairs if pair.state != "same"]
    steps, more = take_page(pair.to_json() | {"differences": _places(pair.differences)} for pair in different[offset:])
    fields = comparison.to_json() | {"steps": steps, "outcome": _places(comparison.outcome)}
    return make_answer(fields, next_offset=_next_offset(offset, steps, more))


def diff_steps(
    run: Run, step: StepNumber, other: Run, other_step: StepNumber | None = None, offset: Offset = 0
) -> dict[str, Any]:
    """List all that differs between two steps, of one run or of two: the messages, changed lines, tools and settings
    that the model saw, then the outputs. Without `other_step`, it takes the step of `other` that lines up."""
    pair = compare_steps(Store().load(run), step, Store().load(other), other_step).pairs[0]
    rows: list[dict[str, Any]] = []
    for message in pair.sent.messages:
        fields = message.to_json()
        rows += [fields | {"lines": [line]} for line in fields["lines"]] or [fields]
    for tool in pair.sent.tools:
        rows += [{"change": tool.change, "tool": tool.name} | place for place in _places(tool.differences)]
    rows += _places([*pair.sent.settings, *pair.others])
    page, more = take_page(rows[offset:])
    steps = [side.number for side in (pair.left, pair.right) if side]
    return make_answer(page, steps=steps, total_changes=len(rows), next_offset=_next_offset(offset, page, more))


def _places(differences: Iterable[Difference]) -> list[dict[str, Any]]:
    return [place.to_json() for difference in differences for place in difference.places()]


def rank_steps(run: Run) -> dict[str, Any]:
    """List the ten most suspicious steps of a failed run, with evidence. It is free, but only diagnose_run proves."""
    trace = Store().load(run)
    return make_answer([suspect.to_json() for suspect in rank_suspects(trace, passing_runs(trace))[:10]])


def failure_patterns(name: str | None = None, offset: Offset = 0) -> dict[str, Any]:
    """Group recent failures by kind, the largest group first, with any repair that was proven on one of them."""
    groups = [pattern.to_json() for pattern in group_failures(Store(), name, parse_time("1d"))]
    rows, more = take_page(pattern | {"runs": pattern["runs"][:5]} for pattern in groups[offset:])
    return make_answer(rows, next_offset=_next_offset(offset, rows, more))


TOOLS = (list_runs, search_runs, show_run, show_step, diff_runs, diff_steps, rank_steps, failure_patterns)
