"""One run in progress, as the capture layer sees it.

A session is made of parts, and the runner chooses them: a log for its events, its rules, a replayer if it follows a
recording, and observers. A call comes in at `begin`, which asks `decide` and starts its step, and goes out at `end` or
`deliver`.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, TypeVar, cast

from blackbox.engine import endings, lookups, wording, zones
from blackbox.engine.answers import give_answer, state_without_recording
from blackbox.engine.budget import Meter
from blackbox.engine.call import Call
from blackbox.engine.call_sites import running_lines
from blackbox.engine.decision import SUBPROCESS, Decision, Execute, Hold, ReplayState, decide, may_reach
from blackbox.engine.log import EventLog
from blackbox.engine.observers import Files, Observer
from blackbox.engine.opened import Opened
from blackbox.engine.process_wide import process_wide
from blackbox.engine.project import Project
from blackbox.engine.provider import ProviderView
from blackbox.engine.replayer.replayer import Replayer
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.sampling import with_fresh_seed
from blackbox.engine.scope import Caller, Scope, Turn
from blackbox.engine.steps import StepWriter
from blackbox.engine.stop import StopSignal
from blackbox.engine.supervision import GO, Ruling, Supervisor, SupervisorGate
from blackbox.engine.waiting import Waits
from blackbox.trace import origin, values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob, Request
from blackbox.trace.events import Finished, Verdict
from blackbox.trace.reasons import DivergenceKind, HoldReason, NoteKind, UnseenKind
from blackbox.trace.run import Trace

ObserverT = TypeVar("ObserverT", bound=Observer)
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
# The recordings and resumes that have not ended.
_live_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
# The replays and forks that are under way, oldest first.
running_reruns: list[Session] = []


class Session:
    def __init__(
        self,
        project: Project,
        log: EventLog,
        rules: Rules,
        *,
        recording: Trace | None = None,
        observers: tuple[Observer, ...] = (),
        files: Files | None = None,
        meter: Meter | None = None,
        in_child: bool = False,
        instrumented: bool = False,
        adopt_guardian: Callable[[Session, dict[str, Any]], None] | None = None,
    ) -> None:
        """Put a session together from its parts.

        `recording` is the run that it follows, or that it judges or looks for if its mode follows none.
        `meter` is asked before each live model call. `adopt_guardian` is called, with a guardian's settings, when a
        program under `blackbox record` turns out to have a guardian of its own. A session that is `in_child`
        runs inside a program that another process started, and only that process sees the output and the exit code.
        """
        self.project = project
        self.log = log
        self.trace = log.trace
        self.redactor = log.redactor
        self.rules = rules
        self.recording = recording
        self.opened = Opened(str(project.store.folder), recording)
        self.observers = (*observers, self.opened)
        self.meter = meter
        self._in_child = in_child
        self.adopt_guardian = adopt_guardian
        self.stop = StopSignal(log)
        self.steps = StepWriter(log, observers, meter, project.store.folder)
        self.replayer: Replayer | None = None
        if recording and rules.mode in (Mode.REPLAY, Mode.FORK, Mode.RESUME):
            self.replayer = Replayer(recording, rules, log, self.steps, self.stop, files, self.opened)
            instrumented = instrumented or origin.needs_instruments(recording)
        self._root: Scope | None = Scope(self)
        # For the capture layer: work that it need not repeat within a run, how to abandon each stream that is still
        # open, and one entry for each thread that is waiting for another.
        self.memo: dict[Any, Any] = {}
        self.open_streams: set[Callable[[], None]] = set()
        self.waiting: set[object] = set()
        # For a program whose trials start warm: it is called before a call has had any effect on the session.
        self.before_call: Callable[[], None] | None = None
        self._gate: SupervisorGate | None = None
        self._instrumented = instrumented
        self._released = False
        self._child_left_to_chance: bool | None = None
        _sessions.add(self)
        if self.online:
            _live_sessions.add(self)
        process_wide.runs_begun += 1
        if self.replayer and self.rerun:
            running_reruns.append(self)
            zones.enter(self, self.replayer.recording)

    @property
    def root(self) -> Scope:
        """Return the scope in which the agent starts."""
        return self._root or Scope(self)

    @property
    def lock(self) -> threading.RLock:
        return self.log.lock

    @property
    def closed(self) -> bool:
        return self.log.closed

    @property
    def halted(self) -> bool:
        return self.stop.halted

    @property
    def online(self) -> bool:
        """Say whether the agent's own code may reach outside the process."""
        return self.rules.live

    @property
    def rerun(self) -> bool:
        """Say whether this is a replay or a fork, or code that runs for one."""
        return not self.rules.live

    @property
    def resuming(self) -> bool:
        return self.rules.mode is Mode.RESUME

    @property
    def is_auxiliary(self) -> bool:
        """Say whether this is a check or a script, which runs for a re-run and is no part of it."""
        return self.rules.mode in (Mode.CHECK, Mode.OFFLINE)

    @property
    def imported(self) -> bool:
        """Say whether it follows a recording that came from a file."""
        return self.replayer is not None and self.replayer.recording.imported

    @property
    def instrumented(self) -> bool:
        return self._instrumented or process_wide.instrumented

    @property
    def sees_all_clients(self) -> bool:
        """Say whether every client's calls are steps, as they have to be exactly if they were when recorded."""
        return self.instrumented and (self.replayer is None or origin.saw_all_clients(self.replayer.recording))

    @property
    def released(self) -> bool:
        """Say whether code that still has one of its scopes is free of it."""
        return self._released

    @property
    def supervisor(self) -> Supervisor | None:
        return self._gate.supervisor if self._gate else None

    @property
    def must_follow_recording(self) -> bool:
        """Say whether a call that the recording lacks would be a divergence here."""
        replayer = self.replayer
        return bool(replayer and replayer.tracker.strict and (replayer.matcher.unused or not self.resuming))

    @property
    def alone_since(self) -> int | None:
        """Return None if another run is under way in this process, or else a number that changes when one begins."""
        if len(_live_sessions) > (1 if self in _live_sessions else 0):
            return None
        return process_wide.runs_begun

    @property
    def may_halt(self) -> bool:
        return self.rules.mode is not Mode.RECORD or self._gate is not None

    def supervise(self, supervisor: Supervisor) -> None:
        """Put a supervisor in charge of the calls from here on."""
        self._gate = SupervisorGate(supervisor, self.log, self.steps, self.stop, self.open_streams)
        self.log.on_step_end(supervisor.ended)

    def go_on_with(self, rules: Rules, paused: float) -> None:
        """Go on under other rules, and as if the last `paused` seconds had not been. No call may have been made."""
        assert self.replayer
        self.rules = rules
        self.replayer = self.replayer.with_rules(rules)
        self.replayer.tape.pass_time(-paused)

    def observer(self, cls: type[ObserverT]) -> ObserverT | None:
        for observer in self.observers:
            if isinstance(observer, cls):
                return observer
        return None

    def note(self, text: str, kind: NoteKind | None = None) -> None:
        self.log.note(text, kind)

    def unseen(self, kind: UnseenKind, what: str) -> None:
        self.log.unseen(kind, what)

    # A call

    def begin(self, caller: Caller, call: Call) -> Waits[Turn]:
        """Give the call its answer, and start its step. A call that is held raises `Halt`."""
        watch = None if call.verbatim else process_wide.conversation_watch
        if watch and call.kind == "model":
            yield from watch.before_request(caller, call)
        if self.before_call:
            self.before_call()
        call.cacheable = call.cacheable or (call.only_reads and lookups.is_inside_memoised_function())
        call.stack = running_lines(caller.scope.started_by)
        turn = yield from self.start_call(caller, call)
        if watch:
            watch.step_started(turn)
        return turn

    def start_call(self, caller: Caller, call: Call) -> Waits[Turn]:
        """Do the part of `begin` that a child process leaves to the session of its run."""
        if call.cacheable and self.rules.mode is Mode.RECORD:
            lookups.note_lookup(self.project.store, self.trace.id, call.request.key)
        elif call.cacheable and (lent := self._answer_lookup(caller, call)):
            return lent
        if self.replayer and (match := (yield from self.replayer.find_match(caller, call))):
            with self.lock:
                turn = self.replayer.take(match)
                decision = self._answer(turn, self.replayer.state_of(turn), matched=True)
                self.replayer.start(turn, decision)
                return turn
        turn = Turn(caller, call)
        self._answer(turn, state_without_recording(turn, self.redactor), matched=False)
        if self._gate:
            yield from self._gate.start(turn)
        else:
            self.steps.start(turn)
        return turn

    def _answer_lookup(self, caller: Caller, call: Call) -> Turn | None:
        """Serve a lookup that the recording lacks, because its process had the answer in a cache. It makes no step."""
        step = lookups.stand_in_for(call, self.project.earlier_lookups)
        if step is None or not self.must_follow_recording or self.has_recorded(caller, call):
            return None
        self.stop.unwind_if_over(caller.scope)
        turn = Turn(caller, call)
        turn.step, turn.action, turn.outcome, turn.repeats = step, "serve", step.response, True
        given = "the answer of an earlier run in its process" if step.number else "a placeholder"
        self.note(f"The recording has no {step.label}, as when a cache had its answer. It was given {given}.")
        return turn

    def has_recorded(self, caller: Caller, call: Call) -> bool:
        """Say whether the recording has an unused step that the call repeats."""
        with self.lock:
            return self.replayer is not None and self.replayer.has_step_for(caller.scope, call)

    def is_left_over(self, label: str, fingerprint: str) -> bool:
        return self.replayer is not None and self.replayer.tracker.hidden_inputs.is_left_over(label, fingerprint)

    def _answer(self, turn: Turn, state: ReplayState, *, matched: bool) -> Decision:
        decision = decide(turn.call, turn.recorded if matched else None, self.rules, state)
        # The built-in loop, whose calls are verbatim, sends only functions.
        is_live_model = turn.call.kind == "model" and isinstance(decision, Execute) and not turn.call.verbatim
        if is_live_model and self.rules.holds_writes and (hosted := self.provider_view().hosted_tools(turn)):
            decision = decide(replace(turn.call, hosted=hosted), None, self.rules, state)
        if isinstance(decision, Hold):
            self._hold(turn, decision)
        give_answer(turn, decision, self.rules, self.redactor, self.recording)
        if self.meter and turn.call.kind == "model" and turn.action == "execute":
            turn.metered = self.meter.admit(turn.call.name)
            if not turn.metered:
                self._stop_for_budget(turn.caller.scope)
        return decision

    def _hold(self, turn: Turn, hold: Hold) -> NoReturn:
        """Stop at a call that may not execute."""
        scope = turn.caller.scope
        if self.is_auxiliary:
            self.stop.refuse(scope, wording.refused_call(turn.call, hold, self.rules.mode))
        if self.resuming:  # no step is written, so that the next resume comes to the same call
            self.stop.halt(Finished(status="held", error=wording.held_in_resume(turn.call, hold), halted=True), scope)
        with self.lock:
            if self.stop.is_over:
                self.stop.unwind(scope)
            if self.replayer is None:
                self.steps.hold(turn)
                ending = Finished(status="held", error=wording.held_in_recheck(turn.call, hold), halted=True)
            else:
                self.replayer.hold(turn, hold)
                ending = Finished(status="held", error=wording.held_in_rerun(self.trace, turn.step, hold))
            self.stop.halt(ending, scope)

    def hold_uncaptured(self, caller: Caller, name: str) -> None:
        """Stop at a call that is about to go where its hook does not fit, unless this is a plain recording."""
        self.hold_unless_allowed(caller, Call("tool", name, Request(Blob.of({})), "write", uncaptured=True))

    def hold_unless_allowed(self, caller: Caller, call: Call) -> None:
        """Put a call to the rules that will make no step unless it is held."""
        self.hold_at_obstacle(Turn(caller, call))

    def would_hold(self, call: Call) -> bool:
        return isinstance(decide(call, None, self.rules, ReplayState()), Hold)

    def provider_view(self) -> ProviderView:
        return ProviderView(self.trace, self.recording, self.project.settings)

    def hold_at_obstacle(self, turn: Turn) -> None:
        """Stop at a call that has met an obstacle, whether or not its step has started."""
        decision = decide(turn.call, None, self.rules, ReplayState())
        if isinstance(decision, Hold):
            self._hold(turn, decision)

    def check_reply(self, turn: Turn) -> None:
        """Take in a model's reply, and stop before the agent acts on one that asks for a tool which no step covers."""
        if turn.call.kind == "model" and process_wide.conversation_watch:
            process_wide.conversation_watch.after_reply(turn)

    def _stop_for_budget(self, scope: Scope) -> NoReturn:
        if self.is_auxiliary:
            self.stop.refuse(scope, "call a model beyond the budget")
        self.stop.halt(Finished(status="stopped", error="The budget for model calls ran out.", halted=True), scope)

    def live_override(self, turn: Turn) -> dict[str, Any]:
        """Return what to lay over the real call's arguments, with its secrets."""
        override = turn.given_override
        if self.rules.fresh_seed and turn.call.kind == "model":
            override = override | with_fresh_seed(turn.call.request.body.value["params"] | override)
        return dict(self.redactor.refill(override)) if override else {}

    def due(self, turn: Turn) -> Waits[None]:
        """Wait until the step may end. Afterwards, a turn that was to be served may have become one to execute."""
        if self.replayer and not (yield from self.replayer.wait_for_end(turn)):
            with self.lock:
                self.replayer.go_live_late(turn)
                decision = self._answer(turn, self.replayer.state_of(turn), matched=False)
                self.replayer.tracker.record(turn, decision)
                turn.went_live_late = True

    def end(self, turn: Turn, outcome: Blob | None, **fields: Any) -> None:
        """End a turn with what came of the call. `fields` are those of `StepEnded`."""
        (self.replayer or self.steps).end(turn, outcome, **fields)

    def deliver(self, turn: Turn) -> None:
        """End a turn with the outcome that it was given."""
        if self.replayer:
            self.replayer.deliver(turn)
        else:
            self.steps.end(turn, turn.outcome)

    def after_failure(self, turn: Turn, error: Exception) -> Waits[Ruling]:
        """Ask the supervisor, if there is one, whether a tool that raised is to be called again."""
        if self._gate is None or turn.has_children or turn.repeats:
            return GO
        return (yield from self._gate.after_failure(turn, self.redactor.redact(values.describe(error))))

    def stream_read(self, turn: Turn) -> None:
        """Take note that a live stream is still being read."""
        if self._gate:
            self._gate.stream_read(turn.call.timeout or 0.0)

    def overrun(self, turn: Turn) -> Waits[None]:
        """Stop when the agent wants more of a served stream than the recording has."""
        if self.replayer:
            yield from self.replayer.overrun(turn)

    def cannot_serve(self, turn: Turn, why: str) -> NoReturn:
        if self.replayer:
            number, reason = (turn.recorded or turn.step).number, f"{turn.step.label} cannot be served: {why}."
            self.replayer.diverge(turn.caller.scope, DivergenceKind.CANNOT_SERVE, number, reason)
        self.stop.unwind(turn.caller.scope, why)

    def rebuild(self, tree: Any) -> Any:
        """Return a recorded value as the object that the agent is to get."""
        tree = self.redactor.refill(tree)
        return values.rebuild_untrusted(tree) if self.imported else values.rebuild(tree)

    # Between calls: lanes, the clock, and the outside world

    def lane_started(self, lane: str) -> None:
        if self.replayer:
            with self.lock:
                self.replayer.order.lane_started(lane)

    def lane_ended(self, lane: str) -> None:
        if self.replayer:
            with self.lock:
                self.replayer.order.lane_ended(lane)

    def mark(self, caller: Caller, what: str, *, wait: bool = True) -> Waits[None]:
        """Note a moment that is no step but can decide a race: a lane finishing, a timer running out."""
        label = caller.scope.label(what)
        if self.replayer:
            yield from self.replayer.pass_mark(caller, label, wait=wait)
        else:
            self.steps.mark(caller.scope, label)

    def returned(self, caller: Caller, turn: Turn) -> Waits[None]:
        """Note that an SDK is handing the step's response to the agent."""
        if self.replayer:
            yield from self.replayer.pass_return(caller, turn)
        else:
            self.steps.mark(caller.scope, f"returned {turn.step.number}")

    def read(self, scope: Scope, source: str, site: str, real: Any) -> Any:
        """Return what the agent's code at `site` gets from the clock, `random` or `uuid`, which really gave `real`."""
        if self.replayer:
            return self.replayer.read(scope, source, site, real)
        if not self.is_auxiliary:
            self.steps.keep_read(scope, source, site, real)
        return real

    def reach(self, scope: Scope, what: str, names: set[str]) -> None:
        """Stop offline code that is about to reach outside, unless one of the place's `names` is allowed."""
        if self.online or may_reach(names, self.rules, isolated=process_wide.isolated):
            return
        if self.replayer is None:
            is_host = names and names != {SUBPROCESS} and self.rules.mode is Mode.CHECK
            self.stop.refuse(scope, f"{what} without {wording.allow_host_flag(names)}" if is_host else what)
        with self.lock:
            if scope.turn and scope.turn.confined:
                reason = HoldReason.MORE_THAN_A_READ if scope.turn.runs_on_a_guess else HoldReason.LEFT_WORKSPACE
                self._hold(scope.turn.confined, Hold(reason, self.redactor.redact(what)))
            self.replayer.reached_outside(scope, what, names)

    def trusted_scope(self) -> Scope:
        """Return a scope for work that Blackbox itself lets reach outside."""
        scope = Scope(self)
        scope.trusted = True
        return scope

    def stand_in(self, name: str) -> str | None:
        """Return a value for an environment variable that was set when recording and is not now."""
        if self.recording is None or self.online:
            return None
        return origin.stand_in(self.recording, name, self.project.dotenv)

    # The end

    def drain(self) -> Waits[None]:
        """Wait, after the agent has returned, for what its other lanes still have to do."""
        if self.replayer:
            yield from self.replayer.drain()

    def child_finished(self, *, left_to_chance: bool) -> None:
        """Take note that the session in the child process has made all the steps and checked that none is missing."""
        self._child_left_to_chance = left_to_chance

    def finish(self, value: Any, error: BaseException | None) -> None:
        """End the run with what the agent returned or raised. `conclude` follows, with the verdict."""
        try:
            for abandon in list(self.open_streams):
                abandon()
            self.redactor.refresh()
            overruled = self.supervisor.finishing(value, error) if self.supervisor else None
            with self.lock:
                if not self.closed:  # otherwise it hung, and was closed from outside
                    if overruled:
                        self.stop.overrule(overruled)
                    self._close(value, error)
        finally:
            if self in running_reruns:
                running_reruns.remove(self)
            zones.leave(self)
            if self.replayer:
                with self.lock:
                    self.replayer.order.wake_all()

    def _close(self, value: Any, error: BaseException | None) -> None:
        ending = endings.ending_of(value, error, self.redactor)
        self.steps.notice_sent(*ending.refs.values())
        self.steps.flush_reads()
        for message in process_wide.unsupported:
            self.unseen(UnseenKind.FRAMEWORK, message)
        if self.replayer:
            calls_checked = self._child_left_to_chance is not None
            ending = self.replayer.check_ending(ending, calls=not calls_checked, output=not self._in_child)
        if forced := self.stop.ending:
            ending = forced.replace(refs=forced.refs or ending.refs) if forced.halted else forced
        for observer in self.observers:
            if output := ending.refs.get("output"):
                observer.output_known(output)
            observer.run_ending(self.log)
        self.log.emit(ending)
        self.log.close()
        _live_sessions.discard(self)
        self._released = self.online and not self.halted
        self.memo.clear()

        trace = self.trace
        trace.divergence, trace.left_to_chance = self.stop.divergence, self._left_to_chance()
        if self.halted:
            trace.returned, trace.raised = None, None
        elif isinstance(error, endings.KnownEnding):
            trace.returned, trace.raised = ABSENT, None
        else:
            trace.returned, trace.raised = value, error

    def _left_to_chance(self) -> bool:
        if self._child_left_to_chance or (self.replayer and self.replayer.tape.ran_out):
            return True
        return any(step.executed and step.effect != "local" for step in self.trace.steps)

    def conclude(self, passed: bool | None) -> None:
        """Add the verdict, and let go of the store."""
        with self.lock:
            if passed is not None:
                for observer in self.observers if self.online else ():
                    observer.judged(self.log)
                self.log.emit(Verdict(passed=passed), durable=False)
            self.log.flush()
            # Left in cycles, a service's finished runs would set off collections, which stall all its requests.
            if self._released:
                self._root = None
                self.steps.let_go()
        if self.supervisor:
            self.supervisor.close()
        for observer in self.observers:
            observer.concluded()

    def release(self) -> None:
        """Free the code that still has one of this session's scopes, such as a thread that a script started."""
        self._released = True

    def after_fork(self) -> None:
        """Leave the run to the parent. A re-run goes on guarding the child."""
        self.log.after_fork()
        self.stop.ends_process(None)
        self._gate = None
        self._released = self._released or self.rules.mode in (Mode.RECORD, Mode.RESUME)
        for observer in self.observers:
            observer.after_fork()


def session_of(scope: Scope) -> Session:
    return cast(Session, scope.session)


def _after_fork() -> None:
    for session in list(_sessions):
        session.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
