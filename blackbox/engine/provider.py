"""What a live model call could do at its provider, put as `decide` needs to know it."""

from __future__ import annotations

from functools import cached_property

from blackbox.config.settings import Settings
from blackbox.engine import stored_conversation
from blackbox.engine.call import Call, HostedTool
from blackbox.engine.decision import may_act
from blackbox.engine.effects import effect_of
from blackbox.engine.rules import Rules
from blackbox.engine.scope import Turn
from blackbox.trace import values
from blackbox.trace.content import Blob, Request, parse_if_json
from blackbox.trace.providers import body_of, hosted
from blackbox.trace.providers.hosted import Reach
from blackbox.trace.providers.neutral import Json
from blackbox.trace.reasons import HoldReason
from blackbox.trace.run import Trace
from blackbox.trace.step import Step


class ProviderView:
    """What a run and its recording show of the provider at one call. Replies are read only if a request needs them."""

    def __init__(self, trace: Trace, recording: Trace | None, settings: Settings) -> None:
        self._trace = trace
        self._steps = [*(recording.steps if recording else ()), *trace.steps]
        self._settings = settings

    @cached_property
    def seen(self) -> list[Json]:
        """Return the items of every reply so far."""
        return [item for step in self._steps if step.api for item in hosted.items_of(_reply_of(step))]

    def hosted_tools(self, turn: Turn) -> tuple[HostedTool, ...]:
        """Return what would act if the turn's request were sent, even with its MCP tools put under approval."""
        request = turn.changed_request or turn.call.request
        api, params = request.body.value["api"], request.params()
        reaches = list(hosted.reaches(api, params, lambda: self.seen))
        if api == "responses":
            reaches += self._approved(params) + self._of_stored_prompt(params)
        return tuple(self._tool(reach) for reach in reaches if not self._is_own_container(reach.container))

    def _approved(self, params: Json) -> list[Reach]:
        items = stored_conversation.input_items(params)
        if conversation := stored_conversation.named_in(params):
            items = stored_conversation.own_items(self._trace, conversation) + items
        return [Reach(hosted.approved_tool(approval, self.seen + items)) for approval in hosted.open_approvals(items)]

    def _of_stored_prompt(self, params: Json) -> list[Reach]:
        """Return the tools that a stored prompt brings along. Only its replies show them, and no request edits them."""
        prompt = _prompt_id(params)
        if prompt is None:
            return []
        own = {tool.get("server_label") for tool in hosted.offered(params) if tool.get("type") == "mcp"}
        reaches: list[Reach] = []
        for step in self._steps:
            if step.api != "responses" or _prompt_id(step.request.body.value["params"]) != prompt:
                continue
            for tool in hosted.offered(_reply_of(step)):
                if tool.get("type") != "mcp":
                    reaches += hosted.reaches("responses", {"tools": [tool]}, lambda: self.seen)
                elif tool.get("server_label") not in own and tool.get("require_approval") not in (None, "always"):
                    reaches += hosted.server_reaches(tool, lambda: self.seen)
        return reaches

    def _is_own_container(self, container: str | None) -> bool:
        """Say whether the container was first heard of in a live reply of this very run, and so is its own."""
        if container is None:
            return False
        for step in self._steps:
            if step.api and container in str(step.outcome.get("body")):
                return step.kind == "model" and step.executed and step in self._trace.steps
        return False

    def _tool(self, reach: Reach) -> HostedTool:
        pays = effect_of(reach.name, None, self._settings)[0] == "money"
        return HostedTool(reach.name, "money" if pays else "write", reach.server)

    def free_to_run(self, rules: Rules) -> list[str]:
        """Return the names of the tools that need not be put under approval."""
        return [name for name in rules.permissions.allow if may_act(self._tool(Reach(name)), rules)]

    def call_awaiting_approval(self, turn: Turn) -> Call | None:
        """Return the call that the turn's reply wants approved only because a re-run told the provider to ask."""
        params = (turn.changed_request or turn.call.request).params()
        for item in hosted.unasked_approvals(params, _reply_of(turn.step), self.seen):
            name, given = str(item.get("name")), parse_if_json(item.get("arguments") or "{}")
            arguments = given if isinstance(given, dict) else {"input": given}
            request = Request(Blob.of(values.encode(arguments)))
            return Call("tool", name, request, self._tool(Reach(name)).effect, obstacle=HoldReason.HOSTED_TOOL)
        return None


def hosted_names(steps: list[Step]) -> set[str]:
    """Return every name by which a user could allow something that these steps let a provider do."""
    names: set[str | None] = set()
    for step in steps:
        if step.kind == "model":
            for reach in hosted.reaches(step.api, step.request.body.value["params"], list):
                names |= {reach.name, reach.server}
            names |= {item.get("name") for item in hosted.items_of(_reply_of(step)) if "mcp" in str(item.get("type"))}
    return set(filter(None, names))


def _reply_of(step: Step) -> Json:
    return body_of(step.api, step.outcome)


def _prompt_id(params: Json) -> str | None:
    prompt = params.get("prompt")
    return prompt.get("id") if isinstance(prompt, dict) else None
