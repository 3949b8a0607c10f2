"""How quickly a large JSON Lines export imports, in how much memory, and whether the time grows with the size.

Each trace is a support conversation in the GenAI conventions, with its own ids and words, in OTLP/JSON.
Usage: python benchmarks/imports.py [--megabytes N]
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Report, new_store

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


def measure(megabytes: int, size: int) -> tuple[float, float, int]:
    """The seconds and the peak megabytes of the whole command, and the traces."""
    with tempfile.TemporaryDirectory() as folder, new_store():
        traces, start = write(path := Path(folder, "spans.jsonl"), megabytes, size), time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "blackbox_cli", "import", path], stdout=subprocess.PIPE
        ) as process:
            told, (_, status, usage) = process.stdout.read().decode(), os.wait4(process.pid, 0)
        if status or f"Imported {traces:,} new runs" not in told:
            raise SystemExit(f"The import went wrong: {told}")
        return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), traces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    total, report = parser.parse_args().megabytes, Report()
    (tenth, _, _), (seconds, memory, traces) = measure(total // 10, 1000), measure(total, 1000)
    report.figure(f"MB/s, {total} MB in {traces:,} traces", f"{total / seconds:.1f}", "10", total / seconds >= 10)
    report.figure("peak memory, MB", f"{memory:.0f}", "500", memory < 500)
    report.figure("time / time at a tenth of the size", f"{seconds / tenth:.1f}", "11", seconds / tenth <= 11)
    seconds, memory, traces = measure(total, 100)
    report.figure(f"with messages a tenth as long, {traces:,} traces", f"{total / seconds:.1f} MB/s, {memory:.0f} MB")
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
