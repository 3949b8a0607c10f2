"""Finding where a sentence that a model was sent is written."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from blackbox.source.lookup.index import Index, index_of, only_best
from blackbox.source.lookup.modules import is_test_file
from blackbox.source.lookup.passage import Passage
from blackbox.source.lookup.templates import POSITIONAL, Match, count_words, squeeze
from blackbox.source.lookup.written import HOLE, MARKUP
from blackbox.trace.content import parse_if_json
from blackbox.trace.links import json_leaves
from blackbox.trace.source import Snapshot
from blackbox.trace.step import Step

# What code puts before a text that it got elsewhere: a bullet, a number, a tag or a label.
_LEAD_IN = re.compile(r"\s*(?:[-*•#>]+\s|\d+[.)]\s|<\w+>|\[[^\]]{1,40}\]|(?:[\w.-]+ ){0,3}[\w.-]+:\s)|</\w+>\s*$")
_SPACES = re.compile(r"[ \t]*")
# So many characters beside a sentence are compared with what was sent beside it.
_CONTEXT = 24
# Fewer words may stand inside another sentence by chance.
_TELLING_WORDS = 4


class _Merit(NamedTuple):
    """What speaks for a place, the weightiest first."""

    is_outside_tests: bool
    # What is written beside it was sent beside it.
    is_in_context: bool
    is_more_than_comment: bool
    # So was all the rest of that text.
    is_all_sent: bool
    is_whole_sentence: bool
    is_reached: bool
    nearness: int
    stands_alone: bool
    fixed: int


def find_text(snapshot: Snapshot, text: str, near: Step | None = None) -> Passage | None:
    """Return where a sentence is written, or None if that is unknown. `near` is a step that was sent it."""
    index = index_of(snapshot)
    matches = _matches(index, text)
    if not matches and (bare := _LEAD_IN.sub("", text, count=1)) != text and count_words(bare) >= 2:
        return find_text(snapshot, bare, near)
    places = [(match, _passage(snapshot, match)) for match in matches]
    best = only_best(places, lambda place: _merit(index, *place, near))
    return best[1] if best else None


def _matches(index: Index, sentence: str) -> list[Match]:
    """Return the best match at each place that may hold the sentence."""
    squeezed = squeeze(sentence)
    words = count_words(sentence)
    if not words or HOLE in squeezed:
        return []
    matches = [
        match
        for reading in index.readings
        if squeezed in reading.squeezed
        for match in reading.exact_matches(squeezed)
        if match.is_whole or words >= _TELLING_WORDS
    ]
    for longest, patterns in index.patterns.items():
        if longest in squeezed:
            matches += filter(None, (reading.match(pattern, sentence, squeezed) for reading, pattern in patterns))
    best: list[Match] = []
    for match in sorted(matches, key=lambda match: (-match.fixed, match.end - match.start, not match.is_whole)):
        if not any(_overlap(match, other) for other in best):
            best.append(match)
    return best


def _overlap(one: Match, other: Match) -> bool:
    return one.reading.written is other.reading.written and one.start < other.end and other.start < one.end


@functools.lru_cache(maxsize=16)
def _sent_in(step: Step) -> str:
    """Return the texts of a step's request, without whitespace, each between two holes."""
    leaves = (inner for leaf in json_leaves(step.plain_input) for inner in json_leaves(parse_if_json(leaf)))
    return HOLE.join(["", *(squeeze(leaf) for leaf in leaves if isinstance(leaf, str)), ""])


def _merit(index: Index, match: Match, passage: Passage, near: Step | None) -> _Merit:
    text, described = match.reading.text, match.reading.written.describes
    sent = _sent_in(near) if near else ""
    parts = squeeze(text[match.start : match.end]).split(HOLE)
    before = squeeze(text[: match.start]).rpartition(HOLE)[2][-_CONTEXT:]
    after = squeeze(text[match.end :]).partition(HOLE)[0][:_CONTEXT]
    is_in_context = (count_words(before) > 0 and before + parts[0] in sent) or (
        count_words(after) > 0 and parts[-1] + after in sent
    )
    distance = index.program.distance(near.stack, passage.file, passage.site.line) if near else None
    return _Merit(
        is_outside_tests=not is_test_file(passage.file),
        is_in_context=is_in_context,
        is_more_than_comment=described is None or (described != "" and f"{HOLE}{described}{HOLE}" in sent),
        is_all_sent=is_in_context and all(part in sent for part in match.reading.squeezed.split(HOLE)),
        is_whole_sentence=match.is_whole,
        is_reached=distance is not None,
        nearness=-(distance or 0),
        stands_alone=bool(near) and not is_in_context and not (before or after),
        fixed=match.fixed,
    )


def _passage(snapshot: Snapshot, match: Match) -> Passage:
    written, text = match.reading.written, match.reading.text
    # The spaces after it go with it, or they would become the indentation of the next sentence.
    spaces = _SPACES.match(text, match.end)
    end = spaces.end() if spaces else match.end
    stretches = re.compile(f"[^{MARKUP}]+").finditer(text, match.start, end)
    spans = [span for stretch in stretches for span in written.spans(*stretch.span())]
    start = spans[0].start
    filler: str | None = "" if squeeze(text[: match.start] + text[end:]) else written.filler
    # Values that are put in by position would go to the wrong holes, unless each is deleted with its own.
    fields = [field.start() for field in re.finditer(rf"%%|\{{\{{|({POSITIONAL})", written.text) if field[1]]
    inside = [number for number, at in enumerate(fields) if match.start <= at < end and text[at] == HOLE]
    if len(written.arguments) == len(fields):
        spans += [written.arguments[number] for number in inside]
    elif inside and (inside[-1] < len(fields) - 1 or written.text[fields[-1]] == "%"):
        filler = None
    return Passage.at(snapshot, written.file, start, spans, filler)
