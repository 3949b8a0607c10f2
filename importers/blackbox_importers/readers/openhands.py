"""OpenHands trajectories: a list of events, an event to a line, or the rows of an evaluation's `output.jsonl`.

In versions 0.x an event is an `action` or an `observation`, numbered with gaps. An action of the agent carries the
model's whole response, once for each of its calls, and its result is the observation whose `cause` is its id. Before
function calling, and for a plain message, the action is all that is left of the reply. A delegate's events stand
between the action that starts it and the observation that ends it. `openhands_sdk.py` turns the events of versions 1.x
into these.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace.providers import Usage
from blackbox_importers.files.limits import BrokenInput
from blackbox_importers.messages import Message
from blackbox_importers.readers import openhands_sdk
from blackbox_importers.readers.common.litellm_responses import add_response, usage_of, whole_usage
from blackbox_importers.readers.interface import LogFile, Reader
from blackbox_importers.spans import as_count, first, items_of, mapping, objects, text
from blackbox_importers.transcripts import Conversation, Transcript

_LISTS = ("history", "trajectory", "events", "items")
_SOURCES = ("agent", "user", "environment")
_BOOKKEEPING = ("null", "change_agent_state", "condensation_request", "loop_recovery", "loop_detection", "start")
_ACTIONS_WITHOUT_RESULT = ("message", "finish", "reject", "add_task", "modify_task", "summarize")
_FAILURES = ("error", "user_rejected")
# Observations that may answer no action, such as the complaint about a reply that could not be parsed and is not kept.
_NOTICES = (*_FAILURES, "condense", "chat")
_TOTALS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens")

_Placed = tuple[str, dict[str, Any]]


class OpenHands(Reader):
    name = "openhands"
    title = "an OpenHands trajectory"
    keys = frozenset(("source", "action", "args", "observation", "extras", "cause", "tool_call_metadata", "timestamp"))

    def recognises(self, opening: list[dict[str, Any]]) -> bool:
        return any(_is_event(record) or _events_in(record) for record in opening)

    def read(self, log: LogFile) -> Iterator[Transcript]:
        for array, records in itertools.groupby(log.records(), key=lambda record: record.array):
            loose: list[_Placed] = []
            for record in records:
                row = mapping(record.value)
                if _is_event(row):
                    loose.append((record.place, row))
                elif events := _events_in(row):
                    yield _Run(row, log).read([(f"{record.place}, {place}", event) for place, event in events])
                elif "instance_id" in row and not row.get("history"):
                    log.skipped.add("a task on which the agent never started", record.place)
                else:
                    log.report_unknown(record.value, record.place, row.get("kind"))
            if len(loose) == 1 and not array and not log.broken:
                raise BrokenInput("it is one event of an OpenHands run. Use: cat events/*.json | blackbox import -")
            if loose:
                yield _Run({}, log).read(loose)


def _is_event(value: dict[str, Any]) -> bool:
    if value.get("source") not in _SOURCES or "id" not in value:
        return False
    return _has_shape_of_event(value) or openhands_sdk.is_event(value)


def _has_shape_of_event(value: dict[str, Any]) -> bool:
    if text(value.get("action")):
        return "args" in value
    return bool(text(value.get("observation"))) and not value.keys().isdisjoint(("extras", "cause"))


def _events_in(row: dict[str, Any]) -> list[_Placed]:
    """Return the events that a row holds, if it holds any. Old evaluations keep pairs of an action and its result."""
    for key in _LISTS:
        events: list[_Placed] = []
        is_known = False
        for number, item in enumerate(items_of(row.get(key)), 1):
            place = f"event {number}"
            if len(pair := objects(item)) == 2 and all(map(_has_shape_of_event, pair)):
                is_known = True
                events += [(place, pair[0]), (place, pair[1] | {"paired": pair[0].get("action") != "null"})]
            else:
                is_known = is_known or _is_event(mapping(item))
                events.append((place, mapping(item)))
        if is_known:
            return events
    return []


def _kind_of(event: dict[str, Any]) -> str:
    return text(first(event, "action", "observation"))


def _call_id_of(event: dict[str, Any]) -> str:
    return text(mapping(event.get("tool_call_metadata")).get("tool_call_id"))


@dataclass
class _Agent:
    """The main agent or a delegate, as far as it has come."""

    conversation: Conversation
    # Its actions that have no result yet, by their ids.
    waiting: dict[int, dict[str, Any]] = field(default_factory=dict)
    # The id of its latest response, and those of that one's calls that have no result yet.
    response: Any = None
    open_calls: list[str] = field(default_factory=list)
    # What its next request holds, each with the id of the event that it came from. A summary has None.
    sent: list[tuple[int | None, Message]] = field(default_factory=list)
    has_prompt: bool = False
    has_replied: bool = False
    needs_user: bool = False


class _Run:
    """Reads the events of one run."""

    def __init__(self, row: dict[str, Any], log: LogFile) -> None:
        self._row = row
        self._log = log
        metadata = mapping(row.get("metadata"))
        self._agent_class = text(metadata.get("agent_class"))
        self._transcript = Transcript(
            name="openhands",
            session=text(first(row, "conversation_id", "instance_id")),
            model=text(mapping(first(metadata, "llm_config", "llm")).get("model") or metadata.get("model_name")),
            lacks="the requests, which OpenHands builds from its events and does not store",
            silent_tools={"finish", "request_condensation"},
        )
        self._left_out = self._transcript.left_out
        self._agents = [_Agent(self._transcript, needs_user=True)]
        self._said_by_user: set[str] = set()
        # The actions of the user and the environment, and whether the model was told of each.
        self._other_actions: dict[int, bool] = {}
        # The running totals of tokens, or None once a call that no event shows may have added to them.
        self._totals: list[int] | None = [0] * len(_TOTALS)
        self._last_input = 0

    def read(self, placed: list[_Placed]) -> Transcript:
        transcript = self._transcript
        if any(openhands_sdk.is_event(event) for _, event in placed):
            placed = openhands_sdk.translate(placed, self._log, self._left_out)
        events = self._in_order(placed)
        has_task = any(event.get("source") == "user" and _kind_of(event) == "message" for _, event in events.values())
        if not has_task and self._row.get("instruction"):
            transcript.add_user(self._row["instruction"], "instruction")
            self._agents[0].needs_user = False
        for number, (place, event) in events.items():
            self._take(number, event, place)
        self._check_waiting(events)
        for holder in (self._row, mapping(self._row.get("test_result"))):
            for report in (holder, mapping(holder.get("report")), mapping(holder.get("result"))):
                if isinstance(report.get("resolved"), int):
                    transcript.scores.setdefault("resolved", report["resolved"])
        transcript.error = text(self._row.get("error")) or transcript.error
        return transcript

    def _in_order(self, placed: list[_Placed]) -> dict[int, _Placed]:
        """Return the events by their ids, each once. The oldest logs have no ids, and get their positions."""
        known = []
        for place, event in placed:
            if not _has_shape_of_event(event):
                self._log.report_unknown(event, place, _kind_of(event))
            elif _kind_of(event) != "null":
                known.append((place, event))
        numbers = [as_count(event.get("id")) for _, event in known]
        if None in numbers:
            if any(number is not None for number in numbers):
                self._left_out.add("an event without its id", known[numbers.index(None)][0])
            return dict(enumerate(known))
        events: dict[int, _Placed] = {}
        for number, (place, event) in zip(numbers, known, strict=True):
            if events.setdefault(number or 0, (place, event))[1] != event:
                self._left_out.add("an event with the id of another", place)
        return dict(sorted(events.items()))

    def _take(self, number: int, event: dict[str, Any], place: str) -> None:
        agent, kind = self._agents[-1], _kind_of(event)
        if kind in _BOOKKEEPING and not _call_id_of(event):
            return
        if kind == "condensation":
            self._condense(agent, event, place)
            return
        positions = [(one, one.conversation.position) for one in self._agents]
        if not text(event.get("action")):
            self._add_observation(event, place)
        elif kind == "system":
            self._add_system(agent, mapping(event["args"]))
        elif event.get("source", "agent") == "agent" and kind != "recall":
            self._add_agent_action(agent, number, event, place)
        else:
            self._add_other_action(agent, number, event, place)
        for one, position in positions:
            one.sent += [(number, entry.message) for entry in one.conversation.entries[position:] if entry.message]

    def _add_system(self, agent: _Agent, args: dict[str, Any]) -> None:
        agent.conversation.add_system(args.get("content"))
        agent.has_prompt = True
        if agent is self._agents[0]:
            self._transcript.tools = args.get("tools")
            self._agent_class = text(args.get("agent_class")) or self._agent_class

    def _add_other_action(self, agent: _Agent, number: int, event: dict[str, Any], place: str) -> None:
        kind, args, time = _kind_of(event), mapping(event["args"]), event.get("timestamp")
        by_user = event.get("source") == "user"
        self._other_actions[number] = by_user and not args.get("hidden")
        if kind == "recall":  # each message of the user starts a search for what is known about it
            if by_user and text(args.get("query")) not in self._said_by_user:
                self._left_out.add("a message of the user that was looked up but is not in the log", place)
        elif kind == "message":
            content = args.get("content") or ""
            self._said_by_user.add(text(content))
            if urls := items_of(first(args, "image_urls", "images_urls")):
                content = [content, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
            if by_user:
                agent.conversation.add_user(content, place, time=time)
            else:
                agent.conversation.add_context({"role": "user", "content": content})
            agent.needs_user = False
        elif self._other_actions[number]:
            words = f"The user's action `{kind}`: {text(first(args, 'command', 'code', 'path', 'url'))}"
            if agent.has_replied:
                agent.conversation.add_user(words, place, time=time)
            else:  # it is not the task
                agent.conversation.add_context({"role": "user", "content": words})

    def _add_agent_action(self, agent: _Agent, number: int, event: dict[str, Any], place: str) -> None:
        kind, args, call_id = _kind_of(event), mapping(event["args"]), _call_id_of(event)
        response = mapping(mapping(event.get("tool_call_metadata")).get("model_response"))
        # Parallel calls share a response. And an action that needs confirmation is logged again once it has it.
        if response and response.get("id") == agent.response and call_id in agent.open_calls:
            self._spent_until(event)
            agent.waiting = {n: other for n, other in agent.waiting.items() if _call_id_of(other) != call_id}
        else:
            self._add_reply(agent, event, response, place)
        if kind not in (*_BOOKKEEPING, *_ACTIONS_WITHOUT_RESULT):
            agent.waiting[number] = event
        agent.needs_user = args.get("wait_for_response") is True
        if agent is self._agents[0]:
            self._transcript.error = ""
            self._transcript.output = _answer_in(args)
        if kind == "delegate":
            self._transcript.agent = self._agent_class or self._transcript.name
            self._agents.append(_Agent(agent.conversation.delegate(call_id, text(args.get("agent")) or "delegate")))
        if kind == "delegate" or args.get("impl_source") == "llm_based_edit":
            self._totals = None

    def _add_reply(self, agent: _Agent, event: dict[str, Any], response: dict[str, Any], place: str) -> None:
        if agent.needs_user:
            self._left_out.add("the message of the user that a reply answers", place)
        # The versions that write this budget all log their system prompt.
        logs_prompts = "max_budget_per_task" in mapping(event.get("llm_metrics"))
        if logs_prompts and not (agent.has_prompt or agent.has_replied):
            self._left_out.add("the system prompt", place)
        agent.has_replied = True
        spent, time = self._spent_until(event), event.get("timestamp")
        agent.response, agent.open_calls = response.get("id"), []
        if not response:
            args = mapping(event["args"])
            words = args.get("content") if _kind_of(event) == "message" else _answer_in(args) or args.get("thought")
            agent.conversation.add_reply(words, [], place, usage=spent, time=time)
            return
        agent.open_calls = add_response(agent.conversation, response, place, time)
        self._transcript.model = self._transcript.model or text(response.get("model"))
        if usage := usage_of(response):
            # The totals also hold small calls, such as the one for a title. A call of the agent's is never small.
            if spent and self._last_input and spent.input - usage.input >= self._last_input:
                self._left_out.add("a model call that only the totals of tokens show", place)
            self._last_input = usage.input

    def _spent_until(self, event: dict[str, Any]) -> Usage | None:
        """Return the tokens spent since the last action, from the running totals that newer versions log."""
        totals = mapping(mapping(event.get("llm_metrics")).get("accumulated_token_usage"))
        before, self._totals = self._totals, None
        if totals:
            self._totals = [as_count(totals.get(key)) or 0 for key in _TOTALS]
        if before is None or self._totals is None:
            return None
        sent, received, cached, written = (now - then for now, then in zip(self._totals, before, strict=True))
        if sent <= 0 or min(received, cached, written) < 0:
            return None
        return whole_usage(sent, received, cached, written)

    def _add_observation(self, event: dict[str, Any], place: str) -> None:
        kind, extras, cause = _kind_of(event), mapping(event.get("extras")), as_count(event.get("cause"))
        conversation = self._agents[-1].conversation
        if kind == "agent_state_changed":
            if extras.get("agent_state") == "error":
                self._transcript.error = text(extras.get("reason")) or "The agent stopped with an error"
        elif kind == "recall":
            knowledge = [item.get("content") for item in objects(extras.get("microagent_knowledge"))]
            for words in (extras.get("repo_instructions"), extras.get("conversation_instructions"), *knowledge):
                if text(words):
                    conversation.add_context({"role": "user", "content": words})
        elif action := self._claim_action(event):
            self._add_result(action, event, place)
        elif cause in self._other_actions and not _call_id_of(event):
            if self._other_actions[cause]:
                conversation.add_context({"role": "user", "content": _shown(event)})
        elif kind in _NOTICES and cause is None and not _call_id_of(event):
            conversation.add_context({"role": "user", "content": _shown(event)})
            self._totals = None
        elif not extras.get("hidden"):
            self._left_out.add("a tool result whose call is not in the log", place)

    def _claim_action(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """Return the action that an observation answers. Any delegate that the action started has then ended."""
        kind, cause, call_id = _kind_of(event), as_count(event.get("cause")), _call_id_of(event)
        for depth, agent in reversed(list(enumerate(self._agents))):
            for number, action in reversed(agent.waiting.items()):
                if call_id and _call_id_of(action):
                    answers = call_id == _call_id_of(action) and cause in (None, number)
                elif cause is not None and "id" in action:
                    answers = cause == number
                else:
                    answers = bool(event.get("paired")) or kind in (_kind_of(action), "user_rejected")
                if answers:
                    del self._agents[depth + 1 :]
                    return agent.waiting.pop(number)
        return None

    def _add_result(self, action: dict[str, Any], event: dict[str, Any], place: str) -> None:
        agent, extras, call_id = self._agents[-1], mapping(event.get("extras")), _call_id_of(action)
        exit_code = mapping(extras.get("metadata")).get("exit_code", extras.get("exit_code"))
        # A command that is still running has the code -1, which is no count.
        failed = _kind_of(event) in _FAILURES or extras.get("error") is True or bool(as_count(exit_code))
        failed |= _kind_of(event) in ("read", "edit") and text(event.get("content")).startswith("ERROR:")
        shown, time, started = _shown(event), event.get("timestamp"), action.get("timestamp")
        if not call_id:
            arguments = {key: value for key, value in mapping(action["args"]).items() if key != "thought"}
            agent.conversation.add_command(
                _kind_of(action), arguments, shown, place, shown=shown, failed=failed, time=time, started=started
            )
            return
        if call_id in agent.open_calls:
            agent.open_calls.remove(call_id)
        agent.conversation.add_result(call_id, shown, place, failed=failed, time=time, started=started)

    def _condense(self, agent: _Agent, event: dict[str, Any], place: str) -> None:
        """Leave the forgotten events out of later requests. Their summary is the reply of a model call of its own."""
        args, conversation = mapping(event.get("args")), agent.conversation
        spent, summary = self._spent_until(event), text(args.get("summary"))
        if summary:
            reply = conversation.add_reply(summary, [], place, usage=spent, time=event.get("timestamp"))
            reply.agent = "condenser"
        listed = {as_count(number) for number in items_of(args.get("forgotten_event_ids"))}
        start, end = (as_count(args.get(f"forgotten_events_{edge}_id")) for edge in ("start", "end"))
        kept: list[tuple[int | None, Message]] = []
        unplaced = [(None, {"role": "user", "content": summary})] if summary else []
        for number, message in agent.sent:
            if number is None:
                forgotten = bool(summary)
            else:
                forgotten = number in listed or (start is not None and end is not None and start <= number <= end)
            if forgotten and message["role"] != "system":
                kept, unplaced = [*kept, *unplaced], []
            else:
                kept.append((number, message))
        agent.sent = [*kept, *unplaced]
        conversation.restart()
        for _, message in itertools.dropwhile(lambda item: item[1]["role"] == "system", agent.sent):
            conversation.add_context(message)
        self._last_input = 0

    def _check_waiting(self, events: dict[int, _Placed]) -> None:
        """Report the actions without a result, except the one with which a run was stopped."""
        acted = [number for number, (_, event) in events.items() if "state" not in _kind_of(event)]
        waiting = {number: action for agent in self._agents for number, action in agent.waiting.items()}
        if acted and list(waiting) == acted[-1:]:
            self._transcript.may_end_on_calls = True
            return
        for number, action in waiting.items():
            if not _call_id_of(action) and _kind_of(action) != "think":  # the calls in a reply are checked anyway
                self._left_out.add("a tool call whose result is not in the log", events[number][0])


def _answer_in(args: dict[str, Any]) -> Any:
    return args.get("final_thought") or mapping(args.get("outputs")).get("content") or None


def _shown(observation: dict[str, Any]) -> Any:
    """Return an observation's content, with the notes on a command's output that the model was given too."""
    extras, content = mapping(observation.get("extras")), observation.get("content")
    if _kind_of(observation) == "delegate":
        return mapping(extras.get("outputs")).get("content") or content or extras.get("outputs") or ""
    if notes := mapping(extras.get("metadata")):
        return text(notes.get("prefix")) + text(content) + text(notes.get("suffix"))
    return content or ""
