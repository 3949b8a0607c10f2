"""How often `prove` is fooled, how often it finds a real gain, and how quickly a trial starts.

Each proof is a real call of `blackbox.prove` on a two-step agent whose model passes at a set rate.
Usage: python benchmarks/proofs.py [--useless N] [--each N]
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
import random
import statistics
import sys
import time

import httpx

import blackbox
from harness import Report, cold_import, model_server, new_store

REPAIR = blackbox.Change("output", {"result": "repaired"})
luck = random.Random()
# A re-run is served the usual clocks from its recording, but not this one.
clock = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)


def proofs(repaired: float, control: float, count: int) -> list[tuple[bool, int, bool]]:
    """For each proof: whether it was proven, its trials, and whether a single fork passed."""

    def model(request: httpx.Request) -> httpx.Response:
        passes = luck.random() < (repaired if b"repaired" in request.content else control)
        return httpx.Response(200, json={"choices": [{"message": {"content": "right" if passes else "wrong"}}]})

    client, get = (
        blackbox.wrap(httpx.Client(transport=httpx.MockTransport(model))),
        blackbox.tool(lambda: "", name="get"),
    )

    def agent() -> str:
        body = {"model": "scripted", "messages": [{"role": "user", "content": get()}]}
        return client.post("http://127.0.0.1/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]

    found = []
    with new_store():
        while len(found) < count:
            if not (trace := blackbox.run(agent, expected="right")).passed:
                proof = blackbox.prove(trace, 1, REPAIR, jobs=1)
                found.append(
                    (proof.verdict == "proven", 2 * proof.repaired.trials, blackbox.fork(trace, 1, REPAIR).passed)
                )
    return found


def start_of_a_trial() -> float:
    """From just before the fork until the agent's first line, for an agent on the real SDK."""
    import openai

    forks = [clock()]
    os.register_at_fork(before=lambda: forks.append(clock()))
    with model_server() as url, new_store():
        client, get = blackbox.wrap(openai.OpenAI(base_url=url, api_key="none")), blackbox.tool(lambda: "", name="get")

        def agent() -> float:
            waited = clock() - forks[-1]
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": get()}])
            return waited

        proof = blackbox.prove(blackbox.run(agent, expected="never"), 1, REPAIR, jobs=1)
        return statistics.median(blackbox.load(run).output for run in proof.repaired.runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--useless", type=int, default=1008)
    parser.add_argument("--each", type=int, default=100)
    options = parser.parse_args()
    report, warm, cold = Report(), start_of_a_trial(), cold_import()
    report.figure(
        f"start of a trial ({warm * 1000:.0f} ms) / cold import", f"{warm / cold:.3f}", "0.05", warm <= cold / 20
    )
    rates = [tenths / 10 for tenths in range(1, 10)]
    gains = {(1.0, 0.0): 0, (0.9, 0.1): 0.95, (0.9, 0.3): 0.9, (0.9, 0.5): 0, (0.6, 0.1): 0, (0.5, 0.3): 0}
    with multiprocessing.get_context("spawn").Pool() as pool:
        by_rate = pool.starmap(proofs, [(rate, rate, -(-options.useless // 9)) for rate in rates], chunksize=1)
        useless = [proof for found in by_rate for proof in found]
        fooled, trials, one_fork = map(statistics.fmean, zip(*useless, strict=True))
        report.figure(f"false proofs among {len(useless):,} useless repairs", f"{fooled:.2%}", "1%", fooled <= 0.01)
        report.figure("  at pass rates 0.1 to 0.9", " ".join(str(sum(p[0] for p in found)) for found in by_rate))
        report.figure("  mean trials", f"{trials:.0f}")
        report.figure("  if one passing fork were proof", f"{one_fork:.1%}")
        by_gain = pool.starmap(proofs, [(*pair, options.each) for pair in gains], chunksize=1)
    for ((repaired, control), target), found in zip(gains.items(), by_gain, strict=True):
        power, trials, _ = map(statistics.fmean, zip(*found, strict=True))
        shown = f"{power:.0%} in {trials:.0f}"
        report.figure(
            f"power and mean trials, {repaired} against {control}",
            shown,
            f"{target:.0%}" * bool(target),
            power >= target,
        )
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
