"""An append-only log of what people and agents said: questions, answers, claims. Each hash covers the last."""

from __future__ import annotations

import contextlib
import getpass
import sqlite3
import time
from collections.abc import Iterator
from typing import Any

from blackbox.store import schema
from blackbox.store.blobs import Damage
from blackbox.trace.content import digest, dumps, loads
from blackbox.trace.text import replace_surrogates

Entry = dict[str, Any]
_ENTRIES_WITHOUT_INDEXES = 50


def current_author(through: str) -> str:
    """Return who to name as an entry's author: this user, and the interface that they came `through`."""
    with contextlib.suppress(OSError, KeyError):
        return f"{getpass.getuser()} ({through})"
    return through


def append(connection: sqlite3.Connection, who: str, kind: str, subject: str, fields: dict[str, Any]) -> Entry:
    """Add an entry and return it. Call inside a transaction, with `fields` already redacted."""
    last_key, head = connection.execute("SELECT key, hash FROM log ORDER BY key DESC LIMIT 1").fetchone() or (0, b"")
    entry = {"entry": last_key + 1, "time": time.time(), "who": who, "kind": kind, "subject": subject} | fields
    data = dumps(entry)
    row = (entry["entry"], kind, replace_surrogates(subject), data, digest(head + data))
    connection.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?)", row)
    if last_key >= _ENTRIES_WITHOUT_INDEXES:
        schema.add_indexes(connection)
    return entry


def read(connection: sqlite3.Connection, *kinds: str, subject: str | None = None) -> list[Entry]:
    """Return the entries of these kinds, or of any kind, oldest first."""
    conditions = ["TRUE"]
    parameters = list(kinds)
    if kinds:
        conditions.append(f"kind IN ({', '.join('?' * len(kinds))})")
    if subject is not None:
        conditions.append("subject = ?")
        parameters.append(replace_surrogates(subject))
    rows = connection.execute(f"SELECT data FROM log WHERE {' AND '.join(conditions)} ORDER BY key", parameters)
    try:
        return [loads(data) for (data,) in rows]
    except ValueError:
        raise Damage("an entry of the log is not JSON") from None


def time_of(connection: sqlite3.Connection, key: int) -> float:
    """Return when the last entry up to this key was written, or 0 if there is none."""
    row = connection.execute("SELECT data FROM log WHERE key <= ? ORDER BY key DESC LIMIT 1", (key,)).fetchone()
    return float(loads(row[0])["time"]) if row else 0.0


def problems(connection: sqlite3.Connection) -> Iterator[str]:
    """Yield a message for each entry that does not match its hash."""
    head = b""
    for key, data, name in connection.execute("SELECT key, data, hash FROM log ORDER BY key"):
        if not isinstance(data, bytes) or digest(head + data) != name:
            yield f"entry {key} of the log does not match its hash"
        head = name
