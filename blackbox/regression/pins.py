"""A run as a file for git: its events with their content written out, and nothing of the machine that recorded it."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackbox.config.files import read_text
from blackbox.engine import load_time
from blackbox.store import Store, lookups
from blackbox.store.events import is_chain
from blackbox.store.redaction import Redactor
from blackbox.trace.content import Blob, Chain, loads
from blackbox.trace.errors import StoreError, UsageError, say
from blackbox.trace.events import Event, Finished, Ground, RunStarted, SourceKept, StepEnded, StepStarted
from blackbox.trace.run import Trace

VERSION = 1
MARK = "blackbox_pin"
# Headers and fields that differ in every recording, and would only make a diff longer.
_VOLATILE_HEADERS = re.compile(
    r"date|server|via|age|cf-.*|.*request-id|.*ratelimit.*|.*processing-ms|openai-.*|anthropic-org.*|.*-time"
)
_VOLATILE_FIELDS = ("id", "started_at", "traceback", "parent", "forked_at", "trial", "export", "waited")
# Too common in text to be replaced as a folder of this machine.
_COMMON_FOLDERS = ("/usr", "/usr/local")
_STYLES: dict[str, dict[str, Any]] = {"compact": {"separators": (",", ":")}, "spaced": {}, "indented": {"indent": 2}}


@dataclass
class Pin:
    path: Path
    trace: Trace
    # The folder that its paths are relative to.
    project: Path
    # How often its input passed, out of how many times.
    baseline: tuple[int, int] = (0, 0)
    # For a run that cannot name its own agent, such as an import.
    agent: str | None = None
    # Other folders that differ from one machine or run to the next, by name.
    places: dict[str, str] = field(default_factory=dict)

    def _paths_by_token(self) -> dict[str, str]:
        """Return this machine's folders as they look in JSON, the longest first, since one may lie inside another."""
        named = {"home": os.path.expanduser("~"), "python": sys.prefix} | self.places | {"project": str(self.project)}
        ordered = sorted(named.items(), key=lambda entry: len(entry[1]))[::-1]
        return {f"<blackbox:{name}>": json.dumps(path, ensure_ascii=False)[1:-1] for name, path in ordered}

    def write(self) -> bool:
        """Write the pin, and say whether the file changed."""
        trace = self.trace
        head = {MARK: VERSION, "run": trace.id, "name": trace.name, "status": trace.status, "passed": trace.passed}
        head["project"] = Path(os.path.relpath(self.project, self.path.parent)).as_posix()
        head |= {"baseline": {"passed": self.baseline[0], "trials": self.baseline[1]}, "agent": self.agent}
        text = json.dumps(head | {"events": Redactor().redact(_write_events(trace, self.project))}, ensure_ascii=False)
        for token, path in self._paths_by_token().items():
            if len(path) > 3 and path not in _COMMON_FOLDERS:
                text = re.sub(r"(?:(?<![\w.-])|(?<=\\[nrt]))" + re.escape(path) + r"(?![\w.-])", token, text)
        document = json.loads(text)
        text = json.dumps(document | {"checksum": _checksum(document)}, indent=1, ensure_ascii=False) + "\n"
        data = text.encode(errors="backslashreplace")
        note_pin(Store(trace.store), self.path, trace.id)
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            if self.path.exists() and self.path.read_bytes() == data:
                return False
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            draft.replace(self.path)
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from None
        return True

    @classmethod
    def read(cls, path: Path, places: dict[str, str] | None = None) -> Pin:
        def damaged(why: object) -> UsageError:
            return UsageError(f"The pin {path} is damaged: {why}. Restore it from git, or pin its run again.")

        try:
            document = json.loads(read_text(path))
        except (json.JSONDecodeError, RecursionError) as error:
            raise damaged(error) from None
        version = document.get(MARK) if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise UsageError(f"The pin {path} has format {version}, newer than this Blackbox reads. Upgrade Blackbox.")
        if version != VERSION:
            raise UsageError(f"{path} is not a pin. Move it out of the pins' folder.")
        if document.pop("checksum", None) != _checksum(document):
            raise damaged("its content does not match its checksum")
        pin = cls(path, Trace(), (path.parent / document["project"]).resolve(), places=places or {})
        text = json.dumps(document["events"])
        for token, place in pin._paths_by_token().items():
            text = text.replace(token, place)
        pin.trace = Trace.of(_read_events(json.loads(text), document["run"]))
        pin.trace.passed = document["passed"]
        pin.trace.status = document["status"]
        pin.baseline = (document["baseline"]["passed"], document["baseline"]["trials"])
        pin.agent = document["agent"]
        return pin


def note_pin(store: Store, path: Path, run: str | None) -> None:
    """Tell the store which run a pin holds, if any, since retention may run where the pin's file is not."""
    try:
        with store.open(write=True) as connection:
            lookups.set_pin(connection, path, run)
    except StoreError as error:
        say(f"warning: retention will not know of the pin {path}. {error}")


def _checksum(document: dict[str, Any]) -> str:
    """Hash the content alone, since a formatter may change the layout and the order of keys."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def _write_events(trace: Trace, project: Path) -> list[dict[str, Any]]:
    # Times decide only races and time-outs. Elsewhere they would make every line of a diff change.
    timed = any((one.lane and not one.parent) or one.late or one.partial or not one.response for one in trace.steps)
    writer = _RefWriter(trace, project)
    events = []
    for event in trace.events:
        if isinstance(event, Ground | SourceKept):
            continue
        fields = _stable_fields(event)
        if timed and event.at is not None:
            fields["at"] = round(event.at, 3)
        refs = writer.refs_of(event)
        if refs or isinstance(event, RunStarted):
            fields["refs"] = refs
        events.append(fields)
    if marked := trace.marked_criteria:
        events[0] |= {"criteria_given": True, "refs": events[0]["refs"] | {"criteria": marked}}
    return events


def _stable_fields(event: Event) -> dict[str, Any]:
    left_out = {"refs", "at"}
    if isinstance(event, RunStarted | Finished):
        left_out.update(_VOLATILE_FIELDS)
    return {
        key: value for key, value in event.to_json().items() if key not in left_out and not key.startswith("recorded_")
    }


class _RefWriter:
    """Writes out the content that events refer to. What a request repeats points to the step that had it first."""

    def __init__(self, trace: Trace, project: Path) -> None:
        self._trace = trace
        self._project = project
        self._step_of_messages: dict[bytes, int] = {}
        self._step_of_body: dict[bytes, int] = {}

    def refs_of(self, event: Event) -> dict[str, Any]:
        number = event.number if isinstance(event, StepStarted) else None
        refs = {}
        for name, content in event.refs.items():
            if isinstance(content, Chain):
                refs[name] = self._chain(content)
                if number and name == "messages":
                    self._step_of_messages[content.key] = number
            elif name == "input" and number and self._trace.step(number).kind == "model":
                first = self._step_of_body.setdefault(content.hash, number)
                refs[name] = content.value if first == number else {"as": first}
            elif name == "origin":
                refs[name] = _portable_origin(content.value, self._project)
                if not load_time.may_matter(self._trace):  # it would only make a diff longer
                    refs[name].pop("loaded", None)
            elif name in ("change", "sites"):  # lines move, and the pin would change with them
                continue
            elif isinstance(event, StepEnded):
                refs[name] = _expand_body(content.value)
            else:
                refs[name] = content.value
        return refs

    def _chain(self, chain: Chain) -> dict[str, Any]:
        if chain.parent and (after := self._step_of_messages.get(chain.parent.key)):
            return {"after": after, "add": [blob.value for blob in chain.added]}
        return {"add": [blob.value for blob in chain.messages()]}


def _portable_origin(origin: dict[str, Any], project: Path) -> dict[str, Any]:
    kept = {key: value for key, value in origin.items() if key not in ("python", "process", "store")}
    kept["path"] = [entry for entry in dict.fromkeys(origin["path"]) if Path(entry).is_relative_to(project)]
    if command := origin.get("command"):
        kept["command"] = command | {"executable": command["argv"][0]}
    return kept


def _expand_body(outcome: dict[str, Any]) -> dict[str, Any]:
    """Write a response's body out as JSON, where that gives the very same text back, or else as lines."""
    if not isinstance(body := outcome.get("body"), str):
        return outcome
    kept = {key: value for key, value in outcome.items() if key not in ("body", "url")}
    kept["headers"] = {k: v for k, v in outcome.get("headers", {}).items() if not _VOLATILE_HEADERS.fullmatch(k)}
    try:
        value = loads(body)
    except ValueError:
        return kept | {"body_lines": body.split("\n")}
    for style, options in _STYLES.items():
        if json.dumps(value, ensure_ascii=body.isascii(), **options) == body:
            return kept | {"body_style": [style, body.isascii()], "body_json": value}
    return kept | {"body_lines": body.split("\n")}


def _collapse_body(outcome: dict[str, Any]) -> dict[str, Any]:
    if "body_lines" in outcome:
        outcome["body"] = "\n".join(outcome.pop("body_lines"))
    elif "body_json" in outcome:
        style, escaped = outcome.pop("body_style")
        outcome["body"] = json.dumps(outcome.pop("body_json"), ensure_ascii=escaped, **_STYLES[style])
    return outcome


def _read_events(events: list[dict[str, Any]], run: str) -> list[Event]:
    starts: dict[int, dict[str, Any]] = {}
    for event in events:
        refs = event.get("refs", {})
        for name, value in refs.items():
            if is_chain(name):
                parent = None
                if "after" in value:
                    parent = starts[value["after"]]["messages"]
                refs[name] = Chain(parent, list(map(Blob.of, value["add"])))
            elif name == "input" and event.get("kind") == "model" and "as" in value:
                refs[name] = starts[value["as"]]["input"]
            elif event["type"] == "end":
                refs[name] = Blob.of(_collapse_body(value))
            else:
                refs[name] = Blob.of(value)
        event.setdefault("at", 0.0)
        if event["type"] == "start":
            starts[event["number"]] = refs
    events[0]["id"] = run
    return list(map(Event.from_json, events))
