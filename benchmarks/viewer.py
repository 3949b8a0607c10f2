"""How long the viewer takes to open a huge list and a huge run in Chromium, against the demo's.

Each time is from navigation until the content is painted, in a new tab, from a new server.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import httpx
from playwright.sync_api import Browser, sync_playwright

import blackbox
from blackbox.trace.run import Trace
from harness import Report, add_copies, new_store

RUNS, STEPS, TIMES = 100_000, 5000, 5
COMMAND = [sys.executable, "-m", "blackbox_cli"]
PAINTED = """selector => new Promise(done => {
    const painted = () => setTimeout(() => done(performance.now()));
    const look = () => document.querySelector(selector) ? painted() : requestAnimationFrame(look);
    requestAnimationFrame(look) })"""


def long_run() -> Trace:
    def model(request: httpx.Request) -> httpx.Response:
        return httpx.Response(
            200, json={"choices": [{"message": {"content": f"Read page {random.randrange(10**6)}."}}]}
        )

    client = blackbox.wrap(httpx.Client(transport=httpx.MockTransport(model)))
    read = blackbox.tool(lambda page: " ".join(os.urandom(3).hex() for _ in range(40)), name="read_page")

    def agent() -> None:
        messages = [{"role": "user", "content": "Read on."}]
        for _ in range(STEPS // 2):
            body = {"model": "scripted", "messages": messages[-20:]}
            said = client.post("http://127.0.0.1/v1/chat/completions", json=body).json()["choices"][0]["message"]
            messages += [said | {"role": "assistant"}, {"role": "user", "content": read(said["content"])}]

    return blackbox.run(agent)


@contextlib.contextmanager
def server() -> Iterator[str]:
    with subprocess.Popen([*COMMAND, "ui", "--port", "0", "--json"], stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            httpx.get(url.replace("/?", "/api/runs?"), timeout=30)
            yield url
        finally:
            process.terminate()


def opens(browser: Browser, place: str, *selectors: str) -> list[float]:
    times = []
    for _ in range(TIMES):
        with server() as url, browser.new_page() as page:
            time.sleep(0.3)
            page.goto(f"{url}#/{place}", wait_until="commit")
            times.append([page.evaluate(PAINTED, selector) for selector in selectors])
    return list(map(statistics.median, zip(*times, strict=True)))


def main() -> None:
    report, program = Report(), os.environ.get("CHROMIUM") or shutil.which("chromium")
    with new_store(), sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        demo = json.loads(subprocess.check_output([*COMMAND, "demo", "--json"]))["run"]["id"]
        small = [*opens(browser, "runs", ".row"), *opens(browser, f"runs/{demo}", ".step", ".section")]
        long = long_run().id
        add_copies(blackbox.load(demo), RUNS)
        large = [*opens(browser, "runs", ".row"), *opens(browser, f"runs/{long}", ".step", ".section")]
    names = (f"the list of {RUNS:,} runs", f"a run of {STEPS:,} steps", "  until a step shows in detail")
    for name, base, time_taken in zip(names, small, large, strict=True):
        ratio, target = time_taken / base, "" if name.startswith(" ") else "3x"
        report.figure(f"{name} ({time_taken:.0f} / {base:.0f} ms)", f"{ratio:.1f}x", target, ratio <= 3 or not target)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
