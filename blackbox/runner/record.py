"""Starting a recording."""

from __future__ import annotations

import contextlib
import os
from collections import OrderedDict
from typing import Any

from blackbox.capture.memory.observers import MemoryRecorder
from blackbox.capture.memory.variables import VariableRecorder
from blackbox.config import list_prices
from blackbox.config.files import dotenv
from blackbox.config.models import load_catalog
from blackbox.engine import lookups
from blackbox.engine.project import Project
from blackbox.engine.session import Session
from blackbox.runner import origin, sessions
from blackbox.runner.criteria import Criteria
from blackbox.runner.target import Target
from blackbox.source import executed
from blackbox.source.collector import collector_for_run
from blackbox.source.keeper import keeper_for
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError, say
from blackbox.trace.run import Trace
from blackbox.trace.text import brief

_calls = origin.CallCounter()
# The agents of this process's latest runs, for those that only it can call again: a closure, a notebook's function.
_targets: OrderedDict[str, Target] = OrderedDict()
_REMEMBERED = 500
_MAX_REMEMBERED_REQUEST = 64 << 10


def start_recording(
    target: Target, name: str | None, *, keep: bool, workspace: str | None = None, headers: dict[str, Any] | None = None
) -> Session:
    """Open a run. Without `keep`, its arguments are kept only if the store alone could not call the agent again."""
    project = Project.for_recording()
    log = sessions.new_log(project, stored=True)
    redactor, source = log.redactor, collector_for_run(project.store.folder, target.criteria.check)
    where = origin.describe(target, project.store.folder)
    if runs := lookups.filling_runs(project.store):
        where["filled_caches"] = runs
    redactor.redact(where["argv"])  # a key on the command line is likely among the arguments too
    arguments, whole = origin.encode_arguments(target, redactor)
    refs: dict[str, Any] = {"origin": Blob.of(redactor.redact(where)), "arguments": arguments}
    refs |= {key: Blob.of(redactor.redact(value)) for key, value in (headers or {}).items()}
    if criteria := target.criteria.to_json():
        refs["criteria"] = Blob.of(redactor.redact(criteria))
    log.open(redactor.redact(name or target.name), refs, call=_calls.count(target.name, arguments))
    shipping = sessions.Shipping(project)
    watched = sessions.workspace_observer(log, project.store.folder, workspace)
    variables = VariableRecorder(
        log, target.roots, target.mentioned(), target.function, is_request=bool(target.service)
    )
    memory = MemoryRecorder(log, project.store.folder, workspace, variables.customers)
    observers = sessions.present(
        watched, memory, variables, keeper_for(source, project.settings.source), source, shipping
    )
    session = Session(project, log, sessions.RECORD, observers=observers)
    importable = where["agent"] and not where["agent"].startswith("__main__:")
    is_bulky = target.service is not None and len(arguments.data) > _MAX_REMEMBERED_REQUEST
    if keep or not ((whole or is_bulky) and importable):
        remember(session.trace, target.frozen())
    return session


def warm_up() -> None:
    """Do now what the first run of this process would, so that no event loop has to wait for it then."""
    with contextlib.suppress(UsageError, OSError):  # the run will say what is wrong
        load_catalog()
        dotenv()
    list_prices.table()
    executed.count_functions_run()


def let_go(session: Session, criteria: Criteria) -> None:
    """Have a run that is returned to nobody freed at once. Its steps lead back to it, which would take a collection."""
    if not (criteria.check or session.supervisor):  # those may have kept it
        for step in session.trace.steps:
            step.links = _no_links


def _no_links(number: int) -> list[int]:
    return []


def workspace_at(given: str | os.PathLike[str] | None) -> str | None:
    if given is not None and not os.path.isdir(os.path.expanduser(given)):
        raise UsageError(f"The workspace {os.fspath(given)} is not a folder.")
    return None if given is None else os.path.realpath(os.path.expanduser(given))


def remember(trace: Trace, target: Target) -> None:
    trace.target = _targets[trace.id] = target
    if len(_targets) > _REMEMBERED:
        _targets.popitem(last=False)


def remembered(trace: Trace) -> Target | None:
    target: Target | None = trace.target or _targets.get(trace.id)
    return target


def report_if_failed(trace: Trace) -> Trace:
    """Print one line for a run that did not end well, with the next command."""
    if trace.status not in ("error", "stopped", "held", "diverged"):
        return trace
    if trace.ended_by_guardian:
        how, command = "ended. ", "guardian report"
    else:
        how = {"error": "raised ", "stopped": "was stopped by "}.get(trace.status, f"ended as {trace.status}: ")
        command = "show"
    error = trace.error or ""
    if trace.status == "held":  # the ways forward follow on further lines
        error = error.partition("\n")[0]
    error = brief(error, 160).rstrip(".")
    say(f"run {trace.id} ({brief(trace.name, 40)}) {how}{error}. Next: blackbox {command} {trace.id}")
    return trace
