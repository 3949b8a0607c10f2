"""The two versions that a review compares: the working tree, and a git revision or a run's source."""

from __future__ import annotations

import io
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from blackbox.evidence.edits import project_files
from blackbox.evidence.review import names
from blackbox.evidence.review.code import Module
from blackbox.evidence.review.data import DATA, read_data
from blackbox.source.patch import text_of
from blackbox.source.project import imported_by
from blackbox.source.selection import is_source
from blackbox.trace.compare import ABSENT
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.source import hash_bytes
from blackbox.trace.text import brief
from blackbox.workspace.rules import SkipRules

_MAX_MEGABYTES = 5
MAX_BYTES = _MAX_MEGABYTES << 20


@dataclass
class Versions:
    """The texts of a project's files before and after a change, and of the unchanged ones that may hold its checks."""

    root: Path
    store: Path
    before: dict[str, str] = field(default_factory=dict)
    after: dict[str, str] = field(default_factory=dict)
    # By path, why a file that changed could not be reviewed, or only in part.
    unreviewed: dict[str, str] = field(default_factory=dict)

    @property
    def changed(self) -> list[str]:
        return sorted(path for path in {*self.before, *self.after} if self.before.get(path) != self.after.get(path))

    def may_read(self, path: str) -> bool:
        """Say whether a file is the project's own, and not the store, a dependency or a file of secrets."""
        rules = SkipRules(str(self.root), self.store)
        return not any(rules.always_skips(part.as_posix()) for part in (Path(path), *Path(path).parents))

    def on_disk(self, path: str) -> bytes | None:
        """Return a file's bytes, up to one past the limit. As in git, a link holds the path that it points to."""
        file = self.root / path
        try:
            if file.is_symlink():
                return os.fsencode(file.readlink())
            if not file.is_file() or not file.resolve().is_relative_to(self.root.resolve()):
                return None
            with file.open("rb") as opened:
                return opened.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None

    def add(self, path: str, old: bytes | None, new: bytes | None) -> None:
        if max(len(old or b""), len(new or b"")) > MAX_BYTES:
            self.unreviewed[path] = f"it is larger than {_MAX_MEGABYTES} MB"
            return
        for side, data in ((self.before, old), (self.after, new)):
            if data is not None:
                side[path] = as_reviewed(data)

    def add_unchanged(self) -> None:
        """Add the tests, cases and pins that did not change, since they tell which answers are expected."""
        for path in project_files(self.root, self.store):
            if path in self.before or path in self.after or path in self.unreviewed:
                continue
            if _may_hold_checks(path):
                data = self.on_disk(path) if os.access(self.root / path, os.R_OK) else None
                if data and len(data) <= MAX_BYTES:
                    self.before[path] = self.after[path] = as_reviewed(data)

    def note_unparsed(self) -> None:
        """Say which of the changed files can only be read line by line."""
        for path in filter(_may_hold_checks, self.changed):
            texts = [side[path] for side in (self.before, self.after) if side.get(path)]
            if any(Module.parse(path, text) is None and read_data(path, text) is ABSENT for text in texts):
                self.unreviewed.setdefault(path, "it does not parse, so it was only read line by line")


def _may_hold_checks(path: str) -> bool:
    if path.endswith(DATA):
        return names.holds_cases(path) or "pins" in names.words(path)
    return path.endswith(".py")


def as_reviewed(data: bytes) -> str:
    """Return a file's text with line feeds alone, or for a binary file, a line that changes when it does."""
    text = text_of(data)
    if text.count("\0") > len(text) / 1000 + 1:
        return f"binary-{hash_bytes(data)}\n"
    return text.replace("\r\n", "\n").replace("\r", "\n")


def since_revision(root: Path, store: Path, revision: str) -> Versions:
    """Compare the working tree, with the files that git does not track yet, against a revision."""
    commit = _commit(root, revision)
    listed = _git(root, "diff", "--name-only", "-z", "--no-renames", "--relative", commit, "--")
    listed += _git(root, "ls-files", "-z", "--others", "--exclude-standard")
    versions = Versions(root, store)
    paths = sorted(filter(versions.may_read, {os.fsdecode(name) for name in listed.split(b"\0") if name}))
    committed = _committed(root, commit, paths)
    for path in paths:
        versions.add(path, committed.get(path), versions.on_disk(path))
    return versions


def _commit(root: Path, revision: str) -> str:
    if not _git(root, "rev-parse", "--git-dir", may_fail=True):
        raise UsageError(f"{root} is not in a git repository. Review a patch with --patch, or a run with --run.")
    name = revision.removesuffix("...")
    found = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", may_fail=True)
    if found and name != revision:
        found = _git(root, "merge-base", found.decode().strip(), "HEAD", may_fail=True)
    if not found:
        raise UsageError(f"git knows no commit `{brief(revision, 60)}` here. Name one that it has, or fetch it first.")
    return found.decode().strip()


def _committed(root: Path, commit: str, paths: Iterable[str]) -> dict[str, bytes]:
    """Return the bytes that a commit has for these files. One that is too large has only that many zeros."""
    wanted = set(paths)
    found, objects = {}, {}
    for entry in filter(None, _git(root, "ls-tree", "-r", "-z", "--long", commit).split(b"\0")):
        head, _, name = entry.partition(b"\t")
        _, kind, object_id, size = head.split()
        if (path := os.fsdecode(name)) in wanted and kind == b"blob":
            if int(size) > MAX_BYTES:
                found[path] = bytes(MAX_BYTES + 1)
            else:
                objects[path] = object_id + b"\n"
    answers = io.BytesIO(_git(root, "cat-file", "--batch", given=b"".join(objects.values())))
    for path in objects:
        found[path] = answers.read(int(answers.readline().split()[2]) + 1)[:-1]
    return found


def _git(root: Path, *arguments: str, given: bytes = b"", may_fail: bool = False) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=root, input=given, capture_output=True)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot run git: {error}. Review a patch with --patch, or a run with --run.") from None
    if done.returncode and not may_fail:
        raise UsageError(f"git {arguments[0]} failed: {brief(done.stderr.decode(errors='replace'), 200)}")
    return b"" if done.returncode else done.stdout


def since_run(root: Path, store: Path, run: Trace) -> Versions:
    """Compare the files that a run rested on, and those that they have come to import, against what it kept of them."""
    source = run.source
    if source is None or not source.is_whole:
        raise UsageError(f"Run {run.id} did not keep its source. Review against a revision with --against.")
    versions = Versions(root, store)
    for path in filter(versions.may_read, source.paths):
        new, text = versions.on_disk(path), source.text(path) or ""
        if new is not None and source.matches(path, new):
            continue
        if source.is_exact(path) or is_source(path, text):
            versions.add(path, text.encode(errors="replace"), new)
        else:
            versions.unreviewed[path] = "the run kept only the parts of it that it used"
    pending = [path for path in versions.after if path.endswith(".py")]
    while pending:
        for imported in imported_by(str(root / pending.pop()), str(root)):
            path = Path(os.path.relpath(imported, root)).as_posix()
            if path not in source.files and path not in versions.after and (new := versions.on_disk(path)):
                versions.add(path, None, new)
                pending += [path] if path in versions.after else []
    return versions
