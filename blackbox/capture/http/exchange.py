"""One HTTP call as a step: recorded as its bytes go by, or served in the form that they had."""

from __future__ import annotations

import contextlib
import dataclasses
from types import ModuleType
from typing import Any, NoReturn

from blackbox.capture.hooks import HookSite, catching_misfit, raise_for_agent
from blackbox.capture.http import aws, compression, history, reading, sdks, sign_in
from blackbox.capture.http.background import Background
from blackbox.capture.http.changing import changed_request
from blackbox.capture.http.errands import Errands, rebuilt
from blackbox.engine import stored_conversation
from blackbox.engine.call import Call
from blackbox.engine.rules import Mode
from blackbox.engine.scope import Caller, Halt, Turn, reaching_out
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits
from blackbox.store.redaction import missing_secret
from blackbox.trace import values
from blackbox.trace.background import answered_by, awaits_reply
from blackbox.trace.content import Blob, dumps, loads
from blackbox.trace.providers import Reply, format_of, has_ended, hosted, read_reply, sse, write_reply
from blackbox.trace.providers.openai_usage import billed_in_headers
from blackbox.trace.reasons import HoldReason
from blackbox.trace.text import brief
from blackbox.trace.values.foreign import kept_headers

HTTP_SITE = HookSite("an HTTP call", may_write=True)


class HttpExchange:
    turn: Turn

    def __init__(self, http: ModuleType, caller: Caller, request: Any) -> None:
        self.request = request
        self.streamed = False
        # Whether the client leaves it to the agent to decompress the body.
        self.is_read_raw = False
        self._http = http
        self._caller = caller
        self._session = session_of(caller.scope)
        self._response: Any = None
        self._reply: Reply | None = None
        self._chunks: list[bytes] = []
        # The stream since the end of its last whole event.
        self._tail = b""
        self._finished = False
        # What the outcome of a live call is to keep beside the response.
        self._kept: dict[str, Any] = {}

    def begin(self) -> Waits[None]:
        """Ask the session what the call gets, and start its step. An SDK's retry continues the step that failed."""
        reading.learn_secrets(self._session, self.request)
        call = self._describe()
        sign_ins = sign_in.SignIns.of(self._session)
        lacking = call.missing_secrets.items()
        call.missing_secrets = {name: secret for name, secret in lacking if not sign_ins.can_replace(secret)}
        earlier = sdks.latest_turn(self._caller)
        if earlier and self._is_retry_of(earlier, call):
            self.turn = earlier
            if earlier.action == "execute":
                self._session.steps.retry(earlier)
        else:
            self.turn = yield from self._session.begin(self._caller, call)
            sdks.set_latest_turn(self.turn, self._caller)
        outcome = self._outcome_to_serve()
        if call.kind == "http" and self.turn.action == "serve" and self._session.rules.mode is not Mode.REPLAY:
            sign_ins.note_served(self.request, call, outcome)
        was_cut_short = "status" in outcome and (self._recorded_in_part() or "exception" in outcome)
        self.streamed = bool(outcome.get("stream") or was_cut_short)
        if self.turn.action == "serve" and not self.streamed:
            try:
                yield from self._session.due(self.turn)
            except BaseException as error:
                self.fail(error)
                raise

    def _describe(self) -> Call:
        return reading.describe_request(self._session, self.request)

    def _is_retry_of(self, earlier: Turn, call: Call) -> bool:
        headers = self.request.headers
        is_retry = headers.get("x-stainless-retry-count", "0") != "0"
        is_retry = is_retry or headers.get("amz-sdk-request", "attempt=1").partition(";")[0] != "attempt=1"
        if not is_retry or self._session.halted:
            return False
        return earlier.ended and earlier.call.request.key == call.request.key

    # Executing

    def keep(self, **facts: Any) -> None:
        """Add to the outcome of a live call what its client will need in order to serve it."""
        self._kept |= facts

    def prepare(self) -> Errands[Any]:
        """Return the request to send, with real cookies and tokens in place of any that were served."""
        if not (self._session.rerun or self._session.resuming):
            return (yield from self._prepare())
        sign_ins = sign_in.SignIns.of(self._session)
        try:
            if self.turn.call.kind == "http":
                sign_ins.require_cookies_of_served_tools(self.request)
            request = yield from sign_ins.around(self._http, self._prepare(), in_body=self.turn.call.kind != "model")
        except sign_in.SignedOut as lack:
            self.give_up(HoldReason.SIGNED_OUT, str(lack))
        return request

    def _prepare(self) -> Errands[Any]:
        """Return the request as this run changes it. That of a re-run leaves the provider no way to act unasked."""
        request = aws.signed_again(self._http, self._session, self.request, self._changed_request())
        if not (self._session.rules.holds_writes and self.turn.step.api == "responses"):
            return request
        body = loads(request.content)
        conversation = stored_conversation.named_in(body)
        if conversation:
            earlier = yield from history.earlier_items(self._http, self._session, request, conversation)
            if earlier is None:
                self.give_up(HoldReason.NO_HISTORY)
            self._kept[stored_conversation.EARLIER_UP_TO] = earlier[-1].get("id") if earlier else ""
            del body["conversation"]
            so_far = history.as_input(self._session, earlier, conversation)
            body["input"] = so_far + stored_conversation.input_items(body)
        if _offers_mcp(body):
            view = self._session.provider_view()
            hosted.put_under_approval(body, view.free_to_run(self._session.rules), view.seen)
        elif not conversation:
            return request
        return rebuilt(self._http, request, content=dumps(body))

    def give_up(self, reason: HoldReason, detail: str = "") -> NoReturn:
        """Hold a call that was to be sent."""
        self.turn.call = dataclasses.replace(self.turn.call, obstacle=reason, obstacle_detail=detail)
        self._session.hold_at_obstacle(self.turn)
        raise AssertionError("Only a recording goes past an obstacle, and it runs no errands.")

    def _changed_request(self) -> Any:
        """Return the request, with what a fork has changed in it."""
        request = self.request
        secret = missing_secret(list(request.headers.values())) if self._session.rerun else None
        if secret and not sign_in.SignIns.of(self._session).can_replace(secret):
            self._session.note(f"A live call went out with {secret} for its key. Set that variable.")
        return changed_request(self._http, self._session, self.turn, request)

    def receive(self, response: Any) -> bool:
        """Take in a live response, and say whether its body is still to come."""
        self._response = response
        media_type = response.headers.get("content-type", "")
        asked_for_stream = self._asks_for_stream() and response.status_code < 400
        is_stream = "event-stream" in media_type or "ndjson" in media_type
        self.streamed = is_stream or (asked_for_stream and "json" not in media_type)
        if response.is_closed:  # a mock transport's, which comes whole
            self.finish(body=response.content)
            return False
        self._session.open_streams.add(self.abandon)
        return True

    def _asks_for_stream(self) -> bool:
        body = self.turn.call.request.body.value
        return format_of(body["api"]).is_streamed(body["api"], body["params"])

    def _has_ended(self, stream: str) -> bool:
        return has_ended(self.turn.call.request.body.value["api"], stream)

    def feed(self, chunk: bytes) -> None:
        """Take down a chunk. The provider's last event ends the step, since the connection may stay open."""
        self._chunks.append(chunk)
        if not self.streamed:
            return
        self._session.stream_read(self.turn)
        if self._finished:
            return
        self._tail += chunk
        if b"\n" in chunk or b"\r" in chunk:
            text = self._tail.decode(errors="surrogateescape")
            if self._has_ended(text):
                self.finish()
            last = sse.split(text)[-1]
            self._tail = b"" if sse.is_whole(last) else last.encode(errors="surrogateescape")

    def abandon(self) -> None:
        """End the step of a body that the agent has let go of."""
        if self.turn.action == "serve":
            self._end_served()
        else:
            self.finish(partial=True)

    def fail(self, error: BaseException) -> None:
        if self._finished:
            return
        if isinstance(error, Exception) and self.turn.action == "execute":
            self.finish(error=error)
        elif self._response is not None:
            self.finish(partial=True)
        else:
            reason = "Stopped" if isinstance(error, Halt) else "Cancelled"
            self._session.end(self.turn, None, status="cancelled", error=reason)

    def finish(self, *, body: bytes | None = None, partial: bool = False, error: BaseException | None = None) -> None:
        """End the step of a live call with what has come of it."""
        if self._finished:
            return
        self._finished = True
        self._session.open_streams.discard(self.abandon)
        with catching_misfit(HTTP_SITE, self._caller.scope):
            outcome = self._live_outcome(body, error)
            if self._response is not None:
                outcome |= self._facts_of_transfer(is_whole=not (partial or error or self.request.method == "HEAD"))
            fields = self._read_outcome(outcome, partial=partial)
            self._note_if_in_background(outcome)
            content = Blob.of(outcome)
            self.turn.read_reply = (content, self._reply) if self._reply else None
            self._session.end(self.turn, content, **fields)
        self._response = None  # its stream leads back here, and a cycle would keep both until a collection
        if not partial and not error:
            self._check_reply()

    def _note_if_in_background(self, outcome: dict[str, Any]) -> None:
        if awaits_reply(self.turn.step, outcome):
            Background.of(self._session).add(self.turn)

    def _read_outcome(self, outcome: dict[str, Any], *, partial: bool) -> dict[str, Any]:
        """Add to the outcome what its body says, and return the fields that the step ends with."""
        reply = self._reply = read_reply(self.turn.call.request.body.value["api"], outcome)
        if outcome.get("status", 0) >= 400:
            outcome["error"] = f"HTTP {outcome['status']}: {brief(reply.error or outcome['body'], 300)}"
        elif reply.error and self.turn.call.kind == "model":
            outcome.setdefault("error", brief(reply.error, 300))
        return self._ending_fields(outcome, reply, partial=partial)

    def _check_reply(self) -> None:
        """Stop before the agent has a reply that it must not act on, or a request for approval that is not for it."""
        session, turn = self._session, self.turn
        session.check_reply(turn)
        if turn.step.fetches and (asker := Background.of(session).take(turn.step.fetches)):
            session.check_reply(asker)
        if not session.rules.holds_writes or "mcp_approval_request" not in str(turn.step.outcome.get("body")):
            return
        # A served reply was put under approval only if it comes from a re-run that was held at it.
        if turn.action == "serve" and not (session.recording and session.recording.status == "held"):
            return
        if turn.step.api == "responses" and (call := session.provider_view().call_awaiting_approval(turn)):
            session.hold_unless_allowed(self._caller, call)

    def _live_outcome(self, body: bytes | None, error: BaseException | None) -> dict[str, Any]:
        redactor = self._session.redactor
        outcome: dict[str, Any] = {}
        if self._response is not None:
            outcome = self._redacted_response(self._decoded_body() if body is None else body)
        outcome |= redactor.redact({"url": str(self.request.url)} | self._kept)
        if error:
            outcome |= redactor.redact({"error": values.describe(error), "exception": values.encode(error)})
        return outcome

    def _facts_of_transfer(self, *, is_whole: bool) -> dict[str, str]:
        """Return what a client may look at, and what the stored status and the decoded body do not tell."""
        response, facts = self._response, {}
        if response.reason_phrase != self._http.codes.get_reason_phrase(response.status_code):
            facts["reason"] = response.reason_phrase
        if "content-encoding" in response.headers:
            facts["encoding"] = response.headers["content-encoding"]
        elif "content-length" in response.headers and not is_whole:
            facts["length"] = response.headers["content-length"]
        return dict(self._session.redactor.redact(facts)) if facts else {}

    def _ending_fields(self, outcome: dict[str, Any], reply: Reply, *, partial: bool) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if "error" in outcome:
            fields |= {"status": "error", "error": outcome["error"]}
        if partial and not (self.streamed and isinstance(outcome["body"], str) and self._has_ended(outcome["body"])):
            fields["partial"] = True
        has_sampled = reply.usage or reply.text or reply.tool_calls or "error" not in outcome
        if self.turn.call.kind == "model" and has_sampled:
            return fields | self._charges(self.turn.call.name, reply, outcome)
        asker = answered_by(self.turn.step, outcome, self._session.trace.steps)
        if asker and asker.executed:
            return fields | self._charges(asker.name, read_reply(asker.api, outcome), outcome)
        return fields

    def _charges(self, model: str, reply: Reply, outcome: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that say what a reply has cost."""
        with reaching_out():  # loading the prices is no part of the agent's work
            cost = self._session.project.catalog.cost(model, reply.usage, outcome["url"])
        fields: dict[str, Any] = {"cost": billed_in_headers(outcome.get("headers", {})) or cost}
        if usage := reply.usage:
            fields.update(input_tokens=usage.input, output_tokens=usage.output, cached_tokens=usage.cached or None)
        return fields

    def _decoded_body(self) -> bytes:
        raw, self._chunks = b"".join(self._chunks), []
        encoding = self._response.headers.get("content-encoding")
        if not encoding:
            return raw
        parts = []
        twin = self._http.Response(200, headers={"content-encoding": encoding}, stream=self._http.ByteStream(raw))
        with contextlib.suppress(self._http.DecodingError):  # an abandoned body is cut short
            for part in twin.iter_bytes():
                parts.append(part)
        body = b"".join(parts)
        if self.is_read_raw:
            self.keep(compressed=None if self.streamed else compression.find_recipe(encoding, raw, body))
        return body

    def _redacted_response(self, body: bytes) -> dict[str, Any]:
        redactor, response = self._session.redactor, self._response
        for cookie in response.headers.get_list("set-cookie"):
            redactor.learn_field("cookie", cookie)
        fields: dict[str, Any] = {"status": response.status_code}
        if self.turn.call.kind == "http":
            fields |= redactor.redact(sign_in.cookies_to_store(self.request, response))
        if self.streamed:
            fields |= {"stream": True, "body": redactor.redact_stream(body.decode(errors="ignore"))}
        elif (tree := values.encode(body)).get("binary"):
            fields["body"] = redactor.redact(tree)
        else:
            sign_in.learn_from_xml(redactor, tree["value"])
            fields["body"] = redactor.redact_body(tree["value"])
        # The headers come last, to be redacted with what the body has taught.
        return {"headers": redactor.redact(kept_headers(response.headers))} | fields

    # Serving

    def _outcome_to_serve(self) -> dict[str, Any]:
        """Return the turn's outcome. An imported reply is written in the form that this request asks for."""
        outcome: dict[str, Any] = self.turn.outcome.value if self.turn.outcome else {}
        if "reply" not in outcome:
            return outcome
        body = self.turn.call.request.body.value
        return write_reply(body["api"], Reply.from_json(outcome["reply"]), body["params"], {})

    def _recorded_in_part(self) -> bool:
        recorded = self.turn.recorded
        return bool(recorded and recorded.partial and self.turn.outcome is recorded.response)

    def served_response(self, stream: Any) -> Any:
        """Return the response, whose body comes from `stream` if it is `streamed`, or raise the recorded failure."""
        outcome = self._outcome_to_serve()
        if self.streamed:
            self._session.open_streams.add(self.abandon)
        else:
            self.deliver()
            self._raise_recorded_error()
        headers = dict(outcome["headers"])
        if outcome["status"] >= 400:
            headers["x-should-retry"] = "false"  # it is the last of the attempts that were made
        if not self.streamed:
            body = b"".join(self.served_pieces())
            headers["content-length"] = str(len(body))
            stream = self._http.ByteStream(body)
        if "length" in outcome:
            headers["content-length"] = outcome["length"]
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        raw_headers += [(b"set-cookie", cookie.encode()) for cookie in outcome.get("cookie_given", ())]
        extensions = {"blackbox_encoding": outcome.get("encoding")}
        if outcome.get("compressed") and not self.streamed:
            extensions["blackbox_recipe"] = outcome["compressed"]
        elif "compressed" in outcome:
            self._session.note("A compressed response was served with the same content, but not in the same bytes.")
        if "reason" in outcome:
            extensions["reason_phrase"] = outcome["reason"].encode()
        return self._http.Response(outcome["status"], headers=raw_headers, stream=stream, extensions=extensions)

    def served_pieces(self) -> list[bytes]:
        """Return the body to serve. That of a stream is in one piece for each event."""
        outcome = self._outcome_to_serve()
        body = self._session.redactor.refill(outcome["body"], as_json=True)
        if not isinstance(body, str):
            return [values.read(body)]
        if outcome.get("stream"):
            return [event.encode() for event in sse.split(body)]
        return [body.encode()]

    def before_last_piece(self) -> Waits[None]:
        if not self._recorded_in_part():
            yield from self._session.due(self.turn)
            self.deliver()

    def after_last_piece(self) -> Waits[None]:
        if self._recorded_in_part():
            yield from self._session.overrun(self.turn)
        self._raise_recorded_error()

    def deliver(self) -> None:
        """End the step of a served call, whose whole reply the agent is about to have."""
        if self.turn.outcome:
            self._note_if_in_background(self.turn.outcome.value)
        self._end_served()
        self._check_reply()

    def _end_served(self) -> None:
        self._session.open_streams.discard(self.abandon)
        self._session.deliver(self.turn)

    def _raise_recorded_error(self) -> None:
        if exception := self._outcome_to_serve().get("exception"):
            raise_for_agent(self._session.rebuild(exception))


def _offers_mcp(body: dict[str, Any]) -> bool:
    return any(tool.get("type") == "mcp" for tool in hosted.offered(body))
