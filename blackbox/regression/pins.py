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
from blackbox.store.events import is_chain
from blackbox.store.redaction import Redactor
from blackbox.trace.content import Blob, Chain, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.events import Event, Finished, Ground, RunStarted, StepEnded, StepStarted
from blackbox.trace.run import Trace

VERSION = 1
MARK = "blackbox_pin"
_PASSING_HEADERS = re.compile(
    r"date|server|via|age|cf-.*|.*request-id|.*ratelimit.*|.*processing-ms|openai-.*|anthropic-org.*|.*-time"
)
_PASSING_FIELDS = ("id", "started_at", "traceback", "parent", "forked_at", "trial", "export", "waited")
_COMMON = ("/usr", "/usr/local")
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

    def _places(self) -> dict[str, str]:
        """The longest first, since one may lie inside another."""
        named = {"home": os.path.expanduser("~"), "python": sys.prefix} | self.places | {"project": str(self.project)}
        ordered = sorted(named.items(), key=lambda entry: len(entry[1]))[::-1]
        return {f"<blackbox:{name}>": json.dumps(path, ensure_ascii=False)[1:-1] for name, path in ordered}

    def write(self) -> bool:
        """Whether the file changed."""
        trace = self.trace
        head = {MARK: VERSION, "run": trace.id, "name": trace.name, "status": trace.status, "passed": trace.passed}
        head["project"] = Path(os.path.relpath(self.project, self.path.parent)).as_posix()
        head |= {"baseline": {"passed": self.baseline[0], "trials": self.baseline[1]}, "agent": self.agent}
        text = json.dumps(head | {"events": Redactor().redact(_written(trace, self.project))}, ensure_ascii=False)
        for token, path in self._places().items():
            if len(path) > 3 and path not in _COMMON:
                text = re.sub(r"(?:(?<![\w.-])|(?<=\\[nrt]))" + re.escape(path) + r"(?![\w.-])", token, text)
        document = json.loads(text)
        text = json.dumps(document | {"checksum": _checksum(document)}, indent=1, ensure_ascii=False) + "\n"
        data = text.encode(errors="backslashreplace")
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
        for token, place in pin._places().items():
            text = text.replace(token, place)
        pin.trace = Trace.of(_read(json.loads(text), document["run"]))
        pin.trace.passed, pin.trace.status = document["passed"], document["status"]
        pin.baseline, pin.agent = (document["baseline"]["passed"], document["baseline"]["trials"]), document["agent"]
        return pin


def _checksum(document: dict[str, Any]) -> str:
    """A formatter may change the layout and the order of keys."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


def _written(trace: Trace, project: Path) -> list[dict[str, Any]]:
    # Times decide only races and time-outs. Elsewhere they would make every line of a diff change.
    timed = any((one.lane and not one.parent) or one.late or one.partial or not one.response for one in trace.steps)
    chains: dict[bytes, int] = {}
    bodies: dict[bytes, int] = {}
    events = []
    for event in (event for event in trace.events if not isinstance(event, Ground)):
        kept = {k: v for k, v in event.to_json().items() if k not in ("refs", "at") and not k.startswith("recorded_")}
        kept |= {"at": round(event.at, 3)} if timed and event.at is not None else {}
        if isinstance(event, RunStarted | Finished):
            kept = {key: value for key, value in kept.items() if key not in _PASSING_FIELDS}
        refs, number = {}, event.number if isinstance(event, StepStarted) else None
        for name, content in event.refs.items():
            if isinstance(content, Chain):
                after = chains.get(content.parent.key) if content.parent else None
                added = content.added if after else content.messages()
                refs[name] = ({"after": after} if after else {}) | {"add": [blob.value for blob in added]}
                chains.update({content.key: number} if number and name == "messages" else {})
            elif name == "input" and number and trace.step(number).kind == "model":
                first = bodies.setdefault(content.hash, number)
                refs[name] = content.value if first == number else {"as": first}
            elif name == "origin":
                refs[name] = _origin(content.value, project)
            elif name != "change":
                refs[name] = _opened(content.value) if isinstance(event, StepEnded) else content.value
        events.append(kept | ({"refs": refs} if refs or isinstance(event, RunStarted) else {}))
    if marks := [note["criteria"] for note in trace.annotations if note["kind"] == "mark" and note.get("criteria")]:
        events[0] |= {"criteria_given": True, "refs": events[0]["refs"] | {"criteria": marks[-1]}}
    return events


def _origin(origin: dict[str, Any], project: Path) -> dict[str, Any]:
    kept = {key: value for key, value in origin.items() if key not in ("python", "process", "store")}
    kept["path"] = [entry for entry in dict.fromkeys(origin["path"]) if Path(entry).is_relative_to(project)]
    if command := origin.get("command"):
        kept["command"] = command | {"executable": command["argv"][0]}
    return kept


def _opened(outcome: dict[str, Any]) -> dict[str, Any]:
    """A response's body as JSON or as lines, where that gives the very same text back."""
    if not isinstance(body := outcome.get("body"), str):
        return outcome
    kept = {key: value for key, value in outcome.items() if key not in ("body", "url")}
    kept["headers"] = {k: v for k, v in outcome.get("headers", {}).items() if not _PASSING_HEADERS.fullmatch(k)}
    try:
        value = loads(body)
    except ValueError:
        return kept | {"body_lines": body.split("\n")}
    for style, options in _STYLES.items():
        if json.dumps(value, ensure_ascii=body.isascii(), **options) == body:
            return kept | {"body_style": [style, body.isascii()], "body_json": value}
    return kept | {"body_lines": body.split("\n")}


def _closed(outcome: dict[str, Any]) -> dict[str, Any]:
    if "body_lines" in outcome:
        outcome["body"] = "\n".join(outcome.pop("body_lines"))
    elif "body_json" in outcome:
        style, escaped = outcome.pop("body_style")
        outcome["body"] = json.dumps(outcome.pop("body_json"), ensure_ascii=escaped, **_STYLES[style])
    return outcome


def _read(events: list[dict[str, Any]], run: str) -> list[Event]:
    starts: dict[int, dict[str, Any]] = {}
    for event in events:
        refs = event.get("refs", {})
        for name, value in refs.items():
            if is_chain(name):
                parent = starts[value["after"]]["messages"] if "after" in value else None
                refs[name] = Chain(parent, list(map(Blob.of, value["add"])))
            elif name == "input" and event.get("kind") == "model" and "as" in value:
                refs[name] = starts[value["as"]]["input"]
            else:
                refs[name] = Blob.of(_closed(value) if event["type"] == "end" else value)
        event.setdefault("at", 0.0)
        if event["type"] == "start":
            starts[event["number"]] = refs
    events[0]["id"] = run
    return list(map(Event.from_json, events))
