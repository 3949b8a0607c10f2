"""What a model step was sent, against the model step before it and against its counterpart in a passing run."""

from __future__ import annotations

import contextlib
from typing import Any

from blackbox.causes import MessageChange, aligned_with, compare_requests, passing_runs, same_input
from blackbox.store import Store, title_of
from blackbox.trace import BlackboxError, Step, Trace
from blackbox_cli.web.transcript import Transcript
from blackbox_cli.web.values import cut, difference_rows

_STEPS_LOOKED_BACK = 50
_MAX_TEXT = 20_000
_MAX_LINES = 200


def against_previous(trace: Trace, transcript: Transcript, number: int) -> dict[str, Any]:
    """Return how a step's request differs from the one before, and the tools whose results it got only in part."""
    step = trace.step(number)
    shortened = [
        exchange.step.number
        for exchange in transcript.exchanges[:number]
        if exchange.relayed_to == number and exchange.was_shortened
    ]
    return _describe(_previous_model_step(trace, step), step) | {"run": trace.id, "shortened": shortened}


def against_passing(trace: Trace, passing: Trace | None, number: int) -> dict[str, Any]:
    """Return how a step's request differs from that of the step in its place in the passing run."""
    if passing is None:
        return {"run": None, "step": None}
    step = trace.step(number)
    about = {"run": passing.id, "is_fork": passing.parent == trace.id, "same_input": _is_same_task(passing, trace)}
    return _describe(aligned_with(step, trace.steps, passing.steps), step) | about


def find_passing_run(trace: Trace) -> Trace | None:
    """Return a passing run with the same input, or else a passing fork of this run, or else any of its agent."""
    others = passing_runs(trace)
    for other in others:
        if _is_same_task(other, trace):
            return other
    store = Store(trace.store)
    for fork in store.runs(parent=trace.id, passing=True, trials=True, limit=1):
        with contextlib.suppress(BlackboxError):
            return store.load(fork.id)
    return next(iter(others), None)


def _is_same_task(one: Trace, other: Trace) -> bool:
    """Say whether two runs had the same input. An import may have no arguments, and then its first request tells."""
    return same_input(one, other) and title_of(one) == title_of(other)


def _previous_model_step(trace: Trace, step: Step) -> Step | None:
    """Return the last model step of the same conversation, since another's may lie between. Failing that, the last."""
    earlier = [other for other in trace.steps[: step.number - 1] if other.kind == "model"]
    messages = _message_hashes(step)
    for other in reversed(earlier[-_STEPS_LOOKED_BACK:]):
        if other.parent == step.parent and messages & _message_hashes(other):
            return other
    siblings = [other for other in earlier if other.parent == step.parent]
    return next(reversed(siblings or earlier), None)


def _message_hashes(step: Step) -> set[bytes]:
    chain = step.request.messages
    return {message.hash for message in chain.messages()} if chain else set()


def _describe(other: Step | None, step: Step) -> dict[str, Any]:
    if other is None:
        return {"step": None}
    found = compare_requests(other.request, step.request)
    return {
        "step": other.number,
        "messages": [_describe_message(change) for change in found.messages],
        "tools": [
            {"name": tool.name, "change": tool.change, "differences": difference_rows(tool.differences)}
            for tool in found.tools
        ],
        "settings": difference_rows(found.settings),
    }


def _describe_message(change: MessageChange) -> dict[str, Any]:
    fields = change.to_json()
    lines = fields["lines"][:_MAX_LINES]
    for piece in (piece for line in lines for piece in line["pieces"]):
        piece["text"] = cut(piece["text"], _MAX_TEXT)
    text = fields["text"] and cut(fields["text"], _MAX_TEXT)
    return fields | {"text": text, "lines": lines, "more_lines": len(change.lines) - len(lines)}
