"""Alerts, through Apprise. They wait in the store, and a process of their own sends them, so no agent waits for one.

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

ENDS = ("stop", "hold", "contain", "stop_environment")
_LEASE = 60.0
_ATTEMPTS = 20
_COURIER = "from blackbox.guardian.alerts import courier; courier()"


@dataclass(frozen=True)
class Channel:
    url: str
    pages: bool
    # Where it is set.
    source: str

    @property
    def id(self) -> str:
        return secrets.fingerprint(self.url)


def channels(guardian: Guardian) -> list[Channel]:
    found: dict[str, Channel] = {}
    for key, pages in (("alerts", False), ("pages", True)):
        for entry in (*getattr(guardian, key), *[f"$BLACKBOX_{key.upper()}"] * guardian.inherit):
            name = entry[1:].strip("{}") if entry.startswith("$") else None
            text = entry if name is None else os.environ.get(name) or dotenv().get(name, "")
            for url in filter(None, re.split(r"[\s,]+(?=\w+://)", text.strip())):
                if not re.match(r"\w+://", url):
                    raise UsageError(
                        f"guardian.{key}: {entry if name else 'an entry'} is no Apprise URL, such as slack://..."
                    )
                found.setdefault(url, Channel(url, pages, entry if name else key))
    return list(found.values())


def require_apprise() -> None:
    if importlib.util.find_spec("apprise") is None:
        raise UsageError("Alerts need Apprise. Install Blackbox again with its extra, as in: pip install '.[alerts]'")


def queue(connection: sqlite3.Connection, run: Summary, incident: dict[str, Any], to: list[Channel]) -> None:
    """A run sends one alert for each rule and action, and one for each question."""
    if incident["action"] in ("record", "retry_with_backoff"):
        return
    urgent = incident["action"] in ENDS or bool(incident.get("pages"))
    name = f"{run.id} {incident['rule']} {incident['action']} {incident.get('decision', urgent)}"
    title = f"Blackbox: {incident['rule']} in {brief(run.name, 60)} ({incident['action'].replace('_', ' ')})"
    lines = [f"Run {run.id}: {incident['text']}.", f"See: blackbox guardian report {run.id}"]
    lines += [f"Answer: blackbox guardian approve|deny {incident['decision']}"] if incident.get("decision") else []
    data = dumps({"title": printable(title), "body": printable("\n".join(lines)), "urgent": urgent})
    rows = [(name, channel.id, data, time.time()) for channel in to if urgent or not channel.pages]
    connection.executemany("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, 0, ?, NULL)", rows)


def dispatch(store: Store, to: list[Channel]) -> None:
    """Start sending what is due, in a process that outlives this one."""
    with within(None), contextlib.suppress(OSError):
        process = shipping.start_orphan(_COURIER, stdin=subprocess.PIPE)
        assert process.stdin
        with process.stdin:
            process.stdin.write(json.dumps([str(store.folder), [channel.url for channel in to]]).encode())


def courier() -> None:
    folder, urls = json.loads(sys.stdin.read())
    for pause in (1.1, 2.1, 4.1, 0):
        if not deliver(Store(folder), [Channel(url, False, "") for url in urls]):
            break
        time.sleep(pause)


def is_due(store: Store, to: list[Channel]) -> bool:
    with store.open() as connection:
        due = connection.execute("SELECT DISTINCT channel FROM outbox WHERE due <= ?", (time.time(),)).fetchall()
    return bool({channel for (channel,) in due} & {channel.id for channel in to})


def deliver(store: Store, to: list[Channel]) -> int:
    """Send what is due, to all channels at once, and say how many could not be sent."""
    failed: list[str] = []

    def serve(channel: Channel) -> None:
        while True:
            with store.open(write=True) as connection:
                take = "SELECT name, data, attempts FROM outbox WHERE channel = ? AND due <= ? ORDER BY due LIMIT 1"
                if not (row := connection.execute(take, (channel.id, time.time())).fetchone()):
                    return None
                name, data, attempts = row
                change = "UPDATE outbox SET due = ?, attempts = ?, problem = ? WHERE name = ? AND channel = ?"
                connection.execute(change, (time.time() + _LEASE, attempts + 1, None, name, channel.id))
            problem = send(channel, **loads(data))
            due = time.time() + min(2**attempts, 3600) if problem and attempts + 1 < _ATTEMPTS else None
            with store.open(write=True) as connection:
                connection.execute(change, (due, attempts + 1, problem, name, channel.id))
            if problem:
                return failed.append(name)

    threads = [threading.Thread(target=serve, args=(channel,)) for channel in to]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(failed)


def send(channel: Channel, title: str, body: str, urgent: bool) -> str | None:
    """What went wrong, if anything. Apprise's own messages are left out, since they can quote the URL."""
    import apprise

    notifier = apprise.Apprise()
    if not notifier.add(channel.url):
        return "Apprise does not understand its URL"
    kind = apprise.NotifyType.FAILURE if urgent else apprise.NotifyType.WARNING
    sent = notifier.notify(body, title, notify_type=kind, body_format=apprise.NotifyFormat.TEXT)
    return None if sent else "it could not be reached, or refused the alert"


def described(store: Store, channel: Channel) -> dict[str, Any]:
    import apprise

    plugin = apprise.Apprise.instantiate(channel.url)
    with store.open() as connection:
        rows = connection.execute("SELECT due, problem FROM outbox WHERE channel = ?", (channel.id,)).fetchall()
    return {
        "id": channel.id,
        "service": str(plugin.service_name) if plugin else None,
        "scheme": channel.url.partition(":")[0],
        "pages": channel.pages,
        "source": channel.source,
        "sent": sum(row == (None, None) for row in rows),
        "waiting": sum(due is not None for due, _ in rows),
        "problem": next(
            (problem for _, problem in rows if problem), None if plugin else "Apprise does not understand its URL"
        ),
    }
