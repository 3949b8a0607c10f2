"""What the capture layer has found out about this process, which holds for every run in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from blackbox.engine.call import Call
from blackbox.engine.scope import Caller, Turn
from blackbox.engine.waiting import Waits


class ConversationWatch(Protocol):
    """Follows what a run's model is offered and asks for, to see that each tool it uses makes a step."""

    def before_request(self, caller: Caller, call: Call) -> Waits[None]: ...

    def step_started(self, turn: Turn) -> None: ...

    def after_reply(self, turn: Turn) -> None:
        """Take in a model's whole reply before the agent has it. This may stop the run."""


@dataclass
class ProcessWide:
    # `blackbox.instrument` has been called.
    instrumented: bool = False
    # The system confines the programs that this process starts.
    isolated: bool = False
    runs_begun: int = 0
    conversation_watch: ConversationWatch | None = None
    # Each says which of a framework's agents is running, if one is.
    agent_namers: list[Callable[[], str | None]] = field(default_factory=list)
    # The names of the functions that have `@blackbox.tool`, and of the tools that MCP servers list over HTTP.
    declared_tools: set[str] = field(default_factory=set)
    # The libraries that are loaded in a version which their hooks do not fit.
    unsupported: list[str] = field(default_factory=list)

    def running_agent(self) -> str | None:
        return next(filter(None, (namer() for namer in self.agent_namers)), None)


process_wide = ProcessWide()
