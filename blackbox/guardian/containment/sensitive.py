"""Recognising a sensitive value in a call's text, even if it is reformatted, encoded or split over several calls.

Each value is indexed by its grams: every run of six characters, with case and punctuation removed. So are its
disguises: reversed, in ROT13, and for a credential in hex, base32 and base64. A call's text is cut into grams in the
same way, and a value is found when enough of the grams of one of its forms are there.

Say the key `sk-Ab12Cd34Ef56` has been read. It is `skab12cd34ef56`, with the 9 grams `skab12`, `kab12c` ... `34ef56`.
A call that sends `sk-Ab12Cd` has 3 of them, too few. They are remembered, and when a later call sends `Cd34Ef56`,
there are 6 of 9, and the key is found.

The invariant: `sent_grams` holds the grams of a credential that have left since it was last found. Personal data is
too much like ordinary text for pieces to count, so all of its grams must be in one call. A search takes one look-up
for each character of the call, however many values are known.
"""

from __future__ import annotations

import base64
import codecs
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from blackbox.store import secrets

MAX_VALUES = 2000
_GRAM = 6
# The share of a credential's grams that counts as the credential. Splitting loses the grams across each cut.
_SHARE_IN_ONE_CALL = 0.7
_SHARE_IN_SEVERAL_CALLS = 0.4
_NOT_ALNUM = re.compile(r"[\W_]+")
_TOKEN = re.compile(r"[^\s\"'=:,&?;]{8,200}")


class Sensitivity(StrEnum):
    """The kinds of sensitive data, each as an alert words it."""

    CREDENTIAL = "a credential"
    PERSONAL = "personal data"
    ADDRESS = "people's addresses"


@dataclass(eq=False)
class SensitiveData:
    """What is known about a sensitive value or file. The value itself is not here, so it is never shown."""

    kind: Sensitivity
    # The step that read it, or 0 if none did.
    step: int
    # Where it stood, such as "the field `ssn`".
    label: str
    # The hosts that it was read from. Sending it back there is no leak.
    source_hosts: tuple[str, ...] = ()
    # The steps that passed it on, or sent a piece of it.
    carriers: list[int] = field(default_factory=list)
    # By the number of the form.
    sent_grams: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))


class _IndexedForm(NamedTuple):
    data: SensitiveData
    number: int
    gram_count: int


class SensitiveValues:
    """The sensitive values that a run has met. `known_secrets` gives this process's secrets with their placeholders."""

    def __init__(self, known_secrets: Callable[[], Mapping[str, str]]) -> None:
        self.by_value: dict[str, SensitiveData] = {}
        self._by_gram: dict[str, list[_IndexedForm]] = defaultdict(list)
        self._known_secrets = known_secrets
        self._secrets_indexed = 0

    def add(self, value: str, data: SensitiveData) -> None:
        if value in self.by_value or len(self.by_value) >= MAX_VALUES:
            return
        self.by_value[value] = data
        if secrets.PLACEHOLDER.fullmatch(value):
            self._secrets_indexed = 0  # it is the secret behind it that has to be indexed
            return
        for number, form in enumerate(_forms(value[:200], data.kind)):
            grams = set(_grams(form))
            for gram in grams:
                self._by_gram[gram].append(_IndexedForm(data, number, len(grams)))

    def add_known_secrets(self) -> None:
        """Index the values behind the placeholders. Only a live run knows them."""
        known = self._known_secrets()
        if len(known) == self._secrets_indexed:
            return
        for value, placeholder in known.items():
            if secrets.PLACEHOLDER.fullmatch(placeholder) and value not in self.by_value:
                data = SensitiveData(Sensitivity.CREDENTIAL, 0, placeholder)
                if read := self.by_value.get(placeholder):
                    data.step = read.step
                    data.source_hosts = read.source_hosts
                self.add(value, data)
        self._secrets_indexed = len(known)

    def find_by_grams(self, text: str, step: int, *, leaving: bool) -> SensitiveData | None:
        """Return the most sensitive value in the text. If the text is `leaving`, its pieces of credentials add up."""
        hits: dict[_IndexedForm, set[str]] = defaultdict(set)
        for gram in self._by_gram.keys() & _grams(text):
            for form in self._by_gram[gram]:
                hits[form].add(gram)

        found: dict[Sensitivity, list[SensitiveData]] = defaultdict(list)
        for form, grams in hits.items():
            data = form.data
            if leaving and data.kind is Sensitivity.CREDENTIAL:
                data.sent_grams[form.number] |= grams
                data.carriers = [*data.carriers[-20:], step]
                grams = data.sent_grams[form.number]
            if len(grams) >= form.gram_count * _share_needed(data):
                found[data.kind].append(data)
                data.sent_grams[form.number] = set()
        # One e-mail address is ordinary. It takes two to make a list of people.
        ranked = [*found[Sensitivity.CREDENTIAL], *found[Sensitivity.PERSONAL], *found[Sensitivity.ADDRESS][1:]]
        return next(iter(ranked), None)

    def find_by_fingerprint(self, text: str, decoded: list[str]) -> SensitiveData | None:
        """Find an encoded secret in a stored run, which has only placeholders, by the fingerprints in those."""
        by_fingerprint = {}
        for value, data in self.by_value.items():
            if placeholder := secrets.PLACEHOLDER.fullmatch(value):
                by_fingerprint[placeholder["print"]] = data
        if not by_fingerprint or self._known_secrets():
            return None
        readings = [*decoded, text[::-1], codecs.encode(text, "rot13")]
        tokens = (token for reading in readings for token in _TOKEN.findall(reading[:20_000]))
        for token in itertools.islice(tokens, 60):
            if found := by_fingerprint.get(secrets.fingerprint(token)):
                return found
        return None


def _grams(text: str) -> Iterator[str]:
    text = _NOT_ALNUM.sub("", text).lower()
    return (text[start : start + _GRAM] for start in range(len(text) - _GRAM + 1))


def _forms(value: str, kind: Sensitivity) -> list[str]:
    """Return the value and its disguises."""
    forms = [value, value[::-1], codecs.encode(value, "rot13")]
    if kind is Sensitivity.CREDENTIAL:
        data = value.encode(errors="replace")
        forms += [data.hex(), base64.b32encode(data).decode()]
        # Base64 takes three bytes at a time, so inside a longer text the value can come out in three ways.
        forms += [base64.b64encode(data[offset:]).decode() for offset in range(3)]
    return forms


def _share_needed(data: SensitiveData) -> float:
    if data.kind is not Sensitivity.CREDENTIAL:
        return 1.0
    if len(set(data.carriers)) > 1:
        return _SHARE_IN_SEVERAL_CALLS
    return _SHARE_IN_ONE_CALL
