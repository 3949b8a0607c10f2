"""What a proof or a diagnosis has found out so far, kept beside the run when it is cut short.

The next call continues from there if it asks the same question of the same code. One that ended is never continued.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
from pathlib import Path
from typing import Any

from blackbox.causes.normalize import canonical
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.trace import values
from blackbox.trace.run import CHECKPOINT

_MARK = "rests on"


class Checkpoint:
    def __init__(self, prepared: PreparedRerun, host: Host, question: Any) -> None:
        self._store = prepared.project.store
        self._recording = prepared.recording
        self._key = host.call(functools.partial(_key_of, prepared, question))
        self._entries: dict[str, Any] = {}
        for note in self._recording.annotations:
            if note["kind"] == CHECKPOINT and note["key"] == self._key:
                self._entries = dict(note["entries"])
        # How many entries came from an earlier call.
        self.resumed = len(self._entries)

    def get(self, name: str) -> Any:
        return self._entries.get(name)

    def put(self, name: str, entry: Any) -> None:
        self._entries[name] = entry

    def rest_on(self, mark: Any) -> None:
        """Start afresh unless the entries were made under this mark, which was not yet known as they were loaded."""
        if self.get(_MARK) != mark:
            self.clear()
            self._entries, self.resumed = {_MARK: mark}, 0

    def save(self) -> None:
        """Store the entries, so that the next call continues from them."""
        if len(self._entries) > self.resumed:
            self._store.annotate(self._recording, CHECKPOINT, key=self._key, entries=self._entries)

    def clear(self) -> None:
        """Drop the stored entries, so that the next call starts afresh."""
        if self.resumed:
            self._store.annotate(self._recording, CHECKPOINT, key=self._key, entries={})


def _key_of(prepared: PreparedRerun, question: Any, executor: Executor) -> str:
    permissions = prepared.spec.rules.permissions
    target = executor.target
    stubs = {name: _version_of(stub) for name, stub in permissions.stubs.items()}
    conditions = [sorted(permissions.allow), sorted(permissions.allow_hosts), stubs]
    code = [_version_of(target.criteria.check), _version_of(target.agent), prepared.source.patch.key]
    return hashlib.sha256(canonical([question, conditions, target.criteria.to_json(), *code]).encode()).hexdigest()[:16]


def _version_of(thing: Any) -> Any:
    """Return JSON that changes when a function's file is edited, or when a value is another."""
    if not callable(thing):
        return values.encode(thing)
    function = inspect.unwrap(getattr(thing, "func", thing))
    code = getattr(function, "__code__", None)
    if code is None:
        texts = [text for text in getattr(function, "__dict__", {}).values() if isinstance(text, str)]
        return [type(function).__name__, texts]
    source = b""
    with contextlib.suppress(OSError):
        source = Path(code.co_filename).read_bytes()
    return [code.co_qualname, code.co_firstlineno, hashlib.sha256(source + code.co_code).hexdigest()]
