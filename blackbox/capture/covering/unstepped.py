"""A found function in a re-run of a recording that has no step for it, since nobody looked for functions then.

Making a step would not match that recording. The result is in its messages, though, so the tool need not run.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from blackbox.capture.covering.uncovered import Precedent, call_in_messages, outcome_in_messages
from blackbox.capture.finding.asked import AskedCall
from blackbox.capture.tool_use import Tool
from blackbox.engine.scope import Caller, Scope
from blackbox.engine.session import session_of


def answer_without_step(scope: Scope, tool: Tool, asked: AskedCall) -> Callable[..., Any] | None:
    """Return what to call in the tool's place, or None if its call is a step like any other."""
    session, asker = session_of(scope), asked.asker
    precedent = Precedent.of(session)
    is_old_reply = asker and asker.recorded and asker.follows and not asker.recorded.sought
    if not is_old_reply or asked.is_announced or precedent is None or precedent.has_steps_of(asked.name):
        return None
    function: Callable[..., Any] = tool.function
    call = call_in_messages(asked, session.project.settings, uncovered=True)
    text = precedent.result_of(asked)
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if text is None or yields or not session.would_hold(call):
        session.hold_unless_allowed(Caller(scope, sync=True), call)
        return function
    session.note(f"`{asked.name}` has no step in this recording, so it was answered with the text that the model got.")
    outcome = outcome_in_messages(text).value
    result = session.rebuild(outcome["shown" if tool.returns_text else "result"])

    async def answer_later(*args: Any, **kwargs: Any) -> Any:
        return result

    return answer_later if inspect.iscoroutinefunction(function) else lambda *args, **kwargs: result
