"""From an HTTP request to a call: what kind it is, and its content, redacted and hashed.

A conversation is sent whole each turn, so a long run would spend most of its time reading the same messages again. The
reader keeps the bytes of the latest conversations, each without its closing bracket, and what stood before it in its
body. If a request begins with such bytes, only what follows them is parsed, redacted and hashed:

    earlier   {"model":"m","input":[{"role":"user",...},{"role":"assistant",...}
    now       {"model":"m","input":[{"role":"user",...},{"role":"assistant",...},{"role":"tool",...}],"tools":...}

If what stands before the conversation has changed, the body is scanned for its fields, but no message is read again.
"""

from __future__ import annotations

import hashlib
import re
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from blackbox.capture.http import sign_in
from blackbox.capture.mcp.messages import tools_called_in
from blackbox.engine.call import Call
from blackbox.engine.effects import effect_of
from blackbox.engine.session import Session
from blackbox.store.redaction import missing_secret
from blackbox.trace import origin, values
from blackbox.trace.content import CONVERSATION_FIELDS, NO_CONVERSATION, Blob, Chain, Request, loads
from blackbox.trace.providers import addresses

# Every operation of many of AWS's services is a POST to `/`, and a header names it.
_AWS_READ = re.compile(r"\.(?:Batch|Transact)?(?:Get|List|Describe|Query|Scan)\w*$")
_MODEL_IN_FORM = re.compile(rb'name="model"\r\n\r\n([^\r]{1,200})')
_ENDS = re.compile(rb"\s*[,\]]")
_MAX_RAW_BODY = 1 << 20
_MATCHED_TO_FIND = 200

_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _SentConversation(NamedTuple):
    # As it was sent, without the closing bracket.
    start: bytes
    chain: Chain
    # Its field, and the body up to it.
    field: str
    head: bytes

    def is_at(self, sent: bytes, at: int) -> bool:
        """Say whether the conversation at this place begins with this one."""
        return sent.startswith(self.start, at) and _ENDS.match(sent, at + len(self.start)) is not None


def _longest(conversations: Iterable[_SentConversation]) -> _SentConversation | None:
    return max(conversations, key=lambda one: one.chain.length, default=None)


def _head_of(content: bytes, field: str, sent: bytes) -> bytes:
    """Return the part of a body that stands before its conversation, or nothing if that cannot be told."""
    head = content[: max(content.find(sent[:_MATCHED_TO_FIND]), 0)]
    try:  # the same text may also stand inside another field
        return head if list(_split_fields(head + b"0}"))[-1] == field and sent != b"[]" else b""
    except (msgspec.DecodeError, UnicodeError):
        return b""


def learn_secrets(session: Session, request: Any) -> None:
    """Teach the redactor the secrets in a request's headers and address."""
    redactor = session.redactor
    redactor.refresh()
    for name, value in request.headers.multi_items():
        redactor.learn_field(name, value)
    redactor.redact(str(request.url))


def continues_conversation(session: Session, request: Any) -> bool:
    """Say whether the request begins as one to a model did in this run, which takes no scan of its body."""
    reader = session.memo.get("reader")
    return reader is not None and reader.continued_by(request.content) is not None


def describe_request(session: Session, request: Any) -> Call:
    """Return the call that an httpx or httpx2 request makes. Its body has been read, and its secrets learned."""
    reader = session.memo.get("reader")
    if reader is None or reader.version != session.redactor.version:
        reader = session.memo["reader"] = _RequestReader(session)
    call: Call = reader.model_call(request) or reader.other_call(request)
    if session.supervisor:
        call.address = session.redactor.redact(str(request.url.copy_with(query=None, userinfo=b"")))
        call.timeout = request.extensions.get("timeout", {}).get("read")
    if session.resuming and (secret := missing_secret(list(request.headers.values()))):
        call.missing_secrets["key"] = secret
    return call


class _RequestReader:
    """Reads a run's requests. What it keeps is redacted, so it is good until the redactor learns another secret."""

    def __init__(self, session: Session) -> None:
        self.version = session.redactor.version
        self._session = session
        self._redact = session.redactor.redact
        # An early recording tells requests apart by less, and a re-run has to describe them as it did.
        self._is_early = session.replayer is not None and not origin.saw_all_clients(session.replayer.recording)
        self._bodies: dict[tuple[Any, ...], Blob] = {}
        self._messages: dict[bytes, Blob] = {}
        self._recent: deque[_SentConversation] = deque(maxlen=32)

    def model_call(self, request: Any, *, may_cut: bool = True) -> Call | None:
        """Return the request as a call of a model, or None if it is something else."""
        path = request.url.path.rstrip("/")
        if request.method != "POST" or addresses.LASTING.search(path):
            return None
        if addresses.COUNTING.search(path) and not self._is_early:
            return None
        is_tuned = addresses.GEMINI.search(path) and not addresses.MODEL.search(path)
        if is_tuned and self._is_early:
            return None
        content, cut_out = self._without_known_messages(request.content) if may_cut else (request.content, None)
        try:
            fields: dict[str, Any] = _split_fields(content)
        except (msgspec.DecodeError, UnicodeError):  # Python's own JSON allows more, such as NaN
            cut_out = None
            try:
                fields = {name: Blob.of(value).data for name, value in loads(request.content).items()}
            except (ValueError, AttributeError):
                return self._upload_call(request, path)
        api = addresses.api_of(path, fields)
        if api is None:
            return None
        if self._is_early:
            api = api.removeprefix("api/")
        field = _conversation_field(api, fields)
        if cut_out and cut_out.field != field:  # here, that list is not the conversation
            return self.model_call(request, may_cut=False)
        chain = self._read_conversation(request.content, field, bytes(fields.pop(field)), cut_out) if field else None
        # What shapes the answer without being in the body.
        beside = {"field": field, "beta": request.headers.get("anthropic-beta"), "model": None}
        if "model" not in fields and (in_path := addresses.MODEL.search(path)):
            on_bedrock = None if self._is_early else addresses.BEDROCK.search(path)
            beside["model"] = on_bedrock["model"] if on_bedrock else in_path[1]
        elif is_tuned:  # its address names an endpoint of its own
            beside["model"] = path.rpartition("/")[2].partition(":")[0]
        body = self._read_body(api, fields, beside)
        return Call("model", str(body.value["params"].get("model") or beside["model"] or api), Request(body, chain))

    def continued_by(self, content: bytes) -> _SentConversation | None:
        """Return the longest recent conversation that this body begins with, at the same place."""
        same_head = (one for one in list(self._recent) if one.head and content.startswith(one.head))
        return _longest(one for one in same_head if one.is_at(content, len(one.head)))

    def _without_known_messages(self, content: bytes) -> tuple[bytes, _SentConversation | None]:
        """Put a 0 in place of the known messages, so that they are not even scanned, and return those too."""
        known = self.continued_by(content)
        if known is None:
            return content, None
        return known.head + b"[0" + content[len(known.head) + len(known.start) :], known

    def _read_conversation(self, content: bytes, field: str, sent: bytes, cut_out: _SentConversation | None) -> Chain:
        known = cut_out or _longest(one for one in list(self._recent) if one.is_at(sent, 0))
        if known is None:
            chain = Chain(None, self._read_messages(sent))
            start = sent[:-1].rstrip()
        else:
            rest = sent[len(b"[0" if cut_out else known.start) :]
            if rest.lstrip() == b"]":
                return known.chain
            chain = Chain(known.chain, self._read_messages(b"[" + rest.lstrip().removeprefix(b",")))
            start = known.start + rest[:-1].rstrip()
        head = cut_out.head if cut_out else _head_of(content, field, sent)
        with self._session.lock:
            # The longer one takes its place. An opening stays, since other conversations may start from it.
            if known and known.chain.parent and known in self._recent:
                self._recent.remove(known)
            self._recent.appendleft(_SentConversation(start, chain, field, head))
        return chain

    def _read_messages(self, array: bytes) -> list[Blob]:
        try:
            items = [bytes(item) for item in _split_items(array)]
        except (msgspec.DecodeError, UnicodeError):
            items = [Blob.of(item).data for item in loads(array)]
        return [self._message(item) for item in items]

    def _read_body(self, api: str, fields: dict[str, Any], beside: dict[str, Any]) -> Blob:
        sent = tuple((name, bytes(raw)) for name, raw in fields.items())
        key = (api, *beside.values(), sent)
        if key not in self._bodies:
            params = self._redact({name: loads(raw) for name, raw in sent})
            given = {name: value for name, value in beside.items() if value}
            self._bodies[key] = Blob.of({"api": api, "params": params} | given)
        return self._bodies[key]

    def _message(self, raw: bytes) -> Blob:
        if raw not in self._messages:
            self._messages[raw] = Blob.of(self._redact(loads(raw)))
        return self._messages[raw]

    def _upload_call(self, request: Any, path: str) -> Call | None:
        media, model = addresses.MEDIA.search(path), _MODEL_IN_FORM.search(request.content)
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
        sent = {"method": request.method, "host": url.host, "path": url.path, "query": query, "body": _body_of(request)}
        is_sign_in = sign_in.grant_in(request) is not None
        if is_sign_in and not self._is_early:
            sent["body"] = _without_assertions(sent["body"])
        if not self._is_early:
            sent |= {name: request.headers[name] for name in ("range", "x-amz-target") if name in request.headers}
        params = self._redact(sent)
        name = f"{request.method} {params['host']}{params['path']}{params.get('x-amz-target', '')}"
        session = self._session
        effect, basis = session.project.settings.effects.get(name), "configured"
        if effect is None:
            reads = request.method in ("GET", "HEAD", "OPTIONS") or _AWS_READ.search(params.get("x-amz-target", ""))
            reads = reads or addresses.COUNTING.search(url.path)
            effect, basis = ("read" if reads or sign_in.only_signs_in(request) else "write"), "guessed"
        # A batch of MCP calls is one request, which is no way around the rule for payments.
        if any(effect_of(tool, None, session.project.settings)[0] == "money" for tool in tools_called_in(request)):
            effect, basis = "money", "guessed"
        call = Call("http", name, Request.of("http", params), effect, basis)
        call.cacheable = is_sign_in or (request.method in ("GET", "HEAD") and effect == "read")
        if is_sign_in:
            call.default_outcome = Blob.of(sign_in.made_up_token(call))
        if (session.rerun or session.resuming) and (secret := missing_secret([sent, list(request.headers.values())])):
            call.missing_secrets["request"] = secret
        return call


def _conversation_field(api: str, fields: dict[str, Any]) -> str | None:
    if api in NO_CONVERSATION:
        return None
    for name in CONVERSATION_FIELDS:
        if name in fields and memoryview(fields[name])[0] == ord("["):
            return name
    return None


def _without_assertions(body: Any) -> Any:
    """Leave out of a request for a token what is signed anew each time, with the time in it."""
    if isinstance(body, dict):
        return {name: value for name, value in body.items() if not name.endswith(("assertion", "subject_token"))}
    return re.sub(r"(assertion=|subject_token=)[^&]*", r"\1", body) if isinstance(body, str) else body


def _body_of(request: Any) -> Any:
    if not request.content:
        return None
    try:
        return loads(request.content)
    except ValueError:
        return _raw_body(request)


def _raw_body(request: Any) -> Any:
    content = request.content
    if boundary := request.headers.get("content-type", "").partition("boundary=")[2].strip('"'):
        content = content.replace(boundary.encode(), b"boundary")  # it is random
    if len(content) <= _MAX_RAW_BODY and not (tree := values.encode(content)).get("binary"):
        return tree["value"]
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
