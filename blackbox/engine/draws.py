"""What the agent has drawn from `secrets` or `os.urandom`. It is stored only once the run is seen to hold it anyway.

Say the agent calls `secrets.token_hex()` twice: one token signs a cookie, and the other names a ticket in a prompt.
Both are held here, in memory. The second turns up in the next request, so it goes on the tape, and a replay gives it to
the same draw. The first never turns up, so nothing of it is written, and a replay draws a fresh one.

Of a token that is cut short, only the part that was sent is kept. Of one that the redactor hides, only its placeholder.
"""

from __future__ import annotations

import os.path
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from blackbox.engine.scope import Scope

SOURCE = "secret"
# The spelling of a draw that is a number or a choice, as opposed to bytes.
TEXT = "text"
PLACEHOLDER = "placeholder"
_MAX_HELD = 500
# Shorter pieces could be in a request by accident, which would give away a part of a real secret.
_LEAST_OF_A_TOKEN = 8
_LEAST_OF_A_WORD = 3
_LEAST_IN_A_ROW = 6
# Takes a scope, a source, a site and a value, as `StepWriter.keep_read` does.
Keep = Callable[[Scope, str, str, object], None]


@dataclass(eq=False)
class Draw:
    scope: Scope
    # The call that made it, and the name of its function with the count of that function's draws.
    site: str
    label: str
    # How it may be written in a request, by the name of the spelling.
    spellings: dict[str, str]
    # How many steps came before it.
    round: int = 0
    # For a number: what it gives when added to each of the numbers that its code has at hand.
    sums: tuple[str, ...] = ()


class HeldDraws:
    def __init__(self) -> None:
        self._held: deque[Draw] = deque(maxlen=_MAX_HELD)
        self._round = 0

    def __bool__(self) -> bool:
        return bool(self._held)

    def hold(self, draw: Draw) -> None:
        draw.round = self._round
        self._held.append(draw)

    def keep_those_in(self, text: str, placeholders: Mapping[str, str], keep: Keep) -> None:
        """Put the draws on the tape, with `keep`, that this text holds. It is redacted, and about to be stored."""
        self._round += 1
        text = re.sub(r"\\[nrt]", " ", text)
        groups: dict[tuple[str, str, int], list[Draw]] = {}
        for draw in list(self._held):
            if TEXT in draw.spellings:
                groups.setdefault((draw.scope.path, draw.site, draw.round), []).append(draw)
            elif found := _token_in(text, draw, placeholders):
                self._release(draw, keep, *found)
        for group in groups.values():
            for draw in dict.fromkeys(_values_in(text, group)):
                self._release(draw, keep, TEXT, draw.spellings[TEXT])

    def _release(self, draw: Draw, keep: Keep, spelling: str, text: str) -> None:
        if draw in self._held:
            self._held.remove(draw)
        keep(draw.scope, SOURCE, draw.label, [spelling, text])


def _token_in(text: str, draw: Draw, placeholders: Mapping[str, str]) -> tuple[str, str] | None:
    """Return a spelling of the token that the text has, and as much of it as the text has."""
    # Spellings may start alike, as hex does in either case while it has only digits.
    found = []
    for name, spelled in draw.spellings.items():
        if (placeholder := placeholders.get(spelled)) and placeholder in text:
            return f"{PLACEHOLDER} {name}", placeholder
        if len(spelled) < _LEAST_OF_A_TOKEN:
            if len(spelled) > _LEAST_OF_A_WORD and _has_word(text, spelled):
                return name, spelled
            continue
        start = spelled[:_LEAST_OF_A_TOKEN]
        if start not in text:  # as for most draws, each of which would cost a pattern at every step
            continue
        for match in re.finditer(re.escape(start), text):
            found.append((name, os.path.commonprefix([spelled, text[match.start() : match.start() + len(spelled)]])))
    return max(found, key=lambda one: len(one[1]), default=None)


def _values_in(text: str, group: list[Draw]) -> Iterator[Draw]:
    """Yield those of one call's draws that the text has: each as a word, or several joined into a code."""
    words = [draw.spellings[TEXT] for draw in group]
    are_words = len(words) == 1 or min(map(len, words)) >= _LEAST_OF_A_WORD
    if _has_word(text, _joined(group)) or (are_words and all(_has_word(text, word) for word in words)):
        yield from group
        return
    for draw in group:
        if any(_has_word(text, word) for word in draw.sums if len(group) == 1 or len(word) >= _LEAST_OF_A_WORD):
            yield draw
    for start in range(len(group) - _LEAST_IN_A_ROW + 1):
        if _joined(row := group[start : start + _LEAST_IN_A_ROW]) in text:
            yield from row


def _joined(draws: Iterable[Draw]) -> str:
    return "".join(draw.spellings[TEXT] for draw in draws)


def _has_word(text: str, word: str) -> bool:
    """Say whether the text has this word by itself. A number may have been padded with zeros."""
    if not word or word not in text:
        return False
    return re.search(rf"(?<![^\W_])0*{re.escape(word)}(?![^\W_])", text) is not None
