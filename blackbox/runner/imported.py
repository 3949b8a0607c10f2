"""Who plays the agent of an imported run: the built-in loop, or code that the user names. Never what the file names."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from blackbox.engine.call import Call
from blackbox.engine.coroutines import result_of_call
from blackbox.engine.edits import Edit
from blackbox.engine.project import Project
from blackbox.engine.scope import active
from blackbox.engine.session import session_of
from blackbox.runner.target import Target
from blackbox.runner.tool_loop import calls, resources
from blackbox.runner.tool_loop.layout import is_chat
from blackbox.runner.tool_loop.loop import ToolLoop
from blackbox.runner.tool_loop.user_tools import tools_in
from blackbox.trace.errors import UsageError
from blackbox.trace.reasons import HoldReason
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text

RESTS_ON = {
    "loop": (
        "This rests on the built-in tool loop, not on the agent's own code. "
        "To run that instead: --agent MODULE:FUNCTION"
    ),
    "agent": "This rests on the agent's own code, run against the imported steps.",
}
_CONVERSATION = ("messages", "history", "conversation")


class CannotRun(UsageError):
    """The import can be read and ranked, but not re-run as it is."""


def rests_on(recording: Trace, agent: object) -> str | None:
    """Return what plays the agent of an import: the built-in `loop`, or the `agent` that the user gave."""
    if not recording.imported:
        return None
    return "agent" if agent else "loop"


def loop_for(recording: Trace, project: Project, model: str | None, tools: Any, simulate_user: bool) -> Target:
    if recording.fidelity not in (None, "replayable"):
        lacks = " ".join(f"It lacks {one['what']}: {one['fix']}." for one in recording.missing[:3])
        raise CannotRun(
            f"Run {recording.id} is {recording.fidelity}, so it cannot be re-run without its code (--agent). {lacks}"
        )
    find = functools.partial(resources.live_model, catalog=project.catalog, dotenv=project.dotenv)
    if model:
        find(model, chosen=[model])
    return Target(ToolLoop(model, find, tools_in(tools, recording), simulate_user))


def require_model(recording: Trace, project: Project, model: str | None, edit: Edit | None) -> None:
    """Refuse before anything runs if the loop will need a model after this edit, or from the start, and has none."""
    if edit and edit.kind == "model":
        model = edit.tree
    name = model or _next_recorded_model(recording, edit)
    if name is None:
        return
    try:
        resources.live_model(name, project.catalog, project.dotenv, chosen=[model] if model else [])
    except UsageError as error:
        raise CannotRun(
            f"Run {recording.id} needs a live model to carry on. Choose one with --model. {error}"
        ) from None
    importlib.import_module("openai")  # once, before any trial starts


def _next_recorded_model(recording: Trace, edit: Edit | None) -> str | None:
    later = recording.steps
    if edit:
        if is_chat(edit.step) and (edit.kind != "output" or edit.tree.get("tool_calls")):
            return edit.step.name
        later = later[edit.step.number :]
    return next((step.name for step in later if is_chat(step)), None)


def with_own_code(recording: Trace, target: Target) -> Target:
    """Call the function with what it can take of the run's input, and again for each later turn of the user."""
    parameters = list(_parameters(target.agent))
    if not parameters:
        return dataclasses.replace(target, args=(), kwargs={})
    takes_history = parameters[0] in _CONVERSATION
    if takes_history and len(target.args) == 1 and isinstance(target.args[0], str):
        target = dataclasses.replace(target, args=([{"role": "user", "content": target.args[0]}],))
    user_turns = [step for step in recording.steps if step.kind == "user"]
    if not user_turns:
        return target
    agent = target.agent
    # The turns that open a team's chat are steps, and also the input that the function is called with.
    opening = list(itertools.takewhile(lambda step: step.kind == "user", recording.steps))

    def converse(*args: Any, **kwargs: Any) -> Any:
        scope = active()
        assert scope
        session = session_of(scope)
        history = list(args[0]) if takes_history and args else []
        for step in opening:
            calls.begin(session, _call_for(step))
        output = result_of_call(agent(*args, **kwargs))
        for step in user_turns[len(opening) :]:
            answers_same_prompt = not session.rules.trial and as_text(output) == step.plain_input.get("prompt")
            if calls.is_past_change(session) and not answers_same_prompt:
                session.note("It stopped at the user's next turn, which the recording cannot answer.")
                break
            turn = calls.begin(session, _call_for(step))
            message = calls.outcome_text(turn.step)
            history += [{"role": "assistant", "content": as_text(output)}, {"role": "user", "content": message}]
            if any(later.kind == "model" for later in recording.steps[step.number :]):
                output = result_of_call(agent(list(history) if takes_history else message))
        return output

    return dataclasses.replace(target, agent=functools.update_wrapper(converse, agent, updated=()))


def _call_for(user_turn: Step) -> Call:
    return Call("user", "user", user_turn.request, "read", impossible=HoldReason.NO_CODE)


def _parameters(function: Callable[..., Any]) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        return inspect.signature(function).parameters
    return ["input"]
