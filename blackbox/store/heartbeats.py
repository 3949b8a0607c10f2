"""The heartbeats of supervised runs, and orders to cancel them. A row lasts only as long as something is to be done."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass
from typing import Any

from blackbox.trace.content import dumps, loads


@dataclass
class Pulse:
    run: str
    # New each time that the run is started or resumed, so an order for one start never reaches the next.
    instance: str
    beat: float
    # When it counts as stalled, unless it has moved.
    deadline: float
    # Its budgets, what it is doing, and which process or container it is.
    facts: dict[str, Any]
    # Why it is to end.
    cancel: str | None = None
    restarted: float | None = None


def begin(connection: sqlite3.Connection, pulse: Pulse) -> None:
    row = (pulse.run, pulse.instance, pulse.beat, pulse.deadline, dumps(pulse.facts))
    connection.execute("INSERT OR REPLACE INTO pulses VALUES (?, ?, ?, ?, ?, NULL, NULL)", row)


def beat(connection: sqlite3.Connection, pulse: Pulse) -> None:
    row = (pulse.beat, pulse.deadline, dumps(pulse.facts), pulse.run, pulse.instance)
    connection.execute("UPDATE pulses SET beat = ?, deadline = ?, facts = ? WHERE run = ? AND instance = ?", row)


def reason_to_cancel(connection: sqlite3.Connection, pulse: Pulse) -> str | None:
    query = "SELECT cancel FROM pulses WHERE run = ? AND instance = ?"
    row = connection.execute(query, (pulse.run, pulse.instance)).fetchone()
    return row[0] if row else None


def read(connection: sqlite3.Connection, run: str | None = None) -> list[Pulse]:
    """Return the heartbeat of one run, or those of all."""
    rows = connection.execute("SELECT * FROM pulses WHERE ?1 IS NULL OR run = ?1", (run,))
    return [
        Pulse(run_id, instance, last_beat, deadline, loads(facts), reason, restarted)
        for run_id, instance, last_beat, deadline, facts, reason, restarted in rows
    ]


def cancel(connection: sqlite3.Connection, pulse: Pulse, why: str) -> bool:
    """Order the run to end. Return True to only the first of all who ask."""
    order = "UPDATE pulses SET cancel = ? WHERE run = ? AND instance = ? AND cancel IS NULL"
    return bool(connection.execute(order, (why, pulse.run, pulse.instance)).rowcount)


def restarting(connection: sqlite3.Connection, pulse: Pulse, now: float) -> bool:
    """Note that the run is being restarted. Return True to only the first of all who saw this heartbeat."""
    order = "UPDATE pulses SET restarted = ? WHERE run = ? AND instance = ? AND restarted IS ?"
    return bool(connection.execute(order, (now, pulse.run, pulse.instance, pulse.restarted)).rowcount)


def drop(connection: sqlite3.Connection, pulse: Pulse) -> None:
    connection.execute("DELETE FROM pulses WHERE run = ? AND instance = ?", (pulse.run, pulse.instance))
