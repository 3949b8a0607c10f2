"""Finding the text that a streamed reply sends in pieces, since no one piece need hold the whole of a secret."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from blackbox.trace.content import loads
from blackbox.trace.providers import sse

# Text that a stream sends in pieces.
_STREAMED_FIELDS = {
    "content",
    "text",
    "arguments",
    "partial_json",
    "thinking",
    "delta",
    "refusal",
    "response",
    "transcript",
}
_STREAMED_FIELDS |= {"reasoning", "reasoning_content", "input", "generation", "outputText", "summary"}


def is_json_or_stream(text: str) -> bool:
    try:
        loads(text)
    except (ValueError, RecursionError):
        return bool(stream_events(text))
    return True


def stream_events(text: str) -> dict[tuple[int, int], Any]:
    """Return the JSON events of a streamed body, each by its place in the text."""
    return {(payload.start, payload.end): payload.value for payload in sse.placed_payloads(text)}


def channels_of(events: Iterable[Any]) -> Iterable[list[tuple[dict[str, Any], str]]]:
    channels: dict[Any, list[tuple[dict[str, Any], str]]] = defaultdict(list)
    for event in events:
        for path, holder, key in _fragments(event, ()):
            channels[path].append((holder, key))
    return channels.values()


def streamed_texts(body: str) -> list[str]:
    """Return each text that a streamed body sends in pieces, whole."""
    return ["".join(holder[key] for holder, key in channel) for channel in channels_of(stream_events(body).values())]


def _fragments(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, dict[str, Any], str]]:
    """Yield each piece of streamed text in one event: the place that it adds to, its object and its key."""
    if isinstance(tree, list):
        for item in tree:
            yield from _fragments(item, path)
    elif isinstance(tree, dict):
        path = (*path, *(str(tree.get(key)) for key in ("type", "index", "output_index", "content_index")))
        for key, item in tree.items():
            if isinstance(item, str) and key in _STREAMED_FIELDS:
                # A call's first fragment has a `type` that its later ones lack.
                yield (*(part for part in path if part not in ("function", "None")), key), tree, key
            else:
                yield from _fragments(item, (*path, key))


def without_logprobs(tree: Any) -> Any:
    """Blank the log probabilities, which spell a reply out token by token, secret and all."""
    if isinstance(tree, list):
        return [without_logprobs(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    clean = {key: without_logprobs(item) for key, item in tree.items()}
    if tree.get("logprobs"):
        clean["logprobs"] = [] if isinstance(tree["logprobs"], list) else None
    return clean
