"""One piece of a run's memory, and the `memory` event that stores it."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from blackbox.capture.memory import packed
from blackbox.engine.log import EventLog
from blackbox.engine.scope import Turn, within
from blackbox.store.redaction import Redactor
from blackbox.store.secrets import PLACEHOLDER, map_text
from blackbox.trace import values
from blackbox.trace.content import Blob, Chain
from blackbox.trace.events import Remembered
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.run import Trace
from blackbox.trace.step import Step

# A history grows at its end, so each turn shares all but its last piece with the turn before.
_ITEMS_IN_A_PIECE = 16


class Kind(StrEnum):
    # A database as the run first met it: its schema, and how far its tables reached.
    DATABASE = "database"
    # A query and its result.
    QUERY = "query"
    # The rows of one table that a result was made of.
    ROWS = "rows"
    # A statement by which a tool changed a database.
    WRITE = "write"
    # An INSERT whose rows cannot be told from older ones by their numbers.
    INSERT = "insert"
    # The numbers that SQLite gave to the rows of an INSERT, each time.
    NUMBERS = "numbers"
    # A file as the run found it.
    FILE = "file"
    # A file as a tool left it.
    EDIT = "edit"
    # The names in a folder that the run listed and wrote to.
    FOLDER = "folder"
    # A global, an attribute or an entry of a dict, as the run found it.
    STATE = "state"
    # The variables and literals that the prompts in those came from.
    ORIGINS = "origins"
    # The tables of a database that the run read and that no run had written.
    UNWRITTEN = "unwritten"
    # For a marked test: a file as a tool left it in the temporary folder, and files elsewhere that outlive the test.
    SCRATCH = "scratch"
    TESTS_FILE = "test's file"
    TOOLS_FILE = "tool's file"


@dataclass
class Entry:
    kind: str
    # The file, database or variable.
    name: str
    about: dict[str, Any] = field(default_factory=dict)
    # Its content, as tagged JSON.
    items: list[Any] = field(default_factory=list)

    def to_event(self, redactor: Redactor) -> Remembered:
        name, about, items = redactor.redact([self.name, packed.opened(self.about), packed.opened(self.items)])
        starts = range(0, len(items), _ITEMS_IN_A_PIECE)
        refs: dict[str, Any] = {"about": Blob.of(about)}
        if items:
            refs["messages"] = Chain(None, [Blob.of(items[start : start + _ITEMS_IN_A_PIECE]) for start in starts])
        return Remembered(kind=str(self.kind), name=name, refs=refs)


def entries_of(trace: Trace, redactor: Redactor, kinds: Container[str]) -> Iterator[Entry]:
    """Yield the run's memory, with those secrets put back that the environment or the agent's arguments have."""
    known = {placeholder: secret for secret, placeholder in redactor.known.items()}

    def put_back(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: known.get(match.group(), match.group()), text)

    for event in (event for event in trace.events_of(Remembered) if event.kind in kinds):
        pieces = event.refs["messages"].messages() if "messages" in event.refs else []
        items = list(itertools.chain.from_iterable(piece.value for piece in pieces))
        name, about, items = map_text(redactor.refill([event.name, event.refs["about"].value, items]), put_back)
        yield Entry(event.kind, name, packed.closed(about), packed.closed(items))


@contextlib.contextmanager
def guarded(log: EventLog) -> Iterator[None]:
    """Do work on a run's memory outside the run. A fault in it becomes a gap in the run, and goes no further."""
    try:
        with within(None):
            yield
    except Exception as error:
        log.unseen(UnseenKind.MEMORY, f"its memory could not be recorded ({values.describe(error)})")


def call_of(step: Step) -> str:
    """Name a tool's call in a way that holds in any run which makes the same call."""
    return f"{step.name} {(step.asked or step.request).key.hex()}"


def newly_served(trace: Trace, number: int, seen: set[int]) -> list[Step]:
    """Return the tools that were served as a step ended. Those inside it are copied, and no observer hears of them."""
    served = []
    for step in trace.steps[number - 1 :]:
        is_served = step.kind == "tool" and not step.executed and step.source in ("recorded", "changed")
        if is_served and (step.number == number or step.parent) and step.number not in seen:
            seen.add(step.number)
            served.append(step)
    return served


def running_tool(turn: Turn | None) -> Step | None:
    """Return the step of the tool that the running code is inside, if any."""
    return getattr(turn, "step", None)


def name_of(path: str, folder: str) -> str:
    """Return a path as it is stored: relative to the run's folder if it is inside, so that a project can move."""
    return path.removeprefix(os.path.join(folder, ""))


def is_inside(path: str, folder: str | None) -> bool:
    return folder is not None and path.startswith(os.path.join(folder, ""))
