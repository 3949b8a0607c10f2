"""How long the viewer takes to open a huge list and a huge run in Chromium, and to scroll that run, against the demo's.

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


# Scrolls the conversation by a fast flick's distance in each frame, and gives the time between frames.
SCROLLED = """async () => {
    const pane = document.querySelector(".transcript"), gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 300; ) {
        pane.scrollTop += 100;
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps }"""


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


def slow_frame(browser: Browser, run: str) -> float:
    """Return the 95th percentile of the time between frames, while a run's conversation is scrolled."""
    with server() as url, browser.new_page() as page:
        page.goto(f"{url}#/runs/{run}")
        page.locator(".tabs .tally").first.wait_for()
        return statistics.quantiles(page.evaluate(SCROLLED), n=20)[-1]


def main() -> None:
    report, program = Report(), os.environ.get("CHROMIUM") or shutil.which("chromium")
    with new_store(), sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        demo = json.loads(subprocess.check_output([*COMMAND, "demo", "--json"]))["run"]["id"]
        small = [*opens(browser, "runs", ".row"), *opens(browser, f"runs/{demo}", ".step", ".section")]
        long = long_run().id
        add_copies(blackbox.load(demo), RUNS)
        large = [*opens(browser, "runs", ".row"), *opens(browser, f"runs/{long}", ".step", ".section")]
        frames = [slow_frame(browser, run) for run in (demo, long)]
    names = (f"the list of {RUNS:,} runs", f"a run of {STEPS:,} steps", "  until a step shows in detail")
    for name, base, time_taken in zip(names, small, large, strict=True):
        ratio = time_taken / base
        report.figure(f"{name} ({time_taken:.0f} / {base:.0f} ms)", f"{ratio:.1f}x", "3x", ratio <= 3)
    ratio = frames[1] / frames[0]
    report.figure(
        f"  a slow frame, scrolling ({frames[1]:.0f} / {frames[0]:.0f} ms)", f"{ratio:.1f}x", "2x", ratio <= 2
    )
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
