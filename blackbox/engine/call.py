"""A call on its way through the engine, and the answer that it got."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from blackbox.engine.waiting import Caller
from blackbox.trace.content import Blob, Request
from blackbox.trace.step import OVER_HTTP, Step

if TYPE_CHECKING:
    from blackbox.engine.copies import Copier


@dataclass
class Call:
    """A model, tool or HTTP call, already redacted."""

    kind: str
    name: str
    request: Request
    effect: str | None = None
    effect_basis: str | None = None
    open_arguments: bool = False
    can_simulate: bool = False
    # By argument, a placeholder that the environment cannot fill.
    missing_secrets: dict[str, str] = field(default_factory=dict)
    # Why it cannot be made for real, whatever its effect.
    impossible: str | None = None
    # The model that is asked if the call is made for real, where that is not the one that it names.
    live_name: str | None = None
    # It comes from the built-in loop, which spells a recorded call exactly as the recording does.
    verbatim: bool = False
    agent: str | None = None
    # A fingerprint of the tool's code.
    code: str | None = None
    timeout: float | None = None

    @property
    def over_http(self) -> bool:
        return self.kind in OVER_HTTP


class Turn:
    """The engine's answer. A held call gets none: it raises `Halt`.

    - `serve`: hand the agent `outcome`, which is recorded, changed or stubbed
    - `execute`: make the real call, with `override` laid over its arguments
    - `simulate`: call the tool's `simulate=` function, or `stub` if that is a function
    """

    step: Step

    def __init__(self, caller: Caller, call: Call) -> None:
        self.caller = caller
        self.call = call
        self.session = caller.scope.session
        self.parent = caller.scope.turn
        self.inner = caller.scope.enter(self)
        self.action: Literal["serve", "execute", "simulate"] = "execute"
        # With `execute`, an outcome that the agent gets in place of the real one.
        self.outcome: Blob | None = None
        self.override: Blob | None = None
        # The override as the user gave it, secrets and all.
        self.real_override: dict[str, Any] | None = None
        self.note: str | None = None
        self.stub: Any = None
        self.online = True
        self.ended = False
        self.metered = False
        # The recorded step that it matched, and whether it is to go as that one did.
        self.recorded: Step | None = None
        self.follows = False
        # Nothing inside it is to be served, except what must not happen twice.
        self.fresh: bool = self.parent.fresh if self.parent else False
        # The write tool, this one or one around it, that runs only because it is kept inside the private copy.
        self.confined: Turn | None = self.parent.confined if self.parent else None
        # What stands for this very call further in, and so makes no step of its own.
        self.covers: tuple[object, ...] = ()
        self.printed: list[str] = []
        self.printed_size = 0
        self.copier: Copier | None = None
        # What its own code read from the clock and the like; kept only if a re-run could enter it.
        self.reads: list[tuple[Any, ...]] = []
        self.has_children = False
        # What its start got wrong, because it was to be served and went live after all.
        self.late_fields: dict[str, Any] = {}

    def live_override(self) -> dict[str, Any]:
        """What to lay over the real call's arguments."""
        override = self.real_override or (self.override.value if self.override else {})
        return dict(self.session.redactor.refill(override)) if override else {}


def request_refs(request: Request, asked: Request | None, override: Blob | None) -> dict[str, Any]:
    refs = {"input": request.body, "messages": request.messages, "override": override}
    if asked:
        refs |= {"asked": asked.body, "asked_messages": asked.messages}
    return {name: content for name, content in refs.items() if content}
