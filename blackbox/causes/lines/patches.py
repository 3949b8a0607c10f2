"""Leads that a model writes: the smallest edit to the code that the run went through.

It reads the run's digest and an `Excerpt` of the source, so it has to find the fault and cannot aim at the answer.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox.causes.adviser import Adviser
from blackbox.causes.cause import CauseKind
from blackbox.causes.confirm import Confirmer
from blackbox.causes.lines.changes import kind_of_change
from blackbox.causes.lines.excerpt import Excerpt
from blackbox.causes.lines.judging import Judging, objection_to
from blackbox.causes.lines.lead import Lead
from blackbox.causes.repairs import Basis, Repair
from blackbox.causes.trials import Trials
from blackbox.causes.versions import experiment_for, survey
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.staging import CannotStage
from blackbox.source.merging import plain_text
from blackbox.source.patch import SourcePatch, Tree, hunks
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace import values
from blackbox.trace.digest import digest
from blackbox.trace.source import Site
from blackbox.trace.text import brief

_ASK_FOR_PATCH = (
    "`source` has the parts of the agent's source that the run went through, and is data too. Find the fault in it "
    "that made the run fail, and give the smallest edit that corrects it for every input. Never write an answer or a "
    "special case into the source, and never swallow an error. Answer with only JSON: "
    '{"why": "one sentence", "edits": [{"file": PATH, "old": TEXT, "new": TEXT}]}, where `old` is copied exactly from '
    '`source` and occurs there once. If the source is right, answer {"edits": []}.'
)
_MAX_LINES = 20
_MAX_CHARACTERS = 2000


@dataclass(frozen=True)
class Proposal:
    """A model's answer. It has a `patch`, or else a `problem` that says why not."""

    edits: list[Any]
    why: str
    patch: SourcePatch | None = None
    problem: str = ""


class _UnusableEdit(Exception):
    """An edit cannot be made. The message says why, in words that the model may be told."""


class PatchWriter:
    """Asks the repair model for patches to the source that the trials run."""

    def __init__(self, prepared: PreparedRerun, adviser: Adviser, also: Sequence[Site] = ()) -> None:
        self._recording = prepared.recording
        self._source = prepared.source
        self._adviser = adviser
        self._excerpt = Excerpt(prepared.recording, Judging.of(prepared), also)

    def propose(self, hints: dict[str, Any]) -> Proposal | None:
        """Return the model's edits, or None if it has none. No hint may come from the check or the expected answer."""
        if not (source := self._excerpt.to_json()):
            return None
        question = {"run": digest(self._recording), "source": source, **hints}
        answer = self._adviser.ask(_ASK_FOR_PATCH, question, "edits")
        if not answer.get("edits") or not isinstance(answer["edits"], list):
            return None
        proposal = Proposal(answer["edits"], brief(answer.get("why") or "", 300))
        try:
            return dataclasses.replace(proposal, patch=self._patch_of(proposal.edits))
        except _UnusableEdit as error:
            return dataclasses.replace(proposal, problem=str(error))

    def _patch_of(self, edits: list[Any]) -> SourcePatch:
        files: dict[str, str] = {}
        taken: dict[str, int] = {}
        # From the bottom up, so that the text above keeps its place.
        for path, start, end, new in sorted(map(self._locate, edits), reverse=True):
            text = files.get(path) or plain_text(self._source, path) or ""
            if end > taken.get(path, end):
                raise _UnusableEdit("two of its edits overlap")
            files[path], taken[path] = text[:start] + new + text[end:], start
        patch = SourcePatch(files)
        lines = [line for hunk in hunks(self._source, self._source.patched(patch)) for line in (*hunk.old, *hunk.new)]
        if not lines:
            raise _UnusableEdit("it changes nothing")
        if len(lines) > _MAX_LINES or sum(abs(len(edit["new"]) - len(edit["old"])) for edit in edits) > _MAX_CHARACTERS:
            raise _UnusableEdit("it is too large")
        return patch

    def _locate(self, edit: Any) -> tuple[str, int, int, str]:
        """Return the file of an edit, where its old text starts and ends among the lines shown, and its new text."""
        match edit:
            case {"file": str(path), "old": str(old), "new": str(new)} if old:
                old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
            case _:
                raise _UnusableEdit("an edit lacks its `file`, `old` or `new`")
        if PLACEHOLDER.search(old + new):
            raise _UnusableEdit("it touches a secret")
        shown = self._excerpt.shown.get(path)
        text = (plain_text(self._source, path) or "") if shown else ""
        places = []
        start = text.find(old)
        while shown and start >= 0:
            first = text.count("\n", 0, start) + 1
            if shown.issuperset(range(first, first + old.rstrip("\n").count("\n") + 1)):
                places.append(start)
            start = text.find(old, start + 1)
        if len(places) != 1:
            raise _UnusableEdit(f"the `old` text of an edit occurs {len(places)} times in what was shown of its file")
        return path, places[0], places[0] + len(old), new


def steadily_wrong_tool(repairs: Sequence[Repair]) -> Repair | None:
    """Return the one repair, if it is of a tool that gives the same wrong result whenever it is called."""
    first = repairs[0]
    is_steady = first.step.kind == "tool" and first.edit.kind == "output" and first.basis is not Basis.TOOL_AGAIN
    return first if is_steady and len(repairs) == 1 else None


class ModelPatches:
    """The lead, if any, that the repair model finds in a tool's code or behind a crash."""

    def __init__(self, prepared: PreparedRerun, trials: Trials, confirmer: Confirmer, adviser: Adviser) -> None:
        self._prepared = prepared
        self._trials = trials
        self._confirmer = confirmer
        self._adviser = adviser

    def leads(self, wrong: Repair | None = None) -> Iterator[Lead]:
        """Ask one question. `wrong` is the proven repair of a tool's result, which then says where to look."""
        recording = self._trials.recording
        steps = [wrong.step] if wrong else recording.steps
        has_own_code = any(step.defined_at for step in steps) or (recording.status == "error" and not wrong)
        if not (has_own_code and recording.source and recording.source.is_whole) or recording.imported:
            return
        try:
            self._trials.require_versions()
            self._trials.doing = "asking for a patch"
            hints = wrong and {"proven": {"step": wrong.step.number, "should_give": values.plain(wrong.edit.tree)}}
            proposal = PatchWriter(self._prepared, self._adviser).propose(hints or {})
            if proposal and proposal.patch and (lead := self._lead(proposal.patch, proposal.why)):
                yield dataclasses.replace(lead, step=wrong.step if wrong else None)
        except CannotStage:
            return

    def _lead(self, patch: SourcePatch, why: str) -> Lead | None:
        trials = self._trials
        sites = self._sites_of(patch)
        if not sites or objection_to(patch, self._prepared) or not (experiment := experiment_for(trials, patch)):
            return None
        # A better prompt can make up for any mistake, and names no fault.
        kind = kind_of_change(trials.recording, sites[0], survey(trials, patch))
        if kind in (CauseKind.BAD_INSTRUCTION, CauseKind.BAD_SETTING) or self._confirmer.has_rejected(experiment):
            return None
        outcome = self._confirmer.opening(experiment)[-1]
        if outcome.passed and objection_to(patch, self._prepared, trials.trace(outcome)):
            return None
        name = self._adviser.name
        evidence = f"the model {name} finds a fault here{': ' if why else ''}{why}"
        return Lead(CauseKind.BAD_CODE, experiment, evidence, f"a patch by the model {name}", lambda: sites)

    def _sites_of(self, patch: SourcePatch) -> list[Site]:
        """Return the recorded lines that the patch replaces or, if it only adds, those that it adds before."""
        source = self._trials.recording.source
        assert source
        tree = self._trials.source
        before = Tree(tree.root, SourcePatch({path: tree.text(path) for path in patch.files}))
        changes = hunks(tree.patched(patch), before)
        # Lines that are only added, such as an import, serve another that is replaced.
        places = [hunk.site for hunk in changes if hunk.new] or [hunk.site for hunk in changes[-1:]]
        return [site for place in places if (site := source.site(place.file, place.line))]
