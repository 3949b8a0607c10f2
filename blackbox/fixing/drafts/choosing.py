"""The patches for a cause, smallest first. What a replay can show about one is found out before any trial."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import msgspec

from blackbox.causes.cause import Cause
from blackbox.causes.lines.losses import loss_in_arguments, loss_in_output, loss_in_request
from blackbox.causes.trials import Trials
from blackbox.causes.version_hosts import BrokenSource
from blackbox.causes.versions import survey
from blackbox.engine.rewrites import AnyRewrite, LeaveOutEntry, LeaveOutText, Rewrite, SetParameter
from blackbox.fixing.drafts.cutting import line_at
from blackbox.fixing.drafts.deleting import without_field, without_record, without_sentence
from blackbox.fixing.drafts.settings import with_setting
from blackbox.fixing.drafts.simplifying import simplifications
from blackbox.source.lookup import Passage, find_setting, find_text
from blackbox.source.lookup.passage import Span, is_well_formed
from blackbox.source.merging import plain_text, read_diff
from blackbox.source.patch import SourcePatch
from blackbox.trace.copies import leaves_of
from blackbox.trace.run import Trace
from blackbox.trace.source import Site, Snapshot
from blackbox.trace.step import Step

# Each loads the agent anew.
_MAX_REPLAYED = 16
# Of those with which the value arrives whole, and of those with which a replay cannot show it.
_MAX_WHOLE = 3
_MAX_DOUBTFUL = 3


@dataclass(frozen=True)
class Draft:
    """A patch to the run's source that has not been tried yet."""

    how: str
    patch: SourcePatch


class Drafts:
    def __init__(self, trials: Trials, cause: Cause, start: Step) -> None:
        """`start` is the step at which the cause's proof began to change the run."""
        self._trials = trials
        self._cause = cause
        self._start = start

    def __iter__(self) -> Iterator[Draft]:
        cause, site = self._cause, self._cause.source
        if site is None:
            return
        if isinstance(cause.repair, str):
            if patch := read_diff(cause.repair, self._trials.source):
                yield Draft(cause.how, patch)
            return
        match rewrite := msgspec.convert(cause.repair, AnyRewrite):
            case LeaveOutText():
                yield from self._delete_text(site, rewrite.text)
            case LeaveOutEntry():
                yield from self._delete_entry(site, rewrite)
            case SetParameter():
                yield from itertools.islice(self._whole_first(self._change_setting(site, rewrite), rewrite), 1)
            case _:
                yield from self._whole_first(self._simplify(site), rewrite)

    @functools.cached_property
    def _source(self) -> Snapshot:
        """Return the run's files with nothing redacted or left out, so that a patch keeps all that it does not edit."""
        recorded = self._trials.recording.source
        texts = {path: plain_text(self._trials.source, path) for path in (recorded.paths if recorded else ())}
        return Snapshot.of_texts({path: text for path, text in texts.items() if text is not None})

    def _drafts(self, edits: Iterable[tuple[str, str, str | None]]) -> Iterator[Draft]:
        """Yield a draft for each new text of a file that parses, once."""
        seen = set()
        for how, path, text in edits:
            if text is not None and text not in seen and text != self._source.text(path) and is_well_formed(path, text):
                seen.add(text)
                yield Draft(how, SourcePatch({path: text}))

    def _passage_at(self, site: Site, find: Callable[[Snapshot], Passage | None]) -> Passage | None:
        """Look a cause up again, for its spans. Parts of files that the run did not keep may hold the same text."""
        alone = Snapshot.of_texts({site.file: self._source.text(site.file) or ""})
        passages = (passage for source in (self._source, alone) if (passage := find(source)))
        return next((one for one in passages if (one.file, one.site.line) == (site.file, site.line)), None)

    def _delete_text(self, site: Site, sentence: str) -> Iterator[Draft]:
        text = self._source.text(site.file) or ""
        passage = self._passage_at(site, lambda source: find_text(source, sentence, self._start))
        if passage is None and (start := text.find(sentence, *line_at(text, site.line))) >= 0:
            end = start + len(sentence)
            passage = Passage(site, (Span(start, end + text.startswith(" ", end)),))
        if passage:
            yield from self._drafts([("delete the sentence", site.file, without_sentence(text, passage))])

    def _delete_entry(self, site: Site, entry: LeaveOutEntry) -> Iterator[Draft]:
        text = self._source.text(site.file) or ""
        if entry.key is None:
            edit = ("delete the record", site.file, without_record(site.file, text, site.line, entry.value))
        else:
            edit = (f"delete the field `{entry.key}`", site.file, without_field(site.file, text, site.line, entry.key))
        if drafts := list(self._drafts([edit])):
            yield from drafts
        else:  # the record was made from a document's text
            texts = [leaf for leaf in leaves_of(entry.value) if isinstance(leaf, str)]
            yield from self._delete_text(site, max(texts, key=len, default="\0"))

    def _change_setting(self, site: Site, rewrite: SetParameter) -> Iterator[Draft]:
        name, text = rewrite.path[-1], self._source.text(site.file) or ""
        if passage := self._passage_at(site, lambda source: find_setting(source, name, rewrite.old, self._start)):
            ways = with_setting(site.file, text, passage.spans[0], rewrite)
            yield from self._drafts((how, site.file, edited) for how, edited in ways)

    def _simplify(self, site: Site) -> Iterator[Draft]:
        recorded = self._trials.recording.source
        # An edit's words quote the statement, which may hold a secret.
        may_quote = recorded is not None and recorded.is_exact(site.file)
        edits = simplifications(self._source, site)
        return self._drafts((one.how if may_quote else f"simplify {site}", one.path, one.text) for one in edits)

    def _whole_first(self, drafts: Iterable[Draft], rewrite: Rewrite) -> Iterator[Draft]:
        """Yield the drafts that leave the proven rewrite nothing to mend, and then those that change what it mends."""
        recording = self._trials.recording
        whole, doubtful = 0, []
        for draft in itertools.islice(drafts, _MAX_REPLAYED):
            self._trials.doing = f"replaying with a patch: {draft.how}"
            try:
                replayed = survey(self._trials, draft.patch)
            except BrokenSource:
                continue
            if replayed.status == "error" and replayed.error != recording.error:
                continue
            left = _left_to_mend(replayed, rewrite)
            if left is None and (replayed.status == "done" or len(replayed.steps) >= self._start.number):
                yield draft
                if (whole := whole + 1) == _MAX_WHOLE:
                    break
            elif left != _left_to_mend(recording, rewrite):
                doubtful.append(draft)
        yield from doubtful[:_MAX_DOUBTFUL]


def _left_to_mend(run: Trace, rewrite: Rewrite) -> tuple[float, str] | None:
    """Return where the rewrite first changes the run, and what arrives there without it."""
    loss = loss_in_request(run, rewrite) or loss_in_arguments(run, rewrite) or loss_in_output(run, rewrite)
    return (loss.number, loss.arrived) if loss else None
