"""What the API's requests may hold, and how its answers are encoded."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import BaseModel, ConfigDict, Field

from blackbox.trace import dumps

QueryText = Annotated[str | None, Query(max_length=1000)]


class JsonResponse(Response):
    """A response that can hold recorded text with lone surrogates, which the usual encoder refuses."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return dumps(content)


class StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class RerunBody(StrictBody):
    """The options of the Python API. `check` is module:function, a shell command, or `judge: REQUIREMENT`."""

    agent: str | None = None
    check: str | None = None
    expected: Any = None
    contains: str | None = None
    allow: list[str] | None = None
    stubs: dict[str, Any] | None = None
    sandbox: bool | None = None
    as_recorded: bool | None = None
    model: str | None = None
    tools: str | None = None
    simulate_user: bool | None = None


class LimitsBody(StrictBody):
    max_calls: int | None = Field(None, ge=0, le=10**9)
    max_cost: float | None = Field(None, ge=0, le=10**9)


class TrialsBody(RerunBody, LimitsBody):
    alpha: float | None = Field(None, ge=1e-6, le=0.25)
    jobs: int | None = Field(None, ge=1, le=256)


class ChangeBody(StrictBody):
    kind: Literal["output", "args", "messages", "model", "rerun"]
    value: Any = None


class ForkBody(RerunBody):
    step: int
    change: ChangeBody


class ProveBody(ForkBody, TrialsBody):
    pass


class DiagnoseBody(TrialsBody):
    rank_only: bool | None = None


class FixBody(TrialsBody):
    """There is no `apply`: the server never writes a patch into the project."""

    repair_model: str | None = None


class VerifyBody(TrialsBody):
    """`also` names more failed runs that the change should fix, and `pattern` a kind of failure."""

    also: list[str] | None = Field(None, max_length=1000)
    pattern: str | None = None


class FleetBody(TrialsBody):
    rule: str | None = None
    use_model: str | None = None
    margin: float | None = Field(None, ge=0.01, le=0.5)


class MarkBody(StrictBody):
    passed: bool
    contains: str | None = None
