"""The growing conversation, under one recorder: each turn re-sends the whole history, then a tool returns 1 KB.

It imports only that recorder, so it runs in each peer's own environment. Only the run is timed, after a warm-up.

Usage: python conversation.py RECORDER TURNS [unprepared], in an empty folder, with OPENAI_BASE_URL set.
"""

from __future__ import annotations

import json
import os
import random
import resource
import string
import sys
import time
from collections.abc import Callable

import openai

TOOLS = [{"type": "function", "function": {"name": "read_page", "parameters": {"type": "object"}}}]


def pages(count: int) -> list[str]:
    """Random words, which compress far worse than prose."""
    rng = random.Random(0)

    def word() -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 10)))

    return [" ".join(word() for _ in range(200))[:1024] for _ in range(count)]


def converse(client: openai.OpenAI, read_page: Callable, turns: int, unprepared: bool = False) -> int:
    """With `unprepared`, the messages go through `extra_body`, which the SDK does not walk."""
    messages = [{"role": "user", "content": f"Read {turns} pages."}]
    for _ in range(turns):
        given = {"messages": [], "extra_body": {"messages": messages}} if unprepared else {"messages": messages}
        reply = client.chat.completions.create(model="gpt-4o-mini", tools=TOOLS, **given).choices[0].message
        (call,) = reply.tool_calls
        result = read_page(**json.loads(call.function.arguments))
        messages.append(reply.model_dump(exclude_none=True))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    return len(messages)


def timed(work: Callable) -> tuple[float, object]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def measure(recorder: str, turns: int, unprepared: bool) -> dict[str, float]:
    text, client = pages(turns), openai.OpenAI(api_key="none")

    def read_page(page: int) -> dict:
        return {"page": page, "text": text[page]}

    def agent(turns: int) -> int:
        return converse(client, read_page, turns, unprepared)

    agent(3)
    if recorder == "none":
        return {"record": timed(lambda: agent(turns))[0]}
    if recorder == "vcrpy":
        import vcr

        def taped(name: str, turns: int) -> None:
            with vcr.use_cassette(name):
                agent(turns)

        taped("warm.yaml", 3)
        return {what: timed(lambda: taped("store/tape.yaml", turns))[0] for what in ("record", "replay")}

    import blackbox

    client, read_page = blackbox.wrap(client), blackbox.tool(read_page)
    os.environ["BLACKBOX_DIR"] = "warm"
    blackbox.replay(blackbox.run(agent, 3))
    os.environ["BLACKBOX_DIR"] = "store"
    seconds, trace = timed(lambda: blackbox.run(agent, turns))
    # Ours is read back from the store, as part of the time. The peer's takes only the object.
    replay, again = timed(lambda: blackbox.replay(trace.id if recorder == "blackbox" else trace))
    if len(again.steps) < 2 * turns:
        raise SystemExit("The recording is not whole.")
    return {"record": seconds, "replay": replay}


if __name__ == "__main__":
    found = measure(sys.argv[1], int(sys.argv[2]), "unprepared" in sys.argv)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps(found | {"memory": peak}))
