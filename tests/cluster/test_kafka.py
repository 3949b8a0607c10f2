import os
import random
import re
import sqlite3
import threading
import time

import msgspec
import psutil
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

import blackbox
from blackbox.store import Store
from support import services
from support.processes import free_port, until

pytestmark = pytest.mark.services
AGENT = """
    import os, sys, time

    import blackbox

    get_page = blackbox.tool(lambda run, page: time.sleep(0.02) or f"page {page} of {run}" * 50, name="get_page")


    def agent(run):
        return [len(get_page(run, page)) for page in range(20)]


    for number in range(int(sys.argv[2])):
        blackbox.run(agent, f"{sys.argv[1]}-{number}", expected=[])
"""
HANGS = """
    import os, sys, time

    import blackbox

    get_report = blackbox.tool(lambda: time.sleep(200), name="get_report")
    get_page = blackbox.tool(lambda page: time.sleep(0.2) or page, name="get_page")


    def busy():
        page = 0
        while not os.path.exists("enough"):
            page = get_page(page + 1)


    def pauses():
        blackbox.tool(lambda: time.sleep(4), name="get_slowly")()
        busy()


    agent = {"hangs": get_report, "busy": busy, "pauses": pauses}[sys.argv[1]]
    blackbox.run(agent, name=sys.argv[1], guardian=blackbox.Guardian(stall_seconds=1.5))
"""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with services.kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


class Site:
    """Hosts that share a project and a topic. Each has a store of its own, under its name."""

    def __init__(self, shell, project, address):
        self.shell, self.project, self.address, self.started = shell, project, address, []
        self.topic = f"t{os.urandom(4).hex()}"
        shell.write("blackbox.toml", f'[kafka]\ntopic = "{self.topic}"\npartitions = 4\nsource = true\n')
        shell.write("agent.py", AGENT)
        shell.write("hangs.py", HANGS)

    def env(self, host):
        return {"BLACKBOX_DIR": str(self.project / host), "BLACKBOX_KAFKA": self.address}

    def store(self, host):
        return Store(self.project / host)

    def start(self, host, *args):
        self.started.append(self.shell.start(*args, env=self.env(host)))
        return self.started[-1]

    def serve(self, host, *args):
        return self.start(host, "-m", "blackbox_cli", *args)

    def cli(self, host, *args):
        ran = self.shell.blackbox(*args, "--json", env=self.env(host))
        assert ran.code == 0, ran
        return ran.json

    def shippers(self):
        found = ((one, one.info["cmdline"] or [""]) for one in psutil.process_iter(["cmdline"]))
        return [one for one, words in found if words[-1].startswith(f"{self.project}/") and "shipper" in words[-2]]

    def read(self, kind="events"):
        # The end is reported only after a fetch that brings nothing, so that must be shorter than a heartbeat.
        brisk = {"enable.partition.eof": True, "fetch.wait.max.ms": 20}
        reader = Consumer({"bootstrap.servers": self.address, "group.id": "test"} | brisk)
        name = f"{self.topic}.{kind}"
        left, found = set(reader.list_topics(name, 20).topics[name].partitions), []
        reader.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in left])
        while left:
            if (record := reader.poll(1)) is not None and not record.error():
                found.append(record)
            elif record is not None and record.error().code() == KafkaError._PARTITION_EOF:
                left.discard(record.partition())
        reader.close()
        return found

    def write(self, pairs):
        producer = Producer({"bootstrap.servers": self.address, "enable.idempotence": True})
        for key, value in pairs:
            producer.produce(f"{self.topic}.events", value, key)
        assert not producer.flush(30)

    def hashes(self, *hosts):
        """By run: its status and verdict, the hash of each event, and the hash of each annotation."""
        found = {}
        for host in hosts:
            with self.store(host).open() as connection:
                for key, run in connection.execute("SELECT key, id FROM runs").fetchall():
                    summary = self.store(host).summary(run)
                    found[run] = [summary.status, summary.passed] + [
                        sorted(connection.execute(f"SELECT hash FROM {table} WHERE run = ?", (key,)))
                        for table in ("events", "annotations")
                    ]
        return found

    def count(self, host):
        try:
            return len(self.store(host).runs())
        except (blackbox.BlackboxError, sqlite3.Error):
            return 0


@pytest.fixture
def site(shell, project, broker):
    yield (site := Site(shell, project, broker.address))
    for process in site.started:
        process.kill()
        assert "Traceback" not in process.communicate()[1]
    for process in site.shippers():
        process.kill()


def test_kills_and_duplicates_leave_the_ledger_equal_to_the_producers(site, broker):
    ledger = site.serve("ledger", "ledger")
    first, second = site.start("a", "agent.py", "a", 60), site.start("b", "agent.py", "b", 500)
    until(lambda: site.count("ledger") >= 4)
    ledger.kill()
    site.serve("ledger", "ledger")
    until(lambda: site.count("ledger") >= 14)
    for shipper in site.shippers():
        shipper.kill()
    until(lambda: site.count("ledger") >= 24)
    broker.kill()
    before = site.count("a")
    until(lambda: site.count("a") > before + 3 and site.store("b").runs()[0].tool_calls in range(2, 9))
    second.kill()
    broker.start()
    assert first.wait(100) == 0 and first.stderr.read() == ""
    site.cli("a", "mark", "last", "pass")
    for host in "ab":
        site.cli(host, "ship", "--timeout", 90)
    site.started[-1].kill()
    site.write((record.key(), record.value()) for record in random.Random(1).sample(site.read(), 40))
    site.cli("a", "ship", "--all")
    taken = site.cli("ledger", "ledger", "--until-idle")
    wanted = site.hashes("a", "b")
    assert site.hashes("ledger") == wanted and taken["duplicates"] >= 100 and not site.read("dead")
    assert [one[0] for one in wanted.values()].count("crashed") == 1 and site.cli("ledger", "fsck")
    assert site.cli("rebuilt", "ledger", "--until-idle")["runs"] == len(wanted) and site.hashes("rebuilt") == wanted
    assert site.cli("rebuilt", "ledger", "--until-idle")["duplicates"] == 0
    assert site.cli("rebuilt", "ledger", "--until-idle", "--from-start")["runs"] == 0


def test_a_run_is_shown_replayed_and_forked_on_another_host(site, shell, provider):
    shell.write(
        "talks.py",
        """
        import os, random, blackbox, openai

        client = blackbox.wrap(openai.OpenAI())
        get_dump = blackbox.tool(lambda key: random.Random(1).randbytes(1_500_000).hex(), name="get_dump")


        def agent():
            messages, size = [], len(get_dump(os.environ["OPENAI_API_KEY"]))
            for turn in range(30):
                messages.append({"role": "user", "content": f"turn {turn} " + "words " * 2000})
                client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            return size


        blackbox.run(agent)
        """,
    )
    provider.says("fine")
    shell.record("talks.py", env=site.env("a"))
    site.cli("a", "ship")
    assert site.cli("a", "ship")["events"] == 0 and site.cli("b", "ledger", "--until-idle")["steps"] == 31
    sent = {record.value() for record in site.read()}
    assert max(map(len, sent)) < 600_000 and not any(shell.keys["OPENAI_API_KEY"].encode() in value for value in sent)
    # The shipper in the background may have sent it as well.
    assert 1 <= sum(value.count(b"turn 0 words") for value in sent) <= 2
    there, here = (site.cli(host, "show", "last") for host in "ba")
    place = there.pop("kafka")
    assert there | {"kafka": None} == here and place["topic"] == f"{site.topic}.events"
    assert f"partition {place['partition']}" in shell.blackbox("show", "last", env=site.env("b")).out
    assert site.cli("b", "replay", "last")["output"] == 3_000_000
    fork = site.cli("b", "fork", "last", 1, "--result", '"abc"')
    assert (fork["output"], fork["live_model_calls"]) == (3, 0)
    shell.blackbox("resume", here["id"], env=site.env("b")).refused()


def test_malformed_messages_go_to_the_dead_letters_and_block_nothing(site, shell):
    shell.record("agent.py", "a", 1, env={"BLACKBOX_DIR": str(site.project / "a")})
    site.cli("a", "ship")
    (good,) = site.read()
    message, other = msgspec.msgpack.decode(good.value()), {"run": "abcdef123456"}
    edited = [event.replace(b"get_page", b"get_cash") for event in message["events"]]
    bad = {
        "not a message": b"\xff{",
        "version 9": message | {"v": 9},
        "their hash": message | other | {"events": edited},
        "follows event 3": message | other | {"after": 3},
        "contradicts": message | {"head": b"x" * 32},
        "missing": message
        | other
        | {"events": [re.sub(rb'"[0-9a-f]{4}(?=[0-9a-f]{28})', b'"0000', message["events"][0])]},
        "malformed": message | other | {"events": [b"[]"]},
        "not arrived": {"kind": "note", "data": b"{}"} | other,
    }
    site.write((good.key(), one if isinstance(one, bytes) else msgspec.msgpack.encode(one)) for one in bad.values())
    site.write([(good.key(), None)])
    shell.record("agent.py", "a", 4, env={"BLACKBOX_DIR": str(site.project / "a")})
    site.cli("a", "ship")
    assert site.cli("b", "ledger", "--until-idle")["dead"] == len(bad) + 1 and site.hashes("b") == site.hashes("a")
    reasons = [dict(record.headers())["reason"].decode() for record in site.read("dead")]
    assert [word for word, reason in zip(bad, reasons, strict=False) if word not in reason] == []


def test_a_group_shares_the_runs_and_each_is_whole(site, shell):
    ledgers = [site.serve(host, "ledger", "--group", site.topic) for host in "xy"]
    admin = AdminClient({"bootstrap.servers": site.address})

    def members():
        try:
            return admin.describe_consumer_groups([site.topic])[site.topic].result().members
        except KafkaException:
            return []

    until(lambda: [len(member.assignment.topic_partitions) for member in members()] == [2, 2])
    shell.record("agent.py", "a", 20, env=site.env("a"))
    until(lambda: site.hashes("x", "y") == site.hashes("a"))
    assert site.count("x") and site.count("y") and site.count("x") + site.count("y") == 20
    assert [ledger.poll() for ledger in ledgers] == [None, None]


def test_a_stalled_run_on_another_host_is_cancelled_once(site):
    site.serve("ledger", "ledger")
    # It is the first on its host, so the shipper that has to cancel it is one that it started.
    hung = site.start("a", "hangs.py", "hangs")
    until(lambda: site.count("ledger") == 1)
    neighbours = [site.start(host, "hangs.py", "busy") for host in "ab"]
    until(lambda: site.count("ledger") == 3)
    site.serve("ledger", "guardian", "watch"), site.serve("ledger", "guardian", "watch")
    until(lambda: site.store("ledger").runs(name="hangs")[0].status == "stopped")
    hung.wait(20)
    until(lambda: site.cli("ledger", "guardian", "incidents"))
    time.sleep(2)
    (site.project / "enough").touch()
    assert [process.wait(20) for process in neighbours] == [0, 0] and len(site.read("commands")) == 1
    until(lambda: [run.status for run in site.store("ledger").runs(name="busy")] == ["done", "done"])
    assert [(one["name"], one["rule"]) for one in site.cli("ledger", "guardian", "incidents")] == [("hangs", "stall")]


def test_a_ledger_catches_up_and_a_stall_is_noticed_on_a_topic_that_is_never_quiet(site):
    site.start("a", "hangs.py", "hangs")
    until(lambda: site.count("a") and site.cli("a", "ship"))
    first, stop = site.read()[0], threading.Event()

    def chatter():
        producer = Producer({"bootstrap.servers": site.address, "linger.ms": 0})
        while not stop.wait(0.01):
            producer.produce(f"{site.topic}.events", first.value(), first.key())

    (thread := threading.Thread(target=chatter)).start()
    site.serve("ledger", "ledger")
    try:
        assert site.serve("once", "ledger", "--until-idle").wait(60) == 0 and site.count("once") == 1
        until(lambda: site.count("ledger"))
        site.serve("ledger", "guardian", "watch")
        until(lambda: site.store("ledger").runs()[0].status == "stopped", 30)
    finally:
        stop.set()
        thread.join()


def test_a_ledger_that_lags_is_no_stall_and_a_person_can_stop_a_run(site):
    ledger, busy = site.serve("ledger", "ledger"), site.start("a", "hangs.py", "busy")
    site.start("b", "hangs.py", "pauses")
    until(lambda: site.count("ledger") == 2)
    ledger.kill()
    site.serve("ledger", "guardian", "watch")
    time.sleep(7)
    site.serve("ledger", "ledger")
    until(lambda: site.store("ledger").runs(name="pauses")[0].tool_calls > 5)
    time.sleep(2)
    assert not site.read("commands") and busy.poll() is None
    assert site.cli("ledger", "guardian", "stop", site.store("a").runs()[0].id)["status"] == "stopped"
    assert site.store("b").runs()[0].status == "running"


def test_an_agents_budget_holds_across_hosts(site, shell):
    site.serve("ledger", "ledger")
    agents = [site.start(host, "hangs.py", "busy") for host in "ab"]
    until(lambda: site.count("ledger") == 2)
    shell.write("watcher/blackbox.toml", f'[kafka]\ntopic = "{site.topic}"\n[guardian.agents.busy]\nmax_steps = 60\n')
    watch = shell.start("-m", "blackbox_cli", "guardian", "watch", env=site.env("ledger"), cwd=site.project / "watcher")
    site.started.append(watch)
    for process in agents:
        process.wait(60)
    runs = [site.store(host).runs()[0] for host in "ab"]
    assert all(run.status == "stopped" and "max_steps" in run.error for run in runs), runs
    assert sum(run.tool_calls for run in runs) >= 60


def test_without_a_broker_runs_wait_and_settings_reach_the_client(shell, project):
    site = Site(shell, project, f"127.0.0.1:{free_port()}")
    assert shell.record("agent.py", "a", 2, env=site.env("a")).err == ""
    for process in until(site.shippers):
        process.kill()
    shell.blackbox("ship", "--timeout", 1, env=site.env("a")).refused(site.address, "Nothing is lost")
    shell.blackbox("ledger", "--until-idle", "--timeout", 1, env=site.env("b")).refused(site.address)
    shell.blackbox("ship").refused("--kafka")
    for client, words in {
        'security.protocol = "SSL"\nssl.ca.location = "nowhere.pem"': "ssl.ca.location",
        'sasl.password = "$NO_SUCH_SECRET"': "NO_SUCH_SECRET",
    }.items():
        shell.write("blackbox.toml", f"[kafka.client]\n{client}\n")
        shell.blackbox("ship", env=site.env("a")).refused(words)
    assert [run.status for run in site.store("a").runs()] == ["done", "done"]


def test_ledgers_agree_on_order_and_marks_and_one_does_not_stop_another(site, shell):
    shell.record("agent.py", "a", 8, env=site.env("a"))
    site.cli("a", "ship")
    site.cli("b", "ledger", "--until-idle")
    assert site.cli("b", "runs") == site.cli("a", "runs")
    shell.blackbox("mark", "last", "fail", env={"BLACKBOX_DIR": str(site.project / "a")})
    site.cli("b", "mark", "last", "pass")
    site.serve("b", "ledger")
    until((site.project / "b" / "ledger.live").exists)
    site.cli("b", "ledger", "--until-idle")
    site.cli("a", "ship")
    until(lambda: len(site.store("b").load("last").annotations) == 2)
    assert site.store("b").load("last").passed and site.store("b").runs()[0].passed
    until(lambda: site.cli("c", "ledger", "--until-idle") and site.hashes("c") == site.hashes("b"))
