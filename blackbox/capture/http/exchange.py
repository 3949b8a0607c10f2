"""One HTTP call as a step: recorded as its bytes go by, or served in the form that they had."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from blackbox.capture.http import reading, sdks
from blackbox.engine.edits import with_note
from blackbox.engine.scope import Caller, Halt, Turn
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits
from blackbox.store.redaction import missing_secret
from blackbox.trace import values
from blackbox.trace.content import Blob, dumps, loads
from blackbox.trace.providers import WRITABLE, Reply, read_reply, sse, write_reply
from blackbox.trace.text import brief
from blackbox.trace.values.foreign import kept_headers


class Exchange:
    turn: Turn

    def __init__(self, http: ModuleType, caller: Caller, request: Any) -> None:
        self._http = http
        self._caller = caller
        self._session = session_of(caller.scope)
        self.request = request
        self._response: Any = None
        self._chunks: list[bytes] = []
        self._tail = b""
        self._done = False
        self.streamed = False

    def begin(self) -> Waits[None]:
        call = reading.describe(self._session, self.request)
        earlier = sdks.latest(self._caller)
        retrying = self.request.headers.get("x-stainless-retry-count", "0") != "0"
        if (
            retrying
            and earlier
            and earlier.ended
            and earlier.call.request.key == call.request.key
            and not self._session.halted
        ):
            self.turn = earlier
            if earlier.action == "execute":
                self._session.steps.retry(earlier)
        else:
            self.turn = yield from self._session.begin(self._caller, call)
            sdks.set_latest(self.turn, self._caller)
        outcome = self._given()
        self.streamed = bool(outcome.get("stream") or (self._recorded_in_part() and "status" in outcome))
        if self.turn.action == "serve" and not self.streamed:
            try:
                yield from self._session.due(self.turn)
            except BaseException as error:
                self.fail(error)
                raise

    # Executing

    def outgoing(self) -> Any:
        """The request, with what a fork has changed in it."""
        request, override = self.request, self._session.live_override(self.turn)
        if self._session.rerun and (secret := missing_secret(list(request.headers.values()))):
            self._session.note(f"A live call went out with {secret} for its key. Set that variable.")
        if not override:
            return request
        body = loads(request.content)
        if self.turn.note:  # onto the real messages, whose secrets the stored ones lack
            override = with_note(self.turn.step.api, body, self.turn.note)
        url = str(request.url)
        if "model" in override:
            url = re.sub(r"(?<=/deployments/)[^/]+", lambda _: override["model"], url)  # Azure names it in the path too
        headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]
        content = dumps(
            {name: value for name, value in (body | override).items() if override.get(name, ...) is not None}
        )
        return self._http.Request(request.method, url, headers=headers, content=content, extensions=request.extensions)

    def receive(self, response: Any) -> bool:
        """Take in a live response. True if its body is still to come."""
        self._response = response
        kind = response.headers.get("content-type", "")
        asked = self.turn.call.request.body.value["params"].get("stream") and response.status_code < 400
        self.streamed = "event-stream" in kind or "ndjson" in kind or bool(asked and "json" not in kind)
        if response.is_closed:  # a mock transport's, which comes whole
            self.finish(body=response.content)
            return False
        self._session.open_streams.add(self.abandon)
        return True

    def feed(self, chunk: bytes) -> None:
        """The step ends with the provider's last event, before the agent sees it: the connection may stay open."""
        self._chunks.append(chunk)
        if self.streamed:
            self._session.stream_read(self.turn)
        if self.streamed and not self._done:
            self._tail += chunk
            if b"\n" in chunk:
                if sse.has_ended(self._tail.decode(errors="replace")):
                    self.finish()
                self._tail = self._tail[max(self._tail.rfind(b"\n\n"), self._tail.rfind(b"\n\r\n"), 0) :]

    def abandon(self) -> None:
        if self.turn.action == "serve":
            self.deliver()
        else:
            self.finish(partial=True)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Exception) and self.turn.action == "execute":
            self.finish(error=error)
        elif self._response is not None:
            self.finish(partial=True)
        else:
            self._session.end(
                self.turn, None, status="cancelled", error="Stopped" if isinstance(error, Halt) else "Cancelled"
            )

    def finish(self, *, body: bytes | None = None, partial: bool = False, error: BaseException | None = None) -> None:
        if self._done:
            return
        self._done = True
        self._session.open_streams.discard(self.abandon)
        redactor, call = self._session.redactor, self.turn.call
        outcome: dict[str, Any] = {"url": redactor.redact(str(self.request.url))}
        if self._response is not None:
            outcome = self._kept(self._decoded() if body is None else body) | outcome
        fields: dict[str, Any] = {}
        if error:
            outcome |= redactor.redact({"error": values.describe(error), "exception": values.encode(error)})
        reply = read_reply(call.request.body.value["api"], outcome)
        if outcome.get("status", 0) >= 400:
            outcome["error"] = f"HTTP {outcome['status']}: {brief(reply.error or outcome['body'], 300)}"
        elif reply.error and call.kind == "model":
            outcome.setdefault("error", brief(reply.error, 300))
        if "error" in outcome:
            fields |= {"status": "error", "error": outcome["error"]}
        if partial and not (self.streamed and isinstance(outcome["body"], str) and sse.has_ended(outcome["body"])):
            fields["partial"] = True
        if call.kind == "model" and (reply.usage or "error" not in outcome):
            fields["cost"] = self._session.project.catalog.cost(call.name, reply.usage)
        if call.kind == "model" and (usage := reply.usage):
            fields |= {
                "input_tokens": usage.input,
                "output_tokens": usage.output,
                "cached_tokens": usage.cached or None,
            }
        self._session.end(self.turn, Blob.of(outcome), **fields)

    def _decoded(self) -> bytes:
        raw, self._chunks = b"".join(self._chunks), []
        encoding = self._response.headers.get("content-encoding")
        if not encoding:
            return raw
        parts = []
        twin = self._http.Response(200, headers={"content-encoding": encoding}, stream=self._http.ByteStream(raw))
        with contextlib.suppress(self._http.DecodingError):  # an abandoned body is cut short
            for part in twin.iter_bytes():
                parts.append(part)
        return b"".join(parts)

    def _kept(self, body: bytes) -> dict[str, Any]:
        redactor, response = self._session.redactor, self._response
        for cookie in response.headers.get_list("set-cookie"):
            redactor.learn_field("cookie", cookie)
        kept: dict[str, Any] = {"status": response.status_code}
        if self.streamed:
            kept |= {"stream": True, "body": redactor.redact_stream(body.decode(errors="ignore"))}
        elif (tree := values.encode(body)).get("binary"):
            kept["body"] = redactor.redact(tree)
        else:
            kept["body"] = redactor.redact_body(tree["value"])
        return {"headers": redactor.redact(kept_headers(response.headers))} | kept

    # Serving

    def _given(self) -> dict[str, Any]:
        """The outcome to serve. An imported reply is written in the form that this request asks for."""
        outcome, body = self.turn.outcome.value if self.turn.outcome else {}, self.turn.call.request.body.value
        if "reply" not in outcome:
            return outcome
        api = body["api"] if body["api"] in WRITABLE else "chat"
        return write_reply(api, Reply.from_json(outcome["reply"]), body["params"], {})

    def _recorded_in_part(self) -> bool:
        recorded = self.turn.recorded
        return bool(recorded and recorded.partial and self.turn.outcome is recorded.response)

    def served(self, stream: Any) -> Any:
        """The response, whose body comes from `stream` if it is `streamed`. Raises a recorded failure."""
        outcome = self._given()
        if self.streamed:
            self._session.open_streams.add(self.abandon)
        else:
            self.deliver()
            self.raise_recorded()
        headers = dict(outcome["headers"])
        if outcome["status"] >= 400:
            headers["x-should-retry"] = "false"  # it is the last of the attempts that were made
        if not self.streamed:
            body = b"".join(self.pieces())
            headers["content-length"], stream = str(len(body)), self._http.ByteStream(body)
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        return self._http.Response(outcome["status"], headers=raw, stream=stream)

    def pieces(self) -> Iterator[bytes]:
        outcome = self._given()
        body = self._session.redactor.refill(outcome["body"], as_json=True)
        if not isinstance(body, str):
            return iter([values.read(body)])
        return (piece.encode() for piece in (sse.split(body) if outcome.get("stream") else [body]))

    def before_last_piece(self) -> Waits[None]:
        if not self._recorded_in_part():
            yield from self._session.due(self.turn)
            self.deliver()

    def after_last_piece(self) -> Waits[None]:
        if self._recorded_in_part():
            yield from self._session.overrun(self.turn)
        self.raise_recorded()

    def deliver(self) -> None:
        self._session.open_streams.discard(self.abandon)
        self._session.deliver(self.turn)

    def raise_recorded(self) -> None:
        if self.turn.outcome and (exception := self.turn.outcome.value.get("exception")):
            raise self._session.rebuild(exception)
