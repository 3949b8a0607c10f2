"""One call of a run: of a model, a tool or a web address, or for a person's next words."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from blackbox.trace import values
from blackbox.trace.content import Blob, Request, loads
from blackbox.trace.files import Changes, FileChange
from blackbox.trace.large import is_large, sample_of
from blackbox.trace.providers import Reply, read_reply
from blackbox.trace.source import Site, Snapshot, is_project_path

# These kinds send a request. Every other kind is shaped like a tool: arguments by name, and a result.
OVER_HTTP = ("model", "http")


@dataclass(eq=False, repr=False)
class Step:
    """One model, tool or HTTP call of a run, with its `input` and its `output`."""

    number: int
    kind: str
    name: str
    request: Request
    source: str = "live"
    parent: int | None = None
    effect: str | None = None
    # `declared`, `configured`, `hinted` by the tool itself, or `guessed`.
    effect_basis: str | None = None
    # `started` (it never finished), `done`, `error`, `cancelled`, `held`, or `paused` for a person.
    status: str = "started"
    error: str | None = None
    # Whether the real model or tool was called in this run.
    executed: bool = False
    # How it differs from what really happened, kept through forks of forks: a kind of change, or `simulated`.
    altered: str | None = None
    started: float = 0.0
    seconds: float | None = None
    attempts: int = 1
    partial: bool = False
    unreplayable: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = 0.0
    # For a served step: what it took when it really ran.
    recorded_cost: float | None = 0.0
    recorded_seconds: float = 0.0
    # The agent's own request, where a change laid `override` over it to give `request`.
    asked: Request | None = None
    override: Blob | None = None
    response: Blob | None = None
    lane: str = ""
    # The tool takes `**kwargs`, so a change may name arguments that this call did not have.
    open_arguments: bool = False
    # It finished only after the agent had returned.
    late: bool = False
    # The guardian rolled the run back to before it, and the agent went on as if it had not happened.
    undone: bool = False
    # The agent slept since the step before.
    waited: bool = False
    # The seconds that its client allows it.
    timeout: float | None = None
    # For the supervisor, before it has an outcome: where its request goes.
    address: str | None = None
    # Which of several agents made it.
    agent: str | None = None
    # Where an imported step came from: a span's id, or `message N` of a chat log.
    place: str | None = None
    # No function of the tool was seen to run, so the step is what the messages say of it.
    rebuilt: bool = False
    # For a model call: the functions of its tools were looked for.
    sought: bool = False
    # A cache may keep its answer, so a re-run need not make it.
    cacheable: bool = False
    # For a tool: a fingerprint of each thing in memory that it read beside its arguments.
    context: Blob | None = None
    # What changed in the workspace, and a hash of all its files as they were when the step started.
    files: list[FileChange] = field(default_factory=list)
    tree: str | None = None
    # The changes, folders too, that it made itself. The rest came from the agent's code after it had ended.
    made: Changes = field(default_factory=dict)
    # The file and line of each frame of its `stack` and of its `def`, and the source that has their text.
    sites: Blob | None = None
    snapshot: Snapshot | None = None
    # For a model call in the background, the later request that brought its reply, and for that request, the call.
    fetched_by: Step | None = None
    fetches: Step | None = None
    links: Callable[[int], list[int]] = field(default=lambda _: [])

    def __repr__(self) -> str:
        return f"<Step {self.number} {self.kind} {self.name!r} {self.source}>"

    @property
    def label(self) -> str:
        return f"{self.kind} `{self.name}`"

    @property
    def stack(self) -> list[Site]:
        """Return the lines of the project that were running when the step began, innermost first."""
        return self._sites("stack")

    @property
    def called_at(self) -> Site | None:
        """Return the innermost line of the project that was running when the step began."""
        return next(iter(self.stack), None)

    @property
    def defined_at(self) -> Site | None:
        """Return the line of a tool's `def`, if that is in the project."""
        return next(iter(self._sites("def")), None)

    def _sites(self, name: str) -> list[Site]:
        places = self.sites.value.get(name, ()) if self.sites else ()
        return [
            (self.snapshot and self.snapshot.site(file, line)) or Site(file, line, "")
            for file, line in places
            if is_project_path(file) and isinstance(line, int)
        ]

    @property
    def writes(self) -> bool:
        return self.effect in ("write", "money")

    @property
    def replayable(self) -> bool:
        return self.unreplayable is None

    @property
    def api(self) -> str:
        if self.kind not in OVER_HTTP:
            return ""
        return str(self.request.body.value["api"])

    @property
    def outcome(self) -> dict[str, Any]:
        """Return the response as it is stored. It is shared: never edit it."""
        return self.response.value if self.response else {}

    @property
    def reply(self) -> Reply:
        return read_reply(self.api, (self.fetched_by or self).outcome)

    @property
    def uses(self) -> list[int]:
        """Return the numbers of the steps whose output this one used."""
        return self.links(self.number)

    @property
    def input(self) -> dict[str, Any]:
        """Return a tool's arguments by name, or the body of a model request."""
        if self.api:
            return copy.deepcopy(self.request.params())
        return dict(values.read(self.request.body.value))

    @property
    def output(self) -> dict[str, Any] | None:
        """Return the output, shaped as the value of an `output` change, or None if there was none."""
        return self._output(self.outcome, values.read)

    @property
    def plain_input(self) -> dict[str, Any]:
        if self.api:
            return self.request.params()
        return dict(values.plain(self.request.body.value))

    @property
    def plain_output(self) -> dict[str, Any] | None:
        return self._output(self.outcome, values.plain)

    @property
    def sampled_input(self) -> dict[str, Any]:
        """Return `plain_input`, but only a sample of a call's large arguments. See `large.py`."""
        body = self.request.body
        if self.kind == "model" or not is_large(body):
            return self.plain_input
        return dict(sample_of(body)["params"] if self.api else values.plain(sample_of(body)))

    @property
    def sampled_outcome(self) -> dict[str, Any]:
        """Return `outcome`, but only a sample of a call's large result."""
        if self.kind == "model" or not is_large(self.response):
            return self.outcome
        return dict(sample_of(self.response))

    @property
    def sampled_output(self) -> dict[str, Any] | None:
        """Return `plain_output`, but only a sample of a call's large result."""
        return self._output(self.sampled_outcome, values.plain)

    def _output(self, outcome: dict[str, Any], view: Callable[[Any], Any]) -> dict[str, Any] | None:
        if not outcome:
            return None
        if self.status == "error" and not self.partial:
            return {"error": self.error}
        if not self.api:
            return {"result": view(outcome.get("result"))}
        if self.kind == "model":
            return self.reply.to_json()
        body = outcome.get("body")
        try:
            if isinstance(body, str):
                return {"result": loads(body)}
            return {"result": view(body)}
        except ValueError:
            return {"result": body}

    def to_json(self) -> dict[str, Any]:
        head = {name: getattr(self, name) for name in ("number", "kind", "name")}
        rest = {name: getattr(self, name) for name in _JSON_FIELDS}
        rest["files"] = [change.to_json() for change in self.files]
        for name, site in (("called_at", self.called_at), ("defined_at", self.defined_at)):
            rest[name] = site.to_json() if site else None
        return head | {"input": self.plain_input, "output": self.plain_output} | rest


_JSON_FIELDS = (
    "error",
    "source",
    "uses",
    "status",
    "parent",
    "agent",
    "place",
    "effect",
    "effect_basis",
    "executed",
    "altered",
    "partial",
    "undone",
    "rebuilt",
    "replayable",
    "attempts",
    "started",
    "seconds",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "cost",
)
