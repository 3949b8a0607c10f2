"""Kill a recording agent at random moments, resume it, and count what was lost or done twice.

The agent's tools append to a file, which stands for the world. When a write is left in doubt, this script plays the
person: it looks in that file, and says what happened. Each life is a fork of this process, which is quick.

Usage: python benchmarks/kills.py [--kills N]
"""

from __future__ import annotations

import argparse
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

import blackbox
from blackbox.store import Store, maintenance
from harness import Report, new_store

ORDERS = 12


def happen(world: str, line: str) -> None:
    with open(world, "a") as file:
        file.write(f"{line}\n")
    time.sleep(random.random() / 400)


def model(request: httpx.Request) -> httpx.Response:
    time.sleep(0.001)
    return httpx.Response(200, json={"choices": [{"message": {"content": os.urandom(4).hex()}}]})


client = blackbox.wrap(httpx.Client(transport=httpx.MockTransport(model)))


@blackbox.tool(effect="money")
def charge(world: str, order: int, memo: str) -> str:
    happen(world, f"charge {order}")
    return f"receipt {order}"


@blackbox.tool(effect="read")
def look_up(order: int) -> float:
    return random.random()


def agent(world: str, threads: int) -> list[str]:
    def handle(order: int) -> str:
        asked = [{"role": "user", "content": f"{look_up(order)} {random.random()}"}]
        reply = client.post("http://127.0.0.1/v1/chat/completions", json={"model": "scripted", "messages": asked})
        receipt = charge(world, order, reply.json()["choices"][0]["message"]["content"])
        happen(f"{world}.seen", str(order))
        return receipt

    with ThreadPoolExecutor(threads) as pool:
        return list((pool.map if threads > 1 else map)(handle, range(ORDERS)))


def lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def live(name: str, world: Path, threads: int) -> None:
    runs = Store().runs(name=name)
    if not runs:
        blackbox.run(agent, str(world), threads, name=name, guardian=blackbox.Guardian())
        return
    settle = {}
    for step in blackbox.load(runs[0].id).steps:
        if step.name == "charge" and step.status == "started":
            happened = blackbox.Change("output", {"result": f"receipt {step.input['order']}"})
            settle[step.number] = (
                happened if f"charge {step.input['order']}" in lines(world) else blackbox.Change("rerun")
            )
    blackbox.resume(runs[0].id, agent=agent, settle=settle)


def measure(wanted: int, seed: int = 0) -> Counter[str]:
    rng, counts = random.Random(seed), Counter()
    with new_store() as folder:
        live("warm", folder / "warm", 1)
        from blackbox.guardian import resuming  # noqa: F401

        while counts["kills"] < wanted:
            counts["runs"] += 1
            name, world, before = f"run {counts['runs']}", folder / f"world{counts['runs']}", {}
            while not any(run.status == "done" for run in Store().runs(name=name)):
                if (child := os.fork()) == 0:
                    try:
                        live(name, world, (1, 3)[counts["runs"] % 2])
                    except BaseException as error:
                        sys.excepthook(type(error), error, error.__traceback__)
                        os._exit(1)
                    os._exit(0)
                time.sleep(rng.expovariate(1 / 0.06))
                os.kill(child, signal.SIGKILL)
                code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                counts["kills"] += code < 0
                if code > 0:
                    counts["failed resumes"] += 1
                    break
                steps = [step for run in Store().runs(name=name) for step in blackbox.load(run.id).steps]
                done = {step.number: step for step in steps if step.status == "done"}
                now = {number: step.response.hash for number, step in done.items()}
                paid = {str(step.input["order"]) for step in done.values() if step.name == "charge"}
                counts["lost steps"] += len(before.items() - now.items()) + len({*lines(Path(f"{world}.seen"))} - paid)
                counts["writes in doubt"] += sum(step.name == "charge" and step.status == "started" for step in steps)
                before = now
            else:
                trace = blackbox.replay(Store().runs(name=name)[0].id, agent=agent)
                counts["wrong outputs"] += trace.output != [f"receipt {order}" for order in range(ORDERS)]
                counts["missing writes"] += ORDERS - len(set(lines(world)))
            counts["repeated writes"] += len(lines(world)) - len(set(lines(world)))
        counts["store problems"] = len(maintenance.verify_store(Store()).problems)
    return counts


FAULTS = ("lost steps", "repeated writes", "missing writes", "failed resumes", "wrong outputs", "store problems")


def show(report: Report, counts: Counter[str]) -> None:
    report.figure(f"kill -9s, over {counts['runs']} runs", f"{counts['kills']:,}")
    report.figure("  writes left in doubt", f"{counts['writes in doubt']:,}")
    for name in FAULTS:
        report.figure(f"  {name}", str(counts[name]), "0", not counts[name])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    found = measure(options.kills)
    if options.json:
        print(json.dumps(found))
    else:
        show(Report(), found)
    sys.exit(any(found[name] for name in FAULTS))
