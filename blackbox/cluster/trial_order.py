"""What goes to a Dask worker for one trial, and what comes back. Only the project's code and its keys do not travel."""

from __future__ import annotations

import dataclasses
import functools
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blackbox.causes.in_worker import TrialReport, TrialTask
from blackbox.causes.jobs import Job
from blackbox.config.catalog import Catalog
from blackbox.engine.project import project_root
from blackbox.engine.rules import Mode, Rules
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.process import link
from blackbox.runner.spec import RerunSpec
from blackbox.source import executed
from blackbox.source.collector import GroundCollector
from blackbox.source.project import Disk, Ground
from blackbox.source.syntax import FILE
from blackbox.trace.origin import relocated

# A worker's host imports these once. Other libraries may depend on what the agent does before it imports them.
_SDKS = ("openai", "anthropic")
# By path in the project. A file that is missing has None.
FileHashes = dict[str, str | None]


@dataclass
class TrialContext:
    """What all the trials of one run share."""

    recording: link.PackedRun
    annotations: list[dict[str, Any]]
    origin: dict[str, Any]
    spec: RerunSpec
    effects: dict[str, str]
    catalog: Catalog
    # The project's folder here, and its files that the agent rests on.
    root: str
    files: FileHashes
    version: str
    sdks: list[str]

    @classmethod
    def of(cls, prepared: PreparedRerun, spec: RerunSpec) -> TrialContext:
        trace, project = prepared.recording, prepared.project
        store = project.store.folder
        disk = Disk(store)
        origin = relocated(trace)
        root = disk.root(trace.ground) if trace.ground else str(project_root(store))
        # A script that only asks for the trials is no part of the agent.
        paths = set(executed.sources) - {os.path.abspath(sys.argv[0])}
        paths |= {origin.get("script") or "", *paths_under(trace.ground, root), *_files_of_checks(spec, origin, store)}
        if trace.workspace:  # its files travel with the recording, and only code is loaded from the worker's disk
            workspace = origin["workspace"] = origin.get("workspace") or trace.workspace
            paths = {path for path in paths if path.endswith(".py") or not Path(path).is_relative_to(workspace)}
        return cls(
            recording=link.PackedRun.of(trace),
            annotations=trace.shared_annotations,
            origin=origin,
            spec=spec,
            effects=project.settings.effects,
            catalog=project.catalog,
            root=root,
            files=hash_files(root, paths, disk),
            version=blackbox_version(),
            sdks=[name for name in _SDKS if name in sys.modules],
        )


@dataclass
class TrialOrder:
    context: TrialContext
    # The job's edits, with the other run that they are for if there is one, and the rest of the job.
    edits: link.PackedRules
    other: link.PackedRun | None
    job: Job
    served: bool
    # The Dask queue on which to ask the budget.
    budget_queue: str
    name: str = ""

    @classmethod
    def of(cls, context: TrialContext, task: TrialTask, budget_queue: str) -> TrialOrder:
        job = task.job
        return cls(
            context=context,
            edits=link.PackedRules.of(Rules(Mode.FORK, edits=job.edits)),
            other=link.PackedRun.of(job.recording) if job.recording else None,
            job=dataclasses.replace(job, edits=(), recording=None),
            served=task.served,
            budget_queue=budget_queue,
        )


@dataclass
class TrialRefused:
    why: str
    worker: str = ""


@dataclass
class TrialDone:
    report: TrialReport
    # The further files that it used, for the caller to compare with its own.
    files: FileHashes
    worker: str = ""


@functools.cache
def blackbox_version() -> str:
    return importlib.metadata.version("blackbox-debugger")


def _files_of_checks(spec: RerunSpec, origin: dict[str, Any], store: Path) -> set[str]:
    collector = GroundCollector(store)
    for command in filter(None, (spec.check_text, origin.get("command", {}).get("check"))):
        collector.note_command(re.findall(r"[\w./-]+", command), origin.get("folder", "."))
    return set(collector.read)


def paths_under(ground: Ground | None, root: str) -> set[str]:
    """Return the paths of the files that a run rested on."""
    if not ground:
        return set()
    return {os.path.join(root, path) for path in (*ground["code"], *ground["files"])}


def hash_files(root: str, paths: Iterable[str], disk: Disk) -> FileHashes:
    """Hash those of the paths, absolute or from `root`, that are in the project. Python is hashed by its syntax."""
    hashes = {}
    for path in sorted(os.path.normpath(os.path.join(root, path)) for path in paths if path):
        if not Path(path).is_relative_to(root):
            continue
        name = Path(path).relative_to(root).as_posix()
        if path.endswith(".py"):
            hashes[name] = (disk.units(path, [FILE]) or {}).get(FILE)
        else:
            hashes[name] = disk.hash(path)
    return hashes


def describe_difference(on_worker: FileHashes, here: FileHashes) -> str | None:
    for path, expected in here.items():
        if on_worker.get(path) != expected:
            return f"its copy of {path} {'differs' if on_worker.get(path) else 'is missing'}."
    return None


def dask_queue(name: str, client: Any) -> Any:
    from distributed import Queue

    return Queue(name, client)  # type: ignore[no-untyped-call]
