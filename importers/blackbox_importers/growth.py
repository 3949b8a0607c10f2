"""Knowing a log again when it has grown, so that its run is continued and not doubled.

Each step leaves a mark that stays the same however the log goes on. A run whose marks include all of a stored run's is
that run's next revision. Two that went different ways from the same start are two runs.
"""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from blackbox.store.imports import Sources
from blackbox.trace.content import digest, dumps
from blackbox_importers.payloads import to_json
from blackbox_importers.steps.drafts import Draft
from blackbox_importers.steps.runs import RebuiltRun

_MARK_BYTES = 8


class Extent(msgspec.Struct):
    """How far a log had come. The names of the fields are part of the store's format."""

    marks: set[bytes]
    # The mark of its last reply's content. That may have been half written, so a later copy need not have it.
    last_reply: bytes
    model_calls: int
    is_incomplete: bool
    # When the last thing was logged, the output tokens and the last reply's calls: these rise while that is written.
    progress: tuple[int, int, int]

    def has_steps_of(self, other: Extent) -> bool:
        return other.marks - self.marks <= {self.last_reply}

    def includes(self, other: Extent) -> bool:
        is_behind = other.has_steps_of(self) and self.progress < other.progress
        return self.has_steps_of(other) and not is_behind

    def mends(self, other: Extent) -> bool:
        """Say whether this is the whole copy of a damaged log, in which misplaced records made more steps."""
        is_sounder = other.is_incomplete and not self.is_incomplete and self.progress[0] >= other.progress[0]
        return is_sounder and self.model_calls == other.model_calls and other.has_steps_of(self)


@dataclass
class Growth:
    # What the names of its rows in the table `sources` start with.
    prefix: str
    extent: Extent
    # False for a log that is known only by its path, which another run may have written over.
    has_session: bool

    @classmethod
    def of(cls, run: RebuiltRun, origin: str) -> Growth | None:
        """Return how to know the run again, or None if it has no session and came from no file."""
        session = run.export.get("session")
        if not (session or origin):
            return None
        steps = run.all_steps()
        models = [step for step in steps if step.kind == "model"]
        name = digest(dumps([run.export["format"], session or origin]) + _id_mark(models[0])).hex()[:32]
        written = sum(model.node.usage[1] for model in models if model.node.usage)
        progress = (run.end or 0, written, len(models[-1].asked))
        replies = set(map(_id_mark, models))
        marks = {_content_mark(step) for step in steps if step is not models[-1]} | replies
        extent = Extent(marks, _content_mark(models[-1]), len(replies), bool(run.left_out), progress)
        return cls(f"log:{name}:", extent, bool(session))

    def relatives(self, sources: Sources, run: str) -> tuple[list[str], str | None]:
        """Return the stored runs that this one continues, and the one that has come further, if any has.

        Of two that have come equally far, such as a log before and after it was scored, the one imported last counts.
        """
        others = {other: _decode(data) for other, data in sources.starting_with(self.prefix)}
        if run in others:
            return [], None
        mine = self.extent
        earlier = [other for other, extent in others.items() if mine.includes(extent) or mine.mends(extent)]
        if earlier or not self.has_session:
            return earlier, None
        return [], next((other for other, extent in others.items() if extent.includes(mine)), None)

    def save(self, sources: Sources, run: str, replaced: list[str]) -> None:
        for other in replaced:
            sources.remove(self.prefix + other)
        sources.add_whole(self.prefix + run, run, msgspec.msgpack.encode(self.extent))


_decode = msgspec.msgpack.Decoder(Extent).decode


def _id_mark(model: Draft) -> bytes:
    """Return the mark of a reply's id, or of its content if it has none."""
    return _mark("id", model.node.key) if model.node.key else _content_mark(model)


def _content_mark(step: Draft) -> bytes:
    if step.kind == "model":
        return _mark(step.reply, step.node.end or (step.chain and step.chain.key.hex()))
    call_id = step.call and step.call["id"]
    return _mark(step.kind, step.name, call_id, step.error, step.result if step.shown is None else step.shown)


def _mark(*facts: object) -> bytes:
    return digest(to_json(facts))[:_MARK_BYTES]
