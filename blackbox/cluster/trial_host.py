"""A trial on a Dask worker.

The worker hands it to a host process of its own, which stays warm and forks for each trial, as a local run does. The
two exchange pickled tuples over the host's standard streams: an order goes in; `admit` and `settle` come out for the
caller's budget, and last of all `done`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any

from blackbox.causes.in_worker import TrialReport, TrialTask
from blackbox.cluster.trial_order import (
    TrialContext,
    TrialDone,
    TrialOrder,
    TrialRefused,
    blackbox_version,
    dask_queue,
    describe_difference,
    hash_files,
    paths_under,
)
from blackbox.config.settings import Settings
from blackbox.engine import effects
from blackbox.engine.budget import Meter
from blackbox.runner.confined_host import HostDied
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.runner.workers import Forked, ForksOfThisProcess, Lost, OneByOne, Workers
from blackbox.source import executed
from blackbox.source.project import Disk
from blackbox.trace import events
from blackbox.trace.content import Blob
from blackbox.trace.errors import BlackboxError

_HOST = "from blackbox.cluster.trial_host import serve; serve()"
_BUDGET_SECONDS = 120
_idle_hosts: list[subprocess.Popen[bytes]] = []


def _send(stream: IO[bytes], *message: Any) -> None:
    pickle.dump(message, stream)
    stream.flush()


def run_trial(order: TrialOrder) -> TrialDone | TrialRefused | Lost:
    """Run a trial in a host, passing its questions on to the budget. This is the Dask task."""
    from distributed import get_client, get_worker

    try:
        host = _idle_hosts.pop()
    except IndexError:
        host = subprocess.Popen([sys.executable, "-P", "-c", _HOST], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert host.stdin and host.stdout
    client = get_client()
    questions = dask_queue(order.budget_queue, client)
    answers = dask_queue(f"{order.name}-{os.urandom(4).hex()}", client)
    try:
        _send(host.stdin, order)
        while True:
            kind, content = pickle.load(host.stdout)
            if kind == "done":
                break
            questions.put([order.name, kind, content, answers.name])
            if kind == "admit":
                _send(host.stdin, answers.get(timeout=_BUDGET_SECONDS))
    except (EOFError, OSError, pickle.UnpicklingError):
        host.kill()
        host.wait()
        return Lost("a worker's host process died")
    finally:
        with contextlib.suppress(Exception):
            answers.close()
    if hasattr(os, "fork"):
        _idle_hosts.append(host)
    else:  # the trial ran in the host itself, which is no longer clean
        host.communicate()
    result: TrialDone | TrialRefused | Lost = content
    if not isinstance(result, Lost):
        result.worker = get_worker().address
    return result


class _WorkerLink:
    """The host's way to its worker, and through that to the budget."""

    def __init__(self) -> None:
        self.incoming = os.fdopen(os.dup(0), "rb")
        self.outgoing = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(2, 1)  # what an agent prints must not get among the messages

    def admit(self, model: str) -> bool:
        with self._lock:
            _send(self.outgoing, "admit", model)
            return bool(pickle.load(self.incoming)[0])

    def settle(self, cost: float | None) -> None:
        with self._lock:
            _send(self.outgoing, "settle", cost)


def serve() -> None:
    """Be a host: run one order after another, until the worker goes."""
    worker = _WorkerLink()
    forks: Workers = OneByOne(lambda work, timeout: work(worker))
    if hasattr(os, "fork"):
        forks = Forked(ForksOfThisProcess(lambda meter: meter), worker, 1)
    blackbox_version()  # looked up once, before any fork
    with contextlib.suppress(EOFError, OSError), contextlib.closing(forks), tempfile.TemporaryDirectory() as scratch:
        while True:
            (order,) = pickle.load(worker.incoming)
            with contextlib.suppress(ImportError):
                for name in order.context.sdks:
                    importlib.import_module(name)
            forks.start(None, functools.partial(_run_order, order, Path(scratch)), 1e9)
            while not (finished := forks.finished()):
                pass
            _send(worker.outgoing, "done", finished[0][1])


def _run_order(order: TrialOrder, scratch: Path, meter: Meter) -> TrialDone | TrialRefused | Lost:
    context = order.context
    if context.version != blackbox_version():
        return TrialRefused(f"it has Blackbox {blackbox_version()}, not {context.version}.")
    root = _find_project(context)
    disk = Disk(scratch)
    if difference := describe_difference(hash_files(root, context.files, disk), context.files):
        return TrialRefused(f"in {root}, {difference}")
    os.chdir(root)
    try:
        report, loaded = _run_in(root, order, scratch, meter)
    except HostDied as error:
        return Lost(str(error).rstrip("."))
    except BlackboxError as error:
        return TrialRefused(str(error))
    used = hash_files(root, _paths_used(report, root) | loaded, disk)
    return TrialDone(report, {path: file_hash for path, file_hash in used.items() if path not in context.files})


def _find_project(context: TrialContext) -> str:
    """Return the project's folder on this machine: the one named, this one, or else the caller's if it is shared."""
    if "BLACKBOX_PROJECT" in os.environ:
        return os.path.abspath(os.environ["BLACKBOX_PROJECT"] or ".")
    if any(map(os.path.exists, context.files)) or not os.path.isdir(context.root):
        return os.getcwd()
    return context.root


def _run_in(root: str, order: TrialOrder, scratch: Path, meter: Meter) -> tuple[TrialReport, set[str]]:
    context = order.context
    recording = context.recording.unpack()
    recording.store = scratch
    recording.annotations = context.annotations
    recorded_origin = recording.head.refs.get("origin")
    if recorded_origin and context.origin:
        origin = _move_paths(context.origin, context.root, root) | {"store": str(scratch)}
        recording.head.refs["origin"] = Blob.of(origin)
    other = None
    if order.other:
        other = order.other.unpack()
        other.store = scratch
    job = dataclasses.replace(order.job, edits=order.edits.unpack(other or recording).edits, recording=other)

    prepared = PreparedRerun(recording, context.spec)
    prepared.project.settings = Settings(effects=context.effects)
    prepared.project.catalog = context.catalog
    effects.correct(recording, prepared.project.settings)
    task = functools.partial(_run_with_sources, TrialTask(prepared, job, order.served))
    report, loaded = prepared.with_host(lambda host: host.call(task, meter))
    if recorded_origin and not other:  # the trial is stored on the caller's machine
        report.events[0].refs["origin"] = recorded_origin
    return report, loaded


def _run_with_sources(task: TrialTask, executor: Executor) -> tuple[TrialReport, set[str]]:
    return task(executor), set(executed.sources)


def _paths_used(report: TrialReport, root: str) -> set[str]:
    """Return the files that a trial used or missed. A repair often leads into code that the failed run never loaded."""
    paths: set[str] = set()
    for event in report.events:
        if isinstance(event, events.Ground):
            paths |= paths_under(event.refs["ground"].value, root)
        for module in re.findall(r"No module named '([\w.]+)'", str(getattr(event, "error", ""))):
            base = os.path.join(root, *module.split("."))
            paths |= {f"{base}.py", f"{base}/__init__.py"}
    return paths


def _move_paths(value: Any, old_root: str, new_root: str) -> Any:
    """Return an origin with its paths under another root. The command's own words stay as they are."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if key in ("argv", "python", "executable")}
        return {key: _move_paths(item, old_root, new_root) for key, item in value.items()} | kept
    if isinstance(value, list):
        return [_move_paths(item, old_root, new_root) for item in value]
    if isinstance(value, str) and (value == old_root or value.startswith(old_root + os.sep)):
        return new_root + value.removeprefix(old_root)
    return value
