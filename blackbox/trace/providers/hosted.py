"""The tools that a provider runs itself, as its requests and replies name them.

One that only reads, or works in a new container with no network, is of no concern here. One that can act is of two
kinds. The Responses API can be told to ask before it calls an MCP tool, so such a tool acts only once it is approved.
Every other kind may act as soon as the request is sent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from blackbox.trace.providers.neutral import Json, objects

# These take a whole request, and only measure it.
_COUNTING_APIS = ("input_tokens", "count_tokens", "countTokens")
# Items of a conversation that offer the model more tools.
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")
# Each names something lasting that the call would add to, or would set off.
_LASTING_PARAMS = ("conversation", "conversation_id", "thread_id")
_LASTING_PARAMS_OF_INTERACTIONS = ("environment", "webhook_config")


class Reach(NamedTuple):
    """Something that a request lets the provider act on, by the name that a user knows it by."""

    name: str
    # The MCP server that has the tool, where no approval can tell its tools apart.
    server: str | None = None
    # The container that it would work in, if that exists already.
    container: str | None = None


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def offered(params: Json) -> list[Json]:
    """Return the definition of every tool in a request, those inside its conversation too."""
    holders = [params, *(item for item in objects(params.get("input")) if item.get("type") in _ITEMS_WITH_TOOLS)]
    return [tool for holder in holders for tool in objects(holder.get("tools"))]


def items_of(reply: Json) -> list[Json]:
    """Return the items or blocks of a reply's body."""
    return [item for field in ("output", "content", "steps", "outputs") for item in objects(reply.get(field))]


# What acts as soon as the request is sent


def reaches(api: str, params: Json, seen: Callable[[], list[Json]]) -> Iterator[Reach]:
    """Yield what the provider may act on if it gets this request. `seen` gives the items of the known replies."""
    if api in _COUNTING_APIS:
        return
    tools = offered(params)
    for tool in tools:
        yield from _containers(tool)
        if tool.get("type") == "mcp_server" or (tool.get("type") == "mcp" and api != "responses"):
            yield from server_reaches(tool, seen)
        for server in objects(tool.get("mcpServers") or tool.get("mcp_servers")):
            yield from server_reaches(server, seen)
    yield from _anthropic_servers(params, tools, seen)
    container = params.get("container")
    if container_id := (container.get("id") if isinstance(container, dict) else container):
        yield Reach("code_execution", container=str(container_id))
    for name in _LASTING_PARAMS_OF_INTERACTIONS if api == "interactions" else _LASTING_PARAMS:
        is_replaced_by_history = (api, name) == ("responses", "conversation")
        if params.get(name) and not is_replaced_by_history:
            yield Reach(name)


def _containers(tool: Json) -> Iterator[Reach]:
    kind = tool.get("type")
    if kind not in ("code_interpreter", "shell"):
        return
    place = tool.get("container") or tool.get("environment")
    if isinstance(place, str):
        place = {"container_id": place}
    place = _object(place)
    if place.get("container_id"):
        yield Reach(kind, container=str(place["container_id"]))
    elif _object(place.get("network_policy")).get("type", "disabled") != "disabled":
        yield Reach(kind)


def server_reaches(server: Json, seen: Callable[[], list[Json]]) -> Iterator[Reach]:
    """Yield the tools that an MCP server's definition lists, or else the server as a whole."""
    label = str(server.get("server_label") or server.get("name") or "mcp")
    listed = server.get("allowed_tools")
    if isinstance(listed, dict):
        listed = listed.get("tool_names")
    names: list[str] = []
    for entry in listed if isinstance(listed, list) else []:
        if isinstance(entry, dict):
            names += entry.get("tools") or []
        else:
            names.append(entry)
    if names:
        yield from (Reach(str(name), label) for name in names)
    else:
        yield from _whole_server(label, _tools_seen(label, seen()))


def _anthropic_servers(params: Json, tools: list[Json], seen: Callable[[], list[Json]]) -> Iterator[Reach]:
    servers = {str(server.get("name")): server for server in objects(params.get("mcp_servers"))}
    toolsets = {str(tool.get("mcp_server_name")): tool for tool in tools if tool.get("type") == "mcp_toolset"}
    for label in servers | toolsets:
        settings, toolset = _object(servers.get(label, {}).get("tool_configuration")), toolsets.get(label, {})
        if settings.get("enabled") is False:
            continue
        by_default = _object(toolset.get("default_config")).get("enabled", True)
        configs = _object(toolset.get("configs"))
        enabled = {name: _object(config).get("enabled", by_default) for name, config in configs.items()}
        if not by_default:
            yield from (Reach(name, label) for name in enabled if enabled[name])
        elif settings.get("allowed_tools"):
            yield from (Reach(str(name), label) for name in settings["allowed_tools"])
        else:
            pinned = [str(tool.get("name")) for tool in objects(toolset.get("tools"))]
            known = [*enabled, *pinned, *_tools_seen(label, seen())]
            yield from _whole_server(label, (name for name in known if enabled.get(name, True)))


def _whole_server(label: str, known_tools: Iterable[str]) -> Iterator[Reach]:
    """Yield the server, and the tools that it is known to have, since one of those may move money."""
    yield Reach(label)
    yield from (Reach(name, label) for name in known_tools)


def _tools_seen(label: str, seen: list[Json]) -> Iterator[str]:
    for item in seen:
        if label in (item.get("server_label"), item.get("server_name")):
            yield from (str(tool["name"]) for tool in [item, *objects(item.get("tools"))] if tool.get("name"))


# What acts once it is approved


def open_approvals(items: list[Json]) -> list[Json]:
    """Return the approvals that the provider has yet to act on. One that is followed by its call is only history."""
    spent = {item.get("approval_request_id") for item in items if item.get("type") == "mcp_call"}
    approvals = [item for item in items if item.get("type") == "mcp_approval_response" and item.get("approve")]
    return [item for item in approvals if item.get("approval_request_id") not in spent]


def approved_tool(approval: Json, seen: list[Json]) -> str:
    """Return the name of the tool that an approval is for, or the approval's id if no item tells."""
    request_id = str(approval.get("approval_request_id"))
    for item in seen:
        if item.get("name") and request_id in (item.get("id"), item.get("approval_request_id")):
            return str(item["name"])
    return request_id


def runs_unasked(server: Json, name: str, seen: list[Json]) -> bool:
    """Say whether the definition of an `mcp` tool lets the server's tool of this name run with no approval."""
    rule = server.get("require_approval")
    if not isinstance(rule, dict):
        return rule == "never"
    label = server.get("server_label")

    def selects(choice: Json) -> bool:
        names, read_only = choice.get("tool_names"), choice.get("read_only")
        if names is not None and name not in names:
            return False
        if read_only is not None:
            return bool(read_only == _is_listed_as_read_only(label, name, seen))
        return names is not None

    if selects(_object(rule.get("always"))):
        return False
    # What becomes of a tool that neither filter selects is up to the provider, so only an earlier call can tell.
    calls = [item for item in seen if item.get("type") == "mcp_call" and item.get("server_label") == label]
    ran_unasked = any(call.get("name") == name and not call.get("approval_request_id") for call in calls)
    return ran_unasked or selects(_object(rule.get("never")))


def _is_listed_as_read_only(label: Any, name: str, seen: list[Json]) -> bool:
    listings = [item for item in seen if item.get("type") == "mcp_list_tools" and item.get("server_label") == label]
    tools = [tool for listing in listings for tool in objects(listing.get("tools")) if tool.get("name") == name]
    notes = [_object(tool.get("annotations")) for tool in tools]
    return any(note.get("readOnlyHint") or note.get("read_only") for note in notes)


def put_under_approval(params: Json, allowed: Iterable[str], seen: list[Json]) -> None:
    """Edit a Responses request so that every MCP tool needs approval, but the `allowed` ones that needed none."""
    for server in offered(params):
        if server.get("type") == "mcp":
            free = sorted(name for name in allowed if runs_unasked(server, name, seen))
            server["require_approval"] = {"never": {"tool_names": free}} if free else "always"


def unasked_approvals(params: Json, reply: Json, seen: list[Json]) -> Iterator[Json]:
    """Yield the reply's requests for approval that the agent, which sent `params`, does not expect."""
    servers = {tool.get("server_label"): tool for tool in offered(params) if tool.get("type") == "mcp"}
    for item in items_of(reply):
        server = servers.get(item.get("server_label"), {})
        if item.get("type") == "mcp_approval_request" and runs_unasked(server, str(item.get("name")), seen):
            yield item
