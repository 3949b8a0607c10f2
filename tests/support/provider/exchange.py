"""What the server, the scripts and the wire formats hand to each other."""

import json
import threading
from dataclasses import dataclass, field

THOUGHT = "Let me think this through."


@dataclass
class Say:
    """What a script has the model answer, in no particular format."""

    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200
    delay: float = 0.0
    headers: dict = field(default_factory=dict)
    gzip: bool = False
    thinking: dict | None = None
    # A stream waits for `gate` after its first words, stays open after its last event until `linger`, or is cut.
    gate: threading.Event | None = None
    linger: threading.Event | None = None
    cut: bool = False


@dataclass
class Request:
    """One request as it arrived. `issued` is the provider's memory of the signatures and ids that it gave out."""

    body: dict
    number: int = 1
    path: str = ""
    headers: dict = field(default_factory=dict)
    model: str = ""
    streamed: bool = False
    issued: dict = field(default_factory=dict)


class Refusal(Exception):
    """The request breaks one of the provider's rules."""

    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    """Refuse the request unless the condition holds."""
    if not condition:
        raise Refusal(message, status)


def pieces(text, size=5):
    """Cut a text into the fragments in which a stream delivers it."""
    return [text[at : at + size] for at in range(0, len(text), size)]


def named(events):
    """Write server-sent events that are named after their types."""
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
