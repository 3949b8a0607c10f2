"""From an HTTP request to a call: what kind it is, and its content, redacted and hashed.

A conversation is sent whole each turn. Only what is new in it is parsed, redacted and hashed.
"""

from __future__ import annotations

import hashlib
import re
from collections import deque
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from blackbox.engine.call import Call
from blackbox.engine.session import Session
from blackbox.store.redaction import missing_secret
from blackbox.trace import values
from blackbox.trace.content import CONVERSATION_FIELDS, NO_CONVERSATION, Blob, Chain, Request, loads

_APIS = {
    "chat/completions": "chat",
    "responses": "responses",
    "messages": "messages",
    "embeddings": "embeddings",
    "embed": "embeddings",
    "moderations": "moderations",
    "completions": "completions",
}
_PROMPTS = {"messages", "input", "prompt", "contents", "documents", "previous_response_id"}
# These name a model, but leave something behind at the provider.
_LASTING = re.compile(r"/(?:fine_tuning|batches|assistants|threads|evals|videos|agents|sessions)\b")
_MEDIA = re.compile(r"/((?:audio|images)/\w+)$")
_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/:]+)")
_MODEL_IN_FORM = re.compile(rb'name="model"\r\n\r\n([^\r]{1,200})')
_LEADING = re.compile(rb'\{(?:"\w+":(?:[\w.]+|"[^"\\]*"),){0,8}"messages":')
_ENDS = re.compile(rb"\s*[,\]]")
_Sent = tuple[bytes, Chain]
_MAX_RAW_BODY = 1 << 20

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def describe(session: Session, request: Any) -> Call:
    """`request` is an httpx or httpx2 request whose body has been read."""
    redactor = session.redactor
    redactor.refresh()
    for name, value in request.headers.multi_items():
        redactor.learn_field(name, value)
    redactor.redact(str(request.url))
    reader = session.memo.get("reader")
    if reader is None or reader.version != redactor.version:
        reader = session.memo["reader"] = _Reader(session)
    call: Call = reader.model_call(request) or reader.other_call(request)
    if session.supervisor:
        call.timeout = request.extensions.get("timeout", {}).get("read")
    if session.resuming and (secret := missing_secret(list(request.headers.values()))):
        call.missing_secrets["key"] = secret
    return call


class _Reader:
    def __init__(self, session: Session) -> None:
        self.version = session.redactor.version
        self._session = session
        self._redact = session.redactor.redact
        self._bodies: dict[tuple[Any, ...], Blob] = {}
        self._messages: dict[bytes, Blob] = {}
        # The latest conversations as sent, without their closing bracket.
        self._recent: deque[_Sent] = deque(maxlen=32)

    def model_call(self, request: Any) -> Call | None:
        path, content = request.url.path.rstrip("/"), request.content
        if request.method != "POST" or _LASTING.search(path):
            return None
        # Where the conversation follows only plain fields, as the SDKs put it, its known part is not even scanned.
        lead = _LEADING.match(content)
        known = self._known(content, lead.end()) if lead and path.endswith(("/completions", "/messages")) else None
        try:
            rest = lead[0] + b"[0" + content[lead.end() + len(known[0]) :] if lead and known else content
            fields: dict[str, Any] = _fields(rest)
        except (msgspec.DecodeError, UnicodeError):
            known = None
            try:
                fields = {name: Blob.of(value).data for name, value in loads(content).items()}
            except (ValueError, AttributeError):
                return self._upload(request, path)
        api = _api(path, fields)
        if api is None:
            return None
        lists = (name for name in CONVERSATION_FIELDS if name in fields and memoryview(fields[name])[0] == ord("["))
        field = None if api in NO_CONVERSATION else next(lists, None)
        chain = self._chain(bytes(fields.pop(field)), known) if field else None
        # What shapes the answer without being in the body.
        in_path = None if "model" in fields else _MODEL_IN_PATH.search(path)
        beside = {"field": field, "beta": request.headers.get("anthropic-beta"), "model": in_path and in_path.group(1)}
        sent = tuple((name, bytes(raw)) for name, raw in fields.items())
        body = self._bodies.get(key := (api, *beside.values(), sent))
        if body is None:
            params = self._redact({name: loads(raw) for name, raw in sent})
            body = self._bodies[key] = Blob.of({"api": api, "params": params} | {k: v for k, v in beside.items() if v})
        return Call("model", str(body.value["params"].get("model") or beside["model"] or api), Request(body, chain))

    def _known(self, sent: bytes, at: int = 0) -> _Sent | None:
        """The longest conversation that the one at this place begins with."""
        found = [
            one for one in list(self._recent) if sent.startswith(one[0], at) and _ENDS.match(sent, at + len(one[0]))
        ]
        return max(found, key=lambda one: one[1].length, default=None)

    def _chain(self, sent: bytes, cut: _Sent | None) -> Chain:
        """If the known part was `cut` out, a 0 stands in its place."""
        replaced = cut or self._known(sent)
        start, parent = replaced or (b"", None)
        tail = sent[2 if cut else len(start) :]
        if parent and tail.lstrip() == b"]":
            return parent
        rest = b"[" + tail.lstrip()[1:] if parent else sent
        try:
            added = [bytes(item) for item in _items(rest)]
        except (msgspec.DecodeError, UnicodeError):
            added = [Blob.of(item).data for item in loads(rest)]
        chain = Chain(parent, [self._message(raw) for raw in added])
        with self._session.lock:
            if replaced and parent and parent.parent and replaced in self._recent:
                self._recent.remove(replaced)
            self._recent.appendleft((start + tail[:-1].rstrip(), chain))
        return chain

    def _message(self, raw: bytes) -> Blob:
        if raw not in self._messages:
            self._messages[raw] = Blob.of(self._redact(loads(raw)))
        return self._messages[raw]

    def _upload(self, request: Any, path: str) -> Call | None:
        media, model = _MEDIA.search(path), _MODEL_IN_FORM.search(request.content)
        if not (media and model):
            return None
        params = self._redact({"body": _raw_body(request)})
        return Call("model", model.group(1).decode(errors="replace"), Request.of(media.group(1), params))

    def other_call(self, request: Any) -> Call:
        url = request.url
        query: dict[str, list[str]] = {}
        for name, value in parse_qsl(url.query.decode(), keep_blank_values=True):
            self._session.redactor.learn_field(name, value)
            query.setdefault(name, []).append(value)
        try:
            body = loads(request.content) if request.content else None
        except ValueError:
            body = _raw_body(request)
        sent = {"method": request.method, "host": url.host, "path": url.path, "query": query, "body": body}
        params = self._redact(sent)
        name = f"{request.method} {params['host']}{params['path']}"
        guess = "read" if request.method in ("GET", "HEAD", "OPTIONS") else "write"
        said = self._session.project.settings.effects.get(name)
        call = Call("http", name, Request.of("http", params), said or guess, "configured" if said else "guessed")
        if (self._session.rerun or self._session.resuming) and (
            secret := missing_secret([sent, list(request.headers.values())])
        ):
            call.missing_secrets["request"] = secret
        return call


def _api(path: str, fields: dict[str, Any]) -> str | None:
    if "anthropic_version" in fields:  # Claude on Bedrock or Vertex
        return "messages"
    named = "model" in fields or _MODEL_IN_PATH.search(path)
    known = next((api for ending, api in _APIS.items() if path.endswith(f"/{ending}")), None)
    if known and (named or (known != "messages" and fields.keys() & _PROMPTS)):
        return known
    if fields.keys() & _PROMPTS and (named or _MEDIA.search(path)):
        return "/".join(re.split("[/:]", path)[-2 if _MEDIA.search(path) else -1 :])
    return None


def _raw_body(request: Any) -> Any:
    content = request.content
    if boundary := request.headers.get("content-type", "").partition("boundary=")[2].strip('"'):
        content = content.replace(boundary.encode(), b"boundary")  # it is random
    if len(content) <= _MAX_RAW_BODY and not (tree := values.encode(content)).get("binary"):
        return tree["value"]
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
