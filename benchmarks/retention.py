"""What `fsck --salvage` saves with each page damaged in turn, and what `gc` frees and how long it holds the lock.

Usage: python benchmarks/retention.py [--runs N] [--every-page N]
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

import blackbox
from blackbox.store import Store, salvage_store, verify_store
from blackbox.store.blobs import BlobWriter, linked_keys
from blackbox.store.events import content_keys
from blackbox.store.writer import write_whole
from blackbox.trace.content import Blob
from blackbox.trace.events import StepEnded, Verdict
from harness import Report, new_store, size_of

DAMAGED_STORE_RUNS = 40
FAILING_SHARE = 0.05
look_up = blackbox.tool(lambda size: os.urandom(size).hex(), name="look_up")


def agent(user: int) -> int:
    blackbox.label(user=f"user {user}")
    return sum(len(look_up(size)) for size in (40, 400, 100 * (user % 40)))


def rows_by_page(connection: sqlite3.Connection, table: str, column: str, order: str) -> dict[int, list[int]]:
    """Return, by page, this column of the rows that lie on it, going by SQLite's own account of its pages."""
    pages_of_cell: dict[tuple[float, ...], list[int]] = defaultdict(list)
    query = "SELECT path, pageno, pagetype, ncell FROM dbstat WHERE name = ? ORDER BY path"
    inner_paths = set()
    for path, page, kind, cells in connection.execute(query, (table,)):
        place = tuple(int(part, 16) for part in path.partition("+")[0].split("/") if part)
        if kind == "overflow":
            pages_of_cell[(*place, math.inf) if place[:-1] in inner_paths else place].append(page)
        elif kind == "leaf":
            for cell in range(cells):
                pages_of_cell[(*place, cell)].append(page)
        elif table == "events":  # its inner pages hold rows too, each after the child page of the same number
            inner_paths.add(place)
            for cell in range(cells):
                pages_of_cell[(*place, cell, math.inf)].append(page)
    found = defaultdict(list)
    rows = connection.execute(f"SELECT {column} FROM {table} ORDER BY {order}")
    for (value,), cell in zip(rows, sorted(pages_of_cell), strict=True):
        for page in pages_of_cell[cell]:
            found[page].append(value)
    return found


def touched_by_page(connection: sqlite3.Connection) -> dict[int, set[str]]:
    """Return, by page, the runs that have their row, an event, an annotation or some content on it."""
    ids = dict(connection.execute("SELECT key, id FROM runs"))
    users = defaultdict(set)
    for key, run in ids.items():
        pending = list(content_keys(connection, key))
        while pending:
            if (blob := pending.pop()) and run not in users[blob]:
                users[blob].add(run)
                base, data = connection.execute("SELECT base, data FROM blobs WHERE key = ?", (blob,)).fetchone()
                pending += linked_keys(data) if base == 0 else [base]
    touched = defaultdict(set)
    for table in (("runs", "key", "key"), ("events", "run", "run, position"), ("annotations", "run", "key")):
        for page, keys in rows_by_page(connection, *table).items():
            touched[page].update(ids[key] for key in keys)
    for page, keys in rows_by_page(connection, "blobs", "key", "key").items():
        touched[page].update(*(users[key] for key in keys))
    return touched


def contents(store: Store) -> dict[str, object]:
    with store.open() as connection:
        traces = [store.read(connection, key) for (key,) in connection.execute("SELECT key FROM runs").fetchall()]
    return {trace.id: trace.to_json() for trace in traces}


def salvage(report: Report, every_page: int) -> None:
    with new_store() as folder:
        for user in range(DAMAGED_STORE_RUNS):
            blackbox.run(agent, user)
        whole = contents(Store())
        with Store().connection() as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            (page_size,) = connection.execute("PRAGMA page_size").fetchone()
            touched = touched_by_page(connection)
        data = (folder / "store.db").read_bytes()
        pages = range(1, len(data) // page_size + 1, every_page)
        saved = untouched = untouched_saved = wrong = unlisted = 0
        for page in pages:
            copy = Store(folder / "copy")
            copy.folder.mkdir()
            noise = random.Random(page).randbytes(page_size)
            (copy.folder / "store.db").write_bytes(data[: (page - 1) * page_size] + noise + data[page * page_size :])
            salvaged = salvage_store(copy)
            found = contents(copy)
            saved += len(found)
            untouched += len(whole.keys() - touched[page])
            untouched_saved += len(found.keys() - touched[page])
            wrong += len(verify_store(copy).problems) + sum(tree != whole[run] for run, tree in found.items())
            unlisted += len(whole.keys() - found.keys() - set(salvaged.lost if salvaged else ()))
            shutil.rmtree(copy.folder)
    report.figure(f"runs saved, each of {len(pages)} pages damaged in turn", f"{saved / len(pages) / len(whole):.1%}")
    is_all = untouched_saved == untouched
    report.figure("  of those that the page does not touch", f"{untouched_saved / untouched:.1%}", "100%", is_all)
    report.figure("  saved wrong, or lost and not listed", str(wrong + unlisted), "0", not wrong + unlisted)


def add_runs(count: int) -> None:
    """Store this many runs with results of their own, of which the older half is a year old."""
    trace = blackbox.run(agent, 1, check=lambda _: True)
    chance = random.Random(0)
    with Store().open(write=True) as connection:
        for number in range(count):
            started_at = time.time() - (365 * 86400 if number < count // 2 else 0)
            events = [trace.head.replace(id=chance.randbytes(6).hex(), started_at=started_at)]
            for event in trace.events[1:]:
                if isinstance(event, StepEnded):
                    event = event.replace(refs={"output": Blob.of({"result": chance.randbytes(300).hex()})})
                elif isinstance(event, Verdict):
                    event = event.replace(passed=chance.random() > FAILING_SHARE)
                events.append(event)
            write_whole(connection, BlobWriter(connection), blackbox.Trace.of(events))


def watch(path: Path, process: subprocess.Popen) -> tuple[list[float], int]:
    """Try for the write lock until the process ends. Return how long it was held each time, and the peak memory."""
    waits, peak_bytes = [], 0
    watched = psutil.Process(process.pid)
    with contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as connection:
        held_since = None
        while process.poll() is None:
            try:
                connection.execute("BEGIN IMMEDIATE")
                connection.execute("COMMIT")
                if held_since:
                    waits.append(time.perf_counter() - held_since)
                held_since = None
            except sqlite3.OperationalError:
                held_since = held_since or time.perf_counter()
            peak_bytes = max(peak_bytes, watched.memory_info().rss)
            time.sleep(0.0003)
    return waits, peak_bytes


def collect(report: Report, count: int) -> None:
    with new_store() as folder:
        add_runs(count)
        before, started = size_of(folder), time.perf_counter()
        command = [sys.executable, "-m", "blackbox_cli", "gc", "--max-age", "30d", "--json"]
        with (folder / "report.json").open("w+") as output, subprocess.Popen(command, stdout=output) as process:
            waits, peak_bytes = watch(folder / "store.db", process)
            output.seek(0)
            collected = json.load(output)
        seconds = time.perf_counter() - started
    removed, freed = len(collected["removed"]) / count, 1 - collected["bytes_after"] / before
    report.figure(f"gc of {count:,} runs, {before / 1e6:.0f} MB: runs removed", f"{removed:.0%}")
    report.figure("  bytes freed", f"{freed:.0%}", "0.8 of that", freed > 0.8 * removed)
    report.figure("  the lock is held for, median", f"{statistics.median(waits) * 1000:.1f} ms")
    report.figure("  and at the longest", f"{max(waits) * 1000:.1f} ms")
    report.figure("  it takes", f"{seconds:.1f} s")
    report.figure("  its peak memory", f"{peak_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50_000, help="how many runs the store for `gc` has")
    parser.add_argument("--every-page", type=int, default=1, help="damage only every Nth page")
    options = parser.parse_args()
    report = Report()
    salvage(report, options.every_page)
    collect(report, options.runs)
    sys.exit(report.missed)
