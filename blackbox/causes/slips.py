"""Finding the model step that went wrong by bad luck.

Probes come first. A step whose decision the model makes again is no slip, and one call shows that. A step where the
model agrees with itself on another decision is a lead at once. What is left are the steps where it answers differently
every time, and only among those are whole trials spent on a bisection.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from blackbox.causes.bisect import NO_DROP, Bisection
from blackbox.causes.dead_ends import is_dead_end
from blackbox.causes.leads import Candidate, Leads, with_repair
from blackbox.causes.normalize import normalize_step
from blackbox.causes.probes import Probes, same_decision
from blackbox.causes.ranking import Suspect
from blackbox.causes.repairs import retry_of
from blackbox.causes.trials import Trials
from blackbox.trace.step import Step

_PROBES_FOR_A_SLIP = 3
_PROBES_FOR_A_RATE = 6
_SURE = 0.9


class Slips:
    def __init__(
        self, trials: Trials, probes: Probes, leads: Leads, steps: Sequence[Step], suspects: Mapping[int, Suspect]
    ) -> None:
        """Take the model steps that can be asked again, the most suspect first."""
        self._trials = trials
        self._probes = probes
        self._leads = leads
        self._steps = steps
        self._suspects = suspects

    def clear_slips(self, base: Candidate) -> Iterator[Candidate]:
        """Yield retries, on top of `base`, of steps whose decision the model did not make again in any probe."""
        scattered = []
        for step in self._steps_for(base):
            replies = self._other_decisions(step)
            if any(same_decision(one, other) for one, other in itertools.combinations(replies, 2)):
                yield with_repair(retry_of(step), base)
            elif replies:
                scattered.append(step)
        yield from self._bisect(scattered, base)

    def faint_slips(self, base: Candidate) -> Iterator[Candidate]:
        """Yield a retry among the steps whose replies vary at all, since a rewording can hide another decision."""
        varying = []
        for step in self._steps_for(base):
            replies = self._probes.ask(step, _PROBES_FOR_A_SLIP)
            reworded = [reply for reply in replies if normalize_step(reply) != normalize_step(step)]
            if 2 * len(reworded) > len(replies):
                varying.append(step)
        yield from self._bisect(varying, base)

    def mostly_decides_otherwise(self, step: Step) -> bool:
        for count in range(1, _PROBES_FOR_A_RATE + 1):
            repeats = sum(same_decision(reply, step) for reply in self._probes.ask(step, count))
            if 2 * repeats >= _PROBES_FOR_A_RATE:
                return False
        return True

    def can_only_be_held(self, step: Step) -> bool:
        """Say whether the step's fresh replies all end at a held call, of a kind that the check could not judge."""
        if self._trials.rests_on == "loop":
            return is_dead_end(self._trials, self._probes, step, 2)
        if not self._leads.dead_ends:
            return False
        return all(self._probes.outcomes(step, count)[-1].held in self._leads.dead_ends for count in (1, 2))

    def _steps_for(self, base: Candidate) -> Iterator[Step]:
        for step in self._steps:
            if (not base or step.number < base[-1].step.number) and not self.can_only_be_held(step):
                yield step

    def _other_decisions(self, step: Step) -> list[Step]:
        """Return a few fresh replies of the step, or none as soon as one makes the recorded decision."""
        for count in range(1, _PROBES_FOR_A_SLIP + 1):
            replies = self._probes.ask(step, count)
            if not replies or any(same_decision(reply, step) for reply in replies):
                return []
        return replies

    def _bisect(self, among: list[Step], base: Candidate) -> Iterator[Candidate]:
        """Retry from some of the steps until it is clear where the pass rate drops, and yield the retry from there."""
        steps = sorted(among, key=lambda step: step.number)
        retries = [with_repair(retry_of(step), base) for step in steps]
        if len(steps) < 2:
            yield from retries
            return
        priors = [(1 + self._suspects[step.number].score) ** 2 for step in steps]
        costs = [sum(other.number >= step.number for other in self._steps) for step in steps]
        bisection = Bisection(priors, costs)
        trials_at = [0] * len(steps)
        self._trials.doing = "looking for the step at which the pass rate drops"
        for _ in range(24 + 4 * len(steps).bit_length()):
            if bisection.likeliest()[1] >= _SURE:
                break
            place = bisection.next_place()
            trials_at[place] += 1
            outcome = self._leads.screen(retries[place], trials_at[place])
            if outcome.passed and not base:  # a pass that repeated some steps word for word clears those steps too
                place = max(place, sum(step.number <= (outcome.departs or 0) for step in steps) - 1)
            bisection.observe(place, outcome.passed is True)
            if all(map(self.can_only_be_held, steps)):
                return
        place, chance = bisection.likeliest()
        if place != NO_DROP and chance >= 0.5:
            yield retries[place]
