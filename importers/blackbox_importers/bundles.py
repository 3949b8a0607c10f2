"""Runs as one portable file, with their forks, trials and proofs. See docs/store.md.

Content and events are kept as the very text that was hashed, so a tool that re-orders keys or re-indents changes
nothing.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, get_type_hints

import msgspec

from blackbox.store import Store
from blackbox.store.blobs import Damage
from blackbox.store.events import event_bytes
from blackbox.store.transfer import Recipient, Sender
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.events import SourceKept
from blackbox.trace.run import Summary, Trace
from blackbox.trace.source import Snapshot
from blackbox_importers.files.limits import CUT, BrokenInput
from blackbox_importers.spans import objects

VERSION = 1
_VERSION_KEY = "blackbox_bundle"
_ENDED = ("done", "error", "crashed", "lost", "stopped", "held", "diverged")
_SUMMARY = {name: kind for name, kind in get_type_hints(Summary).items() if name != "result"}


def with_descendants(store: Store, runs: Iterable[Trace]) -> Iterator[Trace]:
    """Yield each run, then all that descends from it."""
    seen: set[str] = set()
    pending = [run.id for run in runs][::-1]
    while pending:
        if (run := pending.pop()) not in seen:
            seen.add(run)
            yield store.load(run)
            pending += [child.id for child in store.runs(parent=run, trials=True)]


def write_lines(runs: Iterable[Trace], *, source: bool = False) -> Iterator[bytes]:
    """Yield the lines of a bundle of these runs. Without `source`, it has only the cited lines of that."""
    yield dumps({_VERSION_KEY: VERSION})
    sender = Sender()
    total = 0
    for trace in runs:
        packed = [sender.pack(event) for event in (trace.events if source else trace.events_with_cited_source())]
        yield from (dumps({"content": data.decode()}) for _, contents in packed for data in contents)
        events = [data for data, _ in packed]
        head = {"run": trace.id, "hash": _chain_hash(events), "status": trace.status, "incomplete": trace.incomplete}
        yield dumps(head | {"events": [data.decode() for data in events], "annotations": trace.shared_annotations})
        total += 1
    yield dumps({"runs": total})


def _chain_hash(events: Iterable[bytes]) -> str:
    head = b""
    for data in events:
        head = digest(head + data)
    return head.hex()


class BundleReader:
    def __init__(self) -> None:
        self._content = Recipient()
        # How many runs the bundle that is open has given.
        self._runs: int | None = None

    def takes(self, record: Any) -> bool:
        """Return whether the record opens a bundle or is inside one."""
        return isinstance(record, dict) and (self._runs is not None or _VERSION_KEY in record)

    def close(self) -> None:
        if self._runs is not None:
            raise BrokenInput("the bundle is cut short")

    def read(self, record: dict[str, Any], store: Store) -> tuple[Trace, list[dict[str, Any]]] | None:
        """Take in one line. If it is a run, return that and its annotations."""
        if CUT in record:
            return None
        if _VERSION_KEY in record:
            if record[_VERSION_KEY] != VERSION:
                found = record[_VERSION_KEY]
                raise BrokenInput(
                    f"the bundle has version {found}, and this Blackbox reads {VERSION}. Upgrade Blackbox"
                )
            self._runs = 0
        elif isinstance(record.get("content"), str):
            try:
                loads(content := record["content"].encode(errors="replace"))
            except (ValueError, RecursionError):
                raise BrokenInput("some of the bundle's content is not JSON, so it was edited") from None
            self._content.add([content])
        elif "run" in record:
            self._runs = (self._runs or 0) + 1
            return self._read_run(record, store)
        elif record.get("runs") == self._runs:
            self._runs = None
        else:
            raise BrokenInput("a run is missing from the bundle, or a line was edited")
        return None

    def _read_run(self, record: dict[str, Any], store: Store) -> tuple[Trace, list[dict[str, Any]]]:
        try:
            events = [text.encode() for text in record["events"]]
            if _chain_hash(events) != record["hash"]:
                raise Damage("its events do not match their hash")
            trace = Trace.of(map(self._content.unpack, events))
            notes = objects(record["annotations"])
            _require_sound(trace, notes)
        except Damage as damage:
            raise BrokenInput(f"run {record['run']} is damaged: {damage}") from None
        except Exception:
            raise BrokenInput(f"run {record['run']} is not as Blackbox writes it") from None
        for event in trace.events_of(SourceKept):
            try:
                Snapshot(event).require_sound()
            except (ValueError, LookupError, TypeError) as error:
                raise BrokenInput(f"run {trace.id} is not as Blackbox writes it: {error}") from None
        if trace.status == "running":  # its process is elsewhere, and will add nothing here
            trace.status = record["status"] if record.get("status") in _ENDED else "stopped"
        trace.imported, trace.incomplete = True, record.get("incomplete") is True
        with contextlib.suppress(UsageError):
            ours, theirs = _without_source(store.load(trace.id)), _without_source(trace)
            if ours[: len(theirs)] != theirs[: len(ours)]:
                raise BrokenInput(f"the store has another run with the id {trace.id}")
        return trace, notes


def _without_source(trace: Trace) -> list[bytes]:
    """Return the events by which two copies of a run are compared, of which one may have only the cited lines."""
    return [event_bytes(event) for event in trace.events if not isinstance(event, SourceKept)]


def _require_sound(trace: Trace, notes: list[dict[str, Any]]) -> None:
    """Raise if the store or a later reader would."""
    twin = Trace.of(trace.events)
    for name, kind in _SUMMARY.items():
        _require_column(getattr(twin, name), kind, escaped=name in ("name", "error"))
    for note in notes:
        _require_column(note["kind"], str)
        if note["kind"] == "mark":
            _require_column(note["passed"], bool | None)
        _require_column(note.get("level", 0), int)
        twin.annotate(note)
    twin.to_json()
    for name in ("criteria", "change", "guardian"):
        msgspec.convert(trace.header(name), dict[str, Any] | None)
    msgspec.convert((trace.header("change") or {"kind": ""})["kind"], str)
    numbered = all(step.number == n and 0 <= (step.parent or 0) < n for n, step in enumerate(trace.steps, 1))
    if not (numbered and re.fullmatch("[0-9a-f]{12}", trace.id)):
        raise ValueError


def _require_column(value: Any, kind: Any, *, escaped: bool = False) -> None:
    """Raise unless the value has this type and fits SQLite, which takes only 64 bits and whole Unicode."""
    msgspec.convert(value, kind)
    if isinstance(value, int):
        value.to_bytes(8, signed=True)
    elif isinstance(value, str) and not escaped:
        value.encode()
