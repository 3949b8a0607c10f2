"""What is new in each model request, apart from the history that it sends again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from blackbox.trace.content import Chain
from blackbox.trace.providers import Message, read_messages
from blackbox.trace.providers.neutral import text_of
from blackbox.trace.step import Step

_PROMPT_PARAMS = {"system": "system", "instructions": "system", "input": "user", "prompt": "user"}


def new_messages(steps: Iterable[Step]) -> dict[int, list[Message]]:
    """For each model step, the messages that its conversation did not hold before."""
    found: dict[int, list[Message]] = {}
    parsed: dict[bytes, list[Message]] = {}
    # By what is said rather than by hash: clients move cache markers about in messages that they re-send.
    most_seen: Counter[Any] = Counter()
    counts: dict[bytes, Counter[Any]] = {}

    def said(chain: Chain, whole: bool) -> list[Message]:
        blobs = chain.messages() if whole else chain.added
        for blob in blobs:
            if blob.hash not in parsed:
                parsed[blob.hash] = read_messages(blob.value)
        return [message for blob in blobs for message in parsed[blob.hash]]

    for step in steps:
        if step.kind != "model":
            continue
        chain, params = step.request.messages, step.request.body.value["params"]
        prompts = [Message(role, text_of(params[name])) for name, role in _PROMPT_PARAMS.items() if params.get(name)]
        fresh = [m for m in prompts if m.role != "system" or not most_seen[_identity(m)]]
        for message in prompts:
            most_seen[_identity(message)] = 1
        if chain:
            held = counts.pop(chain.parent.key, None) if chain.parent else None
            extends = held is not None
            held = held or Counter()
            messages = said(chain, whole=not extends)
            for message in messages:
                identity = _identity(message)
                held[identity] += 1
                if extends or held[identity] > most_seen[identity]:
                    fresh.append(message)
                most_seen[identity] = max(most_seen[identity], held[identity])
            counts[chain.key] = held
            if len(counts) > 64:
                del counts[next(iter(counts))]
            fresh = fresh or messages[-1:]
        found[step.number] = fresh
    return found


def _identity(message: Message) -> tuple[Any, ...]:
    return (message.role, message.text, message.call_id, *((call.id, call.name) for call in message.tool_calls))
