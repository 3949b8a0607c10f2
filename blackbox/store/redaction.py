"""Taking secrets out of what is about to be hashed and written, and putting them back for a live call.

A secret is known by its variable's name, by its shape, or by the field or header that holds it. Once known, it is
replaced wherever it stands, and in any of its `spellings`, for the rest of the run. So a token that one tool returns
stays hidden when it turns up in a prompt with nothing around it to give it away.
"""

from __future__ import annotations

import base64
import contextlib
import copy
import functools
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from blackbox.store import cells, secrets, spellings, streamed
from blackbox.store.environment import Environment, current_environment
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace.content import Blob, digest, dumps, loads

# Opaque to us and checked by the provider: never searched for shapes.
_SIGNED_FIELDS = {"signature", "encrypted_content", "thought_signature", "thoughtSignature", "b64_json", "embedding"}

# Fields that stand beside a credential without being one.
_PUBLIC_FIELDS = (
    "id",
    "name",
    "user",
    "email",
    "type",
    "description",
    "title",
    "url",
    "at",
    "expires",
    "region",
    "$",
    "class",
)

# Keys that clients were built with, which hold for every run of the process.
_credentials: dict[str, None] = {}
_MAX_CREDENTIALS = 256
# The hashes of documents with no secret. Prompts and tool definitions come round again and again in an export.
_harmless: set[bytes] = set()
_MAX_HARMLESS = 2000
# What is found in text shorter than this is cached.
_SHORT_TEXT = 80
# What a value follows: the start of the text, or `:` or `=` with perhaps a space and a quote, which may be escaped.
_VALUE_START = r"(?:^|(?<=[:=])|(?<=[:=][ \"'])|(?<=[:=][ \\][\"'])|(?<=[:=] \\\"))"
# What is left of an encoded secret that is known already: its placeholder, after a user's name if it is in base64.
_ONLY_A_SPELLING = re.compile(rf"(?:[\w+/-]*(?=<secret[^>]*:base64))?{PLACEHOLDER.pattern}(?:=|%3[Dd])*")
# Ends a spelling that is of a JSON body's own text, escapes and all, and not of the string that is written there.
_RAW = "+raw"


def remember_credential(secret: object) -> None:
    """Have every later run of this process hide a key that a client was built with."""
    if isinstance(secret, str) and secrets.is_distinctive(secret):
        _credentials[secret] = None
        if len(_credentials) > _MAX_CREDENTIALS:
            del _credentials[next(iter(_credentials))]


class Redactor:
    """Hides the secrets of one run. Safe to share between its threads. A shallow copy goes on learning by itself."""

    def __init__(self, dotenv: Mapping[str, str] | None = None, *, learns: bool = True) -> None:
        """Without `learns`, hide only what is given to `adopt`."""
        # Called after new secrets have become known, and before the call that learned them returns.
        self.on_learned: Callable[[], None] | None = None
        # For a run that came from a file, whose placeholders could name any variable: the fingerprint has to fit too.
        self.checks_fingerprints = False
        self._dotenv = dotenv or {}
        self._environment: dict[str, str] = {}
        self._read_from: Environment | None = None
        # Each known secret with its placeholder, longest first. Replaced, never edited.
        self._known: dict[str, str] = {}
        self._announced = self._known
        self._learns = learns
        if learns:
            self.refresh()

    @staticmethod
    def for_run(dotenv: Mapping[str, str]) -> Redactor:
        """Return what `Redactor(dotenv)` would, without going through an unchanged environment again."""
        return copy.copy(_redactor_at_start(current_environment(), tuple(dotenv.items()), tuple(_credentials)))

    def refresh(self) -> None:
        """Notice variables and clients that are new since the last call."""
        environment = current_environment()
        if environment is not self._read_from:
            self._read_from = environment
            self._environment = {**self._dotenv, **environment.variables}
            for name, value in sorted(secrets.in_environment(self._environment).items()):
                if secrets.is_distinctive(value) or (len(value) >= 10 and "PASS" in name.upper()):
                    self._learn(value, name)
        for secret in list(_credentials):
            self._learn(secret)
        self._announce()

    def learn(self, secret: str, name: str | None = None) -> None:
        """Hide this secret from here on, in all its spellings."""
        self._learn(secret, name)
        self._announce()

    def _learn(self, secret: str, name: str | None = None) -> None:
        if secret in self._known:
            return
        if not name:
            name = min((key for key, value in self._environment.items() if value == secret), default="")
        if not re.fullmatch(r"\w+", name):
            name = None
        if name or not self._is_spelling(secret):
            self._add({secret: secrets.placeholder(secret, name)})

    def _is_spelling(self, text: str) -> bool:
        """Return whether the text only spells a known secret. It then goes by that secret's placeholder."""
        match = _ONLY_A_SPELLING.fullmatch(_substitute(text, self._present_in(text)))
        return bool(match and match["spelling"])

    @property
    def known(self) -> dict[str, str]:
        return self._known

    def adopt(self, known: Mapping[str, str]) -> None:
        """Hide these texts too, each behind the placeholder that it maps to."""
        self._add(known)
        self._announce()

    def _add(self, known: Mapping[str, str]) -> None:
        while not known.keys() <= (before := self._known).keys():
            merged = dict(sorted({**known, **before}.items(), key=lambda item: -len(item[0])))
            if self._known is before:  # or another thread has learned something meanwhile
                self._known = merged

    def _announce(self) -> None:
        if self.on_learned and self._announced is not (known := self._known):
            self.on_learned()
            self._announced = known

    @property
    def version(self) -> int:
        """Return a number that grows when a secret becomes known, which outdates what was redacted before."""
        return len(self._known)

    def learn_field(self, name: str, value: object) -> None:
        """Learn the secrets in a value that is known by this name."""
        self._learn_field(name, value)
        self._announce()

    def _learn_field(self, name: str, value: object) -> None:
        if isinstance(value, str) and self._learns and secrets.is_secret_name(name):
            for secret in filter(secrets.is_distinctive, secrets.in_field(name, value)):
                self._learn(secret)

    def redact(self, tree: Any) -> Any:
        """Return the JSON value without its secrets, or the same object if it had none."""
        weak: dict[str, str] = {}
        texts: list[str] = []
        self._scan(tree, "", weak, texts)
        self._announce()
        present = self._present_in("\0".join(texts))
        if not present and not weak:
            return tree
        clean = self._replace(tree, "", present, weak)
        return tree if clean == tree else clean

    def _present_in(self, text: str) -> dict[str, str]:
        """Return the known secrets that the text may hold, in any spelling."""
        known = self._known
        if not known:
            return {}
        bones = spellings.skeleton(text.encode(errors="replace"))
        return {secret: mask for secret, mask in known.items() if spellings.may_hold(bones, secret)}

    def redact_all(
        self, documents: Collection[bytes], hints_in: Callable[[bytes], list[bytes]] = secrets.hints_in
    ) -> dict[bytes, bytes]:
        """Map each JSON document that holds a secret to its redacted form. What one gives away, all hide."""
        everything = b"\0".join(documents)
        hints = hints_in(everything)
        changed = {}

        def clean(document: bytes) -> None:
            tree = loads(document)
            if (redacted := self.redact(tree)) is not tree:
                changed[document] = dumps(redacted)
            elif len(_harmless) < _MAX_HARMLESS:
                _harmless.add(digest(document))

        # The first pass learns secrets. The second hides them where nothing gives them away.
        if hints and self._learns:
            for document in documents:
                if any(map(document.lower().__contains__, hints)) and digest(document) not in _harmless:
                    clean(document)
        if self._known:
            bones = spellings.skeleton(everything)
            if present := [secret for secret in self._known if spellings.may_hold(bones, secret)]:
                for document in documents:
                    bones = spellings.skeleton(document)
                    if any(spellings.may_hold(bones, secret) for secret in present):
                        clean(document)
        return changed

    def redact_body(self, text: str) -> str:
        """Redact a response body, which keeps its exact bytes around the secrets wherever that can be done."""
        try:
            tree = loads(text)
        except (ValueError, RecursionError):
            return str(self.redact(text))
        clean = self.redact(tree)
        if clean is tree:
            return text
        clean = streamed.without_logprobs(clean)
        return self._redact_json_text(text, clean) or dumps(clean).decode()

    def _redact_json_text(self, text: str, clean: Any) -> str | None:
        """Replace the secrets in the JSON text itself. Return None unless that gives the value `clean`."""
        earlier = {match.group() for match in PLACEHOLDER.finditer(text)}

        def mark_as_raw(match: re.Match[str]) -> str:
            if match["spelling"] is None or match.group() in earlier:
                return match.group()
            return match.group().replace(f":{match['spelling']}:", f":{match['spelling']}{_RAW}:")

        def without_spellings(tree: Any) -> Any:
            return secrets.map_text(tree, lambda part: PLACEHOLDER.sub(secrets.plain_placeholder, part))

        edited = _substitute(text, self._present_in(text))
        with contextlib.suppress(ValueError):
            if without_spellings(loads(edited)) == without_spellings(clean):
                return PLACEHOLDER.sub(mark_as_raw, edited)
        return None

    def redact_stream(self, text: str) -> str:
        """Redact a streamed body, in which a secret may be split over any number of events.

        The fragments that add to one place, such as the reply's text or one call's arguments, form a channel. Each
        channel is joined and redacted as one text, and then each event is redacted by itself.
        """
        events = streamed.stream_events(text)
        edited = [self._redact_channel(fragments) for fragments in streamed.channels_of(events.values())]
        payloads = list(events.values())
        clean = self.redact(payloads)
        if any(edited) or clean is not payloads:
            pieces = []
            position = 0
            for (start, end), event in zip(events, clean, strict=True):
                pieces += [text[position:start], dumps(streamed.without_logprobs(event)).decode()]
                position = end
            text = "".join(pieces) + text[position:]
        return _substitute(text, self._present_in(text))

    def refill(self, tree: Any, *, as_json: bool = False) -> Any:
        """Put back the secrets whose variables are set, each spelled as it was. Other placeholders stay.

        With `as_json` the text is a response's body, and where that is JSON, what is put back is escaped.
        """

        def refill_text(text: str) -> str:
            if "<secret" not in text:
                return text
            is_json = as_json and streamed.is_json_or_stream(text)
            is_json_lines = as_json and text.lstrip().startswith(("{", "["))

            def put_back(match: re.Match[str]) -> str:
                value, spelling = self._variable_for(match), match["spelling"]
                if value and spelling:
                    value = spellings.spell(value, spelling.removesuffix(_RAW))
                if not value:
                    return match.group()
                if spelling and spelling.endswith(_RAW):
                    return value if as_json else _unescape_json(value)
                if is_json or (is_json_lines and not spelling):
                    return json.dumps(value)[1:-1]
                return value

            return PLACEHOLDER.sub(put_back, text)

        return secrets.map_text(tree, refill_text)

    def _variable_for(self, match: re.Match[str]) -> str | None:
        """Return the value of the variable that a placeholder names, if it is set and may be used."""
        value = self._environment.get(match["name"] or "")
        if value and self.checks_fingerprints and secrets.fingerprint(value) != match["print"]:
            return None
        return value

    def reveal_spellings(self, text: str) -> str:
        """Return the text with the encoded forms of known secrets as they were. It is for comparing, never to store."""
        by_placeholder = {mask: secret for secret, mask in self._known.items()}

        def reveal(match: re.Match[str]) -> str:
            secret = by_placeholder.get(secrets.plain_placeholder(match))
            return (secret and match["spelling"] and spellings.spell(secret, match["spelling"])) or match.group()

        return PLACEHOLDER.sub(reveal, text)

    def _redact_channel(self, fragments: list[tuple[dict[str, Any], str]]) -> bool:
        """Redact one channel in place, and return whether it changed. A fragment is an object and a key of it.

        Text before and after the secrets stays in the fragments that it came in, and what lies between moves into the
        first fragment that it touches. So `["key sk-a", "bc", "d ok"]` becomes `["key <secret>", "", " ok"]`. The
        fragments always join to the redacted text, and there are as many as before.
        """
        whole = "".join(holder[key] for holder, key in fragments)
        clean = self.redact(whole)
        if clean is whole:
            return False
        head = len(os.path.commonprefix([whole, clean]))
        tail = len(os.path.commonprefix([whole[head:][::-1], clean[head:][::-1]]))
        start = 0
        for holder, key in fragments:
            end = start + len(holder[key])
            fragment = whole[start : min(end, head)]
            if start <= head < end:
                fragment += clean[head : len(clean) - tail]
            holder[key] = fragment + whole[max(start, len(whole) - tail) : end]
            start = end
        return True

    def _scan(self, tree: Any, name: str, weak: dict[str, str], texts: list[str]) -> None:
        """Learn the secrets in a value that stands under `name`. Collect its strings, and its weak passwords."""
        if isinstance(tree, str):
            texts.append(tree)
            if not self._learns:
                return
            found = secrets.in_field(name, tree) if name else []
            if len(tree) >= secrets.SHORTEST_TEXT and name not in _SIGNED_FIELDS:
                if len(tree) < _SHORT_TEXT:
                    found += secrets.in_short_text(tree)
                else:
                    found += secrets.in_text(tree)
            for secret in found:
                if secrets.is_distinctive(secret):
                    self._learn(secret)
                else:  # a weak password may also be an ordinary word, so it is hidden only where it was found
                    weak[secret] = secrets.placeholder(secret, None)
        elif isinstance(tree, dict):
            self._scan_mapping(tree, name, weak, texts)
        elif isinstance(tree, list):
            self._scan_list(tree, name, weak, texts)

    def _scan_mapping(self, tree: dict[str, Any], name: str, weak: dict[str, str], texts: list[str]) -> None:
        is_signed = tree.get("type") == "redacted_thinking"
        holds_credentials = name.lower().endswith(("cookies", "credentials", "keys"))
        if cells.is_table(tree):
            for label, text in cells.under_secret_names(tree, name):
                self._scan(text, label, weak, texts)
        for key, item in tree.items():
            if holds_credentials and not key.lower().endswith(_PUBLIC_FIELDS):
                self._learn_field(name, item)
            if type(key) is str and len(key) < secrets.SHORTEST_TEXT:
                texts.append(key)
            else:
                self._scan(key, "", weak, texts)
            if is_signed:
                self._scan(item, "signature", weak, texts)
            elif key == "value" and "$" in tree:  # a tagged value goes by the name of what holds it
                self._scan(item, name, weak, texts)
            else:
                self._scan(item, key, weak, texts)

    def _scan_list(self, tree: list[Any], name: str, weak: dict[str, str], texts: list[str]) -> None:
        for index, item in enumerate(tree):
            if isinstance(item, float):
                continue
            if index and isinstance(item, str) and isinstance(before := tree[index - 1], str):
                follows_flag = before.startswith("-")
                is_header_pair = len(tree) == 2 and not item.isidentifier()
                if follows_flag or is_header_pair:
                    self._learn_field(before, item)
            self._learn_field(name, item)
            self._scan(item, "", weak, texts)

    def _replace(self, tree: Any, name: str, known: dict[str, str], weak: dict[str, str]) -> Any:
        if isinstance(tree, str):
            if weak:
                here = [*secrets.in_field(name, tree), *secrets.in_text(tree)]
                for secret in dict.fromkeys(one for one in here if one in weak):
                    # Between the delimiters that a value has, so that the same word as a key or in prose stays.
                    tree = re.sub(rf"{_VALUE_START}{re.escape(secret)}(?!\w)", weak[secret], tree)
            return _substitute(tree, known)
        if isinstance(tree, list):
            return [self._replace(item, "", known, weak) for item in tree]
        if isinstance(tree, dict):
            if weak and cells.is_table(tree):
                named = cells.under_secret_names(tree, name)
                tree = cells.replaced(tree, {text: self._replace(text, label, {}, weak) for label, text in named})
            return {_substitute(key, known): self._replace(item, key, known, weak) for key, item in tree.items()}
        return tree


@functools.lru_cache(maxsize=4)
def _redactor_at_start(
    environment: Environment, dotenv: tuple[tuple[str, str], ...], credentials: tuple[str, ...]
) -> Redactor:
    """Return a redactor to make copies of. The arguments are all that it has learned from."""
    return Redactor(dict(dotenv))


def kept(data: bytes, redactor: Redactor) -> Blob:
    """Return a file's content as it is stored: redacted text, base64, or only its size.

    Only UTF-8 can be redacted, so any other file that holds a secret is not kept.
    """
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8") and redactor.redact_all([dumps(data.decode(encoding, "ignore"))]):
        return Blob.of({"size": len(data)})
    with contextlib.suppress(UnicodeDecodeError):
        text = dumps({"text": data.decode()})
        return Blob(redactor.redact_all([text]).get(text, text))
    if redactor.redact_all([dumps(data.decode("latin-1"))]):  # a character for each byte
        return Blob.of({"size": len(data)})
    return Blob.of({"base64": base64.b64encode(data).decode()})


def missing_secret(tree: Any) -> str | None:
    """Return a placeholder that the value still holds, if there is one."""
    match = PLACEHOLDER.search(dumps(tree).decode())
    return match.group() if match else None


def _substitute(text: str, known: dict[str, str]) -> str:
    for secret, mask in known.items():
        text = _hide(text, secret, mask)
    return text


def _hide(text: str, secret: str, mask: str) -> str:
    """Put the mask in place of the secret, in every spelling. Placeholders that the text has already stay whole."""
    if len(text) < len(secret):
        return text
    placeholder = PLACEHOLDER.fullmatch(mask)
    pieces = []
    position = 0
    for other in PLACEHOLDER.finditer(text):
        pieces += [text[position : other.start()], other.group()]
        position = other.end()
    pieces.append(text[position:])
    for index in range(0, len(pieces), 2):
        parts = pieces[index].split(secret)
        if placeholder and placeholder["print"] and not placeholder["spelling"]:
            parts = [hide_spellings(part, secret, mask) for part in parts]
        pieces[index] = mask.join(parts)
    return "".join(pieces)


def hide_spellings(text: str, secret: str, mask: str) -> str:
    """Replace each spelling of the secret with a placeholder that names the spelling."""
    pieces = []
    position = 0
    for start, end, spelling in spellings.find(text, secret):
        pieces += [text[position:start], secrets.spelled_placeholder(mask, spelling, text[start:end])]
        position = end
    return "".join(pieces) + text[position:]


def _unescape_json(text: str) -> str:
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:
        return text
