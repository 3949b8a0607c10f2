"""A trial on a Dask worker. All that it needs comes with its order, apart from the project's code and its keys.

The worker hands it to a host process of its own, which stays warm and forks for each trial, as a local run does.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.metadata
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from blackbox.causes.trials import Errand, Job, run_trial_here
from blackbox.config.models import Catalog
from blackbox.config.settings import Settings
from blackbox.engine import effects
from blackbox.engine.budget import Meter
from blackbox.engine.rules import Mode, Rules
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.process import link
from blackbox.runner.spec import RerunSpec
from blackbox.runner.workers import Forked, Inline, Lost
from blackbox.source import executed
from blackbox.source.collector import Notes
from blackbox.source.project import Disk, Ground, project_root
from blackbox.source.syntax import FILE
from blackbox.trace import events
from blackbox.trace.content import Blob
from blackbox.trace.errors import BlackboxError
from blackbox.trace.origin import relocated

_HOST = "from blackbox.cluster.remote import serve; serve()"
# Imported once, by the host. Other libraries may depend on what the agent does before it imports them.
_SDKS = ("openai", "anthropic")
_idle: list[subprocess.Popen[bytes]] = []


@dataclass
class Refusal:
    why: str
    worker: str = ""


@dataclass
class Done:
    report: Any
    # The hashes of the further files that it used, for the caller to compare.
    files: dict[str, str | None]
    worker: str = ""


@dataclass
class Setting:
    """What all the trials of one run share."""

    recording: link.PackedRun
    annotations: list[dict[str, Any]]
    origin: dict[str, Any]
    spec: RerunSpec
    effects: dict[str, str]
    catalog: Catalog
    # The project's folder here, and the hash of each of its files that the agent rests on.
    root: str
    files: dict[str, str | None]
    version: str
    sdks: list[str]

    @classmethod
    def of(cls, prepared: PreparedRerun, spec: RerunSpec) -> Setting:
        trace, store = prepared.recording, prepared.project.store.folder
        origin, disk = relocated(trace), Disk(store)
        root = disk.root(trace.ground) if trace.ground else str(project_root(store))
        # A script that only asks for the trials is no part of the agent.
        places = {*executed.sources} - {os.path.abspath(sys.argv[0])} | {origin.get("script") or ""}
        places |= _rested_on(trace.ground, root)
        named = Notes(store)
        for line in filter(None, (spec.check_text, origin.get("command", {}).get("check"))):
            named.started(re.findall(r"[\w./-]+", line), origin.get("folder", "."))
        places |= {*named.read}
        if trace.workspace:
            origin["workspace"] = inside = origin.get("workspace") or trace.workspace
            places = {place for place in places if place.endswith(".py") or not Path(place).is_relative_to(inside)}
        files = hashes(root, places, disk)
        project = prepared.project
        return cls(
            link.PackedRun.of(trace),
            trace.annotations,
            origin,
            spec,
            project.settings.effects,
            project.catalog,
            root,
            files,
            _version(),
            [name for name in _SDKS if name in sys.modules],
        )


@dataclass
class Order:
    setting: Setting
    # The job's edits, with the other run that they are for if there is one, and the rest of the job.
    edits: link.PackedRules
    other: link.PackedRun | None
    job: Job
    served: bool
    asks: str
    name: str = ""

    @classmethod
    def of(cls, setting: Setting, errand: Errand, asks: str) -> Order:
        job = errand.job
        edits = link.PackedRules.of(Rules(Mode.FORK, edits=job.edits))
        return cls(
            setting,
            edits,
            link.PackedRun.of(job.recording) if job.recording else None,
            dataclasses.replace(job, edits=(), recording=None),
            errand.served,
            asks,
        )


@functools.cache
def _version() -> str:
    return importlib.metadata.version("blackbox-debugger")


def _rested_on(ground: Ground | None, root: str) -> set[str]:
    return {os.path.join(root, path) for path in (*ground["code"], *ground["files"])} if ground else set()


def hashes(root: str, places: Iterable[str], disk: Disk) -> dict[str, str | None]:
    """Of those that are in the project, by their path in it. Python is hashed by its syntax."""
    return {
        Path(place).relative_to(root).as_posix(): (
            (disk.units(place, [FILE]) or {}).get(FILE) if place.endswith(".py") else disk.hash(place)
        )
        for place in sorted(map(os.path.normpath, places))
        if Path(place).is_relative_to(root)
    }


def differing(theirs: dict[str, str | None], ours: dict[str, str | None]) -> str | None:
    path = next((path for path in ours if theirs.get(path) != ours[path]), None)
    return path and f"its copy of {path} {'differs' if theirs.get(path) else 'is missing'}."


def queue(name: str, client: Any = None) -> Any:
    from distributed import Queue

    return Queue(name, client)  # type: ignore[no-untyped-call]


def _say(line: IO[bytes] | None, *message: Any) -> None:
    assert line
    pickle.dump(message, line)
    line.flush()


def run_trial(order: Order) -> Any:
    """The Dask task."""
    from distributed import get_client, get_worker

    try:
        host = _idle.pop()
    except IndexError:
        host = subprocess.Popen([sys.executable, "-P", "-c", _HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    client = get_client()
    asks, replies = queue(order.asks, client), queue(f"{order.name}-{os.urandom(4).hex()}", client)
    try:
        _say(host.stdin, order)
        while host.stdout and (message := pickle.load(host.stdout))[0] != "done":
            asks.put([order.name, *message, replies.name])
            if message[0] == "admit":
                _say(host.stdin, replies.get(timeout=120))
    except (EOFError, OSError, pickle.UnpicklingError):
        host.kill()
        host.wait()
        return Lost("a worker's host process died")
    finally:
        with contextlib.suppress(Exception):
            replies.close()
    _idle.append(host) if hasattr(os, "fork") else host.communicate()
    result = message[1]
    return result if isinstance(result, Lost) else dataclasses.replace(result, worker=get_worker().address)


class _Line:
    """The host's way to its worker, and through that to the budget."""

    def __init__(self) -> None:
        self.incoming, self.outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(2, 1)

    def admit(self, model: str) -> bool:
        with self._lock:
            _say(self.outgoing, "admit", model)
            return bool(pickle.load(self.incoming)[0])

    def settle(self, cost: float | None) -> None:
        with self._lock:
            _say(self.outgoing, "settle", cost)


def serve() -> None:
    line = _Line()
    workers = Forked(line, 1) if hasattr(os, "fork") else Inline(line)
    with contextlib.suppress(EOFError, OSError), contextlib.closing(workers), tempfile.TemporaryDirectory() as scratch:
        while True:
            (order,) = pickle.load(line.incoming)
            with contextlib.suppress(ImportError):
                for name in order.setting.sdks:
                    importlib.import_module(name)
            _version()
            workers.start(None, functools.partial(_work, order, Path(scratch)), 1e9)
            while not (done := workers.finished()):
                pass
            _say(line.outgoing, "done", done[0][1])


def _work(order: Order, scratch: Path, meter: Meter) -> Any:
    setting, disk = order.setting, Disk(scratch)
    if setting.version != _version():
        return Refusal(f"it has Blackbox {_version()}, not {setting.version}.")
    here = os.path.abspath(os.environ.get("BLACKBOX_PROJECT") or ".")
    has_copy = "BLACKBOX_PROJECT" in os.environ or any(
        os.path.exists(os.path.join(here, path)) for path in setting.files
    )
    root = here if has_copy or not os.path.isdir(setting.root) else setting.root
    if why := differing(hashes(root, (os.path.join(root, path) for path in setting.files), disk), setting.files):
        return Refusal(f"in {root}, {why}")
    os.chdir(root)
    recording = setting.recording.unpack()
    refs = recording.head.refs
    recorded, recording.store, recording.annotations = refs.get("origin"), scratch, setting.annotations
    if recorded and setting.origin:
        refs["origin"] = Blob.of(_moved(setting.origin, setting.root, root) | {"store": str(scratch)})
    other = order.other.unpack() if order.other else recording
    other.store = scratch
    job = dataclasses.replace(
        order.job, edits=order.edits.unpack(other).edits, recording=other if order.other else None
    )
    try:
        prepared = PreparedRerun(recording, setting.spec)
        prepared.project.settings, prepared.project.catalog = Settings(effects=setting.effects), setting.catalog
        effects.correct(recording, prepared.project.settings)
        report = prepared.with_executor(
            lambda executor: run_trial_here(prepared, executor, job, meter, served=order.served)
        )
    except BlackboxError as error:
        return Refusal(str(error))
    if recorded and not order.other:
        report.events[0].refs["origin"] = recorded
    # A repair often leads into code that the failed run never loaded, or that is missing here.
    ground = next((event.refs["ground"].value for event in report.events if isinstance(event, events.Ground)), None)
    lacking = re.findall(
        r"No module named '([\w.]+)'", " ".join(str(getattr(event, "error", "")) for event in report.events)
    )
    places = {os.path.join(root, *name.split(".")) + end for name in lacking for end in (".py", "/__init__.py")}
    places |= {*executed.sources, *_rested_on(ground, root)}
    return Done(report, {k: v for k, v in hashes(root, places, disk).items() if k not in setting.files})


def _moved(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key in ("argv", "python", "executable") else _moved(item, old, new)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_moved(item, old, new) for item in value]
    return new + value[len(old) :] if isinstance(value, str) and f"{value}{os.sep}".startswith(old + os.sep) else value
