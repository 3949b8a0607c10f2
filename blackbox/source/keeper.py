"""What a session has of its source: an observer that adds the snapshot to the run as it ends."""

from __future__ import annotations

import functools
import itertools
import os

from blackbox.config.settings import SourceSettings
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.scope import within
from blackbox.source import executed, git, keeping
from blackbox.source.collector import GroundCollector, content_of, read_outside_runs
from blackbox.source.early_reads import Guesses, files_read_early
from blackbox.source.keeping import File
from blackbox.trace.errors import say
from blackbox.trace.events import Left, Remembered
from blackbox.trace.run import Trace
from blackbox.trace.source import Snapshot

# Of the files that were read, so many are looked into, with so many bytes in all.
_MAX_READ_FILES = 1000
_MAX_READ_BYTES = 4 << 20
# The latest snapshot of whole files, after all that it was made from.
_latest: tuple[object, Snapshot] | None = None


class SourceKeeper(Observer):
    """It stands after the observers of memory, and before the collector whose files it keeps."""

    def __init__(self, collector: GroundCollector, settings: SourceSettings, recording: Trace | None = None) -> None:
        """For a fork, give its `recording`. Only the files that have changed since are looked into then."""
        self._collector = collector
        self._settings = settings
        self._recording = recording

    def judged(self, log: EventLog) -> None:
        if self._collector.has_seen_more:
            self.run_ending(log)

    def run_ending(self, log: EventLog) -> None:
        if log.trace.source and not (self._collector.is_python or self._collector.read):  # the program has kept its own
            return
        try:
            with within(None):
                snapshot = self._snapshot(log)
        except Exception as error:
            say(f"warning: this run's source could not be kept ({error!r}).")
            return
        if snapshot.commit or snapshot.event.refs["files"].added:
            log.emit(snapshot.event, durable=False)

    def _snapshot(self, log: EventLog) -> Snapshot:
        root = self._collector.root
        modules = self._modules()
        commit = _commit_when_loaded(root, tuple(modules)) if modules else git.commit_of(root)
        if not self._settings.store:
            return Snapshot.of({}, commit, whole=False)
        files = [*modules, *self._files_read(log.trace)]
        if not (log.trace.source or self._recording) and all(file.is_always_whole for file in files):
            return self._snapshot_of_whole(files, commit, log)
        # A resumed run still rests on what it read before.
        kept = dict(log.trace.source.files) if log.trace.source else {}
        if self._recording and (known := self._recording.source):
            kept = {file.path: known.files[file.path] for file in files if known.has(file.path, file.hash)}
            passed_over = (self._recording.ground or {}).get("files", {})
            files = [file for file in files if file.path not in kept and passed_over.get(file.path) != file.hash]
        return Snapshot.of(kept | keeping.files_to_keep(files, self._settings, log.trace, log.redactor), commit)

    def _snapshot_of_whole(self, files: list[File], commit: str | None, log: EventLog) -> Snapshot:
        """Return the snapshot of files that are kept whatever a run has said. Most runs of a service have the same."""
        global _latest
        made_from = (files, commit, self._settings, log.redactor.known)
        latest = _latest
        if latest is None or latest[0] != made_from:
            kept = keeping.files_to_keep(files, self._settings, log.trace, log.redactor)
            latest = _latest = (made_from, Snapshot.of(kept, commit))
        return latest[1]

    def _modules(self) -> list[File]:
        if not self._collector.is_python:
            return []
        return [
            _module(name, data)
            for path, data in list(executed.sources.items())
            if len(data) <= keeping.MAX_CODE_BYTES and (name := self._collector.name_of(path))
        ]

    def _files_read(self, trace: Trace) -> list[File]:
        """Return the files that the run or its program has read, without those that are its memory or its output."""
        collector = self._collector
        read: dict[str, str | None] = dict(collector.read)
        guesses: list[str] = []
        if collector.is_python:
            named, guesses = self._read_early()
            for path, file_hash in [*read_outside_runs.items(), *dict.fromkeys(named).items()]:
                read.setdefault(path, file_hash)
        unsure = dict.fromkeys(path for path in guesses if path not in read)
        if not read and not unsure:
            return []
        left_out = {*collector.written, *_memory_of(trace), *_memory_of(self._recording)}
        if collector.is_python:
            left_out.update(executed.sources)
        files: list[File] = []
        room = _MAX_READ_BYTES
        # The process may have worked in other projects before, as a test suite does.
        own = ((path, read_hash) for path, read_hash in (read | unsure).items() if collector.name_of(path))
        for path, read_hash in itertools.islice(own, _MAX_READ_FILES):
            name = None if path in left_out or room < 0 else collector.name_of(path)
            if name and (file := _file_read(name, path, read_hash, path in unsure)):
                files.append(file)
                room -= len(file.data)
        return files

    def _read_early(self) -> Guesses:
        root = self._collector.root
        if self._recording and self._recording.source:  # it has done the guessing
            paths = [path for path in self._recording.source.paths if not path.endswith(".py")]
            return Guesses([os.path.normpath(os.path.join(root, path)) for path in paths], [])
        return files_read_early(root)


@functools.lru_cache(maxsize=4096)
def _module(name: str, data: bytes) -> File:
    return File(name, data)


@functools.lru_cache(maxsize=_MAX_READ_FILES)
def _file_read(name: str, path: str, read_hash: str | None, is_guess: bool) -> File | None:
    data = content_of(path, read_hash)
    return None if data is None else File(name, data, is_guess=is_guess)


def keeper_for(
    collector: GroundCollector | None, settings: SourceSettings, recording: Trace | None = None
) -> SourceKeeper | None:
    """Return the observer that keeps a collector's files, if there is a collector. A fork goes by its `recording`."""
    if collector is None or (recording and not (recording.source and recording.source.is_whole)):
        return None
    return SourceKeeper(collector, settings, recording)


def _memory_of(trace: Trace | None) -> set[str]:
    names = set()
    for event in trace.events if trace else ():
        if isinstance(event, Remembered):
            names.add(event.name)
        elif isinstance(event, Left):
            names.update(event.files)
    return set(map(os.path.abspath, names))


@functools.lru_cache(maxsize=8)
def _commit_when_loaded(root: str, modules: tuple[File, ...]) -> str | None:
    """Return the commit at the first run with these modules. A `git pull` changes nothing in a service that runs on."""
    return git.commit_of(root)
