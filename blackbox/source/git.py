"""Reading which commit is checked out, from git's own files, since starting git would slow a run down."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

_COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")


def commit_of(root: str) -> str | None:
    """Return the commit of the checkout that a folder is in, or None if it is in none or has no commit yet."""
    with contextlib.suppress(OSError, ValueError):
        for folder in (Path(root), *Path(root).parents):
            if (folder / ".git").exists():
                head = _head(folder / ".git")
                return head if _COMMIT.fullmatch(head) else None
    return None


def _read(path: Path) -> str:
    with open(path, "rb") as file:
        return file.read().decode().strip()


def _head(git: Path) -> str:
    if git.is_file():  # a worktree or a submodule, whose folder is elsewhere
        git = git.parent / _read(git).removeprefix("gitdir: ")
    head = _read(git / "HEAD")
    if not head.startswith("ref: "):
        return head
    branch = head.removeprefix("ref: ")
    if (git / "commondir").exists():
        git = git / _read(git / "commondir")
    if (git / branch).is_file():
        return _read(git / branch)
    packed = re.search(rf"^(\w+) {re.escape(branch)}$", _read(git / "packed-refs"), re.MULTILINE)
    return packed[1] if packed else ""
