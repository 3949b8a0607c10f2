"""Writing runs to a file: a bundle, or OpenTelemetry GenAI spans."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import zstandard

from blackbox.store import Store, load
from blackbox.trace import values
from blackbox.trace.content import dumps
from blackbox.trace.errors import UsageError
from blackbox.trace.providers import Message, Reply
from blackbox.trace.run import Summary, Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text
from blackbox.trace.transcript import conversation, offered_tools
from blackbox_importers import bundles
from blackbox_importers.dialects.own import RUN, STEP

EXPORT_FORMATS = ("bundle", "otel")
# OTLP's numbers for a span's kind and status.
_INTERNAL_SPAN = 1
_CLIENT_SPAN = 3
_ERROR_STATUS = 2


def export(
    runs: Iterable[Summary | str], path: str | os.PathLike[str], *, format: str = "bundle", source: bool = False
) -> list[str]:
    """Write the runs to a file, or with `-` to standard output. Returns the ids of all that it holds.

    A bundle holds their forks and proofs too. Of their source it holds the cited lines, or with `source` all.
    A name that ends in `.gz` or `.zst` is compressed.
    """
    if format not in EXPORT_FORMATS:
        raise UsageError(f"{format!r} is no format. Use one of: {', '.join(EXPORT_FORMATS)}.")
    if source and format != "bundle":
        raise UsageError("Only a bundle can hold the source.")
    if isinstance(runs, Summary | str):
        runs = [runs]
    traces = list({trace.id: trace for trace in map(load, runs)}.values())
    if not traces:
        raise UsageError("Name the runs to export.")
    written: list[str] = []

    def note_ids(found: Iterable[Trace]) -> Iterator[Trace]:
        for trace in found:
            written.append(trace.id)
            yield trace

    if format == "bundle":
        found = note_ids(bundles.with_descendants(Store(traces[0].store), traces))
        lines: Iterable[bytes] = bundles.write_lines(found, source=source)
    else:
        lines = [dumps({"resourceSpans": list(map(_resource, note_ids(traces)))})]
    with replace_when_whole(path) as file:
        for line in lines:
            file.write(line + b"\n")
    return written


@contextlib.contextmanager
def replace_when_whole(given: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of an earlier one only once it is whole."""
    if os.fspath(given) == "-":
        yield sys.stdout.buffer
        return
    path = Path(given).expanduser()
    special = path.exists() and not path.is_file()  # a pipe or a device, which is written in place
    draft = path
    if not special:
        draft = path.with_name(f".{path.name[:100]}.{os.getpid()}")
    opener: Any = {".gz": gzip.open, ".zst": zstandard.open}.get(path.suffix, open)
    try:
        with opener(draft, "wb") as file:
            yield file
        if not special:
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from None
    finally:
        with contextlib.suppress(OSError):
            if not special:
                draft.unlink()


def _resource(trace: Trace) -> dict[str, Any]:
    about = {"name": trace.name, "passed": trace.passed, "error": trace.error, "output": trace.plain_output}
    about["arguments"] = values.plain(trace.header("arguments"))
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": trace.name, RUN: about}
    root = _span(trace, 0, None, f"invoke_agent {trace.name}", (0.0, trace.seconds or 0.0), attributes, trace.error)
    spans = [root, *(_step_span(trace, step) for step in trace.steps)]
    resource = {"attributes": _attributes({"service.name": trace.name})}
    return {"resource": resource, "scopeSpans": [{"scope": {"name": "blackbox"}, "spans": spans}]}


def _step_span(trace: Trace, step: Step) -> dict[str, Any]:
    own = {"number": step.number, "kind": step.kind, "parent": step.parent, "effect": step.effect, "agent": step.agent}
    output = step.plain_output or {}
    if step.kind == "model":
        operation = "embeddings"
        attributes = {}
        if step.api != "embeddings":
            operation = "chat"
            attributes = _model_attributes(step)
        attributes |= {"gen_ai.operation.name": operation, "gen_ai.request.model": step.name}
        counts = {"input": step.input_tokens, "output": step.output_tokens, "cache_read.input": step.cached_tokens}
        if any(counts.values()):
            attributes |= {f"gen_ai.usage.{name}_tokens": tokens for name, tokens in counts.items()}
    else:
        operation = "execute_tool" if step.kind == "tool" else step.kind
        attributes = {"gen_ai.operation.name": operation, "gen_ai.tool.name": step.name}
        attributes["gen_ai.tool.call.arguments"] = step.plain_input
        if "result" in output:
            attributes["gen_ai.tool.call.result"] = as_text(output["result"])
            own |= {"result": output["result"], "shown": step.outcome.get("shown")}
    times = (step.started, step.started + (step.seconds or 0.0))
    return _span(
        trace, step.number, step.parent or 0, f"{operation} {step.name}", times, attributes | {STEP: own}, step.error
    )


def _model_attributes(step: Step) -> dict[str, Any]:
    params = step.request.body.value["params"]
    found = {f"gen_ai.request.{name}": params.get(name) for name in ("temperature", "top_p", "max_tokens")}
    tools = [{"type": "function", "name": name} | rest for name, rest in offered_tools(step.request).items()]
    found |= {
        "gen_ai.input.messages": list(map(_genai_message, conversation(step.request))) or None,
        "gen_ai.tool.definitions": tools or None,
    }
    if step.response and not step.error:
        reply = step.reply
        message = _genai_message(Message("assistant", reply.text, reply.tool_calls))
        found["gen_ai.output.messages"] = [message | {"finish_reason": _finish_reason(reply)}]
    return found


def _finish_reason(reply: Reply) -> str:
    if reply.truncated:
        return "length"
    if reply.tool_calls:
        return "tool_call"
    return "stop"


def _genai_message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id, "response": message.text})
    elif message.text or not message.tool_calls:
        parts.append({"type": "text", "content": message.text})
    parts += [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls]
    return {"role": message.role, "parts": parts}


def _span(
    trace: Trace,
    number: int,
    parent: int | None,
    name: str,
    times: tuple[float, float],
    attributes: dict[str, Any],
    error: str | None,
) -> dict[str, Any]:
    def identifier(part: object, digits: int) -> str:
        return hashlib.sha256(f"{trace.id} {part}".encode()).hexdigest()[:digits]

    start, end = (str((round(trace.started_at * 1e6) + round(seconds * 1e6)) * 1000) for seconds in times)
    span: dict[str, Any] = {"traceId": identifier("trace", 32), "spanId": identifier(number, 16), "name": name}
    if parent is not None:
        span["parentSpanId"] = identifier(parent, 16)
    span["kind"] = _CLIENT_SPAN if "gen_ai.request.model" in attributes else _INTERNAL_SPAN
    span |= {"startTimeUnixNano": start, "endTimeUnixNano": end, "attributes": _attributes(attributes), "status": {}}
    if error:
        span["status"] = {"code": _ERROR_STATUS, "message": error}
    return span


def _attributes(given: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _attribute_value(value)} for key, value in given.items() if value is not None]


def _attribute_value(value: Any) -> dict[str, Any]:
    if type(value) is int:
        return {"intValue": str(value)}
    if type(value) is float:
        return {"doubleValue": value}
    if isinstance(value, str):
        return {"stringValue": value}
    return {"stringValue": dumps(value).decode()}
