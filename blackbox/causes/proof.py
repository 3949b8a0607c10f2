"""A repair against its control, and the verdict."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes import sequential
from blackbox.causes.sequential import Rule
from blackbox.causes.trials import Job, Outcome, Stopped, Trials
from blackbox.engine.edits import Edit
from blackbox.runner.checks import Judge
from blackbox.source.project import Disk
from blackbox.store import Store
from blackbox.trace import values
from blackbox.trace.run import Trace
from blackbox.trace.text import count


@dataclass
class Arm:
    passed: int = 0
    trials: int = 0
    # Trials that could not be judged. They count against the repair: as failures of it, and as passes of the control.
    unjudged: int = 0
    runs: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.passed} of {self.trials}"


@dataclass
class Proof:
    run: str
    steps: list[int]
    changes: list[dict[str, Any]]
    # `proven`, `refuted`, `not_reproduced` or `inconclusive`.
    verdict: str
    reason: str
    repaired: Arm
    control: Arm
    p_value: float
    # 95%, for the repaired arm's pass rate less the control's.
    interval: tuple[float, float]
    alpha: float
    # Neither arm left anything to chance, so one run of each settled it.
    exact: bool = False
    judged_on_intent: bool = False
    # Tools that a stub or their `simulate=` function answered.
    stubs: list[str] = field(default_factory=list)
    judge: str | None = None
    # For an import, what played the agent: the built-in `loop`, or the `agent` that was named.
    rests_on: str | None = None
    live_model_calls: int = 0
    cost: float | None = 0.0
    # False if it was cut short, in which case the next call continues it.
    finished: bool = True
    notes: list[str] = field(default_factory=list)

    @property
    def step(self) -> int:
        return self.steps[0]

    @property
    def gain(self) -> float:
        return round(
            (self.repaired.passed - self.control.passed - self.control.unjudged) / max(self.repaired.trials, 1), 4
        )

    def __repr__(self) -> str:
        return f"<Proof {self.verdict}: step {self.step} repaired {self.repaired}, control {self.control}>"

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"step": self.step, "gain": self.gain, "interval": list(self.interval)}


class Contest:
    """Pairs are taken in the order they were started, and only as many are started as could be needed."""

    def __init__(self, trials: Trials, edits: tuple[Edit, ...], rule: Rule, purpose: str = "") -> None:
        self._trials = trials
        self._edits = edits
        self._rule = rule
        controls = (edits[0].control(),)
        self.jobs = (Job(edits, purpose=f"repaired {purpose}"), Job(controls, purpose=f"control {purpose}"))
        self._pairs: list[tuple[Outcome, Outcome]] = []
        self._arms = (Arm(), Arm())
        self._best_lead = 0.0

    def run(self) -> Proof:
        spent, verdict, stopped = (self._trials.budget.calls, self._trials.budget.cost), None, None
        while not (verdict or stopped):
            done = len(self._pairs)
            more = self._rule.pairs_needed(*self._counts) if done else 1  # the first pair may be exact
            self._trials.doing = f"repaired {self._arms[0]}, control {self._arms[1]}"
            try:
                self._trials.run([(job, index) for index in range(done, done + more) for job in self.jobs])
            except Stopped as stop:
                stopped = str(stop)
            for pair in list(zip(*map(self._trials.known, self.jobs), strict=False))[done:]:
                verdict = verdict or self._take(*pair)
        proof = self._proof(verdict, stopped)
        now = self._trials.budget
        proof.live_model_calls = now.calls - spent[0]
        proof.cost = None if now.cost is None or spent[1] is None else round(now.cost - spent[1], 10)
        return proof

    @property
    def _counts(self) -> tuple[int, int, int]:
        return len(self._pairs), self._arms[0].passed, self._arms[1].passed + self._arms[1].unjudged

    @property
    def _exact(self) -> bool:
        return len(self._pairs) == 1 and all(outcome.exact for outcome in self._pairs[0])

    def _take(self, repaired: Outcome, control: Outcome) -> str | None:
        self._pairs.append((repaired, control))
        for arm, outcome in zip(self._arms, (repaired, control), strict=True):
            arm.trials += 1
            arm.passed += outcome.passed is True
            arm.unjudged += outcome.passed is None
            arm.runs += [outcome.run] if outcome.run else []
        pairs, passes, control_passes = self._counts
        self._best_lead = max(self._best_lead, sequential.lead(*self._counts))
        if self._exact:
            verdict: str | None = "not_reproduced" if control_passes else "proven" if passes else "refuted"
        else:
            verdict = self._rule.verdict(*self._counts)
        # Trials that were not judged can stand in the way of a proof, but they show nothing about the repair.
        unjudged = max(arm.unjudged for arm in self._arms)
        if unjudged == pairs >= 3 or (verdict not in (None, "proven") and unjudged > 0.2 * pairs):
            return "inconclusive"
        return verdict

    def _proof(self, verdict: str | None, stopped: str | None) -> Proof:
        outcomes, check = (
            [outcome for pair in self._pairs for outcome in pair],
            self._trials.executor.target.criteria.check,
        )
        pairs, passes, control_passes = self._counts
        notes = list(self._trials.notes)
        if problems := [outcome.problem for outcome in outcomes if outcome.passed is None]:
            notes.append(
                f"{count(len(problems), 'trial')} could not be judged, which counts against the repair: {problems[0]}."
            )
        reason = self._reason(verdict, bool(problems)) if verdict else stopped or ""
        if verdict == "proven" and self._by_hand():
            verdict, reason = "inconclusive", "it passes, but writing the final answer by hand proves nothing"
        gain = float(passes - control_passes)
        return Proof(
            run=self._trials.recording.id,
            steps=[edit.step.number for edit in self._edits],
            changes=[edit.to_json() | {"value": values.plain(edit.tree)} for edit in self._edits],
            verdict=verdict or "inconclusive",
            reason=reason,
            repaired=self._arms[0],
            control=self._arms[1],
            p_value=float(verdict != "proven") if self._exact else round(sequential.p_value(self._best_lead), 8),
            interval=(gain, gain) if self._exact else sequential.interval(passes, control_passes, pairs),
            alpha=self._rule.alpha,
            exact=self._exact,
            judged_on_intent=any(outcome.held and outcome.passed is not None for outcome in outcomes),
            stubs=sorted({name for outcome in outcomes for name in outcome.simulated}),
            judge=check.model.id if isinstance(check, Judge) else None,
            rests_on=self._trials.rests_on,
            finished=verdict is not None,
            notes=notes,
        )

    def _by_hand(self) -> bool:
        edit = self._edits[0]
        if not (self._exact and edit.kind == "output" and edit.step.kind == "model") or edit.tree.get("tool_calls"):
            return False
        trial = self._trials.trace(self._pairs[0][0])
        return not trial.workspace and len(trial.steps) == edit.step.number

    def _reason(self, verdict: str, unjudged: bool) -> str:
        if verdict == "inconclusive":
            few = f"{sequential.MAX_PAIRS} trials of each arm did not settle it"
            return "too many trials could not be judged" if unjudged else few
        return {
            "proven": "the repaired run passes more often than the control",
            "refuted": f"the repair gains less than {self._rule.min_gain:g} in pass rate",
            "not_reproduced": "the control nearly always passes too, so the failure came later, or by luck",
        }[verdict]


def ground_of(store: Store, recording: Trace, proof: Proof | None) -> dict[str, Any] | None:
    """What the run and its trials rested on, as it is at the time of the proof. A workspace's files are recorded."""
    if proof is None or recording.ground is None or recording.imported:
        return None
    trials = [store.load(run).ground for arm in (proof.repaired, proof.control) for run in arm.runs[:5]]
    return Disk(store.folder).as_it_is([recording.ground, *filter(None, trials)]) | (
        {"files": {}} if recording.workspace else {}
    )
