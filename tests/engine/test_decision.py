"""The one rule for what a call gets, as a table. Nothing here starts a run."""

import dataclasses
import itertools

import pytest

from blackbox.engine.call import Call, HostedTool
from blackbox.engine.decision import (
    Execute,
    Hold,
    Purpose,
    ReplayState,
    Serve,
    StandIn,
    Substitute,
    decide,
    may_reach,
    would_hold,
)
from blackbox.engine.edits import Edit
from blackbox.engine.rules import Mode, Permissions, Rules
from blackbox.trace.content import Blob, Request
from blackbox.trace.reasons import HoldReason
from blackbox.trace.step import Step

REQUEST = Request(Blob.of({}))
EARLIER_WRITE = Step(1, "tool", "save", REQUEST, effect="write")
EDITED_EARLIER = (Edit(EARLIER_WRITE, "keep"),)
ALLOWED = Permissions(allow=frozenset({"it"}))
STUBBED = Permissions(stubs={"it": "a stub"})

SERVE = Serve()
EXECUTE = Execute()
REBUILD = Execute(Purpose.REBUILD)
HELD_WRITE = Hold(HoldReason.WRITES)
HELD_MONEY = Hold(HoldReason.MOVES_MONEY)
MAILS = (HostedTool("mail", "write", "it"),)
PAYS = (*MAILS, HostedTool("pay", "money", "it"))
REMOTE_GUESS = {"remote": True, "effect_basis": "guessed"}
# Whether the call matches a recorded step.
MATCH, NEW = True, False


def names_of(cls):
    return {field.name for field in dataclasses.fields(cls)}


def answer(mode, what, matches, edit=None, **facts):
    """Decide a call named `it`. Each fact goes to the rules, the state, the call or the step, by its name."""
    kind, effect = {"model": ("model", None), "GET": ("http", "read"), "POST": ("http", "write")}.get(
        what, ("tool", what)
    )
    given = {}
    for cls in (Rules, ReplayState, Call, Step):
        given[cls] = {name: facts.pop(name) for name in names_of(cls) & facts.keys()}
    assert not facts
    step = Step(2, kind, "it", REQUEST, effect=effect, **{"status": "done"} | given[Step])
    if edit:
        given[Rules]["edits"] = (Edit(step, *edit),)
    call = Call(kind, "it", REQUEST, effect, **given[Call])
    return decide(call, step if matches else None, Rules(Mode(mode), **given[Rules]), ReplayState(**given[ReplayState]))


TABLE = [
    # A recording executes everything.
    ("record", "model", NEW, {}, EXECUTE),
    ("record", "write", NEW, {}, EXECUTE),
    ("record", "money", NEW, {}, EXECUTE),
    # What matches is served, even if it would be allowed to run. Only the agent's own state is rebuilt.
    ("replay", "model", MATCH, {}, SERVE),
    ("replay", "read", MATCH, {}, SERVE),
    ("replay", "write", MATCH, {"permissions": ALLOWED}, SERVE),
    ("fork", "money", MATCH, {}, SERVE),
    ("replay", "local", MATCH, {}, REBUILD),
    ("replay", "read", MATCH, {"has_local_step": True}, REBUILD),
    ("replay", "write", MATCH, {"has_local_step": True}, SERVE),
    ("replay", "local", MATCH, {"altered": "simulated"}, SERVE),
    # What is new in a fork goes by its effect.
    ("fork", "model", NEW, {}, EXECUTE),
    ("fork", "read", NEW, {}, EXECUTE),
    ("fork", "local", NEW, {}, EXECUTE),
    ("fork", "GET", NEW, {}, EXECUTE),
    ("fork", "write", NEW, {}, HELD_WRITE),
    ("fork", "POST", NEW, {}, HELD_WRITE),
    ("fork", "write", NEW, {"permissions": ALLOWED}, EXECUTE),
    ("fork", "money", NEW, {}, HELD_MONEY),
    ("fork", "money", NEW, {"permissions": ALLOWED}, HELD_MONEY),
    # A check and a recheck are held by the same rule.
    ("check", "model", NEW, {}, EXECUTE),
    ("check", "GET", NEW, {}, EXECUTE),
    ("check", "POST", NEW, {}, HELD_WRITE),
    ("check", "write", NEW, {}, HELD_WRITE),
    ("check", "write", NEW, {"permissions": ALLOWED}, EXECUTE),
    ("recheck", "read", NEW, {}, EXECUTE),
    ("recheck", "write", NEW, {}, HELD_WRITE),
    ("recheck", "POST", NEW, {}, HELD_WRITE),
    ("recheck", "money", NEW, {}, HELD_MONEY),
    ("offline", "write", NEW, {}, HELD_WRITE),
    # A call that no hook could step into goes by only in a recording.
    ("record", "write", NEW, {"uncaptured": True}, EXECUTE),
    ("fork", "write", NEW, {"uncaptured": True, "permissions": ALLOWED}, Hold(HoldReason.NOT_CAPTURED)),
    ("resume", "write", NEW, {"uncaptured": True}, Hold(HoldReason.NOT_CAPTURED)),
    # A stub comes first. A simulation stands in only for a call that may not run.
    ("fork", "read", NEW, {"permissions": STUBBED}, Substitute(StandIn.STUB)),
    ("fork", "money", NEW, {"permissions": STUBBED}, Substitute(StandIn.STUB)),
    ("fork", "write", MATCH, {"permissions": STUBBED}, SERVE),
    ("fork", "money", NEW, {"can_simulate": True}, Substitute(StandIn.SIMULATION)),
    ("fork", "write", NEW, {"can_simulate": True, "permissions": ALLOWED}, EXECUTE),
    # A tool that runs may make its own requests, unless it is confined. The tools that it calls are decided alone.
    ("fork", "POST", NEW, {"nested": True}, EXECUTE),
    ("fork", "POST", NEW, {"nested": True, "inside_confined": True}, HELD_WRITE),
    ("fork", "write", NEW, {"nested": True}, HELD_WRITE),
    ("fork", "write", NEW, {"edits_workspace": True}, Execute(confined=True)),
    ("fork", "money", NEW, {"edits_workspace": True}, HELD_MONEY),
    # Other reasons to hold a call that the recording cannot answer.
    ("fork", "read", NEW, {"contained": True}, Hold(HoldReason.CONTAINED)),
    ("fork", "read", NEW, {"contained": True, "permissions": ALLOWED}, EXECUTE),
    ("fork", "read", NEW, {"impossible": HoldReason.NO_CODE}, Hold(HoldReason.NO_CODE)),
    ("fork", "read", NEW, {"missing_secret": "KEY"}, Hold(HoldReason.MISSING_SECRET, "KEY")),
    # A model is not asked while its provider could run a tool that may not act. Allowing a server allows no payment.
    ("record", "model", NEW, {"hosted": PAYS}, EXECUTE),
    ("resume", "model", NEW, {"hosted": PAYS}, EXECUTE),
    ("fork", "model", MATCH, {"hosted": PAYS}, SERVE),
    ("fork", "model", NEW, {"hosted": MAILS}, Hold(HoldReason.HOSTED_TOOL, "mail")),
    ("check", "model", NEW, {"hosted": MAILS}, Hold(HoldReason.HOSTED_TOOL, "mail")),
    ("recheck", "model", NEW, {"hosted": MAILS}, Hold(HoldReason.HOSTED_TOOL, "mail")),
    ("fork", "model", MATCH, {"hosted": MAILS, "edit": ("rerun",)}, Hold(HoldReason.HOSTED_TOOL, "mail")),
    ("fork", "model", NEW, {"hosted": MAILS, "permissions": ALLOWED}, EXECUTE),
    ("fork", "model", NEW, {"hosted": MAILS, "permissions": Permissions(frozenset({"mail"}))}, EXECUTE),
    ("fork", "model", NEW, {"hosted": PAYS, "permissions": ALLOWED}, Hold(HoldReason.HOSTED_PAYMENT, "pay")),
    # Nothing gets a call past an obstacle.
    ("fork", "write", NEW, {"obstacle": HoldReason.HOSTED_TOOL}, Hold(HoldReason.HOSTED_TOOL, "it")),
    ("fork", "money", NEW, {"obstacle": HoldReason.HOSTED_TOOL}, Hold(HoldReason.HOSTED_PAYMENT, "it")),
    ("fork", "model", NEW, {"obstacle": HoldReason.NO_HISTORY}, Hold(HoldReason.NO_HISTORY, "it")),
    ("resume", "write", NEW, {"obstacle": HoldReason.NO_HANDSHAKE}, Hold(HoldReason.NO_HANDSHAKE, "it")),
    # A remote tool needs more than its name to count as a read, and no private workspace confines it.
    ("fork", "read", NEW, REMOTE_GUESS, Hold(HoldReason.GUESSED_READ)),
    ("fork", "read", MATCH, REMOTE_GUESS, SERVE),
    ("fork", "read", NEW, REMOTE_GUESS | {"permissions": ALLOWED}, EXECUTE),
    ("fork", "read", NEW, {"remote": True, "effect_basis": "hinted"}, EXECUTE),
    ("fork", "write", NEW, {"remote": True, "edits_workspace": True}, HELD_WRITE),
    # An edit gives its output, or has the call made anew under the same rule.
    ("fork", "money", MATCH, {"edit": ("output", {"result": 1})}, Substitute(StandIn.EDIT)),
    ("fork", "local", MATCH, {"edit": ("output", {"result": 1})}, Substitute(StandIn.EDIT, rebuilds=True)),
    ("fork", "local", MATCH, {"edit": ("output", {"error": "no"})}, Substitute(StandIn.EDIT)),
    ("fork", "read", MATCH, {"edit": ("args", {})}, EXECUTE),
    ("fork", "write", MATCH, {"edit": ("rerun",)}, HELD_WRITE),
    ("fork", "write", MATCH, {"edit": ("keep",)}, SERVE),
    ("fork", "model", MATCH, {"fixed": True}, EXECUTE),
    ("fork", "read", MATCH, {"around_edit": True}, Execute(Purpose.REACH_EDIT)),
    ("fork", "write", MATCH, {"around_edit": True}, Hold(HoldReason.WRITES, around_edit=True)),
    # A fork does not serve what its change has put out of date.
    ("fork", "read", MATCH, {"world_changed": True}, EXECUTE),
    ("fork", "read", MATCH, {"world_changed": True, "altered": "output"}, SERVE),
    ("fork", "write", MATCH, {"world_changed": True}, SERVE),
    ("fork", "read", MATCH, {"files_changed": True}, EXECUTE),
    ("fork", "read", MATCH, {"files_changed": True, "strict": True}, SERVE),
    ("fork", "model", MATCH, {"inside_fresh": True}, EXECUTE),
    ("fork", "write", MATCH, {"inside_fresh": True}, SERVE),
    # A trial asks every model afresh after its edit.
    ("fork", "model", MATCH, {"trial": True, "edits": EDITED_EARLIER}, EXECUTE),
    ("fork", "model", MATCH, {"trial": True, "edit": ("keep",)}, SERVE),
    ("fork", "read", MATCH, {"trial": True, "edits": EDITED_EARLIER}, SERVE),
    ("fork", "read", MATCH, {"trial": True, "edits": EDITED_EARLIER, "has_model_step": True}, EXECUTE),
    # A step that cannot be served stops a replay. A fork goes on as if there were none.
    ("replay", "read", MATCH, {"unfinished": True}, Hold(HoldReason.NEVER_FINISHED)),
    ("replay", "read", MATCH, {"unreplayable": "socket"}, Hold(HoldReason.UNREPLAYABLE)),
    ("replay", "write", MATCH, {"status": "held"}, Hold(HoldReason.HELD_WHEN_RECORDED)),
    ("replay", "read", MATCH, {"crossed": EARLIER_WRITE}, Hold(HoldReason.CROSSED_A_WRITE, crossed=EARLIER_WRITE)),
    ("replay", "read", MATCH, {"crossed": EARLIER_WRITE, "strict": True, "lane": "another"}, SERVE),
    ("fork", "read", MATCH, {"unfinished": True}, EXECUTE),
    ("fork", "write", MATCH, {"unfinished": True}, HELD_WRITE),
    # A pin executes a read whose code has changed, and never a write.
    ("replay", "read", MATCH, {"code_changed": True}, SERVE),
    ("replay", "read", MATCH, {"code_changed": True, "verify": True}, Execute(Purpose.VERIFY)),
    ("replay", "read", MATCH, {"code_changed": True, "verify": True, "trusted": frozenset({"it"})}, SERVE),
    ("replay", "write", MATCH, {"code_changed": True, "verify": True}, SERVE),
    # A resume is real, and makes no finished call again.
    ("resume", "money", MATCH, {}, SERVE),
    ("resume", "local", MATCH, {}, REBUILD),
    ("resume", "read", MATCH, {"unfinished": True}, Execute(Purpose.FINISH)),
    ("resume", "money", NEW, {}, EXECUTE),
    ("resume", "write", NEW, {"missing_secret": "KEY"}, Hold(HoldReason.MISSING_SECRET, "KEY")),
]


@pytest.mark.parametrize(("mode", "what", "matches", "facts", "expected"), TABLE)
def test_the_table(mode, what, matches, facts, expected):
    assert answer(mode, what, matches, **facts) == expected


def runs_for_real(decision):
    return isinstance(decision, Execute) or (isinstance(decision, Substitute) and decision.rebuilds)


@pytest.mark.parametrize("mode", ["replay", "fork", "recheck", "check", "offline"])
def test_no_three_facts_let_a_payment_or_a_forbidden_write_run(mode):
    flags = [field.name for field in dataclasses.fields(ReplayState) if field.default is False]
    flags += ["trial", "verify", "can_simulate"]
    edits = [None, ("keep",), ("rerun",), ("args", {}), ("output", {"result": 1})]
    for chosen, matches, edit in itertools.product(itertools.combinations(flags, 3), (MATCH, NEW), edits):
        facts = dict.fromkeys(chosen, True)
        assert not runs_for_real(answer(mode, "money", matches, edit, permissions=ALLOWED, **facts)), facts
        write = answer(mode, "write", matches, edit, **facts)
        assert not runs_for_real(write) or write.confined, facts


def test_an_estimate_asks_the_same_rule():
    assert would_hold("it", "write", Rules(Mode.FORK))
    assert not would_hold("it", "write", Rules(Mode.FORK, ALLOWED))
    assert not would_hold("it", "money", Rules(Mode.FORK, STUBBED))


def test_code_outside_any_step_reaches_only_what_is_allowed():
    rules = Rules(Mode.FORK, Permissions(allow_hosts=frozenset({"db.test"})))
    assert may_reach({"db.test", "10.0.0.1"}, rules, isolated=False)
    assert not may_reach({"other.test"}, rules, isolated=True)
    assert not may_reach({"subprocess"}, rules, isolated=False)
    assert may_reach({"subprocess"}, rules, isolated=True)
