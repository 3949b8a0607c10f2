"""Choosing the source for a re-run of a run whose project has moved on, or that was recorded somewhere else."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shlex
from pathlib import Path
from typing import Any

from blackbox.engine.project import Project, project_root
from blackbox.runner.record import remembered
from blackbox.runner.spec import RerunSpec
from blackbox.runner.staging import root_of
from blackbox.source.patch import SourcePatch
from blackbox.source.project import Disk
from blackbox.source.recovery import RecordedSource, recover
from blackbox.store import Store
from blackbox.store.redaction import Redactor
from blackbox.trace.content import Blob
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace
from blackbox.trace.text import brief

_MAX_NAMED = 5


class NoRecordedSource(UsageError):
    """A run's own source cannot be had, or may not be run."""


def recorded_source(recording: Trace, project: Project, spec: RerunSpec) -> RecordedSource:
    """Return what takes today's project back to the run's source. Raises `NoRecordedSource`."""
    if not (recording.ground or recording.source):
        raise NoRecordedSource(f"Run {recording.id} does not say which source it ran. Record it again.")
    if not spec.trust and came_from_elsewhere(recording):
        raise NoRecordedSource(
            f"Run {recording.id} was recorded somewhere else, and its source is someone else's code. To run that "
            "here all the same: --trust"
        )
    found = recover(recording, root_of(recording, project.store.folder, spec), Redactor(project.dotenv))
    for path in found.lost_code:
        raise NoRecordedSource(f"{path} has changed since run {recording.id}, and cannot be had: {found.lost[path]}.")
    return found


def came_from_elsewhere(recording: Trace) -> bool:
    """Say whether the run, or one that it is a fork of, arrived in a file or over Kafka."""
    store, run = Store(recording.store), recording
    with contextlib.suppress(BlackboxError):
        run = store.load(run.id)
    while not (run.imported or run.kafka):
        if run.parent is None:
            return False
        try:
            run = store.load(run.parent)
        except BlackboxError:
            return False
    return True


def local_root(recording: Trace) -> Path | None:
    """Return the folder of the run's project, or None if the run has no source or was recorded somewhere else."""
    if not (recording.store and (recording.ground or recording.source)) or came_from_elsewhere(recording):
        return None
    return root_of(recording, recording.store, RerunSpec())


def on_recorded_source(recording: Trace, spec: RerunSpec, found: RecordedSource) -> RerunSpec:
    """Return the spec with the run's own source. A check that the user has just given is still today's."""
    if not found.changed:
        return dataclasses.replace(spec, source=None)
    notes = [f"{path} is read as it is today, since {why}." for path, why in found.lost.items()][:_MAX_NAMED]
    if found.patch.files:
        names = name_some(sorted(found.patch.files))
        notes.insert(0, f"This ran the source as it was recorded, and not today's {names}. For today's: --today")
    has_new_check = spec.check_text is not None or spec.criteria.check is not None
    keeps_loaded = remembered(recording) is not None and not isinstance(spec.agent, str)
    return dataclasses.replace(
        spec,
        source=found.patch if found.patch.files else None,
        check_source=SourcePatch() if has_new_check else None,
        check_apart=spec.names_check_function,
        keeps_loaded=keeps_loaded and not spec.names_check_function,
        notes=(*spec.notes, *notes),
    )


def notes_on_libraries(recording: Trace, project: Project) -> list[str]:
    if not recording.ground or recording.imported:
        return []
    changes = Disk(project.store.folder).package_changes(recording.ground)
    texts = [change["text"] for change in changes]
    return [f"Since the recording, {name_some(texts)}."] if texts else []


def notes_on_loaded_code(recording: Trace, project: Project) -> list[str]:
    """Say what has changed on the disk, where a re-run calls the very functions that this process has recorded."""
    if not (recording.ground and remembered(recording)):
        return []
    changes = Disk(project.store.folder).changes(recording.ground | {"files": {}, "depends": [], "packages": {}})
    texts = [change["text"] for change in changes]
    if not texts:
        return []
    advice = f"To test that: blackbox verify {recording.id}"
    return [f"This ran the code that this process has loaded. On the disk, {name_some(texts)}. {advice}"]


def name_some(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


# A run that someone has shared


def _named_origin(recording: Trace) -> dict[str, Any] | None:
    """Return how a run that came from a file says that it was started."""
    blob = recording.head.refs.get("origin") if recording.imported else None
    origin = blob.value if blob else None
    return origin if isinstance(origin, dict) and isinstance(origin.get("folder"), str) else None


def how_to_run_shared(recording: Trace) -> list[str]:
    """Return the note that tells how to run a shared run's own agent, if it names one."""
    origin = _named_origin(recording)
    if origin is None:
        return []
    try:
        words = origin["command"]["argv"] if origin.get("command") else None
        if words is None and origin.get("script"):
            words = ["python", os.path.basename(origin["script"]), *origin["argv"]]
        started = shlex.join(words) if words else str(origin["agent"] or origin["function"])
    except (KeyError, TypeError):
        return []
    return [f"It was recorded as `{brief(started, 200)}`. To run that, in your own checkout: --trust"]


def in_this_checkout(recording: Trace) -> Trace:
    """Return a shared run as if it had been recorded in this project. Any other run is returned as it is.

    Where its calls went is left out, so that the user's keys go only to the user's own providers.
    """
    origin = _named_origin(recording)
    if origin is None:
        return recording
    assert recording.store
    here = str(project_root(recording.store))
    try:
        there = str((recording.ground or {}).get("root") or origin["folder"])
        origin = _moved(origin, there, here) | {"store": str(recording.store), "endpoints": {}, "python": None}
        if recording.workspace:
            origin["workspace"] = _moved_path(recording.workspace, there, here)
    except (KeyError, TypeError, AttributeError):
        raise UsageError(f"Run {recording.id} does not say how it was started. Name its agent with --agent.") from None
    head = recording.head.replace(imported=False, refs=recording.head.refs | {"origin": Blob.of(origin)})
    own = Trace.of([head, *recording.events[1:]])
    for name in ("status", "passed", "incomplete", "store", "annotations"):
        setattr(own, name, getattr(recording, name))
    if own.ground:
        own.ground = own.ground | {"root": here, "inside": None, "sites": []}
    return own


def _moved(origin: dict[str, Any], there: str, here: str) -> dict[str, Any]:
    moved = origin | {
        "folder": _moved_path(origin["folder"], there, here),
        "script": origin["script"] and _moved_path(origin["script"], there, here),
        "path": [_moved_path(entry, there, here) for entry in origin["path"] if Path(entry).is_relative_to(there)],
    }
    if command := origin.get("command"):
        argv = [_moved_path(word, there, here) for word in command["argv"]]
        if command["how"] == "python" and not os.path.exists(argv[0]):
            argv[0] = os.path.basename(argv[0])
        moved["command"] = command | {"argv": argv, "executable": argv[0], "enclosure": None}
    return moved


def _moved_path(path: str, there: str, here: str) -> str:
    return str(Path(here, Path(path).relative_to(there))) if Path(path).is_relative_to(there) else path
