"""What the capture layer has found out about this process, which holds for every run in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class ProcessWide:
    # `blackbox.instrument` has been called.
    instrumented: bool = False
    # The system confines the programs that this process starts.
    isolated: bool = False
    # Each says which of a framework's agents is running, if one is.
    agent_namers: list[Callable[[], str | None]] = field(default_factory=list)
    # The names of the functions that have `@blackbox.tool`, and of the tools that MCP servers list over HTTP.
    declared_tools: set[str] = field(default_factory=set)
    # The frameworks that are loaded in a version which their hooks do not fit.
    unsupported: list[str] = field(default_factory=list)

    def running_agent(self) -> str | None:
        return next(filter(None, (namer() for namer in self.agent_namers)), None)


process_wide = ProcessWide()
