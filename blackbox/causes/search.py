"""From a ranking to a proven cause.

Exploring is free to pick and choose, because nothing that it sees goes into a verdict: each lead is then confirmed on
fresh trials, with a share of the error rate. Cheap and sure repairs come first, and whenever one works, the steps
before it still get their turn, since a later step can make up for an earlier fault.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

from blackbox.causes.bisect import FLAT, Drop
from blackbox.causes.normalize import facts
from blackbox.causes.proof import Contest, Proof
from blackbox.causes.ranking import Suspect
from blackbox.causes.repairs import AGAIN, RESAMPLED, SAMPLED, Repair, Repairs, resampled
from blackbox.causes.sequential import Rule
from blackbox.causes.signals import invented
from blackbox.causes.trials import Job, Outcome, Trials
from blackbox.engine.edits import Edit
from blackbox.trace import values
from blackbox.trace.links import leaves
from blackbox.trace.run import Trace

Lead = tuple[Repair, ...]
_SHARES = (0.5, 0.25, 0.125, 0.0625, 0.0625)
# A screen weighs a pass rate of 0.7 against one of 0.2. Three passes take a repair on, and three failures drop it.
_PASS, _FAIL = math.log(0.7 / 0.2), math.log(0.3 / 0.8)
_LONGEST_SCREEN = 12
_SURE = 0.9
_ODD = 2.0


class Search:
    def __init__(self, trials: Trials, repairs: Repairs, suspects: Sequence[Suspect], rule: Rule) -> None:
        self._trials = trials
        self._repairs = repairs
        self._recording = trials.recording
        self._suspects = {suspect.step: suspect for suspect in suspects}
        self._order = [self._recording.step(suspect.step) for suspect in suspects]
        self._rule = rule
        self._rejected: set[str] = set()
        self._lucky: dict[str, Trace] = {}
        self._tried: dict[str, tuple[int, str]] = {}
        # How many failures it takes to drop a repair. It is raised for a second look.
        self._patience = 3
        self.proofs: list[Proof] = []
        self.problems: list[str] = []
        self.withheld: str | None = None

    def run(self) -> tuple[Lead, Proof] | None:
        try:
            for attempt, share in enumerate(_SHARES):
                if (lead := self._lead()) is None:
                    return None
                rule = dataclasses.replace(self._rule, alpha=self._rule.alpha * share)
                self.proofs.append(Contest(self._trials, _edits(lead), rule, str(attempt)).run())
                if self.proofs[-1].verdict == "proven" or not self.proofs[-1].finished:
                    return lead, self.proofs[-1]
                self._rejected.add(_job(lead).key)
            return None
        finally:
            for number, text in self._tried.values():
                self._suspects[number].tried.append(text)

    def _lead(self) -> Lead | None:
        """The next repair to confirm. Trials are remembered, so going over old ground costs nothing."""
        ways: tuple[Callable[[], Lead | None], ...] = (
            self._one_step,
            self._several_steps,
            lambda: self._further(()),
            lambda: self._smallest(self._further(self._base)) if self._base else None,
        )
        for self._patience in (3, 6):
            for way in ways if self._patience == 3 else ways[:3]:
                if lead := way():
                    return lead
        return None

    @property
    def _end(self) -> int:
        return len(self._recording.steps) + 1

    @property
    def _base(self) -> Lead:
        """Every tool put right at once."""
        return tuple({repair.step: repair for repair in reversed(self._repairs.firm)}.values())

    # One step

    def _one_step(self) -> Lead | None:
        firm = [repair for step in self._order for repair in self._repairs.firm if repair.step is step]
        found = self._earliest([*self._repairs.borrowed, *firm], (), self._end)
        slip = self._slip((), found.step.number if found else self._end, found)
        return (slip,) if slip else (found,) if found else None

    def _earliest(self, repairs: Iterable[Repair], base: Lead, before: int) -> Repair | None:
        found: Repair | None = None
        for repair in repairs:
            if repair.step.number < (found.step.number if found else before) and self._works(repair, base, found):
                found = repair
        return found

    def _slip(self, base: Lead, before: int, rival: Repair | None = None) -> Repair | None:
        """The model step that went wrong by bad luck, if there is one."""
        models = self._repairs.resampleable()
        steps = [step for step in models if step.number < before]
        if not steps:
            return None
        priors = [(1 + self._suspects[step.number].score) ** 2 for step in steps]
        drop, used = Drop(priors, [len(models) - place for place in range(len(steps))]), [0] * len(steps)
        self._trials.doing = "looking for the step at which the pass rate drops"
        sure = _SURE if self._patience == 3 else 0.98
        for _ in range(10 + 2 * len(steps).bit_length() + 2 * self._patience):
            place, chance = drop.best()
            # A retry from the step itself has to have been seen to pass, or the one before it could be the slip.
            if chance >= sure and (place == FLAT or used[place]):
                if place == FLAT or _job((*base, resampled(steps[place]))).key not in self._rejected:
                    break
                sure = 1 - (1 - chance) / 10
            place = place if chance >= sure else drop.next_place()
            used[place] += 2
            for outcome in self._outcomes((resampled(steps[place]), *_after(base, steps[place].number)), used[place])[
                -2:
            ]:
                passed = _counts(outcome, rival)
                # A pass that repeated some steps word for word clears those steps too.
                cleared = sum(step.number <= (outcome.departs or 0) for step in steps) - 1 if passed and not base else 0
                drop.observe(max(place, cleared), passed)
        place, chance = drop.best()
        if place == FLAT or chance < 0.5:
            return None
        repair = resampled(steps[place])
        return repair if self._works(repair, _after(base, repair.step.number), rival, against_control=False) else None

    # Several steps

    def _several_steps(self) -> Lead | None:
        base = self._base
        if len(base) > 1 and self._screen(base, None):
            return self._smallest(base)
        slip = self._slip(base, max(repair.step.number for repair in base)) if base else None
        return self._smallest((slip, *_after(base, slip.step.number))) if slip else None

    def _smallest(self, lead: Lead | None) -> Lead | None:
        """Leave out each repair that the rest can do without, the latest first."""
        if lead is None:
            return None
        for repair in sorted(lead, key=lambda repair: -repair.step.number):
            rest = tuple(other for other in lead if other is not repair)
            if rest and self._screen(rest, None) and not self._passes_anyway(rest):
                lead = rest
        return None if _job(lead).key in self._rejected else tuple(sorted(lead, key=lambda r: r.step.number))

    # What a tool always gets wrong, and a model usually does

    def _further(self, base: Lead) -> Lead | None:
        found: Repair | None = None
        wrappers = [step for step in self._order if self._repairs.has_children(step)]
        for step in [*(step for step in self._order if step not in wrappers), *wrappers]:
            # What repairs a step also repairs the tool around it, which is not for that the cause.
            if step.number >= (found.step.number if found else self._end) or (found and step in wrappers):
                continue
            prime = step in self._order[:3] or self._patience > 3
            self._trials.doing = f"repairing step {step.number}"
            others = tuple(repair for repair in base if repair.step is not step)
            for repair in self._repairs.further(step, list(self._lucky.values()), 16 if prime else 4):
                if self._works(repair, others, found):
                    found = repair
                    break
        if found and found.step.kind == "model":
            # The trials that passed may have brought out what an earlier tool should have said.
            earlier = [step for step in self._order if step.kind != "model" and step.number < found.step.number]
            lucky = list(self._lucky.values())
            repairs = (r for step in earlier if step not in wrappers for r in self._repairs.further(step, lucky))
            found = self._earliest(repairs, base, found.step.number) or found
        if found is None or self._makes_up(found):
            return None
        return (found, *(repair for repair in base if repair.step is not found.step))

    def _makes_up(self, repair: Repair) -> bool:
        """Whether a model's other reply only makes up for a bad input that could not be repaired."""
        step = repair.step
        if step.kind != "model":
            return False
        known = facts(step.plain_input)
        unfounded = invented(step.plain_output, known)
        earlier = [suspect for suspect in self._suspects.values() if suspect.step < step.number]
        doubted = next((suspect.step for suspect in earlier if suspect.oddness >= _ODD), None)
        brings_in = invented(values.plain(repair.edit.tree), known) and not (unfounded or repair.written)
        if doubted or (brings_in and any(suspect.kind != "model" for suspect in earlier)):
            fault = f"step {doubted}" if doubted else "an earlier tool's result"
            why = f"it seems to make up for {fault}, for which no repair was found"
        elif repair.how == SAMPLED and not unfounded and self._is_the_answer(repair, self._outcomes((repair,), 1)[0]):
            why = "picking a lucky final answer proves nothing"
        else:
            return False
        self.withheld = f"another reply at step {step.number} passes, but {why}"
        return True

    # Screening

    def _works(self, repair: Repair, base: Lead, rival: Repair | None, *, against_control: bool = True) -> bool:
        lead = (repair, *(other for other in base if other.step is not repair.step))
        if _job(lead).key in self._rejected or not self._screen(lead, rival):
            return False
        if repair.written and self._is_the_answer(repair, self._outcomes(lead, 1)[0]):
            return False
        return not (against_control and self._passes_anyway(lead))

    def _passes_anyway(self, lead: Lead) -> bool:
        """Changing an innocent step re-rolls whatever comes after it, and so does leaving it alone."""
        control = Job((_edits(lead)[0].control(),))
        return self._weigh(lambda count: self._trials.first(control, count), None, patience=2)

    def _screen(self, lead: Lead, rival: Repair | None) -> bool:
        self._trials.doing = f"trying step {', '.join(str(edit.step.number) for edit in _edits(lead))}"
        return self._weigh(lambda count: self._outcomes(lead, count), rival, self._patience)

    def _weigh(self, first: Callable[[int], list[Outcome]], rival: Repair | None, patience: int) -> bool:
        outcomes = first(1)
        if outcomes[0].exact:
            return _counts(outcomes[0], rival)
        while True:
            passes = sum(_counts(outcome, rival) for outcome in outcomes)
            weight = passes * _PASS + (len(outcomes) - passes) * _FAIL
            more = min(math.ceil(3 - weight / _PASS - 1e-9), math.ceil(patience - weight / _FAIL - 1e-9))
            if more <= 0 or len(outcomes) >= _LONGEST_SCREEN:
                return weight > 0
            outcomes = first(len(outcomes) + more)

    def _outcomes(self, lead: Lead, count: int) -> list[Outcome]:
        job = _job(lead)
        outcomes = self._trials.first(job, count)
        known = self._trials.known(job)
        if len(lead) == 1:
            passes = sum(outcome.passed is True for outcome in known)
            self._tried[job.key] = (lead[0].step.number, f"{lead[0].how}: passed {passes} of {len(known)}")
        for outcome in outcomes:
            if outcome.passed and outcome.run and outcome.run not in self._lucky and len(self._lucky) < 8:
                if lead[0].how == RESAMPLED or lead[0].step.kind == "model":
                    self._lucky[outcome.run] = self._trials.trace(outcome)
            elif outcome.problem and outcome.problem not in self.problems:
                self.problems.append(outcome.problem)
        return outcomes

    def _is_the_answer(self, repair: Repair, outcome: Outcome) -> bool:
        if outcome.live_model_calls or not outcome.run:
            return False
        written = values.plain(repair.edit.tree)
        if repair.step.kind == "model" and not written.get("tool_calls"):
            return True
        output = self._trials.trace(outcome).plain_output
        return {*map(str, leaves(output))} <= {*map(str, leaves(written))}


def _edits(lead: Lead) -> tuple[Edit, ...]:
    return tuple(sorted((repair.edit for repair in lead), key=lambda edit: edit.step.number))


def _job(lead: Lead) -> Job:
    return Job(_edits(lead))


def _after(base: Lead, number: int) -> Lead:
    """A fork begins at its first edit, and re-rolls every model step from there."""
    return tuple(repair for repair in base if repair.step.number > number)


def _counts(outcome: Outcome, rival: Repair | None) -> bool:
    """A pass is no credit to an earlier step if it came of calling a flaky later tool anew."""
    return outcome.passed is True and not (rival and rival.how == AGAIN and rival.step.name in outcome.executed)
