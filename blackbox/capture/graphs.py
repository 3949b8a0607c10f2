"""What a LangGraph tool has to do with its graph: its stream, its store, and its pause for a person."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from blackbox.capture import trampoline
from blackbox.capture.hooks import Original, raises_for_agent
from blackbox.engine.call import Call
from blackbox.engine.scope import Caller, active, within
from blackbox.engine.session import Session, session_of
from blackbox.engine.waiting import block
from blackbox.trace import values
from blackbox.trace.content import Blob, Request

# LangGraph's and pydantic-ai's ways for a tool to wait for a person.
_PAUSES = {"GraphInterrupt", "ApprovalRequired", "CallDeferred"}
_MAX_EMITTED = 10_000
_STORE = "the graph's store"
_ANSWERS = "what a person has answered"
CALLBACKS = "langchain_core.callbacks.manager"

# What a tool hands to its graph. Each event is a kind and its arguments.


def _note_emitted(kind: str, *arguments: Any) -> None:
    scope = active()
    turn = scope.turn if scope else None
    while turn:
        if len(turn.emitted) < _MAX_EMITTED:
            turn.emitted.append(values.encode([kind, *arguments]))
        turn = turn.parent


class _Writer(trampoline.Handler):
    def call(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        _note_emitted("write", *args, *kwargs.values())
        return function(*args, **kwargs)


def _of_running_graph(getter: str) -> Any:
    try:
        return getattr(sys.modules["langgraph.config"], getter)()
    except (KeyError, RuntimeError, AttributeError):  # no graph is running
        return None


def _current_writer() -> Any:
    return _of_running_graph("get_stream_writer")


def listen_to_writer() -> None:
    """Hear the running graph's stream writer, which is one function however a tool comes by it."""
    writer = _current_writer()
    if type(writer) is FunctionType and not trampoline.handler_of(writer):
        trampoline.divert(writer, _Writer())


def on_custom_event(original: Original, manager: Any, name: str, data: Any, *args: Any, **kwargs: Any) -> Any:
    _note_emitted("event", name, data)
    return original(manager, name, data, *args, **kwargs)


async def on_async_event(original: Original, manager: Any, name: str, data: Any, *args: Any, **kwargs: Any) -> Any:
    _note_emitted("event", name, data)
    return await original(manager, name, data, *args, **kwargs)


def use_store(original: Original, store: Any, ops: Any) -> Any:
    return original(store, _note_operations(store, ops))


async def use_async_store(original: Original, store: Any, ops: Any) -> Any:
    return await original(store, _note_operations(store, ops))


def _note_operations(store: Any, ops: Any) -> list[Any]:
    """Take note of what is put into a store in memory, and of who reads it. To a tool it is like a table."""
    operations, scope = list(ops), active()
    for operation in operations if scope else ():
        assert scope
        session = session_of(scope)
        if not hasattr(operation, "value"):
            session.opened.reading_tables(scope, [_STORE])
            continue
        if session.rerun and not session.must_follow_recording:
            session.opened.writing_tables([_STORE])
        if store is _of_running_graph("get_store"):
            _note_emitted("put", operation.namespace, operation.key, operation.value)
    return operations


@raises_for_agent
def emit_again(events: list[list[Any]]) -> None:
    """Hand the graph what a served tool handed it."""
    for kind, *arguments in events:
        if kind == "event":
            sys.modules[CALLBACKS].dispatch_custom_event(*arguments)
        elif kind == "write" and (writer := _current_writer()):
            writer(*arguments)
        elif kind == "put" and (store := _of_running_graph("get_store")) is not None:
            with within(None):  # and with no index, for which a model would be asked
                store.put(*arguments, index=False)


@raises_for_agent
async def emit_again_async(events: list[list[Any]]) -> None:
    for event in events:
        if event[0] == "event":
            await sys.modules[CALLBACKS].adispatch_custom_event(*event[1:])
        else:
            emit_again([event])


def with_call_id(outcome: dict[str, Any], call_id: str) -> dict[str, Any]:
    """Put this call's id in the message of a tool that writes its own. A served one has the recorded call's id."""
    result = outcome.get("result")
    if not isinstance(result, dict) or "class" not in result:
        return outcome
    ids = _call_ids_in(result)
    return outcome | {"result": _replaced(result, ids[-1], call_id)} if ids and ids[-1] != call_id else outcome


def _call_ids_in(tree: Any) -> list[str]:
    if isinstance(tree, list):
        return [found for item in tree for found in _call_ids_in(item)]
    if not isinstance(tree, dict):
        return []
    own = tree.get("tool_call_id")
    return [own] if isinstance(own, str) else _call_ids_in(list(tree.values()))


def _replaced(tree: Any, old: str, new: str) -> Any:
    if isinstance(tree, list):
        return [_replaced(item, old, new) for item in tree]
    if isinstance(tree, dict):
        return {
            key: new if (key, item) == ("tool_call_id", old) else _replaced(item, old, new)
            for key, item in tree.items()
        }
    return tree


# The pause


def is_pause(error: BaseException) -> bool:
    return any(cls.__name__ in _PAUSES for cls in type(error).__mro__)


@raises_for_agent
def pause_again(error: Any) -> None:
    """Have LangGraph itself pause for a served tool that did, so that the pause gets this run's own id."""
    types = sys.modules.get("langgraph.types")
    if types is None or type(error).__name__ != "GraphInterrupt" or _current_writer() is None:
        return
    questions = [one.value for one in error.args[0] if isinstance(one, types.Interrupt)]
    if len(questions) == 1:
        schema = getattr(error.args[0][0], "response_schema", None)
        options = {"response_schema": schema} if schema else {}
        while True:  # it returns for each earlier question of the tool, which has its answer
            types.interrupt(questions[0], **options)


def stream(original: Original, graph: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """Make a step of the answer with which a graph is resumed, so that a fork can give another."""
    scope = active()
    is_command = isinstance(input, sys.modules["langgraph.types"].Command)
    if scope is None or not is_command or input.resume is None:
        return original(graph, input, *args, **kwargs)
    session = session_of(scope)
    # Several answers are given by the ids of their pauses, which are new in every run.
    is_by_id = isinstance(input.resume, dict) and input.resume and all(map(_is_pause_id, input.resume))
    answer = _answer_as_step(
        session, Caller(scope, sync=True), list(input.resume.values()) if is_by_id else input.resume
    )
    session.memo.setdefault(_ANSWERS, []).append(answer)
    resume = dict(zip(input.resume, answer, strict=False)) if is_by_id else answer
    if resume is not input.resume:
        input = dataclasses.replace(input, resume=resume)
    return original(graph, input, *args, **kwargs)


def _is_pause_id(key: Any) -> bool:
    return isinstance(key, str) and len(key) == 32 and not key.strip("0123456789abcdef")


def _answer_as_step(session: Session, caller: Caller, answer: Any) -> Any:
    # It is `local`, so the program's own answer stands unless a fork changes this very step.
    call = Call("user", "resume", Request(Blob.of({})), "local")
    if session.must_follow_recording and not session.has_recorded(caller, call):
        return answer
    turn = block(session.begin(caller, call))
    block(session.due(turn))
    if turn.outcome:
        session.deliver(turn)
        return session.rebuild(turn.outcome.value.get("result"))
    session.end(turn, Blob.of(session.redactor.redact({"result": values.encode(answer)})))
    return answer


def lookups(session: Session) -> dict[Any, Callable[[], Any]]:
    """Return the functions with which a tool looks up its graph's context, each with a way to get what it would."""
    found: dict[Any, Callable[[], Any]] = {}
    if types := sys.modules.get("langgraph.types"):
        found[types.interrupt] = lambda: list(session.memo.get(_ANSWERS, ()))
    for module, name in (("langgraph.config", "get_config"), ("langgraph.runtime", "get_runtime")):
        if (function := getattr(sys.modules.get(module), name, None)) and _current_writer():
            found[function] = function
    return found
