"""How much of a run its export holds, what is missing, and the setting that would capture it."""

from __future__ import annotations

from collections.abc import Iterator

from blackbox.trace.compare import ABSENT
from blackbox.trace.text import count
from blackbox_importers.dialects.genai import SETTING
from blackbox_importers.left_out import LeftOut
from blackbox_importers.messages import MEDIA
from blackbox_importers.steps.drafts import Draft

LEFT_OUT_FIX = "if the log was cut, or its agent was still running, import it again when it is whole"
_FORMAT_FIX = "this cannot be rebuilt from such a log, so record the agent with Blackbox to re-run it"
_MARKERS = {
    b"[TRUNCATED: Field exceeded size limit]": "cut",
    b"@@@langfuseMedia:": "media",
    MEDIA.encode(): "media",
    b"__REDACTED__": "request",
}
# What is lacking, and its fix where that is not the producer's setting for content.
_LACKS = {
    "request": ("the messages sent", None),
    "reply": ("the reply", None),
    "arguments": ("the arguments", None),
    "result": ("the result", None),
    "cut": (
        "the end of values that were cut short",
        "raise or unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, or the exporter's own limit",
    ),
    "dropped": ("attributes that were dropped", "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
    "media": ("images or files", "record the agent with Blackbox, which keeps them"),
    "history": ("the earlier messages, which the provider kept", "send the whole conversation with each request"),
    "hosted": ("tools that the provider defines", "record the agent with Blackbox, which keeps them"),
    "prompt": ("the messages of a prompt that was kept in another form", "log each request as a list of messages"),
    "definitions": (
        "the tools' definitions",
        "give --tools MODULE, or let a re-run infer them from the recorded calls",
    ),
    "model": ("the model's name", "give --model to a re-run"),
    "usage": ("token counts", "log the provider's usage; for streams, set stream_options.include_usage"),
}
_HARMLESS = {"definitions", "model", "usage"}
# A model call that lacks only these can still be made again.
_USABLE_WITHOUT = {*_HARMLESS, "media", "dropped", "hosted", "prompt"}


def assess(
    steps: list[Draft], left_out: LeftOut, *, logged: bool, format_lacks: str
) -> tuple[str, list[dict[str, str]]]:
    """Return the run's fidelity, and what is missing.

    `logged` is for a transcript, which no setting of an instrumentation would improve.
    """
    lacking: dict[str, list[Draft]] = {}
    usable = False
    for step in steps:
        lacks = set(_find_lacks(step))
        usable |= step.kind == "model" and step.chain is not None and lacks <= _USABLE_WITHOUT
        for lack in lacks:
            lacking.setdefault(lack, []).append(step)
    setting = "log each message whole"
    if not logged:
        setting = next((step.node.setting for step in steps if step.node.setting), SETTING)
    missing = [{"what": what, "fix": LEFT_OUT_FIX} for what in left_out.describe()]
    if format_lacks:
        missing.append({"what": format_lacks, "fix": _FORMAT_FIX})
        lacking.pop("definitions", None)
    for lack, (what, fix) in _LACKS.items():
        if lack in lacking:
            missing.append({"what": f"{what} ({count(len(lacking[lack]), 'step')})", "fix": fix or setting})
    if not any(step.kind == "model" for step in steps):
        missing.append({"what": "the model calls", "fix": "instrument the model's client too"})
    if not usable:
        return "view_only", missing
    if left_out or format_lacks or lacking.keys() - _HARMLESS:
        return "partial", missing
    return "replayable", missing


def _find_lacks(step: Draft) -> Iterator[str]:
    """Yield the key in `_LACKS` of each thing that the step lacks."""
    node = step.node
    if node.kind == "embedding":
        return
    if node.damage:
        yield node.damage
    if step.kind != "model":
        if step.arguments is None and step.kind == "tool":
            yield "arguments"
        if step.result is ABSENT and not step.error:
            yield "result"
        return
    reply = step.reply or {}
    calls = reply.get("tool_calls", ())
    if not step.error and (not reply or (reply["content"] is None and not calls)):
        yield "reply"
    if any(call["function"]["arguments"] is None for call in calls):
        yield "arguments"
    if calls and not node.tools:
        yield "definitions"
    if not node.label:
        yield "model"
    if not node.usage and not step.error:
        yield "usage"
    if step.chain is None:
        yield "request"
        return
    answerable = False
    for blob in step.chain.added:
        message = blob.value
        if message["content"] is None and message["role"] != "assistant" and not node.damage:
            yield "request"
        if message["role"] == "tool" and not answerable and not node.damage:
            yield "history"
        answerable = "tool_calls" in message or (answerable and message["role"] == "tool")
        for marker, lack in _MARKERS.items():
            if blob.data.find(marker) >= 0:
                yield lack
