"""What keeping a turn's memory costs, in time and in space, beside 100 and beside 100,000 other customers.

Each figure is set against a recorded turn that has the same history as an argument, in the same process.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable

import blackbox
from blackbox.store.scrubbing import new_content
from blackbox.trace.events import Remembered

TURNS = 40
# A run may keep this many times as much among many customers as among few.
MOST_GROWTH = 1.2


@blackbox.tool(effect="read")
def answer(history: list[str]) -> str:
    return f"That is message {len(history)}."


def without_memory(customers: int) -> Callable[[str], str]:
    return lambda customer: answer([customer] * TURNS)


def in_sqlite(customers: int) -> Callable[[str], str]:
    with contextlib.closing(sqlite3.connect(f"{customers}.db")) as db, db:
        db.executescript("CREATE TABLE said (customer, text); CREATE INDEX by_customer ON said (customer)")
        db.executemany("INSERT INTO said VALUES (?, 'Hello.')", ([f"c{n}"] for n in range(customers)))

    def turn(customer: str) -> str:
        with contextlib.closing(sqlite3.connect(f"{customers}.db")) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            reply = answer([text for (text,) in db.execute("SELECT text FROM said WHERE customer = ?", [customer])])
            db.execute("INSERT INTO said VALUES (?, ?)", (customer, reply))
        return reply

    return turn


def in_a_dict(customers: int) -> Callable[[str], str]:
    chats = {f"c{n}": ["Hello."] for n in range(customers)}

    def turn(customer: str) -> str:
        chats[customer].append(answer(chats[customer]))
        return chats[customer][-1]

    return turn


def kept_by(trace: blackbox.Trace) -> int:
    """Return the bytes of a run's memory, before compression."""
    seen: set[bytes] = set()
    return sum(len(blob.data) for event in trace.events_of(Remembered) for blob in new_content(event, seen))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["BLACKBOX_DIR"] = f"{folder}/.blackbox"
        turns = {(make, many): make(many) for make in (in_sqlite, in_a_dict) for many in (100, 100_000)}
        turns[without_memory, 0] = without_memory(0)
        seconds, kept = defaultdict(list), {}
        for _ in range(TURNS):  # by turns, so that the machine's moods fall on all alike
            for case, turn in turns.items():
                started = time.perf_counter()
                trace = blackbox.run(turn, "c7")
                seconds[case].append(time.perf_counter() - started)
                kept[case] = kept_by(trace)
    plain = statistics.median(seconds.pop((without_memory, 0)))
    print(f"A recorded turn without memory takes {plain * 1000:.1f} ms.")
    for (make, many), times in seconds.items():
        ratio = statistics.median(times) / plain
        print(f"{make.__name__:10} {many:>7,} customers  {ratio:.2f} times as long  {kept[make, many]:,} bytes")
    sys.exit(not all(0 < kept[make, 100_000] <= MOST_GROWTH * kept[make, 100] for make in (in_sqlite, in_a_dict)))


if __name__ == "__main__":
    main()
