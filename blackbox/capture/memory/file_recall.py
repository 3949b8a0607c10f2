"""Putting the files that were a run's memory back, among a re-run's private files."""

from __future__ import annotations

import base64
import contextlib
import os
from collections import defaultdict, deque
from pathlib import Path

from blackbox.capture.memory.entries import Entry, Kind
from blackbox.capture.memory.files import fingerprint_of
from blackbox.capture.memory.shared_files import with_others
from blackbox.engine.log import EventLog
from blackbox.engine.scope import within


class FileRecall:
    def __init__(self, log: EventLog, folder: str, entries: list[Entry]) -> None:
        self._log = log
        self._folder = folder
        self._entries = entries
        self._cut: set[str] = set()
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
            elif entry.about.get("form") == "start":
                paths += self._cut_back(entry)
            elif "form" in entry.about:
                paths.append(self._write(entry))
        return paths

    def served(self, call: str) -> list[str]:
        """Make the edits of a tool that has been served in place of running, and return their paths."""
        due = [edits.popleft() for edits in self._edits.get(call, {}).values() if edits]
        return [self._write(edit) for edit in due if edit.name in self._cut or not edit.about.get("adds")]

    def _cut_back(self, entry: Entry) -> list[str]:
        """Take away what has been added to a file since the run came to it, if it still begins the same."""
        path, length = os.path.join(self._folder, entry.name), entry.about["length"]
        with contextlib.suppress(OSError):
            if fingerprint_of(path, length) == entry.about["start"]:
                with open(path, "r+b") as file:
                    file.truncate(length)
                self._cut.add(entry.name)
                return [path]
        return []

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
                    content = text.encode() if form == "text" else base64.b64decode(text)
                    if shared := entry.about.get("shared"):
                        today = Path(path).read_bytes() if os.path.exists(path) else None
                        content = with_others(content, today, has_lines=shared == "lines")
                    with open(path, "ab" if entry.about.get("adds") else "wb") as file:
                        file.write(content)
        except OSError as error:
            self._log.note(f"{entry.name} could not be put back as it was ({error.strerror}).")
        return path
