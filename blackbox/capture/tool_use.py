"""One call of a tool as a step: its arguments by name, and its result, error and edits as snapshots."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.capture.access import Access
from blackbox.capture.hooks import accepts, raise_for_agent, raises_for_agent
from blackbox.capture.untracked_threads import adopt_untracked_thread, refuse_stray_write
from blackbox.engine import supervision
from blackbox.engine.call import Call
from blackbox.engine.effects import effect_of
from blackbox.engine.scope import Caller, Halt, Refused, Turn, active, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits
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
        # The code to take a fingerprint of.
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
        # What stands for the same call further in, and so is to make no second step.
        self.covers: tuple[object, ...] = ()
        try:
            self.signature = inspect.signature(function)
        except (TypeError, ValueError):
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        # The names of its `self` or `cls`, and of its `**kwargs`. Each is empty if it has none.
        self.receiver = self.keywords = ""
        for position, parameter in enumerate(self.signature.parameters.values()):
            if position == 0 and parameter.name in ("self", "cls"):
                self.receiver = parameter.name
            if parameter.kind is parameter.VAR_KEYWORD:
                self.keywords = parameter.name

    def use(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, sync: bool) -> ToolUse | None:
        """Return the call as a step that is yet to begin, or None if it is not to be one."""
        scope = active() or adopt_untracked_thread(self.name, self.effect)
        if scope is None:
            refuse_stray_write(self.name, self.effect)
            return None
        if scope.turn and any(covered is self for covered in scope.turn.covers):
            scope.turn.covers = tuple(covered for covered in scope.turn.covers if covered is not self)
            return None
        return ToolUse(self, Caller(scope, sync=sync), args, kwargs)


class ToolUse:
    """One call of a tool. After `begin`, it is either served, or invoked and then told how that went."""

    turn: Turn

    def __init__(self, tool: Tool, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.caller = caller
        self._tool = tool
        self._session = session_of(caller.scope)
        self._args = args
        self._kwargs = kwargs
        self._bound: inspect.BoundArguments | None = None
        # The arguments by name, and snapshots of them from before the call.
        self._named = self._bind()
        self._before = {name: values.encode(value) for name, value in self._named.items()}
        # For a generator: what it has yielded so far.
        self._items: list[Any] | None = None
        # The types in its result that could not be recorded.
        self._opaque: list[str] = []
        self._access: Access | None = None

    def _bind(self) -> dict[str, Any]:
        tool = self._tool
        try:
            self._bound = tool.signature.bind(*self._args, **self._kwargs)
        except TypeError:
            # A model asked for arguments that the tool does not have. That is a step too, and fails as it would have.
            names = [*tool.signature.parameters, *map(str, range(len(self._args)))]
            named = dict(zip(names, self._args, strict=False)) | self._kwargs
        else:
            self._bound.apply_defaults()
            named = dict(self._bound.arguments)
            named |= named.pop(tool.keywords, {})
        named.pop(tool.receiver, None)
        return named

    def begin(self, *, stream: bool = False) -> Waits[None]:
        """Ask the session what the call gets, and start its step."""
        tool, session = self._tool, self._session
        session.redactor.refresh()
        request = Request(Blob.of(session.redactor.redact(self._before)))
        effect, basis = effect_of(tool.name, tool.effect, session.project.settings, tool.hint)
        call = Call(tool.kind, tool.name, request, effect)
        if tool.kind == "tool":
            call.effect_basis = basis
            call.code = fingerprint(tool.source)
        call.open_arguments = bool(tool.keywords or not self._bound)
        call.can_simulate = bool(tool.simulate)
        call.impossible = tool.impossible
        call.remote = tool.remote
        if session.rerun or session.resuming:
            call.missing_secrets = {
                name: secret for name, tree in self._before.items() if (secret := missing_secret(tree))
            }
        self.turn = yield from session.begin(self.caller, call)
        self.turn.covers = tool.covers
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
        with within(self.turn.inner):
            args, kwargs = self._args, self._kwargs
            if override := self._session.live_override(self.turn):
                self._before |= override
                self._named |= {name: self._session.rebuild(tree) for name, tree in override.items()}
                args, kwargs = self._unbind()
            if self.turn.action == "execute":
                return self._tool.function(*args, **kwargs)
            return self._call_stand_in(args, kwargs)

    @raises_for_agent
    def _call_stand_in(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the stub or the simulation. One for a method may or may not want `self`, or take only `**kwargs`."""
        stand_in: Any = self.turn.stub or self._tool.simulate
        if accepts(stand_in, args, kwargs):
            return stand_in(*args, **kwargs)
        if self._tool.receiver and accepts(stand_in, args[1:], kwargs):
            return stand_in(*args[1:], **kwargs)
        return stand_in(**self._named)

    def _unbind(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments by name in the form that the function takes."""
        tool, bound = self._tool, self._bound
        if bound is None:
            fitting = {name: value for name, value in self._named.items() if name in tool.signature.parameters}
            return (self._args[:1] if tool.receiver else ()), fitting
        for name, value in self._named.items():
            if name in bound.arguments:
                bound.arguments[name] = value
            else:
                bound.arguments[tool.keywords][name] = value
        return bound.args, bound.kwargs

    def yielded(self, item: Any) -> None:
        tree, opaque = values.snapshot(item)
        self._opaque += opaque
        if self._items is not None:
            self._items.append(tree)

    def returned(self, result: Any) -> Waits[Any]:
        """End the step, and give what the agent is to get."""
        self._close_access()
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
        if isinstance(error, Exception):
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
        if self._items is not None and isinstance(error, GeneratorExit | asyncio.CancelledError):
            self.abandon()
        elif isinstance(error, asyncio.CancelledError | KeyboardInterrupt | Halt):
            self._cancel()
        elif not self.turn.ended:
            self._close_access()
            outcome = {"error": values.describe(error), "exception": values.encode(error)}
            if self._items is not None:
                outcome["result"] = self._items
            yield from self._session.due(self.turn)
            self._end(outcome, status="error")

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
        mutable = {name: value for name, value in self._named.items() if isinstance(self._before[name], dict | list)}
        after = {name: values.encode(value) for name, value in mutable.items()}
        if edits := {name: tree for name, tree in after.items() if tree != self._before[name]}:
            outcome["edits"] = edits
        if self.turn.printed:
            outcome["printed"] = "".join(self.turn.printed)
        session.redactor.refresh()
        session.redactor.learn_field(self._tool.name, outcome.get("result"))  # as from `get_api_key`
        outcome = session.redactor.redact(outcome)
        if self._opaque:
            fields["unreplayable"] = self._opaque[0]
        session.end(self.turn, Blob.of(outcome), error=outcome.get("error"), **fields)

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
        if effects:
            for name, tree in outcome.get("edits", {}).items():
                self._restore_argument(name, tree)
        value = self._rebuilt(outcome["exception"] if "exception" in outcome else outcome.get(key))
        if effects and outcome.get("printed"):
            sys.stdout.write(self._session.redactor.refill(outcome["printed"]))
        self._session.deliver(self.turn)
        if "exception" in outcome:
            raise_for_agent(value)
        if self._session.imported and self._tool.signature.return_annotation in (str, "str"):
            return outcome.get("shown") or as_text(value)  # an export does not tell JSON text from what it holds
        return value

    def _restore_argument(self, name: str, tree: Any) -> None:
        argument = self._named.get(name)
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
