"""Reads how a stored run was started."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from blackbox.trace.run import Trace

_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY")


def needs_instruments(recording: Trace) -> bool:
    """Return whether a re-run must patch the agent's libraries. An import's code has never heard of Blackbox."""
    origin = recording.header("origin") or {}
    return bool(origin.get("instrumented") or origin.get("command") or recording.fidelity)


def saw_all_clients(recording: Trace) -> bool:
    """Return whether calls through urllib, aiohttp and the like were steps. In early recordings they are not."""
    origin = recording.head.refs.get("origin")
    return origin is None or bool(origin.value.get("all_clients"))


def stand_in(recording: Trace, name: str, dotenv: dict[str, str]) -> str | None:
    """Return a value for a variable that was set when recording and is not now.

    A replay needs no key, but an SDK insists on one.
    """
    origin = recording.header("origin") or {}
    if name in origin.get("endpoints", ()):
        return dotenv.get(name) or str(origin["endpoints"][name])
    keys = _KEYS if recording.imported else origin.get("keys", ())
    if name not in keys:
        return None
    return dotenv.get(name) or f"<secret:{name}>"


def relocated(recording: Trace) -> dict[str, Any]:
    """Return the run's origin. If its project has moved, store and all, point to the code beside the store."""
    origin = dict(recording.header("origin") or {})
    if "store" not in origin or recording.store is None or Path(origin["store"]) == recording.store:
        return origin
    old, new = Path(origin["store"]).parent, recording.store.parent

    def moved(path: str) -> str:
        there = Path(path)
        if there.is_relative_to(old):
            there = new / there.relative_to(old)
        return str(there) if there.exists() else path

    if origin["script"] and moved(origin["script"]) == origin["script"]:
        return origin
    paths = [*map(moved, origin["path"]), *origin["path"]]
    if recording.workspace and Path(recording.workspace).is_relative_to(old):
        origin["workspace"] = str(new / Path(recording.workspace).relative_to(old))
    return origin | {
        "script": origin["script"] and moved(origin["script"]),
        "folder": moved(origin["folder"]),
        "path": paths,
    }
