"""What MCP servers claim about their tools. A claim counts only for the server that made it."""

from __future__ import annotations

from typing import Any

from blackbox.engine.effects import credible_hint
from blackbox.engine.scope import Scope


class Listing:
    """The tools that one server has listed."""

    def __init__(self) -> None:
        self.tools: dict[str, dict[str, Any]] = {}

    def learn(self, result: Any) -> None:
        """Take in the result of a `tools/list`."""
        tools = result.get("tools") if isinstance(result, dict) else None
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                self.tools[tool["name"]] = tool

    def hint(self, name: str, scope: Scope | None) -> str | None:
        """Return the effect that is claimed for a tool which code in this scope calls."""
        return _settled_by_wrapper(name, scope) or self.own_hint(name)

    def own_hint(self, name: str) -> str | None:
        return effect_in_annotations(name, self.tools.get(name, {}).get("annotations"))


# By server: its address, or for one that has none, a number for its session. Tools are often listed before a run.
listings: dict[str | int, Listing] = {}


def listing_of(server: str | int) -> Listing:
    return listings.setdefault(server, Listing())


def effect_in_annotations(name: str, annotations: Any) -> str | None:
    """Return the effect that MCP's annotations claim for a tool, as far as they are to be believed."""
    if not isinstance(annotations, dict):
        return None
    read_only = annotations.get("readOnlyHint", annotations.get("read_only_hint"))
    if read_only is True:
        return credible_hint(name, "read")
    if read_only is False or annotations.get("destructiveHint", annotations.get("destructive_hint")) is True:
        return credible_hint(name, "write")
    return None


def agreed_hint(name: str) -> str | None:
    """Return the hint for a wrapper that does not tell its server: the one that all servers with such a tool give."""
    hints = {listing.own_hint(name) for listing in list(listings.values()) if name in listing.tools}
    return hints.pop() if len(hints) == 1 else None


def _settled_by_wrapper(name: str, scope: Scope | None) -> str | None:
    """Return the effect of the step around the call, if that stands for the same tool and is more than a guess.

    A wrapper often opens a new session for each call, in which the server has listed nothing.
    """
    if scope is None or scope.turn is None:
        return None
    outer = scope.turn.call
    if outer.wraps_mcp:
        is_settled = outer.effect_basis != "guessed"
    else:
        is_settled = outer.name == name and outer.effect_basis == "declared"
    return credible_hint(name, "read") if is_settled and outer.effect == "read" else None
