"""Ranking, search and confirmation from end to end, and the report."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.adviser import Adviser, read_run
from blackbox.causes.diff import align
from blackbox.causes.estimate import TrialLimits, estimate, trials_for, without_check
from blackbox.causes.normalize import gist
from blackbox.causes.proof import Proof, ground_of
from blackbox.causes.ranking import Suspect, passing_runs, rank
from blackbox.causes.repairs import RESAMPLED, Repair, Repairs
from blackbox.causes.search import Search
from blackbox.causes.signals import Sign, same_input
from blackbox.causes.trials import Job, Stopped, Trials
from blackbox.engine.budget import Budget
from blackbox.engine.edits import Edit
from blackbox.runner.criteria import NoVerdict
from blackbox.runner.imported import CannotRun
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.rerun import Executor
from blackbox.trace import values
from blackbox.trace.compare import differences
from blackbox.trace.content import parsed
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

_INJECTIONS = 3
USUAL_TRIALS = (15, 80)


@dataclass
class Cause:
    step: int
    name: str
    # `bad_tool_result`, `usual_mistake`, `bad_luck`, or `bad_input` where a fork had changed the call.
    kind: str
    evidence: list[str]
    # Where the repair came from, what it gives, and how that differs from the recorded output.
    how: str
    repair: Any
    diff: list[dict[str, Any]]
    # The later steps that the output reached.
    reached: list[int]
    # With only this fault put into a passing run: {"run", "failed", "trials"}. None if that could not be tried.
    alone: dict[str, Any] | None = None


@dataclass
class Diagnosis:
    run: str
    suspects: list[Suspect]
    causes: list[Cause] = field(default_factory=list)
    # The proof of the causes. If there are none, the last test that was made, if any.
    proof: Proof | None = None
    # Why the search ended without a cause.
    stopped: str | None = None
    trials: int = 0
    live_model_calls: int = 0
    cost: float | None = 0.0
    notes: list[str] = field(default_factory=list)

    @property
    def cause_steps(self) -> list[int]:
        return [cause.step for cause in self.causes]

    def __repr__(self) -> str:
        return f"<Diagnosis of {self.run}: {f'step {self.cause_steps} proven' if self.causes else self.stopped}>"

    def to_json(self) -> dict[str, Any]:
        parts = {
            "cause_steps": self.cause_steps,
            "causes": [dataclasses.asdict(cause) for cause in self.causes],
            "proof": self.proof and self.proof.to_json(),
            "suspects": [suspect.to_json() for suspect in self.suspects],
        }
        return vars(self) | parts


def usual_limit(recording: Trace) -> int:
    """On model calls, where the user sets none: about what 150 retries of the whole run would take."""
    return min(max(150 * recording.model_calls, 500), 4000)


def diagnose(prepared: PreparedRerun, limits: TrialLimits, *, rank_only: bool, repair_model: str | None) -> Diagnosis:
    return _Inquest(prepared, limits, repair_model).run(rank_only)


class _Inquest:
    def __init__(self, prepared: PreparedRerun, limits: TrialLimits, repair_model: str | None) -> None:
        self._prepared, self._limits = prepared, limits
        self._recording, self._catalog = prepared.recording, prepared.project.catalog
        self._report = Diagnosis(self._recording.id, [])
        most = limits.max_calls
        if most is None and limits.max_cost is None:
            most = usual_limit(self._recording)
        self._budget = Budget(self._catalog, self._recording, most, limits.max_cost)
        self._model = self._catalog.ready(repair_model) if repair_model else None
        if not self._model and "repair" in self._catalog.roles:
            try:
                self._model = self._catalog.ready(self._catalog.roles["repair"])
            except UsageError as error:
                self._report.notes.append(f"The repair model was left out. {error}")
        if self._model:
            self._budget.require_price(self._model.id)
        self._passing = passing_runs(self._recording)

    def run(self, rank_only: bool) -> Diagnosis:
        report, recording = self._report, self._recording
        if rank_only:
            report.stopped = "only a ranking was asked for"
        elif not recording.steps:
            report.stopped = (
                "the run has no steps: wrap its client with blackbox.wrap and its tools with @blackbox.tool"
            )
        elif recording.status not in ("done", "error"):
            report.stopped = f"the run is {recording.status}, so it has no outcome to repair"
        else:
            try:
                self._prepared.with_executor(self._search)
            except CannotRun as error:
                report.stopped = str(error).rstrip(".").replace("Run", "run", 1)
        report.suspects = report.suspects or rank(recording, self._passing, self._reading())
        report.live_model_calls, report.cost = self._budget.calls, self._budget.cost
        if not rank_only:
            store = self._prepared.project.store
            store.annotate(
                recording, "diagnosis", diagnosis=report.to_json(), ground=ground_of(store, recording, report.proof)
            )
        return report

    def _reading(self) -> list[Sign]:
        try:
            return read_run(self._recording, self._catalog, self._model, self._budget) if self._model else []
        except NoVerdict as error:
            self._report.notes.append(f"The ranking has no model's reading: {error}.")
            return []

    def _search(self, executor: Executor) -> None:
        report, recording, limits = self._report, self._recording, self._limits
        if advice := without_check(recording, executor):
            report.stopped = advice[0].lower() + advice[1:]
            return
        self._prepared.require_model(None)
        with trials_for(
            self._prepared, executor, limits, self._budget, ["diagnose", self._model and self._model.id]
        ) as trials:
            limits.tell(estimate(self._prepared, 1, USUAL_TRIALS, self._budget, trials.ledger.resumed))
            self._require_failure(trials)
            if trials.ledger.get("reading") is None:
                trials.ledger.put("reading", [dataclasses.asdict(sign) for sign in self._reading()])
            report.suspects = rank(recording, self._passing, [Sign(**sign) for sign in trials.ledger.get("reading")])
            repairs = Repairs(trials, self._passing, Adviser(trials, self._model))
            search, cut_short = Search(trials, repairs, report.suspects, limits.rule), None
            try:
                found = search.run()
            except Stopped as stop:
                found, cut_short = None, str(stop)
            report.proof = search.proofs[-1] if search.proofs else None
            if found and found[1].verdict == "proven":
                report.causes = [self._cause(trials, repair, found[1]) for repair in found[0]]
            elif cut_short or found:
                report.stopped = f"{cut_short or (found and found[1].reason)}. Run it again to continue from here"
            else:
                report.stopped = search.withheld or "no repair that was tried beats its control"
            report.notes += [f"Some trials could not be judged: {problem}." for problem in search.problems[:3]]
            guessed = {s.name for s in self._recording.steps if s.effect == "write" and s.effect_basis == "guessed"}
            if guessed and not report.causes:
                report.notes.append(
                    f"Not called again, since by its name it may write: {', '.join(sorted(guessed))}. If one only "
                    f"reads, say so and diagnose again: blackbox effects {shlex.quote(min(guessed))} read"
                )
            report.notes += [note for note in trials.notes if not (report.proof and note in report.proof.notes)]
            report.trials = trials.count
            (trials.ledger.keep if (cut_short or found) and not report.causes else trials.ledger.clear)()

    def _require_failure(self, trials: Trials) -> None:
        again = trials.recheck(None)
        if again.passed:
            raise UsageError(
                f"Run {self._recording.id} passes its check, so there is no failure to diagnose. Give a check that it "
                "fails, with --expected, --contains, --check or --judge."
            )
        if again.passed is None and not self._budget.exhausted:
            raise UsageError(f"Run {self._recording.id} cannot be judged. {' '.join(again.notes)} Fix the check.")

    def _cause(self, trials: Trials, repair: Repair, proof: Proof) -> Cause:
        step, suspect = repair.step, next(s for s in self._report.suspects if s.step == repair.step.number)
        passed = next(run for run in map(trials.load, proof.repaired.runs) if run.passed)
        twin = next((theirs for mine, theirs in align(self._recording.steps, passed.steps) if mine is step), None)
        if repair.edit.kind in ("output", "rerun"):
            kind = (
                "bad_tool_result"
                if step.kind != "model"
                else "bad_luck"
                if repair.how == RESAMPLED
                else "usual_mistake"
            )
            old, new = step.plain_output, values.plain(repair.edit.tree) or (twin and twin.plain_output)
        else:
            kind, new = "bad_input", values.plain(repair.edit.tree)
            old = {name: step.plain_input.get(name) for name in new}
        if kind == "bad_luck" and proof.repaired.passed < 0.5 * proof.repaired.trials:
            kind = "usual_mistake"
        sides = [{key: parsed(value) for key, value in (side or {}).items()} for side in (old, new)]
        evidence = [repair.why] if repair.why else []
        return Cause(
            step=step.number,
            name=step.name,
            kind=kind,
            evidence=evidence + [text for text in suspect.evidence if text != "nothing stands out"],
            how=repair.how,
            repair=new,
            diff=[difference.to_json() for difference in differences(sides[0], sides[1])][:20],
            reached=_reached(self._recording, step),
            alone=self._alone(trials, step, passed) if kind != "bad_input" else None,
        )

    def _alone(self, trials: Trials, step: Step, repaired: Trace) -> dict[str, Any] | None:
        """Put the fault into a run that passed: one of the agent's own if there is one, or else a repaired trial."""
        trials.doing = "putting the fault into a passing run"
        for run in [*(run for run in self._passing if same_input(run, self._recording)), repaired]:
            twin = _counterpart(self._recording.steps, run.steps, step)
            if twin and step.response:
                with contextlib.suppress(Stopped):
                    outcomes = trials.first(Job((Edit.like(twin, step),), recording=run), _INJECTIONS)
                    if judged := [outcome.passed for outcome in outcomes if outcome.passed is not None]:
                        return {"run": run.id, "failed": judged.count(False), "trials": len(judged)}
        return None


def _counterpart(steps: Sequence[Step], others: Sequence[Step], step: Step) -> Step | None:
    twin = next((theirs for mine, theirs in align(steps, others) if mine is step), None)
    same_call = twin and (step.kind == "model" or twin.request.key == step.request.key)
    return twin if twin and same_call and gist(twin) != gist(step) else None


def _reached(trace: Trace, source: Step) -> list[int]:
    reached = {source.number}
    for step in trace.steps[source.number :]:
        if reached.intersection(step.uses):
            reached.add(step.number)
    for number in sorted(reached):  # what a tool returns comes of what happened inside it
        if (parent := trace.step(number).parent) and parent not in reached:
            reached |= {parent, *_reached(trace, trace.step(parent))}
    return sorted(number for number in reached if number > source.number)
