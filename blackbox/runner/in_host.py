"""One replay or fork in a confined host: what runs there, and how its run comes back to the caller."""

from __future__ import annotations

import asyncio
import dataclasses
import gc
from dataclasses import dataclass
from typing import Any

from blackbox.engine.log import EventLog
from blackbox.engine.project import Project
from blackbox.runner import confined_host, sessions
from blackbox.runner.confined_host import ConfinedHost, HostDied
from blackbox.runner.line import ToParent
from blackbox.runner.record import remember, remembered
from blackbox.runner.rerun import Executor, arerun, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.staging import root_of, staged_paths
from blackbox.runner.target import Target
from blackbox.store.redaction import Redactor
from blackbox.store.scrubbing import Scrubber
from blackbox.store.transfer import Recipient, Sender
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.errors import Divergence
from blackbox.trace.events import Event, Finished, RunStarted
from blackbox.trace.run import Trace
from blackbox.trace.source import Snapshot, with_known, without_known
from blackbox.workspace import written


@dataclass
class _Result:
    """What a run has beside its events. Values come back as data, so that no code of the user's runs in the caller."""

    # Only a replay's, since a fork's are sent as they happen.
    events: list[Event]
    returned: list[Any]
    raised: Any
    check_error: Any
    passed: bool | None
    divergence: Divergence | None
    left_to_chance: bool


@dataclass(frozen=True)
class _Work:
    recording: Trace
    spec: RerunSpec
    on_callers_loop: bool

    def __call__(self, executor: Executor) -> _Result:
        parent, loop = confined_host.parent, confined_host.callers_loop
        assert parent
        gc.freeze()  # a collection would touch, and so copy, every page of the caller's
        if self.spec.rules.forks:
            executor = dataclasses.replace(executor, writer=_EventsToParent(parent, self.recording.source))
        if loop and self.on_callers_loop:
            trace = loop.run_until_complete(arerun(self.recording, self.spec, executor))
        else:
            trace = rerun(self.recording, self.spec, executor)
        return _Result(
            [] if self.spec.rules.forks else trace.events,
            [] if trace.returned is ABSENT else [values.encode(trace.returned)],
            trace.raised and values.encode(trace.raised),
            trace.check_error and values.encode(trace.check_error),
            trace.passed,
            trace.divergence,
            trace.left_to_chance,
        )


class _EventsToParent:
    """The host's `Writer`. A durable event is on disk before the call that it starts is made."""

    def __init__(self, parent: ToParent, known: Snapshot | None) -> None:
        self._known = known
        self._parent = parent
        self._sender = Sender()
        self._waiting: list[tuple[bytes, list[bytes]]] = []

    def append(self, event: Event, *, durable: bool = True) -> None:
        self._waiting.append(self._sender.pack(without_known(event, self._known)))
        if durable:
            self.close()

    def share_secrets(self, redactor: Redactor) -> None:
        self.close()
        self._parent.ask("secrets", redactor.known)

    def rewrite(self, scrubber: Scrubber) -> None:
        """Do nothing: the caller has scrubbed the run, since it was told the secrets."""

    def close(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._parent.ask("events", waiting)


class _StoredFork:
    """The caller's end of that, which alone writes the store."""

    def __init__(self, project: Project, known: Snapshot | None) -> None:
        self._known = known
        self.log: EventLog = sessions.new_log(project, stored=True)
        self._project = project
        self._recipient = Recipient()
        self._shipping: sessions.Shipping | None = None

    def learn(self, secrets: dict[str, str]) -> bool:
        self.log.redactor.adopt(secrets)
        return True

    def keep(self, packed: list[tuple[bytes, list[bytes]]]) -> bool:
        for number, one in enumerate(packed, 1):
            event = with_known(self._recipient.unpack(*one), self._known)
            self.log.keep(event, durable=number == len(packed))
            if isinstance(event, RunStarted):
                self._shipping = sessions.Shipping(self._project)
        return True

    def end_unfinished(self, status: str, error: str) -> None:
        if self.log.trace.status == "running" and self.log.trace.events:
            self.log.emit(Finished(status=status, error=error))

    def close(self) -> None:
        self.log.flush()
        if self._shipping:
            self._shipping.concluded()


def rerun_in(
    host: ConfinedHost, project: Project, recording: Trace, spec: RerunSpec, *, on_loop: bool = False
) -> Trace:
    """Re-run the recording in the host. With `on_loop`, it runs on the host's copy of the caller's event loop."""
    work = _Work(recording, spec, on_loop)
    if not spec.rules.forks:
        result = host.call(work)
        trace = Trace.of(result.events)
        trace.store, trace.parent, trace.forked_at = project.store.folder, recording.parent, recording.forked_at
        return _with_result(trace, result)

    fork = _StoredFork(project, recording.source)
    trace = fork.log.trace
    host.answers.update(events=fork.keep, secrets=fork.learn)
    try:
        _with_result(trace, host.call(work))
        staged = staged_paths(root_of(recording, project.store.folder, spec), spec) if spec.source else set()
        if event := written.collect(host.process.layer, host.process.started, trace, fork.log.redactor, staged):
            fork.log.emit(event)
    except HostDied as error:
        if not trace.events:
            raise
        fork.end_unfinished("crashed", str(error))
    except BaseException as error:
        fork.end_unfinished("stopped", values.describe(error))
        raise
    finally:
        fork.close()
    if known := remembered(recording):
        remember(trace, _as_forked(known, spec))
    return trace


async def arerun_in(host: ConfinedHost, project: Project, recording: Trace, spec: RerunSpec, *, on_loop: bool) -> Trace:
    """Do what `rerun_in` does, and leave the caller's loop free meanwhile."""
    waiting = asyncio.ensure_future(asyncio.to_thread(rerun_in, host, project, recording, spec, on_loop=on_loop))
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        host.cancel()
        await asyncio.gather(waiting, return_exceptions=True)
        raise


def _as_forked(known: Target, spec: RerunSpec) -> Target:
    """Return the target that the fork's own forks are to call."""
    agent = spec.agent if callable(spec.agent) else known.agent
    return dataclasses.replace(known, agent=agent, criteria=spec.criteria or known.criteria)


def _with_result(trace: Trace, result: _Result) -> Trace:
    if result.returned:
        trace.returned = values.rebuild_loaded(result.returned[0])
    trace.raised = result.raised and values.rebuild_untrusted(result.raised)
    trace.check_error = result.check_error and values.rebuild_untrusted(result.check_error)
    trace.passed, trace.divergence, trace.left_to_chance = result.passed, result.divergence, result.left_to_chance
    return trace
