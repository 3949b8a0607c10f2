"""A run as OTLP/JSON: a span for the agent, and one for each step. `dialects/own.py` reads what is added to them."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, urlsplit

from blackbox.trace import values
from blackbox.trace.asked import pair_calls
from blackbox.trace.content import dumps
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import offered_tools
from blackbox_importers.dialects.own import RUN, STEP
from blackbox_importers.otel_export.model_calls import model_attributes
from blackbox_importers.otel_export.provider_names import provider_name
from blackbox_importers.spans import mapping

# OTLP's numbers for a span's kind and status.
_INTERNAL = 1
_CLIENT = 3
_ERROR_STATUS = 2
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_INT64 = range(-(2**63), 2**63)
# An error that was raised is kept as the last line of its traceback, and one of HTTP begins with its status.
_ERROR_TYPE = re.compile(r"HTTP (\d{3})\b|(?:[a-z_]\w*\.)*([A-Z]\w*)(?::|$)")


@dataclass
class _Span:
    name: str
    kind: int
    attributes: dict[str, Any]


def resource_spans(trace: Trace) -> dict[str, Any]:
    """Return a run as one entry of OTLP's `resourceSpans`."""
    resource = {"attributes": _attributes({"service.name": trace.name})}
    scope = {"scope": {"name": "blackbox"}, "spans": _SpanWriter(trace).spans()}
    return {"resource": resource, "scopeSpans": [scope]}


class _SpanWriter:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._models = [step for step in trace.steps if step.kind == "model"]
        self._answered = pair_calls(trace.steps).answered
        # A reply that a fork wrote has no address, so it borrows that of another call of its model.
        self._addresses = {(step.api, step.name): address for step in self._models if (address := _address_of(step))}
        # The tools that models have been offered so far.
        self._offered: dict[str, dict[str, Any]] = {}

    def spans(self) -> list[dict[str, Any]]:
        trace = self._trace
        written = [self._write(self._run_span(), 0, None, 0.0, trace.seconds, trace.error)]
        for step in trace.steps:
            span = self._step_span(step)
            written.append(self._write(span, step.number, step.parent or 0, step.started, step.seconds, step.error))
        return written

    def _run_span(self) -> _Span:
        trace = self._trace
        about = {"name": trace.name, "passed": trace.passed, "error": trace.error, "output": trace.plain_output}
        about["arguments"] = values.plain(trace.header("arguments"))
        if trace.fidelity not in (None, "replayable"):  # its spans alone may look whole
            about["missing"] = trace.missing
        chats = [step for step in self._models if step.api != "embeddings"] or self._models
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": self._provider_of(chats[0]) if chats else "unknown",
            "gen_ai.agent.name": trace.name,
            "gen_ai.conversation.id": trace.session,
            "error.type": _error_type(trace.error),
            RUN: about,
        }
        if len({step.name for step in chats}) == 1:
            attributes["gen_ai.request.model"] = chats[0].name
        return _Span(f"invoke_agent {trace.name}", _INTERNAL, attributes)

    def _step_span(self, step: Step) -> _Span:
        own: dict[str, Any] = {name: getattr(step, name) for name in ("number", "kind", "parent", "effect", "agent")}
        if step.kind == "model":
            span = self._model_span(step)
        elif step.kind == "tool":
            span = self._tool_span(step)
        else:
            span = _other_span(step)
            own |= {"name": step.name, "input": step.plain_input}
        output = step.plain_output or {}
        if "result" in output:
            own |= {"result": output["result"], "shown": step.outcome.get("shown")}
        span.attributes |= {"error.type": _error_type_of_step(step), STEP: own}
        return span

    def _model_address(self, step: Step) -> SplitResult | None:
        return _address_of(step) or self._addresses.get((step.api, step.name))

    def _provider_of(self, step: Step) -> str:
        return provider_name(self._model_address(step), step.api, step.name)

    def _model_span(self, step: Step) -> _Span:
        self._offered |= offered_tools(step.request)
        attributes = model_attributes(step, self._provider_of(step)) | _server(self._model_address(step))
        operation = attributes["gen_ai.operation.name"]
        if operation != "embeddings" and not attributes.get("gen_ai.conversation.id"):
            attributes["gen_ai.conversation.id"] = self._trace.session
        return _Span(f"{operation} {step.name}", _CLIENT, attributes)

    def _tool_span(self, step: Step) -> _Span:
        call, output = self._answered.get(step), step.plain_output or {}
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": self._offered.get(step.name, {}).get("description") or None,
            "gen_ai.tool.call.id": call.id if call and call.id else None,
            "gen_ai.tool.call.arguments": step.plain_input,
            "gen_ai.agent.name": step.agent,
        }
        if "result" in output:
            attributes["gen_ai.tool.call.result"] = as_text(output["result"])
        return _Span(f"execute_tool {step.name}", _INTERNAL, attributes)

    def _write(
        self, span: _Span, number: int, parent: int | None, started: float, seconds: float | None, error: str | None
    ) -> dict[str, Any]:
        written: dict[str, Any] = {
            "traceId": self._identifier("trace", 32),
            "spanId": self._identifier(number, 16),
            "name": span.name,
            "kind": span.kind,
            "startTimeUnixNano": self._nanoseconds(started),
            "endTimeUnixNano": self._nanoseconds(started + (seconds or 0.0)),
            "attributes": _attributes(span.attributes),
            "status": {"code": _ERROR_STATUS, "message": error} if error else {},
        }
        if parent is not None:
            written["parentSpanId"] = self._identifier(parent, 16)
        return written

    def _identifier(self, part: object, digits: int) -> str:
        return hashlib.sha256(f"{self._trace.id} {part}".encode()).hexdigest()[:digits]

    def _nanoseconds(self, seconds_into_run: float) -> str:
        return str((round(self._trace.started_at * 1e6) + round(seconds_into_run * 1e6)) * 1000)


def _other_span(step: Step) -> _Span:
    """Return the span of a step that is neither a model's nor a tool's. HTTP and MCP have conventions of their own."""
    given, server = step.plain_input, _server(_address_of(step))
    if step.kind == "retrieval":
        query = given.get("query", given.get("input"))
        attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": step.name}
        if isinstance(query, str):
            attributes["gen_ai.retrieval.query.text"] = query
        return _Span(f"retrieval {step.name}", _CLIENT, attributes)
    if step.kind == "mcp":
        return _Span(step.name, _CLIENT, {"mcp.method.name": step.name} | server)
    if step.kind == "http":
        method = str(given.get("method") or step.name.partition(" ")[0])
        request = {"http.request.method": method, "url.full": step.outcome.get("url")}
        if server:  # the status of an imported or a changed call is made up
            request["http.response.status_code"] = step.outcome.get("status")
        return _Span(method, _CLIENT, request | server)
    return _Span(f"{step.kind} {step.name}", _INTERNAL, {})


def _address_of(step: Step) -> SplitResult | None:
    """Return where a call was sent, if that is known and redaction has left it readable."""
    try:
        address = urlsplit(str(step.outcome.get("url") or ""))
        has_port = address.port is not None or address.scheme in _DEFAULT_PORTS
    except ValueError:
        return None
    return address if address.hostname and has_port else None


def _server(address: SplitResult | None) -> dict[str, Any]:
    if address is None:
        return {}
    return {"server.address": address.hostname, "server.port": address.port or _DEFAULT_PORTS.get(address.scheme)}


def _error_type_of_step(step: Step) -> str | None:
    if step.error and mapping(step.outcome.get("result")).get("isError") is True:
        return "tool_error"
    return _error_type(step.error)


def _error_type(error: str | None) -> str | None:
    """Return one of the few words that errors are grouped by: an HTTP status, or an exception's class."""
    if not error:
        return None
    if match := _ERROR_TYPE.match(error):
        return match[1] or match[2]
    return "_OTHER"


def _attributes(given: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _attribute_value(value)} for key, value in given.items() if value is not None]


def _attribute_value(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and value in _INT64:
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, tuple):
        return {"arrayValue": {"values": list(map(_attribute_value, value))}}
    return {"stringValue": dumps(value).decode()}
