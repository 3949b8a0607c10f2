"""A person's answers to the guardian, and what they mean for a run that is to go on."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

from blackbox.engine.edits import Edit
from blackbox.evidence import decisions
from blackbox.evidence.decisions import Decision
from blackbox.evidence.gate import Gate
from blackbox.store import Store
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature

_DENIED = "A person did not allow this call."


def find(store: Store, name: str) -> Decision:
    """By its own id, or the one that a run is waiting for."""
    with store.open() as connection:
        if name.startswith("d") and any(one["id"].startswith(name) for one in decisions.read(connection)):
            return decisions.find(connection, name)
        try:
            run = store.find(connection, name)[1]
        except UsageError:
            raise UsageError(f"`{name}` is neither a decision nor a run. See: blackbox decide") from None
    waiting = decisions.listed(store, waiting=True, run=run)
    if len(waiting) != 1:
        several = f"waits for several decisions: {', '.join(one['id'] for one in waiting)}. Name one"
        raise UsageError(f"Run {run} {several if waiting else 'is not waiting for a decision'}.")
    return waiting[0]


def answer(
    store: Store, name: str, choice: str, who: str, outcome: Change | None = None, why: str | None = None
) -> Decision:
    """With `outcome`, the call in question is not made, and the agent gets that from it."""
    with Gate(store, who).judging("answer", f"{name} {choice}"):
        decision, fields = find(store, name), {"why": why} if why else {}
        if outcome is not None:
            if decision.get("about") != "call":
                raise UsageError(f"Decision {decision['id']} is not about a call, so it takes no result.")
            fields["outcome"] = Edit.of(store.load(decision["run"]).step(decision["step"]), outcome).tree
        with store.open(write=True) as connection:
            answered = decisions.settle(connection, who, decision["id"], choice, **fields)
    contained = decision.get("about") == "call" or (decision.get("about") == "go_on" and choice == "approve")
    with contextlib.suppress(UsageError):  # the run may have been removed
        if contained and store.summary(decision["run"]).level > 3:
            lower(store, decision["run"], 3, who, f"answered {decision['id']} with {choice}")
    return answered


def lower(store: Store, name: str, level: int, who: str, why: str) -> Trace:
    """The only way down the ladder."""
    trace = store.load(name)
    if not 0 <= level < trace.level:
        raise UsageError(f"Run {trace.id} is at level {trace.level}, so it cannot be lowered to {level}.")
    store.annotate(trace, "lowered", level=level, earlier=trace.level, who=who, why=why)
    return trace


@dataclass
class Standing:
    """What is to be done before a run goes on."""

    again: list[Step] = field(default_factory=list)
    outcomes: list[Edit] = field(default_factory=list)
    rollback: int | None = None
    waiting: list[Decision] = field(default_factory=list)
    # The steps about which nobody has been asked yet.
    doubts: list[Step] = field(default_factory=list)


def standing(store: Store, trace: Trace) -> Standing:
    now, asked = Standing(rollback=trace.restart_at), decisions.listed(store, run=trace.id)
    about: dict[int, Decision] = {}
    for decision in asked:
        step = trace.step(decision["step"]) if decision.get("step") else None
        if (
            decision.get("about") == "call"
            and step
            and decision["attempt"] == (step.attempts, 0)[step.status == "held"]
        ):
            about[step.number] = decision
        elif decision.get("about") == "rollback" and step and not step.undone:
            now.waiting += [] if decision["answer"] else [decision]
            now.rollback = step.number if (decision["answer"] or {}).get("choice") == "approve" else now.rollback
        elif decision.get("about") == "go_on" and not decision["answer"]:
            now.waiting.append(decision)
    moot: set[int | None] = set()
    for step in sorted({*unfinished(trace), *map(trace.step, about)}, key=lambda step: step.number):
        answer = about[step.number]["answer"] if step.number in about else None
        if step.parent in moot or step.undone or step.number >= (now.rollback or len(trace.steps) + 1):
            moot.add(step.number)
        elif step.number not in about:
            (now.doubts if step.writes or step.status == "held" else now.again).append(step)
        elif answer is None:
            now.waiting.append(about[step.number])
        elif answer["choice"] == "approve" and "outcome" not in answer:
            now.again.append(step)
        elif "outcome" in answer or step.status != "error":
            now.outcomes.append(Edit(step, "output", answer.get("outcome") or {"error": _DENIED}))
            moot.add(step.number)
    return now


def question(trace: Trace, step: Step) -> dict[str, Any]:
    """About a write that was under way when the run came to a stop."""
    call = brief(signature(step.name, step.plain_input), 300)
    what = "returned something that could not be recorded" if step.unreplayable else "was under way when it ended"
    text = f"Make the call {call} again? Step {step.number} of run {trace.id} {what}, so it may have happened."
    text = f"Allow {call}? It was held, and has not happened." if step.status == "held" else text
    attempt = (step.attempts, 0)[step.status == "held"]
    return {
        "question": text,
        "about": "call",
        "step": step.number,
        "attempt": attempt,
        "topic": f"{trace.id} {step.number} {attempt}",
    }


def unfinished(trace: Trace) -> list[Step]:
    """The steps that were under way, or held, when the run came to a stop, and those that cannot be served."""
    latest = trace.steps[-1].started if trace.steps else 0.0

    def cut_short(step: Step) -> bool:
        return (step.status == "cancelled" or step.partial) and step.started + (step.seconds or 0.0) >= latest

    standing = [step for step in trace.steps if not step.undone]
    over: set[int | None] = set()
    found = []
    for step in standing:
        open_ = step.status in ("started", "held") or cut_short(step) or not step.replayable
        if open_ and step.parent not in over:
            found.append(step)
        else:
            over.add(step.number)
    return found
