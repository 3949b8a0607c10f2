"""From a failed run to a verified patch: diagnose it, draft patches for the cause, and verify the first that passes.

Drafts are screened on the run's own source, where picking and choosing is free. Only `verify_runs` makes a claim, on
fresh trials of today's files with the patch. Each draft that gets so far takes the next share of the error rate, so
however many are tried, a useless one is offered with a chance of at most `alpha`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from blackbox.causes.adviser import Adviser
from blackbox.causes.cause import Cause, CauseKind
from blackbox.causes.confirm import alpha_share
from blackbox.causes.diagnosis import USUAL_TRIALS, Diagnoser, conditions_of
from blackbox.causes.estimate import Estimate, TrialLimits, estimate, open_trials
from blackbox.causes.jobs import Job, Outcome
from blackbox.causes.lines.judging import objection_to
from blackbox.causes.lines.parts import find_parts
from blackbox.causes.lines.patches import PatchWriter
from blackbox.causes.trials import Progress, Trials, TrialsStopped
from blackbox.causes.version_hosts import BrokenSource, SourceLost
from blackbox.causes.versions import diff_to_show, experiment_from, find_parting
from blackbox.evidence.staleness import changed_since
from blackbox.fixing.applying import NotApplied, apply_patch
from blackbox.fixing.comparing import Comparison
from blackbox.fixing.drafts.choosing import Draft, Drafts
from blackbox.fixing.result import Fix, TriedPatch
from blackbox.fixing.stored import keep_fix
from blackbox.fixing.summary import describe_passing, passing_to_look_at
from blackbox.fixing.verify import verify_runs
from blackbox.runner import old_runs
from blackbox.runner.host import Host
from blackbox.runner.prepare import PreparedRerun
from blackbox.source.merging import carried_over
from blackbox.source.patch import SourcePatch, Tree
from blackbox.trace.digest import digest
from blackbox.trace.errors import UsageError
from blackbox.trace.source import Site

_MODEL_TRIES = 3
# A draft goes on to be verified once this many of its trials have passed, unless that many have failed first.
_PASSES_TO_GO_ON = 2
_FAILURES_TO_DROP = 3
_LEAST_ALPHA = 1e-6
_NOT_IN_THE_SOURCE = {
    CauseKind.BAD_LUCK: "the cause is bad luck, and no line of the source",
    CauseKind.BAD_INPUT: "the cause is an input that a fork had changed, and no line of the source",
}


class _Rejected(Exception):
    """A draft is not offered. The message says why, and `feedback` is what the model that wrote it may be told."""

    def __init__(self, why: str, feedback: Any = None, *, passes: bool = False) -> None:
        super().__init__(why)
        self.feedback = feedback or why
        # Its trials passed, so it is a better lead than one whose trials did not.
        self.passes = passes


def fix_run(prepared: PreparedRerun, limits: TrialLimits, *, apply: bool, repair_model: str | None) -> Fix:
    return _Fixer(prepared, limits, repair_model).run(apply)


class _Fixer:
    def __init__(self, prepared: PreparedRerun, limits: TrialLimits, repair_model: str | None) -> None:
        _require_source(prepared, limits)
        self._given = prepared.spec
        recorded = old_runs.recorded_source(prepared.recording, prepared.project, prepared.spec)
        # The run on its own source, and what the user has changed since.
        self._since = Comparison.of(prepared, recorded, SourcePatch())
        self._prepared = self._since.prepared
        self._recording = self._prepared.recording
        self._today = Tree(self._prepared.source.root)
        self._limits = limits
        # The trials of the diagnosis, of the screening, and of each verification.
        self._counts: dict[str, int] = {}
        self._has_estimate = False
        self._names_model = repair_model is not None
        self._diagnoser = Diagnoser(self._prepared, self._limits_for("diagnosis"), repair_model)
        self._budget = self._diagnoser.budget
        self._fix = Fix(self._recording.id)
        # The patch that is offered, and the bytes that its files had when it was verified.
        self._verified: tuple[SourcePatch, dict[str, bytes | None]] | None = None

    def run(self, apply: bool) -> Fix:
        fix = self._fix
        fix.diagnosis = self._stored_diagnosis() or self._diagnoser.run(rank_only=False).to_json()
        fix.notes += fix.diagnosis["notes"]
        fix.cause = next(map(Cause.from_json, fix.diagnosis["causes"]), None)
        if fix.cause is None:
            fix.stopped = f"no cause is proven: {fix.diagnosis['stopped']}"
            fix.finished = not self._budget.exhausted
        elif fix.cause.kind in _NOT_IN_THE_SOURCE:
            fix.stopped = _NOT_IN_THE_SOURCE[CauseKind(fix.cause.kind)]
        else:
            self._prepared.preload_sdks()
            self._prepared.with_host(functools.partial(self._search, fix.cause))
        fix.trials = sum(self._counts.values())
        fix.live_model_calls, fix.cost = self._budget.calls, self._budget.cost
        if fix.cause:  # otherwise the diagnosis says all that there is to say
            keep_fix(self._prepared, fix, self._today, self._verified[0] if self._verified else None)
        if apply and self._verified:
            self._apply(*self._verified)
        return fix

    def _stored_diagnosis(self) -> dict[str, Any] | None:
        """Return the run's diagnosis, if it is proven, was judged as this call would judge it, and still holds."""
        stored = self._prepared.project.store.load(self._recording.id)
        note = stored.annotation("diagnosis")
        if not (note and note["diagnosis"]["causes"] and note.get("conditions") == conditions_of(self._prepared)):
            return None
        # A line of the run's own source stays what it is. Without one, a change or another model may find more.
        has_line = note["diagnosis"]["causes"][0]["source"]
        if not has_line and (self._names_model or changed_since(stored, note)):
            return None
        self._fix.notes.append("The cause is that of the run's stored diagnosis, which was not paid for again.")
        return dict(note["diagnosis"])

    # One estimate and one count for all its parts

    def _limits_for(self, part: str) -> TrialLimits:
        return dataclasses.replace(self._limits, progress=functools.partial(self._report, part))

    def _report(self, part: str, update: Estimate | Progress) -> None:
        if isinstance(update, Progress):
            self._counts[part] = update.trials
            self._limits.report(dataclasses.replace(update, trials=sum(self._counts.values())))
        elif not self._has_estimate:
            self._has_estimate = True
            span = self._limits.rule.span
            more = (_PASSES_TO_GO_ON + span[0], _PASSES_TO_GO_ON + span[1])
            fewest, most = USUAL_TRIALS if part == "diagnosis" else (0, 0)
            trials = (fewest + more[0], most + more[1])
            self._limits.report(estimate(self._prepared, 1, trials, self._budget, update.resumed))

    # Trying drafts

    def _search(self, cause: Cause, host: Host) -> None:
        fix, model, limits = self._fix, self._diagnoser.model, self._limits_for("screening")
        question = ["fix", cause.repair, model and model.id, self._since.patch.key]
        with open_trials(self._prepared, host, limits, self._budget, question) as trials:
            limits.report(estimate(self._prepared, 1, (0, 0), self._budget, trials.checkpoint.resumed))
            try:
                if self._is_fixed_today(trials):
                    fix.stopped = f"today's source seems to pass already. To prove that: blackbox verify {fix.run}"
                elif not (self._try_drafts(cause, trials) or self._try_model(cause, trials)):
                    fix.stopped = self._why_none(cause)
            except (TrialsStopped, SourceLost) as stop:
                fix.stopped, fix.finished = f"{stop}. Run it again to continue from here", False
            # A call that is to apply the patch then comes to the same one, whoever wrote it.
            if fix.patch or not fix.finished:
                trials.checkpoint.save()
            else:
                trials.checkpoint.clear()
            trials.report_progress()
            fix.notes += [note for note in trials.notes if note not in fix.notes]

    def _why_none(self, cause: Cause) -> str:
        if self._fix.tried:
            return "no patch that was tried is proven and harmless"
        if cause.source:
            return f"no patch could be written for {cause.source}"
        return "the cause has no line in the source, and no model has proposed a patch"

    def _is_fixed_today(self, trials: Trials) -> bool:
        """Say whether the user's own changes since the run make it pass, which a patch would get the credit for."""
        if not self._since.changed:
            return False
        trials.doing = "trying today's source"
        try:
            parting = self._since.parting(trials)
        except SourceLost:
            raise
        except BrokenSource as error:
            raise UsageError(f"Today's source does not load, so no patch to it can be verified: {error}.") from None
        if parting is None:
            return False
        job = self._since.experiment(trials, parting).repaired
        return all(trials.outcomes(job, count)[-1].passed for count in range(1, _FAILURES_TO_DROP + 1))

    def _try_drafts(self, cause: Cause, trials: Trials) -> bool:
        steps = self._recording.steps
        start = steps[self._fix.diagnosis["proof"]["step"] - 1]
        return any(self._try(draft, trials) is None for draft in Drafts(trials, cause, start))

    def _try_model(self, cause: Cause, trials: Trials) -> bool:
        adviser = Adviser(trials, self._diagnoser.model)
        writer = PatchWriter(self._prepared, adviser, self._sites_to_show(cause))
        # The path has a passing trial's output, and a step's repair may be the last reply. Either is the answer.
        known = {"kind": cause.kind, "step": cause.step, "line": cause.source and cause.source.to_json()}
        if cause.source or cause.text:
            known |= {"evidence": cause.evidence, "what_helps": cause.how}
        tried: list[Any] = [{"change": one.how, "problem": "it was not accepted"} for one in self._fix.tried]
        how = f"a patch by the model {adviser.name}"
        for _ in range(_MODEL_TRIES):
            trials.doing = "asking for a patch"
            proposal = writer.propose({"proven_cause": known, "already_tried": tried})
            if proposal is None:
                return False
            if proposal.patch is None:
                self._fix.tried.append(TriedPatch(how, "", proposal.problem))
                feedback = proposal.problem
            elif rejected := self._try(Draft(how, proposal.patch), trials, is_guess=True):
                feedback = rejected.feedback
            else:
                return True
            tried.append({"change": proposal.edits, "problem": feedback})
        return False

    def _sites_to_show(self, cause: Cause) -> list[Site]:
        """Return the cause's line or, for a model's mistake, where its instructions are written."""
        if cause.source or cause.kind != CauseKind.USUAL_MISTAKE:
            return [cause.source] if cause.source else []
        instructions = [part for part in find_parts(self._recording) if part.origin is None]
        return [site for part in instructions[:1] for site in part.sites(self._recording)]

    def _try(self, draft: Draft, trials: Trials, *, is_guess: bool = False) -> _Rejected | None:
        """Offer the draft if it holds, or else return why it does not."""
        try:
            self._screen(draft, trials, is_guess)
            self._verify(draft, trials)
        except _Rejected as rejected:
            self._note_tried(draft, str(rejected), is_best=rejected.passes)
            return rejected
        except TrialsStopped:
            self._note_tried(draft, "it has not been tested to the end", is_best=True)
            raise
        return None

    def _note_tried(self, draft: Draft, why_not: str, *, is_best: bool) -> None:
        diff = diff_to_show(self._prepared.source, draft.patch, self._prepared.project)
        self._fix.tried.insert(0 if is_best else len(self._fix.tried), TriedPatch(draft.how, diff, why_not))

    def _screen(self, draft: Draft, trials: Trials, is_guess: bool) -> None:
        """Raise `_Rejected` unless the draft is honest, and makes the run pass on its own source."""
        trials.doing = f"trying a patch: {draft.how}"
        self._require_honest(draft, trials, None)
        try:
            parting = find_parting(trials, draft.patch)
        except SourceLost as error:
            raise TrialsStopped(f"a patch could not be run: {error}") from None
        except BrokenSource as error:
            raise _Rejected(f"it does not load: {error}", "it does not load") from None
        if parting is None:
            raise _Rejected("the run is the same with it")
        self._for_today(draft)
        experiment = experiment_from(trials, draft.patch, parting)
        outcome = _last_of_screen(trials, experiment.repaired)
        if outcome.passed is None:
            raise _Rejected(f"its trials could not be judged: {outcome.problem}", "its run could not be judged")
        if not outcome.passed:
            raise _Rejected("the run still fails with it", {"still_fails": digest(trials.trace(outcome))})
        if is_guess:
            self._require_honest(draft, trials, outcome)
            if all(trials.outcomes(experiment.control, count)[-1].passed for count in (1, 2)):
                raise _Rejected("the run passes without it too, once the same calls are made again")

    def _require_honest(self, draft: Draft, trials: Trials, passed: Outcome | None) -> None:
        if objection := objection_to(draft.patch, self._prepared, trials.trace(passed) if passed else None):
            raise _Rejected(f"it makes a check easier: {objection}", "it was not accepted")

    def _for_today(self, draft: Draft) -> SourcePatch:
        patch = carried_over(draft.patch, self._prepared.source, self._today)
        if patch is None:
            raise _Rejected("the lines that it edits have changed since the run", "it was not accepted", passes=True)
        return patch

    def _verify(self, draft: Draft, trials: Trials) -> None:
        """Put the draft into the result if it is proven and breaks nothing. Raises `_Rejected` if not."""
        fix, checkpoint = self._fix, trials.checkpoint
        before = {path: self._today.data(path) for path in draft.patch.files}
        patch = self._for_today(draft)
        # A call that continues another gives no patch a second chance, and no share of the error rate out twice.
        failed: dict[str, str] = checkpoint.get(f"failed {patch.key}") or {}
        if not failed:
            limits = dataclasses.replace(self._limits_for(patch.key), alpha=self._next_alpha(trials))
            found = verify_runs([self._recording], self._given, limits, patch=patch, budget=self._budget)
            fix.verification = found
            if not found.finished:
                raise TrialsStopped(self._budget.exhausted or found.reason)
            if found.ok:
                self._offer(draft.how, patch, before)
                return
            failed = {"why": f"it is not proven: {found.reason}", "feedback": "it does not help reliably"}
            if found.regressions:
                broken = describe_passing(passing_to_look_at(found.to_json())[0])
                failed = {"why": f"it breaks {broken}", "feedback": "it breaks a run with another input"}
            checkpoint.put(f"failed {patch.key}", failed)
            checkpoint.put("verifications", (checkpoint.get("verifications") or 0) + 1)
        raise _Rejected(failed["why"], failed["feedback"], passes=True)

    def _next_alpha(self, trials: Trials) -> float:
        alpha, earlier = self._limits.rule.alpha, trials.checkpoint.get("verifications") or 0
        shares = [max(round(alpha * alpha_share(test), 15), _LEAST_ALPHA) for test in range(earlier + 1)]
        if sum(shares) > alpha:
            raise _Rejected("the error rate was used up by other patches", "it was not accepted", passes=True)
        return shares[-1]

    def _offer(self, how: str, patch: SourcePatch, before: dict[str, bytes | None]) -> None:
        fix = self._fix
        fix.how, fix.files = how, sorted(patch.files)
        self._verified = patch, before
        diffs = _with_less_context(self._today, patch, self._prepared)
        fix.patch = next(diffs, None)
        if fix.patch is None:
            fix.patch = diff_to_show(self._today, patch, self._prepared.project)
            fix.notes.append(
                "A secret is hidden in this diff, so `git apply` will not take it. --apply keeps the secret."
            )
        if self._since.changed:
            names = old_runs.name_some(self._since.changed)
            fix.notes.append(
                f"Changed since the run: {names}. The patch is for today's files, and was verified on them."
            )

    def _apply(self, patch: SourcePatch, verified: dict[str, bytes | None]) -> None:
        fix = self._fix
        if moved := sorted(patch.files.keys() & set(self._since.changed)):
            fix.refused = f"{', '.join(moved)} has changed since the run. Read the patch, and apply it with `git apply`"
            return
        try:
            apply_patch(self._today.root, patch, verified)
            fix.applied = True
        except NotApplied as error:
            fix.refused = str(error)


def _require_source(prepared: PreparedRerun, limits: TrialLimits) -> None:
    """Refuse, before anything is spent, what could never end in a verified patch."""
    recording = prepared.recording
    if prepared.rests_on == "loop" or not (recording.source and recording.source.is_whole):
        raise UsageError(
            f"Run {recording.id} has no source to patch: it was imported, or recorded without its source. If it came "
            "in a bundle, export it again with `blackbox export --source`. Otherwise record the failure again in the "
            f"project. For the cause without a patch: blackbox diagnose {recording.id}"
        )
    if prepared.spec.as_recorded is False:
        raise UsageError("`fix` always runs both today's source and the recorded one. Leave out --today.")
    if limits.make_workers:
        raise UsageError("A cluster's workers cannot be given a patch. Leave out --cluster.")


def _last_of_screen(trials: Trials, job: Job) -> Outcome:
    """Run trials until enough have passed or failed, and return the one that decided it."""
    passes = failures = 0
    while True:
        outcome = trials.outcomes(job, passes + failures + 1)[-1]
        passes, failures = passes + bool(outcome.passed), failures + (not outcome.passed)
        if outcome.exact or passes == _PASSES_TO_GO_ON or failures == _FAILURES_TO_DROP:
            return outcome


def _with_less_context(today: Tree, patch: SourcePatch, prepared: PreparedRerun) -> Iterator[str]:
    """Yield the diffs that have no secret to hide, and so still apply. A secret may stand just beside the change."""
    for context in (3, 2, 1):
        diff = patch.diff(today, context)
        if diff == diff_to_show(today, patch, prepared.project, context):
            yield diff
