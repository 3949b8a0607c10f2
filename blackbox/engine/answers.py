"""Turning a decision into the answer that the capture layer acts on."""

from __future__ import annotations

import dataclasses

from blackbox.engine.decision import Execute, Purpose, ReplayState, Serve, StandIn, Substitute
from blackbox.engine.rules import Mode, Rules
from blackbox.engine.scope import Turn
from blackbox.store.redaction import Redactor, missing_secret
from blackbox.trace import values
from blackbox.trace.content import Blob
from blackbox.trace.outcomes import http_outcome, tool_outcome
from blackbox.trace.run import Trace


def state_without_recording(turn: Turn, redactor: Redactor) -> ReplayState:
    """Return what can be said of a call's situation in any kind of run."""
    override = redactor.refill(turn.given_override) if turn.given_override else {}
    secrets = [secret for name, secret in turn.call.missing_secrets.items() if name not in override]
    return ReplayState(
        missing_secret=secrets[0] if secrets else missing_secret(override),
        nested=turn.parent is not None,
        inside_confined=turn.confined is not None,
    )


def give_answer(
    turn: Turn, decision: Serve | Substitute | Execute, rules: Rules, redactor: Redactor, recording: Trace | None
) -> None:
    turn.online = rules.mode not in (Mode.REPLAY, Mode.OFFLINE)
    turn.outcome, turn.follows = None, False
    if isinstance(decision, Serve):
        _serve(turn)
        return
    if isinstance(decision, Execute):
        _execute(turn, decision.purpose, rules)
    elif decision.by is StandIn.EDIT:
        _answer_with_edit(turn, decision.rebuilds, rules, redactor)
    else:
        _answer_with_stub(turn, decision.by, rules, redactor, recording)
    if decision.confined:
        turn.confined, turn.online = turn, False
    elif turn.call.kind == "tool" and turn.runs_on_a_guess:  # it has a declaration of its own
        turn.confined = None
    is_named = turn.call.kind == "tool" and turn.call.name in rules.permissions.allow
    turn.is_allowed = is_named and turn.online and turn.action == "execute"


def _serve(turn: Turn) -> None:
    assert turn.recorded
    turn.action, turn.outcome, turn.follows = "serve", turn.recorded.response, True
    turn.source, turn.altered = "recorded", turn.recorded.altered


def _execute(turn: Turn, purpose: Purpose, rules: Rules) -> None:
    call, recorded = turn.call, turn.recorded
    turn.action = "execute"
    if purpose is Purpose.LIVE:
        if call.live_name and "model" not in (turn.real_override or ()):
            turn.call = dataclasses.replace(call, name=call.live_name)
        return
    assert recorded
    turn.follows = True
    if purpose is Purpose.VERIFY:
        turn.online = call.name in rules.stale
        return
    turn.altered = recorded.altered
    if purpose is Purpose.MAKE_UP_STATE or (purpose is Purpose.REBUILD and recorded.altered == "output"):
        turn.outcome = recorded.response


def _answer_with_edit(turn: Turn, rebuilds: bool, rules: Rules, redactor: Redactor) -> None:
    edit = rules.edit_at(turn.recorded)
    assert edit
    turn.action = "execute" if rebuilds else "serve"
    turn.outcome, turn.follows = edit.outcome(turn.call.request, redactor), rebuilds
    turn.source, turn.altered = "changed", "output"


def _answer_with_stub(turn: Turn, by: StandIn, rules: Rules, redactor: Redactor, recording: Trace | None) -> None:
    call = turn.call
    turn.source = turn.altered = "simulated"
    turn.stub = rules.permissions.stubs.get(call.name)
    if not call.over_http and (by is StandIn.SIMULATION or callable(turn.stub)):
        turn.action = "simulate"
        return
    tree = {"result": redactor.redact(values.encode(turn.stub))}
    if call.over_http:
        outcome = http_outcome(values.plain(tree), 500)
    else:
        # A recorded call of the same tool shows which types its result should have.
        steps = recording.steps if recording else []
        outcome = tool_outcome(tree, next((step for step in steps if step.name == call.name and not step.error), None))
    outcome = {name: part for name, part in outcome.items() if name not in ("edits", "state", "emitted")}
    turn.action, turn.outcome = "serve", Blob.of(outcome)
