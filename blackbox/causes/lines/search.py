"""Searching for the line whose change proves a cause.

Leads are tried in the order of what they cost to find. `by_comparison` has those that are free: a value that did not
arrive whole, a setting that speaks against itself, and what has changed since a run passed. `by_probes` has those that
take model calls, and those with little to say for them. Each goes to the `Confirmer`, and the first proof ends it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from blackbox.causes.cause import CauseKind
from blackbox.causes.confirm import Confirmer
from blackbox.causes.lines.changes import Changes
from blackbox.causes.lines.handovers import Handovers
from blackbox.causes.lines.lead import Lead, changeable_steps, started_at
from blackbox.causes.lines.needed import PassingRuns
from blackbox.causes.lines.omissions import SURE_PASSES, Omissions
from blackbox.causes.lines.parts import Part, find_parts
from blackbox.causes.lines.patches import ModelPatches
from blackbox.causes.lines.screen import count_passes
from blackbox.causes.lines.settings import setting_leads
from blackbox.causes.probes import Probes
from blackbox.causes.proof import Proof
from blackbox.causes.repairs import Repair
from blackbox.causes.trials import Trials, add_notes
from blackbox.runner.staging import CannotStage
from blackbox.trace import values
from blackbox.trace.copies import holds
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief, count

ProvenLead = tuple[Lead, Proof]
_MAX_LEADS = 8
_CLOSE_LOOKS = 6


class LineSearch:
    def __init__(
        self,
        trials: Trials,
        confirmer: Confirmer,
        probes: Probes,
        passing: Sequence[Trace],
        others: PassingRuns,
        answers: list[Any],
    ) -> None:
        self._trials = trials
        self._recording = trials.recording
        self._confirmer = confirmer
        self._passing = passing
        self._others = others
        self._handovers = Handovers(trials, passing, answers)
        self._changes = Changes(trials, passing, confirmer)
        self._omissions = Omissions(trials, probes)
        self._failed: list[Lead] = []
        self._passed_over: list[Lead] = []
        # The leads of which the provider refused a trial, which rules nothing out.
        self._refused: set[str] = set()
        # What was tried or compared, and is not the cause.
        self.ruled_out: list[str] = []

    @functools.cached_property
    def _parts(self) -> list[Part]:
        return find_parts(self._recording)

    def by_comparison(self) -> ProvenLead | None:
        return self._first_proven(self._compared_leads())

    def by_probes(self) -> ProvenLead | None:
        return self._first_proven(self._probed_leads())

    def in_result(self, repair: Repair) -> ProvenLead | None:
        """Try the sentences that a tool's proven repair does without, since its result may be right but for one."""
        repaired = as_text(values.plain(repair.edit.tree))
        extra = [part for part in self._parts if part.origin is repair.step and part.marker is None]
        extra = [part for part in extra if not (part.is_field or holds(repaired, part.text))]
        # A sentence that is in none of the project's files comes from the tool, which stays the cause.
        leads = (part.lead(self._recording) for part in extra[:_CLOSE_LOOKS])
        return self._first_proven(lead for lead in leads if lead.locate())

    def by_patch(self, patches: ModelPatches, wrong: Repair | None = None) -> ProvenLead | None:
        return self._first_proven(patches.leads(wrong))

    def at_step(self, step: Step) -> ProvenLead | None:
        """Look closely at what one model step was sent, before its mistake is put down to the model."""
        parts = [part for part in self._parts if not part.is_field]
        return self._first_proven(self._part_leads(self._omissions.one_by_one(parts, step)))

    def by_last_resort(self, suspects: Sequence[Step]) -> ProvenLead | None:
        """Look closely at the suspects, and leave out single fields of results, most of which are needed."""
        fields = [part for part in self._parts if part.is_field]
        found = self._first_proven(self._passed_over[:_MAX_LEADS])
        found = found or next(filter(None, map(self.at_step, suspects[:_CLOSE_LOOKS])), None)
        return found or self._first_proven(self._part_leads(self._omissions.by_probes(fields)))

    def _first_proven(self, leads: Iterable[Lead]) -> ProvenLead | None:
        for lead in leads:
            if self._confirmer.has_rejected(lead.experiment):
                continue
            self._trials.doing = lead.how
            refused_before = len(self._trials.refusals)
            if lead.is_weak and not count_passes(self._trials, lead.experiment.repaired, 1):
                self._passed_over.append(dataclasses.replace(lead, is_weak=False))
            elif proof := self._confirmer.confirm(lead.experiment):
                return lead, proof
            self._failed.append(lead)
            if refusals := self._trials.refusals[refused_before:]:
                self._refused.add(lead.how)
                add_notes(self._trials.notes, [f"The provider refused a trial of {lead.how}: {refusals[0]}."])
            is_summed_up = lead.text is not None and lead.kind is not CauseKind.BAD_SETTING  # as sentences are
            if not is_summed_up and lead.how not in self._refused:
                self._rule_out(f"{lead.how} does not help")
            if self._confirmer.is_spent:
                break
        return None

    def _rule_out(self, text: str) -> None:
        if text not in self.ruled_out:
            self.ruled_out.append(text)

    def _compared_leads(self) -> Iterator[Lead]:
        settings = list(setting_leads(self._recording, self._passing, suspect=True))
        yield from (lead for lead in settings if any(map(self._changes.has_added, lead.locate())))
        yield from self._part_leads((part, SURE_PASSES) for part in self._new_parts()[:_MAX_LEADS])
        handovers = self._handovers.leads(usual=False)
        # A line that has changed says more than one that merely loses something.
        yield from (
            lead for lead in handovers if self._changes.hunks and any(map(self._changes.has_added, lead.locate()))
        )
        yield from self._changed_source(self._changes.leads())
        yield from settings
        yield from handovers
        if self._handovers.is_all_whole:
            self._rule_out("every result, argument and message arrived whole")

    def _new_parts(self) -> list[Part]:
        parts = self._parts if self._changes.hunks else []
        return [
            part
            for part in parts
            if part.marker is None
            and any(self._changes.has_added(site, part.text) for site in part.sites(self._recording))
        ]

    def _changed_source(self, leads: Iterator[Lead]) -> Iterator[Lead]:
        try:
            yield from leads
        except CannotStage as error:
            self._trials.notes.append(f"The source of a passing run could not be tried. {error}")
            self._changes.hunks = []
        if self._changes.run and self._changes.hunks:
            changes = count(len(self._changes.hunks), "change")
            self._rule_out(f"undoing the {changes} to the source since run {self._changes.run.id} does not help")

    def _probed_leads(self) -> Iterator[Lead]:
        compared = [lead for lead in self._failed if lead.kind in (CauseKind.BAD_CODE, CauseKind.LOST_CONTEXT)]
        settings = list(setting_leads(self._recording, self._passing, suspect=False))
        other_models = [lead for lead in settings if lead.change["value"]["path"] == ("model",)]
        yield from (lead for lead in settings if lead not in other_models)
        parts = [part for part in self._parts if not part.is_field]
        refused_before = len(self._trials.refusals)
        yield from self._part_leads(self._omissions.by_probes(parts))
        yield from self._handovers.leads(usual=True)
        yield from other_models
        # The recorded run may have had a slip as well, which a trial that starts after it keeps.
        if first := next(changeable_steps(self._recording, "model"), None):
            leads = [*compared[:2], *self._changed_source(self._changes.single_leads())]
            yield from (started_at(first, lead) for lead in leads if lead.change["step"] > first.number)
        yield from self._part_leads(self._omissions.by_trials(parts))
        if refusals := self._trials.refusals[refused_before:]:
            add_notes(self._trials.notes, [f"The provider refused some trials, so less is ruled out: {refusals[0]}."])
            return
        for noun, chosen in (
            ("sentence", [part for part in parts if part.origin is None]),
            ("part", [part for part in parts if part.origin]),
        ):
            if chosen:
                where = "the tools' results" if chosen[0].origin else "the prompts and tool descriptions"
                which = f"any of the {count(len(chosen), noun)}" if len(chosen) > 1 else f"the one {noun}"
                self._rule_out(f"leaving out {which} of {where} is no repair")

    def _part_leads(self, screened: Iterable[tuple[Part, int]]) -> Iterator[Lead]:
        """Yield the leads of parts whose trials all passed as they come, and then those of which only some did."""
        doubtful = []
        for part, passes in screened:
            if passes < SURE_PASSES:
                doubtful.append((part, passes))
            else:
                yield from self._unless_needed(part)
        for part, _ in sorted(doubtful, key=lambda entry: -entry[1])[:3]:
            yield from self._unless_needed(part)

    def _unless_needed(self, part: Part) -> Iterator[Lead]:
        lead = part.lead(self._recording)
        may_help = (
            not self._confirmer.has_rejected(lead.experiment) and self._confirmer.opening(lead.experiment)[-1].passed
        )
        if may_help and (run := self._others.broken_by(part.rewrite)):
            self._rule_out(f'leaving out "{brief(part.text, 80)}" helps here, but the passing run {run.id} needs it')
        elif may_help:
            yield lead
