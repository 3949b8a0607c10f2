"""A log that holds each message once, in the order in which things happened, and not each request whole.

A reader tells a `Transcript` what happened. The requests are rebuilt from that, and calls are paired with results:

    transcript = Transcript(name="weather-bot", model="gpt-5.5")
    transcript.add_user("Rain in Oslo?", "line 1")
    transcript.add_reply("", [{"id": "a", "name": "forecast", "arguments": {"city": "Oslo"}}], "line 2")
    transcript.add_result("a", "snow", "line 3")

Content is text, or a list of parts as OpenAI, Anthropic or Gemini writes them. A `place` says where in the file the
thing stands. A `time` is when it was logged: an ISO text, a datetime, or a number since 1970 in any unit.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from blackbox.trace.providers import Usage
from blackbox.trace.text import as_text
from blackbox_importers import messages
from blackbox_importers.left_out import LeftOut
from blackbox_importers.messages import Message
from blackbox_importers.spans import microseconds, text

EntryKind = Literal["context", "user", "reply", "result", "command", "restart", "go_back", "delegate"]


@dataclass(slots=True)
class Entry:
    """One thing that happened."""

    kind: EntryKind
    place: str = ""
    message: Message | None = None
    # In microseconds: when it began, if the log says, and when it was logged.
    start: int | None = None
    end: int | None = None
    # The name of its model or command.
    name: str = ""
    agent: str = ""
    # The log's id of a reply, or the id of the call that a sub-agent works for.
    id: str = ""
    usage: Usage | None = None
    error: str = ""
    truncated: bool = False
    # Whether what the user said is a step even before the first reply, as in a team.
    is_step: bool = False
    # A command's arguments and its output.
    arguments: Any = None
    output: Any = None
    # Where `go_back` goes to.
    position: int = 0
    sub_agent: Conversation | None = None


@dataclass
class Conversation:
    """What one agent was told, what it answered, and what its tools gave."""

    agent: str = ""
    entries: list[Entry] = field(default_factory=list)

    @property
    def position(self) -> int:
        """The present moment, for `go_back`."""
        return len(self.entries)

    def add_system(self, content: Any) -> None:
        """Add a system prompt."""
        self.add_context({"role": "system", "content": content})

    def add_context(self, message: dict[str, Any]) -> None:
        """Add a message that the model was sent but that is no step: a reminder, a summary, copied history."""
        self.entries += [Entry("context", message=one) for one in messages.read(message)]

    def add_user(self, content: Any, place: str, *, time: Any = None) -> None:
        """Add what the user said. Before the first reply it is the run's input, and afterwards a step."""
        for message in messages.read({"role": "user", "content": content}):
            self.entries.append(Entry("user", place, message, end=microseconds(time)))

    def add_reply(
        self,
        content: Any,
        calls: Iterable[dict[str, Any]],
        place: str,
        *,
        id: str = "",
        model: Any = None,
        usage: Usage | None = None,
        time: Any = None,
        started: Any = None,
        error: str = "",
        truncated: bool = False,
    ) -> Entry:
        """Add a model call. Each of its `calls` has `id`, `name` and `arguments`, or is in OpenAI's form."""
        pieces = messages.read({"role": "assistant", "content": content, "tool_calls": list(calls)})
        spoken = [piece for piece in pieces if piece["role"] == "assistant"]
        entry = Entry("reply", place, spoken[0] if spoken else {"role": "assistant", "content": ""})
        entry.start, entry.end = microseconds(started), microseconds(time)
        entry.id, entry.name, entry.usage, entry.error, entry.truncated = id, text(model), usage, error, truncated
        self.entries.append(entry)
        return entry

    def add_result(
        self, call_id: Any, content: Any, place: str, *, failed: bool = False, time: Any = None, started: Any = None
    ) -> None:
        """Add a tool's result. Without an id, it answers the first call of the latest reply that still waits."""
        message = messages.result_message(call_id, None, content, failed)
        self.entries.append(Entry("result", place, message, microseconds(started), microseconds(time)))

    def add_command(
        self,
        name: str,
        arguments: dict[str, Any],
        output: Any,
        place: str,
        *,
        shown: Any = None,
        failed: bool = False,
        time: Any = None,
        started: Any = None,
    ) -> None:
        """Add a call that no reply lists, such as a command that the agent found in its model's text.

        `shown` is the user message in which the model was then given the output, if it was.
        """
        entry = Entry("command", place, None, microseconds(started), microseconds(time), name)
        entry.arguments, entry.output = arguments, output
        if failed:
            entry.error = as_text(output or "Error")
        self.entries.append(entry)
        if shown is not None:
            self.add_context({"role": "user", "content": shown})

    def restart(self) -> None:
        """Leave all but the opening system messages out of later requests, as when a history is compacted."""
        self.entries.append(Entry("restart"))

    def go_back(self, position: int) -> None:
        """Carry on from an earlier `position`, as after a rewind. The steps since then stay in the run."""
        self.entries.append(Entry("go_back", position=position))

    def delegate(self, call_id: str, agent: str) -> Conversation:
        """Return a new conversation, for a sub-agent whose steps stand inside the tool call with this id."""
        sub_agent = Conversation(agent)
        self.entries.append(Entry("delegate", id=call_id, sub_agent=sub_agent))
        return sub_agent


@dataclass
class Transcript(Conversation):
    """One run: its main conversation, and what the log says of the run as a whole."""

    # The agent's name. By default, the file's.
    name: str = ""
    # An id that the log keeps as it grows. Without one, a log is known again by its path.
    session: str = ""
    # For a sub-agent with a file of its own, the session that started it.
    started_by: str = ""
    # What every request shares: the model unless a reply names its own, the tools' definitions and the parameters.
    model: str = ""
    tools: Any = None
    params: dict[str, Any] = field(default_factory=dict)
    # What the format does not keep of a request. Only a run that lacks nothing is replayable.
    lacks: str = "the requests as they were sent"
    # Scores and rewards by name. `passed` is for the log's own verdict.
    scores: dict[str, Any] = field(default_factory=dict)
    # What it returned, if that is not its last reply, or else the error that ended it.
    output: Any = None
    error: str = ""
    # The tools that give no result, such as one that ends the run.
    silent_tools: set[str] = field(default_factory=set)
    # Whether a whole log may end with calls that were never made.
    may_end_on_calls: bool = False
    # Calls and results that the reader could not place. Any makes the run incomplete.
    left_out: LeftOut = field(default_factory=LeftOut)


def all_conversations(conversation: Conversation) -> Iterator[Conversation]:
    """Yield a conversation and those of its sub-agents, at any depth."""
    yield conversation
    for entry in conversation.entries:
        if entry.sub_agent:
            yield from all_conversations(entry.sub_agent)
