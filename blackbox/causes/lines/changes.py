"""Leads in what has changed in the source since a run of the same agent passed."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from blackbox.causes.cause import CauseKind
from blackbox.causes.confirm import Confirmer
from blackbox.causes.diff import align
from blackbox.causes.lines.lead import Lead
from blackbox.causes.lines.parts import PROMPT_FILE
from blackbox.causes.lines.settings import settings_differ
from blackbox.causes.normalize import normalize_step
from blackbox.causes.proof import Experiment
from blackbox.causes.signals import same_input
from blackbox.causes.trials import Trials
from blackbox.causes.versions import experiment_for
from blackbox.source.patch import Hunk, hunks, undoing
from blackbox.source.selection import is_source
from blackbox.store.redaction import missing_secret
from blackbox.trace.copies import holds, words_of
from blackbox.trace.run import Trace
from blackbox.trace.source import Site, Snapshot
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief
from blackbox.trace.transcript import conversation, offered_tools

# Each version that is tried loads the agent anew.
_MAX_HUNKS = 200
_FEW_HUNKS = 3
_MAX_IN_A_CAUSE = 6
# A slice, or a name for how much is kept.
_LIMIT = re.compile(r"\[[^][]*:[^][]*\]|limit|max|top_?[kn]|\bk\b|size|length|trunc", re.I)
_GAP = re.compile(r" {2,}[\".!?:|\r\n]")


class Changes:
    """The hunks between this run's source and that of the passing run which is closest to it."""

    def __init__(self, trials: Trials, passing: Sequence[Trace], confirmer: Confirmer) -> None:
        self._trials = trials
        self._confirmer = confirmer
        self._experiment = functools.cache(self._undo)
        self.run: Trace | None = None
        self.hunks: list[Hunk] = []
        recording = trials.recording
        if recording.imported or not (recording.source and recording.source.is_whole):
            return
        found = {}
        for run in passing:
            if run.source and run.source.is_whole and not run.imported:
                changed = _hunks_between(run.source, recording.source)
                if 0 < len(changed) <= _MAX_HUNKS:
                    found[run] = changed
        if found:
            self.run = min(found, key=lambda run: (not same_input(run, recording), len(found[run])))
            self.hunks = found[self.run]

    def has_added(self, site: Site, text: str = "") -> bool:
        """Say whether the line is one that has changed, and the text was not there before."""
        for hunk in self.hunks:
            if hunk.site.file == site.file and hunk.start < site.line <= hunk.start + len(hunk.new):
                return not text or " ".join(words_of(text)) not in " ".join(words_of("".join(hunk.old)))
        return False

    def leads(self) -> Iterator[Lead]:
        self._trials.doing = "putting back the source of a passing run"
        if self.hunks and (needed := self._smallest(tuple(self.hunks))):
            yield self._lead(needed)

    def single_leads(self) -> Iterator[Lead]:
        """Yield each hunk that changes what the run does, for trials that start before it shows."""
        if len(self.hunks) <= _MAX_IN_A_CAUSE:
            yield from (self._lead((hunk,)) for hunk in self.hunks if self._experiment((hunk,)))

    def _undo(self, chosen: tuple[Hunk, ...]) -> Experiment | None:
        return experiment_for(self._trials, undoing(chosen, self._trials.source))

    def _helps(self, chosen: tuple[Hunk, ...]) -> bool:
        experiment = self._experiment(chosen)
        return experiment is not None and self._confirmer.is_promising(experiment)

    def _smallest(self, chosen: tuple[Hunk, ...]) -> tuple[Hunk, ...] | None:
        """Return the fewest hunks whose undoing helps. Some only load together, as a new name and its use do."""
        # An unrelated change, such as a new input, may stand in the way of undoing them all.
        if len(chosen) > 1 and not self._helps(chosen):
            few = chosen if len(chosen) <= _MAX_IN_A_CAUSE else ()
            return next(((hunk,) for hunk in few if self._helps((hunk,))), None)
        while len(chosen) > 1:
            middle = len(chosen) // 2
            groups = [(hunk,) for hunk in chosen] if len(chosen) <= _FEW_HUNKS else [chosen[:middle], chosen[middle:]]
            smaller = next(filter(self._helps, groups), None) or self._without_some(chosen)
            if smaller is None:
                break
            chosen = smaller
        return chosen if len(chosen) <= _MAX_IN_A_CAUSE and self._helps(chosen) else None

    def _without_some(self, chosen: tuple[Hunk, ...]) -> tuple[Hunk, ...] | None:
        size = max(len(chosen) // _MAX_IN_A_CAUSE, 1)
        rests = (chosen[:start] + chosen[start + size :] for start in range(0, len(chosen), size))
        return next(filter(self._helps, rests), None)

    def _lead(self, chosen: tuple[Hunk, ...]) -> Lead:
        experiment = self._experiment(chosen)
        assert experiment and self.run
        cited = [hunk for hunk in chosen if not _only_renames(hunk)] or chosen
        before = " ".join(line.strip() for hunk in cited for line in hunk.old)
        was = f"had: {brief(before, 160)}" if before else "did not have it"
        classify = functools.partial(kind_of_change, self._trials.recording, cited[0].site)
        return Lead(
            CauseKind.BAD_CODE,
            experiment,
            f"the source of the passing run {self.run.id} {was}",
            "putting back what the passing run had",
            lambda: [hunk.site for hunk in cited],
            classify=classify,
        )


def _hunks_between(before: Snapshot, after: Snapshot) -> list[Hunk]:
    """Return the hunks that can be undone.

    A file that the earlier run lacks may only not have been read. Of a document, a run keeps the sentences that it
    used, with spaces for the rest, so there only lines that both runs have kept whole can be told to differ.
    """
    found = []
    for hunk in hunks(before, after):
        path = hunk.site.file
        if hunk.adds_file or before.files[path].hash == after.files[path].hash:
            continue
        is_whole = all(one.is_exact(path) or is_source(path, one.text(path) or "") for one in (before, after))
        has_gaps = not is_whole and any(_GAP.search(line) for line in (*hunk.old, *hunk.new))
        if not (has_gaps or missing_secret(hunk.old)):
            found.append(hunk)
    return found


def _only_renames(hunk: Hunk) -> bool:
    """Say whether a hunk changes only names, so that it may just have to go together with another."""
    old, new = (re.sub(r"(?<![\w.\"'])[a-z_]\w*", "_", "".join(lines)) for lines in (hunk.old, hunk.new))
    return hunk.site.file.endswith(".py") and old == new


def kind_of_change(recording: Trace, site: Site, repaired: Trace) -> CauseKind:
    """Say what kind of cause a change to the source took away, by the first thing that it makes different."""
    for old, new in align(recording.steps, repaired.steps):
        if old is None or new is None or old.kind != new.kind:
            break
        if old.kind == "model":
            if kind := _kind_in_request(old, new, site):
                return kind
        elif old.plain_input != new.plain_input or normalize_step(old) != normalize_step(new):
            if _has_grown(old.plain_output, new.plain_output) and _LIMIT.search(site.text):
                return CauseKind.LOST_CONTEXT
            is_document = old.plain_input == new.plain_input and _holds_part_of(old.plain_output, site)
            return CauseKind.MISLEADING_CONTENT if is_document else CauseKind.BAD_CODE
    return CauseKind.BAD_CODE


def _kind_in_request(old: Step, new: Step, site: Site) -> CauseKind | None:
    if settings_differ(old, new):
        return CauseKind.BAD_SETTING
    if offered_tools(old.request) != offered_tools(new.request):
        return CauseKind.BAD_INSTRUCTION
    # The model's own words differ between any two trials.
    before, after = (
        [(one.role, one.text) for one in conversation(step.request) if one.role != "assistant"] for step in (old, new)
    )
    if before == after:
        return None
    if len(before) != len(after):
        return CauseKind.LOST_CONTEXT
    (role, was), (_, now) = next(pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
    if role == "tool":
        return CauseKind.LOST_CONTEXT if _has_grown(was, now) else CauseKind.BAD_CODE
    is_text = _holds_part_of(was, site) or not site.file.endswith(".py")
    if is_text and not PROMPT_FILE.search(site.file) and role == "user":
        return CauseKind.MISLEADING_CONTENT
    # A sentence that was taken out of a prompt is in quotes or in a file of prose, where a limit or a slice is not.
    if is_text or site.text.lstrip("fr")[:1] in ('"', "'") or PROMPT_FILE.search(site.file.removesuffix(".py")):
        return CauseKind.BAD_INSTRUCTION
    return CauseKind.LOST_CONTEXT if _has_grown(was, now) else CauseKind.BAD_CODE


def _has_grown(before: object, after: object) -> bool:
    """Say whether a value is the same but for more in it. One word may have been cut in two."""
    old, new = words_of(before), words_of(after)
    return len(new) > len(old) + 1 and len(set(old) - set(new)) <= 1


def _holds_part_of(value: object, site: Site) -> bool:
    """Say whether the value has most of the line word for word, so that the line is content and no code or setting."""
    words, text = words_of(site.text), as_text(value)
    pairs = [" ".join(pair) for pair in itertools.pairwise(words)]
    return 2 * sum(holds(text, pair) for pair in pairs) > len(pairs)
