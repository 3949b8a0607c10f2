"""A call that an agent makes, as the engine is told of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from blackbox.engine.call_sites import Line
from blackbox.trace.content import Blob, Request
from blackbox.trace.reasons import HoldReason
from blackbox.trace.step import OVER_HTTP


@dataclass(frozen=True)
class HostedTool:
    """Something that a model's provider would run by itself, and that can act."""

    name: str
    effect: str
    # The MCP server that it belongs to, if allowing that server allows it too.
    server: str | None = None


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
    # Why a re-run cannot make it for real, whatever its effect.
    impossible: HoldReason | None = None
    # It goes by where no hook can step in, so it can be neither served nor substituted.
    uncaptured: bool = False
    # The model that is asked if the call is made for real, where that is not the one that it names.
    live_name: str | None = None
    # It comes from the built-in loop, which spells a recorded call exactly as the recording does.
    verbatim: bool = False
    agent: str | None = None
    # A fingerprint of the tool's code.
    code: str | None = None
    # The user's lines that are running, innermost first, and the one on which the tool is defined.
    stack: tuple[Line, ...] = ()
    definition: Line | None = None
    timeout: float | None = None
    # Where a request goes, for the supervisor.
    address: str | None = None
    # For a model call: what its provider could run if the request were sent.
    hosted: tuple[HostedTool, ...] = ()
    # It is a tool of an MCP server that is reached over HTTP.
    remote: bool = False
    # What has turned up, with the call under way, that leaves it no way to go on.
    obstacle: HoldReason | None = None
    # What the obstacle is about, where that is not the call itself.
    obstacle_detail: str = ""
    # A cache may keep its answer, so that whether it is made depends on the process.
    cacheable: bool = False
    # For such a call: the outcome to give if the recording has none, and no earlier run has either.
    default_outcome: Blob | None = None

    # For a model call: the functions of the tools that it offers have been looked for.
    sought: bool = False
    # For a tool: it answers a call that a model or a framework has named.
    was_asked_for: bool = False
    # It is a framework's wrapper around one tool of an MCP server.
    wraps_mcp: bool = False
    # Other requests that are this very call in a step which was not taken at the tool's function.
    spellings: tuple[Request, ...] = ()
    # A model has asked for it, and the agent is about to do it where no step would cover it.
    uncovered: bool = False
    # The agent has done it so, and it is known only from the messages.
    rebuilt: bool = False
    # A fingerprint of each thing in memory that it reads beside its arguments.
    context: dict[str, str] = field(default_factory=dict)
    # A tool that was served, and whose change to something that this one reads could not be restored.
    lacks_state_of: str | None = None

    @property
    def over_http(self) -> bool:
        return self.kind in OVER_HTTP

    @property
    def only_reads(self) -> bool:
        return self.kind == "model" or (self.effect == "read" and self.kind != "user")

    @property
    def writes(self) -> bool:
        return self.effect in ("write", "money")
