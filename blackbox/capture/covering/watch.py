"""Following a run's conversation with its model, to cover the tools offered and to notice any that slip by."""

from __future__ import annotations

from blackbox.capture.covering import found
from blackbox.capture.covering.uncovered import (
    Coverage,
    Precedent,
    call_in_messages,
    outcome_in_messages,
    reads_like_refusal,
)
from blackbox.capture.finding.asked import AskedCall, AskedCalls, is_streamed
from blackbox.capture.hooks import HookSite, catching_misfit
from blackbox.engine.call import Call
from blackbox.engine.process_wide import process_wide
from blackbox.engine.rules import Mode
from blackbox.engine.scope import Caller, Turn
from blackbox.engine.session import Session, session_of
from blackbox.engine.waiting import Waits

_SITE = HookSite("the tools in a conversation")


class ConversationWatch:
    def before_request(self, caller: Caller, call: Call) -> Waits[None]:
        session = session_of(caller.scope)
        if not _has_the_agents_code(session):
            return
        with catching_misfit(_SITE, caller.scope):
            calls = AskedCalls.of(session)
            for asked, result in calls.answered_in(call.request, caller.scope.lane):
                if not asked.taken_by:
                    yield from _rebuild_step(session, caller, asked, result)
            if is_streamed(call.request):  # the agent may act on it before it has ended
                offer = calls.offered_in(call.request)
                found.cover(session, offer, offer, thoroughly=False)
            call.sought = True

    def step_started(self, turn: Turn) -> None:
        with catching_misfit(_SITE, turn.caller.scope):
            AskedCalls.of(session_of(turn.caller.scope)).note_step(turn)

    def after_reply(self, turn: Turn) -> None:
        if turn.call.sought:
            with catching_misfit(_SITE, turn.caller.scope):
                _check_reply(session_of(turn.caller.scope), turn)


def start_watching() -> None:
    found.forget_searches()  # undoing the patches has undone what they found
    process_wide.conversation_watch = ConversationWatch()


def _check_reply(session: Session, turn: Turn) -> None:
    calls = AskedCalls.of(session)
    asked_calls = calls.hear(turn)
    if named_in_text := [asked.name for asked in asked_calls if asked.is_tentative]:
        found.cover(session, dict.fromkeys(named_in_text), named_in_text, thoroughly=False)
        return
    offer, precedent = calls.offered_in(turn.call.request), Precedent.of(session)
    if not is_streamed(turn.call.request):
        found.cover(session, offer, [asked.name for asked in asked_calls], thoroughly=False)
    missing = [asked for asked in asked_calls if _is_missing(session, asked.name)]
    # Each trial would search thoroughly again, for what the recording shows is not there.
    if any(not (precedent and precedent.lacked_function(asked.name)) for asked in missing):
        found.cover(session, offer, [asked.name for asked in missing], thoroughly=True)
    is_real = session.rules.mode is Mode.RECORD or (session.resuming and not turn.repeats)
    if is_real or precedent is None:
        return
    for asked in asked_calls:
        if _would_run_unseen(session, precedent, asked):
            session.hold_unless_allowed(turn.caller, call_in_messages(asked, session.project.settings, uncovered=True))


def _is_missing(session: Session, name: str) -> bool:
    return found.coverage_of(session, name) is Coverage.NOT_FOUND


def _has_the_agents_code(session: Session) -> bool:
    """Say whether the tools of this run are in this process. Behind the proxy, they are in another program."""
    command = (session.trace.header("origin") or {}).get("command") or {}
    return command.get("how") != "proxy" and not (session.is_auxiliary or session.trace.head.by_hand)


def _would_run_unseen(session: Session, precedent: Precedent, asked: AskedCall) -> bool:
    if asked.name in process_wide.declared_tools:
        return False
    if _is_missing(session, asked.name):
        return precedent.would_run(asked)
    # What was found by that name is not what the agent called.
    return precedent.has_only_rebuilt_steps_of(asked.name)


def _rebuild_step(session: Session, caller: Caller, asked: AskedCall, result: str) -> Waits[None]:
    """Make the step of a call that got its result from no function that is covered."""
    call = call_in_messages(asked, session.project.settings, rebuilt=True, was_asked_for=True)
    is_news = not session.must_follow_recording and _has_run_unseen(session, asked, result)
    if not (is_news or session.has_recorded(caller, call)):
        return
    turn = yield from session.begin(caller, call)
    yield from session.due(turn)
    if turn.action == "serve":
        session.deliver(turn)
    else:
        session.end(turn, outcome_in_messages(result))


def _has_run_unseen(session: Session, asked: AskedCall, result: str) -> bool:
    coverage = found.coverage_of(session, asked.name)
    if asked.has_steps or coverage is Coverage.NO_TOOL or asked.name in process_wide.declared_tools:
        return False
    if coverage is Coverage.NOT_FOUND:
        return True
    # Its function was found and not called. The framework has refused the call or cached it, or runs it elsewhere.
    return not (asked.name in AskedCalls.of(session).ever_taken or reads_like_refusal(result))
