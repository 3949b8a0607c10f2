"""The one rule for what a call gets: it is served, substituted, executed or held.

`decide` is pure. It looks at the call, at the recorded step that the call matches, at the run's rules and at a few
facts about where the run stands, and it changes nothing. Every kind of run asks it, so no caller can forget a safety
rule.

In a re-run it comes down to this:

| effect | a matching step that is still good | no such step        |
|--------|------------------------------------|---------------------|
| read   | served                             | executed            |
| local  | executed again, to rebuild state   | executed            |
| write  | served                             | held unless allowed |
| money  | served                             | always held         |

Say a fork changes what `get_order` returned at step 2. Step 1 matches and is served. Step 2 is substituted. The model's
next request now differs, so it matches nothing and is executed. If the model then asks for the very `refund` that was
recorded, that is served, and no money moves. If it asks for another amount, there is nothing to serve, and it is held.

The invariant: unless the run is a recording or a resume, the only way for a write to get `Execute` is through
`_why_held`, and a payment never does. The same goes for a tool that the provider runs during a model call, through
`_why_provider_is_held`.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from enum import Enum, auto

from blackbox.engine.call import Call, HostedTool
from blackbox.engine.rules import Mode, Rules
from blackbox.trace.content import Blob, Request
from blackbox.trace.reasons import HoldReason
from blackbox.trace.step import Step

SUBPROCESS = "subprocess"


class Purpose(Enum):
    """Why a call is executed."""

    # For its result, which no recording has.
    LIVE = auto()
    # For what it does to the agent's own state. It should give what it gave before.
    REBUILD = auto()
    # For a change to that state which could not be recorded. The agent gets the recorded outcome all the same.
    MAKE_UP_STATE = auto()
    # To reach an edited step that is inside it.
    REACH_EDIT = auto()
    # To see whether its new code still gives what was recorded.
    VERIFY = auto()
    # A resume makes the call that was under way when the run stopped.
    FINISH = auto()


class StandIn(Enum):
    """What answers a substituted call."""

    EDIT = auto()
    STUB = auto()
    SIMULATION = auto()


@dataclass(frozen=True)
class Serve:
    """Give the agent the recorded outcome."""


@dataclass(frozen=True)
class Substitute:
    """Give the agent an outcome that is neither recorded nor real."""

    by: StandIn
    # The call is executed first, for the agent's own state, and its result is thrown away.
    rebuilds: bool = False
    confined: bool = False


@dataclass(frozen=True)
class Execute:
    """Make the real call."""

    purpose: Purpose = Purpose.LIVE
    # It runs only because it is kept to private files and to a GET: it edits the workspace, or is guessed to read.
    confined: bool = False


@dataclass(frozen=True)
class Hold:
    """Give no answer. The run stops here."""

    reason: HoldReason
    # The secret that is missing, what a confined tool tried to do, or the tool that the provider would run.
    detail: str = ""
    # The write that the recorded step has changed places with.
    crossed: Step | None = None
    # The call itself was recorded, but had to run again for the fork to reach a step inside it.
    around_edit: bool = False


Decision = Serve | Substitute | Execute | Hold


@dataclass(frozen=True)
class ReplayState:
    """Where the run stands at one call. With no recording to follow, only the first three can be set."""

    # A placeholder in the call that the environment cannot fill.
    missing_secret: str | None = None
    # The call is made inside another step, and that step is confined.
    nested: bool = False
    inside_confined: bool = False

    # The run has not left its recording: it is a replay, or a fork before its first edit.
    strict: bool = False
    # The rules' `fix` or one of their `rewrites` has changed this request.
    fixed: bool = False
    # The call is inside a step that is being run afresh.
    inside_fresh: bool = False
    # Since the start, a write has gone otherwise than recorded, so recorded reads may be stale.
    world_changed: bool = False
    # The guardian held a call of this tool when the run was recorded.
    contained: bool = False
    # There is a private workspace, and this write tool seems to change nothing but files.
    edits_workspace: bool = False

    # The rest is about the matching step.
    # It has no outcome because the run was cut short.
    unfinished: bool = False
    # In a resume, the run has its end already.
    finished_before: bool = False
    around_edit: bool = False
    has_local_step: bool = False
    has_model_step: bool = False
    code_changed: bool = False
    files_changed: bool = False
    # Something beside its arguments that the call would read, and that is not as it was or may not be.
    other_input: str | None = None
    doubtful_input: bool = False
    # Serving it would leave out a change to the agent's own state.
    leaves_state: bool = False
    # A write that came before it when recorded and has not now, or the other way round.
    crossed: Step | None = None


def decide(call: Call, match: Step | None, rules: Rules, state: ReplayState) -> Decision:
    """Return the answer for a call. `match` is the recorded step that it repeats, if any."""
    if rules.mode is Mode.RECORD:
        return Execute()
    if call.uncaptured:  # even a resume would repeat it, since it left no step
        return Hold(HoldReason.NOT_CAPTURED)
    if call.uncovered:
        return _decide_uncovered(call, rules)
    if call.rebuilt:  # it has happened, and only its step is still to be written
        if match is None:
            return Execute()
        return Execute(Purpose.REBUILD) if match.rebuilt and not state.finished_before else Serve()
    if call.obstacle:
        pays = call.obstacle is HoldReason.HOSTED_TOOL and call.effect == "money"
        return Hold(HoldReason.HOSTED_PAYMENT if pays else call.obstacle, call.obstacle_detail or call.name)
    if rules.mode is Mode.RESUME:
        return _decide_in_resume(call, match, state)
    if match is None or state.fixed:
        return _decide_without_recording(call, rules, state)

    edit = rules.edit_at(match)
    if edit and edit.kind == "output":
        rebuilds = not edit.fails and (_rebuilds_state(call, match, state) or _can_make_up_state(call, match, state))
        return Substitute(StandIn.EDIT, rebuilds, confined=rebuilds and _rests_on_a_guess(call, rules))
    if edit and edit.kind != "keep":
        return _decide_without_recording(call, rules, state)

    must_verify = _must_verify(call, rules, state)
    flaw = _flaw_of_recorded_step(call, match, rules, state)
    if rules.forks and (must_verify or flaw or _is_out_of_date(call, match, rules, state)):
        return _decide_without_recording(call, rules, state)
    if must_verify:
        return Execute(Purpose.VERIFY, confined=call.name in rules.stale and _rests_on_a_guess(call, rules))
    if flaw:
        return flaw

    if state.around_edit:
        if hold := _why_held(call, rules, state):
            return dataclasses.replace(hold, around_edit=True)
        confined = _is_confined(call, rules, state) or _rests_on_a_guess(call, rules)
        return Execute(Purpose.REACH_EDIT, confined)
    if _rebuilds_state(call, match, state):
        return Execute(Purpose.REBUILD, confined=rules.forks and _rests_on_a_guess(call, rules))
    # Only a fork goes on to execute tools that may need the state.
    if rules.forks and _can_make_up_state(call, match, state):
        return Execute(Purpose.MAKE_UP_STATE, confined=_rests_on_a_guess(call, rules))
    return Serve()


def would_hold(name: str, effect: str | None, rules: Rules) -> bool:
    """Say whether a call of this tool would be held if the recording had no answer for it."""
    call = Call("tool", name, Request(Blob.of({})), effect)
    return isinstance(decide(call, None, rules, ReplayState()), Hold)


def may_act(tool: HostedTool, rules: Rules) -> bool:
    """Say whether a re-run lets the provider run this tool."""
    return tool.effect != "money" and not rules.permissions.allow.isdisjoint({tool.name, tool.server})


def may_reach(names: set[str], rules: Rules, *, isolated: bool) -> bool:
    """Say whether code that is offline may connect to a host with one of these names, or start a `subprocess`.

    The programs that an `isolated` process starts are confined like it.
    """
    if names == {SUBPROCESS}:
        return isolated or SUBPROCESS in rules.permissions.allow
    return bool(names & rules.permissions.allow_hosts)


# A call that the recording cannot answer


def _decide_without_recording(call: Call, rules: Rules, state: ReplayState) -> Decision:
    if call.kind == "model":
        return _why_provider_is_held(call, rules) or Execute()
    hold = _why_held(call, rules, state)
    confined = _is_confined(call, rules, state)
    if call.name in rules.permissions.stubs:
        return Substitute(StandIn.STUB, confined=confined)
    if call.can_simulate and (hold or confined):
        return Substitute(StandIn.SIMULATION, confined=confined)
    return hold or Execute(confined=confined or _rests_on_a_guess(call, rules))


def _decide_uncovered(call: Call, rules: Rules) -> Decision:
    """Let the agent do a tool's work unseen only on the user's word. A resume, being real, may read on a guess."""
    if call.effect == "money":
        return Hold(HoldReason.NO_FUNCTION)
    may_read = not call.writes and (call.effect_basis == "configured" or rules.live)
    return Execute() if may_read or call.name in rules.permissions.allow else Hold(HoldReason.NO_FUNCTION)


def _why_held(call: Call, rules: Rules, state: ReplayState) -> Hold | None:
    """Return what forbids making the call for real. This is where a write is held."""
    if call.effect == "money":
        return Hold(HoldReason.MOVES_MONEY, state.other_input or "")
    if state.contained and call.name not in rules.permissions.allow:
        return Hold(HoldReason.CONTAINED)
    if call.impossible and not rules.live:
        return Hold(call.impossible)
    if _lacks_permission(call, rules, state) and not _is_confined(call, rules, state):
        return Hold(HoldReason.OTHER_INPUTS, state.other_input) if state.other_input else Hold(HoldReason.WRITES)
    if call.lacks_state_of:
        return Hold(HoldReason.STATE_NOT_BUILT, call.lacks_state_of)
    # Every call of a remote tool is a POST, so nothing would show that the guess was wrong.
    is_guessed_read = call.effect == "read" and call.effect_basis == "guessed"
    if call.remote and is_guessed_read and call.name not in rules.permissions.allow:
        return Hold(HoldReason.GUESSED_READ)
    if state.missing_secret:
        return Hold(HoldReason.MISSING_SECRET, state.missing_secret)
    return None


def _why_provider_is_held(call: Call, rules: Rules) -> Hold | None:
    """Return what forbids sending a model's request. A payment is named first, since no flag gets past it."""
    forbidden = [tool for tool in call.hosted if not may_act(tool, rules)]
    for tool in forbidden:
        if tool.effect == "money":
            return Hold(HoldReason.HOSTED_PAYMENT, tool.name)
    return Hold(HoldReason.HOSTED_TOOL, forbidden[0].name) if forbidden else None


def _lacks_permission(call: Call, rules: Rules, state: ReplayState) -> bool:
    # A tool that may run may make its own requests: they are how it does what its effect says.
    request_of_a_tool = call.kind == "http" and state.nested and not state.inside_confined
    return call.effect == "write" and call.name not in rules.permissions.allow and not request_of_a_tool


def _rests_on_a_guess(call: Call, rules: Rules) -> bool:
    """Say whether nothing but its name or its server's hint says that a tool reads."""
    is_guessed = call.kind == "tool" and call.effect == "read" and call.effect_basis in ("guessed", "hinted")
    # A remote tool runs none of the user's code, and `_why_held` has ruled on its one request.
    if call.remote or rules.mode is Mode.OFFLINE:
        return False
    return is_guessed and call.name not in rules.permissions.allow


def _is_confined(call: Call, rules: Rules, state: ReplayState) -> bool:
    return state.edits_workspace and not call.remote and _lacks_permission(call, rules, state)


# A call that matches a recorded step


def _must_verify(call: Call, rules: Rules, state: ReplayState) -> bool:
    """Say whether serving a read would hide what is wrong with its new code."""
    if not (rules.verify and state.code_changed):
        return False
    return call.effect == "read" and call.name not in rules.trusted and not call.missing_secrets


def _flaw_of_recorded_step(call: Call, match: Step, rules: Rules, state: ReplayState) -> Hold | None:
    """Return why the step cannot be served in any re-run. A fork goes live there, and a replay stops."""
    if match.status == "held":
        return Hold(HoldReason.HELD_WHEN_RECORDED)
    if _runs_anyway(call, state):
        return None
    if state.unfinished:
        return Hold(HoldReason.NEVER_FINISHED)
    if match.unreplayable:
        return Hold(HoldReason.UNREPLAYABLE)
    if state.crossed and not _was_substituted(match) and call.kind not in ("model", "user"):
        # Another lane may overtake a write as it likes while the run is strict, since `Order` puts that right.
        matters = state.crossed.lane == match.lane if state.strict else call.effect == "read"
        if matters:
            return Hold(HoldReason.CROSSED_A_WRITE, crossed=state.crossed)
    return None


def _is_out_of_date(call: Call, match: Step, rules: Rules, state: ReplayState) -> bool:
    """Say whether what the fork has changed so far makes the recorded outcome a wrong answer."""
    if _runs_anyway(call, state):
        return False
    if rules.compares_versions and state.code_changed:
        return True
    # A trial measures chance, so after its edit every model is asked afresh, those inside a read too.
    edit = rules.first_edit
    resampled = rules.trial and (edit is None or match.number > edit.step.number) and not rules.shares(match)
    if resampled and call.kind == "model":
        return True
    if _was_substituted(match):
        return False
    if resampled and call.effect == "read" and state.has_model_step:
        return True
    if state.inside_fresh and not call.writes:
        return True
    if call.kind in ("model", "user"):
        return False
    if state.other_input or (state.doubtful_input and call.effect == "read" and not call.lacks_state_of):
        return True
    uses_files = call.kind == "tool" and (call.effect == "read" or state.edits_workspace)
    if uses_files and state.files_changed and not state.strict:
        return True
    return call.effect == "read" and state.world_changed


def _runs_anyway(call: Call, state: ReplayState) -> bool:
    return state.around_edit or call.effect == "local"


def _was_substituted(step: Step) -> bool:
    """Say whether an earlier fork gave the step its outcome. That change stays, whatever the world does."""
    return step.altered in ("output", "simulated")


def _rebuilds_state(call: Call, match: Step, state: ReplayState) -> bool:
    """Say whether the call has to run for what it does to the agent's own state."""
    never_ran = match.altered == "simulated" or (match.altered == "output" and match.error is not None)
    return not never_ran and _changes_own_state(call, state)


def _can_make_up_state(call: Call, match: Step, state: ReplayState) -> bool:
    """Say whether a read is to run again for a change to the agent's state that could not be recorded."""
    return state.leaves_state and call.effect == "read" and not (_was_substituted(match) or call.lacks_state_of)


def _changes_own_state(call: Call, state: ReplayState) -> bool:
    return call.effect == "local" or (call.effect == "read" and state.has_local_step)


def _decide_in_resume(call: Call, match: Step | None, state: ReplayState) -> Decision:
    """Let writes execute, as in any real run. Whether one that was under way may be made again is asked before."""
    if match and not state.unfinished:
        if _changes_own_state(call, state) and match.source != "changed":
            return Execute(Purpose.REBUILD)
        return Serve()
    if state.missing_secret:
        return Hold(HoldReason.MISSING_SECRET, state.missing_secret)
    return Execute(Purpose.FINISH if match else Purpose.LIVE)
