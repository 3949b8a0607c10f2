"""Tools that a framework runs where no hook can see them.

If a framework has changed so much that its hooks cannot even be put in place, its tools make no steps. What is left to
go by is the model's reply: it names the tool that the framework is about to run. So a recording is incomplete if a
reply asked for a tool that made no step, and a re-run stops at such a reply, before the agent has it.
"""

from __future__ import annotations

from collections.abc import Iterable

from blackbox.engine.process_wide import process_wide
from blackbox.trace.providers import Reply
from blackbox.trace.providers.neutral import answer_in
from blackbox.trace.run import Trace

ADVICE = "Put @blackbox.tool on the agent's tools, or upgrade Blackbox."


def tools_without_steps(replies: Iterable[Reply], trace: Trace) -> list[str]:
    """Return the tools that the replies ask for, and of which the run has no step."""
    asked = {call.name for reply in replies for call in reply.tool_calls if answer_in(call) is None}
    return sorted(asked - {step.name for step in trace.steps} - {step.agent for step in trace.steps})


def uncaptured_tools(replies: Iterable[Reply], trace: Trace) -> list[str]:
    """Return those of `tools_without_steps` that no `@blackbox.tool` in this process would catch either."""
    return [name for name in tools_without_steps(replies, trace) if name not in process_wide.declared_tools]
