"""Lining up two sequences: of messages, of lines or of words.

The aim is the longest common subsequence, so that what was only dropped or only added is never called changed. It is
found exactly unless both sides still have some ten thousand items once their equal ends are set aside. Then they are
first split at the items that occur once on each side, which keeps the time close to linear.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

# A position on each side. One is None for an item that only the other side has.
Pair = tuple[int | None, int | None]
_Match = tuple[int, int]
# The exact search keeps one bit for each pair of items.
_MAX_EXACT_PAIRS = 100_000_000
_MAX_SCORED_PAIRS = 40_000
_SAMPLED_CHARACTERS = 2000


def changed_stretches(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[range, range]]:
    """Return the positions, on each side, of every stretch that lies between the items which both sides share."""
    return list(_between(_matches(old, new), len(old), len(new)))


def pair_up(old: range, new: range, likeness: Callable[[int, int], float]) -> list[Pair]:
    """Pair the items of a changed stretch, in order, for the greatest total likeness. One of 0 forbids a pair."""
    if len(old) * len(new) > _MAX_SCORED_PAIRS:
        return _pair_by_position(old, new, likeness)
    best = [[0.0] * (len(new) + 1) for _ in range(len(old) + 1)]
    paired = set()
    for row, column in itertools.product(reversed(range(len(old))), reversed(range(len(new)))):
        best[row][column] = max(best[row + 1][column], best[row][column + 1])
        score = likeness(old[row], new[column])
        if score and score + best[row + 1][column + 1] >= best[row][column]:
            best[row][column] = score + best[row + 1][column + 1]
            paired.add((row, column))
    pairs: list[Pair] = []
    row = column = 0
    while row < len(old) or column < len(new):
        if (row, column) in paired:
            pairs.append((old[row], new[column]))
            row, column = row + 1, column + 1
        elif row < len(old) and best[row][column] == best[row + 1][column]:
            pairs.append((old[row], None))
            row += 1
        else:
            pairs.append((None, new[column]))
            column += 1
    return pairs


def vocabulary(text: str) -> frozenset[str]:
    """Return the words at a text's two ends, which is enough to tell what it is a version of."""
    return frozenset(re.findall(r"\w+", f"{text[:_SAMPLED_CHARACTERS]} {text[-_SAMPLED_CHARACTERS:]}"))


def overlap(old: frozenset[str], new: frozenset[str]) -> float:
    """Return the share of their words that two texts have in common, from 0 to 1."""
    return 2 * len(old & new) / (len(old) + len(new) or 1)


def _pair_by_position(old: range, new: range, likeness: Callable[[int, int], float]) -> list[Pair]:
    pairs: list[Pair] = []
    for left, right in itertools.zip_longest(old, new):
        if left is None or right is None or likeness(left, right):
            pairs.append((left, right))
        else:
            pairs += [(left, None), (None, right)]
    return pairs


def _between(matches: list[_Match], old_length: int, new_length: int) -> Iterator[tuple[range, range]]:
    old_start = new_start = 0
    for old_end, new_end in [*matches, (old_length, new_length)]:
        if old_end > old_start or new_end > new_start:
            yield range(old_start, old_end), range(new_start, new_end)
        old_start, new_start = old_end + 1, new_end + 1


def _matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[_Match]:
    shortest = min(len(old), len(new))
    head = tail = 0
    while head < shortest and old[head] == new[head]:
        head += 1
    while head + tail < shortest and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    shared = set(old[head : len(old) - tail]) & set(new[head : len(new) - tail])
    old_places = [place for place in range(head, len(old) - tail) if old[place] in shared]
    new_places = [place for place in range(head, len(new) - tail) if new[place] in shared]
    inner = _inner_matches([old[place] for place in old_places], [new[place] for place in new_places])
    return [
        *((place, place) for place in range(head)),
        *((old_places[left], new_places[right]) for left, right in inner),
        *((len(old) - back, len(new) - back) for back in range(tail, 0, -1)),
    ]


def _inner_matches(old: list[Hashable], new: list[Hashable]) -> list[_Match]:
    if len(old) < len(new):
        return [(left, right) for right, left in _inner_matches(new, old)]
    if (embedded := _embedding(old, new)) is not None:
        return embedded
    if len(old) * len(new) <= _MAX_EXACT_PAIRS:
        return _longest_common(old, new)
    matches = _unique_anchors(old, new)
    parts = list(_between(matches, len(old), len(new)))
    if not matches:
        old_half, new_half = len(old) // 2, len(new) // 2
        parts = [(range(old_half), range(new_half)), (range(old_half, len(old)), range(new_half, len(new)))]
    for left, right in parts:
        inner = _matches(old[left.start : left.stop], new[right.start : right.stop])
        matches += [(left[one], right[other]) for one, other in inner]
    return sorted(matches)


def _embedding(longer: list[Hashable], shorter: list[Hashable]) -> list[_Match] | None:
    """Return where each item of `shorter` is in `longer`, if leaving items out of the one gives the other."""
    matches = []
    start = 0
    for place, item in enumerate(shorter):
        try:
            start = longer.index(item, start) + 1
        except ValueError:
            return None
        matches.append((start - 1, place))
    return matches


def _longest_common(old: list[Hashable], new: list[Hashable]) -> list[_Match]:
    """Find a longest common subsequence with the usual table, of which each row is held as the bits of one integer.

    Bit `i` of `rows[j]` is 0 where `old[: i + 1]` has one more item in common with `new[:j]` than `old[:i]` has.
    """
    places: dict[Hashable, int] = {}
    for place, item in enumerate(old):
        places[item] = places.get(item, 0) | 1 << place
    ones = (1 << len(old)) - 1
    rows = [ones]
    for item in new:
        equal = rows[-1] & places.get(item, 0)
        rows.append(((rows[-1] + equal) | (rows[-1] - equal)) & ones)
    matches = []
    left, right = len(old), len(new)
    while left and right:
        if old[left - 1] == new[right - 1]:
            left, right = left - 1, right - 1
            matches.append((left, right))
        elif rows[right] >> (left - 1) & 1:
            left -= 1
        else:
            right -= 1
    return matches[::-1]


def _unique_anchors(old: list[Hashable], new: list[Hashable]) -> list[_Match]:
    """Return the most items that occur once on each side and are in the same order on both."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {item: place for place, item in enumerate(new) if old_counts[item] == new_counts[item] == 1}
    # For each length, the chain of that length which ends earliest in `new`.
    ends: list[_Match] = []
    previous: dict[_Match, _Match | None] = {}
    for place, item in enumerate(old):
        if item in places:
            match = (place, places[item])
            length = bisect.bisect_left(ends, match[1], key=lambda end: end[1])
            previous[match] = ends[length - 1] if length else None
            ends[length : length + 1] = [match]
    chain = []
    link = ends[-1] if ends else None
    while link:
        chain.append(link)
        link = previous[link]
    return chain[::-1]
