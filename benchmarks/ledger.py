"""The ledger on real Kafka, against writing the same steps to a store directly. Needs Java and Maven."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openai

import blackbox
from blackbox.cluster import shipper
from blackbox.cluster.broker import Broker
from blackbox.store import Store, shipping
from conversation import TOOLS, pages
from harness import Report, model_server

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import services

RUNS, TURNS = 300, 5
LEDGER = """
import json, resource, sys, time
from blackbox.cluster.broker import Broker
from blackbox.cluster.ledger import Ledger
from blackbox.store import Store, shipping

ledger = Ledger(Store(sys.argv[1]), Broker(*sys.argv[2:]), [], group=None, from_start=False)
start = time.perf_counter()
ledger.run(until_idle=True, patience=30)
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(json.dumps([ledger.counts["steps"], time.perf_counter() - start, int(peak[0]) / 1024]))
"""


def record(url: str, runs: int) -> None:
    client = blackbox.wrap(openai.OpenAI(base_url=url, api_key="none"))
    text = iter(pages(runs * TURNS + RUNS * TURNS)[RUNS * TURNS * (runs > RUNS) :])
    read_page = blackbox.tool(lambda page: next(text), name="read_page")

    def agent(question: str) -> None:
        messages = [{"role": "user", "content": question}]
        for page in range(TURNS):
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
            messages.append(said := reply.choices[0].message.model_dump(exclude_none=True))
            messages.append({"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": read_page(page)})

    for _ in range(runs):
        blackbox.run(agent, f"Read book {os.urandom(4).hex()}.")


def through(source: Store, address: str, topic: str) -> tuple[float, float, float, float]:
    """Steps a second for the shipper and the ledger, the ledger's peak memory, and bytes a step."""
    shipping.send_again(source)
    sender = shipper.Shipper(source, Broker(address, topic), 30)
    start = time.perf_counter()
    sender.drain()
    sending = time.perf_counter() - start
    command = [sys.executable, "-c", LEDGER, source.folder.parent / topic, address, topic]
    steps, seconds, memory = json.loads(subprocess.check_output(command))
    if steps != 2 * TURNS * len(source.runs()):
        raise SystemExit("The ledger lacks steps.")
    return steps / sending, steps / seconds, memory, sender.sent["bytes"] / steps


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as folder, model_server() as url, services.kafka(Path(folder)) as kafka:
        os.chdir(folder)
        os.environ["BLACKBOX_DIR"] = f"{folder}/source"
        record(url, RUNS)
        source = Store()
        through(source, kafka.address, "warm")
        *_, small, _ = through(source, kafka.address, "small")
        record(url, 9 * RUNS)
        traces, direct, start = [source.load(run.id) for run in source.runs()], Store(f"{folder}/direct"), time.time()
        for at in range(0, len(traces), 100):
            direct.add(traces[at : at + 100])
        steps = 2 * TURNS * len(traces)
        rate = steps / (time.time() - start)
        sending, taking, large, size = through(source, kafka.address, "large")
        shipper._MESSAGE_BYTES = 0
        _, singly, _, single_size = through(source, kafka.address, "singly")
        stored = sum(path.stat().st_size for path in Path(folder, "large").iterdir()) / steps
        os.chdir("/")
    report.figure("writing directly, 100 runs a transaction", f"{rate:,.0f} steps/s")
    report.figure("the shipper", f"{sending:,.0f} steps/s")
    shown = f"{taking / rate:.2f}x, {taking:,.0f}/s"
    report.figure("the ledger / writing directly", shown, "at least 0.5x", taking >= rate / 2)
    report.figure("  at worst, with a message for each event", f"{singly / rate:.2f}x, {singly:,.0f}/s")
    shown = f"{large / small:.2f}x, {large:.0f} MB"
    report.figure(f"its memory at {10 * RUNS:,} runs / at {RUNS}", shown, "at most 1.25x", large <= 1.25 * small)
    report.figure("bytes a step: sent, sent singly, stored", f"{size:.0f}, {single_size:.0f}, {stored:.0f}")
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
