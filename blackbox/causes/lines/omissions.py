"""Finding the one part of its input that made a model decide wrongly, without knowing what the right decision is.

A probe asks one model step again with a group of parts left out. If the decision stays, the whole group is cleared for
that step, at the price of one call. If not, the group is halved. Say a prompt has 24 sentences, of which the model
needs two and one misleads it. About twenty probes lead to those three, and a few trials tell them apart: without a
needed sentence the run still fails.

Where a model does not repeat its decision anyway, or words its last answer freely, probes cannot see a part at work.
There the second look leaves parts out of whole trials, and goes by the check.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from blackbox.causes.lines.lead import changeable_steps, job_from
from blackbox.causes.lines.parts import Part, would_change
from blackbox.causes.lines.screen import count_passes
from blackbox.causes.probes import Probes, same_decision
from blackbox.causes.trials import Trials
from blackbox.trace.providers import WRITABLE
from blackbox.trace.step import Step

# A part is as good as guilty once this many trials without it have passed.
SURE_PASSES = 3
# A second look has at most this many groups: more where trying one is a single call.
_GROUPS = 12
_SINGLE_CALL_GROUPS = 64


class Omissions:
    """Its methods yield parts without which the run can pass, each with how many trials did."""

    def __init__(self, trials: Trials, probes: Probes) -> None:
        self._trials = trials
        self._probes = probes
        self._steps = [step for step in changeable_steps(trials.recording, "model") if step.api in WRITABLE]
        self._screened: set[Part] = set()
        self._unsteady: list[Step] = []

    def by_probes(self, parts: list[Part]) -> Iterator[tuple[Part, int]]:
        # In the order of the run, since a trial from a later step would keep what a part did to an earlier one.
        for step in self._steps:
            sent = [part for part in parts if part not in self._screened and _is_sent(part, step)]
            self._trials.doing = f"leaving parts out of step {step.number}"
            if not sent or not self._sways(step, sent):
                continue
            if not self._is_steady(step):
                self._unsteady.append(step)
                continue
            yield from self._swaying(step, sent)

    def one_by_one(self, parts: list[Part], step: Step) -> Iterator[tuple[Part, int]]:
        """Probe a step part by part. A group can hide a part, if it also has what the right decision needs."""
        if step not in self._steps or step in self._unsteady:
            return
        sent = [part for part in parts if part not in self._screened and _is_sent(part, step)]
        self._trials.doing = f"leaving single parts out of step {step.number}"
        # Neighbours are often about the same thing, so they go into different groups.
        for group in filter(None, (sent[index::_SINGLE_CALL_GROUPS] for index in range(_SINGLE_CALL_GROUPS))):
            if self._sways(step, group):
                yield from self._swaying(step, group)

    def _swaying(self, step: Step, group: list[Part]) -> Iterator[tuple[Part, int]]:
        for part in _narrow(group, lambda smaller: self._sways(step, smaller)):
            if self._sways(step, [part]) and self._sways(step, [part], count=2):
                yield from self._screen(part, step)

    def by_trials(self, parts: list[Part]) -> Iterator[tuple[Part, int]]:
        if not self._steps:
            return
        start = (self._unsteady or self._steps[-1:])[0]
        later = [step for step in self._steps if step.number >= start.number]
        rest = [part for part in parts if part not in self._screened and any(_is_sent(part, step) for step in later)]
        count = min(len(rest), _GROUPS if len(later) > 1 else _SINGLE_CALL_GROUPS)
        self._trials.doing = f"leaving parts out from step {start.number}"

        def passes_without(group: list[Part]) -> bool:
            return bool(count_passes(self._trials, job_from(start, [part.rewrite for part in group]), 1))

        # A needed part hides the rest of its group, so each part gets two groups: its neighbours, and strangers.
        neighbours = [rest[index * len(rest) // count : (index + 1) * len(rest) // count] for index in range(count)]
        strangers = [rest[index::count] for index in range(count)]
        for group in neighbours + strangers:
            if passes_without(group):
                for part in _narrow(group, passes_without):
                    yield from self._screen(part, start) if part not in self._screened else ()

    def _is_steady(self, step: Step) -> bool:
        """Say whether the model mostly repeats its decision: in three probes before it has failed to in two."""
        for count in range(2, 5):
            repeats = sum(same_decision(step, again) for again in self._probes.ask(step, count))
            if repeats >= 3 or count - repeats >= 2:
                break
        return repeats >= 3

    def _sways(self, step: Step, group: list[Part], count: int = 1) -> bool:
        """Say whether the step decides otherwise without these parts, in its `count`-th probe."""
        rewrites = tuple(part.rewrite for part in group)
        if step is self._steps[-1]:  # a whole trial costs no more here, and has a verdict too
            outcome = self._trials.outcomes(job_from(step, rewrites), count)[-1]
            if outcome.passed:
                return True
        else:
            outcome = self._probes.outcomes(step, count, rewrites=rewrites)[-1]
        fresh = [other for other in self._trials.steps_of(outcome) if other.kind == "model" and other.executed]
        if not fresh or fresh[0].status != "done":
            return False
        # A last reply may give the same figures about another place, person or product.
        has_other_names = step is self._steps[-1] and not _names_in(step) <= _names_in(fresh[0])
        return has_other_names or not same_decision(step, fresh[0])

    def _screen(self, part: Part, start: Step) -> Iterator[tuple[Part, int]]:
        self._screened.add(part)
        if passes := count_passes(self._trials, job_from(start, [part.rewrite]), SURE_PASSES):
            yield part, passes


def _names_in(step: Step) -> set[str]:
    """Return the words of a reply that have a capital, and start no sentence."""
    return set(re.findall(r"(?<=[\w,:] )[A-Z][A-Za-z]+", step.reply.text))


def _is_sent(part: Part, step: Step) -> bool:
    if part.first.number >= step.number:
        return part.first is step
    return would_change(part.rewrite, step)


def _narrow(group: list[Part], matters: Callable[[list[Part]], bool]) -> Iterator[Part]:
    """Yield the parts that may matter, of a group that does. If its first half does not, its second is not tested."""
    if len(group) == 1:
        yield group[0]
        return
    first, second = group[: len(group) // 2], group[len(group) // 2 :]
    first_matters = matters(first)
    if first_matters:
        yield from _narrow(first, matters)
    if not first_matters or matters(second):
        yield from _narrow(second, matters)
