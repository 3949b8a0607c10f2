"""A run: its summary, as listings show it, and its whole trace, derived from its events."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob, Request
from blackbox.trace.errors import Divergence, UsageError
from blackbox.trace.files import Changes, FileChange, from_refs
from blackbox.trace.step import Step
from blackbox.trace.text import count

# Flat JSON with a `type`, apart from `refs`, which names the content that belongs to it. See docs/store.md.
Event = dict[str, Any]

_STEP_FIELDS = {f.name for f in fields(Step)} - {
    "request",
    "asked",
    "override",
    "response",
    "links",
    "files",
    "made",
    "tree",
}


@dataclass(eq=False, repr=False)
class Summary:
    id: str = ""
    name: str = ""
    status: str = "running"
    passed: bool | None = None
    error: str | None = None
    parent: str | None = None
    forked_at: int | None = None
    started_at: float = 0.0
    seconds: float | None = None
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    live_model_calls: int = 0
    cost: float | None = 0.0
    # Part of the run is missing from the store.
    incomplete: bool = False
    # One of the many forks behind a proof, which listings leave out unless asked.
    trial: bool = False
    # It came from a file, or is a fork of one that did. Nothing that it names is run.
    imported: bool = False
    # For a run that was rebuilt from an export: `replayable`, `partial` or `view_only`.
    fidelity: str | None = None
    # The revision that took its place when more of its trace arrived.
    superseded_by: str | None = None
    # How far up the containment ladder it is, from 0 to 5.
    level: int = 0
    result: Blob | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.name!r} {self.status} passed={self.passed}>"

    @property
    def output(self) -> Any:
        return values.read(self.result.value) if self.result else None

    @property
    def plain_output(self) -> Any:
        return values.plain(self.result.value) if self.result else None

    def to_json(self) -> dict[str, Any]:
        head = {f.name: getattr(self, f.name) for f in fields(Summary) if f.name != "result"}
        started = dt.datetime.fromtimestamp(self.started_at, dt.UTC).isoformat(timespec="milliseconds")
        return head | {"started_at": started, "output": self.plain_output}


@dataclass(eq=False, repr=False)
class Trace(Summary):
    steps: list[Step] = field(default_factory=list)
    # What a reader should know about this run: masks used to match, values that could not be kept.
    notes: list[str] = field(default_factory=list)
    # What its export lacks: each `what` is missing, and the `fix` that would capture it.
    missing: list[dict[str, str]] = field(default_factory=list)
    # By kind, what the agent did that no step covers: a `connection`, a `subprocess`, a `framework`, its `output`,
    # or a tool whose code had `changed`.
    unseen: dict[str, list[str]] = field(default_factory=dict)
    # By tool, a fingerprint of its code.
    code: dict[str, str] = field(default_factory=dict)
    # The code, files and packages that it rested on, and the files that it wrote.
    ground: dict[str, Any] | None = None
    # For a run in a ledger: its `topic` and `partition`, and its first `offset` and `last_offset`.
    kafka: dict[str, Any] | None = None
    # The folder whose files it keeps.
    workspace: str | None = None
    events: list[Event] = field(default_factory=list)
    # Marks and other records kept beside the chain, oldest first.
    annotations: list[dict[str, Any]] = field(default_factory=list)
    # What only the process that made the run has: what the agent returned or raised, and the means to call it again.
    returned: Any = ABSENT
    raised: BaseException | None = None
    target: Any = None
    # Why a re-run has the status `diverged`.
    divergence: Divergence | None = None
    # The folder of the store that holds it.
    store: Path | None = None
    _ending: Event = field(default_factory=dict)
    _links: list[list[int]] = field(default_factory=list)
    _files: Changes = field(default_factory=dict)
    _tree: str | None = None
    _unpriced: int = 0
    _spent: float = 0.0

    @classmethod
    def of(cls, events: Iterable[Event]) -> Trace:
        trace = cls()
        for event in events:
            trace.apply(event)
        return trace

    @property
    def output(self) -> Any:
        return super().output if self.returned is ABSENT else self.returned

    def step(self, number: int) -> Step:
        """Steps count from 1, in the order they started."""
        if isinstance(number, bool) or not isinstance(number, int) or not 1 <= number <= len(self.steps):
            raise UsageError(
                f"Run {self.id} has no step {number!r}: it has {count(len(self.steps), 'step')}, counted from 1. "
                f"See them with: blackbox show {self.id}"
            )
        return self.steps[number - 1]

    def header(self, name: str) -> Any:
        """A value stored with the start of the run: `origin`, `arguments`, `criteria` or `change`."""
        if name == "origin" and self.imported:  # scripts, folders and endpoints that a file names are not followed
            return None
        blob = self.events[0]["refs"].get(name) if self.events else None
        return blob.value if blob else None

    def annotation(self, kind: str) -> dict[str, Any] | None:
        return next((note for note in reversed(self.annotations) if note["kind"] == kind), None)

    def annotate(self, note: dict[str, Any]) -> None:
        self.annotations.append(note)
        if note["kind"] == "mark":  # those of several hosts may arrive in any order
            marks = (one for one in reversed(self.annotations) if one["kind"] == "mark")
            self.passed = max(marks, key=lambda one: one.get("time", 0))["passed"]
        elif note["kind"] in ("incident", "lowered") and "level" in note:
            self.level = note["level"] if note["kind"] == "lowered" else max(self.level, note["level"])

    @property
    def incidents(self) -> list[dict[str, Any]]:
        """What the guardian noticed, and what it did about each."""
        return [note for note in self.annotations if note["kind"] == "incident"]

    @property
    def ending(self) -> Event:
        """Its `finish` event, if it has ended and was not resumed since."""
        return self._ending

    @property
    def files(self) -> Changes:
        """The workspace as it was last seen."""
        return {path: version for path, version in self._files.items() if version}

    def standing(self) -> list[Event]:
        """The events up to its end, without the reads and marks of what was rolled back."""
        kept: list[Event] = []
        for event in self.events:
            if event is self._ending:
                break
            if "rollback" in event:
                first = next(
                    n for n, one in enumerate(kept) if one["type"] == "start" and one["number"] == event["rollback"]
                )
                kept[first:] = [one for one in kept[first:] if one["type"] not in ("reads", "mark")]
            kept.append(event)
        return kept

    def to_json(self) -> dict[str, Any]:
        proofs = [note["proof"] for note in self.annotations if note["kind"] == "proof"]
        findings: dict[str, Any] = {
            "proofs": proofs,
            "diagnosis": (self.annotation("diagnosis") or {}).get("diagnosis"),
        }
        head = self.events[0] if self.events else {}
        findings |= {
            "workspace": self.workspace,
            "incidents": self.incidents,
            "ground": self.ground,
            "kafka": self.kafka,
        }
        export = {"missing": self.missing, "export": head.get("export"), "rests_on": head.get("rests_on")}
        return (
            super().to_json()
            | {"notes": self.notes, "steps": [step.to_json() for step in self.steps]}
            | findings
            | export
        )

    def apply(self, event: Event) -> None:
        """Take in the next event. Events of a type unknown here are kept, and change nothing."""
        self.events.append(event)
        kind, refs = event["type"], event.get("refs", {})
        for step in self.steps[event["rollback"] - 1 :] if "rollback" in event else ():
            step.undone = True
        if kind == "run":
            for name in ("id", "name", "parent", "forked_at", "started_at", "trial", "imported", "fidelity", "missing"):
                setattr(self, name, event.get(name, getattr(self, name)))
        elif kind == "start":
            self._start(event, refs)
        elif kind == "retry":
            step = self.steps[event["number"] - 1]
            step.status, step.error, step.response, step.partial = "started", None, None, False
            step.attempts, step.unreplayable, step.seconds = step.attempts + 1, None, None
            if step.source == "held":
                step.source, step.executed, step.attempts = "live", not event.get("settled"), 1
        elif kind == "resume":
            self.status, self.error, self.seconds, self.result, self.passed = "running", None, None, None, None
            self._ending, self.incomplete = {}, False
            for step in self.steps:
                step.late = False
        elif kind == "end":
            self._end(event, refs)
        elif kind == "note":
            self.notes.append(event["text"])
        elif kind == "unseen":
            self.unseen.setdefault(event["kind"], []).append(event["what"])
        elif kind == "code":
            self.code[event["tool"]] = event["hash"]
        elif kind == "ground":
            self.ground = refs["ground"].value
        elif kind == "files":
            self._changed(event, from_refs(refs))
        elif kind == "finish":
            self._ending = event
            self.status, self.error, self.seconds = event["status"], event.get("error"), event["at"]
            self.result = refs.get("output")
        elif kind == "verdict":
            self.passed = event["passed"]

    def _changed(self, event: Event, changes: Changes) -> None:
        if event.get("step"):
            step = self.steps[event["step"] - 1]
            for path, now in changes.items():
                sides = [one if one and one.kind != "folder" else None for one in (self._files.get(path), now)]
                step.files += [FileChange(path, *sides)] if any(sides) else []
            step.made.update(changes if event["during"] else {})
        self._files.update(changes)
        self.workspace, self._tree = event.get("root", self.workspace), event["tree"]

    def _start(self, event: Event, refs: dict[str, Any]) -> None:
        step = Step(
            request=Request(refs["input"], refs.get("messages")),
            asked=Request(refs["asked"], refs.get("asked_messages")) if "asked" in refs else None,
            override=refs.get("override"),
            started=event["at"],
            links=self._uses,
            tree=self._tree,
            **{name: value for name, value in event.items() if name in _STEP_FIELDS},
        )
        self.steps.append(step)
        self.model_calls += step.kind == "model"
        self.tool_calls += step.kind == "tool"
        self._count(step, 1)

    def _end(self, event: Event, refs: dict[str, Any]) -> None:
        step = self.steps[event["number"] - 1]
        self._count(step, -1)
        step.status = "done"
        vars(step).update({name: value for name, value in event.items() if name in _STEP_FIELDS})
        step.response, step.seconds = refs.get("output"), round(event["at"] - step.started, 6)
        step.late = bool(self._ending)
        self._count(step, 1)
        self._links = []

    def _count(self, step: Step, sign: int) -> None:
        self.live_model_calls += sign * (step.kind == "model" and step.executed)
        self.input_tokens += sign * step.input_tokens
        self.output_tokens += sign * step.output_tokens
        self._unpriced += sign * (step.cost is None)
        self._spent += sign * (step.cost or 0.0)
        self.cost = None if self._unpriced else round(self._spent, 10)

    def _uses(self, number: int) -> list[int]:
        if len(self._links) != len(self.steps):
            from blackbox.trace.links import find_links

            self._links = find_links(self.steps)
        return list(self._links[number - 1])
