"""An async service whose request is a model call, a tool call and a model call: what recording costs it.

Each figure comes from a process of its own. Usage: python benchmarks/service.py [--rounds N]
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median, quantiles

import openai
import psutil

from harness import Report, model_server, new_store

TOOLS = [{"type": "function", "function": {"name": "read_page", "parameters": {"type": "object"}}}]
AT_ONCE = 50
PER_SECOND = 50
PACED_SECONDS = 8
TICK_SECONDS = 0.002
GC = "import subprocess, sys\nwhile True: subprocess.run([sys.executable, '-m', 'blackbox_cli', 'gc'], check=True)"
LOCK = (
    "import os, sqlite3, time; db = sqlite3.connect(os.environ['BLACKBOX_DIR'] + '/store.db', timeout=30); "
    "db.execute('BEGIN IMMEDIATE'); time.sleep(600)"
)


def make_service(is_recorded: bool) -> Callable:
    client = openai.AsyncOpenAI(api_key="none")

    async def read_page(page: int) -> dict:
        return {"page": page, "text": os.urandom(100).hex()}

    async def ask(messages: list):
        return (await client.chat.completions.create(model="gpt-4o-mini", tools=TOOLS, messages=messages)).choices[0]

    async def answer(question: str) -> str:
        messages = [{"role": "user", "content": question}]
        reply = (await ask(messages)).message
        (call,) = reply.tool_calls
        result = await read_page(**json.loads(call.function.arguments))
        messages.append(reply.model_dump(exclude_none=True))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
        return (await ask(messages)).message.tool_calls[0].id

    if not is_recorded:
        return answer
    import blackbox

    client, read_page = blackbox.wrap(client), blackbox.tool(read_page)
    return blackbox.agent(answer)


async def saturate(answer: Callable, count: int) -> None:
    numbers = iter(range(count))

    async def customer() -> None:
        for _ in numbers:
            await answer(f"Question {os.urandom(8).hex()}")

    await asyncio.gather(*(customer() for _ in range(AT_ONCE)))


async def cpu(answer: Callable) -> float:
    """Return the seconds of CPU for a run, those of every thread included."""
    start = time.process_time()
    await saturate(answer, 1000)
    return (time.process_time() - start) / 1000


async def lag(answer: Callable) -> float:
    """Return the 99th percentile of how late a timer fires, while requests arrive at a steady pace."""
    lags: list[float] = []

    async def tick() -> None:
        while True:
            due = time.perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            lags.append(time.perf_counter() - due)

    ticking = asyncio.create_task(tick())
    async with asyncio.TaskGroup() as requests:
        for _ in range(PER_SECOND * PACED_SECONDS):
            requests.create_task(answer(f"Question {os.urandom(8).hex()}"))
            await asyncio.sleep(1 / PER_SECOND)
    ticking.cancel()
    return quantiles(lags, n=100)[-1]


async def growth(answer: Callable) -> list[dict[str, int]]:
    """Return what the process holds after 1,000 runs and after 10,000."""
    process, found = psutil.Process(), []
    for count in (1000, 9000):
        await saturate(answer, count)
        await asyncio.sleep(0.5)
        found.append(
            {"memory": process.memory_info().rss, "threads": process.num_threads(), "descriptors": process.num_fds()}
        )
    return found


async def serve(measure: str, kind: str) -> None:
    answer = make_service(kind == "recorded")
    await saturate(answer, 100)
    print(json.dumps(await {"cpu": cpu, "lag": lag, "growth": growth}[measure](answer)))


def measured(measure: str, kind: str):
    command = [sys.executable, Path(__file__).resolve(), "--serve", measure, kind]
    return json.loads(subprocess.check_output(command, cwd=os.environ["BLACKBOX_DIR"]))


@contextlib.contextmanager
def beside(code: str) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.DEVNULL) as process:
        try:
            yield
            if process.poll() is not None:
                raise SystemExit("The program beside the service has failed.")
        finally:
            for one in (*psutil.Process(process.pid).children(), process):
                one.kill()


def compare(report: Report, name: str, measure: str, most: float, rounds: int, code: str | None = None) -> None:
    pairs = []
    for _ in range(rounds):
        bare = measured(measure, "bare")
        with beside(code) if code else contextlib.nullcontext():
            pairs.append((bare, measured(measure, "recorded")))
    ratio = median(recorded / bare for bare, recorded in pairs)
    report.figure(f"{name} / bare", f"{ratio:.2f}x", f"{most}x", ratio <= most)
    report.figure("  bare, recorded", ", ".join(f"{median(side) * 1000:.1f} ms" for side in zip(*pairs, strict=True)))


def give_gc_work() -> None:
    """Remove every other run, and leave its content behind."""
    from blackbox.store import Store

    with Store().open(write=True) as connection:
        connection.execute("DELETE FROM events WHERE run % 2")
        connection.execute("DELETE FROM runs WHERE key % 2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return asyncio.run(serve(*given.serve))
    report = Report()
    with model_server() as url, new_store():
        os.environ["OPENAI_BASE_URL"] = url
        compare(report, f"{AT_ONCE} runs at once: CPU for a run", "cpu", 1.5, given.rounds)
        small, large = measured("growth", "recorded")
        for name in small:
            ratio = large[name] / small[name]
            report.figure(f"{name} at 10,000 runs / at 1,000", f"{ratio:.2f}x", "flat", ratio <= 1.1)
        compare(report, f"{PER_SECOND} runs a second: p99 lag", "lag", 1.5, given.rounds)
        give_gc_work()
        compare(report, "  with gc running", "lag", 3, given.rounds, GC)
        compare(report, "  with the store locked", "lag", 3, given.rounds, LOCK)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
