"""What a run and its child processes tell each other. It is pickled, like their work, and is never stored."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from blackbox.engine.rules import Rules
from blackbox.engine.scope import Turn
from blackbox.sandbox.confinement import Confinement
from blackbox.trace.content import Chain, Request

# What a turn is told with its answer.
_ANSWER = (
    "action",
    "outcome",
    "stub",
    "online",
    "is_allowed",
    "override",
    "real_override",
    "note",
    "source",
    "follows",
)


class Ticket(NamedTuple):
    """Where the hub listens, and the place in the run that a piece of work has."""

    address: str
    lane: str
    # The step that it is inside, as the hub numbers turns, or 0.
    turn: int
    agent: str | None
    # It is a program inside a tool. Its model calls are steps, and all else is that tool's own business.
    models_only: bool = False


class Place(NamedTuple):
    """Where in the run a child's code stands, and who it is."""

    path: str
    lane: str
    turn: int
    agent: str | None
    actor: tuple[int, int]


@dataclass
class Welcome:
    """What a child needs for a session of its own."""

    store: str
    rules: Rules
    instrumented: bool
    secrets: dict[str, str]
    confinement: Confinement | None


class Status(Enum):
    DONE = auto()
    # The call has to wait for its turn. The child is to ask again, with the number that comes with this.
    WAITING = auto()
    # The run is over, or has refused this. The reason comes with it.
    HALTED = auto()
    REFUSED = auto()
    # A recording has ended, and the child is free of it.
    RELEASED = auto()


def flattened(request: Request) -> Request:
    """Return the request with its conversation in one link, since pickle would recurse once for each."""
    return Request(request.body, request.messages and Chain(None, request.messages.messages()))


def answer_of(turn: Turn) -> dict[str, Any]:
    """Return the attributes that the child's own turn is to have."""
    answer = {name: getattr(turn, name) for name in _ANSWER}
    if recorded := turn.recorded:
        answer["recorded"] = dataclasses.replace(recorded, request=Request(recorded.request.body), asked=None)
        answer["recorded"].links, answer["recorded"].snapshot = _no_links, None
    return answer


def _no_links(number: int) -> list[int]:
    return []
