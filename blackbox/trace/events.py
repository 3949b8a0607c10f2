"""The events that a run is made of, and their stored form. See docs/store.md.

An event is stored as flat JSON with a `type`. A field that has its default is left out. An event that was read from
JSON keeps that JSON and gives it back unchanged, unknown fields and types included, because a run's hashes cover its
text.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, ClassVar, Self

import msgspec
from msgspec import Struct


class NotGiven(Enum):
    """The default of a field for which None is a value.

    It is not msgspec's `UNSET`. To pickle that, as each trial would, Python asks every loaded module for it, which
    sets off their lazy imports.
    """

    NOT_GIVEN = auto()


class Event(Struct, kw_only=True, tag_field="type"):
    """An event of any type. One whose type this release does not know is an `Event` and nothing more."""

    # Whether it happens at a moment that a re-run or a reader cares about.
    timed: ClassVar[bool] = True

    # Seconds since the run began.
    at: float | None = None
    # Its content by name: a `Blob` or a `Chain`, or its hash in hex until the store has resolved it.
    refs: dict[str, Any] = {}
    # The JSON that it was read from, if it was.
    stored: dict[str, Any] | None = None

    @staticmethod
    def from_json(tree: dict[str, Any]) -> Event:
        cls = _CLASSES.get(tree["type"], Event)
        known = _DEFAULTS[cls]
        fields = {name: value for name, value in tree.items() if name in known}
        return cls(**fields, refs=tree.get("refs", {}), stored=tree)

    def to_json(self) -> dict[str, Any]:
        """Return its fields as they are stored. `refs` still holds the content itself."""
        if self.stored is not None:
            return self.stored
        tree = {"type": self.__struct_config__.tag} | self.given_fields()
        if self.refs or isinstance(self, RunStarted):
            tree["refs"] = self.refs
        return tree

    def given_fields(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, apart from `refs`."""
        given = {}
        for name, default in _DEFAULTS[type(self)].items():
            value = getattr(self, name)
            if value is not default and value != default:
                given[name] = value
        return given

    def replace(self, **changes: Any) -> Self:
        """Return a new event with these fields changed."""
        return msgspec.structs.replace(self, stored=None, **changes)


class RunStarted(Event, tag="run", kw_only=True):
    timed = False

    id: str = ""
    name: str = ""
    started_at: float = 0.0
    # Which call of `run` in its process made it, counted in several ways.
    call: dict[str, Any] | None = None
    # It is a loop under `supervise`, which reports its own steps.
    by_hand: bool = False
    # For a fork.
    parent: str | None = None
    forked_at: int | None = None
    trial: bool = False
    # The fork was judged by criteria that the user gave, which its own forks inherit.
    criteria_given: bool = False
    # For an import, or a fork of one.
    imported: bool = False
    fidelity: str | None = None
    missing: list[dict[str, str]] | None = None
    export: dict[str, Any] | None = None
    rests_on: str | None = None
    # For a re-run: the backend that confined it.
    confinement: str | None = None


class StepStarted(Event, tag="start", kw_only=True):
    """Every field but `at` is one of `Step`."""

    number: int
    kind: str
    name: str
    effect: str | None = None
    effect_basis: str | None = None
    open_arguments: bool = False
    parent: int | None = None
    lane: str = ""
    waited: bool = False
    agent: str | None = None
    source: str = "live"
    altered: str | None = None
    undone: bool = False
    executed: bool = False
    place: str | None = None
    rebuilt: bool = False
    sought: bool = False
    cacheable: bool = False


class StepEnded(Event, tag="end", kw_only=True):
    """Every field but `at` is one of `Step`, which keeps what it had for those that are not given."""

    number: int
    status: str | None = None
    error: str | None = None
    partial: bool = False
    unreplayable: str | None = None
    # For a step that turned out otherwise than its start said.
    source: str | None = None
    altered: str | None = None
    executed: bool = False
    # A cost of None is one that is unknown.
    cost: float | NotGiven | None = NotGiven.NOT_GIVEN
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    recorded_cost: float | NotGiven | None = NotGiven.NOT_GIVEN
    recorded_seconds: float | None = None


class StepRetried(Event, tag="retry", kw_only=True):
    number: int
    # A person said how the call went, so it is not made again.
    settled: bool = False


class Resumed(Event, tag="resume", kw_only=True):
    # The steps from this one on are undone.
    rollback: int | None = None


class RolledBack(Event, tag="rollback", kw_only=True):
    rollback: int


class Reads(Event, tag="reads", kw_only=True):
    timed = False

    # Each entry is a step, a lane, a source such as the clock, the place in the code, and the values read there.
    reads: list[list[Any]] = []


class Mark(Event, tag="mark", kw_only=True):
    """A moment that is no step but can decide a race, such as a lane finishing or a timer running out."""

    lane: str = ""
    label: str
    parent: int | None = None


class FilesChanged(Event, tag="files", kw_only=True):
    # A hash of the whole workspace afterwards.
    tree: str
    step: int | None = None
    # The step made the changes itself, as opposed to the code that came after it.
    during: bool = False
    # Only the first has these: the workspace's folder, and what in it was left out.
    root: str | None = None
    borrowed: list[str] | None = None
    ignored: list[str] | None = None


class Wrote(Event, tag="wrote", kw_only=True):
    """What a fork wrote to its private files, in `refs`."""

    timed = False

    # By path, the size and time that the real file had then.
    found: dict[str, list[int]]
    modes: dict[str, int] = {}


class Remembered(Event, tag="memory", kw_only=True):
    """Something that the run read from its memory, in `refs`."""

    timed = False

    # A `Kind` of `capture/memory/entries.py`.
    kind: str
    # The file, database or variable.
    name: str


class Left(Event, tag="left", kw_only=True):
    """How the run left the files that it wrote."""

    timed = False

    # By name, a fingerprint.
    files: dict[str, str]
    # Those among them that were not there before.
    created: list[str] = []
    # For a database, the tables that it wrote.
    tables: dict[str, list[str]] = {}


class Rewound(Event, tag="rewound", kw_only=True):
    """Which of a re-run's private files were put back from its recording's memory."""

    timed = False

    # Those that lack what was written to the real one after the recording.
    behind: list[str] = []
    # Those that the agent did not go on to write.
    untouched: list[str] = []


class Labeled(Event, tag="labels", kw_only=True):
    """The run's `session`, `user` and `tags` from here on, in `refs`."""

    timed = False


class ToolCode(Event, tag="code", kw_only=True):
    tool: str
    hash: str


class Ground(Event, tag="ground", kw_only=True):
    """The code, files and packages that the run rested on, in `refs`."""


class SourceKept(Event, tag="source", kw_only=True):
    """The text of the project's files that the run rested on, in `refs`."""

    timed = False

    commit: str | None = None
    # False if it holds only the cited lines, or none.
    whole: bool = True


class Unseen(Event, tag="unseen", kw_only=True):
    # An `UnseenKind`.
    kind: str
    what: str


class Note(Event, tag="note", kw_only=True):
    timed = False

    text: str
    # A `NoteKind`.
    kind: str | None = None


class Finished(Event, tag="finish", kw_only=True):
    status: str
    error: str | None = None
    traceback: str | None = None
    divergence: dict[str, Any] | None = None
    # Blackbox ended it, not the agent.
    halted: bool = False
    guardian: bool = False
    # The guardian wants it rolled back to before this step, and carried on.
    restart: int | None = None
    # A loop under `supervise` that ended so is not carried on when its program starts again.
    final: bool = False


class Verdict(Event, tag="verdict", kw_only=True):
    timed = False

    passed: bool


def _defaults(cls: type[Event]) -> dict[str, Any]:
    """Return the default of each field that is stored beside `type` and `refs`, in the order that they are written."""
    defaults = {field.name: field.default for field in msgspec.structs.fields(cls)}
    del defaults["refs"], defaults["stored"]
    defaults["at"] = defaults.pop("at")
    return defaults


_CLASSES: dict[Any, type[Event]] = {cls.__struct_config__.tag: cls for cls in Event.__subclasses__()}
_DEFAULTS = {cls: _defaults(cls) for cls in _CLASSES.values()} | {Event: _defaults(Event)}
