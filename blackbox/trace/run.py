"""A run: its summary, as listings show it, and its whole trace, derived from its events."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from blackbox.trace import values
from blackbox.trace.background import answered_by, may_fetch, pass_reply_on
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import Blob, Request
from blackbox.trace.errors import Divergence, UsageError
from blackbox.trace.events import (
    Event,
    FilesChanged,
    Finished,
    Ground,
    Labeled,
    Mark,
    Note,
    Reads,
    Resumed,
    RolledBack,
    RunStarted,
    SourceKept,
    StepEnded,
    StepRetried,
    StepStarted,
    ToolCode,
    Unseen,
    Verdict,
    Wrote,
)
from blackbox.trace.files import Changes, FileChange, Version, from_refs
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.source import Snapshot, cited_by_step
from blackbox.trace.step import Step
from blackbox.trace.text import count

E = TypeVar("E", bound=Event)

# The kind of annotation that holds unfinished trials. It may quote any of the source, so it never leaves its store.
CHECKPOINT = "ledger"
# Nor does the kind that holds the diffs of a fix or a verification.
QUOTES = "quotes"
PRIVATE_KINDS = (CHECKPOINT, QUOTES)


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
    # Its `session`, `user` and `tags`, where it has them.
    labels: dict[str, Any] = field(default_factory=dict)

    @property
    def session(self) -> str | None:
        """Return the id of the conversation that it is a turn of."""
        return self.labels.get("session")

    @property
    def user(self) -> str | None:
        return self.labels.get("user")

    @property
    def tags(self) -> list[str]:
        return list(self.labels.get("tags", ()))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.name!r} {self.status} passed={self.passed}>"

    @property
    def output(self) -> Any:
        return values.read(self.result.value) if self.result else None

    @property
    def plain_output(self) -> Any:
        return values.plain(self.result.value) if self.result else None

    def to_json(self) -> dict[str, Any]:
        head = {f.name: getattr(self, f.name) for f in fields(Summary) if f.name not in ("result", "labels")}
        head |= {"session": self.session, "user": self.user, "tags": self.tags}
        started = dt.datetime.fromtimestamp(self.started_at, dt.UTC).isoformat(timespec="milliseconds")
        return head | {"started_at": started, "output": self.plain_output}


@dataclass(eq=False, repr=False)
class Trace(Summary):
    """One run of an agent: its `steps`, its `output`, its `status` and whether it `passed`."""

    steps: list[Step] = field(default_factory=list)
    # What a reader should know about this run: masks used to match, values that could not be kept.
    notes: list[str] = field(default_factory=list)
    # What its export lacks: each `what` is missing, and the `fix` that would capture it.
    missing: list[dict[str, str]] = field(default_factory=list)
    # By `UnseenKind`, what the agent did that no step covers.
    unseen: dict[str, list[str]] = field(default_factory=dict)
    # By tool, a fingerprint of its code.
    code: dict[str, str] = field(default_factory=dict)
    # The code, files and packages that it rested on, and the files that it wrote.
    ground: dict[str, Any] | None = None
    # The text of those files, and the git commit.
    source: Snapshot | None = None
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
    # For a re-run: whether anything in it could come out differently another time, and what its check raised.
    left_to_chance: bool = False
    check_error: BaseException | None = None
    # The folder of the store that holds it.
    store: Path | None = None
    _head: RunStarted = field(default_factory=RunStarted)
    _ending: Finished | None = None
    _link_cache: list[list[int]] = field(default_factory=list)
    _files: Changes = field(default_factory=dict)
    _tree: str | None = None
    _unpriced_steps: int = 0
    _spent: float = 0.0

    @classmethod
    def of(cls, events: Iterable[Event]) -> Trace:
        trace = cls()
        for event in events:
            trace.apply(event)
        return trace

    @property
    def output(self) -> Any:
        if self.returned is ABSENT:
            return super().output
        return self.returned

    def step(self, number: int) -> Step:
        """Return the step with this number. Steps count from 1, in the order they started."""
        if isinstance(number, bool) or not isinstance(number, int) or not 1 <= number <= len(self.steps):
            raise UsageError(
                f"Run {self.id} has no step {number!r}: it has {count(len(self.steps), 'step')}, counted from 1. "
                f"See them with: blackbox show {self.id}"
            )
        return self.steps[number - 1]

    def header(self, name: str) -> Any:
        """Return a value stored with the start of the run: `origin`, `arguments`, `criteria` or `change`."""
        if name == "origin" and self.imported:  # scripts, folders and endpoints that a file names are not followed
            return None
        blob = self.head.refs.get(name)
        return blob.value if blob else None

    @property
    def request(self) -> dict[str, Any] | None:
        """Return the web request that the run answered, as it is stored, if it answered one."""
        arguments = self.header("arguments")
        service = arguments.get("service") if isinstance(arguments, dict) else None
        return service.get("request") if isinstance(service, dict) else None

    @property
    def shared_annotations(self) -> list[dict[str, Any]]:
        """Return the annotations that go with the run when it leaves its store."""
        return [note for note in self.annotations if note["kind"] not in PRIVATE_KINDS]

    def annotation(self, kind: str) -> dict[str, Any] | None:
        """Return the latest annotation of this kind."""
        return next((note for note in reversed(self.annotations) if note["kind"] == kind), None)

    def annotate(self, note: dict[str, Any]) -> None:
        self.annotations.append(note)
        if note["kind"] == "mark":
            latest = self._marks_by_time()[-1]
            # A recorded run may have been resumed, and judged, since its mark was undone.
            self.passed = self.recorded_verdict if latest.get("undone") and not self.fidelity else latest["passed"]
        elif note["kind"] == "incident" and "level" in note:
            self.level = max(self.level, note["level"])
        elif note["kind"] == "lowered" and "level" in note:
            self.level = note["level"]

    def _marks_by_time(self) -> list[dict[str, Any]]:
        """Return every mark, oldest first. Those of several hosts may arrive in any order."""
        marks = [note for note in self.annotations if note["kind"] == "mark"]
        return sorted(marks, key=lambda mark: mark.get("time", 0))

    @property
    def marks(self) -> list[dict[str, Any]]:
        """Return the marks that have not been undone, oldest first."""
        standing: list[dict[str, Any]] = []
        for mark in self._marks_by_time():
            standing = [] if mark.get("undone") else [*standing, mark]
        return standing

    @property
    def marked_criteria(self) -> dict[str, Any]:
        """Return what a pass is by the latest mark that says so, which may be nothing."""
        return next((mark["criteria"] for mark in reversed(self.marks) if mark.get("criteria")), {})

    @property
    def recorded_verdict(self) -> bool | None:
        """Return whether the run passed by its own events, whatever it has been marked as."""
        latest = next((event for event in reversed(self.events) if isinstance(event, Verdict | Resumed)), None)
        return latest.passed if isinstance(latest, Verdict) else None

    @property
    def incidents(self) -> list[dict[str, Any]]:
        """Return what the guardian noticed, and what it did about each."""
        return [note for note in self.annotations if note["kind"] == "incident"]

    @property
    def head(self) -> RunStarted:
        """Return the run's first event."""
        return self._head

    @property
    def ending(self) -> Finished | None:
        """Return its `finish` event, if it has ended and was not resumed since."""
        return self._ending

    @property
    def ended_by_guardian(self) -> bool:
        return self._ending is not None and self._ending.guardian

    @property
    def restart_at(self) -> int | None:
        """Return the step that the guardian wants the run rolled back to, if it ended for that."""
        return self._ending.restart if self._ending else None

    @property
    def files(self) -> Changes:
        """Return the workspace as it was last seen."""
        return {path: version for path, version in self._files.items() if version}

    @property
    def confinement(self) -> str | None:
        """Return the backend that confined a re-run: `namespaces`, `landlock`, `macos` or `audit`."""
        return self._head.confinement

    @property
    def written(self) -> dict[str, str]:
        """Return, by path, whether a fork `added`, `modified` or `deleted` it in its private files."""
        found = {}
        for event in self.events_of(Wrote):
            for path, version in from_refs(event.refs).items():
                found[path] = "modified" if event.found.get(path) else "added"
                if version is None:
                    found[path] = "deleted"
        return found

    def events_of(self, cls: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, cls)]

    def events_with_cited_source(self) -> list[Event]:
        """Return the events with only those lines of the source that a step or a diagnosis cites."""
        cited = [line for step in self.steps if step.sites for line in cited_by_step(step.sites)]
        for note in self.annotations:
            causes = note["diagnosis"].get("causes", ()) if note["kind"] == "diagnosis" else ()
            cited += [(site["file"], site["line"]) for cause in causes if (site := cause.get("source"))]
        return [Snapshot(one).only(cited).event if isinstance(one, SourceKept) else one for one in self.events]

    def standing(self) -> list[Event]:
        """Return the events up to its end, without the reads and marks of what was rolled back."""
        kept: list[Event] = []
        starts: dict[int, int] = {}
        for event in self.events:
            if event is self._ending:
                break
            if isinstance(event, Resumed | RolledBack) and event.rollback:
                first = starts[event.rollback]
                kept[first:] = [one for one in kept[first:] if not isinstance(one, Reads | Mark)]
                starts = {one.number: index for index, one in enumerate(kept) if isinstance(one, StepStarted)}
            elif isinstance(event, StepStarted):
                starts[event.number] = len(kept)
            kept.append(event)
        return kept

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "notes": self.notes,
            "request": self.request,
            "steps": [step.to_json() for step in self.steps],
            "proofs": [note["proof"] for note in self.annotations if note["kind"] == "proof"],
            "diagnosis": (self.annotation("diagnosis") or {}).get("diagnosis"),
            "verification": (self.annotation("verification") or {}).get("verification"),
            "workspace": self.workspace,
            "incidents": self.incidents,
            "ground": self.ground,
            "source": self.source.to_json() if self.source else None,
            "kafka": self.kafka,
            "missing": self.missing,
            "export": self.head.export,
            "rests_on": self.head.rests_on,
            "confinement": self.confinement,
            "written": self.written,
        }

    def apply(self, event: Event) -> None:
        """Take in the next event. Events of a type unknown here are kept, and change nothing."""
        self.events.append(event)
        match event:
            case StepStarted():
                self._start(event)
            case StepEnded():
                self._end(event)
            case StepRetried():
                self._retry(event)
            case RunStarted():
                self._open(event)
            case Resumed():
                self._undo_from(event.rollback)
                self._reopen()
            case RolledBack():
                self._undo_from(event.rollback)
            case Note():
                self.notes.append(event.text)
            case Unseen():
                self.unseen.setdefault(event.kind, []).append(event.what)
            case Labeled():
                self.labels = event.refs["labels"].value
            case ToolCode():
                self.code[event.tool] = event.hash
            case Ground():
                self.ground = event.refs["ground"].value
            case SourceKept():
                self._keep_source(Snapshot(event))
            case FilesChanged():
                self._change_files(event)
            case Finished():
                self._finish(event)
            case Verdict():
                self.passed = event.passed

    def rewrite(self, events: list[Event]) -> None:
        """Take in the same events again, with other texts and content. The steps stay the same objects."""
        fresh = Trace.of(events)
        for step, twin in zip(self.steps, fresh.steps, strict=True):
            for name in ("name", "request", "asked", "override", "context", "response", "error", "files", "made"):
                setattr(step, name, getattr(twin, name))
            step.sites, step.snapshot = twin.sites, twin.snapshot
        for name in ("events", "name", "error", "result", "notes", "unseen", "ground", "_head", "_ending", "_files"):
            setattr(self, name, getattr(fresh, name))
        self.labels, self.source = fresh.labels, fresh.source
        self._link_cache = []

    def _open(self, head: RunStarted) -> None:
        self._head = head
        self.id = head.id
        self.name = head.name
        self.started_at = head.started_at
        self.parent = head.parent
        self.forked_at = head.forked_at
        self.trial = head.trial
        self.imported = head.imported
        self.fidelity = head.fidelity
        self.missing = head.missing or []

    def _keep_source(self, source: Snapshot) -> None:
        self.source = source
        for step in self.steps:  # those from before a resume keep the source that they had
            step.snapshot = step.snapshot or source

    def _finish(self, ending: Finished) -> None:
        self._ending = ending
        self.status = ending.status
        self.error = ending.error
        self.seconds = ending.at
        self.result = ending.refs.get("output")
        if UnseenKind.HOOK in self.unseen:
            self.incomplete = True

    def _reopen(self) -> None:
        self.status = "running"
        self.incomplete = False
        self._ending = self.error = self.seconds = self.result = self.passed = None
        for step in self.steps:
            step.late = False

    def _undo_from(self, number: int | None) -> None:
        if number:
            for step in self.steps[number - 1 :]:
                step.undone = True

    def _change_files(self, event: FilesChanged) -> None:
        changes = from_refs(event.refs)
        if event.step:
            step = self.steps[event.step - 1]
            for path, now in changes.items():
                change = FileChange(path, _unless_folder(self._files.get(path)), _unless_folder(now))
                if change.before or change.after:
                    step.files.append(change)
            if event.during:
                step.made.update(changes)
        self._files.update(changes)
        self.workspace = event.root or self.workspace
        self._tree = event.tree

    def _start(self, event: StepStarted) -> None:
        refs = event.refs
        facts = event.given_fields()
        step = Step(
            request=Request(refs["input"], refs.get("messages")),
            asked=Request(refs["asked"], refs.get("asked_messages")) if "asked" in refs else None,
            override=refs.get("override"),
            context=refs.get("context"),
            sites=refs.get("sites"),
            started=facts.pop("at"),
            links=self._uses,
            tree=self._tree,
            **facts,
        )
        self.steps.append(step)
        # It has no tokens or cost yet.
        if step.kind == "model":
            self.model_calls += 1
            self.live_model_calls += step.executed
        elif step.kind == "tool":
            self.tool_calls += 1

    def _retry(self, event: StepRetried) -> None:
        step = self.steps[event.number - 1]
        step.status = "started"
        step.partial = False
        step.error = step.response = step.unreplayable = step.seconds = None
        step.attempts += 1
        if step.source == "held":
            step.source = "live"
            step.executed = not event.settled
            step.attempts = 1

    def _end(self, event: StepEnded) -> None:
        step = self.steps[event.number - 1]
        facts = event.given_fields()
        self._add_to_totals(step, -1)
        step.status = "done"
        step.response = event.refs.get("output")
        step.seconds = round(facts.pop("at") - step.started, 6)
        step.late = self._ending is not None
        for name, value in facts.items():
            setattr(step, name, value)
        self._add_to_totals(step, 1)
        self._link_cache = []
        if may_fetch(step) and (asker := answered_by(step, step.outcome, self.steps)):
            self._add_to_totals(asker, -1)
            self._add_to_totals(step, -1)
            pass_reply_on(step, asker)
            self._add_to_totals(asker, 1)
            self._add_to_totals(step, 1)
        self.cost = None if self._unpriced_steps else round(self._spent, 10)

    def _add_to_totals(self, step: Step, sign: int) -> None:
        """Add the step's calls, tokens and cost to the run's, or with a `sign` of -1 take them out again."""
        self.live_model_calls += sign * (step.kind == "model" and step.executed)
        self.input_tokens += sign * step.input_tokens
        self.output_tokens += sign * step.output_tokens
        self._unpriced_steps += sign * (step.cost is None)
        self._spent += sign * (step.cost or 0.0)

    def _uses(self, number: int) -> list[int]:
        if len(self._link_cache) != len(self.steps):
            from blackbox.trace.links import find_links

            self._link_cache = find_links(self.steps)
        return list(self._link_cache[number - 1])


def _unless_folder(version: Version | None) -> Version | None:
    if version and version.kind == "folder":
        return None
    return version
