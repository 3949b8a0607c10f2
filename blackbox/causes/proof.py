"""Testing a repair against its control. `PairedTest` reaches the verdict, by the rule in `sequential.py`."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes import sequential
from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.provider_limits import sampling_notes
from blackbox.causes.sequential import StoppingRule
from blackbox.causes.trials import Trials, TrialsStopped
from blackbox.engine.edits import Edit
from blackbox.source.project import Disk
from blackbox.store import Store
from blackbox.trace import values
from blackbox.trace.run import Trace
from blackbox.trace.text import count

_HELD_TO_GIVE_UP = 3


@dataclass
class Arm:
    """The trials of one side of a test: with the repair, or without it."""

    passed: int = 0
    trials: int = 0
    # Trials that could not be judged. They count against the repair: as failures of it, and as passes of the control.
    unjudged: int = 0
    runs: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.passed} of {self.trials}"

    def add(self, outcome: Outcome) -> None:
        self.trials += 1
        if outcome.passed:
            self.passed += 1
        elif outcome.passed is None:
            self.unjudged += 1
        if outcome.run:
            self.runs.append(outcome.run)


@dataclass
class Proof:
    """The verdict on a repair, with how often the trials passed with it (`repaired`) and without it (`control`)."""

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
    # What passing meant, as in `the output contains “129”`.
    check: str | None = None

    @property
    def step(self) -> int | None:
        """Return the step where the repair starts. A change of the source that the run never comes to has none."""
        return self.steps[0] if self.steps else None

    @property
    def gain(self) -> float:
        ahead = self.repaired.passed - self.control.passed - self.control.unjudged
        return round(ahead / max(self.repaired.trials, 1), 4)

    def __repr__(self) -> str:
        return f"<Proof {self.verdict}: step {self.step} repaired {self.repaired}, control {self.control}>"

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"step": self.step, "gain": self.gain, "interval": list(self.interval)}


@dataclass(frozen=True)
class Experiment:
    """Two kinds of trial that differ only by a repair."""

    repaired: Job
    control: Job
    # The repair as a proof reports it. Each change has the `step` where it starts, a `kind` and a `value`.
    changes: tuple[dict[str, Any], ...]

    @classmethod
    def of_edits(cls, edits: tuple[Edit, ...]) -> Experiment:
        changes = tuple(edit.to_json() | {"value": values.plain(edit.tree)} for edit in edits)
        return cls(Job(edits), Job((edits[0].control(),)), changes)

    def jobs(self, purpose: str) -> tuple[Job, Job]:
        """Return the repaired arm and the control. Their trials are shared only by tests with the same purpose."""
        repaired = dataclasses.replace(self.repaired, purpose=f"repaired {purpose}")
        return repaired, dataclasses.replace(self.control, purpose=f"control {purpose}")


class PairedTest:
    """Runs pairs of trials, one repaired and one control, until there is a verdict.

    Pairs are counted in the order they were started, and only as many are started as could be needed.
    """

    def __init__(self, trials: Trials, experiment: Experiment, rule: StoppingRule, purpose: str = "") -> None:
        self._trials = trials
        self._experiment = experiment
        self._rule = rule
        self._jobs = experiment.jobs(purpose)
        self._pairs: list[tuple[Outcome, Outcome]] = []
        self._repaired = Arm()
        self._control = Arm()
        self._best_strength = 0.0

    def run(self) -> Proof:
        budget = self._trials.budget
        calls_before, cost_before = budget.calls, budget.cost
        verdict = None
        stopped = None
        held: list[Outcome] = []
        if self._trials.rests_on == "loop":
            with contextlib.suppress(TrialsStopped):  # the first pair is stopped in the same way
                held = self._held_from_the_start()
        for outcome in held:
            self._repaired.add(outcome)
            self._trials.holds.note(outcome)
            verdict = "inconclusive"
        while not (verdict or stopped):
            counted = len(self._pairs)
            # The first pair may be exact, and one that was refused may be the first of many.
            more = self._rule.pairs_needed(*self._counts) if counted and not self._pairs[-1][0].refused else 1
            try:
                if counted > 1 and self._refusal_in(-2) and (refusal := self._refusal_in(-1)):
                    self._trials.stop_for_refusal(refusal)
                self._trials.run([(job, index) for index in range(counted, counted + more) for job in self._jobs])
            except TrialsStopped as stop:
                stopped = str(stop)
            for repaired, control in self._trials.known_pairs(*self._jobs)[counted:]:
                self._count(repaired, control)
                if verdict := self._verdict():
                    break
        proof = self._make_proof(verdict, stopped)
        if held:
            proof.reason = f"the repaired {self._trials.holds.advice()}"
        proof.live_model_calls = budget.calls - calls_before
        if budget.cost is None or cost_before is None:
            proof.cost = None
        else:
            proof.cost = round(budget.cost - cost_before, 10)
        return proof

    def _held_from_the_start(self) -> list[Outcome]:
        """Return the first repaired trials if they are all held. No control is worth paying for then."""
        for number in range(1, _HELD_TO_GIVE_UP + 1):
            outcomes = self._trials.outcomes(self._jobs[0], number)
            if not outcomes[-1].is_held_unjudged:
                return []
            if outcomes[-1].exact:
                break
        return outcomes

    @property
    def _counts(self) -> tuple[int, int, int]:
        """Return the number of pairs and each arm's passes. An unjudged trial counts against the repair."""
        return len(self._pairs), self._repaired.passed, self._control.passed + self._control.unjudged

    @property
    def _is_exact(self) -> bool:
        """Say whether the first pair left nothing to chance, so that more pairs would only repeat it."""
        return len(self._pairs) == 1 and all(outcome.exact for outcome in self._pairs[0])

    def _refusal_in(self, pair: int) -> str | None:
        """Return the provider's message, if it refused both trials of the pair."""
        repaired, control = self._pairs[pair]
        return repaired.refused and control.refused

    @property
    def _refusal_of_repair(self) -> str | None:
        """Return the provider's message, if it has refused two repaired trials or more, and let none through."""
        refusals = [repaired.refused for repaired, _ in self._pairs]
        return refusals[-1] if len(refusals) > 1 and all(refusals) else None

    def _count(self, repaired: Outcome, control: Outcome) -> None:
        repaired, control = repaired.as_evidence(), control.as_evidence()
        self._pairs.append((repaired, control))
        self._repaired.add(repaired)
        self._control.add(control)
        self._best_strength = max(self._best_strength, self._rule.strength(*self._counts))

    def _verdict(self) -> str | None:
        """Return the verdict on the pairs so far, or None if the test has to go on."""
        pairs, passes, control_passes = self._counts
        if not self._is_exact:
            verdict = self._rule.verdict(pairs, passes, control_passes)
        elif control_passes:
            verdict = "not_reproduced"
        elif passes:
            verdict = "proven"
        else:
            verdict = "refuted"
        # Trials that were not judged can stand in the way of a proof, but they show nothing about the repair.
        unjudged = max(self._repaired.unjudged, self._control.unjudged)
        if self._refusal_in(-1) and pairs < sequential.MAX_PAIRS:
            return None
        if self._refusal_of_repair:
            return "inconclusive"
        if pairs >= 3 and unjudged == pairs:
            return "inconclusive"
        if verdict not in (None, "proven") and unjudged > 0.2 * pairs:
            return "inconclusive"
        return verdict

    def _make_proof(self, verdict: str | None, stopped: str | None) -> Proof:
        outcomes = [outcome for pair in self._pairs for outcome in pair]
        problems = [outcome.problem for outcome in outcomes if outcome.passed is None]
        notes = list(self._trials.notes)
        if not self._is_exact:
            notes += sampling_notes(self._trials.recording)
        if problems:
            trials = count(len(problems), "trial")
            notes.append(f"{trials} could not be judged, which counts against the repair: {problems[0]}.")

        if verdict is None:
            reason = stopped or ""
        elif verdict == "proven" and self._writes_final_answer():
            verdict = "inconclusive"
            reason = "it passes, but writing the final answer by hand proves nothing"
        else:
            reason = self._reason_for(verdict, some_unjudged=bool(problems))

        pairs, passes, control_passes = self._counts
        if self._is_exact:
            p_value = 0.0 if verdict == "proven" else 1.0
            gain = float(passes - control_passes)
            interval = (gain, gain)
        else:
            p_value = round(self._rule.p_value(self._best_strength), 8)
            interval = sequential.interval(passes, control_passes, pairs)

        return Proof(
            run=self._trials.recording.id,
            steps=[change["step"] for change in self._experiment.changes],
            changes=list(self._experiment.changes),
            verdict=verdict or "inconclusive",
            reason=reason,
            repaired=self._repaired,
            control=self._control,
            p_value=p_value,
            interval=interval,
            alpha=self._rule.alpha,
            exact=self._is_exact,
            judged_on_intent=any(outcome.held and outcome.passed is not None for outcome in outcomes),
            stubs=sorted({name for outcome in outcomes for name in outcome.simulated}),
            judge=self._trials.judge,
            rests_on=self._trials.rests_on,
            finished=verdict is not None,
            notes=notes,
            check=self._trials.check,
        )

    def _writes_final_answer(self) -> bool:
        """Say whether the repair only puts a model's last reply in its mouth, with nothing after it."""
        edit = next(iter(self._experiment.repaired.edits), None)
        if not (self._is_exact and edit and edit.kind == "output" and edit.step.kind == "model") or edit.tree.get(
            "tool_calls"
        ):
            return False
        trial = self._trials.trace(self._pairs[0][0])
        return not trial.workspace and len(trial.steps) == edit.step.number

    def _reason_for(self, verdict: str, *, some_unjudged: bool) -> str:
        if verdict == "proven":
            return "the repaired run passes more often than the control"
        if verdict == "refuted":
            return f"the repair gains less than {self._rule.min_gain:g} in pass rate"
        if verdict == "not_reproduced":
            return "the control nearly always passes too, so the failure came later, or by luck"
        if self._refusal_of_repair:
            return f"the provider refuses the repaired run's requests ({self._refusal_of_repair})"
        if some_unjudged and self._trials.holds.tools:
            return f"too many {self._trials.holds.advice()}"
        if some_unjudged:
            return "too many trials could not be judged"
        return f"{len(self._pairs)} trials of each arm did not settle it"


def ground_of(store: Store, recording: Trace, proof: Proof | None) -> dict[str, Any] | None:
    """Return the code, files and packages that the run and its trials rested on, as they are at this time."""
    if proof is None or recording.ground is None or recording.imported:
        return None
    trials = [store.load(run) for run in proof.repaired.runs[:5] + proof.control.runs[:5]]
    grounds = [recording.ground, *(trial.ground for trial in trials if trial.ground)]
    ground = Disk(store.folder).combine_as_of_now(grounds)
    if recording.workspace:  # the trials had its files from the recording, whatever is on the disk
        return ground | {"files": {}}
    return ground
