"""Diagnosing a failed run from end to end: rank its steps, search for a repair, and report the proven cause."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.adviser import Adviser, ask_for_suspects
from blackbox.causes.confirm import Confirmer
from blackbox.causes.diff import aligned_with
from blackbox.causes.estimate import TrialLimits, estimate, missing_check_message, open_trials
from blackbox.causes.normalize import normalize_step
from blackbox.causes.probes import Probes
from blackbox.causes.proof import Proof, ground_of
from blackbox.causes.ranking import Suspect, passing_runs, rank_suspects
from blackbox.causes.repairs import Repair, Repairs
from blackbox.causes.search import Search
from blackbox.causes.signals import Sign, same_input
from blackbox.causes.trials import Job, Trials, TrialsStopped
from blackbox.config.models import Model
from blackbox.engine.budget import Budget
from blackbox.engine.edits import Edit
from blackbox.runner.criteria import NoVerdict
from blackbox.runner.host import Host
from blackbox.runner.imported import CannotRun
from blackbox.runner.prepare import PreparedRerun
from blackbox.trace import values
from blackbox.trace.compare import differences
from blackbox.trace.content import parse_if_json
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

USUAL_TRIALS = (8, 40)


@dataclass
class Cause:
    """A step that is proven to have caused the failure, and its repair."""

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
    """The ranked steps of a failed run, and the causes that were proven among them."""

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
        if self.causes:
            return f"<Diagnosis of {self.run}: step {self.cause_steps} proven>"
        return f"<Diagnosis of {self.run}: {self.stopped}>"

    def to_json(self) -> dict[str, Any]:
        parts = {
            "cause_steps": self.cause_steps,
            "causes": [dataclasses.asdict(cause) for cause in self.causes],
            "proof": self.proof and self.proof.to_json(),
            "suspects": [suspect.to_json() for suspect in self.suspects],
        }
        return vars(self) | parts


def default_call_limit(recording: Trace) -> int:
    """Return the limit on model calls where the user sets none: about what 150 retries of the whole run would take."""
    return min(max(150 * recording.model_calls, 500), 4000)


def diagnose_run(
    prepared: PreparedRerun, limits: TrialLimits, *, rank_only: bool, repair_model: str | None
) -> Diagnosis:
    return _Diagnoser(prepared, limits, repair_model).run(rank_only)


class _Diagnoser:
    def __init__(self, prepared: PreparedRerun, limits: TrialLimits, repair_model: str | None) -> None:
        self._prepared = prepared
        self._limits = limits
        self._recording = prepared.recording
        self._catalog = prepared.project.catalog
        self._report = Diagnosis(self._recording.id, [])
        max_calls = limits.max_calls
        if max_calls is None and limits.max_cost is None:
            max_calls = default_call_limit(self._recording)
        self._budget = Budget(self._catalog, self._recording, max_calls, limits.max_cost)
        self._model = self._choose_model(repair_model)
        if self._model:
            self._budget.require_price(self._model.id)
        self._passing = passing_runs(self._recording)

    def _choose_model(self, named: str | None) -> Model | None:
        if named:
            return self._catalog.ready(named)
        if "repair" in self._catalog.roles:
            try:
                return self._catalog.ready(self._catalog.roles["repair"])
            except UsageError as error:
                self._report.notes.append(f"The repair model was left out. {error}")
        return None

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
                self._prepared.with_host(self._run_trials)
            except CannotRun as error:
                report.stopped = str(error).rstrip(".").replace("Run", "run", 1)
        if not report.suspects:
            report.suspects = rank_suspects(recording, self._passing, self._ask_for_suspects())
        report.live_model_calls = self._budget.calls
        report.cost = self._budget.cost
        if not rank_only:
            store = self._prepared.project.store
            ground = ground_of(store, recording, report.proof)
            store.annotate(recording, "diagnosis", diagnosis=report.to_json(), ground=ground)
        return report

    def _ask_for_suspects(self) -> list[Sign]:
        if self._model is None:
            return []
        try:
            return ask_for_suspects(self._recording, self._catalog, self._model, self._budget)
        except NoVerdict as error:
            self._report.notes.append(f"The ranking has no model's reading: {error}.")
            return []

    def _run_trials(self, host: Host) -> None:
        report, limits = self._report, self._limits
        if message := missing_check_message(self._recording, host):
            report.stopped = message[0].lower() + message[1:]
            return
        self._prepared.require_model(None)
        question = ["diagnose", self._model and self._model.id]
        with open_trials(self._prepared, host, limits, self._budget, question) as trials:
            checkpoint = trials.checkpoint
            limits.report(estimate(self._prepared, 1, USUAL_TRIALS, self._budget, checkpoint.resumed))
            self._require_failure(trials)
            if checkpoint.get("reading") is None:
                checkpoint.put("reading", [dataclasses.asdict(sign) for sign in self._ask_for_suspects()])
            model_signs = [Sign(**sign) for sign in checkpoint.get("reading")]
            report.suspects = rank_suspects(self._recording, self._passing, model_signs)
            probes = Probes(trials)
            repairs = Repairs(trials, self._passing, Adviser(trials, self._model))
            confirmer = Confirmer(trials, limits.rule)
            search = Search(trials, repairs, report.suspects, confirmer, probes)
            if cut_short := self._search(trials, search, confirmer):
                report.stopped = f"{cut_short}. Run it again to continue from here"
                checkpoint.save()
            else:
                checkpoint.clear()
            self._add_notes(trials, search)
            report.trials = trials.count

    def _require_failure(self, trials: Trials) -> None:
        again = trials.follow_recording()
        if again.passed:
            raise UsageError(
                f"Run {self._recording.id} passes its check, so there is no failure to diagnose. Give a check that it "
                "fails, with --expected, --contains, --check or --judge."
            )
        if again.passed is None and not self._budget.exhausted:
            raise UsageError(f"Run {self._recording.id} cannot be judged. {' '.join(again.notes)} Fix the check.")

    def _search(self, trials: Trials, search: Search, confirmer: Confirmer) -> str | None:
        """Put what the search finds into the report. Return why it was cut short, if it was."""
        try:
            found = search.quick() or search.thorough()
        except TrialsStopped as stop:
            return str(stop)
        finally:
            if confirmer.proofs:
                self._report.proof = confirmer.proofs[-1]
        if found is None:
            self._report.stopped = search.withheld or "no repair that was tried beats its control"
            return None
        repairs, proof = found
        self._report.causes = [self._describe_cause(trials, repair, proof) for repair in repairs]
        return None

    def _add_notes(self, trials: Trials, search: Search) -> None:
        report = self._report
        report.notes += [f"Some trials could not be judged: {problem}." for problem in search.problems[:3]]
        steps = self._recording.steps
        guessed = {step.name for step in steps if step.effect == "write" and step.effect_basis == "guessed"}
        if guessed and not report.causes:
            report.notes.append(
                f"Not called again, since by its name it may write: {', '.join(sorted(guessed))}. If one only "
                f"reads, say so and diagnose again: blackbox effects {shlex.quote(min(guessed))} read"
            )
        in_proof = report.proof.notes if report.proof else []
        report.notes += [note for note in trials.notes if note not in in_proof]

    def _describe_cause(self, trials: Trials, repair: Repair, proof: Proof) -> Cause:
        step = repair.step
        kind = _kind_of_cause(repair, proof)
        passed = next(run for run in map(trials.load, proof.repaired.runs) if run.passed)
        new = values.plain(repair.edit.tree)
        if kind == "bad_input":
            old = {name: step.plain_input.get(name) for name in new}
            alone = None
        else:
            old = step.plain_output or {}
            if not new:  # the step was made again, so the repair is what it gave then
                again = aligned_with(step, self._recording.steps, passed.steps)
                new = again and again.plain_output
            alone = self._fault_alone(trials, step, passed, proof)
        suspect = next(suspect for suspect in self._report.suspects if suspect.step == step.number)
        found = differences(_with_json_parsed(old), _with_json_parsed(new or {}))
        return Cause(
            step=step.number,
            name=step.name,
            kind=kind,
            evidence=[repair.why, *suspect.signs] if repair.why else list(suspect.signs),
            how=repair.how,
            repair=new,
            diff=[difference.to_json() for difference in found][:20],
            reached=_steps_reached_by(step, self._recording),
            alone=alone,
        )

    def _fault_alone(self, trials: Trials, step: Step, repaired: Trace, proof: Proof) -> dict[str, Any] | None:
        """Put the fault into a run that passed, and count how often that run then fails."""
        if not step.response:
            return None
        if len(proof.steps) == 1:  # a repaired trial with its one fault put back is a trial of the control
            judged = proof.control.trials - proof.control.unjudged
            return {"run": repaired.id, "failed": judged - proof.control.passed, "trials": judged}
        trials.doing = "putting the fault into a passing run"
        own_runs = [run for run in self._passing if same_input(run, self._recording)]
        for run in [*own_runs, repaired]:
            counterpart = aligned_with(step, self._recording.steps, run.steps)
            if counterpart is None or not _same_call_with_other_output(step, counterpart):
                continue
            with contextlib.suppress(TrialsStopped):
                (outcome,) = trials.outcomes(Job((Edit.like(counterpart, step),), recording=run), 1)
                if outcome.passed is not None:
                    return {"run": run.id, "failed": int(not outcome.passed), "trials": 1}
        return None


def _kind_of_cause(repair: Repair, proof: Proof) -> str:
    if repair.edit.kind not in ("output", "rerun"):
        return "bad_input"
    if repair.step.kind != "model":
        return "bad_tool_result"
    if repair.is_retry and proof.repaired.passed >= 0.5 * proof.repaired.trials:
        return "bad_luck"
    return "usual_mistake"


def _with_json_parsed(output: dict[str, Any]) -> dict[str, Any]:
    return {key: parse_if_json(value) for key, value in output.items()}


def _same_call_with_other_output(step: Step, other: Step) -> bool:
    if step.kind != "model" and other.request.key != step.request.key:
        return False
    return normalize_step(other) != normalize_step(step)


def _steps_reached_by(source: Step, trace: Trace) -> list[int]:
    """Return the numbers of the later steps that used the step's output, directly or through others."""
    reached = {source.number}
    for step in trace.steps[source.number :]:
        if reached.intersection(step.uses):
            reached.add(step.number)
    for number in sorted(reached):  # what a tool returns comes of what happened inside it
        parent = trace.step(number).parent
        if parent and parent not in reached:
            reached |= {parent, *_steps_reached_by(trace.step(parent), trace)}
    return sorted(number for number in reached if number > source.number)
