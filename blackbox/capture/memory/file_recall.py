"""Putting the files that were a run's memory back, among a re-run's private files."""

from __future__ import annotations

import base64
import contextlib
import os
from collections import defaultdict, deque

from blackbox.capture.memory.entries import Entry, Kind
from blackbox.engine.log import EventLog
from blackbox.engine.scope import within


class FileRecall:
    def __init__(self, log: EventLog, folder: str, entries: list[Entry]) -> None:
        self._log = log
        self._folder = folder
        self._entries = entries
        # By call and file, what a tool left there each time.
        self._edits: dict[str, dict[str, deque[Entry]]] = defaultdict(lambda: defaultdict(deque))

    def restore(self) -> list[str]:
        """Put the files back, and return their paths."""
        paths = []
        self._edits.clear()
        for entry in self._entries:
            if entry.kind == Kind.EDIT:
                self._edits[entry.about["call"]][entry.name].append(entry)
            elif entry.kind == Kind.FOLDER:
                paths += self._remove_later_files(entry)
            elif "form" in entry.about:
                paths.append(self._write(entry))
        return paths

    def served(self, call: str) -> list[str]:
        """Make the edits of a tool that has been served in place of running, and return their paths."""
        return [self._write(edits.popleft()) for edits in self._edits.get(call, {}).values() if edits]

    def _remove_later_files(self, entry: Entry) -> list[str]:
        folder, removed = os.path.join(self._folder, entry.name), []
        with contextlib.suppress(OSError):
            for name in set(os.listdir(folder)) - set(entry.items):
                if os.path.isfile(path := os.path.join(folder, name)):
                    os.unlink(path)
                    removed.append(path)
        return removed

    def _write(self, entry: Entry) -> str:
        path, form, text = os.path.join(self._folder, entry.name), entry.about["form"], "".join(entry.items)
        try:
            with within(None):
                if form == "absent":
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(path)
                elif form == "size":
                    self._log.note(f"{entry.name} held a secret that could not be hidden, so it is read as it is now.")
                else:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    with open(path, "wb") as file:
                        file.write(text.encode() if form == "text" else base64.b64decode(text))
        except OSError as error:
            self._log.note(f"{entry.name} could not be put back as it was ({error.strerror}).")
        return path
