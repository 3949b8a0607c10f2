"""What a step costs in a workspace of 10,000 files when it changes one of them, beside `git status`.

Usage: python benchmarks/workspace.py [--files N]
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import blackbox
from harness import Report, new_store

STEPS = 20
clock = time.perf_counter_ns


def timed(work) -> float:
    times = []
    for number in range(STEPS):
        start = clock()
        work(number)
        times.append((clock() - start) / 1e9)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    files, report = parser.parse_args().files, Report()
    with tempfile.TemporaryDirectory() as folder, new_store():
        root = Path(folder)
        for number in range(files):
            path = root / f"package{number // 500}" / f"part{number // 25}" / f"module{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"def number():\n    return {number}\n" * 20)
        (root / ".gitignore").write_text("*.log\nbuild/\n")
        git = [
            "git",
            "-C",
            folder,
            "-c",
            "user.name=benchmark",
            "-c",
            "user.email=benchmark@localhost",
            "-c",
            "gc.auto=0",
        ]
        for line in ("init -q", "add .", "commit -qm files"):
            subprocess.run([*git, *line.split()], check=True)
        time.sleep(1.1)  # or git would read files again that are as new as its index
        edit = blackbox.tool(lambda number: path.write_text(str(number)), name="edit")
        status = timed(lambda number: (edit(number), subprocess.run([*git, "status", "-s"], capture_output=True)))
        start = time.perf_counter()
        trace = blackbox.run(timed, edit, workspace=root)
        whole, step = time.perf_counter() - start, trace.output
        assert all(len(one.files) == 1 for one in trace.steps)
        with mock.patch("sys.platform", "darwin"):
            scanning = blackbox.run(timed, edit, workspace=root).output
    report.figure(f"a step / git status ({status * 1000:.0f} ms)", f"{step / status:.2f}", "2", step <= 2 * status)
    report.figure("the same without inotify", f"{scanning / status:.1f}")
    report.figure("the first snapshot / git status", f"{whole / status:.0f}")
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
