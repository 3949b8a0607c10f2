"""A response that is made in the background: the model's call gets only `queued`, and a later request the reply."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from blackbox.trace.providers import body_of
from blackbox.trace.providers.responses import is_under_way
from blackbox.trace.step import Step

_FETCH = re.compile(r"(?:GET|POST) .*/responses/([^/]+)(?:/cancel)?")


def awaits_reply(step: Step, outcome: dict[str, Any]) -> bool:
    """Say whether a model step with this outcome has left its reply to be fetched."""
    if step.api != "responses" or not step.request.body.value["params"].get("background"):
        return False
    return is_under_way(body_of(step.api, outcome))


def answered_by(fetch: Step, outcome: dict[str, Any], steps: Sequence[Step]) -> Step | None:
    """Return the model step whose finished reply this outcome of a later request is the first to bring."""
    named = _FETCH.fullmatch(fetch.name) if fetch.kind == "http" else None
    if named is None:
        return None
    body = body_of("responses", outcome)
    if body.get("id") != named[1] or is_under_way(body):
        return None
    for step in reversed(steps[: fetch.number]):
        is_waiting = step.fetched_by is None and awaits_reply(step, step.outcome)
        if is_waiting and body_of(step.api, step.outcome).get("id") == named[1]:
            return step
    return None


def may_fetch(step: Step) -> bool:
    """Say, without reading its outcome, whether the step may be one that `answered_by` pairs."""
    return step.kind == "http" and "/responses/" in step.name


def pass_reply_on(fetch: Step, asker: Step) -> None:
    """Make the reply that a request has brought that of the model's call, with its tokens and its cost."""
    asker.fetched_by, fetch.fetches = fetch, asker
    if fetch.input_tokens or fetch.output_tokens:
        for name in ("input_tokens", "output_tokens", "cached_tokens", "cost"):
            setattr(asker, name, getattr(fetch, name))
            setattr(fetch, name, 0)
