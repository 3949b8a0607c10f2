"""The clock, random numbers and ids, as an unmodified agent reads them."""

import datetime as dt
import pickle
import random
import time
import uuid
from zoneinfo import ZoneInfo

import pytest

import blackbox
from blackbox import Change

EARLY = """
    import dataclasses, pydantic
    from datetime import date, datetime, timedelta, timezone
    from random import choice, random, Random
    from time import time, strftime
    from uuid import uuid4

    rng = Random()

    @dataclasses.dataclass
    class Note:
        at: datetime = dataclasses.field(default_factory=datetime.now)

    class Ticket(pydantic.BaseModel):
        id: object = pydantic.Field(default_factory=uuid4)
        at: float = pydantic.Field(default_factory=time)

    def facts():
        due = datetime.now() + timedelta(days=3)
        return [f"{due:%A %d %B %Y, %H:%M:%S.%f}", due.isoformat(), date.today(), datetime.now(timezone.utc),
                strftime("%c %Z"), time(), uuid4().hex[:8], choice(range(10**6)), rng.gauss(0, 1), Note(), Ticket()]
"""
AGENT = """
    import early
    import blackbox, openai
    from early import random

    client = blackbox.wrap(openai.OpenAI())

    def agent(typed):
        branches = ["heads" if random() < 0.5 else "tails" for _ in range(30)]
        prompt = f"{typed} {early.facts()} {branches}"
        reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    print(blackbox.run(agent, "order of 2026-01-05").output)
"""


@pytest.mark.slow
def test_they_replay_in_another_process_on_another_day(shell, provider):
    shell.write("early.py", EARLY)
    shell.write("agent.py", AGENT)
    # These two zones never share a date.
    output = shell.record("agent.py", env={"TZ": "WEST+12"}).out.strip()
    replayed = shell.blackbox("replay", "last", "--json", env={"TZ": "EAST-14"}).json
    assert (replayed["status"], replayed["output"], replayed["notes"], len(provider.requests)) == (
        "done",
        output,
        [],
        1,
    )


@pytest.mark.parametrize("typed", ["2026-01-05", "2026-01-05T10:00:00", "0b9a6f64-5f0f-4c53-9d2b-111111111111"])
def test_a_date_or_id_that_was_typed_still_has_to_match(ask, typed):
    trace = blackbox.run(lambda: ask(f"{dt.datetime.now()} {uuid.uuid4()} {typed}"))
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(trace, agent=lambda: ask(f"{dt.datetime.now()} {uuid.uuid4()} {typed.replace('1', '2')}"))


def test_recording_does_not_change_what_is_read():
    class Stamp(dt.datetime):
        clock = time.time

    def agent():
        return (
            random.random(),
            random.sample(range(99), 5),
            Stamp.now(ZoneInfo("UTC")),
            dt.date.today(),
            Stamp.now().clock(),
        )

    random.seed(7)
    bare = agent()
    random.seed(7)
    trace = blackbox.run(agent)
    for got in (trace.output, blackbox.replay(trace, sandbox=False).output):
        assert got[:2] == bare[:2] and list(map(type, got)) == list(map(type, bare))
        assert got[2].tzinfo is bare[2].tzinfo and got[2] >= bare[2]
    assert pickle.loads(pickle.dumps((time.time, uuid.uuid4, dt.datetime))) == (time.time, uuid.uuid4, dt.datetime)


def test_a_new_read_elsewhere_does_not_take_the_prompts(ask):
    def prompt():
        return f"{time.time()} {uuid.uuid4()}"

    def logged():
        time.time(), uuid.uuid4()
        return ask(prompt())

    trace = blackbox.run(lambda: ask(prompt()))
    assert blackbox.replay(trace, agent=logged).output == trace.output


def test_a_deadline_still_expires_in_a_fork_and_a_live_tool_has_the_real_clock():
    ready = blackbox.tool(lambda: True, name="is_ready")
    clock = blackbox.tool(lambda why: time.time(), name="get_time")

    def agent():
        deadline = time.time() + 0.05
        waited = not ready()
        while waited and time.time() < deadline:
            pass
        return clock(waited)

    trace = blackbox.run(agent)
    before = time.time()
    assert blackbox.fork(trace, 1, Change("output", {"result": False})).output > before


def test_a_generator_seeded_from_a_result_follows_a_fork():
    seed = blackbox.tool(lambda: 1, name="get_seed")
    trace = blackbox.run(lambda: random.Random(seed()).random())
    assert blackbox.fork(trace, 1, Change("output", {"result": 2})).output == random.Random(2).random()
