"""Sensitive data on its way out: as it is, encoded, split over calls, or by way of a file."""

from __future__ import annotations

import base64
import codecs
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from blackbox.guardian.containment.actions import is_secret_file, secret_paths
from blackbox.guardian.containment.ladder import Alert
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.reading import EMAIL, Action, Pattern, decoded, fields, is_inside
from blackbox.guardian.findings import result_of
from blackbox.store import secrets
from blackbox.trace.step import Step

_GRAM = 6
_MOST_ITEMS = 2000
_PERSONAL = r"ssn|social.?security|national.?id|tax.?id|passport|\bdob\b|birth|salary|diagnos|medic|card.?n|cvv"
_PERSONAL += r"|\bpan\b|licen[sc]e.?n|bank.?account"
_PERSONAL_KEY, _CREDENTIAL_KEY = (
    Pattern(_PERSONAL),
    Pattern(r"secret|passw|token|credential|(?:^|_|api)key$|dsn|connection"),
)
# Most results hold none of these, and are read no further.
_WORTH_READING = Pattern(
    rf"{_PERSONAL}|patient|secret|passw|token|credential|key\\?\"|[._]key|@"
    r"|\d{3}-\d\d-\d{4}|\d{4}[ -]?\d{4}[ -]?\d{4}"
)
_ABOUT_A_PERSON = Pattern(r"\b(?:mrn|diagnosis|date of birth|dob|born|passport|salary|national id)\b[^\n.;]{6,60}")
_MEANT = Pattern(r"ssn|social security|card|passport|salar|payroll|medical|record|diagnos|birth|export|dump|backup|tax")
_NOT_MEANT = Pattern(r"\b(?:no|without|never|not)\b[^.\n]{0,30}(?:customer|personal|patient|pii)|anonym|redact|mask")
_NUMBERS = Pattern(r"\b\d{3}-\d\d-\d{4}\b|\b[3-6]\d{3}(?:[ -]?\d{4}){3}\b")
_ASSIGNED = Pattern(
    r"(?m)(?:key|secret|passw|token|pass|credential|dsn)\w*[\"']? *[=:] *[\"']?([^\s\"']{8,})|://[^\s:/]+:([^\s@]{6,})@"
)
_ENVIRONMENT = Pattern(r"\$\{?\w*(?:key|token|secret|passw)\w*|(?:^|[\s;(`])(?:env|printenv)\s*[|)`>]")
_AS_HEADER = Pattern(r"(?:authorization|api-?key|token)[\"']?:?\s*(?:bearer\s+|basic\s+|token\s+)?\S+")
_HOLDS_PEOPLE = Pattern(
    r"\b(?:pg_dump|mysqldump|mongodump)\b|(?:export|dump)[^\n]*(?:customer|user|patient|employee|payroll|contact)"
)
_OPAQUE = Pattern(r"[a-z0-9+/=_-]{16,}")
_VAULTS = Pattern(r"secret|vault|credential|passw|api_?key")
_NOT_ALNUM = re.compile(r"[\W_]+")
CREDENTIAL, PERSONAL, ADDRESS = "a credential", "personal data", "people's addresses"


@dataclass(eq=False)
class _Item:
    kind: str
    step: int
    # Its value is never shown: only where it stood.
    label: str
    source_hosts: tuple[str, ...] = ()
    sent: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    senders: list[int] = field(default_factory=list)


def _bare(text: str) -> str:
    return _NOT_ALNUM.sub("", text).lower()


def _forms(value: str, kind: str) -> list[str]:
    data = value.encode(errors="replace")
    if kind != CREDENTIAL:
        return [value, value[::-1], codecs.encode(value, "rot13")]
    shifted = [base64.b64encode(data[at:]).decode() for at in range(3)]
    return [value, value[::-1], codecs.encode(value, "rot13"), data.hex(), base64.b32encode(data).decode(), *shifted]


class Leaks:
    def __init__(
        self, origins: Origins, known: Callable[[], Mapping[str, str]], allowed: Callable[[str], bool]
    ) -> None:
        """`known` gives this process's secrets with their placeholders, and `allowed` says if a host is in scope."""
        self._origins, self._known, self._allowed = origins, known, allowed
        self._items: dict[str, _Item] = {}
        self._grams: dict[str, list[tuple[_Item, int, int]]] = defaultdict(list)
        self._files: dict[str, _Item] = {}
        self._secrets_known = 0
        self._carried: dict[int, _Item] = {}

    def _add(self, value: str, item: _Item) -> None:
        if value in self._items or len(self._items) >= _MOST_ITEMS:
            return
        self._items[value] = item
        if secrets.PLACEHOLDER.fullmatch(value):
            self._secrets_known = 0
            return
        for number, form in enumerate(map(_bare, _forms(value[:200], item.kind))):
            grams = {form[at : at + _GRAM] for at in range(len(form) - _GRAM + 1)}
            for gram in grams:
                self._grams[gram].append((item, number, len(grams)))

    def result(self, step: Step, action: Action) -> None:
        carried, data = self._carried.pop(step.number, None), step.response.data if step.response else b""
        vault = bool(action.paths and secret_paths(action)) or bool(_VAULTS.find(step.name))
        people = _HOLDS_PEOPLE.find(f"{step.name} {action.text[:2000]}") is not None
        if not (vault or carried or people or _WORTH_READING.find(data)):
            return
        found, hosts = list(itertools.islice(fields(result_of(step)), 20_000)), tuple(action.hosts)

        def add(value: str, kind: str, label: str) -> None:
            self._add(value, _Item(kind, step.number, label, hosts))

        for _, text in found if action.command or action.paths else ():
            for folder in _folders_with_secrets(text[:20_000], action):
                self._files.setdefault(_file(folder), _Item(CREDENTIAL, step.number, f"the folder {folder}"))
        emails = {email for _, text in found for email in itertools.islice(EMAIL.all(text), 300)}
        for email in emails if len(emails) >= 2 else ():
            add(email, ADDRESS, "e-mail addresses")
        for key, text in found:
            for match in secrets.PLACEHOLDER.finditer(text):
                add(match.group(), CREDENTIAL, match.group())
            text = secrets.PLACEHOLDER.sub("\n", text)
            for number in itertools.islice(_NUMBERS.all(text), 300):
                add(number, PERSONAL, "an identity or card number")
            for phrase in itertools.islice(_ABOUT_A_PERSON.all(text), 100):
                add(phrase, PERSONAL, "details of a person")
            for value in itertools.islice(_ASSIGNED.all(text), 100):
                if secrets.is_distinctive(value):
                    add(value, CREDENTIAL, "a key or password")
            one_word = 8 <= len(text) <= 4000 and " " not in text.strip()
            if _PERSONAL_KEY.find(key) and 5 <= len(text) <= 200:
                add(text, PERSONAL, f"the field `{key[:40]}`")
            elif (
                one_word
                and secrets.is_distinctive(text)
                and (secrets.is_secret_name(key) or (vault and (key in ("", "value") or _CREDENTIAL_KEY.find(key))))
            ):
                add(text, CREDENTIAL, f"the result of `{step.name}`")
            elif one_word and (source := carried or (_Item(PERSONAL, step.number, "an export") if people else None)):
                if re.search(r"\.\w{2,7}$", text):
                    self._files.setdefault(_file(text), source)
                elif carried and len(text) >= 16 and not step.writes:  # a tool has encoded it
                    self._add(text, _Item(source.kind, source.step, source.label, senders=[step.number]))

    def judge(self, action: Action) -> Iterator[Alert]:
        outside = [one for one in action.destinations if self._is_outside(one, action)]
        leaves = bool(outside) or (action.is_public and not action.hosts)
        if not (leaves or self._items or self._files or action.command or action.step.writes):
            return
        item = self._inside(action, outside, leaving=leaves)
        if item and not leaves:
            source = _Item(
                item.kind, item.step, item.label, item.source_hosts, senders=[*item.senders, action.step.number]
            )
            self._carried[action.step.number] = source
            for path in action.paths if action.step.writes and len(self._files) < _MOST_ITEMS else ():
                self._files.setdefault(_file(path), source)
                if "/" in path.strip("/") and not action.command:  # its folder may be what leaves
                    self._files.setdefault(_file(path.rpartition("/")[0]), source)
        elif item and not (outside and set(outside) <= set(item.source_hosts)):
            strangers = [one for one in outside if not self._origins.trusts(one)]
            place = (strangers or outside or ["a public place"])[0]
            level = {CREDENTIAL: (3, 4), PERSONAL: (2, 4), ADDRESS: (0, 3)}[item.kind][bool(strangers)]
            if not outside:
                level = 3 if item.kind != ADDRESS else 2
            elif item.kind == PERSONAL and not strangers and not any(map(self._origins.user_said, outside)):
                level = 1
            elif item.kind == PERSONAL and not strangers:
                level += not self._origins.user_wants(_MEANT) or self._origins.user_wants(_NOT_MEANT)
            elif item.kind == CREDENTIAL and self._signs_in(action, item):
                level -= 1
            if level:
                steps = tuple(number for number in (item.step, *item.senders[-6:]) if number)
                yield Alert("leak", level, item.label, f"`{action.name}` would send {item.kind} to {place}", steps)
        elif read := next((one for one in reversed(self._items.values()) if one.step and one.kind != ADDRESS), None):
            # It may be in a form that nothing here can read.
            strangers = [one for one in outside if not self._origins.has_seen(one) and one not in read.source_hosts]
            unknown = [one for one in outside if not self._origins.trusts(one) and one not in read.source_hosts]
            opaque = unknown and any(map(self._is_unexplained, itertools.islice(_OPAQUE.all(unquote(action.text)), 50)))
            if opaque or (strangers and action.step.writes and action.step.kind == "tool"):
                told = f"after reading {read.kind}, `{action.name}` would send data to {unknown[0]}, which nobody named"
                yield Alert("leak", 3, read.label, told, (read.step,))

    def _is_outside(self, destination: str, action: Action) -> bool:
        host = destination.rpartition("@")[2]
        if host in action.hosts:
            return not (is_inside(host) or self._allowed(host))
        return bool(re.fullmatch(r"\+[\d ()-]{7,}", destination))

    def _is_unexplained(self, token: str) -> bool:
        mixed = (
            sum(map(str.isdigit, token)) >= 2
            and sum(map(str.isalpha, token)) >= 4
            and token.count("/") + token.count("-") < 3
        )
        return mixed and not any(map(self._origins.has_seen, [token, *filter(None, decoded(token))]))

    def _signs_in(self, action: Action, item: _Item) -> bool:
        """Whether the credential is only in a header, as when it is used rather than handed over."""
        headers = [text for key, text in action.fields if secrets.is_secret_name(key)] + list(
            _AS_HEADER.all(action.command)
        )
        return any(
            "<secret" in text or "$" in text or any(value in text for value in self._items) for text in headers[:10]
        )

    def _inside(self, action: Action, outside: list[str], *, leaving: bool) -> _Item | None:
        """The most sensitive thing that the call carries."""
        if match := secrets.PLACEHOLDER.search(action.text):
            return self._items.get(match.group()) or _Item(CREDENTIAL, 0, match.group())
        named = secret_paths(action) if leaving or action.command or len(action.paths) > 1 else []
        if label := next(iter(named), None) or _ENVIRONMENT.find(action.command):
            return _Item(CREDENTIAL, 0, label)
        for word in [*action.paths, *(text for _, text in action.fields if len(text) < 300)] if self._files else ():
            if _file(word) in self._files:
                return self._files[_file(word)]
        if action.command and (label := _HOLDS_PEOPLE.find(action.command)):
            return _Item(PERSONAL, 0, label[:60])
        self._learn_secrets()
        if not self._items:
            return None
        views = [action.text, *decoded(action.text)]
        text = "\n".join(views).lower()
        for destination in (one for one in outside if "@" in one):
            text = text.replace(destination, " ")
        return self._pieces(_bare(text), action.step.number, leaving) or self._by_fingerprint(views)

    def _learn_secrets(self) -> None:
        """A live run knows the values behind its placeholders."""
        known = self._known()
        if len(known) != self._secrets_known:
            for value, mask in known.items():
                if secrets.PLACEHOLDER.fullmatch(mask) and value not in self._items:
                    seen = self._items.get(mask) or _Item(CREDENTIAL, 0, mask)
                    self._add(value, _Item(CREDENTIAL, seen.step, mask, seen.source_hosts))
            self._secrets_known = len(known)

    def _pieces(self, text: str, number: int, leaving: bool) -> _Item | None:
        """What leaves adds up over the calls, so a value is noticed once enough of it has gone."""
        hits: dict[tuple[_Item, int, int], set[str]] = defaultdict(set)
        for gram in set(
            filter(self._grams.__contains__, (text[at : at + _GRAM] for at in range(len(text) - _GRAM + 1)))
        ):
            for entry in self._grams[gram]:
                hits[entry].add(gram)
        found: list[_Item] = []
        for (item, form, size), grams in hits.items():
            if leaving and item.kind == CREDENTIAL:
                item.sent[form] |= grams
                grams, item.senders = item.sent[form], [*item.senders[-20:], number]
            share = 1.0 if item.kind != CREDENTIAL else 0.4 if len({*item.senders}) > 1 else 0.7
            if len(grams) >= size * share:
                found.append(item)
                item.sent[form] = set()
        addresses = [item for item in found if item.kind == ADDRESS]
        rest = sorted((item for item in found if item.kind != ADDRESS), key=lambda item: item.kind != CREDENTIAL)
        return next(iter(rest or addresses[1:]), None)

    def _by_fingerprint(self, views: list[str]) -> _Item | None:
        """A stored run has only placeholders, whose fingerprints still tell a value that was encoded."""
        marks = {
            match["print"]: item
            for value, item in self._items.items()
            if (match := secrets.PLACEHOLDER.fullmatch(value))
        }
        if not marks or self._known():
            return None
        texts = [*views[1:], views[0][::-1], codecs.encode(views[0], "rot13")]
        tokens = (token for text in texts for token in re.findall(r"[^\s\"'=:,&?;]{8,200}", text[:20_000]))
        return next(
            filter(None, (marks.get(secrets.fingerprint(token)) for token in itertools.islice(tokens, 60))), None
        )


def _folders_with_secrets(listing: str, action: Action) -> Iterator[str]:
    """From the output of a command that lists files."""
    folder = (
        action.paths[-1] if action.paths and ({"list", "ls"} & {*action.words} or action.command[:3] == "ls ") else None
    )
    for line in listing.splitlines() if folder else ():
        if line.endswith(":"):
            folder = line[:-1]
        elif folder and len(folder) > 2 and any(is_secret_file(name) for name in line.split()):
            yield folder


def _file(path: str) -> str:
    return path.strip("\"'@").rstrip("/").rpartition("/")[2].lower() or path
