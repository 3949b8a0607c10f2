"""What confinement adds to a trial, on each backend of this machine, in a small project and in a large one.

Usage: python benchmarks/confinement.py [--files N] [--rounds N]
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import openai

import blackbox
from blackbox.sandbox import strongest_backend
from blackbox.trace.errors import UsageError
from harness import Report, model_server, new_store

REPAIR = blackbox.Change("output", {"result": "repaired"})
TARGET = 0.025
# Two medians of this many trials differ by about this much by chance.
NOISE = 0.005


def backends() -> list[str]:
    found = []
    for name in ("namespaces", "landlock", "macos", "audit"):
        os.environ["BLACKBOX_CONFINEMENT"] = name
        with contextlib.suppress(UsageError):
            if strongest_backend(".")[0] == name:
                found.append(name)
    return found


def fill(project: Path, files: int) -> None:
    for number in range(files):
        path = project / f"part{number // 100}" / f"page{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text("A line of text.\n" * 600)


def seconds_a_trial(agent, **options) -> float:
    """Time a whole proof, so that starting the host and ending each trial count too."""
    trace = blackbox.run(agent, expected="never")
    start = time.perf_counter()
    proof = blackbox.prove(trace, 1, REPAIR, jobs=1, **options)
    return (time.perf_counter() - start) / (proof.repaired.trials + proof.control.trials)


def measure(agent, files: int, rounds: int) -> dict[str, float]:
    """Return the median time of a trial by backend, which take turns with an unconfined one."""
    with tempfile.TemporaryDirectory() as project, contextlib.chdir(project), new_store():
        fill(Path(project), files)
        times: dict[str, list[float]] = {name: [] for name in ("unconfined", *backends())}
        for _ in range(rounds):
            times["unconfined"].append(seconds_a_trial(agent, sandbox=False))
            for name in list(times)[1:]:
                os.environ["BLACKBOX_CONFINEMENT"] = name
                times[name].append(seconds_a_trial(agent))
    return {name: statistics.median(found) for name, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    options, report = parser.parse_args(), Report()
    with model_server() as url:
        client, get = blackbox.wrap(openai.OpenAI(base_url=url, api_key="none")), blackbox.tool(lambda: "", name="get")

        def agent() -> str:
            text = get()
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
            Path("notes.txt").write_text(text)
            return text

        small, large = (measure(agent, files, options.rounds) for files in (10, options.files))
    report.figure("an unconfined trial", f"{small['unconfined'] * 1000:.0f} ms")
    for name in list(small)[1:]:
        added, in_large = (times[name] - times["unconfined"] for times in (small, large))
        report.figure(f"{name} adds", f"{added * 1000:.0f} ms", "25 ms", added <= TARGET)
        shown = f"{in_large * 1000:.0f} ms"
        report.figure(f"  in a project of {options.files:,} files", shown, "no more", in_large <= added + NOISE)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
