"""One call of a tool as a step: its arguments by name, and its result, error and edits as snapshots."""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.capture import untracked_threads
from blackbox.engine import supervision
from blackbox.engine.call import Call
from blackbox.engine.effects import effect_of
from blackbox.engine.scope import Caller, Halt, Turn, active, within
from blackbox.engine.session import session_of
from blackbox.engine.waiting import Waits
from blackbox.source.fingerprint import fingerprint
from blackbox.store.redaction import missing_secret
from blackbox.trace import values
from blackbox.trace.content import Blob, Request
from blackbox.trace.reasons import HoldReason
from blackbox.trace.text import as_text

_Parameter = inspect.Parameter


class Tool:
    def __init__(
        self,
        function: Any,
        name: str | None,
        effect: str | None,
        simulate: Callable[..., Any] | None,
        *,
        hint: str | None = None,
        kind: str = "tool",
    ) -> None:
        self.hint = hint
        self.kind = kind
        self.covers: tuple[object, ...] = ()
        # Why a re-run cannot make this call for real.
        self.impossible: HoldReason | None = None
        named = function.func if isinstance(function, functools.partial) else function
        self.function = self.source = function
        self.name: str = name or getattr(named, "__name__", None) or type(named).__name__
        self.effect = effect
        self.simulate = simulate
        try:
            self.signature = inspect.signature(function)
        except (TypeError, ValueError):
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self.signature.parameters
        self.receiver = next((first for first in list(parameters)[:1] if first in ("self", "cls")), None)
        self.keywords = next((p.name for p in parameters.values() if p.kind is _Parameter.VAR_KEYWORD), None)

    def use(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, sync: bool) -> Use | None:
        """None outside a run."""
        scope = active() or untracked_threads.claim(self.name, self.effect)
        if scope and scope.turn and any(one is self for one in scope.turn.covers):
            scope.turn.covers = tuple(one for one in scope.turn.covers if one is not self)
            return None
        return Use(self, Caller(scope, sync=sync), args, kwargs) if scope else None


class Use:
    turn: Turn

    def __init__(self, tool: Tool, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.caller = caller
        self._tool = tool
        self._session = session_of(caller.scope)
        self._args, self._kwargs = args, kwargs
        self._bound: inspect.BoundArguments | None = None
        self._named = self._bind()
        self._before = {name: values.encode(value) for name, value in self._named.items()}
        # For a generator: what it has yielded so far.
        self._items: list[Any] | None = None
        self._opaque: list[str] = []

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
            named |= named.pop(tool.keywords or "", {})
        named.pop(tool.receiver or "", None)
        return named

    def begin(self, *, stream: bool = False) -> Waits[None]:
        tool, session = self._tool, self._session
        session.redactor.refresh()
        request = Request(Blob.of(session.redactor.redact(self._before)))
        effect, basis = effect_of(tool.name, tool.effect, session.project.settings, tool.hint)
        call = Call(tool.kind, tool.name, request, effect, basis if tool.kind == "tool" else None)
        call.open_arguments, call.can_simulate = bool(tool.keywords or not self._bound), bool(tool.simulate)
        call.impossible, call.code = tool.impossible, fingerprint(tool.source) if tool.kind == "tool" else None
        if session.rerun or session.resuming:
            call.missing_secrets = {
                name: found for name, tree in self._before.items() if (found := missing_secret(tree))
            }
        self.turn = yield from session.begin(self.caller, call)
        self.turn.covers = tool.covers
        if stream:
            self._items = []
            session.open_streams.add(self.abandon)

    def wait(self) -> Waits[None]:
        """Until a served call's turn comes. A generator's comes at its end."""
        if self.serving and (self._items is None or self.turn.outcome is None):
            try:
                yield from self._session.due(self.turn)
            except BaseException:
                self._session.end(self.turn, None, status="cancelled", error="Cancelled")
                raise

    @property
    def serving(self) -> bool:
        return self.turn.action == "serve"

    # Executing

    def invoke(self) -> Any:
        with within(self.turn.inner):
            return self._invoke()

    def _invoke(self) -> Any:
        args, kwargs = self._args, self._kwargs
        if override := self._session.live_override(self.turn):
            self._before |= override
            self._named |= {name: self._session.rebuild(tree) for name, tree in override.items()}
            args, kwargs = self._spread()
        if self.turn.action == "execute":
            return self._tool.function(*args, **kwargs)
        # A stand-in for a method may or may not want `self`, and may take only `**kwargs`.
        stand_in: Any = self.turn.stub or self._tool.simulate
        for form in ((args, kwargs), (args[bool(self._tool.receiver) :], kwargs)):
            if _accepts(stand_in, *form):
                return stand_in(*form[0], **form[1])
        return stand_in(**self._named)

    def _spread(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        tool, bound = self._tool, self._bound
        if bound is None:
            fitting = {name: value for name, value in self._named.items() if name in tool.signature.parameters}
            return self._args[: bool(tool.receiver)], fitting
        for name, value in self._named.items():
            (bound.arguments if name in bound.arguments else bound.arguments[tool.keywords or ""])[name] = value
        return bound.args, bound.kwargs

    def yielded(self, item: Any) -> None:
        tree, opaque = values.snapshot(item)
        self._opaque += opaque
        if self._items is not None:
            self._items.append(tree)

    def returned(self, result: Any) -> Waits[Any]:
        """End the step, and give what the agent is to get."""
        tree, opaque = values.snapshot(result)
        self._opaque += opaque
        outcome = {"result": tree} if self._items is None else {"result": self._items, "returned": tree}
        yield from self._session.due(self.turn)
        if self.turn.outcome and self._items is None:  # it ran only to rebuild its state
            return self.serve(edits=False)
        self._end(outcome)
        return result

    def again(self, error: BaseException) -> Waits[bool]:
        """Whether the guardian has the call made again. If not, the step has ended with the error."""
        session, turn, ruling = self._session, self.turn, supervision.GO
        if isinstance(error, Exception):
            try:
                ruling = yield from session.after_failure(turn, error)
            except BaseException:
                session.end(turn, None, status="cancelled", error="Cancelled")
                raise
        if ruling.retry is None:
            yield from self.raised(error)
        if ruling.ending:
            session.stop.halt(ruling.ending, self.caller.scope)
        return ruling.retry is not None

    def raised(self, error: BaseException) -> Waits[None]:
        if self._items is not None and isinstance(error, GeneratorExit | asyncio.CancelledError):
            self.abandon()
        elif isinstance(error, asyncio.CancelledError | KeyboardInterrupt | Halt):
            self._session.end(self.turn, None, status="cancelled", error="Cancelled")
        elif not self.turn.ended:
            outcome = {"error": values.describe(error), "exception": values.encode(error)}
            yield from self._session.due(self.turn)
            self._end(outcome if self._items is None else outcome | {"result": self._items}, status="error")

    def abandon(self) -> None:
        """The agent has let go of a generator."""
        self._session.open_streams.discard(self.abandon)
        if self.serving:
            self._session.deliver(self.turn)
        elif not self.turn.ended:
            self._end({"result": self._items}, partial=True)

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

    def serve(self, *, edits: bool = True, key: str = "result") -> Any:
        outcome = self._outcome()
        for name, tree in outcome.get("edits", {}).items() if edits else ():
            tree = values.encode(values.read(tree)) if self._session.imported else tree
            try:
                restored = values.restore(self._named.get(name), self._session.redactor.refill(tree))
            except values.Unrebuildable:
                restored = None
            if restored is None or restored is not self._named.get(name):
                self._session.note(
                    f"Step {self.turn.step.number} edited its argument `{name}`; that edit was not restored."
                )
        value = self._rebuilt(outcome["exception"] if "exception" in outcome else outcome.get(key))
        if edits and outcome.get("printed"):
            sys.stdout.write(self._session.redactor.refill(outcome["printed"]))
        self._session.deliver(self.turn)
        if "exception" in outcome:
            raise value
        if self._session.imported and self._tool.signature.return_annotation in (str, "str"):
            return outcome.get("shown") or as_text(value)  # an export does not tell JSON text from what it holds
        return value

    def served_items(self) -> Iterator[Any]:
        items = self._outcome().get("result", [])
        return map(self._rebuilt, items if isinstance(items, list) else [items])

    def served_end(self) -> Waits[Any]:
        recorded = self.turn.recorded
        if recorded and recorded.partial and self.turn.outcome is recorded.response:
            yield from self._session.overrun(self.turn)
        yield from self._session.due(self.turn)
        return self.serve(key="returned")


def _accepts(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True
