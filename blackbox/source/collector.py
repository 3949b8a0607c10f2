"""Taking down the ground of a run, from Python's own audit events: what is loaded, opened and started."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType
from typing import Any
from urllib.parse import unquote, urlsplit

from blackbox.engine.log import EventLog
from blackbox.engine.observers import Observer
from blackbox.engine.scope import current, within
from blackbox.engine.session import session_of
from blackbox.source import executed, project
from blackbox.source.dependencies import Closure
from blackbox.source.syntax import FILE, MODULE, SCRIPT
from blackbox.store.redaction import Redactor, kept
from blackbox.store.secrets import SECRET_FILE
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError, say
from blackbox.trace.events import Ground
from blackbox.trace.user_code import is_library_file

_MOST = 5000
_KEPT = 4 << 20
_NO_EVIDENCE = re.compile(r"[/\\](?:\.git|\.blackbox|__pycache__|node_modules|\.\w+_cache)[/\\]|\.pyc$")
_WORKERS = (
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.popen_spawn_win32",
    "multiprocessing.popen_forkserver",
)
_WORKERS += ("joblib.externals.loky.backend.popen_loky_posix", "distributed.worker", "ray")  # type: ignore[assignment]
_hashes: dict[str, tuple[tuple[int, ...], str | None]] = {}
_code: dict[Any, tuple[dict[str, dict[str, str | None]], set[str]]] = {}


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        facts = os.stat(path)
    except (OSError, ValueError):
        return None
    return (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino) if stat.S_ISREG(facts.st_mode) else None


def _hash(path: str) -> str | None:
    stamp = _stamp(path)
    if stamp and _hashes.get(path, [None])[0] != stamp:
        _hashes[path] = (stamp, project.hash_file(path))
    return _hashes[path][1] if stamp else None


class Notes(Observer):
    def __init__(self, store: Path, *, python: bool = True) -> None:
        """Without `python`, the run is another program, and the files that it wrote are kept."""
        self.python = python
        self.root, self._store = str(project.project_root(store)), str(store)
        self.read: dict[str, str] = {}
        # With how each stood before, if it was not emptied first.
        self.written: dict[str, tuple[int, ...] | None] = {}
        self.depends: list[str] = []
        # The patterns that it looked files up by.
        self.listed: set[str] = set()
        self.programs: set[str] = set()
        self.forked = False
        # Whether the run is the whole program, and functions that count although they may not have run yet.
        self.whole_program = False
        self.also: list[Callable[..., Any]] = []

    def holds(self, path: str) -> bool:
        inside = path.startswith(self.root.rstrip(os.sep) + os.sep) and not path.startswith(self._store + os.sep)
        folder, name = os.path.split(path)
        if name in ("blackbox.toml", "models.yaml") and Path.cwd().is_relative_to(folder):
            return False
        return inside and not (
            _NO_EVIDENCE.search(path) or is_library_file(path) or SECRET_FILE.fullmatch(os.path.basename(path))
        )

    def opened(self, path: str, flags: int) -> None:
        if not self.holds(path) or len(self.read) + len(self.written) >= _MOST:
            return
        reads = not flags & (os.O_WRONLY | os.O_TRUNC)
        if reads and path not in self.read and path not in self.written and (found := _hash(path)):
            self.read[path] = found
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.written[path] = None if flags & os.O_TRUNC else self.written.get(path, _stamp(path))

    def started(self, words: Iterable[str], folder: str) -> None:
        """What another program reads is not seen. But the files that it is given are, and those that they name."""
        for path in [os.path.abspath(os.path.join(folder, word)) for word in itertools.islice(words, 2000)]:
            self.opened(path, os.O_RDONLY)
            if path in self.read and path not in self.programs:
                self.programs.add(path)
                with within(None):
                    named = project.imported_by(path, self.root) if path.endswith(".py") else []
                    if path.endswith((".sh", ".bash")):
                        named = re.findall(r"[\w./-]+", Path(path).read_text(errors="replace"))
                self.started(named, folder)

    def declare(self, depends: Iterable[str], outputs: Iterable[str]) -> None:
        """Before the run starts."""
        for pattern in depends:
            self.depends.append(self.relative(os.path.abspath(pattern)))
            if not (found := project.matching(self.root, self.depends[-1])):
                raise UsageError(f"--depends {pattern} matches no file.")
            for path in (os.path.normpath(f"{self.root}/{one}") for one in found):
                self.read[path] = _hash(path) or ""
        with contextlib.suppress(OSError):
            self.opened(os.readlink("/proc/self/fd/0"), os.O_RDONLY)
        self.written |= {path: (stamp := _stamp(path)) and (0, *stamp) for path in map(os.path.abspath, outputs)}

    def relative(self, path: str) -> str:
        with contextlib.suppress(ValueError):  # another drive
            path = os.path.relpath(path, self.root)
        return path.replace(os.sep, "/")

    def wrote(self) -> dict[str, dict[str, Any]]:
        """Each file's `hash`, and `after` how many bytes this run's part begins."""
        found = {}
        for path, before in list(self.written.items()):
            if (now := _stamp(path)) and now != (before or ())[-4:]:
                found[self.relative(path)] = {
                    "hash": _hash(path),
                    "after": before[0] if before and now[0] > before[0] else 0,
                }
        return found

    def run_ending(self, log: EventLog) -> None:
        if refs := self.refs(log.redactor, log.trace.ground):
            log.emit(Ground(refs=refs), durable=False)

    def refs(self, redactor: Redactor, earlier: project.Ground | None) -> dict[str, Blob] | None:
        """For the run's `ground` event. `earlier` is from inside the program, or from before a resume."""
        try:
            with within(None):
                ground = self._ground(self.python)
                if earlier:
                    own, ground = ground, earlier | ground if self.python else dict(earlier)
                    ground |= {key: earlier[key] | own[key] for key in ("files", "wrote")}
                    ground["depends"] = sorted({*earlier["depends"], *own["depends"]})
                    ground["files"] = {
                        path: found for path, found in ground["files"].items() if path not in ground["wrote"]
                    }
                refs = {"ground": Blob.of(ground)}
                small = (path for path in ground["wrote"] if (_stamp(f"{self.root}/{path}") or [math.inf])[0] <= _KEPT)
                for path in itertools.islice(small, 0 if self.python else 100):
                    refs[f"{path} "] = kept(Path(self.root, path).read_bytes(), redactor)
                return refs
        except Exception as error:
            say(f"warning: what this run rested on could not be noted ({error!r}).")
            return None

    def _ground(self, python: bool) -> project.Ground:
        wrote, whole = self.wrote(), self._why_whole() if python else None
        code, packages = self._code(bool(whole)) if python else ({}, set())
        code = {self.relative(path): units for path, units in code.items()}
        read = (
            {path: found for path, found in list(_outside.read.items()) if self.holds(path)}
            if python and _outside
            else {}
        )
        files = {
            self.relative(path): found
            for path, found in sorted((read | self.read).items())
            if path not in executed.sources
        }
        for path in (path for path in self.programs if path.endswith(".py") and self.relative(path) in files):
            if units := project.Disk(Path(self._store)).units(path, ["", FILE]):
                code[self.relative(path)] = units
                del files[self.relative(path)]
        inside = self._store.startswith(self.root.rstrip(os.sep) + os.sep)
        sites = [self.relative(site) if site.startswith(self.root + os.sep) else site for site in project.own_sites()]
        return {
            "root": self.root,
            "inside": os.path.relpath(self.root, self._store) if inside else None,
            "code": code,
            "whole": whole,
            "files": {path: found for path, found in files.items() if path not in wrote},
            "depends": self.depends + self._read_whole(files.keys() - wrote.keys()),
            "wrote": wrote,
            "packages": {
                k: v for name in sorted(packages - {"blackbox"}) for k, v in project.distributions(name).items()
            },
            "sites": sites,
        }

    def _read_whole(self, read: set[str]) -> list[str]:
        """Where it read every file that it listed, it would have read a new one too."""
        patterns = sorted(map(self.relative, self.listed)) if read else []
        return [one for one in patterns if (found := project.matching(self.root, one)) and read.issuperset(found)]

    def _why_whole(self) -> str | None:
        if self.forked or any(name in sys.modules for name in _WORKERS):
            return "part of it may have run in other processes"
        return "this Python cannot tell cheaply which functions ran" if executed.reached() is None else None

    def _code(self, whole: bool) -> tuple[dict[str, dict[str, str | None]], set[str]]:
        reached, sources = executed.reached() or {}, dict(executed.sources)
        also = [code for one in self.also if isinstance(code := getattr(one, "__code__", None), CodeType)]
        main = getattr(sys.modules.get("__main__"), "__file__", None)
        key = (whole, self.whole_program, sum(map(len, reached.values())), *map(id, sources.values()), *also, main)
        if key not in _code:
            closure = Closure(sources)
            for path in sources:
                tops = [FILE] if whole else [MODULE] * self.whole_program
                for unit in (*tops, *reached.get(path, ()), *[SCRIPT] * (path == (main and executed.place_of(main)))):
                    closure.add(path, unit)
            for code in also:
                closure.add(executed.place_of(code.co_filename) or "", executed.unit_of(code), blind=True)
            hashed = {
                path: {"": project.hash_of(sources[path])} | {unit: source.hash(unit) for unit in sorted(units)}
                for path, units in sorted(closure.units.items())
                if (source := closure.source(path))
            }
            if len(_code) > 16:
                _code.clear()
            _code[key] = (hashed, closure.packages)
        return _code[key]


# What the program reads outside any run, such as its settings, every later run may rest on.
_outside: Notes | None = None


def _notes() -> Notes | None:
    scope = current.get()
    return None if scope is None or scope.in_request or session_of(scope).closed else session_of(scope).observer(Notes)


def _open(path: Any, mode: Any, flags: int) -> None:
    caller = sys._getframe(2).f_globals.get("__name__", "")
    if isinstance(path, int) or caller.startswith(("blackbox.", "blackbox_", "tokenize")):
        return
    if caller.startswith(("importlib.", "_frozen")) and ".py" in os.path.basename(os.fsdecode(path)):
        return
    notes = _notes() or (None if flags & (os.O_WRONLY | os.O_RDWR) or current.get() else _outside)
    if notes:
        notes.opened(os.path.abspath(os.fsdecode(path)), flags)


def _connected(name: Any) -> None:
    if notes := _notes():
        path = os.fsdecode(name)
        notes.opened(os.path.abspath(unquote(urlsplit(path).path) if path.startswith("file:") else path), os.O_RDONLY)


def _listed(*parts: Any) -> None:
    if (notes := _notes()) and len(notes.listed) < 100:
        pattern = os.path.abspath(os.path.join(*map(os.fsdecode, parts)))
        if notes.holds(pattern) and not sys._getframe(3).f_globals["__name__"].startswith(("importlib", "_frozen")):
            notes.listed.add(pattern)


def _moved(source: Any, target: Any, *rest: Any) -> None:
    """Renaming somebody else's file is not writing it."""
    source = os.path.abspath(os.fsdecode(source))
    if (notes := _notes()) and (source in notes.written or not notes.holds(source)):
        notes.opened(os.path.abspath(os.fsdecode(target)), os.O_WRONLY | os.O_TRUNC)


def _started(executable: Any, argv: Any, folder: Any = None, *rest: Any) -> None:
    if notes := _notes():
        given = [argv] if isinstance(argv, str | bytes) else argv
        notes.started((word for one in given for word in os.fsdecode(one).split()[:50]), os.fsdecode(folder or ""))


def _forked() -> None:
    if notes := _notes():
        notes.forked = True


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _open,
    "exec": lambda code: executed.loading(code) if isinstance(code, CodeType) else None,
    "os.rename": _moved,
    "os.fork": _forked,
    "os.system": lambda line: _started(None, line),
    "subprocess.Popen": _started,
    "sqlite3.connect": _connected,
    "glob.glob": lambda pattern, _: _listed(pattern),
    "pathlib.Path.glob": lambda folder, pattern: _listed(folder, pattern),
    "pathlib.Path.rglob": lambda folder, pattern: _listed(folder, "**", pattern),
    "os.listdir": lambda folder: _listed(folder or ".", "*"),
    "os.walk": lambda folder, *_: _listed(folder, "**"),
}


def _audit(event: str, arguments: tuple[Any, ...], events: dict[str, Callable[..., None]] = _EVENTS) -> None:
    if event in events:
        try:  # noqa: SIM105 (this runs for every file that the process opens)
            events[event](*arguments)
        except Exception:
            pass


def install() -> None:
    global _outside
    from blackbox.store import Store

    with within(None):
        with contextlib.suppress(OSError):
            _outside = Notes(Store().folder)
        executed.install()
    sys.addaudithook(_audit)


def for_run(store: Path, *also: Any, whole_program: bool = False) -> Notes | None:
    try:
        notes = Notes(store)
    except OSError:  # the current folder is gone
        return None
    notes.also, notes.whole_program = list(also), whole_program
    return notes
