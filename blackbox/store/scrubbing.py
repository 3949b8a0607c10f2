"""Taking a secret out of events that were made before it was known.

A token that a tool returns may look like any other text, until a later call passes it as `access_token`. The
`Scrubber` gives each event that holds such a secret a clean twin. Everything else keeps its identity and its hash.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from blackbox.store import spellings
from blackbox.store.redaction import Redactor, kept
from blackbox.store.source_text import redact_lines
from blackbox.store.streamed import streamed_texts
from blackbox.trace.content import Blob, Chain, dumps
from blackbox.trace.events import Event, StepStarted

# The fields of events that hold free text. The reads of the clock and of `uuid` stay, since a replay needs their types.
_TEXTS = ("name", "error", "traceback", "divergence", "unreplayable", "text", "what", "borrowed", "ignored")
# A shorter password is too likely to be an ordinary word in the steps before it.
_SHORTEST_SECRET = 8


class Scrubber:
    """Hides the secrets that a run has learned since its first event."""

    def __init__(self) -> None:
        self._redactor = Redactor(learns=False)
        # By the hash of a blob or a link, its clean twin, or None if it is clean itself.
        self._blobs: dict[bytes, Blob | None] = {}
        self._chains: dict[bytes, Chain | None] = {}
        # The skeletons of the run's first events. With them, a new secret that is in none costs one search.
        self._bones = ""
        self._indexed_events = 0
        self._indexed_content: set[bytes] = set()

    def add(self, secrets: Mapping[str, str], events: Sequence[Event]) -> bool:
        """Hide these secrets too, and return whether any of the run's events so far may hold one."""
        secrets = {secret: mask for secret, mask in secrets.items() if len(secret) >= _SHORTEST_SECRET}
        self._redactor.adopt(secrets)
        parts = []
        for event in events[self._indexed_events :]:
            parts.append(spellings.skeleton(dumps(_texts_of(event))))
            parts += map(_skeleton_of, new_content(event, self._indexed_content))
        self._bones += "".join(parts)
        self._indexed_events = len(events)
        if not any(spellings.may_hold(self._bones, secret) for secret in secrets):
            return False  # and so the twins that were made for those events are still clean
        self._blobs.clear()
        self._chains.clear()
        return True

    def event(self, event: Event) -> Event:
        """Return the event without the secrets, or the same object if it holds none."""
        if not self._redactor.known:
            return event
        texts = _texts_of(event)
        clean = self._redactor.redact(texts)
        refs = {name: self._content(content) for name, content in event.refs.items()}
        if clean is texts and all(refs[name] is content for name, content in event.refs.items()):
            return event
        return event.replace(**clean, refs=refs)

    def tree(self, tree: Any) -> Any:
        """Return the JSON value without the secrets, or the same object if it holds none."""
        return self._redactor.redact(tree)

    def _content(self, content: Blob | Chain) -> Blob | Chain:
        return self._chain(content) if isinstance(content, Chain) else self._blob(content)

    def _chain(self, chain: Chain) -> Chain:
        unseen = []
        link: Chain | None = chain
        while link and link.blob.hash not in self._chains:
            unseen.append(link)
            link = link.parent
        for link in reversed(unseen):
            parent = link.parent and (self._chains[link.parent.blob.hash] or link.parent)
            added = tuple(map(self._blob, link.added))
            is_clean = parent is link.parent and added == link.added
            self._chains[link.blob.hash] = None if is_clean else Chain(parent, added)
        return self._chains[chain.blob.hash] or chain

    def _blob(self, blob: Blob) -> Blob:
        if blob.hash not in self._blobs:
            self._blobs[blob.hash] = None
            bones = _skeleton_of(blob)
            if any(spellings.may_hold(bones, secret) for secret in self._redactor.known):
                twin = self._twin(blob)
                self._blobs[blob.hash] = twin if twin.hash != blob.hash else None
        return self._blobs[blob.hash] or blob

    def _twin(self, blob: Blob) -> Blob:
        redactor, value = self._redactor, blob.value
        if data := _file_content(blob):
            return kept(data, redactor)
        if blob.data.startswith(b'{"source":"') and value.keys() <= {"source", "encoding"}:
            clean = redactor.redact(value) | {"source": redact_lines(value["source"], redactor)}
        elif isinstance(value, dict) and "status" in value and isinstance(body := value.get("body"), str):
            clean = redactor.redact(value | {"body": ""})
            clean["body"] = redactor.redact_stream(body) if value.get("stream") else redactor.redact_body(body)
        else:
            clean = redactor.redact(value)
        return blob if clean == value else Blob.of(_without_broken_uuids(clean))


def new_content(event: Event, seen: set[bytes]) -> Iterator[Blob]:
    """Yield the blobs and links of an event whose hashes are not in `seen`, and add those to it."""
    for content in event.refs.values():
        blobs = []
        while isinstance(content, Chain) and content.blob.hash not in seen:
            blobs += [content.blob, *content.added]
            content = content.parent
        if isinstance(content, Blob):
            blobs.append(content)
        for blob in blobs:
            if blob.hash not in seen:
                seen.add(blob.hash)
                yield blob


def content_hashes(events: Iterable[Event]) -> set[bytes]:
    seen: set[bytes] = set()
    return {blob.hash for event in events for blob in new_content(event, seen)}


def _texts_of(event: Event) -> dict[str, Any]:
    texts = {name: text for name in _TEXTS if (text := getattr(event, name, None))}
    if isinstance(event, StepStarted) and event.kind != "http":  # a replay knows a tool by its name
        texts.pop("name", None)
    return texts


def _file_content(blob: Blob) -> bytes | None:
    """Return the bytes of a binary file as `kept` stores it, or None for any other blob."""
    if not blob.data.startswith(b'{"base64":"') or len(blob.value) != 1:
        return None
    try:
        return base64.b64decode(blob.value["base64"], validate=True)
    except ValueError:
        return None


def _skeleton_of(blob: Blob) -> str:
    """Return the skeleton of a blob, with that of what it holds in pieces or as a binary file."""
    parts = [blob.data]
    if data := _file_content(blob):
        parts.append(data)
    elif b'"stream":true,"body":"' in blob.data and isinstance(blob.value, dict):
        parts.append(dumps(streamed_texts(str(blob.value.get("body")))))
    return spellings.skeleton(b" ".join(parts))


def _without_broken_uuids(tree: Any) -> Any:
    """Turn a UUID that was a secret into its placeholder, since it cannot be rebuilt as a UUID any more."""
    if isinstance(tree, list):
        return [_without_broken_uuids(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("$") == "uuid" and "<secret" in str(tree.get("value")):
        return tree["value"]
    return {key: _without_broken_uuids(item) for key, item in tree.items()}
