"""Taking down what a run rests on: the code that it reached, the files that it read, and its packages.

A stored run calls this its `ground`. `audit.py` reports what the process opens and starts.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.project import project_root
from blackbox.engine.scope import within
from blackbox.source import executed, project
from blackbox.source.dependencies import Dependencies
from blackbox.source.keeping import MAX_TEXT_BYTES
from blackbox.source.project import Ground
from blackbox.source.syntax import FILE, MODULE, SCRIPT
from blackbox.store.redaction import Redactor, kept
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace import events
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError, say
from blackbox.trace.source import hash_bytes
from blackbox.trace.user_code import OWN_FOLDER, is_library_file

_MAX_FILES = 5000
_MAX_COMMAND_WORDS = 2000
_MAX_CONTENTS = 256
# Of a command's outputs, this many are kept with its run, each up to this size.
_MAX_KEPT_FILES = 100
_MAX_KEPT_BYTES = 4 << 20
_NO_EVIDENCE = re.compile(r"[/\\](?:\.git|\.blackbox|__pycache__|node_modules|\.\w+_cache)[/\\]|\.pyc$")
# If one of these is loaded, the user's functions may have run in other processes.
_WORKER_MODULES = (
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.popen_spawn_win32",
    "multiprocessing.popen_forkserver",
    "joblib.externals.loky.backend.popen_loky_posix",
    "distributed.worker",
    "ray",
)


class _Stamp(NamedTuple):
    """What changes whenever a file does."""

    size: int
    modified: int
    changed: int
    inode: int


class _Written(NamedTuple):
    # How the file stood before the run, if the run did not empty it.
    before: _Stamp | None
    # Whether what was there stays, and so is no part of this run's output.
    appends: bool = True


class _HashedCode(NamedTuple):
    # By file, the hash of each unit.
    units: dict[str, dict[str, str | None]]
    packages: set[str]


# What the program reads outside any run, such as its settings, every later run may rest on.
read_outside_runs: dict[str, str] = {}
_file_hashes: dict[str, tuple[_Stamp, str | None]] = {}
_hashed_code: dict[Any, _HashedCode] = {}
# By hash, what small files held when they were opened, the latest last.
_contents: dict[str, bytes] = {}
# By the project's folder, the store's and a path: its name in the project, if it is one of the project's files.
_names: dict[tuple[str, str, str], str | None] = {}


class GroundCollector(Observer):
    def __init__(
        self, store: Path, *, python: bool = True, check: Callable[..., Any] | None = None, whole_program: bool = False
    ) -> None:
        """Start collecting. Without `python`, the run is another program, and the files that it wrote are kept.

        The code of `check` counts although it may not have run yet. With `whole_program`, so does each file's top.
        """
        self.root = str(project_root(store))
        # By path, the hash of each file when it was first read.
        self.read: dict[str, str] = {}
        self.written: dict[str, _Written] = {}
        # The patterns that the run looked files up by.
        self.listed: set[str] = set()
        self.forked = False
        self._store = str(store)
        self.is_python = python
        self._check = check
        self._whole_program = whole_program
        self._depends: list[str] = []
        # The files that were named to another program.
        self._programs: set[str] = set()
        # What the process had read outside runs, and how many modules it had loaded, when the run ended.
        self._seen_at_end: tuple[dict[str, str], int] = ({}, 0)

    def is_evidence(self, path: str) -> bool:
        """Say whether a file is one of the project's own, and neither a secret, a cache nor one of Blackbox's."""
        folder, name = os.path.split(path)
        if not _is_inside(path, self.root) or _is_inside(path, self._store) or path.startswith(OWN_FOLDER):
            return False
        if name in ("blackbox.toml", "models.yaml") and Path.cwd().is_relative_to(folder):
            return False
        return not (_NO_EVIDENCE.search(path) or is_library_file(path) or SECRET_FILE.fullmatch(name))

    def name_of(self, path: str) -> str | None:
        """Return a file's path from the project's folder, or None if it is not one of the project's own."""
        key = (self.root, self._store, path)
        try:
            return _names[key]
        except KeyError:
            if len(_names) > _MAX_FILES:
                _names.clear()
            name = _names[key] = self._relative(path) if self.is_evidence(path) else None
            return name

    def make_room(self) -> None:
        """Forget what was read in other projects, if there is so much of it that this one's files might not count."""
        if len(self.read) > _MAX_FILES // 2:
            for path in [path for path in list(self.read) if not self.is_evidence(path)]:
                self.read.pop(path, None)

    def note_open(self, path: str, flags: int) -> None:
        if not self.is_evidence(path) or len(self.read) + len(self.written) >= _MAX_FILES:
            return
        reads = not flags & (os.O_WRONLY | os.O_TRUNC)
        # A run rests on what it read first. Between runs, a file is read again to take up an edit, as in a notebook.
        counts = path not in self.read or self.read is read_outside_runs
        if reads and counts and path not in self.written and (file_hash := _hash_of(path)):
            self.read[path] = file_hash
        if flags & (os.O_WRONLY | os.O_RDWR):
            if flags & os.O_TRUNC:
                self.written[path] = _Written(None)
            elif path not in self.written:
                self.written[path] = _Written(_stamp_of(path))

    def note_command(self, words: Iterable[str], folder: str) -> None:
        """Count the files that a command names as read, and those that they name. What else it reads is not seen."""
        for word in itertools.islice(words, _MAX_COMMAND_WORDS):
            path = os.path.abspath(os.path.join(folder, word))
            self.note_open(path, os.O_RDONLY)
            if path in self.read and path not in self._programs:
                self._programs.add(path)
                self.note_command(self._files_named_in(path), folder)

    def _files_named_in(self, path: str) -> list[str]:
        with within(None):
            if path.endswith(".py"):
                return project.imported_by(path, self.root)
            if path.endswith((".sh", ".bash")):
                return re.findall(r"[\w./-]+", Path(path).read_text(errors="replace"))
        return []

    def declare(self, depends: Iterable[str], outputs: Iterable[str]) -> None:
        """Take the user's word for what a command reads and writes. Call this before it starts."""
        for pattern in depends:
            relative = self._relative(os.path.abspath(pattern))
            self._depends.append(relative)
            matches = project.files_matching(self.root, relative)
            if not matches:
                raise UsageError(f"--depends {pattern} matches no file.")
            for match in matches:
                path = os.path.normpath(f"{self.root}/{match}")
                self.read[path] = _hash_of(path) or ""
        with contextlib.suppress(OSError):
            self.note_open(os.readlink("/proc/self/fd/0"), os.O_RDONLY)
        for path in map(os.path.abspath, outputs):
            self.written[path] = _Written(_stamp_of(path), appends=False)

    @property
    def has_seen_more(self) -> bool:
        """Say whether a file has been read or loaded since the run ended, as its check may do."""
        return self.is_python and self._seen_at_end != (read_outside_runs, len(executed.sources))

    def judged(self, log: EventLog) -> None:
        if self.has_seen_more:
            self.run_ending(log)

    def run_ending(self, log: EventLog) -> None:
        self._seen_at_end = (dict(read_outside_runs), len(executed.sources))
        if refs := self.refs(log.redactor, log.trace.ground):
            log.emit(events.Ground(refs=refs), durable=False)

    def refs(self, redactor: Redactor, earlier: Ground | None) -> dict[str, Blob] | None:
        """Return the content of the run's `ground` event. `earlier` is from inside the program, or before a resume."""
        try:
            with within(None):
                ground = self._ground()
                if earlier:
                    ground = self._merge(earlier, ground)
                refs = {"ground": Blob.of(ground)}
                if not self.is_python:
                    refs |= self._kept_outputs(ground["wrote"], redactor)
                return refs
        except Exception as error:
            say(f"warning: what this run rested on could not be noted ({error!r}).")
            return None

    def _merge(self, earlier: Ground, own: Ground) -> Ground:
        wrote = earlier["wrote"] | own["wrote"]
        files = {path: file_hash for path, file_hash in (earlier["files"] | own["files"]).items() if path not in wrote}
        depends = sorted({*earlier["depends"], *own["depends"]})
        # Only the process that ran the code knows which code that was.
        code_from = earlier | own if self.is_python else earlier
        return code_from | {"files": files, "wrote": wrote, "depends": depends}

    def _kept_outputs(self, paths: Iterable[str], redactor: Redactor) -> dict[str, Blob]:
        stamps = {path: _stamp_of(f"{self.root}/{path}") for path in paths}
        small = [path for path, stamp in stamps.items() if stamp and stamp.size <= _MAX_KEPT_BYTES]
        # The space keeps a file's name apart from the event's other keys.
        return {f"{path} ": kept(Path(self.root, path).read_bytes(), redactor) for path in small[:_MAX_KEPT_FILES]}

    def _ground(self) -> Ground:
        why_whole = None
        hashed = _HashedCode({}, set())
        read = dict(self.read)
        if self.is_python:
            why_whole = self._why_whole_files()
            hashed = self._hash_code(whole_files=bool(why_whole))
            outside = {path: value for path, value in list(read_outside_runs.items()) if self.name_of(path)}
            read = outside | read
        code = {self._relative(path): units for path, units in hashed.units.items()}
        files = {}
        for path in sorted(read.keys() - executed.sources.keys()):
            if units := self._units_of_program(path):
                code[self._relative(path)] = units
            else:
                files[self._relative(path)] = read[path]
        wrote = self._outputs()
        files = {path: file_hash for path, file_hash in files.items() if path not in wrote}
        packages: dict[str, str] = {}
        for name in sorted(hashed.packages - {"blackbox"}):
            packages |= project.distributions_of(name)
        return {
            "root": self.root,
            "inside": _way_up(self._store, self.root) if _is_inside(self._store, self.root) else None,
            "code": code,
            "whole": why_whole,
            "files": files,
            "depends": self._depends + self._patterns_read_in_full(set(files)),
            "wrote": wrote,
            "packages": packages,
            "sites": [self._relative(site) if _is_inside(site, self.root) else site for site in project.own_sites()],
        }

    def _units_of_program(self, path: str) -> dict[str, str | None] | None:
        """Hash a Python file that another process ran by its syntax, as a whole."""
        if path in self._programs and path.endswith(".py"):
            return project.Disk(Path(self._store)).units(path, ["", FILE])
        return None

    def _outputs(self) -> dict[str, dict[str, Any]]:
        """Return each written file's `hash`, and `after` how many bytes this run's part begins."""
        outputs = {}
        for path, (before, appends) in list(self.written.items()):
            now = _stamp_of(path)
            if now and now != before:
                after = before.size if before and appends and now.size > before.size else 0
                outputs[self._relative(path)] = {"hash": _hash_of(path), "after": after}
        return outputs

    def _patterns_read_in_full(self, read: set[str]) -> list[str]:
        """Return the patterns of which the run read every match. It would have read a new match too."""
        if not read:
            return []
        patterns = sorted(map(self._relative, self.listed))
        matches = {pattern: project.files_matching(self.root, pattern) for pattern in patterns}
        return [pattern for pattern in patterns if matches[pattern] and read.issuperset(matches[pattern])]

    def _why_whole_files(self) -> str | None:
        if self.forked or any(name in sys.modules for name in _WORKER_MODULES):
            return "part of it may have run in other processes"
        if not executed.can_tell_functions():
            return "this Python cannot tell cheaply which functions ran"
        return None

    def _hash_code(self, *, whole_files: bool) -> _HashedCode:
        """Hash the units that have run and those that they use. That is done again only once more has run."""
        sources = dict(executed.sources)
        check = getattr(self._check, "__code__", None)
        main = getattr(sys.modules.get("__main__"), "__file__", None)
        function_count = executed.count_functions_run()
        key = (whole_files, self._whole_program, function_count, *sources.items(), check, main)
        if known := _hashed_code.get(key):
            return known

        functions, dependencies = executed.functions_run(), Dependencies(sources)
        for path in sources:
            units = list(functions.get(path, ()))
            if whole_files:
                units.append(FILE)
            elif self._whole_program:
                units.append(MODULE)
            if main and path == executed.users_path(main):
                units.append(SCRIPT)
            for unit in units:
                dependencies.add(path, unit)
        if isinstance(check, CodeType):
            dependencies.add(executed.users_path(check.co_filename) or "", executed.unit_of(check), unobserved=True)
        hashed = _HashedCode({}, dependencies.packages)
        for path, reached in sorted(dependencies.units.items()):
            if file := dependencies.parsed(path):
                hashed.units[path] = {"": hash_bytes(sources[path])}
                hashed.units[path] |= {unit: file.hash(unit) for unit in sorted(reached)}
        if len(_hashed_code) > 16:
            _hashed_code.clear()
        _hashed_code[key] = hashed
        return hashed

    def _relative(self, path: str) -> str:
        return _relative_to(self.root, path)


@functools.lru_cache(maxsize=2 * _MAX_FILES)
def _relative_to(root: str, path: str) -> str:
    with contextlib.suppress(ValueError):  # it is on another drive
        path = os.path.relpath(path, root)
    return path.replace(os.sep, "/")


def collector_for_run(
    store: Path, check: Callable[..., Any] | None = None, *, whole_program: bool = False
) -> GroundCollector | None:
    """Return a collector for a run in this process, or None if the working folder is gone."""
    try:
        return GroundCollector(store, check=check, whole_program=whole_program)
    except OSError:
        return None


@functools.lru_cache(maxsize=16)
def _way_up(store: str, root: str) -> str:
    return os.path.relpath(root, store)


def _is_inside(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip(os.sep) + os.sep)


def _stamp_of(path: str) -> _Stamp | None:
    """Return the stamp of a regular file, or None for anything else."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _hash_of(path: str) -> str | None:
    stamp = _stamp_of(path)
    if stamp is None:
        return None
    known = _file_hashes.get(path)
    if known is None or known[0] != stamp:
        file_hash = _keep_content(path) if stamp.size <= MAX_TEXT_BYTES else project.hash_file(path)
        known = _file_hashes[path] = (stamp, file_hash)
        if len(_file_hashes) > 2 * _MAX_FILES:
            _file_hashes.pop(next(iter(_file_hashes)), None)
    return known[1]


def _keep_content(path: str) -> str | None:
    """Read a small file, and return its hash."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError:
        return None
    file_hash = hash_bytes(data)
    _contents[file_hash] = data
    if len(_contents) > _MAX_CONTENTS:
        _contents.pop(next(iter(_contents)), None)
    return file_hash


def content_of(path: str, file_hash: str | None) -> bytes | None:
    """Return what a small file held when it had this hash, or when it was first looked at if none is given."""
    if not file_hash:
        known = _file_hashes.get(path)
        file_hash = known[1] if known else _hash_of(path)
    if file_hash not in _contents and (stamp := _stamp_of(path)) and stamp.size <= MAX_TEXT_BYTES:
        _keep_content(path)
    return _contents.get(file_hash or "")
