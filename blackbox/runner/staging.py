"""Putting another version of the source into a confined host's private files."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
import stat
from pathlib import Path

from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.project import project_root
from blackbox.engine.scope import within
from blackbox.runner.process.launch import script_in
from blackbox.runner.spec import RerunSpec
from blackbox.sandbox import confinement
from blackbox.sandbox.confinement import Backend
from blackbox.source.patch import SourcePatch, Tree
from blackbox.source.project import Disk
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace
from blackbox.workspace.copy import PrivateCopy

# By real path, a file's bytes, or None if there is to be no such file.
Contents = dict[str, bytes | None]


class CannotStage(UsageError):
    """This re-run cannot be given other files than those on the disk."""


def root_of(recording: Trace, store: Path, spec: RerunSpec) -> Path:
    """Return the folder that the run's project is in now. One that a file names is not followed."""
    if spec.root:
        return spec.root
    if recording.ground and not recording.imported:
        return Path(os.path.realpath(Disk(store).root(recording.ground)))
    return Path(os.path.realpath(project_root(store)))


def staged_paths(root: Path, spec: RerunSpec) -> set[str]:
    patches = [patch for patch in (spec.source, spec.check_source) if patch]
    return {os.path.realpath(root / path) for patch in patches for path in patch.files}


class Stage:
    """The files of a spec's `source` and `check_source`. Make it before either has been written."""

    def __init__(self, root: Path, spec: RerunSpec, recording: Trace) -> None:
        source = spec.source or SourcePatch()
        check_source = spec.check_source or source
        paths = source.files.keys() | check_source.files.keys()

        def contents_of(patch: SourcePatch) -> Contents:
            return {os.path.realpath(root / path): Tree(root, patch).data(path) for path in paths}

        self.for_agent = contents_of(source)
        self.for_check = contents_of(check_source)
        on_disk = contents_of(SourcePatch())
        here = confinement.current
        assert here and here.whole_process
        if outside := [path for path in on_disk if not Path(path).is_relative_to(root)]:
            raise CannotStage(f"A link leads out of the project to {outside[0]}, which is not the project's to change.")
        if here.backend is not Backend.NAMESPACES:
            _require_python_to_read([path for path in on_disk if on_disk[path] != self.for_agent[path]], recording)
        here.staged = sorted(on_disk)

    def put_into(self, copy: PrivateCopy) -> None:
        """Give the copy of a workspace, which was filled from the recording, the files that lie inside it."""
        write_files({place: data for place, data in self._placed(self.for_agent, copy).items() if copy.holds(place)})

    def before_check(self, copy: PrivateCopy | None) -> Observer:
        return _FilesOfCheck(self._placed(self.for_agent, copy), self._placed(self.for_check, copy))

    def _placed(self, contents: Contents, copy: PrivateCopy | None) -> Contents:
        if copy is None:
            return contents
        return {copy.path_in_copy(path, writing=True) or path: data for path, data in contents.items()}


class _FilesOfCheck(Observer):
    """Once the agent has ended, gives the check the files of its own version: a grader, a list of expected answers."""

    def __init__(self, for_agent: Contents, for_check: Contents) -> None:
        self._for_agent = for_agent
        self._differing = {path: data for path, data in for_check.items() if data != for_agent[path]}

    def run_ending(self, log: EventLog) -> None:
        with within(None):
            # A file that the agent has edited is its work, which the check is to see.
            write_files({path: data for path, data in self._differing.items() if _read(path) == self._for_agent[path]})


def _require_python_to_read(paths: list[str], recording: Trace) -> None:
    """Refuse a command that would read these files itself. With no overlay, only Python's functions find the layer."""
    origin = relocated(recording)
    if not (command := origin.get("command")):
        return
    argv = command["argv"]
    words = [word for index, word in enumerate(argv) if index != script_in(argv)]
    named = {os.path.realpath(os.path.join(origin["folder"], word)) for word in words if word.endswith(".py")}
    for path in paths:
        if path in named or command["how"] != "python":
            raise CannotStage(
                f"This system has no overlay for files, so the command of run {recording.id} cannot be given another "
                f"version of {os.path.basename(path)}. Record it as `python SCRIPT`, or run today's: --today"
            )


def write_files(contents: Contents) -> None:
    """Write the files, which only a confined process may do, and drop the bytecode that Python has kept of them."""
    assert confinement.covers_process()
    for path, data in contents.items():
        try:
            _write(path, data)
        except OSError as error:
            raise CannotStage(f"The re-run cannot be given another version of {path}: {error.strerror}.") from None


def _write(path: str, data: bytes | None) -> None:
    if path.endswith(".py"):
        # Python trusts bytecode whose source has the same size and was saved in the same second.
        cache = os.path.dirname(importlib.util.cache_from_source(path))
        for name in glob.glob(f"{glob.escape(Path(path).stem)}.*.pyc", root_dir=cache):
            os.unlink(os.path.join(cache, name))
    if _read(path) == data:
        return
    mode = None
    with contextlib.suppress(FileNotFoundError):
        mode = stat.S_IMODE(os.stat(path).st_mode)
        os.unlink(path)  # it may be read-only
    if data is not None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(data)
        if mode is not None:
            os.chmod(path, mode)


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None
