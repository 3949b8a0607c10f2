"""The files of a run's workspace, and what each step did to them."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from blackbox.trace.content import Blob, Chain

_LONGEST_DIFF = 200_000


class Version(NamedTuple):
    # Of the file's real bytes.
    digest: str
    # `file`, `program` (it is executable), `link` or `folder`.
    kind: str
    # `{"text"}`, redacted; `{"base64"}`; or `{"size"}` for one that is too large to keep.
    content: Blob


FOLDER = Version("", "folder", Blob.of({}))
# By path, its new version, or None if it was deleted.
Changes = dict[str, Version | None]


def as_refs(changes: Changes) -> dict[str, Any]:
    """Return the changes as an event's `refs`: a list of the paths, and the content of each that was not deleted."""
    paths = []
    contents = []
    for path, version in changes.items():
        if version:
            paths.append([path, version.digest, version.kind])
            contents.append(version.content)
        else:
            paths.append([path])
    return {"paths": Blob.of(paths), "files": Chain(None, contents)}


def from_refs(refs: dict[str, Any]) -> Changes:
    """Return the changes that `as_refs` was given."""
    contents = iter(refs["files"].added)
    changes: Changes = {}
    for path, *details in refs["paths"].value:
        changes[path] = None
        if details:
            changes[path] = Version(digest=details[0], kind=details[1], content=next(contents))
    return changes


def _text_of(version: Version | None) -> str | None:
    """Return a file's text, which is empty if the file does not exist, or None if it was not kept as text."""
    if version is None:
        return ""
    text: str | None = version.content.value.get("text")
    return text


@dataclass(frozen=True)
class FileChange:
    path: str
    before: Version | None
    after: Version | None

    @property
    def change(self) -> str:
        if self.before is None:
            return "added"
        if self.after is None:
            return "deleted"
        return "modified"

    def diff(self) -> Iterator[str]:
        """Return the lines of a unified diff, without the two that name the file."""
        old, new = _text_of(self.before), _text_of(self.after)
        if old is None or new is None or len(old) + len(new) > _LONGEST_DIFF:
            return iter(["(binary, or too large to show)"])
        return iter(list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2))[2:])

    def to_json(self) -> dict[str, Any]:
        return {"path": self.path, "change": self.change, "diff": "\n".join(self.diff())}
