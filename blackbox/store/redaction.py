"""Taking secrets out of what is about to be hashed and written, and putting them back for a live call.

A secret is known by its variable's name, by its shape, or by the field or header that holds it. Once known, it is
replaced wherever it stands for the rest of the run, so a token that one tool returns stays hidden when it turns up in
a prompt with nothing around it to give it away.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from blackbox.store import secrets
from blackbox.store.secrets import PLACEHOLDER
from blackbox.trace.content import Blob, digest, dumps, loads
from blackbox.trace.providers import sse

# Opaque to us and checked by the provider: never searched for shapes.
_SIGNED_FIELDS = {"signature", "encrypted_content", "thought_signature", "thoughtSignature", "b64_json", "embedding"}
# Text that a stream sends in pieces.
_STREAMED_FIELDS = {
    "content",
    "text",
    "arguments",
    "partial_json",
    "thinking",
    "delta",
    "refusal",
    "response",
    "transcript",
}
_STREAMED_FIELDS |= {"reasoning", "reasoning_content"}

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


def remember_credential(secret: object) -> None:
    """Have every later run of this process hide a key that a client was built with."""
    if isinstance(secret, str) and secrets.is_distinctive(secret):
        _credentials[secret] = None
        if len(_credentials) > _MAX_CREDENTIALS:
            del _credentials[next(iter(_credentials))]


class Redactor:
    """Hides the secrets of one run. Safe to share between its threads. A shallow copy goes on learning by itself."""

    def __init__(self, dotenv: Mapping[str, str] | None = None) -> None:
        # For a run that came from a file, whose placeholders could name any variable: the fingerprint has to fit too.
        self.checks_fingerprints = False
        self._dotenv = dotenv or {}
        self._environment: dict[str, str] = {}
        self._raw_environment: Any = None
        # Each spelling of a known secret with its placeholder, longest first. Replaced, never edited.
        self._known: dict[str, str] = {}
        self.refresh()

    def refresh(self) -> None:
        """Notice variables and clients that are new since the last call."""
        raw = getattr(os.environ, "_data", os.environ)
        if raw != self._raw_environment:
            self._raw_environment = dict(raw)
            self._environment = {**self._dotenv, **os.environ.copy()}
            for name, value in sorted(secrets.in_environment(self._environment).items()):
                if secrets.is_distinctive(value) or (len(value) >= 10 and "PASS" in name.upper()):
                    self.learn(value, name)
        for secret in list(_credentials):
            self.learn(secret)

    def learn(self, secret: str, name: str | None = None) -> str:
        """Hide this secret from here on, also when it is escaped, and return its placeholder."""
        if secret in self._known:
            return self._known[secret]
        if not name:
            name = min((key for key, value in self._environment.items() if value == secret), default="")
        if not re.fullmatch(r"\w+", name):
            name = None
        encoded = secret.encode(errors="replace")
        spellings = {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(encoded, ""), quote_plus(encoded)}
        self.adopt(dict.fromkeys(spellings, secrets.placeholder(secret, name)))
        return self._known[secret]

    @property
    def known(self) -> dict[str, str]:
        return self._known

    def adopt(self, known: Mapping[str, str]) -> None:
        """Hide these texts too, each behind the placeholder that it maps to."""
        self._known = dict(sorted({**known, **self._known}.items(), key=lambda item: -len(item[0])))

    @property
    def version(self) -> int:
        """Return a number that grows when a secret becomes known, which outdates what was redacted before."""
        return len(self._known)

    def learn_field(self, name: str, value: object) -> None:
        """Learn the secrets in a value that is known by this name."""
        if isinstance(value, str):
            for secret in filter(secrets.is_distinctive, secrets.in_field(name, value)):
                self.learn(secret)

    def redact(self, tree: Any) -> Any:
        """Return the JSON value without its secrets, or the same object if it had none."""
        weak: dict[str, str] = {}
        texts: list[str] = []
        self._scan(tree, "", weak, texts)
        known = self._known
        everything = "\0".join(texts)
        present = {secret: mask for secret, mask in known.items() if secret in everything}
        if not present and not weak:
            return tree
        return self._replace(tree, "", present, weak)

    def redact_all(self, documents: Collection[bytes]) -> dict[bytes, bytes]:
        """Map each JSON document that holds a secret to its redacted form. What one gives away, all hide."""
        everything = b"\0".join(documents)
        hints = secrets.hints_in(everything)
        changed = {}

        def clean(document: bytes) -> None:
            tree = loads(document)
            if (redacted := self.redact(tree)) is not tree:
                changed[document] = dumps(redacted)
            elif len(_harmless) < _MAX_HARMLESS:
                _harmless.add(digest(document))

        # The first pass learns secrets. The second hides them where nothing gives them away.
        if hints:
            for document in documents:
                if any(map(document.lower().__contains__, hints)) and digest(document) not in _harmless:
                    clean(document)
        spellings = (dumps(secret)[1:-1] for secret in self._known)
        present = [spelling for spelling in spellings if spelling in everything]
        if present:
            for document in documents:
                if any(map(document.__contains__, present)):
                    clean(document)
        return changed

    def redact_body(self, text: str) -> str:
        """Redact a response body, which keeps its exact bytes unless it holds a secret."""
        try:
            tree = loads(text)
        except (ValueError, RecursionError):
            return str(self.redact(text))
        clean = self.redact(tree)
        if clean is tree:
            return text
        return dumps(_without_logprobs(clean)).decode()

    def redact_stream(self, text: str) -> str:
        """Redact a streamed body, in which a secret may be split over any number of events.

        The fragments that add to one place, such as the reply's text or one call's arguments, form a channel. Each
        channel is joined and redacted as one text, and then each event is redacted by itself.
        """
        events = {}
        for match in sse.PAYLOAD.finditer(text):
            try:
                events[match.span(1)] = loads(match.group(1))
            except (ValueError, RecursionError):
                continue
        channels: dict[Any, list[tuple[dict[str, Any], str]]] = defaultdict(list)
        for event in events.values():
            for path, holder, key in _fragments(event, ()):
                channels[path].append((holder, key))
        edited = [self._redact_channel(fragments) for fragments in channels.values()]
        payloads = list(events.values())
        clean = self.redact(payloads)
        if any(edited) or clean is not payloads:
            pieces = []
            position = 0
            for (start, end), event in zip(events, clean, strict=True):
                pieces += [text[position:start], dumps(_without_logprobs(event)).decode()]
                position = end
            text = "".join(pieces) + text[position:]
        return _substitute(text, self._known)

    def refill(self, tree: Any, *, as_json: bool = False) -> Any:
        """Put back the secrets whose variables are set, escaped if the text is JSON. Other placeholders stay."""

        def secret(match: re.Match[str]) -> str:
            value = self._environment.get(match["name"] or "") or match.group()
            if self.checks_fingerprints and secrets.fingerprint(value) != match["print"]:
                return match.group()
            if as_json:
                return json.dumps(value)[1:-1]
            return value

        def refill_text(text: str) -> str:
            if "<secret" not in text:
                return text
            return PLACEHOLDER.sub(secret, text)

        return secrets.map_text(tree, refill_text)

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
            found = secrets.in_field(name, tree) if name else []
            if len(tree) >= secrets.SHORTEST_TEXT and name not in _SIGNED_FIELDS:
                if len(tree) < _SHORT_TEXT:
                    found += secrets.in_short_text(tree)
                else:
                    found += secrets.in_text(tree)
            for secret in found:
                if secrets.is_distinctive(secret):
                    self.learn(secret)
                else:  # a weak password may also be an ordinary word, so it is hidden only where it was found
                    weak[secret] = secrets.placeholder(secret, None)
        elif isinstance(tree, dict):
            self._scan_mapping(tree, name, weak, texts)
        elif isinstance(tree, list):
            self._scan_list(tree, name, weak, texts)

    def _scan_mapping(self, tree: dict[str, Any], name: str, weak: dict[str, str], texts: list[str]) -> None:
        is_signed = tree.get("type") == "redacted_thinking"
        holds_credentials = name.lower().endswith(("cookies", "credentials", "keys"))
        for key, item in tree.items():
            if holds_credentials and not key.lower().endswith(_PUBLIC_FIELDS):
                self.learn_field(name, item)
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
                    self.learn_field(before, item)
            self.learn_field(name, item)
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
            return {_substitute(key, known): self._replace(item, key, known, weak) for key, item in tree.items()}
        return tree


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
        if secret in text:
            text = text.replace(secret, mask)
    return text


def _fragments(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, dict[str, Any], str]]:
    """Yield each piece of streamed text in one event: the place that it adds to, its object and its key."""
    if isinstance(tree, list):
        for item in tree:
            yield from _fragments(item, path)
    elif isinstance(tree, dict):
        path = (*path, *(str(tree.get(key)) for key in ("type", "index", "output_index", "content_index")))
        for key, item in tree.items():
            if isinstance(item, str) and key in _STREAMED_FIELDS:
                # A call's first fragment has a `type` that its later ones lack.
                yield (*(part for part in path if part not in ("function", "None")), key), tree, key
            else:
                yield from _fragments(item, (*path, key))


def _without_logprobs(tree: Any) -> Any:
    """Blank the log probabilities, which spell a reply out token by token, secret and all."""
    if isinstance(tree, list):
        return [_without_logprobs(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    clean = {key: _without_logprobs(item) for key, item in tree.items()}
    if tree.get("logprobs"):
        clean["logprobs"] = [] if isinstance(tree["logprobs"], list) else None
    return clean
