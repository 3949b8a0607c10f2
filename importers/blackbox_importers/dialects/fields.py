"""What a dialect may say about a span, and the helpers that dialects share."""

from __future__ import annotations

from typing import Any, TypedDict

from blackbox_importers.spans import as_count


class SpanFields(TypedDict, total=False):
    """What a span says. Values are as it has them, JSON text included. None is the same as leaving a field out."""

    # `model`, `embedding`, `tool`, `retrieval`, `agent`, or `other` for a span that is known to be none of those.
    kind: str | None
    model: Any
    messages: Any
    system: Any
    reply: Any
    finish: Any
    tools: Any
    params: Any
    # Input, output and cached tokens.
    usage: tuple[int, int, int] | None
    cache_write: Any
    answered_by: Any
    provider: Any
    response_id: Any
    tool: Any
    call_id: Any
    # A tool's arguments and result, or what went into and came out of any other span.
    input: Any
    output: Any
    error: Any
    agent: Any
    session: Any
    title: Any
    # How to make this producer capture content.
    setting: str | None
    # What Blackbox's own export adds.
    exact: Any
    # What shows that spans are missing: the ids of others that its trace must hold, how many spans that has, and how
    # many tokens its models wrote.
    related: list[str] | None
    trace_spans: Any
    trace_output_tokens: Any
    # What its reader could not place, each like "a tool result whose call is not in the log".
    left_out: list[str] | None
    # What keeps a request from being rebuilt: `history` that the provider kept, a `hosted` tool, or a flat `prompt`.
    lacks: str | None


def usage(input_tokens: Any, output_tokens: Any, cached_tokens: Any) -> tuple[int, int, int] | None:
    if input_tokens is None and output_tokens is None:
        return None
    return as_count(input_tokens) or 0, as_count(output_tokens) or 0, as_count(cached_tokens) or 0


def indexed(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Return the items of a list that was flattened to `PREFIX.N.KEY`, in the order of N."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 9:
                items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]


def under(attributes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Return the attributes that start with `prefix`, without it."""
    return {key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)}
