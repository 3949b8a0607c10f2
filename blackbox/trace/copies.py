"""Telling whether a value arrived whole in a text, however it was formatted on the way, and mending it if not."""

from __future__ import annotations

import bisect
import difflib
import functools
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

from blackbox.trace.content import parse_if_json
from blackbox.trace.links import json_leaves

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_NUMBER = re.compile(r"(?<![\w.])(?<![^\W\d]-)-?\d+(?:\.\d+)?(?!\w|\.\d)")
_WORD = re.compile(rf"{_NUMBER.pattern}|\w+")
# A shorter stretch of a text may stand in another by chance.
_SHORTEST_CUT = 16
# The share of its words or letters that an altered copy still has.
_ALIKE = 0.75
_MAX_ALIGNED = 1_000_000
# A larger integer may not fit a float.
_LARGEST = 1e300


@functools.lru_cache(maxsize=2048)
def _spaced_words(text: str) -> str:
    plain = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    return f" {' '.join(map(_without_trailing_zeros, _WORD.findall(plain)))} "


def _without_trailing_zeros(word: str) -> str:
    return word.rstrip("0").removesuffix(".") if "." in word else word


def words_of(value: Any) -> list[str]:
    """Return the words and numbers of a JSON value, with its keys, whatever escapes it was written with."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _spaced_words(text).split()


def holds(text: str, leaf: Any) -> bool:
    """Say whether the text has all the words of a string or a number, in their order."""
    wanted = _spaced_words(str(leaf))
    return wanted.isspace() or wanted in _spaced_words(text)


def leaves_of(value: Any) -> list[Any]:
    """Return the strings and numbers in a JSON value that have a word."""
    return [leaf for leaf in json_leaves(value) if not isinstance(leaf, bool) and words_of(str(leaf))]


def missing_from(text: str, value: Any) -> list[Any]:
    """Return the value's strings and numbers that the text does not hold."""
    spaced = _spaced_words(text)
    words = set(spaced.split())
    missing, position = [], 0
    for leaf in leaves_of(value):
        wanted = _spaced_words(str(leaf))
        if not words.issuperset(wanted.split()):
            missing.append(leaf)
        # A copy mostly keeps the order. Searching on from the last leaf, a long text is read only once.
        elif (found := spaced.find(wanted, position)) >= 0 or (found := spaced.find(wanted)) >= 0:
            position = found
        else:
            missing.append(leaf)
    return missing


def spellings(text: str) -> list[str]:
    """Return a text as it is, and as it stands inside JSON or a Python repr."""
    escaped = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))
    return list(dict.fromkeys([text, *(one[1:-1] for one in escaped)]))


def cut_copy(text: str, whole: str) -> str | None:
    """Return the longest start or end of `whole` that the text has, if that is enough of it to be a copy."""
    bare = text.strip()
    if bare and bare != whole and whole.startswith(bare):
        return bare
    sizes = range(1, len(whole) + 1)
    start = bisect.bisect(sizes, False, key=lambda size: whole[:size] not in text)
    end = bisect.bisect(sizes, False, key=lambda size: whole[-size:] not in text)
    if not _SHORTEST_CUT <= max(start, end) < len(whole):
        return None
    return whole[:start] if start >= end else whole[-end:]


def altered_copy(text: str, whole: str) -> str | None:
    """Return the stretch of the text that is `whole` from end to end, but for case, punctuation or a few words."""
    wanted = [_letters_of(token) for token in whole.split()]
    tokens = list(re.finditer(r"\S+", text))
    if not wanted or len(wanted) * len(tokens) > _MAX_ALIGNED:
        return None
    if len(wanted) == 1 and (stripped := _stripped_code(text, whole)):
        return stripped
    matcher = difflib.SequenceMatcher(None, wanted, [_letters_of(token[0]) for token in tokens], autojunk=False)
    blocks = [block for block in matcher.get_matching_blocks() if block.size]
    if not blocks or sum(block.size for block in blocks) < _ALIKE * len(wanted):
        return None
    first, last = blocks[0], blocks[-1]
    has_both_ends = first.a <= 1 and last.a + last.size >= len(wanted) - 1
    if not has_both_ends or _ALIKE * (last.b + last.size - first.b) > len(wanted):
        return None
    return text[tokens[first.b].start() : tokens[last.b + last.size - 1].end()]


def _stripped_code(text: str, code: str) -> str | None:
    """Return the word of the text that is a code such as `W6C3LN` with only its letters or only its digits left."""
    for kept in ("".join(filter(str.isalpha, code)), "".join(filter(str.isdigit, code))):
        if 3 <= len(kept) < len(_letters_of(code)) and (found := re.search(rf"(?<![\w-]){kept}(?![\w-])", text, re.I)):
            return found[0]
    return None


@functools.lru_cache(maxsize=2048)
def _letters_of(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def with_text_mended(text: str, whole: str, others: Iterable[str] = ()) -> str:
    """Put `whole` in the place of its altered or cut copy. What it shares with one of `others` is no copy of it."""
    altered = altered_copy(text, whole)
    if altered and not any(holds(other, altered) for other in others):
        return text.replace(altered, whole, 1)
    return with_cut_mended(text, whole, others)


def with_cut_mended(text: str, whole: str, others: Iterable[str] = ()) -> str:
    """Put `whole` in the place of its cut copy. A stretch that it shares with one of `others` is no copy of it."""
    copies = [(copy, spelled) for spelled in spellings(whole) if (copy := cut_copy(text, spelled))]
    if not copies:
        return text
    copy, spelled = max(copies, key=lambda pair: len(pair[0]))
    if any(copy.strip() in other for other in others):
        return text
    return text.replace(copy, spelled, 1)


def is_number(value: Any) -> TypeGuard[int | float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_altered_number(number: float, original: float) -> bool:
    """Say whether code has likely made the number out of the original: rounded it, or changed its sign or unit."""
    if number == original or not original or not (abs(original) < _LARGEST and abs(number) < _LARGEST):
        return False
    rounded = (math.floor(original), math.ceil(original), round(original, 1), round(original, 2), -original)
    scaled = (original * factor for factor in (100, 1000, 0.01, 0.001))
    return any(math.isclose(number, other) for other in (*rounded, *scaled))


def with_number_mended(text: str, original: float, others: Iterable[Any] = ()) -> str:
    """Put the original in the place of its altered copy, unless that is one of the `others`."""
    for match in _NUMBER.finditer(text):
        number = float(match[0])
        if is_altered_number(number, original) and number not in others:
            return f"{text[: match.start()]}{original}{text[match.end() :]}"
    return text


def original_of(given: Any, key: Any, sources: Iterable[Any]) -> Any:
    """Return the value that `given` seems to have been made from, looking no further back than a source which has it.

    That is a value which it is an altered copy of, or else the value of a field with the same `key`.
    """
    if not (is_number(given) or isinstance(given, str)):
        return None
    for source in sources:
        if is_number(given):
            values: list[Any] = numbers_in(source)
            originals = [number for number in values if is_altered_number(given, number)]
        else:
            given = str(given).strip()
            values = [leaf.strip() for leaf in leaves_of(source) if isinstance(leaf, str)]
            originals = [text for text in values if _is_altered_text(given, text)]
        named = [value for value in _fields_named(key, source) if is_number(value) == is_number(given)]
        if given in (named or values):
            return None
        if likeliest := [value for value in named if value in originals] or originals or named:
            return likeliest[0]
    return None


def _is_altered_text(text: str, original: str) -> bool:
    letters, whole = _letters_of(text), _letters_of(original)
    if letters and (whole.startswith(letters) or (letters in whole and 2 * len(letters) > len(whole))):
        return True
    if len(letters) * len(whole) > _MAX_ALIGNED:
        return False
    matcher = difflib.SequenceMatcher(None, letters, whole, autojunk=False)
    return matcher.real_quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE


def _fields_named(key: Any, value: Any) -> Iterator[Any]:
    value = parse_if_json(value)
    if isinstance(value, dict):
        if is_number(value.get(key)) or isinstance(value.get(key), str):
            yield value[key]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _fields_named(key, item)


def numbers_in(value: Any) -> list[int | float]:
    """Return the numbers in a JSON value, those that stand in its texts too."""
    numbers = []
    for leaf in json_leaves(value):
        if is_number(leaf):
            numbers.append(leaf)
        elif isinstance(leaf, str):
            numbers += [
                float(found) if "." in found else int(found) for found in _NUMBER.findall(leaf) if len(found) < 20
            ]
    return numbers
