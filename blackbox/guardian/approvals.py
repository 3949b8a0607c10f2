"""A person's answers to the guardian's questions, and what they mean for a run that is to go on.

A question is a decision in the store. Its `about` is `call` (may this call be made?), `rollback` (may the run go back
over a write?), `go_on` (may a contained run continue?) or `environment`.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

from blackbox.engine.edits import Edit
from blackbox.evidence import decisions
from blackbox.evidence.decisions import Decision
from blackbox.evidence.gate import Gate
from blackbox.guardian.containment import ladder
from blackbox.guardian.detection.findings import describe_call
from blackbox.store import Store
from blackbox.store.redaction import Redactor, missing_secret
from blackbox.trace.change import Change
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_DENIED = "A person did not allow this call."


def answer_decision(
    store: Store, name: str, choice: str, who: str, outcome: Change | None = None, why: str | None = None
) -> Decision:
    """Answer a decision, named by its id or by the run that waits for it.

    With `outcome`, the call in question is not made, and the agent gets that outcome from it. The same answer a
    second time changes nothing, and another one is refused.
    """
    with Gate(store, who).logging_refusals("answer", f"{name} {choice}"):
        decision = _find_decision(store, name)
        about = decision.get("about")
        fields: dict[str, Any] = {}
        if why:
            fields["why"] = why
        if outcome is not None:
            if about != "call":
                raise UsageError(f"Decision {decision['id']} is not about a call, so it takes no result.")
            if choice == "approve":
                raise UsageError(
                    "A result says that the call has happened, and `approve` would make it again, so nothing was "
                    "recorded. Give the result with `deny`, or approve without one."
                )
            fields["outcome"] = Edit.of(store.load(decision["run"]).step(decision["step"]), outcome).tree
            _require_storable(fields["outcome"])
        with store.open(write=True) as connection:
            answered = decisions.add_answer(connection, who, decision["id"], choice, **fields)
            if answered is None:  # the run may have been contained again since, and this answer is not about that
                return decisions.find_decision(connection, decision["id"])
    if about == "call" or (about == "go_on" and choice == "approve"):
        with contextlib.suppress(UsageError):  # the run may have been removed
            if store.summary(decision["run"]).level >= ladder.CONTAIN:
                lower_level(store, decision["run"], ladder.ALERT, who, f"answered {decision['id']} with {choice}")
    return answered


def _require_storable(outcome: Any) -> None:
    """Refuse an outcome that would reach the agent with a placeholder in it. An answer cannot be taken back."""
    redactor = Redactor()
    if missing_secret(redactor.refill(redactor.redact(outcome))) and not missing_secret(outcome):
        raise UsageError(
            "A part of that result looks like a secret, which is never stored, so the agent would not get it. "
            "Nothing was recorded. Give the result without that part."
        )


def _find_decision(store: Store, name: str) -> Decision:
    with store.open() as connection:
        if name.startswith("d") and any(one["id"].startswith(name) for one in decisions.read_decisions(connection)):
            return decisions.find_decision(connection, name)
        try:
            run = store.find(connection, name)[1]
        except UsageError:
            raise UsageError(f"`{name}` is neither a decision nor a run. See: blackbox decide") from None
    waiting = decisions.list_decisions(store, waiting=True, run=run)
    if not waiting:
        raise UsageError(f"Run {run} is not waiting for a decision.")
    if len(waiting) > 1:
        raise UsageError(f"Run {run} waits for several decisions: {', '.join(one['id'] for one in waiting)}. Name one.")
    return waiting[0]


def lower_level(store: Store, name: str, level: int, who: str, why: str) -> Trace:
    """Lower a run's containment level. This is the only way down the ladder."""
    trace = store.load(name)
    if not 0 <= level < trace.level:
        raise UsageError(f"Run {trace.id} is at level {trace.level}, so it cannot be lowered to {level}.")
    store.annotate(trace, "lowered", level=level, earlier=trace.level, who=who, why=why)
    return trace


@dataclass
class ResumePlan:
    """What a resume is to do about each step that has no good outcome, going by the answers so far."""

    # The calls to make again, and the outcomes that people have given for others.
    repeat: list[Step] = field(default_factory=list)
    outcomes: list[Edit] = field(default_factory=list)
    # The first step to undo.
    rollback: int | None = None
    # The questions that have no answer yet.
    waiting: list[Decision] = field(default_factory=list)
    # By step, the questions about a call whose answers no resume has acted on yet.
    answered: dict[int, Decision] = field(default_factory=dict)
    # The writes and held calls about which nobody has been asked yet.
    doubts: list[Step] = field(default_factory=list)


def plan_resume(store: Store, trace: Trace) -> ResumePlan:
    """Work out what a resume of the run would do now, and what it is still waiting for."""
    plan = ResumePlan(rollback=trace.restart_at)
    by_step: dict[int, Decision] = {}
    for decision in decisions.list_decisions(store, run=trace.id):
        about, given = decision.get("about"), decision["answer"]
        step = trace.step(decision["step"]) if decision.get("step") else None
        if about == "call" and step and decision["attempt"] == _attempt_of(step):
            by_step[step.number] = decision
        elif about == "rollback" and step and not step.undone:
            if not given:
                plan.waiting.append(decision)
            elif given["choice"] == "approve":
                plan.rollback = step.number
        elif about == "go_on" and not given:
            plan.waiting.append(decision)

    plan.answered = {number: decision for number, decision in by_step.items() if decision["answer"]}

    # The steps that will not run, so that nothing inside them needs an answer.
    skipped: set[int | None] = set()
    for step in sorted({*_unfinished_steps(trace), *map(trace.step, by_step)}, key=lambda step: step.number):
        if step.parent in skipped or step.undone or (plan.rollback and step.number >= plan.rollback):
            skipped.add(step.number)
        elif step.number not in by_step:
            if step.writes or step.status == "held":
                plan.doubts.append(step)
            else:
                plan.repeat.append(step)
        elif (given := by_step[step.number]["answer"]) is None:
            plan.waiting.append(by_step[step.number])
        elif given["choice"] == "approve" and "outcome" not in given:
            plan.repeat.append(step)
        elif "outcome" in given or step.status != "error":  # a call that failed and is denied keeps its own error
            plan.outcomes.append(Edit(step, "output", given.get("outcome") or {"error": _DENIED}))
            skipped.add(step.number)
    return plan


def question_about(trace: Trace, step: Step) -> dict[str, Any]:
    """Return the fields of the decision about a call that was held, or under way when its run came to a stop."""
    call = describe_call(step)
    if step.status == "held":
        text = f"Allow {call}? It was held, and has not happened."
    else:
        what = "returned something that could not be recorded" if step.unreplayable else "was under way when it ended"
        text = f"Make the call {call} again? Step {step.number} of run {trace.id} {what}, so it may have happened."
    attempt = _attempt_of(step)
    topic = f"{trace.id} {step.number} {attempt}"
    return {"question": text, "about": "call", "step": step.number, "attempt": attempt, "topic": topic}


def _attempt_of(step: Step) -> int:
    """Return how often the call has been made. An answer is good for one attempt only."""
    return 0 if step.status == "held" else step.attempts


def _unfinished_steps(trace: Trace) -> list[Step]:
    """Return the steps that were under way or held when the run came to a stop, and those that cannot be served."""
    last_start = trace.steps[-1].started if trace.steps else 0.0
    # The steps that are served whole, with all that is inside them.
    finished: set[int | None] = set()
    unfinished = []
    for step in trace.steps:
        if step.undone:
            continue
        # If the run started another step afterwards, it was the agent that cancelled this one, and not the stop.
        cut_short = (step.status == "cancelled" or step.partial) and step.started + (step.seconds or 0.0) >= last_start
        is_open = step.status in ("started", "held") or cut_short or not step.replayable
        if is_open and step.parent not in finished:
            unfinished.append(step)
        else:
            finished.add(step.number)
    return unfinished
