"""A call of `run` inside a run. It is a sub-agent: its steps belong to the outer run, so one replay covers both."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blackbox.engine.coroutines import result_of_call
from blackbox.engine.observers import Observer
from blackbox.engine.scope import Scope
from blackbox.engine.session import session_of
from blackbox.runner.target import Target
from blackbox.trace import values
from blackbox.trace.run import Trace


@dataclass
class ScriptCalls(Observer):
    """While a script is being run again to find its agent, its calls of `run` and `fork` go here instead."""

    on_run: Callable[[Target], Trace]
    on_fork: Callable[[], Trace]


def script_run(scope: Scope, target: Target) -> Trace | None:
    """Return the run that a script made here the first time, if it is being run again to find an agent."""
    script = session_of(scope).observer(ScriptCalls)
    return script.on_run(target) if script else None


def inner_run(scope: Scope, target: Target, name: str | None) -> Trace:
    first = len(session_of(scope).trace.steps)
    try:
        value = result_of_call(target.agent(*target.args, **target.kwargs))
        return _view(scope, target, name, first, value, None)
    except Exception as error:
        return _view(scope, target, name, first, None, error)


async def ainner_run(scope: Scope, target: Target, name: str | None) -> Trace:
    first = len(session_of(scope).trace.steps)
    try:
        value = target.agent(*target.args, **target.kwargs)
        if inspect.isawaitable(value):
            value = await value
        return _view(scope, target, name, first, value, None)
    except Exception as error:
        return _view(scope, target, name, first, None, error)


def _view(scope: Scope, target: Target, name: str | None, first: int, value: Any, error: Exception | None) -> Trace:
    """Return the part of the outer run that began meanwhile, under the outer run's id."""
    outer = session_of(scope).trace
    view = Trace(id=outer.id, name=name or target.name, steps=outer.steps[first:], returned=value, store=outer.store)
    view.status = "done"
    if error:
        view.status = "error"
        view.error = values.describe(error)
    view.model_calls = sum(step.kind == "model" for step in view.steps)
    view.tool_calls = sum(step.kind == "tool" for step in view.steps)
    if target.criteria.check and not error:
        view.passed = bool(target.criteria.check(view))
    else:
        view.passed = target.criteria.verdict_without_check(view)
    return view
