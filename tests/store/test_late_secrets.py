import base64
import contextlib
import contextvars
import json
import random
import signal
import sqlite3
import threading
import uuid
from urllib.parse import quote

import httpx
import pytest

import blackbox
from blackbox.cluster.intake import MessageIntake
from blackbox.cluster.shipper import Shipper
from blackbox.engine.log import EventLog
from blackbox.store import Redactor, Store, collect_garbage, remove_runs, verify_store
from blackbox.store.recording import RunWriter
from support.disk import everything, packed_rows, raw_files
from support.topic import Topic

TOKEN = "q7Lm2Zx9Rt4Vb8Nc1Kd5Hs3W"
log_in = blackbox.tool(lambda: f"welcome {TOKEN}", name="get_greeting")
echo = blackbox.tool(lambda value: value, name="get_echo")
give_away = blackbox.tool(lambda access_token: "fine", name="get_orders")


def assert_gone(project, trace=None):
    assert TOKEN not in everything(project)
    assert verify_store(Store()).problems == []
    if trace:
        assert TOKEN not in json.dumps(trace.to_json())
        assert trace.to_json()["steps"] == blackbox.load(trace.id).to_json()["steps"]


def test_it_leaves_every_part_of_the_run_at_once(project, ask, replays):
    folder = project / "work"
    folder.mkdir()
    (folder / "notes.txt").write_text(f"it is {TOKEN}")
    (folder / "session.bin").write_bytes(b"\xff\x00" + TOKEN.encode())
    web = blackbox.wrap(httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=[TOKEN]))))

    @blackbox.tool
    def get_error():
        raise ValueError(f"bad {TOKEN}")

    def agent(given):
        ask(f"{given} {log_in()}")
        web.get(f"http://shop.test/sessions/{TOKEN}/orders")
        with contextlib.suppress(ValueError):
            get_error()
        return give_away(given)

    trace = blackbox.run(agent, TOKEN, workspace=folder, name=f"for {TOKEN}")
    assert_gone(project, trace)
    assert trace.files["session.bin"].content.value == {"size": 26}
    assert blackbox.load(trace.id).header("arguments")["args"] == [trace.steps[-1].input["access_token"]]
    replays(trace)


@pytest.mark.parametrize(
    "spell",
    [
        lambda token: f"use {token}, then {token}",
        lambda token: {token: [1]},
        lambda token: f"https://shop.test/?t={quote(token)}&page=2",
        lambda token: base64.b64encode(f"ann:{token}:x".encode()).decode(),
        lambda token: token.encode().hex(),
    ],
)
@pytest.mark.parametrize("source", [lambda: TOKEN, lambda: log_in().split()[1]], ids=["in the code", "served"])
@pytest.mark.slow
def test_a_replay_matches_an_earlier_request_that_held_it(project, spell, source, replays):
    def agent():
        token = source()
        echo(spell(token))
        return give_away(token)

    trace = blackbox.run(agent)
    assert json.dumps(spell(TOKEN)) not in everything(project)
    replays(trace)
    fork = blackbox.fork(trace, len(trace.steps), blackbox.Change("output", {"result": "other"}))
    assert fork.output == "other" and json.dumps(spell(TOKEN)) not in everything(project)
    assert_gone(project, fork)
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(trace, agent=lambda: (source(), echo(spell(TOKEN[::-1])), give_away(TOKEN))[2])


def test_it_leaves_a_stream_that_sent_it_in_pieces(project, provider, client, replays):
    provider.says(f"Use {TOKEN} now.")

    def agent():
        stream = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}], stream=True)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
        return give_away(text.split()[1])

    trace = blackbox.run(agent)
    stored = everything(project)
    assert not [at for at in range(len(TOKEN) - 4) if TOKEN[at : at + 5] in stored]
    assert trace.step(1).output["text"] == f"Use {trace.step(2).input['access_token']} now."
    replays(trace)


def test_a_uuid_that_was_a_secret_is_served_as_its_placeholder(project, replays):
    session = uuid.UUID(int=random.Random(1).getrandbits(128))
    get_session = blackbox.tool(lambda: session, name="get_session")
    trace = blackbox.run(lambda: give_away(str(get_session())))
    assert str(session) not in everything(project)
    replays(trace)


@pytest.mark.parametrize("seed", range(2))
def test_no_page_keeps_the_rows_that_were_replaced(project, seed):
    chance = random.Random(seed)
    seen = {}

    @blackbox.tool
    def get_page(number):
        text = chance.randbytes(chance.choice([20, 200, 3000])).hex()
        if number % 7 == 3:
            raise ValueError(f"{text[:99]} {TOKEN}")
        return f"{text} {TOKEN * (number % 2)}"

    def agent():
        for number in range(80):
            with contextlib.suppress(ValueError):
                echo(f"a near copy of {get_page(number)}")
        seen["before"] = packed_rows(project)
        give_away(TOKEN)
        seen["replaced"] = seen["before"] - packed_rows(project)

    # The files are read while the run is still open.
    look = blackbox.tool(lambda: seen.update(files=raw_files(project)), name="get_nothing")
    trace = blackbox.run(lambda: (agent(), look()))
    assert trace.status == "done" and len(seen["replaced"]) > 80
    # A row and its clean twin may be alike in parts.
    in_use = b"".join(packed_rows(project))
    pieces = {piece for row in seen["replaced"] for piece in (row[:48], row[-48:]) if len(row) > 60}
    assert not [piece for piece in pieces if piece not in in_use and piece in seen["files"]]
    assert_gone(project, trace)


def test_other_runs_that_share_its_content_stay_whole(project, ask, replays):
    def keeps():
        return ask(log_in())

    def overlaps():
        return echo(f"first stored by the run that is rewritten: {TOKEN}")

    others = [blackbox.run(keeps)]

    def agent():
        overlaps()
        others.append(contextvars.Context().run(blackbox.run, overlaps))
        keeps()
        return give_away(TOKEN)

    trace = blackbox.run(agent)
    assert TOKEN not in json.dumps(blackbox.load(trace.id).to_json())
    assert verify_store(Store()).problems == []
    for other in others:
        assert TOKEN in replays(other).output


def test_a_call_that_outlived_its_run_keeps_what_it_shares():
    began, may_end = threading.Event(), threading.Event()
    get_slowly = blackbox.tool(lambda: (began.set(), may_end.wait(), f"welcome {TOKEN}")[2], name="get_slowly")
    threads = []

    def leaves_early():
        threads.append(threading.Thread(target=contextvars.copy_context().run, args=[get_slowly]))
        threads[0].start()
        began.wait()

    other = blackbox.run(leaves_early)
    blackbox.run(lambda: (log_in(), may_end.set(), threads[0].join(), give_away(TOKEN)))
    assert blackbox.load(other.id).step(1).output == {"result": f"welcome {TOKEN}"}


@pytest.mark.parametrize("while_it_is_sent", [False, True])
def test_a_ledger_takes_the_rewritten_run_in_place_of_the_first(project, while_it_is_sent):
    topic = Topic()
    shipper = Shipper(Store(), topic, 1)

    def agent():
        log_in()
        if while_it_is_sent:
            topic.meanwhile.append(lambda: give_away(TOKEN))
        shipper.drain()
        return give_away(TOKEN)

    trace = blackbox.run(agent, name=f"for {TOKEN}")
    shipper.drain()
    assert TOKEN.encode() in topic.messages[0] and TOKEN.encode() not in b"".join(topic.messages[1:])

    ledger = Store(project / "ledger" / ".blackbox")
    for store in (ledger, Store()):
        with store.open(write=True, create=True) as connection:
            intake = MessageIntake(store, connection, [])
            assert {intake.take(data, {"offset": 0}) for data in topic.messages * 2} == {None}
    assert ledger.load(trace.id).to_json() | {"kafka": None} == blackbox.load(trace.id).to_json()
    collect_garbage(ledger)
    assert verify_store(ledger).problems == [] and TOKEN.encode() not in raw_files(project / "ledger")


def test_a_log_that_is_fed_by_another_process_removes_what_it_adopts(project):
    source = blackbox.run(log_in)
    remove_runs(Store(), [source.id])
    collect_garbage(Store())
    trace = blackbox.Trace()
    log = EventLog(trace, Redactor(), RunWriter(project / ".blackbox", trace))
    for event in source.events[:-1]:
        log.keep(event, durable=True)
    log.note(f"about {TOKEN}")
    Store().annotate(trace, "incident", evidence=TOKEN)
    log.redactor.adopt({TOKEN: "<secret:01234567>"})
    assert TOKEN.encode() not in raw_files(project)
    log.keep(source.events[-1], durable=True)
    log.flush()
    assert (trace.output, trace.notes) == ("welcome <secret:01234567>", ["about <secret:01234567>"])
    assert_gone(project, trace)


def test_what_a_removed_run_left_behind_does_not_break(project, client):
    def chat(*texts):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": text} for text in texts])

    remove_runs(Store(), [blackbox.run(lambda: chat(TOKEN, "and more")).id])
    blackbox.run(lambda: (chat(TOKEN, "and less"), give_away(TOKEN)))
    assert verify_store(Store()).problems == []


def test_a_reader_delays_it_only_until_it_is_done(project, monkeypatch):
    monkeypatch.setattr("blackbox.store.recording._READER_WAIT_SECONDS", 0.01)
    seen = []
    look = blackbox.tool(lambda: seen.append(TOKEN.encode() in raw_files(project)), name="get_nothing")

    def agent():
        log_in()
        with contextlib.closing(sqlite3.connect(project / ".blackbox" / "store.db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM runs").fetchall()
            give_away(TOKEN)
            look()
        look()

    assert blackbox.run(agent).status == "done"
    assert seen == [True, False]


def test_a_resume_removes_it_from_the_steps_before_the_stop(project):
    stops = [True]

    def agent():
        for _ in range(2):
            echo(TOKEN)
        if stops:
            raise KeyboardInterrupt
        give_away(TOKEN)
        return echo(TOKEN) and "done"

    with contextlib.suppress(KeyboardInterrupt):
        blackbox.run(agent)
    stops.clear()
    trace = blackbox.resume("last")
    assert (trace.output, len(trace.steps)) == ("done", 4)
    assert_gone(project, trace)


KILLED = """
    import os, signal, sys, blackbox

    get_greeting = blackbox.tool(lambda: sys.stdin.read(), name="get_greeting")

    @blackbox.tool
    def get_orders(access_token):
        if "recorded" in sys.argv and not os.path.exists("spare"):
            os.kill(os.getppid(), signal.SIGKILL)
        if not os.path.exists("spare"):
            os.kill(os.getpid(), signal.SIGKILL)

    def agent():
        get_orders(get_greeting())

    agent() if "recorded" in sys.argv else blackbox.run(agent)
"""


@pytest.mark.parametrize(
    "command", [(), pytest.param(("-m", "blackbox_cli", "record", "--", "python"), marks=pytest.mark.slow)]
)
def test_a_kill_right_afterwards_does_not_leave_it(project, shell, command):
    shell.write("agent.py", KILLED)
    assert shell.python(*command, "agent.py", "recorded" if command else "", stdin=TOKEN).code == -signal.SIGKILL
    assert TOKEN.encode() not in raw_files(project)
    assert_gone(project)
    assert len(blackbox.load("last").steps) == 2


@pytest.mark.slow
def test_a_recorded_command_with_it_among_its_arguments_replays(project, shell):
    shell.write("agent.py", KILLED.replace("sys.stdin.read()", "sys.argv[2]"))
    shell.write("spare", "")
    assert shell.blackbox("record", "--", "python", "agent.py", "recorded", TOKEN).code == 0
    assert_gone(project)
    assert shell.blackbox("replay", "last", "--json").json["status"] == "done"
