"""Replay and fork, from the options that a user gives to the trace that comes of them."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from blackbox.engine import effects
from blackbox.engine.budget import Meter
from blackbox.engine.edits import Edit, continued_by
from blackbox.engine.endings import Told
from blackbox.engine.guard import Guard
from blackbox.engine.policy import Plan
from blackbox.engine.project import Project
from blackbox.engine.rerun import Rerun
from blackbox.engine.scope import Scope
from blackbox.runner import checks, imported
from blackbox.runner.call_agent import aconduct, conduct
from blackbox.runner.criteria import Check, Criteria
from blackbox.runner.find_agent import Finder
from blackbox.runner.origin import reference
from blackbox.runner.record import remember, remembered
from blackbox.runner.target import Target
from blackbox.source import collector
from blackbox.store import load
from blackbox.trace import values
from blackbox.trace.change import Change
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """What everything that re-runs takes."""

    agent: Callable[..., Any] | str | None = None
    check: Check | str | None = None
    expected: Any = ABSENT
    contains: str | None = None
    allow: Iterable[str] | None = None
    stubs: Mapping[str, Any] | None = None
    allow_hosts: Iterable[str] | None = None
    model: str | None = None
    tools: Any = None
    simulate_user: bool = False
    sandbox: bool | None = None


class Rerunner:
    """Re-runs of one recording. Making one refuses bad input before anything runs."""

    sandboxed = False

    def __init__(self, run: Trace | str, options: Options) -> None:
        self.recording = load(run)
        self.project = Project.for_rerun(self.recording)
        effects.correct(self.recording, self.project.settings)
        self.options = options
        for name in ("agent", "check"):
            if not (callable(getattr(options, name)) or isinstance(getattr(options, name), str | None)):
                raise UsageError(f"`{name}` must be a function, or its name as module:function.")
        if not isinstance(options.stubs, Mapping | None) or not isinstance(options.contains, str | None):
            raise UsageError("`stubs` must map tools' names to their results, and `contains` must be text.")
        for name, stub in (options.stubs or {}).items():
            if not callable(stub) and (opaque := values.snapshot(stub)[1]):
                raise UsageError(
                    f"The stub for `{name}` holds a {opaque[0]}, which cannot be recorded. Give a function."
                )
        # For an import, what plays its agent: `loop` or `agent`.
        self.rests_on = None if not self.recording.imported else "agent" if options.agent else "loop"
        if self.rests_on != "loop" and (options.model or options.tools or options.simulate_user):
            raise UsageError(
                "A model beside another change, --tools and --simulate-user are for the built-in loop, which carries "
                "on an imported run that is given no --agent."
            )
        hosts = frozenset(name for host in _names(options.allow_hosts) for name in _host_names(host))
        self.plan = Plan((), frozenset(_names(options.allow)), dict(options.stubs or {}), hosts)
        self._given = self._lost_check = False
        self._check = options.check
        if isinstance(options.check, str):
            self._check = checks.from_text(options.check, self.project.catalog) or options.check

    @property
    def judges_anew(self) -> bool:
        return bool(
            Criteria(self._check if callable(self._check) else None, self.options.expected, self.options.contains)
            or self._check
        )

    def of(self, recording: Trace) -> Rerunner:
        """The same options for another run of the same agent."""
        twin = copy.copy(self)
        twin.recording = recording
        return twin

    def with_change(self, step: int, change: Change) -> Plan:
        edit = Edit.of(self.recording.step(step), change)
        if edit.kind == "output" and "error" not in edit.tree and (later := continued_by(self.recording, edit.step)):
            raise UsageError(
                f"The reply of step {step} cannot be changed: the provider keeps it, and step {later.number} refers "
                "to it there by its id. Use --rerun, --messages or --model, or change a tool's result."
            )
        self.require_model(edit)
        return dataclasses.replace(self.plan, edits=(edit,))

    def require_model(self, edit: Edit | None) -> None:
        if self.rests_on == "loop" and self.recording.fidelity in (None, "replayable"):
            imported.require_model(self.recording, self.project, self.options.model, edit)

    def fork(self, step: int, change: Change) -> Trace:
        plan = self.with_change(step, change)
        return self.with_agent(lambda target: self.run(target, plan))

    def with_agent(self, action: Callable[[Target], T]) -> T:
        """Find the agent and hand it to `action`, with the criteria that this re-run is judged by."""

        options = self.options

        def loop(finder: Finder[T]) -> Target:
            tools = finder.module(options.tools, "tools") if isinstance(options.tools, str) else options.tools
            return imported.loop_for(self.recording, self.project, options.model, tools, options.simulate_user)

        return self.with_target(loop if self.rests_on == "loop" else None, action)

    def with_target(self, make: Callable[[Finder[T]], Target] | None, action: Callable[[Target], T]) -> T:
        """`make` gives the target, where there is no agent to look for."""

        def found(target: Target) -> T:
            check = self._check
            if self.rests_on == "agent" and self.recording.fidelity:
                target = imported.with_own_code(self.recording, target)
            return action(self._judged(target, finder.load(check, "check") if isinstance(check, str) else check))

        finder: Finder[T] = Finder(self.project, self.recording, self.plan, found, self._replay_earlier)
        return finder.here(lambda: found(make(finder))) if make else finder.find(self.options.agent)

    def _judged(self, target: Target, check: Check | None) -> Target:
        """Options come first, then the run's latest mark, then what it was recorded with."""
        recording = self.recording
        given = Criteria(check, self.options.expected, self.options.contains)
        stored = Criteria.from_json(recording.header("criteria") or {})
        marks = [note for note in recording.annotations if note["kind"] == "mark" and note.get("criteria")]
        marked = Criteria.from_json(marks[-1]["criteria"]) if marks else Criteria()
        inherited = stored if recording.events[0].get("criteria_given") else Criteria()
        own = target.criteria or stored
        criteria = given or marked or inherited or own
        # The loop raises none of the agent's errors, so that it no longer does proves nothing.
        raised = (stored.must_not_raise or recording.status == "error") and self.rests_on != "loop"
        self._given = criteria is not own
        self._lost_check = not criteria and bool((recording.header("origin") or {}).get("check"))
        return dataclasses.replace(
            target, criteria=dataclasses.replace(criteria, must_not_raise=raised and not criteria)
        )

    def _replay_earlier(self, recording: Trace, live: Target) -> Trace:
        earlier = self.of(recording)
        earlier.options = Options()
        with earlier.session(live, self.plan) as (session, ready, _):
            conduct(session, ready)
        return session.trace

    @contextlib.contextmanager
    def session(self, target: Target, plan: Plan, meter: Meter | None = None) -> Iterator[tuple[Rerun, Target, Scope]]:
        """With a `meter` it is a worker's, and whoever started the worker stores the run."""
        recording, head = self.recording, self.recording.events[0]
        session = Rerun(self.project, recording, plan, stored=plan.forks and not meter)
        refs = {name: head["refs"][name] for name in ("origin", "arguments") if name in head["refs"]}
        fields: dict[str, Any] = {"call": head.get("call")}
        if recording.imported:
            refs.pop("origin", None)
            fields |= {"imported": True, "fidelity": recording.fidelity, "rests_on": self.rests_on}
        criteria = target.criteria
        if plan.forks:
            first, *also = [edit.to_json() for edit in plan.edits] or [
                {"step": 1, "kind": "onward", "value": dict(plan.fix)}
            ]
            change = first | ({"also": also} if also else {})
            refs["change"] = Blob.of(session.redactor.redact(change))
            refs["criteria"] = Blob.of(session.redactor.redact(criteria.to_json()))
            if self._given and criteria.check and "origin" in refs:
                refs["origin"] = Blob.of(refs["origin"].value | {"check": reference(criteria.check) or "inline"})
            fields |= {
                "parent": recording.id,
                "forked_at": first["step"],
                "criteria_given": self._given or None,
                "trial": bool(meter) or None,
            }
        elif not self.judges_anew:
            # The outcome is the recorded one, and so is the verdict. A check may well call a model.
            criteria = Criteria()
        session.open(recording.name, refs, **fields)
        if plan.forks and recording.ground and not hasattr(target.agent, "has_engine"):
            session.notes = collector.for_run(self.project.store.folder, criteria.check)
        if self.rests_on:
            session.note(imported.RESTS_ON[self.rests_on])
        if plan.forks and self._lost_check:
            session.note("The run's check could not be found again. Give one with --check, --expected or --contains.")
        if plan.forks and not meter and remembered(recording):
            remember(session.trace, target)
        referee = Guard(self.project, recording, plan, online=True)
        session.meter = referee.meter = meter
        referee.sandboxed = self.sandboxed
        try:
            if recording.workspace and not recording.imported:
                from blackbox.workspace.copy import PrivateCopy

                referee.private = private = PrivateCopy(recording, self.project.store.folder)
                session.work_in(private)
                private.fill(session.redactor, session.note)
                if not getattr(target.agent, "has_engine", False):
                    session.watch(private.folder)
            with dataclasses.replace(target, criteria=criteria).rewound() as ready:
                yield session, ready, referee.root
        finally:
            referee.released = True
            if session.private:
                session.private.remove()
        if not plan.forks:
            session.trace.parent, session.trace.forked_at = recording.parent, recording.forked_at
            session.trace.passed = session.trace.passed if criteria else recording.passed

    def run(self, target: Target, plan: Plan) -> Trace:
        with self.session(target, plan) as (session, ready, referee):
            error = conduct(session, ready, referee)
        return _ended(session, error)

    async def arun(self, plan: Plan) -> Trace:
        at_hand = (remembered(self.recording) or self.options.agent) and not isinstance(self.options.agent, str)
        if not at_hand or self.sandboxed:
            # Loading an agent changes the folder and may start a loop of its own.
            return await asyncio.to_thread(self.with_agent, lambda target: self.run(target, plan))
        with self.session(self.with_agent(lambda target: target), plan) as (session, ready, referee):
            error = await aconduct(session, ready, referee)
        return _ended(session, error)


def _ended(session: Rerun, error: BaseException | None) -> Trace:
    if isinstance(error, KeyboardInterrupt) or (
        error and session.trace.status == "stopped" and not (session.halted or isinstance(error, Told))
    ):
        raise error
    session.trace.divergence = session.divergence
    return session.trace


def or_raise(trace: Trace) -> Trace:
    if trace.divergence:
        raise trace.divergence
    return trace


def _names(given: Iterable[Any] | None) -> list[str]:
    items = [given] if isinstance(given, str) or callable(given) else list(given or ())
    return [getattr(item, "blackbox_name", None) or getattr(item, "__name__", None) or str(item) for item in items]


def _host_names(given: str) -> set[str]:
    """A host, with or without a port, as it may appear when connecting: by name and by address."""
    try:
        parts = urlsplit(given if "//" in given else f"//{given}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or given.startswith("/"):
        return {given}
    hosts = {host}
    with contextlib.suppress(OSError, UnicodeError):
        hosts |= {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    return {f"{name}:{port}" if port else name for name in hosts}
