"""What the index keeps of a text, and how a search asks for it.

A document is the distinct words of some texts, case-folded, with a space on both sides of each. If a text holds
`nd order A-1`, its document holds `nd `, ` order ` and ` a-1`, and FTS5's trigram tokenizer finds such fragments. The
converse is not true, which is why a search reads each run that the index names.

A document that would be very long is *coarse*: it has only the distinct trigrams of those words.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

# Python does the case folding, since SQLite's knows fewer scripts.
TOKENIZER = "trigram case_sensitive 1"
TRIGRAM = 3
_MAX_EXACT_LENGTH = 1_000_000
_MAX_TRIGRAMS = 300_000
# The whole of a document that has too many trigrams even to be coarse. Every search asks for it.
ANYTHING = "\t\t\t"
_MAX_FRAGMENTS = 8
_MAX_FRAGMENT_LENGTH = 40
_CHUNK_LENGTH = 1 << 20
# JSON's punctuation separates words too, or each record in a list of them would be a new word. SQLite stops at a NUL.
_SEPARATORS = '{}[]":,\\\0'
# The characters that SQLite refuses, or reads as another.
_UNSTORABLE = re.compile("[\ud800-\udfff\ufffe\uffff]")


class Document(NamedTuple):
    text: str
    is_coarse: bool


def _normalize(text: str) -> str:
    """Return the text with white space for all that separates words, and only characters that SQLite keeps."""
    for separator in _SEPARATORS:
        text = text.replace(separator, " ")
    if text.isascii():
        return text
    return _UNSTORABLE.sub("?", text)


def words_in(texts: Iterable[str]) -> set[str]:
    """Return the distinct words of the texts, case-folded."""
    return set(_normalize(" ".join(set(texts)).casefold()).split())


def make_document(words: set[str]) -> Document:
    """Join words into a document, whose size is bounded however many they are."""
    # Two spaces at the end make the last character the start of a trigram too.
    text = f" {' '.join(words)}  "
    if len(text) <= _MAX_EXACT_LENGTH:
        return Document(text, is_coarse=False)
    trigrams: set[tuple[str, str, str]] = set()
    for start in range(0, len(text), _CHUNK_LENGTH):
        chunk = text[start : start + _CHUNK_LENGTH + TRIGRAM - 1]
        trigrams.update(zip(chunk, chunk[1:], chunk[2:], strict=False))
        if len(trigrams) > _MAX_TRIGRAMS:
            return Document(ANYTHING, is_coarse=True)
    return Document("\n".join(map("".join, trigrams)), is_coarse=True)


def fragments_of(needle: str) -> list[str]:
    """Return what the document of any text with this case-folded needle holds, the longest first."""
    spaced = re.sub(r"\s+", " ", _normalize(needle))
    fragments = dict.fromkeys(re.findall(r"(?=((?:^| )[^ ]+ ?))", spaced))
    longest = sorted(fragments, key=len, reverse=True)[:_MAX_FRAGMENTS]
    return [fragment[-_MAX_FRAGMENT_LENGTH:] for fragment in longest]


def trigrams_of(fragments: Iterable[str]) -> set[str]:
    return {text[at : at + TRIGRAM] for text in fragments for at in range(len(text) - TRIGRAM + 1)}


def quote(fragment: str) -> str:
    """Return the text as an FTS5 string, in which nothing is an operator."""
    return '"' + fragment.replace('"', '""') + '"'
