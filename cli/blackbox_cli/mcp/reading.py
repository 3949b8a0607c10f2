"""The tools that only read. Their docstrings are what the assistant is told."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from blackbox.asking.queries import matching_steps
from blackbox.causes.diff import diff
from blackbox.causes.ranking import passing_runs, rank
from blackbox.causes.similar import patterns, proven_repairs
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Summary
from blackbox.trace.text import brief
from blackbox.trace.times import moment
from blackbox.trace.transcript import new_messages
from blackbox_cli.mcp.answers import ROOM, answer, page
from blackbox_cli.render import step as telling

Run = Annotated[str, Field(description="A run's id, a unique prefix of it, or `last`.")]
StepNumber = Annotated[int, Field(description="Steps count from 1, as show_run lists them.", ge=1)]
Offset = Annotated[int, Field(description="The `next_offset` of the page before.", ge=0)]
Before = Annotated[str | None, Field(description="The `next_before` of the page before.")]
Since = Annotated[str | None, Field(description="Such as 90m, 2h, 3d, yesterday or 2026-12-24.")]
Limit = Annotated[int, Field(ge=1, le=100)]
_BRIEFLY = ("id", "name", "status", "passed", "started_at", "parent", "forked_at", "model_calls", "tool_calls", "cost")


def briefly(run: Summary, room: int = 200) -> dict[str, Any]:
    told = Summary.to_json(run)
    return {name: told[name] for name in _BRIEFLY} | {
        k: brief(told[k], room) for k in ("output", "error") if told[k] is not None
    }


def list_runs(
    outcome: Literal["any", "failed", "passed"] = "any",
    name: Annotated[str | None, Field(description="Only runs of this agent.")] = None,
    since: Since = None,
    before: Before = None,
    limit: Limit = 20,
) -> dict[str, Any]:
    """List recorded agent runs, newest first. Start here: with outcome `failed`, it finds the run to debug."""
    failing, passing, start = outcome == "failed", outcome == "passed", moment(since) if since else None
    found = Store().runs(failing=failing, passing=passing, name=name, since=start, before=before, limit=limit + 1)
    rows, more = page(map(briefly, found), limit)
    return answer(rows, next_before=rows[-1]["id"] if more else None)


def search_runs(text: str, since: Since = None, before: Before = None, limit: Limit = 10) -> dict[str, Any]:
    """Find the runs with this text, in any case, in an input, output or error, and the steps where it stands."""
    if not text.strip():
        raise UsageError("Give the text to search for.")
    store = Store()
    found = store.runs(search=text, since=moment(since) if since else None, before=before, limit=limit + 1)
    steps = ([{"step": s.number, "text": t} for s, t in matching_steps(store.load(run.id), text)] for run in found)
    rows, more = page((briefly(run) | {"steps": hits} for run, hits in zip(found, steps, strict=True)), limit)
    return answer(rows, next_before=rows[-1]["id"] if more else None)


def show_run(run: Run, offset: Offset = 0) -> dict[str, Any]:
    """Read a run step by step: what was new at each model or tool call, what came of it, and whose output it `uses`.

    Values are shortened; show_step has all of one step. It also gives the proven cause, if there is one.
    """
    trace = Store().load(run)
    fresh, fields = new_messages(trace.steps), ("number", "kind", "name", "source", "effect", "uses")
    steps, more = page(
        {name: getattr(step, name) for name in fields}
        | {"lines": [f"{label}: {text}" for label, text in telling.lines(trace, step, fresh.get(step.number, []))]}
        for step in trace.steps[offset:]
    )
    proven = [{key: repair[key] for key in ("step", "kind", "value")} for repair in proven_repairs(trace)]
    told = briefly(trace, 1000) | {"notes": trace.notes[:5], "proven_repairs": proven, "steps": steps}
    return answer(told, total_steps=len(trace.steps), next_offset=offset + len(steps) if more else None)


def show_step(run: Run, step: StepNumber, offset: Offset = 0) -> dict[str, Any]:
    """All of one step: its exact input, and its output in the shape that fork_run takes. A long one comes as pages of
    JSON text.
    """
    told = Store().load(run).step(step).to_json()
    text = json.dumps({"output": told["output"]} | told)
    if len(text) <= ROOM // 2 and not offset:
        return answer(told)
    end = offset + ROOM // 2
    return answer(text[offset:end], total_characters=len(text), next_offset=end if end < len(text) else None)


def diff_runs(run: Run, other: Run, offset: Offset = 0) -> dict[str, Any]:
    """Align two runs, such as a failure and its fork or a passing run, and list the steps that differ."""
    told = diff(Store().load(run), Store().load(other)).to_json()
    steps, more = page([pair for pair in told["steps"] if pair["state"] != "same"][offset:])
    return answer(told | {"steps": steps}, next_offset=offset + len(steps) if more else None)


def rank_steps(run: Run) -> dict[str, Any]:
    """The ten most suspicious steps of a failed run, with evidence. It is free, but only diagnose_run proves."""
    trace = Store().load(run)
    return answer([suspect.to_json() for suspect in rank(trace, passing_runs(trace))[:10]])


def failure_patterns(name: str | None = None, offset: Offset = 0) -> dict[str, Any]:
    """Group recent failures by kind, the largest group first, with any repair that was proven on one of them."""
    found = [pattern.to_json() for pattern in patterns(Store(), name, moment("1d"))]
    rows, more = page(pattern | {"runs": pattern["runs"][:5]} for pattern in found[offset:])
    return answer(rows, next_offset=offset + len(rows) if more else None)


TOOLS = (list_runs, search_runs, show_run, show_step, diff_runs, rank_steps, failure_patterns)
