"""Searching for the repair that proves a cause.

The search has two stages. Screening tries repairs with a few trials each, and is free to pick and choose, because
nothing that it sees goes into a verdict. Each candidate that comes through is then confirmed on fresh trials, with its
share of the error rate.

Cheap and sure repairs come first. Whenever one works, the steps before it still get their turn, since a later step can
make up for an earlier fault: a model's better reply can hide a tool's wrong result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from blackbox.causes.bisect import NO_DROP, Bisection
from blackbox.causes.confirm import Confirmer
from blackbox.causes.normalize import facts
from blackbox.causes.proof import Experiment, Proof
from blackbox.causes.ranking import Suspect
from blackbox.causes.repairs import Basis, Repair, Repairs, retry_of
from blackbox.causes.signals import invented_facts
from blackbox.causes.trials import Job, Outcome, Trials
from blackbox.engine.edits import Edit
from blackbox.trace import values
from blackbox.trace.links import json_leaves
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# Repairs of different steps that are tried together.
Candidate = tuple[Repair, ...]
# A screen weighs a pass rate of 0.7 against one of 0.2. These are the weights of one pass and of one failure.
_PASS_WEIGHT = math.log(0.7 / 0.2)
_FAILURE_WEIGHT = math.log(0.3 / 0.8)
_PASSES_TO_ACCEPT = 3
_LONGEST_SCREEN = 12
_MAX_PASSED_TRIALS = 8
# A step whose own output looks this wrong is not cleared by a repair of a later step.
_DOUBTFUL_ODDNESS = 2.0


class Search:
    def __init__(self, trials: Trials, repairs: Repairs, suspects: Sequence[Suspect], confirmer: Confirmer) -> None:
        self._trials = trials
        self._repairs = repairs
        self._recording = trials.recording
        self._suspects = {suspect.step: suspect for suspect in suspects}
        self._ranked_steps = [self._recording.step(suspect.step) for suspect in suspects]
        self._confirmer = confirmer
        self._passed_trials: dict[str, Trace] = {}
        self._tried: dict[str, tuple[int, str]] = {}
        # A second look, when the first has found nothing, spends more trials before it drops a repair.
        self._second_look = False
        self.problems: list[str] = []
        # Why a repair that passes was not put forward.
        self.withheld: str | None = None

    def run(self) -> tuple[Candidate, Proof] | None:
        """Return the repairs that were proven, with their proof."""
        try:
            while not self._confirmer.is_spent and (candidate := self._next_candidate()):
                if proof := self._confirmer.confirm(Experiment.of_edits(_edits_of(candidate))):
                    return candidate, proof
            return None
        finally:
            for number, text in self._tried.values():
                self._suspects[number].tried.append(text)

    def _next_candidate(self) -> Candidate | None:
        """Search from the start. Trials are remembered, so going over old ground costs nothing."""
        self._second_look = False
        if candidate := self._look():
            return candidate
        if tool_repairs := self._all_tool_repairs():
            found = self._try_further_repairs(tool_repairs)
            if found and (candidate := self._minimize(found)):
                return candidate
        self._second_look = True
        return self._look()

    def _look(self) -> Candidate | None:
        return self._try_one_step() or self._try_several_steps() or self._try_further_repairs(())

    @property
    def _failures_to_drop(self) -> int:
        return 6 if self._second_look else 3

    def _limit_set_by(self, found: Repair | None) -> int:
        """Return the step that a repair has to come before, to be better than the one that is found already."""
        if found:
            return found.step.number
        return len(self._recording.steps) + 1

    def _all_tool_repairs(self) -> Candidate:
        """Return one observed repair for each step that has one, to put every tool right at once."""
        return tuple({repair.step: repair for repair in reversed(self._repairs.observed)}.values())

    def _is_rejected(self, candidate: Candidate) -> bool:
        return self._confirmer.has_rejected(Experiment.of_edits(_edits_of(candidate)))

    # One step

    def _try_one_step(self) -> Candidate | None:
        observed = [repair for step in self._ranked_steps for repair in self._repairs.observed if repair.step is step]
        found = self._earliest_that_works([*self._repairs.borrowed, *observed], (), self._limit_set_by(None))
        found = self._find_slip((), self._limit_set_by(found), rival=found) or found
        return (found,) if found else None

    def _earliest_that_works(self, repairs: Iterable[Repair], base: Candidate, before: int) -> Repair | None:
        found = None
        for repair in repairs:
            if repair.step.number < before and self._works(repair, base, rival=found):
                found = repair
                before = repair.step.number
        return found

    def _find_slip(self, base: Candidate, before: int, rival: Repair | None = None) -> Repair | None:
        """Return a retry of the model step that went wrong by bad luck, if there is one."""
        steps = [step for step in self._repairs.retryable_steps() if step.number < before]
        if not steps:
            return None
        place, chance = self._bisect(steps, base, rival).likeliest()
        if place == NO_DROP or chance < 0.5:
            return None
        retry = retry_of(steps[place])
        if self._works(retry, _repairs_after(retry.step, base), rival, against_control=False):
            return retry
        return None

    def _bisect(self, steps: list[Step], base: Candidate, rival: Repair | None) -> Bisection:
        """Retry from some of the steps, two trials at a time, until it is clear where the pass rate drops."""
        priors = [(1 + self._suspects[step.number].score) ** 2 for step in steps]
        model_calls = len(self._repairs.retryable_steps())
        bisection = Bisection(priors, costs=[model_calls - place for place in range(len(steps))])
        trials_at = [0] * len(steps)
        self._trials.doing = "looking for the step at which the pass rate drops"
        sure = 0.98 if self._second_look else 0.9
        for _ in range(10 + 2 * len(steps).bit_length() + 2 * self._failures_to_drop):
            place, chance = bisection.likeliest()
            # A retry from the step itself has to have been tried, or the one before it could be the slip.
            if chance >= sure and (place == NO_DROP or trials_at[place]):
                if place == NO_DROP or not self._is_rejected((*base, retry_of(steps[place]))):
                    break
                sure = 1 - (1 - chance) / 10
            if chance < sure:
                place = bisection.next_place()
            trials_at[place] += 2
            candidate = (retry_of(steps[place]), *_repairs_after(steps[place], base))
            for outcome in self._outcomes(candidate, trials_at[place])[-2:]:
                passed = _earns_credit(outcome, rival)
                last_repeated = 0
                if passed and not base:  # a pass that repeated some steps word for word clears those steps too
                    last_repeated = sum(step.number <= (outcome.departs or 0) for step in steps) - 1
                bisection.observe(max(place, last_repeated), passed)
        return bisection

    # Several steps

    def _try_several_steps(self) -> Candidate | None:
        base = self._all_tool_repairs()
        if not base:
            return None
        if len(base) > 1 and self._screen(base, None):
            return self._minimize(base)
        if slip := self._find_slip(base, max(repair.step.number for repair in base)):
            return self._minimize((slip, *_repairs_after(slip.step, base)))
        return None

    def _minimize(self, candidate: Candidate) -> Candidate | None:
        """Leave out each repair that the rest can do without, the latest first."""
        for repair in sorted(candidate, key=lambda repair: -repair.step.number):
            rest = tuple(other for other in candidate if other is not repair)
            if rest and self._screen(rest, None) and not self._control_passes(rest):
                candidate = rest
        if self._is_rejected(candidate):
            return None
        return tuple(sorted(candidate, key=lambda repair: repair.step.number))

    # What a tool always gets wrong, and a model usually does

    def _try_further_repairs(self, base: Candidate) -> Candidate | None:
        wrappers = [step for step in self._ranked_steps if self._repairs.has_children(step)]
        plain_steps = [step for step in self._ranked_steps if step not in wrappers]
        found = None
        for step in plain_steps + wrappers:
            # What repairs a step also repairs the tool around it, which is not for that the cause.
            if step.number < self._limit_set_by(found) and not (found and step in wrappers):
                found = self._repair_step(step, base, rival=found) or found
        if found and found.step.kind == "model":
            # The trials that passed may have brought out what an earlier tool should have said.
            tools = [step for step in plain_steps if step.kind != "model" and step.number < found.step.number]
            passed_trials = list(self._passed_trials.values())
            repairs = (repair for step in tools for repair in self._repairs.further(step, passed_trials))
            found = self._earliest_that_works(repairs, base, found.step.number) or found
        if found is None:
            return None
        if why := self._why_no_cause(found):
            self.withheld = f"another reply at step {found.step.number} passes, but {why}"
            return None
        return _with_repair(found, base)

    def _repair_step(self, step: Step, base: Candidate, rival: Repair | None) -> Repair | None:
        self._trials.doing = f"repairing step {step.number}"
        max_samples = 16 if self._second_look or step in self._ranked_steps[:3] else 4
        for repair in self._repairs.further(step, list(self._passed_trials.values()), max_samples):
            if self._works(repair, base, rival):
                return repair
        return None

    def _why_no_cause(self, repair: Repair) -> str | None:
        """Return why a model's other reply is no evidence against its step, though it passes. None if it is."""
        step = repair.step
        if step.kind != "model":
            return None
        earlier = [suspect for suspect in self._suspects.values() if suspect.step < step.number]
        for suspect in earlier:
            if suspect.oddness >= _DOUBTFUL_ODDNESS:
                return f"it seems to make up for step {suspect.step}, for which no repair was found"
        known = facts(step.plain_input)
        if invented_facts(step.plain_output, known):  # the recorded reply is at fault, whatever it was given
            return None
        adds_facts = repair.basis is not Basis.WRITTEN and invented_facts(values.plain(repair.edit.tree), known)
        if adds_facts and any(suspect.kind != "model" for suspect in earlier):
            return "it seems to make up for an earlier tool's result, for which no repair was found"
        if repair.basis is Basis.MODEL_SAMPLE and self._is_final_answer(repair, self._outcomes((repair,), 1)[0]):
            return "picking a lucky final answer proves nothing"
        return None

    # Screening

    def _works(self, repair: Repair, base: Candidate, rival: Repair | None, *, against_control: bool = True) -> bool:
        """Screen the repair on top of `base`. `rival` is a repair of a later step that is known to work."""
        candidate = _with_repair(repair, base)
        if self._is_rejected(candidate) or not self._screen(candidate, rival):
            return False
        if repair.basis is Basis.WRITTEN and self._is_final_answer(repair, self._outcomes(candidate, 1)[0]):
            return False
        return not (against_control and self._control_passes(candidate))

    def _control_passes(self, candidate: Candidate) -> bool:
        """Screen the control: changing an innocent step re-rolls whatever follows it, and so does leaving it alone."""
        control = Job((_edits_of(candidate)[0].control(),))
        return _mostly_passes(lambda count: self._trials.outcomes(control, count), None, failures_to_drop=2)

    def _screen(self, candidate: Candidate, rival: Repair | None) -> bool:
        numbers = ", ".join(str(edit.step.number) for edit in _edits_of(candidate))
        self._trials.doing = f"trying step {numbers}"
        return _mostly_passes(lambda count: self._outcomes(candidate, count), rival, self._failures_to_drop)

    def _outcomes(self, candidate: Candidate, count: int) -> list[Outcome]:
        """Return the candidate's first outcomes, and keep what the report and later repairs need of them."""
        job = _job_of(candidate)
        first = candidate[0]
        outcomes = self._trials.outcomes(job, count)
        if len(candidate) == 1:
            known = self._trials.known(job)
            passes = sum(outcome.passed is True for outcome in known)
            self._tried[job.key] = (first.step.number, f"{first.how}: passed {passes} of {len(known)}")
        for outcome in outcomes:
            if outcome.problem and outcome.problem not in self.problems:
                self.problems.append(outcome.problem)
            has_room = len(self._passed_trials) < _MAX_PASSED_TRIALS and outcome.run not in self._passed_trials
            if outcome.passed and outcome.run and first.step.kind == "model" and has_room:
                self._passed_trials[outcome.run] = self._trials.trace(outcome)
        return outcomes

    def _is_final_answer(self, repair: Repair, outcome: Outcome) -> bool:
        """Say whether the trial's output is only what the repair wrote, with no model call after it."""
        if outcome.live_model_calls or not outcome.run:
            return False
        written = values.plain(repair.edit.tree)
        if repair.step.kind == "model" and not written.get("tool_calls"):
            return True
        output = self._trials.trace(outcome).plain_output
        return set(map(str, json_leaves(output))) <= set(map(str, json_leaves(written)))


def _mostly_passes(first_outcomes: Callable[[int], list[Outcome]], rival: Repair | None, failures_to_drop: int) -> bool:
    """Run trials until their weight is that of three passes in a row, or of `failures_to_drop` failures."""
    outcomes = first_outcomes(1)
    if outcomes[0].exact:
        return _earns_credit(outcomes[0], rival)
    while True:
        passes = sum(_earns_credit(outcome, rival) for outcome in outcomes)
        weight = passes * _PASS_WEIGHT + (len(outcomes) - passes) * _FAILURE_WEIGHT
        passes_needed = math.ceil(_PASSES_TO_ACCEPT - weight / _PASS_WEIGHT - 1e-9)
        failures_needed = math.ceil(failures_to_drop - weight / _FAILURE_WEIGHT - 1e-9)
        more = min(passes_needed, failures_needed)
        if more <= 0 or len(outcomes) >= _LONGEST_SCREEN:
            return weight > 0
        outcomes = first_outcomes(len(outcomes) + more)


def _earns_credit(outcome: Outcome, rival: Repair | None) -> bool:
    """Say whether a trial passed, and not just because it called a flaky later tool anew."""
    if rival and rival.basis is Basis.TOOL_AGAIN and rival.step.name in outcome.executed:
        return False
    return outcome.passed is True


def _edits_of(candidate: Candidate) -> tuple[Edit, ...]:
    return tuple(sorted((repair.edit for repair in candidate), key=lambda edit: edit.step.number))


def _job_of(candidate: Candidate) -> Job:
    return Job(_edits_of(candidate))


def _with_repair(repair: Repair, base: Candidate) -> Candidate:
    return (repair, *(other for other in base if other.step is not repair.step))


def _repairs_after(step: Step, base: Candidate) -> Candidate:
    """Return the repairs of later steps. An earlier one would start the fork, and its re-rolling, before the step."""
    return tuple(repair for repair in base if repair.step.number > step.number)
