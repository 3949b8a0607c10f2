"""Alerts, sent through Apprise. They wait in the store's outbox for a process of their own, so no agent waits for one.

A channel's URL holds its credentials. The store knows a channel only by a hash.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

from blackbox.config.files import dotenv
from blackbox.engine.scope import within
from blackbox.guardian.settings import Guardian
from blackbox.store import Store, secrets, shipping
from blackbox.trace.content import dumps, loads
from blackbox.trace.errors import UsageError
from blackbox.trace.run import Summary
from blackbox.trace.text import brief, printable

ENDING_ACTIONS = ("stop", "hold", "contain", "stop_environment")
_SILENT_ACTIONS = ("record", "retry_with_backoff")
# While an alert is being sent, no other courier takes it for this long.
_LEASE_SECONDS = 60.0
_MAX_ATTEMPTS = 20
_LONGEST_PAUSE = 3600
# A courier tries four times. Each pause is just longer than the one that the outbox asks for.
_COURIER_PAUSES = (1.1, 2.1, 4.1, 0)
_COURIER = "from blackbox.guardian.alerts import run_courier; run_courier()"
_BAD_URL = "Apprise does not understand its URL"
_NEXT_DUE = "SELECT name, data, attempts FROM outbox WHERE channel = ? AND due <= ? ORDER BY due LIMIT 1"
# An alert that was sent, or given up on, is due at NULL.
_UPDATE = "UPDATE outbox SET due = ?, attempts = ?, problem = ? WHERE name = ? AND channel = ?"


@dataclass(frozen=True)
class Channel:
    """A place where alerts go."""

    url: str
    # It gets only the urgent ones.
    pages: bool
    # The setting or variable that names it.
    source: str

    @property
    def id(self) -> str:
        return secrets.fingerprint(self.url)


def list_channels(guardian: Guardian) -> list[Channel]:
    """Return the channels that the settings and the environment name, each once."""
    by_url: dict[str, Channel] = {}
    for setting in ("alerts", "pages"):
        entries = list(getattr(guardian, setting))
        if guardian.inherit:
            entries.append(f"$BLACKBOX_{setting.upper()}")
        for entry in entries:
            for channel in _parse_entry(setting, entry):
                by_url.setdefault(channel.url, channel)
    return list(by_url.values())


def _parse_entry(setting: str, entry: str) -> list[Channel]:
    """Return the channels of an entry, which is some URLs or the `$NAME` of a variable that holds some."""
    if entry.startswith("$"):
        variable = entry[1:].strip("{}")
        text = os.environ.get(variable) or dotenv().get(variable, "")
        source = shown = entry
    else:
        text, source = entry, setting
        shown = "an entry"  # it may hold a credential
    urls = [url for url in re.split(r"[\s,]+(?=\w+://)", text.strip()) if url]
    if not all(re.match(r"\w+://", url) for url in urls):
        raise UsageError(f"guardian.{setting}: {shown} is no Apprise URL, such as slack://...")
    return [Channel(url, setting == "pages", source) for url in urls]


def require_apprise() -> None:
    if importlib.util.find_spec("apprise") is None:
        raise UsageError("Alerts need Apprise. Install Blackbox again with its extra, as in: pip install '.[alerts]'")


def queue_alert(connection: sqlite3.Connection, run: Summary, incident: dict[str, Any], to: list[Channel]) -> None:
    """Put an incident's alert in the outbox. A run sends one for each rule and action, and one for each question."""
    rule, action = incident["rule"], incident["action"]
    if action in _SILENT_ACTIONS:
        return
    urgent = action in ENDING_ACTIONS or bool(incident.get("pages"))
    name = f"{run.id} {rule} {action} {incident.get('decision', urgent)}"
    title = f"Blackbox: {rule} in {brief(run.name, 60)} ({action.replace('_', ' ')})"
    lines = [f"Run {run.id}: {incident['text']}.", f"See: blackbox guardian report {run.id}"]
    if incident.get("decision"):
        lines.append(f"Answer: blackbox guardian approve|deny {incident['decision']}")
    data = dumps({"title": printable(title), "body": printable("\n".join(lines)), "urgent": urgent})
    rows = [(name, channel.id, data, time.time()) for channel in to if urgent or not channel.pages]
    connection.executemany("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, 0, ?, NULL)", rows)


def has_due_alerts(store: Store, to: list[Channel]) -> bool:
    if not to:
        return False
    with store.open() as connection:
        return are_any_due(connection, to)


def are_any_due(connection: sqlite3.Connection, to: list[Channel]) -> bool:
    due = connection.execute("SELECT DISTINCT channel FROM outbox WHERE due <= ?", (time.time(),)).fetchall()
    return bool({channel for (channel,) in due} & {channel.id for channel in to})


def start_courier(store: Store, to: list[Channel]) -> None:
    """Start sending what is due, in a process that outlives this one. The URLs go by a pipe, where nobody sees them."""
    with within(None), contextlib.suppress(OSError):
        process = shipping.start_orphan(_COURIER, stdin=subprocess.PIPE)
        assert process.stdin
        with process.stdin:
            process.stdin.write(json.dumps([str(store.folder), [channel.url for channel in to]]).encode())


def run_courier() -> None:
    """Send the due alerts. This is the main function of the process that `start_courier` starts."""
    folder, urls = json.loads(sys.stdin.read())
    for pause in _COURIER_PAUSES:
        if _deliver(Store(folder), [Channel(url, False, "") for url in urls]):
            break
        time.sleep(pause)


def _deliver(store: Store, to: list[Channel]) -> bool:
    """Send what is due to all channels at once, and say whether all of it went."""
    failed: list[Channel] = []

    def deliver_to(channel: Channel) -> None:
        if not _drain_channel(store, channel):
            failed.append(channel)

    threads = [threading.Thread(target=deliver_to, args=(channel,)) for channel in to]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return not failed


def _drain_channel(store: Store, channel: Channel) -> bool:
    """Send a channel's due alerts up to the first that fails, and say whether none did."""
    while True:
        with store.open(write=True) as connection:
            row = connection.execute(_NEXT_DUE, (channel.id, time.time())).fetchone()
            if row is None:
                return True
            name, data, attempts = row
            connection.execute(_UPDATE, (time.time() + _LEASE_SECONDS, attempts + 1, None, name, channel.id))
        problem = send_alert(channel, **loads(data))
        due = None
        if problem and attempts + 1 < _MAX_ATTEMPTS:
            due = time.time() + min(2**attempts, _LONGEST_PAUSE)
        with store.open(write=True) as connection:
            connection.execute(_UPDATE, (due, attempts + 1, problem, name, channel.id))
        if problem:
            return False


def send_alert(channel: Channel, title: str, body: str, urgent: bool) -> str | None:
    """Send one alert, and return what went wrong, if anything. Apprise's own messages could quote the URL."""
    import apprise

    notifier = apprise.Apprise()
    if not notifier.add(channel.url):
        return _BAD_URL
    kind = apprise.NotifyType.FAILURE if urgent else apprise.NotifyType.WARNING
    if not notifier.notify(body, title, notify_type=kind, body_format=apprise.NotifyFormat.TEXT):
        return "it could not be reached, or refused the alert"
    return None


def describe_channel(store: Store, channel: Channel) -> dict[str, Any]:
    """Describe a channel and its part of the outbox as JSON, without its URL."""
    import apprise

    with store.open() as connection:
        rows = connection.execute("SELECT due, problem FROM outbox WHERE channel = ?", (channel.id,)).fetchall()
    problems = [problem for _, problem in rows if problem]
    service = None
    if plugin := apprise.Apprise.instantiate(channel.url):
        service = str(plugin.service_name)
    else:
        problems.append(_BAD_URL)
    return {
        "id": channel.id,
        "service": service,
        "scheme": channel.url.partition(":")[0],
        "pages": channel.pages,
        "source": channel.source,
        "sent": sum(due is None and problem is None for due, problem in rows),
        "waiting": sum(due is not None for due, _ in rows),
        "problem": next(iter(problems), None),
    }
