"""Keeping a live request one that its provider takes, after Blackbox has changed the conversation.

Anthropic binds a thinking block to all that came before it. Say the guardian adds a note to request 5. The agent never
sees the note, so request 6 has the block of reply 5 after another conversation than the one it was signed in, and would
be refused. That block is left out. If the agent itself rewrites its history, the refusal is its own bug, and stays.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from blackbox.trace.content import Blob, Request, digest, dumps
from blackbox.trace.providers import SHAPE_ERRORS, Format, body_of, format_of, read_messages
from blackbox.trace.providers.neutral import Json, objects, text_of
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# Bedrock's blocks for a cache marker and for thinking.
_LOOSE_BLOCKS = {"cachePoint", "reasoningContent"}
# What a provider speaks of when it refuses a request for something that is mended here.
_MENDABLE = re.compile("signature|reasoning_content|reasoning'? item|following item|alternate", re.IGNORECASE)
_THINKING = ("thinking", "redacted_thinking")


class _Place(NamedTuple):
    """Where a signed block belongs: after this many messages of a step's request."""

    step: Step
    position: int
    # The provider made it in reply to that request. Otherwise the agent had it from before the run.
    is_reply: bool


class Mender:
    """Mends the live requests of one run, and keeps what it has read of the earlier ones."""

    def __init__(self, trace: Trace, recording: Trace | None) -> None:
        self.trace = trace
        self.recorded = recording.steps if recording else []
        self.reply_of = functools.cache(_reply_of)
        self.exact_prefixes = functools.cache(functools.partial(_prefixes, functools.cache(_exactly)))
        self.worded_prefixes = functools.cache(functools.partial(_prefixes, functools.cache(_in_words)))

    @property
    def is_altered(self) -> bool:
        """Say whether a refusal would be Blackbox's doing. It may well not be, if the recording met its like."""
        if any(step.kind == "model" and step.status == "error" and _is_refusal(step) for step in self.recorded):
            return False
        return any(step.kind == "model" and (step.altered or step.override) for step in self.trace.steps)

    def mended(self, api: str, body: Json, model: str, sent: Request, asked: Request) -> Json:
        """Return the body to send. `sent` is the same request as it is stored, and `asked` is the agent's own."""
        wire = format_of(api)
        try:
            return wire.mended(body, _History(self, wire, model, sent, asked))
        except SHAPE_ERRORS:  # the provider will say what is wrong with it
            return body


class _History:
    def __init__(self, mender: Mender, wire: Format, model: str, sent: Request, asked: Request) -> None:
        self.model = model
        self.is_altered = mender.is_altered
        self.asked = asked.params()
        self._mender = mender
        self._wire = wire
        self._sent = sent
        self._asked = asked

    def replies(self) -> list[Json]:
        return [body for _, body in self._replies([*self._mender.recorded, *self._mender.trace.steps])]

    def has_moved(self, signature: str, index: int) -> bool:
        exact, worded = self._mender.exact_prefixes, self._mender.worded_prefixes
        own = self._places_in_run.get(signature)
        if own and own.is_reply and worded(_own_request(own.step))[-1] != worded(self._asked)[index]:
            return False
        first = self._places_in_recording.get(signature) or own
        if first is None:
            return False
        signed_after = first.step.request if first.is_reply else _own_request(first.step)
        return exact(signed_after)[first.position] != exact(self._sent)[index]

    @functools.cached_property
    def _places_in_run(self) -> dict[str, _Place]:
        return self._places(self._mender.trace.steps)

    @functools.cached_property
    def _places_in_recording(self) -> dict[str, _Place]:
        return self._places(self._mender.recorded)

    def _places(self, steps: list[Step]) -> dict[str, _Place]:
        places: dict[str, _Place] = {}
        for step, body in self._replies(steps):
            length = step.request.messages.length if step.request.messages else 0
            for signature in self._wire.signatures(body):
                places.setdefault(signature, _Place(step, length, True))
        seen = set()
        for step in steps:
            chain = _own_request(step).messages if step.api in self._wire.apis else None
            for index, message in enumerate(chain.messages() if chain else ()):
                if message.hash not in seen:
                    seen.add(message.hash)
                    for signature in self._wire.signatures(message.value):
                        places.setdefault(signature, _Place(step, index, False))
        return places

    def _replies(self, steps: list[Step]) -> Iterator[tuple[Step, Json]]:
        for step in steps:
            if step.kind == "model" and step.api in self._wire.apis and (blob := (step.fetched_by or step).response):
                yield step, self._mender.reply_of(step.api, blob)


def _reply_of(api: str, response: Blob) -> Json:
    return body_of(api, response.value)


def _is_refusal(step: Step) -> bool:
    return step.outcome.get("status") == 400 and not step.altered and bool(_MENDABLE.search(step.error or ""))


def _own_request(step: Step) -> Request:
    return step.asked or step.request


def _prefixes(describe: Callable[[Blob], bytes], request: Request) -> list[bytes]:
    """Return a hash of the request up to each of its messages, and last of the whole of it."""
    params = request.body.value["params"]
    head = [text_of(params.get("system")), _unmarked([params.get("tools"), params.get("toolConfig")])]
    hashes = [digest(dumps(head))]
    for message in request.messages.messages() if request.messages else ():
        hashes.append(digest(hashes[-1] + describe(message)))
    return hashes


def _exactly(message: Blob) -> bytes:
    return dumps(_unmarked(message.value))


def _in_words(message: Blob) -> bytes:
    return dumps(read_messages(message.value))


def _unmarked(value: Any) -> Any:
    """Return the value without what a client may move or drop freely: cache markers, and thinking itself."""
    if isinstance(value, list):
        dropped = [one for one in objects(value) if one.get("type") in _THINKING or one.keys() & _LOOSE_BLOCKS]
        return [_unmarked(item) for item in value if item not in dropped]
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return value
