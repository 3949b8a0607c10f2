"""One call of a tool as a step: its arguments by name, and its result, error and edits as snapshots."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.capture import graphs
from blackbox.capture.access import Access
from blackbox.capture.arguments import Arguments, receiver_of
from blackbox.capture.finding.asked import AskedCall
from blackbox.capture.finding.pairing import call_answered_by
from blackbox.capture.hooks import accepts, raise_for_agent, raises_for_agent
from blackbox.capture.state.call_state import CallState
from blackbox.capture.untracked_threads import adopt_untracked_thread, refuse_stray_write
from blackbox.engine import supervision
from blackbox.engine.call import Call
from blackbox.engine.effects import effect_of
from blackbox.engine.lookups import is_memoised
from blackbox.engine.scope import Caller, Halt, Refused, Turn, active, is_cancellation, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits
from blackbox.source.definitions import definition_of
from blackbox.source.fingerprint import fingerprint
from blackbox.store.redaction import missing_secret
from blackbox.trace import values
from blackbox.trace.content import Blob, Request
from blackbox.trace.reasons import HoldReason
from blackbox.trace.text import as_text


class Tool:
    """A function whose calls are steps."""

    def __init__(
        self,
        function: Any,
        name: str | None,
        effect: str | None = None,
        simulate: Callable[..., Any] | None = None,
        *,
        hint: str | None = None,
        kind: str = "tool",
        impossible: HoldReason | None = None,
    ) -> None:
        """Describe a tool. `hint` is the effect that its framework claims. `impossible` is why no re-run calls it."""
        self.function = function
        # The user's code that it stands for, if any, with its fingerprint and its state.
        self.source = function
        named = function.func if isinstance(function, functools.partial) else function
        self.name: str = name or getattr(named, "__name__", None) or type(named).__name__
        self.effect = effect
        self.simulate = simulate
        self.hint = hint
        self.kind = kind
        self.impossible = impossible
        # It belongs to an MCP server that is reached over HTTP.
        self.remote = False
        # It is a framework's wrapper around a tool of an MCP server.
        self.wraps_mcp = False
        # The names under which models are offered it, and what its copies have in common.
        self.names = {self.name}
        self.identity = object()
        # It has no decorator, and was found by such a name. Each call then has a copy, with the call that it answers.
        self.is_found = self.is_dispatcher = False
        self.asked: AskedCall | None = None
        # What `source` is given that `function` is not.
        self.hidden: dict[str, Any] = {}
        try:
            self.signature = inspect.signature(function)
        except (TypeError, ValueError):
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        self.receiver = receiver_of(self.signature)

    @property
    def returns_text(self) -> bool:
        """Say whether it seems to return text even where that text is JSON."""
        names = getattr(getattr(self.function, "__code__", None), "co_names", ())
        return self.signature.return_annotation in (str, "str") or (self.is_found and "dumps" in names)

    def use(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, sync: bool) -> ToolUse | None:
        """Return the call as a step that is yet to begin, or None if it is not to be one."""
        scope = active() or adopt_untracked_thread(self.name, self.effect)
        if scope is None:
            refuse_stray_write(self.name, self.effect)
            return None
        asked = self.asked
        if asked is None and self.kind == "tool":
            asked = call_answered_by(self, scope, args, kwargs)
        return self._use_class()(self, Caller(scope, sync=sync), Arguments(self.signature, args, kwargs), asked)

    def _use_class(self) -> type[ToolUse]:
        return ToolUse


class ToolUse:
    """One call of a tool. After `begin`, it is either served, or invoked and then told how that went."""

    turn: Turn

    def __init__(self, tool: Tool, caller: Caller, arguments: Arguments, asked: AskedCall | None) -> None:
        self.caller = caller
        self._tool = tool
        self._session = session_of(caller.scope)
        self._arguments = arguments
        self._asked = asked
        self._name = tool.name
        arguments.hidden |= tool.hidden
        if asked and (tool.is_found or (asked.is_announced and tool.source is tool.function)):
            self._name = asked.name
            arguments.keep_to(asked)
        # Snapshots of the arguments from before the call.
        self._before = {name: values.encode(value) for name, value in arguments.named.items()}
        self._state: CallState | None = None
        # For a generator: what it has yielded so far.
        self._items: list[Any] | None = None
        # The types in its result that could not be recorded.
        self._opaque: list[str] = []
        self._access: Access | None = None
        self._has_emitted = False
        self._result: Any = None

    def _describe(self) -> Call:
        tool, session, asked = self._tool, self._session, self._asked
        session.redactor.refresh()
        request = Request(Blob.of(session.redactor.redact(self._before)))
        hint = tool.hint or (asked.hint if asked else None)
        effect, basis = effect_of(self._name, tool.effect, session.project.settings, hint)
        call = Call(tool.kind, self._name, request, effect, was_asked_for=asked is not None)
        if tool.kind == "tool":
            call.effect_basis = basis
            call.code = fingerprint(tool.source)
            call.definition = definition_of(tool.source)
        call.cacheable = call.only_reads and is_memoised(tool.source)
        call.open_arguments = self._arguments.is_open
        call.can_simulate = bool(tool.simulate)
        call.impossible = tool.impossible
        call.remote = tool.remote
        call.wraps_mcp = tool.wraps_mcp or bool(asked and asked.hint)
        if session.rerun or session.resuming:
            call.missing_secrets = {
                name: secret for name, tree in self._before.items() if (secret := missing_secret(tree))
            }
            call.spellings = self._other_spellings()
        if tool.kind == "tool" and effect != "local":
            self._state = CallState.of(self.caller.scope, tool.source, self._arguments, asked.id if asked else "")
        if self._state:
            self._state.describe(call)
        return call

    def _other_spellings(self) -> tuple[Request, ...]:
        """Return the arguments as the model wrote them, and as they are with and without defaults."""
        if self._asked is None:
            return ()
        spellings = [self._arguments.without_defaults(), self._arguments.with_defaults()]
        if isinstance(self._asked.arguments, dict):
            spellings.append(self._asked.arguments)
        return tuple(Request(Blob.of(self._session.redactor.redact(values.encode(one)))) for one in spellings)

    def begin(self, *, stream: bool = False) -> Waits[None]:
        """Ask the session what the call gets, and start its step."""
        session = self._session
        self.turn = yield from session.begin(self.caller, self._describe())
        if stream:
            self._items = []
            session.open_streams.add(self.abandon)
        # A served call waits here for its turn to end. A served generator waits after its last item.
        if self.serving and (not stream or self.turn.outcome is None):
            try:
                yield from session.due(self.turn)
            except BaseException:
                self._cancel()
                raise

    @property
    def serving(self) -> bool:
        return self.turn.action == "serve"

    # Executing

    def invoke(self) -> Any:
        """Call the tool or its stand-in, with the arguments as a fork may have changed them."""
        self._access = self._access or Access.open_for(self.turn)
        graphs.listen_to_writer()
        with within(self.turn.inner):
            args, kwargs = self._arguments.as_given()
            if override := self._session.live_override(self.turn):
                self._before |= override
                args, kwargs = self._arguments.changed(self._session.rebuild(override))
            if self.turn.action == "execute":
                return self._tool.function(*args, **kwargs)
            return self._call_stand_in(args, kwargs)

    @raises_for_agent
    def _call_stand_in(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the stub or the simulation. One for a method may or may not want `self`, or take only `**kwargs`."""
        stand_in: Any = self.turn.stub or self._tool.simulate
        named = self._arguments.named
        if self._asked and (self._tool.is_found or self._asked.is_announced) and accepts(stand_in, (), named):
            return stand_in(**named)
        if accepts(stand_in, args, kwargs):
            return stand_in(*args, **kwargs)
        if self._tool.receiver and accepts(stand_in, args[1:], kwargs):
            return stand_in(*args[1:], **kwargs)
        return stand_in(**named)

    def yielded(self, item: Any) -> None:
        tree, opaque = values.snapshot(item)
        self._opaque += opaque
        if self._items is not None:
            self._items.append(tree)

    def returned(self, result: Any) -> Waits[Any]:
        """End the step, and give what the agent is to get."""
        self._close_access()
        self._result = result
        tree, opaque = values.snapshot(result)
        self._opaque += opaque
        outcome = {"result": tree} if self._items is None else {"result": self._items, "returned": tree}
        yield from self._session.due(self.turn)
        if self.turn.outcome and self._items is None:  # it ran only to rebuild its state
            return self.serve(effects=False)
        self._end(outcome)
        return result

    def should_retry(self, error: BaseException) -> Waits[bool]:
        """Say whether the guardian has the call made again. If not, end the step with the error."""
        ruling = supervision.GO
        if isinstance(error, Exception) and not graphs.is_pause(error):
            try:
                ruling = yield from self._session.after_failure(self.turn, error)
            except BaseException:
                self._cancel()
                raise
        if ruling.retry is None:
            yield from self.raised(error)
        if ruling.ending:
            self._session.stop.halt(ruling.ending, self.caller.scope)
        return ruling.retry is not None

    def raised(self, error: BaseException) -> Waits[None]:
        if self._items is not None and (isinstance(error, GeneratorExit) or is_cancellation(error)):
            self.abandon()
        elif isinstance(error, KeyboardInterrupt | Halt) or is_cancellation(error):
            self._cancel()
        elif not self.turn.ended:
            self._close_access()
            outcome = {"error": values.describe(error), "exception": values.encode(error)}
            if self._items is not None:
                outcome["result"] = self._items
            yield from self._session.due(self.turn)
            if graphs.is_pause(error):
                del outcome["error"]
            self._end(outcome, status="error" if "error" in outcome else "paused")

    def abandon(self) -> None:
        """End the step of a generator that the agent has let go of."""
        self._session.open_streams.discard(self.abandon)
        with contextlib.suppress(Halt, Refused):
            self._close_access()
        if self.serving:
            self._session.deliver(self.turn)
        elif not self.turn.ended:
            self._end({"result": self._items}, partial=True)

    def _close_access(self) -> None:
        access, self._access = self._access, None
        if access:
            access.close()

    def _cancel(self) -> None:
        with contextlib.suppress(Halt, Refused):
            self._close_access()
        self._session.end(self.turn, None, status="cancelled", error="Cancelled")

    def _end(self, outcome: dict[str, Any], **fields: Any) -> None:
        session = self._session
        session.open_streams.discard(self.abandon)
        mutable = {
            name: value for name, value in self._arguments.named.items() if isinstance(self._before[name], dict | list)
        }
        after = {name: values.encode(value) for name, value in mutable.items()}
        if edits := {name: tree for name, tree in after.items() if tree != self._before[name]}:
            outcome["edits"] = edits
        if self.turn.printed:
            outcome["printed"] = "".join(self.turn.printed)
        if self.turn.emitted:
            outcome["emitted"] = self.turn.emitted
        if self.turn.opened:
            outcome["opened"] = self.turn.opened
        if self._state:
            outcome |= self._state.changes(self._result)
        session.redactor.refresh()
        session.redactor.learn_field(self._name, outcome.get("result"))  # as from `get_api_key`
        outcome = session.redactor.redact(outcome)
        if self._opaque:
            fields["unreplayable"] = self._opaque[0]
        session.end(self.turn, Blob.of(outcome), **self._error_fields(outcome), **fields)

    def _error_fields(self, outcome: dict[str, Any]) -> dict[str, Any]:
        """Return what the end of the step says about a failure in this outcome, which is redacted."""
        return {"error": outcome.get("error")}

    # Serving

    def _rebuilt(self, tree: Any) -> Any:
        try:
            return self._session.rebuild(tree)
        except values.Unrebuildable as problem:
            return self._session.cannot_serve(self.turn, str(problem))

    def _outcome(self) -> dict[str, Any]:
        return self.turn.outcome.value if self.turn.outcome else {}

    def serve(self, *, effects: bool = True, key: str = "result") -> Any:
        """Return or raise the given outcome. With `effects`, also edit the arguments and print as the tool did."""
        outcome = self._outcome()
        if self._asked and self._asked.id:
            outcome = graphs.with_call_id(outcome, self._asked.id)
        if effects:
            if self._state:
                self._state.restore(self.turn)
            for name, tree in outcome.get("edits", {}).items():
                self._restore_argument(name, tree)
        value = self._rebuilt(outcome["exception"] if "exception" in outcome else outcome.get(key))
        if self._state:
            value = self._state.own_object_for(outcome, value)
        if effects and outcome.get("printed"):
            sys.stdout.write(self._session.redactor.refill(outcome["printed"]))
        if effects and not self._has_emitted:
            graphs.emit_again(self._emitted())
        self._session.deliver(self.turn)
        if "exception" in outcome:
            graphs.pause_again(value)
            raise_for_agent(value)
        # An export or a message does not tell JSON text from what it holds.
        if (self._session.imported or "shown" in outcome) and self._tool.returns_text:
            return self._session.redactor.refill(outcome.get("shown")) or as_text(value)
        return value

    async def emit_on_loop(self) -> None:
        """Give the graph's stream what the tool wrote to it, as a coroutine has to. `serve` follows."""
        await graphs.emit_again_async(self._emitted())
        self._has_emitted = True

    def _emitted(self) -> list[list[Any]]:
        return [self._rebuilt(event) for event in self._outcome().get("emitted", ())]

    def _restore_argument(self, name: str, tree: Any) -> None:
        argument = self._arguments.named.get(name)
        if self._session.imported:
            tree = values.encode(values.read(tree))
        try:
            restored = values.restore(argument, self._session.redactor.refill(tree))
        except values.Unrebuildable:
            restored = None
        if restored is None or restored is not argument:
            number = self.turn.step.number
            self._session.note(f"Step {number} edited its argument `{name}`; that edit was not restored.")

    def served_items(self) -> Iterator[Any]:
        items = self._outcome().get("result", [])
        return map(self._rebuilt, items if isinstance(items, list) else [items])

    def served_end(self) -> Waits[Any]:
        recorded = self.turn.recorded
        if recorded and recorded.partial and self.turn.outcome is recorded.response:
            yield from self._session.overrun(self.turn)
        yield from self._session.due(self.turn)
        return self.serve(key="returned")
