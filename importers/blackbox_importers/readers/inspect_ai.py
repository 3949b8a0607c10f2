"""The logs of Inspect, as one JSON object or as an `.eval` archive with a member for each sample.

A sample in one epoch is a run. Its `events` hold each model call with its whole request, and each tool call. Since May
2025 they are a flat list, in which `span_begin` events make the tree of solvers, agents, tools and scorers. Before
that, `step` events marked the scorers, and a tool's event held the events inside it. The oldest logs have only the
final `messages`.

To save space, a long text is `attachment://HASH`, and a request's `input_refs` are ranges in a pool of messages.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.trace.content import MAX_DEPTH, digest, loads
from blackbox.trace.providers import Usage
from blackbox.trace.text import as_text
from blackbox_importers.dialects.fields import SpanFields
from blackbox_importers.files.archives import Archive, first_member
from blackbox_importers.files.limits import MAX_RECORD, TOO_DEEP, BrokenInput, ExpandsTooFar, UnknownFormat
from blackbox_importers.left_out import may_hold_call
from blackbox_importers.messages import MEDIA, Message
from blackbox_importers.payloads import to_json
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import Score, Span, as_count, first, items_of, mapping, microseconds, objects, text
from blackbox_importers.transcripts import Transcript

Json = dict[str, Any]
_HEADERS = ("header.json", "_journal/start.json")
_OWN_MEMBER = re.compile(r"_journal/.*|(header|summaries|reductions)\.json|samples/(.*_epoch_\d+(\.json|/.*))?")
_SAMPLE_MEMBER = re.compile(r"samples/.*_epoch_\d+\.json", re.DOTALL)
_ATTACHMENT = re.compile(r"(?:attachment|tc)://(\w+)")
_ROOT = "sample"
_SCORING = ("scorer", "scorers")
# The events that are no call: the tree, the sample's state, the sandbox, oversight, and what the sample repeats.
_NO_CALLS = {"span_begin", "span_end", "step", "subtask", "anchor", "branch", "checkpoint", "compaction"}
_NO_CALLS |= {"sample_init", "state", "store", "sandbox", "logger", "info", "input", "communication", "swarm"}
_NO_CALLS |= {"approval", "review", "sentinel", "interrupt", "error", "sample_limit", "score", "score_edit"}
# Correct, partly correct, incorrect and no answer, as Inspect's metrics count them.
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}


class Inspect(Reader):
    name = "inspect"
    title = "an Inspect log"
    keys = frozenset({"eval", "plan", "samples", "task_id", "run_id", "epoch", "model_usage", "reductions"})

    def recognises(self, opening: list[Json]) -> bool:
        return _is_header(opening[0])

    def recognises_start(self, start: bytes) -> bool:
        return _OWN_MEMBER.fullmatch(first_member(start)) is not None

    def read(self, log: LogFile) -> Iterator[Transcript | Span | Score]:
        if self.recognises_start(log.peek()):
            with log.open() as file:
                yield from _read_archive(Archive(file), log)
            return
        for record in log.records():
            if not _is_header(record.value):
                log.report_unknown(record.value, record.place)
                continue
            for number, sample in enumerate(items_of(record.value.get("samples")), 1):
                yield from _read_sample(sample, record.value, f"sample {number:,}", log)


def _is_header(value: Any) -> bool:
    spec = mapping(mapping(value).get("eval"))
    return "task" in spec and "model" in spec and ("run_id" in spec or "plan" in value)


def _read_archive(archive: Archive, log: LogFile) -> Iterator[Transcript | Span | Score]:
    """Read an `.eval`. One that is still running, or that crashed, has the journal's start in place of a header."""
    header = next((_load(archive, name) for name in _HEADERS if name in archive.names), None)
    if not _is_header(header):
        raise UnknownFormat("it is a ZIP archive without the header of an Inspect log")
    for name in archive.names:
        if _SAMPLE_MEMBER.fullmatch(name):
            try:
                yield from _read_sample(_load(archive, name), mapping(header), name, log)
            except ExpandsTooFar:
                raise
            except BrokenInput as broken:  # the other members are still whole
                log.broken = log.broken or BrokenInput(broken.what, name)
        elif name.startswith("samples/") and not name.endswith("/"):
            log.lost.add("a part of a sample that is stored in chunks", name)
        elif not _OWN_MEMBER.fullmatch(name):
            log.skipped.add("a member of no known kind", name)
    if "summaries.json" in archive.names:
        present = set(archive.names)
        for summary in objects(_load(archive, "summaries.json")):
            if (name := f"samples/{summary.get('id')}_epoch_{summary.get('epoch')}.json") not in present:
                log.lost.add("a sample that the archive lists but lacks", name)


def _load(archive: Archive, name: str) -> Any:
    try:
        return loads(archive.read(name))
    except ValueError:
        raise BrokenInput("a member is not valid JSON", name) from None
    except RecursionError:
        raise BrokenInput(TOO_DEEP, name) from None


def _read_sample(sample: Any, header: Json, place: str, log: LogFile) -> Iterator[Transcript | Span | Score]:
    if not mapping(sample).keys() & {"events", "messages"}:
        log.report_unknown(sample, place)
        return
    if old := mapping(sample.get("transcript")):
        sample = sample | {"events": old.get("events"), "attachments": old.get("content")}
    spec = header["eval"]
    # A sample that is run again within one log has a new `uuid`.
    identity = [spec.get(key) for key in ("run_id", "task_id", "task", "model")]
    identity += [microseconds(spec.get("created")), *(sample.get(key) for key in ("id", "epoch", "uuid"))]
    trace = digest(to_json(identity)).hex()[:32]
    scores = _read_scores(sample, header)
    error = _ending_error(sample, scores)
    if not sample.get("events"):
        transcript = _read_messages(sample, spec, place)
        transcript.session, transcript.scores, transcript.error = trace, scores, error
        yield transcript
        return
    events = _Events(sample, trace, place, log)
    spans = list(events.spans())
    answer = text(mapping(sample.get("output")).get("completion"))
    fields = SpanFields(kind="other", session=trace, output=answer or None, left_out=list(events.left_out))
    start = microseconds(sample.get("started_at")) or events.start
    yield Span(trace, _ROOT, "", "", start, events.end, error=error or None, fields=fields)
    yield from spans
    yield from (Score(trace, name, value) for name, value in scores.items())
    # Coming last, this also says that the trace is whole if a later sample is damaged.
    yield Span(trace, Span.ABOUT_TRACE, fields=SpanFields(kind="other", title=spec.get("task")))


def _ending_error(sample: Json, scores: Json) -> str:
    """Return the error that ended a sample. One that reaches a limit is still scored, and may well pass."""
    if sample.get("error"):
        return _error_text(sample["error"])
    limit = mapping(sample.get("limit"))
    if limit and (not scores or scores.get("passed") is False):
        return f"The sample reached its {limit.get('type')} limit of {limit.get('limit')}."
    return ""


def _error_text(error: Any) -> str:
    return text(mapping(error).get("message")) or text(error) or "Error"


def _read_scores(sample: Json, header: Json) -> Json:
    """Return the scores by name, and `passed` if any of them says right or wrong. Then all of those must be right.

    A bare 1 may as well mean toxic, or the worst of ten, so it says right only where the log counts it as accuracy.
    """
    given = mapping(sample.get("scores"))
    results = mapping(header.get("results"))
    if "score" in sample:
        given = {text(mapping(results.get("scorer")).get("name")) or "score": sample["score"]}
    summed_up = objects([results.get("scorer"), *items_of(first(results, "scores", "scorers"))])
    scorers = summed_up or objects(header["eval"].get("scorers"))
    accuracies = {text(scorer.get("name")) for scorer in scorers if _counts_accuracy(scorer.get("metrics"))}
    scores: Json = {}
    verdicts = []
    for scorer, score in given.items():
        whole = mapping(score).get("value")
        for name, value in (whole if isinstance(whole, dict) else {scorer: whole}).items():
            if text(value) in _GRADES:
                value = _GRADES[text(value)]
                verdicts.append(value == 1)
            elif name in accuracies and value in (0, 1):
                verdicts.append(value == 1)
            if value is not None:
                scores.setdefault(name, value)
                scores[f"{scorer}.{name}" if isinstance(whole, dict) else name] = value
    if verdicts:
        scores["passed"] = all(verdicts)
    return scores


def _counts_accuracy(metrics: Any) -> bool:
    names = [*mapping(metrics), *(text(metric.get("name")) for metric in objects(metrics))]
    return any(name.rpartition("/")[2] == "accuracy" for name in names)


class _Content:
    """Turns what a sample's events hold into chat messages, with attachments and pooled messages put back."""

    def __init__(self, sample: Json) -> None:
        self._attachments = mapping(sample.get("attachments"))
        self._attached = 0
        self.lacks_attachment = False
        self.pool = items_of(mapping(sample.get("events_data")).get("messages") or sample.get("message_pool"))
        # By its place in the pool, a message and its size.
        self._pooled: dict[int, tuple[Message, int]] = {}

    def resolve(self, value: Any) -> Any:
        """Return the value with each attachment in place of its reference, or None for one that is missing."""
        self._attached = 0
        return self._resolve(value, 0)

    def _resolve(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise BrokenInput(TOO_DEEP)
        if isinstance(value, dict):
            return {key: self._resolve(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolve(item, depth + 1) for item in value]
        if not (reference := _ATTACHMENT.fullmatch(text(value))):
            return value
        attachment = self._attachments.get(reference[1])
        if not isinstance(attachment, str):
            self.lacks_attachment = True
            return None
        self._attached += len(attachment)
        _check_size(self._attached)
        return attachment

    def request(self, event: Json) -> list[Message] | None:
        """Return the messages of a model's event, or None if the log does not have them all."""
        if not event.get("input_refs"):
            return list(map(_message, objects(self.resolve(event.get("input"))))) or None
        sent = []
        size = 0
        for given in items_of(event["input_refs"]):
            bounds = [bound for bound in map(as_count, items_of(given)) if bound is not None]
            if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] <= len(self.pool):
                return None
            for at in range(*bounds):
                if at not in self._pooled:
                    message = _message(mapping(self.resolve(self.pool[at])))
                    self._pooled[at] = message, len(to_json(message))
                sent.append(self._pooled[at][0])
                size += self._pooled[at][1]
            _check_size(size)
        return sent or None


def _check_size(size: int) -> None:
    if size > MAX_RECORD:
        raise ExpandsTooFar(f"the references in an event expand past the limit of {MAX_RECORD >> 20} MB")


def _message(raw: Json) -> Message:
    role = text(raw.get("role")) or "user"
    message = {"role": role, "content": _parts(raw.get("content"), keeps_images=role == "user")}
    if calls := objects(raw.get("tool_calls")):
        message["tool_calls"] = [
            {"id": text(call.get("id")), "name": call.get("function"), "arguments": call.get("arguments")}
            for call in calls
        ]
    if role == "tool":  # a user's message may have a `tool_call_id` too, if it carries a tool's image
        message["tool_call_id"] = text(raw.get("tool_call_id"))
        if error := first(raw, "error", "tool_error"):
            message |= {"content": _error_text(error), "is_error": True}
    return message


def _parts(content: Any, *, keeps_images: bool = False) -> Any:
    """Return content as text, or as parts if it has an image to keep."""
    if not isinstance(content, list):
        return content
    parts: list[Any] = []
    for part in content:
        kind = mapping(part).get("type")
        if kind == "text":
            parts.append(text(part.get("text")))
        elif kind == "image" and keeps_images and text(part.get("image")).startswith(("http", "data:")):
            parts.append({"type": "image_url", "image_url": {"url": part["image"]}})
        elif kind in ("image", "audio", "video", "document"):
            parts.append(MEDIA)
        elif kind not in ("reasoning", "tool_use", "data"):  # those are what the provider did by itself
            parts.append(as_text(part))
    if all(isinstance(part, str) for part in parts):
        return "\n".join(parts)
    return parts


def _first_choice(output: Any) -> Json:
    return next(iter(objects(mapping(output).get("choices"))), {})


def _usage(output: Any) -> Usage | None:
    counts = mapping(mapping(output).get("usage"))
    if not counts:
        return None
    names = ("input_tokens", "output_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
    read, written, cached, cache_write = (as_count(counts.get(name)) or 0 for name in names)
    # `input_tokens` now leaves the cache out. For some providers it once did not, which the total gives away.
    in_cache = cached + cache_write
    if in_cache > read or (as_count(counts.get("total_tokens")) or 0) >= read + written + in_cache:
        read += in_cache
    return Usage(read, written, cached, cache_write)


def _split_model(name: Any) -> tuple[str, str]:
    """Return the provider and the model in a name such as `openai/gpt-4o`."""
    provider, slash, model = text(name).partition("/")
    return (provider, model) if slash else ("", provider)


def _params(event: Json) -> Json:
    config = mapping(event.get("config"))
    params = config | {"stop": config.get("stop_seqs")}
    if event.get("tool_choice") == "any":
        params["tool_choice"] = "required"
    if form := mapping(config.get("response_schema")):
        schema = {"name": form.get("name"), "schema": form.get("json_schema")}
        params["response_format"] = {"type": "json_schema", "json_schema": schema}
    return params


@dataclass
class _Scope:
    """One of Inspect's spans."""

    parent: str
    type: str
    name: str
    start: int | None
    # The id of our span for it, if it is an agent's or a tool's.
    span: str = ""


class _Events:
    """Makes spans of one sample's events. Of its tree only the agents and the tools are kept."""

    def __init__(self, sample: Json, trace: str, place: str, log: LogFile) -> None:
        self._sample = sample
        self._trace = trace
        self._place = place
        self._log = log
        self._content = _Content(sample)
        self._scopes: dict[str, _Scope] = {}
        # By its span's id: each call's event, and the id of the span whose event holds it.
        self._calls: dict[str, tuple[Json, str]] = {}
        self._ended: set[str] = set()
        self._scoring_starts: list[int] = []
        self._times: list[int] = []
        self.left_out: dict[str, None] = {}
        self._collect(sample.get("events"), _ROOT, 0)
        self.start = min(self._times, default=None)
        self.end = max(self._times, default=None)

    def _collect(self, events: Any, holder: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise BrokenInput(TOO_DEEP)
        # By its tool's name, the span that has just begun. The tool's event follows it, but need not name it.
        awaiting: dict[str, _Scope] = {}
        for given in items_of(events):
            event = mapping(given)
            kind = text(event.get("event"))
            time = microseconds(event.get("timestamp"))
            self._times += filter(None, [time, microseconds(event.get("completed"))])
            inner = holder
            if kind in ("model", "tool"):
                name = text(event.get("uuid")) or _made_up_id(event)
                self._calls.setdefault(name, (event, holder))
                if kind == "tool":
                    inner = name
                    if scope := awaiting.pop(text(event.get("function")), None):
                        scope.span = name
            elif kind == "span_begin":
                scope = _Scope(text(event.get("parent_id")), text(event.get("type")), text(event.get("name")), time)
                if self._scopes.setdefault(text(event.get("id")), scope) is scope and scope.type == "tool":
                    awaiting[scope.name] = scope
            elif kind == "span_end":
                self._ended.add(text(event.get("id")))
            elif kind not in _NO_CALLS:
                self._log.report_unknown(given, self._place, kind)
                if may_hold_call(given):
                    self.left_out["an event of an unknown kind that may hold a call"] = None
            if time and kind in ("step", "span_begin") and event.get("type") in _SCORING and not event.get("parent_id"):
                self._scoring_starts.append(time)
            self._collect(event.get("events"), inner, depth + 1)

    def spans(self) -> Iterator[Span]:
        """Yield the spans of the agents and of their calls. Afterwards `left_out` is complete."""
        for name, scope in self._scopes.items():
            if scope.type == "agent":
                scope.span = name
        for name, scope in self._scopes.items():
            if scope.type == "agent":
                parent = _innermost(self._around(scope.parent)) or _ROOT
                fields = SpanFields(kind="agent", agent=scope.name)
                yield Span(self._trace, name, parent, scope.name, scope.start, fields=fields)
        scoring_start = min(self._scoring_starts, default=None)
        models = []
        for name, (event, holder) in self._calls.items():
            scopes = self._around(text(event.get("span_id")))
            start = microseconds(event.get("timestamp"))
            is_scoring = event.get("origin") == "scorer" or any(scope.type in _SCORING for scope in scopes)
            if is_scoring or (start and scoring_start and start > scoring_start):
                continue
            parent = _innermost([scope for scope in scopes if scope.span != name]) or holder
            span = Span(self._trace, name, parent, text(event["event"]), start, microseconds(event.get("completed")))
            if event["event"] == "model":
                self._fill_model(span, event)
                models.append(span)
                if any(scope.type == "tool" and not scope.span for scope in scopes) and self._unlogged_calls():
                    self.left_out["the tool call that a sub-agent ran in"] = None
            else:
                self._fill_tool(span, event)
            yield span
        yield from self._last_results(models)
        if self._has_lost_reply():
            self.left_out["a model call whose reply is among the messages, but which has no event"] = None
        if self._content.lacks_attachment:
            self.left_out["an attachment that an event refers to"] = None

    def _around(self, name: str) -> list[_Scope]:
        """Return the span with this id and those that it is inside, innermost first."""
        scopes: list[_Scope] = []
        while name and name in self._scopes and len(scopes) < MAX_DEPTH:
            scopes.append(self._scopes[name])
            name = scopes[-1].parent
        if name and name in self._ended and name not in self._scopes:
            self.left_out["the beginning of a span, which says whose calls are in it"] = None
        return scopes

    def _fill_model(self, span: Span, event: Json) -> None:
        output = mapping(event.get("output"))
        choice = _first_choice(output)
        provider, model = _split_model(event.get("model"))
        tools = self._content.resolve(event.get("tools"))
        fields = SpanFields(kind="model", model=model, provider=provider, params=_params(event), tools=tools)
        fields["messages"] = self._content.request(event)
        if fields["messages"] is None and event.get("input_refs"):
            self.left_out["messages that a request refers to"] = None
        if error := event.get("error") or (not choice and output.get("error")):
            span.error = _error_text(error)
        elif choice and not event.get("pending"):  # until a call ends, its event has an empty reply
            fields["reply"] = _message(mapping(self._content.resolve(choice.get("message"))) | {"role": "assistant"})
            fields["finish"] = choice.get("stop_reason")
            fields["answered_by"] = text(output.get("model")).removeprefix(f"{provider}/")
            # A bridge gives an agent new ids if the model's clash, and the results have those.
            renamed = items_of(event.get("agent_tool_call_ids"))
            for call, call_id in zip(fields["reply"].get("tool_calls", ()), renamed, strict=False):
                call["id"] = text(call_id)
        if usage := _usage(output):
            fields["usage"] = usage.input, usage.output, usage.cached
            fields["cache_write"] = usage.cache_write
        span.fields = fields

    def _fill_tool(self, span: Span, event: Json) -> None:
        fields = SpanFields(kind="tool", tool=event.get("function"), call_id=event.get("id"))
        fields["input"] = self._content.resolve(event.get("arguments"))
        if event.get("error"):
            span.error = _error_text(self._content.resolve(event["error"]))
        elif event.get("failed"):  # its exception ended the sample
            span.error = _error_text(self._sample.get("error"))
        elif not event.get("pending"):
            result = self._content.resolve(event.get("result"))
            fields["output"] = _parts([result] if mapping(result).get("type") else result)
        span.fields = fields

    def _events_of(self, kind: str) -> list[Json]:
        return [event for event, _ in self._calls.values() if event["event"] == kind]

    def _replies(self) -> list[Json]:
        return [mapping(_first_choice(event.get("output")).get("message")) for event in self._events_of("model")]

    def _unlogged_calls(self) -> set[str]:
        """Return the ids of the calls that a model asked for and that have no event."""
        asked = {call_id for reply in self._replies() for call_id in _call_ids(reply)}
        return asked - {text(event.get("id")) for event in self._events_of("tool")}

    def _last_results(self, models: list[Span]) -> Iterator[Span]:
        """Yield the results that only the final messages have. An agent behind a bridge runs its tools unlogged."""
        unlogged = self._unlogged_calls()
        if not unlogged:
            return
        asked: dict[str, tuple[Span, Json]] = {}
        for span in sorted(models, key=lambda span: span.start or 0):
            fields = span.fields or {}
            for message in fields.get("messages") or ():
                asked.pop(message.get("tool_call_id"), None)
            asked |= {call["id"]: (span, call) for call in fields.get("reply", {}).get("tool_calls", ())}
        for raw in objects(self._sample.get("messages")):
            call_id = text(raw.get("tool_call_id"))
            if raw.get("role") == "tool" and call_id in unlogged and call_id in asked:
                model, call = asked.pop(call_id)
                time = model.end or (model.start and model.start + 1)
                span = Span(self._trace, f"{model.id}/{call_id}", model.parent, "tool", time, time)
                made = {"id": call_id, "function": call["name"], "arguments": call["arguments"]}
                self._fill_tool(span, made | {"result": raw.get("content"), "error": raw.get("error")})
                yield span

    def _has_lost_reply(self) -> bool:
        """Say whether the messages have a generated reply that no event has, and the usage does not rule out a loss.

        Neither sign is enough alone. Solvers copy and rewrite replies, and scoring again drops the old grader's events.
        """
        totals = objects(list(mapping(self._sample.get("model_usage")).values()))
        written = sum(as_count(total.get("output_tokens")) or 0 for total in totals)
        usages = filter(None, (_usage(event.get("output")) for event in self._events_of("model")))
        if written and written <= sum(usage.output for usage in usages):
            return False
        known = {mark for reply in self._replies() for mark in self._marks(reply)}
        held = [*objects(self._content.pool), *objects(self._sample.get("messages"))]
        held += [message for event in self._events_of("model") for message in objects(event.get("input"))]
        generated = (one for one in held if one.get("role") == "assistant" and one.get("source") == "generate")
        return any((marks := self._marks(reply)) and known.isdisjoint(marks) for reply in generated)

    def _marks(self, reply: Json) -> set[str]:
        """Return what a reply is known by: its id, and its calls' ids or else its words."""
        marks = _call_ids(reply) or {text(_parts(self._content.resolve(reply.get("content"))))}
        return (marks | {text(reply.get("id"))}) - {""}


def _made_up_id(event: Json) -> str:
    """Return an id for an event of a version that gave them none."""
    facts = [event["event"], microseconds(event.get("timestamp")), event.get("id"), event.get("output")]
    return digest(to_json(facts)).hex()[:16]


def _innermost(scopes: list[_Scope]) -> str:
    return next((scope.span for scope in scopes if scope.span), "")


def _call_ids(message: Json) -> set[str]:
    return {text(call.get("id")) for call in objects(message.get("tool_calls"))}


def _read_messages(sample: Json, spec: Json, place: str) -> Transcript:
    """Read a sample that has no events. Only its last reply has a usage."""
    _, model = _split_model(spec.get("model"))
    transcript = Transcript(name=text(spec.get("task")), model=model)
    given = objects(_Content(sample).resolve(sample.get("messages")))
    replies = [raw for raw in given if raw.get("role") == "assistant"]
    for number, raw in enumerate(given, 1):
        message = _message(raw)
        where = f"{place}, message {number:,}"
        if raw.get("role") == "user":
            transcript.add_user(message["content"], where)
        elif raw.get("role") == "system" or raw.get("source") == "input":  # the dataset may hold earlier turns
            transcript.add_context(message)
        elif raw.get("role") == "assistant":
            usage = _usage(sample.get("output")) if raw is replies[-1] else None
            transcript.add_reply(message["content"], message.get("tool_calls", ()), where, usage=usage)
        elif raw.get("role") == "tool":
            transcript.add_result(message["tool_call_id"], message["content"], where, failed="is_error" in message)
        else:
            transcript.left_out.add("a message of no known role", where)
    transcript.may_end_on_calls = True  # a limit on messages stops it there
    return transcript
