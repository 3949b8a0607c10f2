"""The words for why a run stopped, and for what to do next. Nothing reads them back."""

from __future__ import annotations

import shlex

from blackbox.engine.call import Call
from blackbox.engine.decision import SUBPROCESS, Hold
from blackbox.engine.rules import Mode
from blackbox.trace.reasons import HoldReason
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature

_BECAUSE = {
    HoldReason.MOVES_MONEY: "it moves money",
    HoldReason.WRITES: "it writes",
    HoldReason.CONTAINED: "the guardian held a call of it",
    HoldReason.MISSING_SECRET: "it needs the secret {detail}, which the environment does not have",
    HoldReason.LEFT_WORKSPACE: "it writes, and tried to {detail}",
    HoldReason.MORE_THAN_A_READ: "it is only guessed to read, and tried to {detail}",
    HoldReason.HOSTED_TOOL: "the provider would run `{detail}`, which can act",
    HoldReason.HOSTED_PAYMENT: "the provider would run `{detail}`, which moves money",
    HoldReason.GUESSED_READ: "it runs on a remote server, and only its name says that it reads",
    HoldReason.NO_HISTORY: "it would add to a stored conversation, whose history could not be had to send instead",
    HoldReason.NO_HANDSHAKE: "its MCP server did not open a new session",
    HoldReason.SIGNED_OUT: "it needs the cookie or token of `{detail}`, which was served and could not be had again",
    HoldReason.SESSION_CUT: "its MCP session was opened before the re-run, and has no connection in it",
    HoldReason.NO_CODE: "the import has no code for it",
    HoldReason.NOBODY_TO_ANSWER: "nobody is there to answer it",
    HoldReason.SAID_BY_A_PERSON: "a person said it",
    HoldReason.NOT_CAPTURED: "Blackbox cannot see this tool's calls, so it would really run",
    HoldReason.NO_FUNCTION: "the agent does this tool's work where no step covers it, so it would really run",
    HoldReason.OTHER_INPUTS: "it writes, and `{detail}` is not what it was when the call was recorded",
    HoldReason.STATE_NOT_BUILT: "it reads what `{detail}` builds in memory, and that was served",
    HoldReason.HELD_WHEN_RECORDED: "it was held when recorded",
}
_HOSTED = (HoldReason.HOSTED_TOOL, HoldReason.HOSTED_PAYMENT)

AFTER_MISFIT = "Make those calls inside a @blackbox.tool, or upgrade Blackbox."
AFTER_DIVERGED_RESUME = (
    "No finished call was made again. Put back the code and the input that it had, and resume it again. "
    "An agent that goes through a set needs the same PYTHONHASHSEED, which `blackbox record` keeps."
)


def because(hold: Hold) -> str:
    reason = _BECAUSE[hold.reason].format(detail=hold.detail)
    if hold.reason is HoldReason.MOVES_MONEY and hold.detail:
        reason += f", and `{hold.detail}` is not what it was when the call was recorded"
    if hold.around_edit:
        return f"the fork has to run it again to reach the step inside it, and {reason}"
    return reason


def held_in_rerun(fork: Trace, step: Step, hold: Hold) -> str:
    call = step.name if step.api else brief(signature(step.name, step.plain_input), 200)
    first = f"Step {step.number} was held, not executed: {call}. A re-run stops there because {because(hold)}."
    if hold.reason is HoldReason.SIGNED_OUT:
        ways = _ways_to_sign_in(fork, hold.detail)
    elif step.kind == "model" or hold.reason in _HOSTED:
        ways = _ways_past_provider(fork, step, hold)
    elif hold.reason is HoldReason.NO_FUNCTION:
        ways = ways_to_cover(step.name, step.effect)
    elif hold.reason is HoldReason.STATE_NOT_BUILT:
        builder = shlex.quote(hold.detail)
        ways = [f"if `{hold.detail}` changes nothing but memory: blackbox effects {builder} local"]
        ways.append(f"answer it yourself: --stub {shlex.quote(step.name)}=JSON")
    else:
        ways = _ways_forward(fork, step, hold.reason)
    return "\n".join([first, "Ways forward:", *(f"  - {way}" for way in ways)])


def _ways_to_sign_in(fork: Trace, name: str) -> list[str]:
    giver = next((step for step in fork.steps if step.name == name), None)
    if giver is None:
        return ["sign in inside the run, or take the token from a variable"]
    ways = []
    if giver.parent and not fork.step(giver.parent).executed:
        tool = fork.step(giver.parent).name
        ways.append(f"have `{tool}` run again, for the cookie: blackbox effects {shlex.quote(tool)} local")
    if giver.writes:
        ways.append(f"let it be sent again: --allow {shlex.quote(name)}")
        ways.append(f"if it only signs in: blackbox effects {shlex.quote(name)} read")
    return ways or ["see that the server is running, and takes the agent's credentials"]


def _ways_past_provider(fork: Trace, step: Step, hold: Hold) -> list[str]:
    name, ways = shlex.quote(hold.detail), []
    if hold.reason is HoldReason.HOSTED_TOOL:
        ways.append(f"let it really run: --allow {name}")
    elif hold.reason is HoldReason.HOSTED_PAYMENT:
        ways.append(f"if it moves no money: blackbox effects {name} write, and then --allow {name}")
    elif hold.reason is HoldReason.NO_HISTORY:
        ways.append("use a key that may read the conversation, which must still have the recorded run's first turn")
    asking = next(one for one in reversed(fork.steps[: step.number]) if one.kind == "model")
    return [*ways, f"answer for the model yourself: blackbox fork {fork.id} {asking.number} --text TEXT"]


def ways_to_cover(tool: str, effect: str | None) -> list[str]:
    name = shlex.quote(tool)
    ways = [f"put @blackbox.tool(name={tool!r}) on a function that does its work, and record the run again"]
    if effect != "money":
        ways.append(f"let it run, with private files and no network: --allow {name}")
    return [*ways, f"if it only reads: blackbox effects {name} read"]


def _ways_forward(fork: Trace, step: Step, reason: HoldReason) -> list[str]:
    name, ways = shlex.quote(step.name), []
    if reason is HoldReason.NOT_CAPTURED:
        return ["put @blackbox.tool on it, or upgrade Blackbox, and record the run again"]
    if reason is HoldReason.MISSING_SECRET:
        ways.append("set the variable that holds the secret, or give its value with --args")
    elif reason is HoldReason.NO_CODE and step.kind == "tool":
        ways.append("give its code: --tools MODULE" + (f" --allow {name}" if step.writes else ""))
    elif reason is HoldReason.SESSION_CUT:
        ways.append("open the session inside the agent, or record the whole program: blackbox record -- python ...")
    elif reason is HoldReason.NO_HANDSHAKE:
        ways.append("see that the server is running, and takes the agent's credentials")
    elif reason in (HoldReason.GUESSED_READ, HoldReason.MORE_THAN_A_READ):
        ways += [f"if it only reads: blackbox effects {name} read", f"let it really run: --allow {name}"]
    elif step.effect == "write":
        if step.parent and (around := fork.step(step.parent)).effect == "read":
            ways.append(f"if `{around.name}` only reads: blackbox effects {shlex.quote(around.name)} read")
        ways.append(f"let it really run: --allow {name}")
    ways.append(f"answer it yourself: --stub {name}=JSON, or: blackbox fork {fork.id} {step.number} --result JSON")
    if step.kind == "tool" and reason is not HoldReason.NO_CODE:
        ways.append("give the tool a harmless twin: @blackbox.tool(simulate=...)")
    if step.effect_basis == "guessed" and step.writes:
        ways.append(f"`{step.effect}` is a guess from its name. If it only reads: blackbox effects {name} read")
    return ways


def not_written(call: Call, problems: list[str]) -> str:
    return "\n  ".join([f"Conflict: `{call.name}` has run, but these changes were not made for real:", *problems])


def held_in_resume(call: Call, hold: Hold) -> str:
    if hold.reason is HoldReason.MISSING_SECRET:
        return f"`{call.name}` needs the secret {hold.detail}, which the environment does not have. Set it, and resume."
    if hold.reason is HoldReason.SIGNED_OUT:
        advice = f"If that only signs in: blackbox effects {shlex.quote(hold.detail)} read, and resume."
        return f"`{call.name}` was held, because {because(hold)}. {advice}"
    return f"`{call.name}` was held, because {because(hold)}."


def held_in_recheck(call: Call, hold: Hold) -> str:
    if hold.reason is HoldReason.MOVES_MONEY:
        return f"`{call.name}` moves money, which a recheck never does."
    return f"`{call.name}` was held, not executed, because {because(hold)}. To let it run, record the command again."


def refused_call(call: Call, hold: Hold, mode: Mode) -> str:
    """Return what a check or a script was kept from doing, to follow the word "to"."""
    what = f"call the {call.effect} tool `{call.name}`"
    if call.over_http:
        what = f"send {call.name}"
    if hold.reason in _HOSTED:
        what = f"have the provider run `{hold.detail}`"
    elif hold.reason is HoldReason.NO_HISTORY:
        what = "add to a stored conversation"
    if mode is Mode.CHECK and hold.reason in (HoldReason.WRITES, HoldReason.GUESSED_READ, HoldReason.HOSTED_TOOL):
        return f"{what} without --allow {shlex.quote(hold.detail or call.name)}"
    return what


def cannot_serve(recording: Trace, step: Step, hold: Hold) -> str:
    """Return why a replay cannot use the step that a call matches."""
    if hold.crossed:
        return (
            f"{step.label} and step {hold.crossed.number} ({hold.crossed.label}), which writes, no longer come in "
            "their recorded order, so the recorded result may be stale."
        )
    if hold.reason is HoldReason.NEVER_FINISHED:
        return f"{step.label} never finished: the run is {recording.status}."
    return f"{step.label} cannot be served: it returned a {step.unreplayable}, which cannot be recorded."


def after_divergence(recording: Trace, number: int) -> str:
    """Return what to do after a divergence at `number`, which may be one past the last step."""
    steps = recording.steps
    if number > len(steps):
        number = next((step.number for step in reversed(steps) if not step.writes and not step.parent), len(steps))
    if number < 1:
        return "Record the agent again to keep its new behaviour."
    return f"To go on live from there: blackbox fork {recording.id} {number} --rerun"


def served_although_changed(recording: Trace, tools: list[str]) -> str:
    names = ", ".join(f"`{name}`" for name in tools)
    return (
        f"The code of {names} has changed since the recording. What was recorded was served, so the new code has not "
        f"run. To test it: blackbox verify {recording.id}"
    )


def how_to_reach(names: set[str]) -> str:
    if names == {SUBPROCESS}:
        return "To record it, start it inside a @blackbox.tool. To let it run unconfined: --allow subprocess"
    return (
        "To record it, call blackbox.instrument() or blackbox.wrap(), or make the call inside a @blackbox.tool. "
        f"To let it through: {allow_host_flag(names)}"
    )


def allow_host_flag(names: set[str]) -> str:
    """Return the flag that lets a host through, by its name rather than its address."""
    host = min(names, key=lambda name: (not any(character.isalpha() for character in name), len(name)))
    return f"--allow-host {shlex.quote(host)}"
