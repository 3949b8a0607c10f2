"""How quickly a large JSON Lines export imports, in how much memory, and whether the time grows with the size.

Each trace is a support conversation in the GenAI conventions, with its own ids and words, in OTLP/JSON.
With `--against`, the same files are also imported by that git revision, and the speeds are compared.
Usage: python benchmarks/imports.py [--megabytes N] [--against REV]
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from harness import Report, new_store

ROOT = Path(__file__).parent.parent
luck = random.Random(1)
WORDS = ["".join(luck.choices("etaoinshrdlucmfw", k=luck.randint(2, 9))) for _ in range(5000)]


def prose(size: int) -> str:
    return " ".join(luck.choices(WORDS, k=size // 6))


def spans(system: str, tools: str, calls: int, size: int) -> list[dict]:
    trace, root, clock = luck.randbytes(16).hex(), luck.randbytes(8).hex(), luck.randrange(17 * 10**17, 18 * 10**17)
    found = []

    def span(name: str, attributes: dict, own: str = "") -> None:
        nonlocal clock
        values = [
            {"key": f"gen_ai.{key}", "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
            for key, value in attributes.items()
        ]
        ids = {"traceId": trace, "spanId": own or luck.randbytes(8).hex(), "parentSpanId": "" if own else root}
        times = {"startTimeUnixNano": str(clock), "endTimeUnixNano": str(clock := clock + 10**8)}
        found.append(ids | times | {"name": name, "kind": 3, "attributes": values, "status": {}})

    def text(role: str, words: str) -> dict:
        return {"role": role, "parts": [{"type": "text", "content": words}]}

    history = [text("system", system), text("user", prose(size // 5))]
    for turn in range(calls):
        call = {"type": "tool_call", "id": f"call_{luck.randbytes(8).hex()}", "name": f"get_record_{turn}"}
        call["arguments"] = {"query": prose(20)}
        reply = text("assistant", prose(size // 3)) if turn == calls - 1 else {"role": "assistant", "parts": [call]}
        said = {
            "input.messages": json.dumps(history),
            "output.messages": json.dumps([reply]),
            "tool.definitions": tools,
        }
        usage = {"usage.input_tokens": len(said["input.messages"]) // 4, "usage.output_tokens": 30}
        span("chat gpt-4o-mini", {"operation.name": "chat", "request.model": "gpt-4o-mini"} | said | usage)
        if turn < calls - 1:
            result = json.dumps({"id": luck.randrange(10**6), "text": prose(size)})
            made = {"tool.name": call["name"], "tool.call.id": call["id"], "tool.call.result": result}
            span(
                "execute_tool",
                {"operation.name": "execute_tool", "tool.call.arguments": json.dumps(call["arguments"])} | made,
            )
            history += [
                reply,
                {"role": "tool", "parts": [{"type": "tool_call_response", "id": call["id"], "response": result}]},
            ]
    span("invoke_agent support", {"operation.name": "invoke_agent", "agent.name": "support"}, root)
    return found


def write(path: Path, megabytes: int, size: int) -> int:
    """`size` is that of a tool's result; the prompt and the other messages are in proportion."""
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    tools = [
        {"type": "function", "name": f"get_record_{n}", "description": prose(size // 8), "parameters": schema}
        for n in range(5)
    ]
    system, traces = prose(2 * size), 0
    with path.open("w") as file:
        while file.tell() < megabytes * 10**6:
            listed = spans(system, json.dumps(tools), luck.randint(2, 6), size)
            print(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": listed}]}]}), file=file)
            traces += 1
    return traces


class Cost(NamedTuple):
    seconds: float
    # Of all its processes together.
    cpu_seconds: float
    megabytes: float


def memory_of(process: psutil.Process) -> float:
    """Return the megabytes of a process and its workers. What they share counts once where the system can tell."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for one in (process, *process.children()):
            total += one.memory_full_info().pss if psutil.LINUX else one.memory_info().rss
    return total / 1e6


def measure(source: Path, path: Path, traces: int) -> Cost:
    """Run the whole command, from the source in this folder, into a new store."""
    folders = os.pathsep.join(str(source / name) for name in (".", "cli", "importers"))
    command = [sys.executable, "-m", "blackbox_cli", "import", path]
    with new_store(), tempfile.TemporaryFile("w+") as told:
        start, memory = os.times(), 0.0
        process = psutil.Popen(command, stdout=told, cwd=path.parent, env=os.environ | {"PYTHONPATH": folders})
        for look in itertools.count():
            if process.poll() is not None:
                break
            if look % 25 == 0:
                memory = max(memory, memory_of(process))
            time.sleep(0.01)
        end = os.times()
        told.seek(0)
        if process.returncode or f"Imported {traces:,} new runs" not in told.read():
            raise SystemExit(f"The import by {source} went wrong.")
    return Cost(end.elapsed - start.elapsed, sum(end[2:4]) - sum(start[2:4]), memory)


def check_out(revision: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "blackbox", "cli", "importers"], cwd=folder, check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--against", metavar="REV", help="a git revision to compare with")
    given, report = parser.parse_args(), Report()
    with tempfile.TemporaryDirectory() as folder:
        path, total = Path(folder, "spans.jsonl"), given.megabytes
        other = given.against and check_out(given.against, Path(folder, "source"))
        tenth = measure(ROOT, path, write(path, total // 10, 1000))
        for name, size in (("long", 1000), ("short", 100)):
            traces = write(path, total, size)
            cost = measure(ROOT, path, traces)
            report.figure(f"{name} messages, {total} MB in {traces:,} traces", f"{total / cost.seconds:.1f} MB/s")
            report.figure("  peak memory of all processes", f"{cost.megabytes:.0f} MB", "500", cost.megabytes < 500)
            if name == "long":
                growth = cost.seconds / tenth.seconds
                report.figure("  time / time at a tenth of the size", f"{growth:.1f}", "11", growth <= 11)
            if other:
                theirs = measure(other, path, traces)
                ratio = theirs.seconds / cost.seconds
                report.figure(f"  {given.against}", f"{total / theirs.seconds:.1f} MB/s")
                report.figure(f"  speed / that of {given.against}", f"{ratio:.2f}x", "2x", ratio >= 2)
                report.figure(f"  CPU time / that of {given.against}", f"{cost.cpu_seconds / theirs.cpu_seconds:.2f}x")
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
