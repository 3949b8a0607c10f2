"""A proven cause, as a diagnosis reports it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from blackbox.trace.source import Site


class CauseKind(StrEnum):
    # These are in the user's source.
    BAD_INSTRUCTION = "bad_instruction"
    MISLEADING_CONTENT = "misleading_content"
    LOST_CONTEXT = "lost_context"
    BAD_CODE = "bad_code"
    BAD_SETTING = "bad_setting"
    # These have a step, and no line. The last is an input that a fork had changed.
    BAD_TOOL_RESULT = "bad_tool_result"
    USUAL_MISTAKE = "usual_mistake"
    BAD_LUCK = "bad_luck"
    BAD_INPUT = "bad_input"


@dataclass
class Cause:
    """What is proven to have caused the failure, and its repair."""

    # Where the fault first shows.
    step: int
    name: str
    # A `CauseKind`.
    kind: str
    evidence: list[str]
    # The change that made the failure go away, in words and as data, and how the step's output then differs.
    how: str
    repair: Any
    diff: list[dict[str, Any]]
    # The later steps that the output reached.
    reached: list[int]
    # With only this fault put into a passing run: {"run", "failed", "trials"}. None if that could not be tried.
    alone: dict[str, Any] | None = None
    # The line to change, if the cause is in the run's source.
    source: Site | None = None
    # The sentence or the setting, which is known without the source too.
    text: str | None = None
    # From there to the wrong answer. Each has its `step`, or None for the output, its `name`, and what it gave when
    # `recorded` and when `repaired`.
    path: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def from_json(cls, tree: dict[str, Any]) -> Cause:
        return dataclasses.replace(cls(**tree), source=Site(**tree["source"]) if tree["source"] else None)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
