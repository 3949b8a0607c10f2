"""For any agent: replay equals the recording, and a fork that changes nothing equals its parent."""

import asyncio
import datetime as dt
import itertools
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

import blackbox
from support.provider import Say

pytestmark = pytest.mark.slow
LEAVES = ["model", "model", "stream", "tool", "tool", "poll", "fail", "pay", "ambient"]
BRANCHES = ["sequence", "threads", "tasks", "nested", "catch", "coin"]


def program(rng, depth=0):
    if depth == 3 or (depth and rng.random() < 0.4):
        return (rng.choice(LEAVES), rng.randrange(3))
    return (rng.choice(BRANCHES), *(program(rng, depth + 1) for _ in range(rng.randint(2, 3))))


class Machine:
    """Runs a program. Each part is fed what came before it, and every real answer is different."""

    def __init__(self, client, aclient):
        self.client, self.aclient = client, aclient
        self.executions = itertools.count()
        self.noise = random.SystemRandom()

    def real(self):
        time.sleep(self.noise.random() / 300)
        return next(self.executions)

    @blackbox.tool
    def get(self, n, given=None):
        return {"n": (n, self.real())}

    @blackbox.tool
    async def get_async(self, given):
        await asyncio.sleep(self.noise.random() / 300)
        return next(self.executions)

    @blackbox.tool
    def get_broken(self, n):
        raise LookupError(self.real())

    @blackbox.tool
    def pay(self, given):
        return self.real()

    @blackbox.tool(effect="read")
    def sub_agent(self, parts, given):
        return self.real(), self.run(("sequence", *parts), given)

    def request(self, n, given):
        return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": repr(given) if n else "same"}]}

    def run(self, node, given):
        kind, *parts = node
        if kind == "model":
            return self.client.chat.completions.create(**self.request(*parts, given)).choices[0].message.content
        if kind == "stream":
            chunks = self.client.chat.completions.create(**self.request(*parts, given), stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
        if kind in ("tool", "poll"):
            return self.get(*parts, given if kind == "tool" else None)
        if kind == "fail":
            return self.get_broken(*parts)
        if kind == "pay":
            return self.pay(given)
        if kind == "ambient":
            return str(uuid.uuid4()), dt.datetime.now().isoformat(), random.random()
        if kind == "sequence":
            for part in parts:
                given = (given, self.run(part, given))
            return given
        if kind == "threads":
            with ThreadPoolExecutor(2) as pool:
                return [
                    future.result() for future in as_completed([pool.submit(self.run, part, given) for part in parts])
                ]
        if kind == "tasks":
            return asyncio.run(self.together(parts, given, self.get_async))
        if kind == "nested":
            return self.sub_agent(parts, given)
        if kind == "coin":
            return self.run(random.choice(parts), given)
        try:
            return self.run(("sequence", *parts), given)
        except LookupError as error:
            return repr(error)

    async def together(self, parts, given, first):
        order = []

        async def one(part):
            order.append(await first(given))
            return await asyncio.to_thread(self.run, part, given)

        return repr(await asyncio.gather(*map(one, parts), return_exceptions=True)), order

    async def run_async(self, node, given):
        async def ask(given):
            return (await self.aclient.chat.completions.create(**self.request(0, given))).choices[0].message.content

        return await self.together(node[1:], given, ask)


def essence(trace):
    steps = [(s.number, s.kind, s.name, s.parent, s.plain_input, s.plain_output) for s in trace.steps]
    return trace.status, trace.error, trace.plain_output, trace.notes, steps


@pytest.mark.parametrize("seed", range(60))
def test_a_random_agent(seed, client, aclient, provider):
    rng, machine = random.Random(seed), Machine(client, aclient)
    provider.script = lambda body: Say(f"answer {uuid.uuid4()}", delay=machine.noise.random() / 200)
    trace = blackbox.run(machine.run_async if seed % 3 == 0 else machine.run, program(rng), "start")
    assert trace.status == "done" or trace.error.startswith("LookupError")
    requests, executions = len(provider.requests), next(machine.executions)

    assert essence(blackbox.replay(trace.id)) == essence(trace)
    parent = trace
    for _ in range(2):
        if outer := [step for step in parent.steps if step.parent is None]:
            step = rng.choice(outer)
            parent = blackbox.load(blackbox.fork(parent.id, step.number, blackbox.Change("output", step.output)).id)
            assert essence(parent) == essence(trace)
            assert essence(blackbox.replay(parent)) == essence(parent)
    assert (len(provider.requests), next(machine.executions)) == (requests, executions + 1)
