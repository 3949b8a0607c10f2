"""The growing conversation: each turn re-sends the whole history, then a tool returns 1 KB of varied text.

Bare and recorded runs alternate, so that both meet the same machine. The bare ones run in a process that never
imports Blackbox. Inside a run the SDK prepares each message only once, which hides what recording costs, so both are
also measured with the messages passed through `extra_body`, where neither side prepares them.

Usage: python benchmarks/growing_conversation.py [--rounds N]
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import string
import subprocess
import sys
import time

import openai

from harness import Report, model_server, new_store

TOOLS = [{"type": "function", "function": {"name": "read_page", "parameters": {"type": "object"}}}]


def pages(count: int) -> list[str]:
    """Random words, which compress far worse than prose."""
    rng = random.Random(0)

    def word() -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 10)))

    return [" ".join(word() for _ in range(200))[:1024] for _ in range(count)]


def converse(client: openai.OpenAI, read_page, turns: int, unprepared: bool = False) -> int:
    messages = [{"role": "user", "content": "Read every page."}]
    for _ in range(turns):
        given = {"messages": [], "extra_body": {"messages": messages}} if unprepared else {"messages": messages}
        reply = client.chat.completions.create(model="gpt-4o-mini", tools=TOOLS, **given).choices[0].message
        (call,) = reply.tool_calls
        result = read_page(**json.loads(call.function.arguments))
        messages.append(reply.model_dump(exclude_none=True))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    return len(messages)


def measure(url: str, turns: int, recorded: bool, unprepared: bool = False) -> dict[str, float]:
    text, client = pages(turns), openai.OpenAI(base_url=url, api_key="none")

    def read_page(page: int) -> dict:
        return {"page": page, "text": text[page]}

    converse(client, read_page, 3)
    if not recorded:
        start = time.perf_counter()
        converse(client, read_page, turns, unprepared)
        return {"seconds": time.perf_counter() - start}

    import blackbox

    client, read_page = blackbox.wrap(client), blackbox.tool(read_page)
    with new_store():
        blackbox.run(lambda: converse(client, read_page, 3))
    with new_store() as store:
        start = time.perf_counter()
        trace = blackbox.run(lambda: converse(client, read_page, turns, unprepared))
        seconds = time.perf_counter() - start
        size = sum(path.stat().st_size for path in store.iterdir())
        if (len(blackbox.load(trace.id).steps), trace.incomplete) != (2 * turns, False):
            raise SystemExit("The recording is not whole.")
        start = time.perf_counter()
        if turns <= 200:
            blackbox.replay(trace.id)
        return {"seconds": seconds, "bytes": size, "replay": time.perf_counter() - start}


def in_new_process(url: str, turns: int, recorded: bool, unprepared: bool = False) -> dict[str, float]:
    return json.loads(
        subprocess.check_output([sys.executable, __file__, "--one", json.dumps([url, turns, recorded, unprepared])])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(*json.loads(options.one))))
        return
    report = Report()
    with model_server() as url:
        rounds = [(in_new_process(url, 200, False), in_new_process(url, 200, True)) for _ in range(options.rounds)]
        ratios = sorted(ours["seconds"] / bare["seconds"] for bare, ours in rounds)
        ratio, size = statistics.median(ratios), max(ours["bytes"] for _, ours in rounds)
        bare = statistics.median(bare["seconds"] for bare, _ in rounds)
        report.figure(f"bare run, 200 turns (openai {openai.__version__})", f"{bare:.2f} s")
        report.figure("recording / bare, median", f"{ratio:.3f}x", "1.10x", ratio <= 1.10)
        report.figure(f"  range over {options.rounds} rounds", f"{ratios[0]:.2f} to {ratios[-1]:.2f}")
        report.figure(
            "replay / bare, median", f"{statistics.median(o['replay'] / b['seconds'] for b, o in rounds):.3f}x"
        )
        pairs = [[in_new_process(url, 200, ours, True)["seconds"] for ours in (False, True)] for _ in rounds]
        report.figure("through extra_body: recording / bare", f"{statistics.median(b / a for a, b in pairs):.3f}x")
        report.figure("  added per turn", f"{statistics.median(b - a for a, b in pairs) * 1000 / 200:.2f} ms")
        report.figure("store, 200 turns", f"{size / 1000:.0f} KB", "500 KB", size <= 500_000)
        growth = in_new_process(url, 1000, True)["bytes"] / size
        report.figure("store, 1,000 turns / 200 turns", f"{growth:.2f}x", "5.5x", growth <= 5.5)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
