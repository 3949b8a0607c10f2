"""The numbers and identifiers that a run has met so far, also those deep inside a large value."""

from __future__ import annotations

from typing import Any

from blackbox.causes.normalize import Fact, facts, format_fact
from blackbox.trace.content import Blob
from blackbox.trace.large import LARGE, MAX_PLACES, Haystack, is_large, sample_text
from blackbox.trace.step import Step

_LARGEST_SPELLED = 1e15


class KnownFacts:
    """The facts of small values and of samples, and the large values themselves, to be searched for any other."""

    def __init__(self, value: Any = None) -> None:
        self.listed: set[Fact] = facts(value)
        self._haystacks: list[Haystack] = []
        self._found: set[Fact] = set()

    def add(self, value: Any) -> None:
        self.listed |= facts(value)

    def add_text(self, text: str) -> None:
        self.add(sample_text(text))
        if len(text) > LARGE:
            self._haystacks.append(Haystack(text))

    def add_input(self, step: Step) -> None:
        self._add_sample(step.sampled_input, step.request.body)

    def add_output(self, step: Step) -> None:
        self._add_sample(step.sampled_output, step.response)

    def _add_sample(self, sample: Any, whole: Blob | None) -> None:
        self.add(sample)
        if is_large(whole):
            self._haystacks.append(Haystack(whole.data))

    def __contains__(self, fact: Fact) -> bool:
        """Say whether the fact is known. Where a search cannot tell, it is: nobody is accused of making it up."""
        if fact in self.listed or fact in self._found:
            return True
        if any(_may_hold(haystack, fact) for haystack in self._haystacks):
            self._found.add(fact)
        return fact in self._found

    def among(self, wanted: set[Fact]) -> set[Fact]:
        """Return those of the facts that are known beyond doubt."""
        found = self.listed.intersection(wanted)
        for haystack in self._haystacks:
            # The longest are the surest, and come first in case the searches run out.
            rest = sorted(wanted - found, key=lambda fact: (-len(str(fact)), str(fact)))
            found.update(fact for fact in rest if _holds(haystack, fact))
        return found


def _holds(haystack: Haystack, fact: Fact) -> bool:
    return any(_is_in(text, fact) for spelling in _spellings(fact) for text in haystack.around(spelling))


def _may_hold(haystack: Haystack, fact: Fact) -> bool:
    for spelling in _spellings(fact):
        if haystack.is_spent:
            return True
        for place, text in enumerate(haystack.around(spelling), 1):
            if place == MAX_PLACES or _is_in(text, fact):
                return True
    return False


def _is_in(text: str, fact: Fact) -> bool:
    # A comma may group a number's digits, or part two numbers in a list. The first word keeps it from being parsed.
    return fact in facts([f"in {text}", f"in {text.replace(',', ' ')}"])


def _spellings(fact: Fact) -> list[str]:
    """Return how a fact may start in a text. A number was rounded, so 1234.5 may be `1,234.50` or `1234.497`."""
    if isinstance(fact, str) or not fact < _LARGEST_SPELLED:
        return [str(fact)]
    spellings = [format_fact(fact), f"{fact:,.2f}".rstrip("0").rstrip(".")]
    if fact % 1:
        spellings.append(f"{fact - 0.01:.2f}")
    return list(dict.fromkeys(spellings))
