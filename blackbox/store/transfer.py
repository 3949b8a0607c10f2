"""Events on their way to another process or store, each with the content that has not gone before it."""

from __future__ import annotations

from collections.abc import Iterable

from blackbox.store.blobs import Content, Damage
from blackbox.store.events import event_bytes, parse_event, resolve
from blackbox.trace.content import Blob, Chain
from blackbox.trace.events import Event


class Sender:
    """Packs events for one recipient, and remembers which content it has been sent."""

    def __init__(self, known: Iterable[bytes] = ()) -> None:
        """Start with the hashes of any content that the recipient has already."""
        self._sent = set(known)

    def pack(self, event: Event) -> tuple[bytes, list[bytes]]:
        """Return the event's bytes, and the bytes of each blob that it needs and that has not been sent."""
        blobs: list[Blob] = []
        for content in event.refs.values():
            if not isinstance(content, Chain):
                blobs.append(content)
                continue
            link: Chain | None = content
            while link and link.blob.hash not in self._sent:
                blobs += [*link.added, link.blob]
                link = link.parent
        fresh = {blob.hash: blob.data for blob in blobs if blob.hash not in self._sent}
        self._sent.update(fresh)
        return event_bytes(event), list(fresh.values())


class Recipient(Content):
    """Unpacks what a `Sender` packed."""

    def __init__(self) -> None:
        super().__init__()
        self._blobs: dict[bytes, Blob] = {}

    def blob(self, name: bytes) -> Blob:
        if name not in self._blobs:
            raise Damage(f"content {name.hex()} is missing or was edited")
        return self._blobs[name]

    def add(self, contents: Iterable[bytes]) -> None:
        self._blobs.update((blob.hash, blob) for blob in map(Blob, contents))

    def unpack(self, data: bytes, contents: Iterable[bytes] = ()) -> Event:
        self.add(contents)
        return resolve(parse_event(data), self)
