"""How quickly `ci run` checks many pins, and how `ci run --live` takes a noisy model.

Usage: python benchmarks/pins.py [--builds N]
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx

import blackbox
from blackbox.causes.estimate import TrialLimits
from blackbox.regression.checking import FAILING_STATUSES
from blackbox.regression.suite import PinSuite
from harness import Report, cold_import, model_server, new_store

PINS = 200
READER = """
import json

import blackbox
from openai import OpenAI

client = blackbox.wrap(OpenAI())


@blackbox.tool
def read_page(page):
    return f"page {page} " * 30


def agent(question):
    messages = [{"role": "user", "content": question}]
    for _ in range(5):
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message
        call = reply.tool_calls[0]
        result = read_page(**json.loads(call.function.arguments))
        messages += [reply.model_dump(exclude_none=True), {"role": "tool", "tool_call_id": call.id, "content": result}]
    return "read"
"""
luck, prompt = random.Random(), {"text": "", "rate": 0.0}


def model(request: httpx.Request) -> httpx.Response:
    said = "right" if luck.random() < prompt["rate"] else "wrong"
    return httpx.Response(200, json={"choices": [{"message": {"content": said}}]})


client = blackbox.wrap(httpx.Client(transport=httpx.MockTransport(model)))


def noisy(question: str) -> str:
    body = {"model": "scripted", "messages": [{"role": "user", "content": prompt["text"] + question}]}
    return client.post("http://127.0.0.1/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]


def builds(rate: float, baseline: int, after: float, count: int) -> list[tuple[bool, int]]:
    """Each from new pins of three inputs: whether the build failed, and its live calls."""
    found = []
    for _ in range(count):
        with new_store() as folder, contextlib.chdir(folder):
            prompt.update(text="Before. ", rate=rate)
            for question in "abc":
                while not blackbox.run(noisy, question, expected="right").passed:
                    pass
            suite = PinSuite(None, {}, TrialLimits(jobs=1))
            suite.pin([], baseline)
            prompt.update(text="After. ", rate=after)
            results = suite.run([], live=True)
            found.append(
                (any(one.status in FAILING_STATUSES for one in results), sum(r.live_model_calls for r in results))
            )
    return found


def speed(report: Report) -> None:
    with model_server() as url, new_store() as folder, contextlib.chdir(folder):
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
        Path("reader.py").write_text(READER)
        sys.path.insert(0, str(folder))
        agent = importlib.import_module("reader").agent
        runs = [blackbox.run(agent, f"Question {number}", expected="read") for number in range(PINS)]
        command = [sys.executable, "-m", "blackbox_cli", "ci"]
        subprocess.run([*command, "pin"], check=True, stdout=subprocess.DEVNULL)
        rounds = []
        for _ in range(3):
            start = time.perf_counter()
            for run in runs:
                blackbox.replay(run, sandbox=False)
            middle = time.perf_counter()
            assert f"{PINS} same" in subprocess.check_output([*command, "run"], text=True)
            rounds.append((middle - start, time.perf_counter() - middle))
    replay, check = map(statistics.median, zip(*rounds, strict=True))
    ratio = check / (3 * (cold := cold_import()) + replay)
    name = f"ci run, {check:.1f} s / (3 x {cold:.1f} s + {replay:.1f} s)"
    report.figure(name, f"{ratio:.2f}", "1", ratio <= 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", type=int, default=100)
    count, report = parser.parse_args().builds, Report()
    speed(report)
    cases = [(r, base, r / cut, count // cut) for r, base in ((0.9, 0), (0.8, 0), (0.6, 30)) for cut in (1, 2)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        outcomes = pool.starmap(builds, cases, chunksize=1)
    for (rate, baseline, after, total), found in zip(cases, outcomes, strict=True):
        failed, calls = map(statistics.fmean, zip(*found, strict=True))
        name = f"{total} builds, {rate} to {after}, --baseline {baseline}: failed"
        target = ("1%", failed <= 0.01) if after == rate else ("90%", failed >= 0.9)
        report.figure(name, f"{failed:.1%}, {calls:.0f} calls", *target)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
