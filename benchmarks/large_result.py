"""What reading a run with one very large tool result costs, beside replaying it: `show`, and a ranking of its steps.

The result is a long text or a JSON list of records. The agent either keeps it to itself or sends it on to the model.
A price deep inside it is stale and ends up in the answer, so that step has to come first in the ranking.
Each figure is the CPU time of the least of three tries, children included, and starts with loading the run.
Usage: python benchmarks/large_result.py [--megabytes N]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import random
import sys
from collections.abc import Callable

import openai

import blackbox
from blackbox_cli.commands import show
from harness import Report, model_server, new_store

TOOLS = [{"type": "function", "function": {"name": "read_page", "parameters": {"type": "object"}}}]
STALE_PRICE, PRICE = 1987.65, 1299.35
luck = random.Random(1)
WORDS = ["".join(luck.choices("etaoinshrdlucmfw", k=luck.randint(2, 9))) for _ in range(5000)]
# What the tool returns, and where the model is.
world: dict = {}


def records(megabytes: int) -> list[dict]:
    return [
        {
            "sku": f"SKU-{n}",
            "price": luck.randrange(100, 90_000) / 100,
            "stock": {"count": luck.randrange(500), "places": luck.sample(WORDS, 2)},
            "about": " ".join(luck.choices(WORDS, k=16)),
        }
        for n in range(megabytes * 10**6 // 200)
    ]


def as_text(catalogue: list[dict]) -> str:
    return "".join(
        f"{one['sku']} costs {one['price']} now. {one['about']}. {one['about'][:70]}.\n" for one in catalogue
    )


@blackbox.tool(effect="read")
def read_page(page: int) -> list[dict] | str:
    return world["result"]


def agent(sku: str, sends_on: bool) -> str:
    client = blackbox.wrap(openai.OpenAI(api_key="none", base_url=world["url"]))
    messages = [{"role": "user", "content": f"What does {sku} cost?"}]
    reply = client.chat.completions.create(model="gpt-4o-mini", tools=TOOLS, messages=messages).choices[0].message
    (call,) = reply.tool_calls
    result = read_page(**json.loads(call.function.arguments))
    if isinstance(result, str):
        price = result.partition(f"{sku} costs ")[2].partition(" ")[0]
    else:
        price = next(one["price"] for one in result if one["sku"] == sku)
    content = "Found it."
    if sends_on:
        content = result if isinstance(result, str) else json.dumps(result)
    messages += [reply.model_dump(exclude_none=True), {"role": "tool", "tool_call_id": call.id, "content": content}]
    client.chat.completions.create(model="gpt-4o-mini", tools=TOOLS, messages=messages)
    return f"It costs {price}."


def cpu_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = sum(os.times()[:4])
        with contextlib.redirect_stdout(io.StringIO()):
            work()
        return sum(os.times()[:4]) - start

    return min(once() for _ in range(3))


def measure(report: Report, catalogue: list[dict], shape: str, sends_on: bool) -> None:
    wanted = catalogue[len(catalogue) * 2 // 3]

    def record(price: float) -> str:
        wanted["price"] = price
        world["result"] = as_text(catalogue) if shape == "text" else catalogue
        return blackbox.run(agent, wanted["sku"], sends_on, check=lambda run: str(PRICE) in run.output).id

    def rank() -> None:
        first = blackbox.diagnose(failed, rank_only=True).suspects[0]
        if first.name != "read_page" or str(STALE_PRICE) not in " ".join(first.evidence):
            raise SystemExit(f"The ranking has missed the stale price: {first}")

    failed = record(STALE_PRICE)
    name = f"{shape}, {'sent on' if sends_on else 'kept'}"
    replay = cpu_seconds(lambda: blackbox.replay(failed))
    report.figure(f"{name}: replay", f"{replay:.2f} s")
    ratio = cpu_seconds(lambda: show.command.main([failed], standalone_mode=False)) / replay
    report.figure(f"{name}: show / replay", f"{ratio:.2f}x", "1x", ratio <= 1)
    ratio = cpu_seconds(rank) / replay
    report.figure(f"{name}: ranking / replay", f"{ratio:.2f}x", "2x", ratio <= 2)
    record(PRICE)
    report.figure(f"{name}: the same beside a passing run", f"{cpu_seconds(rank) / replay:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=20)
    catalogue, report = records(parser.parse_args().megabytes), Report()
    with model_server() as world["url"]:
        for shape in ("text", "records"):
            for sends_on in (False, True):
                with new_store():
                    measure(report, catalogue, shape, sends_on)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
