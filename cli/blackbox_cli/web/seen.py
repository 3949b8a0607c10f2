"""What a model step was sent, against the model step before it and against its counterpart in a passing run."""

from __future__ import annotations

import contextlib
from typing import Any

from blackbox.causes import MessageChange, aligned_with, compare_requests, passing_runs, same_input
from blackbox.store import Store, title_of
from blackbox.trace import BlackboxError, Request, Step, Trace
from blackbox_cli.web.transcript import Transcript
from blackbox_cli.web.values import cut, difference_rows

_STEPS_LOOKED_BACK = 50
# The parameters by which a request goes on from a history that its provider keeps.
_STORED_HISTORY = ("previous_response_id", "conversation")
_MAX_TEXT = 20_000
_MAX_LINES = 200


def against_previous(trace: Trace, transcript: Transcript, number: int, earlier_turn: Trace | None) -> dict[str, Any]:
    """Return how a step's request differs from the one before, and the tools whose results it got only in part.

    For the first request of a session's turn, the one before is in the `earlier_turn`.
    """
    step = trace.step(number)
    shortened = [
        exchange.step.number
        for exchange in transcript.exchanges[:number]
        if exchange.relayed_to == number and exchange.was_shortened
    ]
    run, previous = trace, _previous_model_step(trace.steps[: number - 1], step)
    if previous is None and earlier_turn:
        run, previous = earlier_turn, _previous_model_step(earlier_turn.steps, step)
    about = {"run": run.id, "step": previous and previous.number, "shortened": shortened}
    if previous is None:
        return about
    old = previous.request
    is_stored = any(step.request.body.value["params"].get(name) for name in _STORED_HISTORY)
    if is_stored:  # what the request does not repeat is not dropped
        old = Request.of(previous.api, {name: value for name, value in old.params().items() if name != "input"})
    return about | {"is_stored": is_stored} | _describe(old, step.request)


def against_passing(trace: Trace, passing: Trace | None, number: int) -> dict[str, Any]:
    """Return how a step's request differs from that of the step in its place in the passing run."""
    if passing is None:
        return {"run": None, "step": None}
    step = trace.step(number)
    about = {"run": passing.id, "is_fork": passing.parent == trace.id, "same_input": _is_same_task(passing, trace)}
    other = aligned_with(step, trace.steps, passing.steps)
    if other is None:
        return about | {"step": None}
    return about | {"step": other.number} | _describe(other.request, step.request)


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


def _previous_model_step(earlier: list[Step], step: Step) -> Step | None:
    """Return the latest model step of those that share the most messages, since a side call may lie between."""
    models = [other for other in earlier if other.kind == "model"]
    candidates = [other for other in models if other.parent == step.parent] or models
    messages = _message_hashes(step)
    latest_first = reversed(candidates[-_STEPS_LOOKED_BACK:])
    return max(latest_first, key=lambda other: len(messages & _message_hashes(other)), default=None)


def _message_hashes(step: Step) -> set[bytes]:
    chain = step.request.messages
    return {message.hash for message in chain.messages()} if chain else set()


def _describe(old: Request, new: Request) -> dict[str, Any]:
    found = compare_requests(old, new)
    return {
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
