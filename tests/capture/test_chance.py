"""Secrets, temporary names and numpy's generators, and what a program reads while it is imported."""

import os
import random
import secrets
import shutil
import string
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blackbox
from blackbox import Change
from blackbox.trace.events import Reads


def stored(project):
    return b"".join(path.read_bytes() for path in (project / ".blackbox").rglob("*") if path.is_file()) + b"".join(
        repr(event.to_json()).encode() for event in blackbox.load("last").events
    )


def password(length):
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


def test_a_secret_is_kept_only_as_far_as_it_was_sent(ask, replays, project):
    drawn = []

    def agent():
        cut = secrets.token_hex(24)
        drawn[:] = [secrets.token_hex(16), password(20), secrets.token_urlsafe(), cut[12:], str(secrets.randbits(90))]
        sent = [secrets.token_hex(4), secrets.token_urlsafe(16), os.urandom(9).hex().upper(), cut[:12], password(10)]
        sent += [f"{secrets.randbelow(10**6):06d}", secrets.choice(["red", "green", "blue", "grey", "pink"])]
        return ask(f"{sent} {random.SystemRandom().randint(1000, 9999)}")

    first = blackbox.run(agent)
    replays(first)
    assert not [secret for secret in drawn if secret[:10].encode() in stored(project)]
    assert blackbox.run(agent).output != first.output


def test_a_drawn_secret_that_is_redacted_replays_and_is_not_stored(replays, project):
    drawn = []
    create_user = blackbox.tool(lambda name, password: "created", name="create_user")

    def agent():
        drawn.append(secrets.token_urlsafe(24))
        return create_user("ann", password=drawn[-1])

    replays(blackbox.run(agent))
    assert drawn[0].encode() not in stored(project)


@pytest.mark.parametrize("sandbox", [None, False])
def test_temporary_names_replay_though_their_files_are_still_there(ask, provider, project, sandbox):
    def agent():
        folder = tempfile.mkdtemp(dir=project)
        with tempfile.NamedTemporaryFile(suffix=".csv") as file, tempfile.TemporaryDirectory() as other:
            Path(folder, "note").open("x").close()
            return ask(f"{folder} {file.name} {other}")

    trace = blackbox.run(agent)
    again = blackbox.replay(trace, sandbox=sandbox)
    assert again.output == trace.output and len(provider.requests) == 1
    assert Path(trace.output.split()[1], "note").exists()
    shutil.rmtree(trace.output.split()[1])
    assert blackbox.replay(trace, sandbox=sandbox).output == trace.output


def test_numpy_draws_replay_and_are_those_that_numpy_makes(replays):
    shared = np.random.default_rng()
    noisy = blackbox.tool(lambda: float(shared.random() + np.random.rand(700).sum()), name="get_noise")

    def agent():
        deck = list(range(9))
        np.random.shuffle(deck)
        drawn = [shared.normal(size=3), noisy(), shared.integers(10**9), np.random.default_rng().choice(10**6), deck]
        return [*drawn, np.random.randn(), np.random.RandomState().rand(), list(pd.Series(range(99)).sample(4))]

    replays(blackbox.run(agent))
    np.random.seed(3)
    bare = np.random.rand(2).tolist()
    np.random.seed(3)
    trace = blackbox.run(lambda: [np.random.rand(), np.random.rand()])
    assert trace.output == replays(trace).output == bare


def test_in_a_fork_numpy_follows_a_new_seed_and_a_new_draw_is_fresh():
    seed = blackbox.tool(lambda: 1, name="get_seed")

    def agent():
        given, rng = seed(), np.random.default_rng()
        seeded = [np.random.default_rng(given).random(), np.random.RandomState(given).rand()]
        return seeded, [rng.random() for _ in range(given)]

    trace = blackbox.run(agent)
    one, other = (blackbox.fork(trace, 1, Change("output", {"result": 2})).output for _ in range(2))
    assert one[0] == [np.random.default_rng(2).random(), np.random.RandomState(2).rand()]
    assert one[1][0] == other[1][0] == trace.output[1][0] and one[1][1] != other[1][1]


PROMPTS = """
    import secrets, tempfile, time, uuid
    from datetime import date, datetime, timezone

    SYSTEM = f"Today is {date.today():%A, week %W of %y}, or {time.strftime('%j')}. Session {uuid.uuid4()}."
    NAMES = f" {uuid.uuid4().hex[:8]} {secrets.token_urlsafe(9)} {tempfile.mkdtemp(dir='.')} {secrets.token_hex(4)}"
    LOADED = f"Loaded at {datetime.now(timezone.utc).isoformat()}"
"""
AGENT = """
    import prompts
    import blackbox, httpx, os

    client = blackbox.wrap(httpx.Client(base_url=os.environ["OPENAI_BASE_URL"]))

    @blackbox.agent
    def agent():
        content = prompts.SYSTEM + prompts.LOADED + prompts.NAMES
        body = {"model": "m", "messages": [{"role": "user", "content": content}]}
        return client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]

    if __name__ == "__main__":
        print(agent())
"""


@pytest.mark.slow
def test_what_was_read_on_import_replays_on_another_day(shell, provider):
    shell.write("prompts.py", PROMPTS)
    shell.write("agent.py", AGENT)
    # These two zones never share a date.
    output = shell.record("agent.py", env={"TZ": "WEST+12"}).out.strip()
    replayed = shell.blackbox("replay", "last", "--json", env={"TZ": "EAST-14"}).json
    assert (replayed["status"], replayed["output"]) == ("done", output)
    assert ["random text that was drawn on import" in note for note in replayed["notes"]] == [True]
    shell.write("prompts.py", PROMPTS.replace("Today is", "Today IS"))
    assert shell.blackbox("replay", "last", "--json").json["status"] == "diverged" and len(provider.requests) == 1


FAKE_CLOCKS = """
    import collections, dataclasses, datetime, pickle, sys, time, uuid
    from time import time as early
    held = [collections.defaultdict(time.time), collections.defaultdict(uuid.uuid4), datetime.datetime.now]
    import blackbox
    if sys.argv[1] == "patched first":
        blackbox.run(lambda: None)
    import cloudpickle, freezegun, time_machine
    from random import random
    from secrets import choice
    from time import time as late

    def years():
        read = [time.time(), early(), late(), datetime.datetime.now().timestamp()]
        return {time.gmtime(one).tm_year for one in read} | {datetime.date.today().year, int(time.strftime("%Y"))}

    def clock():
        return [time.time(), late(), datetime.datetime.now()]

    for fake in (freezegun.freeze_time, time_machine.travel):
        with fake("2020-06-01"):
            assert years() == blackbox.run(years).output == {2020}, fake
            assert blackbox.replay(blackbox.run(clock).id).output[2].year == 2020
        assert blackbox.run(fake("2021-06-01")(years)).output == {2021} != years()
        later = blackbox.run(clock)
        assert blackbox.replay(later).output == later.output and later.output[2].year > 2021

    @dataclasses.dataclass
    class Ticket:
        opened: object = dataclasses.field(default_factory=datetime.datetime.now)

    def pickles():
        things = [*held, datetime.date.today, time.time, random, choice, uuid.uuid4]
        copies = [pickle.loads(module.dumps(things)) for module in (pickle, cloudpickle)]
        assert all(copy[0]["new"] > 0 and copy[2]().year > 2021 and copy[6]("a") == "a" for copy in copies)
        assert pickle.loads(cloudpickle.dumps(lambda: (Ticket(), random())))()[0].opened.year > 2021

    pickles()
    assert blackbox.run(pickles).error is None
"""


@pytest.mark.slow
@pytest.mark.parametrize("order", ["patched first", "frozen first"])
def test_fake_clocks_and_pickling_work_as_without_us(shell, order):
    shell.write("program.py", FAKE_CLOCKS)
    ran = shell.python("program.py", order)
    assert (ran.code, ran.err) == (0, "")


def test_a_code_that_is_a_draw_plus_a_number_replays(ask, replays, project):
    unsent = []

    def code(digits):
        return 10 ** (digits - 1) + secrets.randbelow(9 * 10 ** (digits - 1))

    def between(low, high):
        return low + secrets.randbelow(high - low)

    def agent():
        unsent.append(secrets.randbelow(9 * 10**15))
        return ask(f"{100000 + secrets.randbelow(900000)} {code(8)} {between(5000, 7000)} {secrets.randbelow(6) + 1}")

    replays(blackbox.run(agent))
    assert str(unsent[0]).encode() not in stored(project)


def test_many_draws_are_kept_as_few_reads_and_are_the_generators_own(replays):
    rng, twister = random.Random(), np.random.RandomState()
    noisy = blackbox.tool(lambda: twister.rand(), name="get_noise")

    def agent():
        deck = list(range(500))
        rng.shuffle(deck)
        drawn = [deck, rng.sample(range(10**6), 99), rng.choices("abc", [1, 2, 3], k=99), rng.random()]
        return drawn, [twister.rand() + (noisy() if turn == 50 else 0) for turn in range(400)]

    states = rng.getstate(), twister.get_state()
    bare = agent()
    rng.setstate(states[0])
    twister.set_state(states[1])
    trace = blackbox.run(agent)
    assert trace.output == replays(trace).output == bare
    reads = [value for event in trace.events_of(Reads) for *_, got in event.reads for value in got if value]
    assert len(reads) < 15


SEEDED = """
    import os, random, time
    import numpy as np

    random.seed(1)
    np.random.seed(2)
    own, by_chance = random.Random("three"), random.Random(os.getpid() + time.time())
    random.random(), np.random.rand()

    def agent():
        drawn = random.sample(range(999), 700)[:3], np.random.rand(700)[0], own.random(), by_chance.random()
        return str(drawn)
"""


@pytest.mark.slow
def test_a_later_run_replays_until_a_seed_is_edited(shell):
    shell.write("seeded.py", SEEDED)
    shell.write("main.py", "import seeded, blackbox\nfor _ in range(3): print(blackbox.run(seeded.agent).id)")
    last = shell.python("main.py").out.split()[-1]
    assert shell.blackbox("replay", last, "--json").json["status"] == "done"
    for old, new in [("seed(1)", "seed(41)"), ("seed(2)", "seed(420)"), ("three", "four")]:
        shell.write("seeded.py", SEEDED.replace(old, new))
        assert shell.blackbox("replay", last, "--json").json["status"] == "diverged", new


COLUMNS = """
    import datetime as dt, time, uuid
    import sqlalchemy as sa

    defaults = {"at": dt.datetime.now, "day": dt.date.today, "seconds": time.time, "key": uuid.uuid4}
    kinds = {"at": sa.DateTime, "day": sa.Date, "seconds": sa.Float, "key": sa.Uuid}
    notes = sa.Table("notes", sa.MetaData(), *(sa.Column(name, kinds[name], default=defaults[name]) for name in kinds))
    LOADED = dt.datetime.now().astimezone().strftime("%z")

    def agent():
        with sa.create_engine("sqlite://").begin() as connection:
            notes.create(connection)
            connection.execute(notes.insert())
            row = connection.execute(notes.select()).one()
        summer = dt.datetime.fromtimestamp(1_720_000_000).astimezone()
        return f"{row} {row.at.astimezone()} {row.at.timestamp()} {summer} {time.ctime(0)} {LOADED}"
"""


@pytest.mark.slow
def test_column_defaults_and_local_times_replay_in_another_zone(shell):
    shell.write("columns.py", COLUMNS)
    shell.write("main.py", "import columns, blackbox\nprint(blackbox.run(columns.agent).output)")
    output = shell.python("main.py", env={"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}).out.strip()
    replayed = shell.blackbox("replay", "last", "--json", env={"TZ": "EAST-14"}).json
    assert (replayed["status"], replayed["output"]) == ("done", output) and "11:46:40+02:00" in output


def test_a_replay_in_this_process_gives_it_its_own_zone_back(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "WEST+12")
            time.tzset()
            trace = blackbox.run(lambda: time.ctime(0))
    finally:
        time.tzset()
    own = time.ctime(0)
    assert blackbox.replay(trace, sandbox=False).output == trace.output != own == time.ctime(0)


def test_a_token_in_capitals_that_starts_with_digits_is_replayed_whole(ask, replays):
    def agent():
        # Among so many, some start with eight digits, which read the same in either case.
        return ask(" ".join(os.urandom(9).hex().upper() for _ in range(400)))

    replays(blackbox.run(agent))
