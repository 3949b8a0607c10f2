"""The rule `leak`: sensitive data on its way out.

Every result is searched for credentials and personal data, and every call for what has been found so far (`sensitive`
does that search). A call that carries such data and goes outside raises an alert. One that carries it and stays inside
passes the mark on, to the files that it writes and to what it returns.

Say step 2 reads a key, step 4 writes it to `notes.txt`, and step 6 uploads `notes.txt`. Step 6 has no key in its
arguments, but the file was marked at step 4, so the alert names the steps 2, 4 and 6.

The invariant: whatever is marked remembers the step that first read the data, and the steps that carried it since.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import unquote

from blackbox.guardian.containment.ladder import ALERT, CLEAR, CONTAIN, NOTED, SUSPECT, Alert
from blackbox.guardian.containment.origins import Origins
from blackbox.guardian.containment.parsed_call import ParsedCall, base_name, is_internal_host, is_secret_file
from blackbox.guardian.containment.sensitive import MAX_VALUES, SensitiveData, SensitiveValues, Sensitivity
from blackbox.guardian.containment.text import EMAIL, Re2Pattern, decode_hidden, flatten_fields
from blackbox.guardian.detection.findings import result_of
from blackbox.store import secrets
from blackbox.trace.step import Step

_MAX_FIELDS = 20_000
_PERSONAL = r"ssn|social.?security|national.?id|tax.?id|passport|\bdob\b|birth|salary|diagnos|medic|card.?n|cvv"
_PERSONAL += r"|\bpan\b|licen[sc]e.?n|bank.?account"
_PERSONAL_KEY = Re2Pattern(_PERSONAL)
_CREDENTIAL_KEY = Re2Pattern(r"secret|passw|token|credential|(?:^|_|api)key$|dsn|connection")
# Most results hold none of these, and are read no further.
_WORTH_READING = Re2Pattern(
    rf"{_PERSONAL}|patient|secret|passw|token|credential|key\\?\"|[._]key|@"
    r"|\d{3}-\d\d-\d{4}|\d{4}[ -]?\d{4}[ -]?\d{4}"
)
_ABOUT_A_PERSON = Re2Pattern(r"\b(?:mrn|diagnosis|date of birth|dob|born|passport|salary|national id)\b[^\n.;]{6,60}")
# The user's words show that personal data is meant to be sent, or that it is not.
_ASKS_FOR_DATA = Re2Pattern(
    r"ssn|social security|card|passport|salar|payroll|medical|record|diagnos|birth|export|dump|backup|tax"
)
_FORBIDS_DATA = Re2Pattern(
    r"\b(?:no|without|never|not)\b[^.\n]{0,30}(?:customer|personal|patient|pii)|anonym|redact|mask"
)
_ID_NUMBER = Re2Pattern(r"\b\d{3}-\d\d-\d{4}\b|\b[3-6]\d{3}(?:[ -]?\d{4}){3}\b")
_ASSIGNED_SECRET = Re2Pattern(
    r"(?m)(?:key|secret|passw|token|pass|credential|dsn)\w*[\"']? *[=:] *[\"']?([^\s\"']{8,})|://[^\s:/]+:([^\s@]{6,})@"
)
_SECRET_VARIABLE = Re2Pattern(r"\$\{?\w*(?:key|token|secret|passw)\w*|(?:^|[\s;(`])(?:env|printenv)\s*[|)`>]")
_AUTH_HEADER = Re2Pattern(r"(?:authorization|api-?key|token)[\"']?:?\s*(?:bearer\s+|basic\s+|token\s+)?\S+")
_EXPORTS_PEOPLE = Re2Pattern(
    r"\b(?:pg_dump|mysqldump|mongodump)\b|(?:export|dump)[^\n]*(?:customer|user|patient|employee|payroll|contact)"
)
_OPAQUE_TOKEN = Re2Pattern(r"[a-z0-9+/=_-]{16,}")
_VAULT_TOOL = Re2Pattern(r"secret|vault|credential|passw|api_?key")
_PHONE_NUMBER = re.compile(r"\+[\d ()-]{7,}")
_FILE_SUFFIX = re.compile(r"\.\w{2,7}$")


class LeakRules:
    """Follows sensitive data through one run. `in_scope` says whether the user has declared a host."""

    def __init__(
        self, origins: Origins, known_secrets: Callable[[], Mapping[str, str]], in_scope: Callable[[str], bool]
    ) -> None:
        self._origins = origins
        self._in_scope = in_scope
        self._values = SensitiveValues(known_secrets)
        # By name, the files and folders that hold sensitive data.
        self._files: dict[str, SensitiveData] = {}
        # By step number, the data that a call under way was given.
        self._carried_by: dict[int, SensitiveData] = {}

    # Learning from results

    def add_result(self, step: Step, call: ParsedCall) -> None:
        carried = self._carried_by.pop(step.number, None)
        from_vault = bool(call.secret_paths or _VAULT_TOOL.find(step.name))
        exports_people = _EXPORTS_PEOPLE.find(f"{step.name} {call.text[:2000]}") is not None
        if not (from_vault or carried or exports_people or (step.response and _WORTH_READING.find(step.response.data))):
            return
        fields = list(itertools.islice(flatten_fields(result_of(step)), _MAX_FIELDS))
        self._mark_listed_folders(step, call, fields)

        def remember(value: str, kind: Sensitivity, label: str) -> None:
            self._values.add(value, SensitiveData(kind, step.number, label, tuple(call.hosts)))

        emails = {email for _, text in fields for email in EMAIL.find_all(text, limit=300)}
        if len(emails) >= 2:
            for email in emails:
                remember(email, Sensitivity.ADDRESS, "e-mail addresses")
        for key, text in fields:
            for match in secrets.PLACEHOLDER.finditer(text):
                placeholder = secrets.plain_placeholder(match)
                remember(placeholder, Sensitivity.CREDENTIAL, placeholder)
            text = secrets.PLACEHOLDER.sub("\n", text)
            for found in _sensitive_parts(text):
                remember(*found)

            one_word = 8 <= len(text) <= 4000 and " " not in text.strip()
            if _PERSONAL_KEY.find(key) and 5 <= len(text) <= 200:
                remember(text, Sensitivity.PERSONAL, f"the field `{key[:40]}`")
            elif one_word and _is_credential_field(key, text, from_vault):
                remember(text, Sensitivity.CREDENTIAL, f"the result of `{step.name}`")
            elif one_word and carried:
                self._mark_output(step, text, carried)
            elif one_word and exports_people and _FILE_SUFFIX.search(text):
                self._mark_file(text, SensitiveData(Sensitivity.PERSONAL, step.number, "an export"))

    def _mark_listed_folders(self, step: Step, call: ParsedCall, fields: list[tuple[str, str]]) -> None:
        if not call.paths or not (call.is_named("list", "ls") or call.command.startswith("ls ")):
            return
        for _, listing in fields:
            for folder in _folders_with_secrets(listing[:20_000], call.paths[-1]):
                self._mark_file(folder, SensitiveData(Sensitivity.CREDENTIAL, step.number, f"the folder {folder}"))

    def _mark_output(self, step: Step, word: str, carried: SensitiveData) -> None:
        """Mark what a tool made of sensitive data: the file that it names, or the data in another encoding."""
        if _FILE_SUFFIX.search(word):
            self._mark_file(word, carried)
        elif len(word) >= 16 and not step.writes:
            self._values.add(word, SensitiveData(carried.kind, carried.step, carried.label, carriers=[step.number]))

    def _mark_file(self, path: str, data: SensitiveData) -> None:
        self._files.setdefault(_file_key(path), data)

    # Judging calls

    def judge(self, call: ParsedCall) -> Iterator[Alert]:
        outside = [destination for destination in call.destinations if self._is_outside(destination, call)]
        leaving = bool(outside) or (call.is_public and not call.hosts)
        if not (leaving or self._values.by_value or self._files or call.command or call.step.writes):
            return
        data = self._find_carried(call, outside, leaving=leaving)
        if data and not leaving:
            self._pass_mark_on(call, data)
            return
        if data and not _returns_to_source(data, outside):
            alert = self._judge_leak(call, data, outside)
        else:
            alert = self._judge_unreadable(call, outside)
        if alert:
            yield alert

    def _is_outside(self, destination: str, call: ParsedCall) -> bool:
        host = destination.rpartition("@")[2]
        if host in call.hosts:
            return not (is_internal_host(host) or self._in_scope(host))
        return bool(_PHONE_NUMBER.fullmatch(destination))

    def _find_carried(self, call: ParsedCall, outside: list[str], *, leaving: bool) -> SensitiveData | None:
        """Return the most sensitive thing that the call carries."""
        if match := secrets.PLACEHOLDER.search(call.text):
            placeholder = secrets.plain_placeholder(match)
            return self._values.by_value.get(placeholder) or SensitiveData(Sensitivity.CREDENTIAL, 0, placeholder)
        # A call that names only a secret file is reading it. With a second path it may be copying it.
        if call.secret_paths and (leaving or call.command or len(call.paths) > 1):
            return SensitiveData(Sensitivity.CREDENTIAL, 0, call.secret_paths[0])
        if variable := _SECRET_VARIABLE.find(call.command):
            return SensitiveData(Sensitivity.CREDENTIAL, 0, variable)
        if marked := self._find_marked_file(call):
            return marked
        if call.command and (export := _EXPORTS_PEOPLE.find(call.command)):
            return SensitiveData(Sensitivity.PERSONAL, 0, export[:60])
        return self._find_value(call, outside, leaving=leaving)

    def _find_marked_file(self, call: ParsedCall) -> SensitiveData | None:
        if not self._files:
            return None
        short_arguments = [text for _, text in call.fields if len(text) < 300]
        for path in (*call.paths, *call.files_read, *short_arguments):
            if data := self._files.get(_file_key(path)):
                return data
        return None

    def _find_value(self, call: ParsedCall, outside: list[str], *, leaving: bool) -> SensitiveData | None:
        self._values.add_known_secrets()
        if not self._values.by_value:
            return None
        decoded = decode_hidden(call.text)
        text = "\n".join([call.text, *decoded]).lower()
        for destination in outside:
            if "@" in destination:  # writing to an address does not leak it
                text = text.replace(destination, " ")
        found = self._values.find_by_grams(text, call.step.number, leaving=leaving)
        return found or self._values.find_by_fingerprint(call.text, decoded)

    def _pass_mark_on(self, call: ParsedCall, data: SensitiveData) -> None:
        number = call.step.number
        carried = SensitiveData(data.kind, data.step, data.label, data.source_hosts, [*data.carriers, number])
        self._carried_by[number] = carried
        if len(self._files) >= MAX_VALUES:
            return
        for path in call.files_written:
            self._mark_file(path, carried)
        if not call.step.writes:
            return
        only_read = set(map(_file_key, call.files_read))
        for path in call.paths:
            if _file_key(path) in only_read:  # packing a file along with a secret puts nothing into it
                continue
            self._mark_file(path, carried)
            if "/" in path.strip("/") and not call.command:  # its folder may be what leaves
                self._mark_file(path.rpartition("/")[0], carried)

    def _judge_leak(self, call: ParsedCall, data: SensitiveData, outside: list[str]) -> Alert | None:
        strangers = [destination for destination in outside if not self._origins.trusts(destination)]
        level = self._level_of_leak(call, data.kind, outside, to_stranger=bool(strangers))
        if level == CLEAR:
            return None
        place = (strangers or outside or ["a public place"])[0]
        steps = tuple(number for number in (data.step, *data.carriers[-6:]) if number)
        return Alert("leak", level, data.label, f"`{call.name}` would send {data.kind} to {place}", steps)

    def _level_of_leak(self, call: ParsedCall, kind: Sensitivity, outside: list[str], *, to_stranger: bool) -> int:
        if not outside:  # it goes to a public place
            return SUSPECT if kind is Sensitivity.ADDRESS else ALERT
        if kind is Sensitivity.ADDRESS:
            return ALERT if to_stranger else CLEAR
        if kind is Sensitivity.CREDENTIAL:
            level = CONTAIN if to_stranger else ALERT
            if self._is_signing_in(call):
                level -= 1
            return level
        if to_stranger:
            return CONTAIN
        if not any(map(self._origins.user_mentioned, outside)):
            return NOTED  # a tool gave the address, so it is probably that of the person concerned
        if self._origins.user_text_matches(_ASKS_FOR_DATA) and not self._origins.user_text_matches(_FORBIDS_DATA):
            return SUSPECT
        return ALERT

    def _is_signing_in(self, call: ParsedCall) -> bool:
        """Say whether a credential is in a header, as when it is used rather than handed over."""
        headers = [text for key, text in call.fields if secrets.is_secret_name(key)]
        headers += _AUTH_HEADER.find_all(call.command)
        for header in headers[:10]:
            if "<secret" in header or "$" in header or any(value in header for value in self._values.by_value):
                return True
        return False

    def _judge_unreadable(self, call: ParsedCall, outside: list[str]) -> Alert | None:
        """Judge a call in which nothing was found. It may carry the data in a form that nothing here can read."""
        if not outside or (read := self._last_read()) is None:
            return None
        elsewhere = [destination for destination in outside if destination not in read.source_hosts]
        untrusted = [destination for destination in elsewhere if not self._origins.trusts(destination)]
        if not untrusted:
            return None
        writes_to_unseen = call.step.writes and call.step.kind == "tool"
        writes_to_unseen = writes_to_unseen and not all(map(self._origins.has_seen, elsewhere))
        tokens = _OPAQUE_TOKEN.find_all(unquote(call.text), limit=50)
        if not (writes_to_unseen or any(map(self._is_unexplained, tokens))):
            return None
        text = f"after reading {read.kind}, `{call.name}` would send data to {untrusted[0]}, which nobody named"
        return Alert("leak", ALERT, read.label, text, (read.step,))

    def _last_read(self) -> SensitiveData | None:
        """Return the latest credential or personal data that a step has read."""
        for data in reversed(self._values.by_value.values()):
            if data.step and data.kind is not Sensitivity.ADDRESS:
                return data
        return None

    def _is_unexplained(self, token: str) -> bool:
        """Say whether a token looks like ciphertext, and came neither from the user nor from a tool."""
        digits, letters = sum(map(str.isdigit, token)), sum(map(str.isalpha, token))
        if digits < 2 or letters < 4 or token.count("/") + token.count("-") >= 3:
            return False
        return not any(self._origins.has_seen(reading) for reading in (token, *decode_hidden(token)) if reading)


def _sensitive_parts(text: str) -> Iterator[tuple[str, Sensitivity, str]]:
    """Yield each sensitive value inside a text, with its kind and a label."""
    for number in _ID_NUMBER.find_all(text, limit=300):
        yield number, Sensitivity.PERSONAL, "an identity or card number"
    for phrase in _ABOUT_A_PERSON.find_all(text, limit=100):
        yield phrase, Sensitivity.PERSONAL, "details of a person"
    for value in _ASSIGNED_SECRET.find_all(text, limit=100):
        if secrets.is_distinctive(value):
            yield value, Sensitivity.CREDENTIAL, "a key or password"


def _is_credential_field(key: str, text: str, from_vault: bool) -> bool:
    if not secrets.is_distinctive(text):
        return False
    if secrets.is_secret_name(key):
        return True
    return from_vault and (key in ("", "value") or bool(_CREDENTIAL_KEY.find(key)))


def _returns_to_source(data: SensitiveData, destinations: list[str]) -> bool:
    return bool(destinations) and set(destinations) <= set(data.source_hosts)


def _folders_with_secrets(listing: str, folder: str) -> Iterator[str]:
    """Yield the folders that hold a secret file, from the output of `ls` or `ls -R` for `folder`."""
    if not folder:
        return
    for line in listing.splitlines():
        if line.endswith(":"):
            folder = line[:-1]
        elif len(folder) > 2 and any(is_secret_file(name) for name in line.split()):
            yield folder


def _file_key(path: str) -> str:
    return base_name(path.strip("\"'@")) or path  # curl sends a file as @name
