"""The line of a lead: looked up in the run's source, or found by following a value through a replay."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blackbox.causes.jobs import Job
from blackbox.causes.lines.losses import Loss
from blackbox.causes.trials import Trials
from blackbox.engine.edits import Edit
from blackbox.source.lookup import find_setting, find_text
from blackbox.source.patch import text_of
from blackbox.source.project import Disk
from blackbox.trace.events import Note
from blackbox.trace.reasons import NoteKind
from blackbox.trace.run import Trace
from blackbox.trace.source import LINE_END, Site, Snapshot
from blackbox.trace.step import Step

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_MAX_BYTES = 16 << 20


def line_of_text(recording: Trace, text: str, near: Step) -> list[Site]:
    passage = recording.source and find_text(recording.source, text, near)
    return [passage.site] if passage else []


def line_in_tables(recording: Trace, text: str) -> list[Site]:
    """Look for a sentence in the unchanged files that the run read and did not keep. The site quotes only that."""
    if not (recording.source and recording.ground and recording.store) or recording.imported:
        return []
    disk, sites = Disk(recording.store), []
    for name, file_hash in recording.ground["files"].items():
        path = Path(disk.root(recording.ground), name)
        if path.suffix.lower() in _TABLES and disk.hash(str(path)) == file_hash and path.stat().st_size < _MAX_BYTES:
            lines = LINE_END.split(text_of(path.read_bytes()))
            sites += [Site(name, number, text) for number, line in enumerate(lines, 1) if text in line]
    return sites if len(sites) == 1 else []


def line_of_setting(recording: Trace, name: str, value: Any, near: Step) -> list[Site]:
    passage = recording.source and find_setting(recording.source, name, value, near)
    return [passage.site] if passage else []


def line_that_lost(trials: Trials, loss: Loss) -> list[Site]:
    """Return the line at which the value stops being whole. The replay that finds it asks no model."""
    source = trials.recording.source
    if source is None or not loss.watch.lost:
        return []
    trials.doing = "following the value through the code"
    last = max(trials.recording.steps, key=lambda step: (not step.parent, step.number))
    (outcome,) = trials.outcomes(Job((Edit(last, "keep"),), probe=0, resample=False, watch=loss.watch), 1)
    for note in trials.trace(outcome).events_of(Note) if outcome.run else ():
        if note.kind == NoteKind.WATCHED_LINE:
            path, _, line = note.text.rpartition(":")
            names = [name for name in source.paths if Path(path).as_posix().endswith(f"/{name}")]
            if names and (site := source.site(max(names, key=len), int(line))):
                return [site]
    # A cut inside a tool, or while a module loads, is in no code that a replay runs.
    sites = [site for size, site in _slices(source) if size in loss.cut_sizes]
    return sites if len(sites) == 1 else []


def _slices(source: Snapshot) -> Iterator[tuple[int, Site]]:
    """Yield each slice whose size is a number or the name of one, as in `text[:LIMIT]`."""
    trees = {path: tree for path in source.paths if path.endswith(".py") and (tree := _parse(source.text(path)))}
    numbers = {
        _last_name(target): node.value.value
        for tree in trees.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    }
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Slice):
                bound = node.lower.operand if isinstance(node.lower, ast.UnaryOp) else node.upper
                size = bound.value if isinstance(bound, ast.Constant) else numbers.get(_last_name(bound))
                if isinstance(size, int) and (site := source.site(path, node.lineno)):
                    yield size, site


def _last_name(node: ast.AST | None) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", None) or id(node))


def _parse(text: str | None) -> ast.Module | None:
    try:
        return ast.parse(text or "")
    except (SyntaxError, ValueError, RecursionError):
        return None
