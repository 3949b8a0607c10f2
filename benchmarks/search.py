"""How long a text search takes in a large store, beside one of 1,000 runs.

    python benchmarks/search.py [RUNS]

Every run has texts of its own: a question, an order that a tool looks up, and an answer. They are drawn from the words
of Python's own documentation, as often as it uses them, so that their trigrams are as common as English ones.
"""

from __future__ import annotations

import contextlib
import os
import random
import re
import statistics
import sys
import time
from pydoc_data.topics import topics

from openai import OpenAI

import blackbox
from blackbox.store import Store, index
from blackbox.store.blobs import BlobWriter
from blackbox.store.writer import write_whole
from blackbox.trace.content import Blob, Chain
from blackbox.trace.events import SourceKept
from blackbox.trace.run import Trace
from harness import Report, model_server, new_store

SMALL = 1000
TARGET = 3
WORDS = re.findall(r"[a-z]+", " ".join(topics.values()).lower())
POLICY = "Be courteous. " + " ".join(topics["assignment"].split()[:300])
# Each store has these in one old run.
RARE_WORD, RARE_ORDER = "zanzibar", "ORD-7731905"
SEARCHES = {
    "a rare word": {"search": RARE_WORD},
    "a rare id": {"search": RARE_ORDER},
    "a common word": {"search": "object"},
    "a word of the prompt that all share": {"search": "courteous"},
    "a word that is nowhere": {"search": "kumquat"},
    "a word of common trigrams that is nowhere": {"search": "restatement"},
    "two characters that are nowhere": {"search": "退款"},
    "a rare word, by name and time": {"search": RARE_WORD, "name": "support", "since": 0},
    "a common word, failed": {"search": "object", "failing": True},
    "a common word, in an old session": {"search": "the", "session": "c-3"},
    "a common word, among the last ten": {"search": "the", "since": 1_800_000_000},
    "a word that is nowhere, by tag": {"search": "kumquat", "tags": ["web"]},
}


def record_template(url: str) -> Trace:
    """Record one run, with capitals where each copy has its own text."""

    client = blackbox.wrap(OpenAI(base_url=url, api_key="none"))

    @blackbox.tool(effect="read")
    def find_order(order: str) -> dict:
        return {"order": order, "note": "NOTE"}

    def support(question: str) -> str:
        blackbox.label(session="SESSION", tags=["web"])
        messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": question}]
        client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        find_order("ORDER")
        return "ANSWER"

    with new_store():
        template = blackbox.run(support, "QUESTION", name="support")
    assert (template.status, template.model_calls, template.tool_calls) == ("done", 1, 1), template.error
    # The source is this file, which has the capitals too.
    return Trace.of(event for event in template.events if not isinstance(event, SourceKept))


def copy_of(template: Trace, texts: dict[bytes, str], started_at: float) -> Trace:
    placeholder = re.compile(b"|".join(texts))

    def fill(content: Blob | Chain | None) -> Blob | Chain | None:
        if isinstance(content, Chain):
            return Chain(fill(content.parent), [fill(blob) for blob in content.added])
        if content and placeholder.search(content.data):
            return Blob(placeholder.sub(lambda found: texts[found[0]].encode(), content.data))
        return content

    events = [event.replace(refs={ref: fill(one) for ref, one in event.refs.items()}) for event in template.events]
    events[0] = events[0].replace(id=os.urandom(6).hex(), started_at=started_at)
    return Trace.of(events)


def make_runs(template: Trace, count: int):
    chance = random.Random(count)

    def sentence(length: int) -> str:
        return " ".join(chance.choices(WORDS, k=length))

    for number in range(count):
        texts = {
            b"QUESTION": sentence(15),
            b"ORDER": f"ORD-{chance.randrange(10**7):07}",
            b"NOTE": sentence(25),
            b"ANSWER": sentence(20),
            b"SESSION": f"c-{number // 5}",
        }
        if number == 7:
            texts |= {b"ORDER": RARE_ORDER, b"NOTE": f"{sentence(24)} {RARE_WORD}"}
        run = copy_of(template, texts, 1_800_000_000 + number - (count - 10))
        run.passed = number % 10 != 0
        yield run


def add_runs(store: Store, template: Trace, count: int) -> None:
    with store.open(write=True, create=True) as connection:
        for run in make_runs(template, count):
            write_whole(connection, BlobWriter(connection), run)


def seconds_of(call) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure(stores: list[Store], options: dict) -> list[float]:
    """Return the median CPU time of one page of results in each store. They take turns, to share any noise."""
    rounds = [[seconds_of(lambda: store.runs(limit=21, **options)) for store in stores] for _ in range(21)]  # noqa: B023
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def search_after_new_runs(store: Store, template: Trace) -> float:
    add_runs(store, template, 6)
    return seconds_of(lambda: store.runs(search=RARE_WORD))


def compare(report: Report, name: str, few: float, many: float) -> None:
    shown = f"{many * 1000:.1f} / {few * 1000:.1f} ms = {many / few:.1f}x"
    report.figure(f"  {name}", shown, f"{TARGET}x", many <= TARGET * few)


def main(count: int) -> int:
    report = Report()
    with model_server() as url:
        template = record_template(url)
    with contextlib.ExitStack() as stack:
        stores = small, large = [Store(stack.enter_context(new_store())) for _ in range(2)]
        add_runs(small, template, SMALL)
        add_runs(large, template, count)
        small.runs(search=RARE_WORD)
        report.figure(f"first search of {count:,} runs", f"{seconds_of(lambda: large.runs(search=RARE_WORD)):.1f} s")
        sizes = [(large.folder / name).stat().st_size for name in (index.FILE, "store.db")]
        report.figure("index / store", f"{sizes[0] / 1e6:.0f} / {sizes[1] / 1e6:.0f} MB")
        for store in stores:
            assert len(store.runs(search=RARE_WORD)) == len(store.runs(search=RARE_ORDER)) == 1
            assert len(store.runs(search="courteous", limit=21)) == 21
        print(f"A search at {count:,} runs / at {SMALL:,}, for")
        for name, options in SEARCHES.items():
            compare(report, name, *measure(stores, options))
        few, many = (statistics.median(search_after_new_runs(store, template) for _ in range(9)) for store in stores)
        compare(report, "a rare word, after six new runs", few, many)
        oldest = [run.id for run in large.runs(session="c-0")]
        report.figure(
            "erasing five runs from the index", f"{seconds_of(lambda: index.forget(large.folder, oldest)):.2f} s"
        )
    return report.missed


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))
