"""What a proof or a diagnosis has found out so far, kept beside the run when it is cut short.

The next call continues from there if it asks the same question of the same code. One that ended is never continued.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
from pathlib import Path
from typing import Any

from blackbox.causes.normalize import canonical
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.trace import values


class Ledger:
    def __init__(self, prepared: PreparedRerun, executor: Executor, question: Any) -> None:
        permissions, criteria = prepared.spec.rules.permissions, executor.target.criteria
        conditions = [
            sorted(permissions.allow),
            sorted(permissions.allow_hosts),
            {name: _mark(s) for name, s in permissions.stubs.items()},
        ]
        what = [question, conditions, criteria.to_json(), _mark(criteria.check), _mark(executor.target.agent)]
        self._key = hashlib.sha256(canonical(what).encode()).hexdigest()[:16]
        self._store, self._recording = prepared.project.store, prepared.recording
        notes = [note for note in self._recording.annotations if note["kind"] == "ledger" and note["key"] == self._key]
        self._entries: dict[str, Any] = dict(notes[-1]["entries"]) if notes else {}
        self.resumed = len(self._entries)

    def get(self, name: str) -> Any:
        return self._entries.get(name)

    def put(self, name: str, entry: Any) -> None:
        self._entries[name] = entry

    def keep(self) -> None:
        if len(self._entries) > self.resumed:
            self._store.annotate(self._recording, "ledger", key=self._key, entries=self._entries)

    def clear(self) -> None:
        if self.resumed:
            self._store.annotate(self._recording, "ledger", key=self._key, entries={})


def _mark(thing: Any) -> Any:
    """What changes when a function's file is edited, or a value is another."""
    if not callable(thing):
        return values.encode(thing)
    function = inspect.unwrap(getattr(thing, "func", thing))
    code = getattr(function, "__code__", None)
    if code is None:
        return [
            type(function).__name__,
            [text for text in getattr(function, "__dict__", {}).values() if isinstance(text, str)],
        ]
    source = b""
    with contextlib.suppress(OSError):
        source = Path(code.co_filename).read_bytes()
    return [code.co_qualname, code.co_firstlineno, hashlib.sha256(source + code.co_code).hexdigest()]
