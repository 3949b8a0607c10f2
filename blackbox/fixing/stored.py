"""A fix as it is kept beside its run: what may go with the run, and what shows source and so stays in the store."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from blackbox.causes.keeping import keep_finding
from blackbox.causes.proof import ground_of
from blackbox.causes.versions import diff_to_show
from blackbox.fixing.result import Fix
from blackbox.fixing.verification import Verification
from blackbox.runner.prepare import PreparedRerun
from blackbox.source.patch import SourcePatch, Tree
from blackbox.source.project import Disk
from blackbox.trace.run import Trace
from blackbox.trace.source import hash_bytes

_FILE_HEADING = re.compile(r"^--- .*\n\+\+\+ .*\n(?=@@ )", re.MULTILINE)
_SHARED_FIELDS = ("how", "files", "stopped", "trials", "live_model_calls", "cost", "finished", "notes")


def without_source(found: Verification) -> dict[str, Any]:
    """Return a verification's JSON with no line of source, since an export would take that."""
    changes = [change | {"value": None} for change in found.changes]
    return found.to_json() | {"changes": changes, "diff": "", "proofs": [], "flags": []}


def keep_fix(prepared: PreparedRerun, fix: Fix, today: Tree, patch: SourcePatch | None) -> None:
    """Keep the fix beside its run. One with no patch takes the place of one that has only if its patches fell short."""
    store, recording, whole = prepared.project.store, prepared.recording, fix.to_json()
    result = {name: whole[name] for name in _SHARED_FIELDS}
    result |= {"check": fix.diagnosis.get("check"), "patch": None, "verification": None}
    fields: dict[str, Any] = {"ground": None, "hashes": {}}
    if patch and fix.verification:
        changed_lines = diff_to_show(today, patch, prepared.project, context=0)
        if _removed_lines(changed_lines) <= _cited_lines(fix):
            result["patch"] = changed_lines
        result |= {"check": fix.verification.check, "verification": without_source(fix.verification)}
        fields["ground"] = ground_of(store, recording, fix.verification)
        fields["hashes"] = {path: _hash(today.patched(patch), path) for path in patch.files}

    def yields_to(present: dict[str, Any]) -> bool:
        is_refuted = fix.finished and bool(fix.tried)
        return patch is None and not is_refuted and bool(present["fix"]["verification"])

    quotes = {"patch": fix.patch, "tried": whole["tried"]}
    keep_finding(store, recording, "fix", result, yields_to=yields_to, quotes=quotes, **fields)


def _removed_lines(diff: str) -> set[str]:
    return {line[1:].strip() for line in _FILE_HEADING.sub("", diff).split("\n") if line.startswith("-")}


def _cited_lines(fix: Fix) -> set[str]:
    """Return the lines that the diagnosis shows anyway: those of its causes, and of a patch that proved one."""
    lines = {""}
    for cause in fix.diagnosis["causes"]:
        if cause["source"]:
            lines.add(cause["source"]["text"])
        if isinstance(cause["repair"], str):
            lines |= _removed_lines(cause["repair"])
    return lines


def _hash(tree: Tree, path: str) -> str | None:
    """Return a hash of a file's text that is the same whichever way its lines end."""
    text = tree.text(path)
    if text is None:
        return None
    return hash_bytes(text.replace("\r\n", "\n").encode())


def patch_status(trace: Trace, note: dict[str, Any]) -> dict[str, Any]:
    """Say whether a stored patch is `applied` in today's files, and what else has changed since it was verified."""
    if trace.imported or not trace.store or not note["ground"]:
        return {"applied": False, "changed_since": []}
    disk = Disk(trace.store)
    today = Tree(Path(disk.root(note["ground"])))
    applied = all(_hash(today, path) == patched for path, patched in note["hashes"].items())
    changes = disk.changes(note["ground"])
    texts = [change["text"] for change in changes if not (applied and change["file"] in note["hashes"])]
    return {"applied": applied, "changed_since": texts}
