"""The fault suite: kill -9, many writers, a full disk, damaged pages, a huge result and a very long run.

Usage: python benchmarks/faults.py [--kills N]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from typing import NamedTuple

import blackbox
import kills
from blackbox.sandbox import bubblewrap
from blackbox.store import Store, verify_store
from blackbox_cli.main import cli
from harness import Report, new_store, size_of

WRITER = """
import os, blackbox
get = blackbox.tool(lambda n: f"shared {n % 7}" * 20 + os.urandom(n % 2 * 99).hex(), name="get")
for _ in range(10):
    blackbox.run(lambda: [get(n) for n in range(50)])
"""
FILLS = """
import json, os, blackbox
from blackbox.store import Store, verify_store
filler = os.path.join(os.environ["BLACKBOX_DIR"], "filler")
get = blackbox.tool(lambda n: os.urandom(20_000).hex(), name="get")
open(filler, "wb").write(bytes(1 << 20))
trace = blackbox.run(lambda: sum(len(get(n)) for n in range(200)))
os.remove(filler)
kept = blackbox.load(trace.id)
whole = all(step.output in (None, trace.step(step.number).output) for step in kept.steps)
sound = [trace.output == 200 * 40_000, kept.incomplete, whole]
print(json.dumps([*sound, len(kept.steps), len(verify_store(Store()).problems)]))
"""


def writers(report: Report) -> None:
    with new_store():
        processes = [subprocess.Popen([sys.executable, "-c", WRITER], stderr=subprocess.PIPE) for _ in range(16)]
        warned = sum(bool(process.communicate()[1] or process.returncode) for process in processes)
        steps = sum(run.tool_calls for run in Store().runs() if run.status == "done" and not run.incomplete)
        faults = warned + len(verify_store(Store()).problems)
    report.figure("16 writing processes: steps kept of 8,000", f"{steps:,}", "all", steps == 8000 and not faults)


def full_disk(report: Report) -> None:
    if why := bubblewrap.why_no_sandbox():
        report.figure(f"a full disk: not run, since {why}", "", "run", False)
        return
    with new_store() as folder:
        small = ["bwrap", "--dev-bind", "/", "/", "--size", str(3 << 20), "--tmpfs", folder]
        ran = subprocess.run([*small, sys.executable, "-c", FILLS], capture_output=True, text=True, check=True)
    *sound, steps, problems = json.loads(ran.stdout)
    met = all(sound) and not problems and ran.stderr.count("warning") == 1
    report.figure("a full disk: the agent ends, with one warning", f"{steps} steps kept", "sound", met)


class Ran(NamedTuple):
    stdout: str
    exit_code: int
    crashed: bool = False


def invoke(words: list[str]) -> Ran:
    """Not click's test runner, which keeps every output in memory."""
    with io.StringIO() as out, contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
        try:
            cli(words)
        except SystemExit as end:
            return Ran(out.getvalue(), end.code)
        except Exception:
            return Ran(out.getvalue(), 1, crashed=True)
    raise AssertionError("A command always exits.")


def damaged_pages(report: Report) -> None:
    """Each page in turn is overwritten. A command must then give the right answer or a clear error."""
    rng, counts = random.Random(0), Counter()
    get = blackbox.tool(lambda n: random.Random(n).randbytes(n * 40).hex(), name="get")
    with new_store() as folder:
        runs = [blackbox.run(lambda first=first: [get(first + n) for n in range(20)]).id for first in range(0, 120, 10)]
        commands = [["show", run, "--json"] for run in runs]
        right, whole = [invoke(words).stdout for words in commands], (folder / "store.db").read_bytes()
        size = int.from_bytes(whole[16:18])
        for start in range(0, len(whole), size):
            for path in folder.glob("store.db*"):
                path.unlink()
            at, length = rng.choice([(start, size), (start + rng.randrange(size - 16), 16)])
            (folder / "store.db").write_bytes(whole[:at] + rng.randbytes(length) + whole[at + length :])
            *shown, listed, checked = [invoke(words) for words in (*commands, ["runs"], ["fsck"])]
            counts["pages"] += 1
            counts["wrong answers"] += sum(not a.exit_code and a.stdout != b for a, b in zip(shown, right, strict=True))
            counts["tracebacks"] += sum(one.crashed for one in (*shown, listed, checked))
            counts["missed by fsck"] += any(one.exit_code for one in shown) and not checked.exit_code
            counts["opened"] += sum(not one.exit_code for one in shown)
    share = counts["opened"] / counts["pages"] / len(runs)
    report.figure(f"{counts['pages']} damaged pages: runs that still open", f"{share:.0%}")
    for name in ("wrong answers", "tracebacks", "missed by fsck"):
        report.figure(f"  {name}", str(counts[name]), "0", not counts[name])


def large(report: Report, name: str, agent, steps: int) -> None:
    with new_store() as folder:
        start = time.perf_counter()
        trace = blackbox.run(agent)
        middle = time.perf_counter()
        again = blackbox.replay(trace.id)
        times = f"{middle - start:.1f} s, {time.perf_counter() - middle:.1f} s, {size_of(folder) / 1e6:.1f} MB"
        met = (again.output, len(again.steps)) == (trace.output, steps) and not verify_store(Store()).problems
    report.figure(f"{name}: record, replay, store", times, "exact", met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    report = Report()
    kills.show(report, kills.measure(parser.parse_args().kills))
    writers(report)
    full_disk(report)
    damaged_pages(report)
    dump = blackbox.tool(lambda: os.urandom(25_000_000).hex(), name="get_dump")
    large(report, "a 50 MB result", lambda: hash(dump()), 1)
    get = blackbox.tool(lambda n: os.urandom(50).hex(), name="get")
    large(report, "10,000 steps", lambda: hash(tuple(map(get, range(10_000)))), 10_000)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
