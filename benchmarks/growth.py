"""The growing conversation at ten times the size, what recording itself costs, and what a fork adds.

The SDK takes long to prepare a long conversation, which hides the cost of recording. Through `extra_body` it prepares
nothing.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import openai

import blackbox
import conversation
from harness import Report, converse, model_server, new_store, size_of


def fork_size(url: str) -> int:
    text, client = conversation.pages(200), blackbox.wrap(openai.OpenAI(base_url=url, api_key="none"))
    read_page = blackbox.tool(lambda page: {"page": page, "text": text[page]}, name="read_page")
    with new_store() as store:
        trace = blackbox.run(lambda: conversation.converse(client, read_page, 200))
        before = size_of(store)
        blackbox.fork(trace, 398, blackbox.Change("output", {"result": "torn out"}))
        return size_of(store) - before


def main() -> None:
    report = Report()
    with model_server() as url, tempfile.TemporaryDirectory() as top:

        def measure(*arguments: object) -> dict[str, float]:
            folder = Path(top, os.urandom(4).hex())
            return converse(folder, url, *arguments) | {"store": size_of(folder / "store")}

        pairs = [[measure(name, 200, "unprepared")["record"] for name in ("none", "blackbox")] for _ in range(5)]
        ratio = median(recorded / bare for bare, recorded in pairs)
        report.figure("through extra_body: record / bare", f"{ratio:.2f}x", "1.35x", ratio <= 1.35)
        report.figure("  added to a turn", f"{median(b - a for a, b in pairs) * 1000 / 200:.1f} ms")
        small, large = (measure("blackbox", turns, "unprepared") for turns in (200, 2000))
        # The agent sends its whole history each turn, so ten times the turns is a hundred times the bytes.
        for what, most in (("store", 10), ("memory", 10), ("record", 100), ("replay", 100)):
            ratio = large[what] / small[what]
            report.figure(f"{what}: 2,000 turns / 200", f"{ratio:.1f}x", f"{most}x", ratio <= most)
        report.figure("a fork at the last turn but one adds", f"{fork_size(url) / 1000:.0f} KB")
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
