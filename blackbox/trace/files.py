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
Changes = dict[str, Version | None]


def as_refs(changes: Changes) -> dict[str, Any]:
    listed = [[path, *(version[:2] if version else ())] for path, version in changes.items()]
    return {"paths": Blob.of(listed), "files": Chain(None, [v.content for v in changes.values() if v])}


def from_refs(refs: dict[str, Any]) -> Changes:
    contents = iter(refs["files"].added)
    return {path: Version(rest[0], rest[1], next(contents)) if rest else None for path, *rest in refs["paths"].value}


@dataclass(frozen=True)
class FileChange:
    path: str
    before: Version | None
    after: Version | None

    @property
    def change(self) -> str:
        return "added" if self.before is None else "deleted" if self.after is None else "modified"

    def diff(self) -> Iterator[str]:
        """Unified, without the two lines that name the file."""
        old, new = (version.content.value.get("text") if version else "" for version in (self.before, self.after))
        if old is None or new is None or len(old) + len(new) > _LONGEST_DIFF:
            return iter(["(binary, or too large to show)"])
        return iter(list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2))[2:])

    def to_json(self) -> dict[str, Any]:
        return {"path": self.path, "change": self.change, "diff": "\n".join(self.diff())}
