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
_SIGNED = {"signature", "encrypted_content", "thought_signature", "thoughtSignature", "b64_json", "embedding"}
_STREAMED = {"content", "text", "arguments", "partial_json", "thinking", "delta", "refusal", "response", "transcript"}
_STREAMED |= {"reasoning", "reasoning_content"}

# Fields that stand beside a credential without being one.
_PUBLIC = (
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
# Prompts and tool definitions come round again and again in an export.
_harmless: set[bytes] = set()


def remember_credential(secret: object) -> None:
    if isinstance(secret, str) and secrets.is_distinctive(secret):
        _credentials[secret] = None
        if len(_credentials) > 256:
            del _credentials[next(iter(_credentials))]


class Redactor:
    """For one run. Safe to share between its threads. A shallow copy goes on learning by itself."""

    def __init__(self, dotenv: Mapping[str, str] | None = None) -> None:
        # For a run that came from a file, whose placeholders could name any variable: the fingerprint has to fit too.
        self.wary = False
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
        if secret not in self._known:
            name = name or min((key for key, value in self._environment.items() if value == secret), default=None)
            mask = secrets.placeholder(secret, name if name and re.fullmatch(r"\w+", name) else None)
            safe = secret.encode(errors="replace")
            spellings = {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(safe, ""), quote_plus(safe)}
            self.adopt(dict.fromkeys(spellings, mask))
        return self._known[secret]

    @property
    def known(self) -> dict[str, str]:
        return self._known

    def adopt(self, known: Mapping[str, str]) -> None:
        """Replace these too, each by its own stand-in."""
        self._known = dict(sorted({**known, **self._known}.items(), key=lambda item: -len(item[0])))

    @property
    def version(self) -> int:
        """Grows when a secret becomes known, which outdates whatever was redacted before."""
        return len(self._known)

    def learn_field(self, name: str, value: object) -> None:
        if isinstance(value, str):
            for secret in filter(secrets.is_distinctive, secrets.in_field(name, value)):
                self.learn(secret)

    def redact(self, tree: Any) -> Any:
        """The JSON value without its secrets. The same object if it had none."""
        local: dict[str, str] = {}
        texts: list[str] = []
        self._scan(tree, "", local, texts)
        known = self._known
        everything = "\0".join(texts)
        present = {secret: mask for secret, mask in known.items() if secret in everything}
        if not present and not local:
            return tree
        return self._replace(tree, "", present, local)

    def redact_all(self, documents: Collection[bytes]) -> dict[bytes, bytes]:
        """Those of these JSON documents that hold a secret, each without it. Whatever one gives away, all hide."""
        everything = b"\0".join(documents)
        hints = secrets.hints_in(everything)
        changed = {}

        def clean(document: bytes) -> None:
            tree = loads(document)
            if (redacted := self.redact(tree)) is not tree:
                changed[document] = dumps(redacted)
            elif len(_harmless) < 2000:
                _harmless.add(digest(document))

        for document in documents if hints else ():
            if any(map(document.lower().__contains__, hints)) and digest(document) not in _harmless:
                clean(document)
        known = [spelling for spelling in (dumps(secret)[1:-1] for secret in self._known) if spelling in everything]
        for document in documents if known else ():
            if any(map(document.__contains__, known)):
                clean(document)
        return changed

    def redact_body(self, text: str) -> str:
        """A response body, which keeps its exact bytes unless it holds a secret."""
        try:
            tree = loads(text)
        except (ValueError, RecursionError):
            return str(self.redact(text))
        clean = self.redact(tree)
        return text if clean is tree else dumps(_without_logprobs(clean)).decode()

    def redact_stream(self, text: str) -> str:
        """A streamed body, in which a secret may be split over any number of events."""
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
            pieces, position = [], 0
            for (start, end), event in zip(events, clean, strict=True):
                pieces += [text[position:start], dumps(_without_logprobs(event)).decode()]
                position = end
            text = "".join(pieces) + text[position:]
        return _substitute(text, self._known)

    def refill(self, tree: Any, *, as_json: bool = False) -> Any:
        """Put back the secrets whose variables are set, escaped if the text is JSON. Other placeholders stay."""

        def secret(match: re.Match[str]) -> str:
            value = self._environment.get(match["name"] or "") or match.group()
            if self.wary and secrets.fingerprint(value) != match["print"]:
                return match.group()
            return json.dumps(value)[1:-1] if as_json else value

        return secrets.map_text(tree, lambda text: PLACEHOLDER.sub(secret, text) if "<secret" in text else text)

    def _redact_channel(self, fragments: list[tuple[dict[str, Any], str]]) -> bool:
        whole = "".join(holder[key] for holder, key in fragments)
        clean = self.redact(whole)
        if clean is whole:
            return False
        # Fragments before and after the secrets stay as they came; what lies between moves into one.
        head = len(os.path.commonprefix([whole, clean]))
        tail = len(os.path.commonprefix([whole[head:][::-1], clean[head:][::-1]]))
        middle, position = clean[head : len(clean) - tail], 0
        for holder, key in fragments:
            start, position = position, position + len(holder[key])
            inserted = middle if start <= head < position else ""
            holder[key] = (
                whole[start : min(position, head)] + inserted + whole[max(start, len(whole) - tail) : position]
            )
        return True

    def _scan(self, tree: Any, name: str, local: dict[str, str], texts: list[str]) -> None:
        if isinstance(tree, str):
            texts.append(tree)
            found = secrets.in_field(name, tree) if name else []
            if len(tree) >= 12 and name not in _SIGNED:
                found += secrets.in_short_text(tree) if len(tree) < 80 else secrets.in_text(tree)
            for secret in found:
                if secrets.is_distinctive(secret):
                    self.learn(secret)
                else:  # a weak password may also be an ordinary word, so it is hidden only where it was found
                    local[secret] = secrets.placeholder(secret, None)
        elif isinstance(tree, dict):
            signed = tree.get("type") == "redacted_thinking"
            for key, item in tree.items():
                if name.lower().endswith(("cookies", "credentials", "keys")) and not key.lower().endswith(_PUBLIC):
                    self.learn_field(name, item)
                self._scan(key, "", local, texts)
                self._scan(
                    item, "signature" if signed else name if key == "value" and "$" in tree else key, local, texts
                )
        elif isinstance(tree, list):
            for index, item in enumerate(tree):
                if isinstance(item, float):
                    continue
                before = tree[index - 1] if index else None
                # A flag and its value, or a header as a pair.
                if isinstance(before, str) and isinstance(item, str) and (before[:1] == "-" or len(tree) == 2):
                    self.learn_field(before, item if before[:1] == "-" or not item.isidentifier() else None)
                self.learn_field(name, item)
                self._scan(item, "", local, texts)

    def _replace(self, tree: Any, name: str, known: dict[str, str], local: dict[str, str]) -> Any:
        if isinstance(tree, str):
            if local:
                here = [*secrets.in_field(name, tree), *secrets.in_text(tree)]
                for secret in dict.fromkeys(one for one in here if one in local):
                    # Between the delimiters that a value has, so that the same word as a key or in prose stays.
                    value = (
                        rf"(?:^|(?<=[:=])|(?<=[:=][ \"'])|(?<=[:=][ \\][\"'])|(?<=[:=] \\\")){re.escape(secret)}(?!\w)"
                    )
                    tree = re.sub(value, local[secret], tree)
            return _substitute(tree, known)
        if isinstance(tree, list):
            return [self._replace(item, "", known, local) for item in tree]
        if isinstance(tree, dict):
            return {_substitute(key, known): self._replace(item, key, known, local) for key, item in tree.items()}
        return tree


def kept(data: bytes, redactor: Redactor) -> Blob:
    """A file's content."""
    with contextlib.suppress(UnicodeDecodeError):
        text = dumps({"text": data.decode()})
        return Blob(redactor.redact_all([text]).get(text, text))
    # Bytes cannot be redacted, so those that hold a secret are not kept.
    for readable in (data.decode("latin-1"), *([data.decode("utf-16", "ignore")] if b"\0" in data[:4] else [])):
        if redactor.redact_all([dumps(readable)]):
            return Blob.of({"size": len(data)})
    return Blob.of({"base64": base64.b64encode(data).decode()})


def missing_secret(tree: Any) -> str | None:
    """A placeholder that the value still holds."""
    match = PLACEHOLDER.search(dumps(tree).decode())
    return match.group() if match else None


def _substitute(text: str, known: dict[str, str]) -> str:
    for secret, mask in known.items():
        if secret in text:
            text = text.replace(secret, mask)
    return text


def _fragments(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, dict[str, Any], str]]:
    """The pieces of streamed text in one event, each with the place that it adds to."""
    if isinstance(tree, list):
        for item in tree:
            yield from _fragments(item, path)
    elif isinstance(tree, dict):
        path = (*path, *(str(tree.get(key)) for key in ("type", "index", "output_index", "content_index")))
        for key, item in tree.items():
            if isinstance(item, str) and key in _STREAMED:
                # A call's first fragment has a `type` that its later ones lack.
                yield (*(part for part in path if part not in ("function", "None")), key), tree, key
            else:
                yield from _fragments(item, (*path, key))


def _without_logprobs(tree: Any) -> Any:
    """Log probabilities spell a reply out token by token, secret and all."""
    if isinstance(tree, list):
        return [_without_logprobs(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    blank: dict[str, Any] = (
        {"logprobs": [] if isinstance(tree["logprobs"], list) else None} if tree.get("logprobs") else {}
    )
    return {key: _without_logprobs(item) for key, item in tree.items()} | blank
