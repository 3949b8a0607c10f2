"""Searching for the step whose repair proves a cause.

The search only finds leads, and is free to pick and choose. `Confirmer` decides on each, and the first proof ends it.

A trial costs every model call after its step, so leads come from what is cheaper. `quick` has those from calling the
tools again, which is free, and from asking each model step again, which is one call. `thorough` has those that must be
written by a model or waited for among many samples.

A later step can make up for an earlier fault: a model's better reply can hide a tool's wrong result. So tools come
before models, and before a made-up repair is confirmed, the steps before it get their turn.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from blackbox.causes.confirm import Confirmer
from blackbox.causes.leads import Candidate, Found, Leads, with_repair
from blackbox.causes.normalize import facts
from blackbox.causes.probes import Probes
from blackbox.causes.ranking import Suspect
from blackbox.causes.repairs import Basis, Repair, Repairs, retry_of
from blackbox.causes.signals import invented_facts
from blackbox.causes.slips import Slips
from blackbox.causes.trials import Trials
from blackbox.trace import values
from blackbox.trace.step import Step

# A model whose retry passes less often than this usually errs there, and something else may be to blame.
_BAD_LUCK_RATE = 0.7
# Each round asks a model step for this many samples: one of the top suspects, and any other.
_SAMPLES_BY_ROUND = ((8, 1), (16, 4), (16, 11))
_TOP_SUSPECTS = 3
# A step whose own output looks this wrong is not cleared by a repair of a later step.
_DOUBTFUL_ODDNESS = 2.0


class Search:
    def __init__(
        self, trials: Trials, repairs: Repairs, suspects: Sequence[Suspect], confirmer: Confirmer, probes: Probes
    ) -> None:
        self._trials = trials
        self._repairs = repairs
        self._confirmer = confirmer
        self._suspects = {suspect.step: suspect for suspect in suspects}
        self._ranked_steps = [trials.recording.step(suspect.step) for suspect in suspects]
        self._leads = Leads(trials, confirmer, repairs, self._suspects)
        retryable = set(repairs.retryable_steps())
        model_steps = [step for step in self._ranked_steps if step in retryable]
        self._slips = Slips(trials, probes, self._leads, model_steps, self._suspects)
        # A retry that was proven, but passes too seldom for the failure to be bad luck.
        self._usual_mistake: Found | None = None
        # By step, why a repair that passes was not put forward.
        self._withheld: dict[int, str] = {}

    @property
    def problems(self) -> list[str]:
        return self._leads.problems

    @property
    def withheld(self) -> str | None:
        """Return why a repair that passes was not put forward, if there is one."""
        return self._withheld[min(self._withheld)] if self._withheld else None

    def quick(self) -> Found | None:
        """Return the proven repairs of tools that answer otherwise now, or of a slip that the model seldom repeats."""
        found = self._first_proven(self._quick_leads())
        if found and found[0][0].is_retry and found[1].repaired.passed < _BAD_LUCK_RATE * found[1].repaired.trials:
            self._usual_mistake = found
            return None
        return found

    def thorough(self) -> Found | None:
        """Return the proven repairs of what a tool always gets wrong, or a model usually does."""
        if self._usual_mistake is None:
            return self._first_proven(self._thorough_leads())
        earlier = self._repair_earlier_tool(self._usual_mistake[0][0].step, ())
        return (earlier and self._leads.prove((earlier,))) or self._usual_mistake

    def _first_proven(self, candidates: Iterable[Candidate]) -> Found | None:
        for candidate in candidates:
            if found := self._leads.prove(candidate):
                return found
            if self._confirmer.is_spent:
                break
        return None

    def _quick_leads(self) -> Iterator[Candidate]:
        yield from self._tool_leads()
        every_tool = self._all_tool_repairs()
        if len(every_tool) > 1:
            yield from self._smallest_of([every_tool])
        yield from self._slips.clear_slips(())
        if every_tool:
            yield from self._smallest_of(self._slips.clear_slips(every_tool))

    def _thorough_leads(self) -> Iterator[Candidate]:
        first_round, *later_rounds = _SAMPLES_BY_ROUND
        every_tool = self._all_tool_repairs()
        yield from self._further_leads((), first_round)
        yield from self._slips.faint_slips(())
        if every_tool:  # a true lead may have failed its opening by bad luck, and these cost the least to try again
            self._confirmer.look_again()
            yield from self._quick_leads()
        for samples in later_rounds:
            yield from self._further_leads((), samples)
        if every_tool:
            yield from self._smallest_of(self._further_leads(every_tool, later_rounds[0]))
            yield from self._smallest_of(self._slips.faint_slips(every_tool))
        else:
            self._confirmer.look_again()
            yield from self._quick_leads()

    def _smallest_of(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        for candidate in candidates:
            if self._leads.works(candidate):
                yield self._leads.minimize(candidate)
                yield candidate

    # Tools that were seen to answer otherwise

    def _tool_leads(self) -> Iterator[Candidate]:
        """Yield the repairs that cost nothing to find, the earliest step first."""
        borrowed = [repair for repair in self._repairs.borrowed if repair.step.kind != "model"]
        repairs = sorted([*borrowed, *self._repairs.observed], key=lambda repair: repair.step.number)
        put_off = []
        for repair in repairs:
            if self._passes_by_calling_anew(repair):
                put_off.append((repair,))
            else:
                yield (repair,)
        yield from put_off

    def _passes_by_calling_anew(self, repair: Repair) -> bool:
        """Say whether the repair's trial called a flaky later tool anew, which may be all that it is good for."""
        passed = self._leads.first_pass((repair,))
        flaky = self._repairs.flaky_after(repair.step)
        return bool(passed and any(step.name in passed.executed for step in flaky))

    def _all_tool_repairs(self) -> Candidate:
        """Return one observed repair for each step that has one, to put every tool right at once."""
        by_step = {repair.step.number: repair for repair in reversed(self._repairs.observed)}
        return tuple(by_step[number] for number in sorted(by_step))

    # What a tool always gets wrong, and a model usually does

    def _further_leads(self, base: Candidate, samples: tuple[int, int]) -> Iterator[Candidate]:
        """Yield the earliest repair that works, again and again. Trials are remembered, so old ground costs nothing."""
        while repair := self._earliest_further_repair(base, samples):
            candidate = with_repair(repair, base)
            yield candidate
            if not self._leads.is_rejected(candidate):
                return

    def _earliest_further_repair(self, base: Candidate, samples: tuple[int, int]) -> Repair | None:
        wrappers = [step for step in self._ranked_steps if self._repairs.has_children(step)]
        plain_steps = [step for step in self._ranked_steps if step not in wrappers]
        found = None
        for step in plain_steps + wrappers:
            # What repairs a step also repairs the tool around it, which is not for that the cause.
            if found and (step.number > found.step.number or step in wrappers):
                continue
            if self._withheld and (step in wrappers or (step.kind == "model" and step.number > min(self._withheld))):
                continue
            # A repaired result may make up for the wrong call, so the step that asked for it comes first.
            if step.kind != "model" and self._withheld.keys() & step.uses:
                continue
            asked_for_it = found and found.step.kind != "model" and step.number in found.step.uses
            is_top = asked_for_it or step in self._ranked_steps[:_TOP_SUSPECTS]
            most_samples = samples[0] if is_top else samples[1]
            found = self._repair_step(step, base, 0 if found and not is_top else most_samples) or found
        if found and found.step.kind == "model":
            return self._repair_earlier_tool(found.step, base) or found
        if not found and self._withheld:
            return self._repair_earlier_tool(self._trials.recording.step(max(self._withheld)), base)
        return found

    def _repair_earlier_tool(self, model_step: Step, base: Candidate) -> Repair | None:
        """Try the tools again, since the trials that passed may have brought out what one of them should have said."""
        for step in self._trials.recording.steps[: model_step.number - 1]:
            is_plain_tool = step.kind != "model" and not self._repairs.has_children(step)
            if is_plain_tool and step.number in self._suspects and (repair := self._repair_step(step, base, 0)):
                return repair
        return None

    def _repair_step(self, step: Step, base: Candidate, most_samples: int) -> Repair | None:
        self._trials.doing = f"repairing step {step.number}"
        if step.kind == "model" and self._slips.can_only_be_held(step):
            most_samples = 0
        for repair in self._repairs.further(step, list(self._leads.passed_trials.values()), most_samples):
            if not self._leads.works(with_repair(repair, base)):
                continue
            if step.kind != "model":
                return repair
            retry = retry_of(step)
            if self._slips.mostly_decides_otherwise(step) and self._leads.works(with_repair(retry, base)):
                return retry
            if why := self._why_no_cause(repair, base):
                self._withheld[step.number] = f"another reply at step {step.number} passes, but {why}"
            else:
                return repair
        return None

    def _why_no_cause(self, repair: Repair, base: Candidate) -> str | None:
        """Return why a model's other reply is no evidence against its step, though it passes. None if it is."""
        step = repair.step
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
        passed = self._leads.first_pass(with_repair(repair, base))
        if repair.basis is Basis.MODEL_SAMPLE and passed and self._leads.is_final_answer(repair, passed):
            return "picking a lucky final answer proves nothing"
        return None
