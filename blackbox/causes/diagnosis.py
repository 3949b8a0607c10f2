"""Diagnosing a failed run from end to end: rank its steps, search for a repair, and report the proven cause."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import shlex
from dataclasses import dataclass, field
from typing import Any

from blackbox.causes.adviser import Adviser, ask_for_suspects
from blackbox.causes.cause import Cause
from blackbox.causes.confirm import Confirmer
from blackbox.causes.dead_ends import require_way_through
from blackbox.causes.describing import describe_lead, describe_repairs
from blackbox.causes.estimate import TrialLimits, estimate, missing_check_message, open_trials
from blackbox.causes.keeping import keep_finding
from blackbox.causes.leads import Found
from blackbox.causes.lines.judging import Judging
from blackbox.causes.lines.lead import Lead
from blackbox.causes.lines.needed import PassingRuns
from blackbox.causes.lines.patches import ModelPatches, steadily_wrong_tool
from blackbox.causes.lines.search import LineSearch, ProvenLead
from blackbox.causes.normalize import canonical
from blackbox.causes.probes import Probes
from blackbox.causes.proof import Proof, ground_of
from blackbox.causes.ranking import Suspect, passing_runs, rank_suspects
from blackbox.causes.repairs import Repairs
from blackbox.causes.search import Search
from blackbox.causes.signals import Sign
from blackbox.causes.trials import OnlyHeld, Trials, TrialsStopped
from blackbox.config.catalog import Model
from blackbox.engine.budget import Budget
from blackbox.runner.criteria import NoVerdict
from blackbox.runner.host import Host
from blackbox.runner.imported import CannotRun
from blackbox.runner.prepare import PreparedRerun
from blackbox.trace.errors import BlackboxError, UsageError
from blackbox.trace.run import Trace

USUAL_TRIALS = (8, 40)
_MOST_HELD_TRIALS = 4
_MOST_SUSPECTS_KEPT = 10


@dataclass
class Diagnosis:
    """The ranked steps of a failed run, and the causes that were proven among them."""

    run: str
    suspects: list[Suspect]
    causes: list[Cause] = field(default_factory=list)
    # The proof of the causes. If there are none, the last test that was made, if any.
    proof: Proof | None = None
    # What was compared or tried in the user's source, and is not the cause.
    ruled_out: list[str] = field(default_factory=list)
    # Why the search ended without a cause.
    stopped: str | None = None
    trials: int = 0
    live_model_calls: int = 0
    cost: float | None = 0.0
    notes: list[str] = field(default_factory=list)
    # What passing meant. None if no trial could be run.
    check: str | None = None
    # False if a limit ended the search, even one that had proven a step and was looking for its line.
    finished: bool = True

    @property
    def cause_steps(self) -> list[int]:
        return [cause.step for cause in self.causes]

    def __repr__(self) -> str:
        if self.causes:
            places = ", ".join(str(cause.source or f"step {cause.step}") for cause in self.causes)
            return f"<Diagnosis of {self.run}: {places} proven>"
        return f"<Diagnosis of {self.run}: {self.stopped}>"

    def to_json(self) -> dict[str, Any]:
        parts = {
            "causes": [cause.to_json() for cause in self.causes],
            "cause_steps": self.cause_steps,
            "proof": self.proof and self.proof.to_json(),
            "suspects": [suspect.to_json() for suspect in self.suspects],
        }
        return {"run": self.run} | parts | {name: value for name, value in vars(self).items() if name not in parts}


def default_call_limit(recording: Trace) -> int:
    """Return the limit on model calls where the user sets none: about what 150 retries of the whole run would take."""
    return min(max(150 * recording.model_calls, 500), 4000)


def diagnose_run(
    prepared: PreparedRerun, limits: TrialLimits, *, rank_only: bool, repair_model: str | None
) -> Diagnosis:
    return Diagnoser(prepared, limits, repair_model).run(rank_only)


class Diagnoser:
    def __init__(self, prepared: PreparedRerun, limits: TrialLimits, repair_model: str | None) -> None:
        self._prepared = prepared
        self._limits = limits
        self._recording = prepared.recording
        self._catalog = prepared.project.catalog
        self._report = Diagnosis(self._recording.id, [])
        max_calls = limits.max_calls
        if max_calls is None and limits.max_cost is None:
            max_calls = default_call_limit(self._recording)
        self.budget = Budget(self._catalog, self._recording, max_calls, limits.max_cost)
        self.model = self._choose_model(repair_model)
        if self.model:
            self.budget.require_price(self.model.id)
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
                # Nothing can be proven, so no model is paid to read it either. `--rank-only` would have one do so.
                report.suspects = rank_suspects(recording, self._passing, [])
        if not report.suspects:
            report.suspects = rank_suspects(recording, self._passing, self._ask_for_suspects())
        report.live_model_calls = self.budget.calls
        report.cost = self.budget.cost
        if rank_only:
            self._store_ranking()
        else:
            self._store_report()
        return report

    def _store_ranking(self) -> None:
        """Keep the ranking apart from the run's diagnosis. A store that is read-only can be ranked all the same."""
        ranking = self._report.to_json()
        ranking["suspects"] = ranking["suspects"][:_MOST_SUSPECTS_KEPT]
        with contextlib.suppress(BlackboxError):
            self._prepared.project.store.annotate(self._recording, "ranking", ranking=ranking)

    def _store_report(self) -> None:
        """Keep the diagnosis beside the run, as only an attempt if an earlier one got further."""
        store, recording, report = self._prepared.project.store, self._recording, self._report
        result, conditions = report.to_json(), conditions_of(self._prepared)

        def yields_to(present: dict[str, Any]) -> bool:
            # A cause under another check answers another question, so the two are not weighed against each other.
            if report.causes and report.finished and present.get("conditions") != conditions:
                return False
            return _strength(present["diagnosis"]) > _strength(result)

        fields = {"ground": ground_of(store, recording, report.proof), "conditions": conditions}
        if not keep_finding(store, recording, "diagnosis", result, yields_to=yields_to, quotes=None, **fields):
            report.notes.append(f"An earlier diagnosis got further, and stays the run's: blackbox show {recording.id}")

    def _ask_for_suspects(self) -> list[Sign]:
        if self.model is None:
            return []
        try:
            return ask_for_suspects(self._recording, self._catalog, self.model, self.budget)
        except NoVerdict as error:
            self._report.notes.append(f"The ranking has no model's reading: {error}.")
            return []

    def _run_trials(self, host: Host) -> None:
        report, limits = self._report, self._limits
        if message := missing_check_message(self._recording, host):
            report.stopped = message[0].lower() + message[1:]
            return
        self._prepared.require_model(None)
        question = ["diagnose", self.model and self.model.id]
        with open_trials(self._prepared, host, limits, self.budget, question) as trials:
            checkpoint = trials.checkpoint
            limits.report(estimate(self._prepared, 1, USUAL_TRIALS, self.budget, checkpoint.resumed))
            self._require_failure(trials)
            if checkpoint.get("reading") is None:
                checkpoint.put("reading", [dataclasses.asdict(sign) for sign in self._ask_for_suspects()])
            model_signs = [Sign(**sign) for sign in checkpoint.get("reading")]
            report.suspects = rank_suspects(self._recording, self._passing, model_signs)
            if cut_short := self._search(trials):
                report.stopped = f"{cut_short}. Run it again to continue from here"
                checkpoint.save()
            else:
                checkpoint.clear()
            report.trials, report.check = trials.count, trials.check
            report.finished = not (cut_short or self.budget.exhausted)

    def _require_failure(self, trials: Trials) -> None:
        again = trials.follow_recording()
        if again.passed:
            raise UsageError(
                f"Run {self._recording.id} passes its check, so there is no failure to diagnose. Give a check that it "
                "fails, with --expected, --contains, --check or --judge."
            )
        if again.passed is None and not self.budget.exhausted:
            why = " ".join(again.notes).rstrip(".")
            raise UsageError(f"Run {self._recording.id} cannot be judged. {why}. Fix the check.")

    def _search(self, trials: Trials) -> str | None:
        """Put what the search finds into the report. Return why it was cut short, if it was."""
        report, passing = self._report, self._passing
        probes, confirmer = Probes(trials), Confirmer(trials, self._limits.rule)
        adviser = Adviser(trials, self.model)
        repairs = Repairs(trials, passing, adviser)
        patches = ModelPatches(self._prepared, trials, confirmer, adviser)
        steps = Search(trials, repairs, report.suspects, confirmer, probes)
        others = PassingRuns(self._prepared, self._limits, trials, passing)
        lines = LineSearch(trials, confirmer, probes, passing, others, Judging.of(self._prepared).answers)
        report.ruled_out = lines.ruled_out
        trials.most_held = _MOST_HELD_TRIALS
        try:
            require_way_through(trials, probes)
            found = lines.by_comparison() or _down_to_a_sentence(steps.quick(), lines) or lines.by_probes()
            found = found or lines.by_patch(patches) or self._look_further(steps, lines, patches)
            if found is None:
                report.stopped = steps.withheld or "no repair that was tried beats its control"
                if trials.holds.tools:
                    report.stopped += f", and some {trials.holds.advice()}"
            elif isinstance(found[0], Lead):
                report.causes = describe_lead(trials, found[0], found[1])
            else:
                report.causes = describe_repairs(trials, found[0], found[1], report.suspects, passing)
            report.proof = found[1] if found else None
        except OnlyHeld as stop:
            report.stopped = str(stop)
        except TrialsStopped as stop:
            return str(stop)
        finally:
            report.proof = report.proof or next(reversed(confirmer.proofs), None)
            self._add_notes(trials, steps)
        return None

    def _look_further(self, steps: Search, lines: LineSearch, patches: ModelPatches) -> ProvenLead | Found | None:
        """Run the dear searches. A model is blamed for a usual mistake only once what it was sent is cleared."""
        found = steps.thorough()
        if found is None:
            suspects = [self._recording.step(one.step) for one in self._report.suspects if one.kind == "model"]
            return lines.by_last_resort(suspects)
        if wrong := steadily_wrong_tool(found[0]):
            with contextlib.suppress(TrialsStopped):  # the step is proven, whatever comes of its line
                return lines.by_patch(patches, wrong) or found
            return found
        return lines.at_step(found[0][0].step) or found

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


def conditions_of(prepared: PreparedRerun) -> str:
    """Return a key for how the run is judged. Under another, a stored diagnosis may be about another failure."""
    spec, marked = prepared.spec, prepared.recording.marked_criteria
    marks = [marked] if marked else []
    check = spec.check_text or getattr(spec.criteria.check, "__qualname__", type(spec.criteria.check).__name__)
    return hashlib.sha256(canonical([spec.criteria.to_json(), check, marks]).encode()).hexdigest()[:16]


def _down_to_a_sentence(found: Found | None, lines: LineSearch) -> ProvenLead | Found | None:
    """Take a proven repair of one tool's result on to the line of a document, if a sentence is to blame."""
    if found and len(found[0]) == 1 and found[0][0].step.kind == "tool":
        with contextlib.suppress(TrialsStopped):  # the step is proven, whatever comes of its line
            return lines.in_result(found[0][0]) or found
    return found


def _strength(diagnosis: dict[str, Any]) -> tuple[bool, ...]:
    """Return how far a diagnosis got: to a cause, to its line, to trials at all, and to their end."""
    causes = diagnosis["causes"]
    has_line = any(cause.get("source") for cause in causes)
    was_tried = bool(causes or diagnosis["trials"] or diagnosis.get("check"))
    return bool(causes), has_line, was_tried, diagnosis.get("finished", True)
