"""A conversation that the provider stores, as a re-run has to see it.

The provider adds each turn to the conversation that a request names. By the time of a re-run, it holds three parts:

    what was there before | what the recorded run added | what was added since

The re-run is to see the first part, and then its own turns, whether they were served, changed or live.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from blackbox.trace.providers import body_of
from blackbox.trace.providers.neutral import Json, objects, text_of
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# In the outcome of a re-run's live call: the id of the last item from before the recorded run, or "" if there is none.
# The real conversation has nothing of such a call, so this is how a fork of that fork finds the place.
EARLIER_UP_TO = "conversation_up_to"


class Addition(NamedTuple):
    """What one step added to a conversation."""

    step: Step
    sent: list[Json]
    # The items that came back, with the ids that the provider gave them.
    received: list[Json]


def named_in(params: Json) -> str | None:
    """Return the id of the conversation that a Responses request names."""
    conversation = params.get("conversation")
    if isinstance(conversation, dict):
        conversation = conversation.get("id")
    return str(conversation) if conversation else None


def input_items(params: Json) -> list[Json]:
    given = params.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return objects(given)


def additions(trace: Trace, conversation: str) -> list[Addition]:
    """Return what the run's finished steps added to the conversation, in their order."""
    found = []
    for step in trace.steps:
        if not step.api or step.status != "done" or step.undone:
            continue
        params = step.request.body.value["params"]
        if step.api == "responses" and named_in(params) == conversation:
            found.append(Addition(step, input_items(step.request.params()), _output_of(step)))
        elif _is_request(step, "POST", f"/conversations/{conversation}/items"):
            found.append(Addition(step, [], objects(body_of(step.api, step.outcome).get("data"))))
    return found


def own_items(trace: Trace, conversation: str) -> list[Json]:
    return [item for added in additions(trace, conversation) for item in (*added.sent, *added.received)]


def _is_request(step: Step, method: str, ending: str) -> bool:
    return step.kind == "http" and step.name.startswith(f"{method} ") and step.name.endswith(ending)


def _output_of(step: Step) -> list[Json]:
    return objects(body_of(step.api, (step.fetched_by or step).outcome).get("output"))


def before_the_run(stored: list[Json], recording: Trace | None, conversation: str) -> list[Json] | None:
    """Return the stored items that are older than the recorded run, or None if there is no telling which those are."""
    added = additions(recording, conversation) if recording else []
    if not added or not stored:
        return stored
    ids = [item.get("id") for item in stored]
    for addition in added:
        last = addition.step.outcome.get(EARLIER_UP_TO)
        if last == "":
            return []
        if last and last in ids:
            return stored[: ids.index(last) + 1]
    start = _start_of(added[0], stored)
    return None if start is None else stored[:start]


def _start_of(first: Addition, stored: list[Json]) -> int | None:
    """Find a turn by the id of its reply, or else by what it sent, if that was sent only once."""
    size = len(first.sent)
    reply_id = first.received[0].get("id") if first.received else None
    for index, item in enumerate(stored):
        if reply_id and item.get("id") == reply_id:
            start = index - size
            fits = start >= 0 and list(map(_kind, stored[start:index])) == list(map(_kind, first.sent))
            return start if fits else None
    sent, gists = list(map(_gist, first.sent)), list(map(_gist, stored))
    starts = [start for start in range(len(stored)) if sent and gists[start : start + size] == sent]
    return starts[0] if len(starts) == 1 else None


def _kind(item: Json) -> Any:
    return item.get("role") or item.get("type")


def _gist(item: Json) -> tuple[Any, ...]:
    return _kind(item), item.get("call_id"), text_of(item.get("content"))
