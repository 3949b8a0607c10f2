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
    # The length of its replies and its output tokens together, since the last reply may have been half written.
    size: int
    is_incomplete: bool

    def includes(self, other: Extent) -> bool:
        return self.marks >= other.marks and self.size >= other.size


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
        opening = models[0].node
        known_by = session or origin
        if session and opening.key and opening.start:  # these hold even in a copy that is resumed as a new session
            known_by = opening.start
        name = digest(dumps([run.export["format"], known_by]) + _mark(models[0])).hex()[:32]
        size = sum(len(to_json(model.reply)) + (model.node.usage or (0, 0))[1] for model in models)
        return cls(f"log:{name}:", Extent(set(map(_mark, steps)), size, bool(run.left_out)), bool(session))

    def relatives(self, sources: Sources, run: str, *, is_stored: bool) -> tuple[list[str], str | None]:
        """Return the stored runs that this one continues, and the one that has come further, if any has."""
        others = {other: _decode(data) for other, data in sources.starting_with(self.prefix)}
        if run in others:
            return [], None
        mine = self.extent
        earlier = [other for other, extent in others.items() if mine.includes(extent)]
        for other, extent in others.items():
            # Of two that have come equally far, such as a log before and after it was scored, the new one counts.
            is_further = extent.includes(mine) and (is_stored or other not in earlier)
            # A damaged copy may seem to hold more than the whole one.
            is_doubtful = extent.is_incomplete and not (mine.is_incomplete or is_stored)
            if self.has_session and is_further and not is_doubtful:
                return [], other
            if is_doubtful and extent.marks == mine.marks and other not in earlier:
                earlier.append(other)
        return earlier, None

    def save(self, sources: Sources, run: str, replaced: list[str]) -> None:
        for other in replaced:
            sources.remove(self.prefix + other)
        sources.add_whole(self.prefix + run, run, msgspec.msgpack.encode(self.extent))


_decode = msgspec.msgpack.Decoder(Extent).decode


def _mark(step: Draft) -> bytes:
    node = step.node
    if step.kind != "model":
        facts = [step.name, step.call and step.call["id"], step.shown, step.error, step.shown is None and step.result]
    elif node.key:
        facts = [node.key]
    else:
        facts = [step.reply, node.end or (step.chain and step.chain.key.hex())]
    return digest(to_json([step.kind, facts]))[:_MARK_BYTES]
