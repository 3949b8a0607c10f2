import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import blackbox

pytestmark = pytest.mark.slow
SHOP = """
    import asyncio, os, random, sys, time

    import blackbox
    from openai import OpenAI

    client = blackbox.wrap(OpenAI())


    def happen(line):
        open("world.txt", "a").write(line + "\\n")
        if os.environ.get("DIE") == line:
            os.kill(os.getpid(), 9)
        time.sleep(float(os.environ.get("SLOW", 0)))
        return line


    @blackbox.tool(effect="local")
    def add(cart, item):
        cart.append(item)


    get_stock = blackbox.tool(lambda: happen("stock"), name="get_stock")
    send_mail = blackbox.tool(lambda text: happen("mail"), name="send_mail")
    charge = blackbox.tool(lambda: happen("charge"), name="charge_card")
    helper = blackbox.tool(lambda: [send_mail("inner"), get_stock()], name="research", effect="read")


    def shop():
        cart = []
        add(cart, "tea")
        asked = [{"role": "user", "content": f"{random.random()} {time.time()}" + os.environ.get("EDIT", "")}]
        client.chat.completions.create(model="m", messages=asked)
        return [cart, helper(), charge()]


    print(blackbox.run(shop).output)
"""


@pytest.fixture(params=["function", "command"])
def crash(shell, request):
    def crash(at):
        shell.write("shop.py", SHOP)
        start = ("-m", "blackbox_cli", "record", "--", "python") * (request.param == "command")
        assert shell.python(*start, "shop.py", env=shell.keys | {"DIE": at}).code == -9
        return blackbox.load("last").id

    return crash


def world():
    return Path("world.txt").read_text().split()


def test_a_crashed_run_goes_on_where_it_was(crash, shell, provider):
    run = crash("stock")
    assert "OPENAI_API_KEY" not in os.environ
    assert shell.blackbox("resume", run, "--json", env=shell.keys | {"EDIT": "!"}).json["status"] == "diverged"
    assert world() == ["mail", "stock"]
    resumed = shell.blackbox("resume", run, "--json", env=shell.keys).json
    assert (resumed["id"], resumed["status"]) == (run, "done") and "[['tea'], ['mail', 'stock'], 'charge']" in str(
        resumed["output"]
    )
    assert (world(), len(provider.requests), len(resumed["steps"])) == (["mail", "stock", "stock", "charge"], 1, 6)
    assert shell.blackbox("replay", run).code == shell.blackbox("fsck").code == 0
    shell.blackbox("resume", run).refused("nothing to resume")


@pytest.mark.parametrize(
    ("flags", "charges", "said"), [(["--rerun"], 2, "'charge'"), (["--result", '"ch_1"'], 1, "ch_1")]
)
def test_a_payment_in_flight_waits_for_a_person(crash, shell, flags, charges, said):
    run = crash("charge")
    for _ in range(2):
        held = shell.blackbox("resume", run, env=shell.keys)
        assert held.code == 1 and "may have happened" in held.out and world().count("charge") == 1
    assert len(blackbox.load(run).incidents) == 1
    assert said in str(shell.blackbox("resume", run, *flags, "--json", env=shell.keys).json["output"])
    assert world().count("charge") == charges and shell.blackbox("replay", run).code == 0


def test_two_resumes_cannot_both_win(crash, shell):
    run = crash("stock")
    all_ = [shell.start("-m", "blackbox_cli", "resume", run, env=shell.keys | {"SLOW": "0.3"}) for _ in range(3)]
    assert sorted((one.communicate(), one.returncode)[1] for one in all_) == [0, 2, 2]
    assert world().count("charge") == 1


def test_only_an_original_run_is_resumed(shop, cli):
    held = blackbox.fork(shop.run(), 2, blackbox.Change("rerun"))
    cli("resume", held.id).refused("a fork")


def test_200_kills_lose_no_step_and_repeat_no_write():
    script = Path(__file__).parents[2] / "benchmarks" / "kills.py"
    ran = subprocess.run([sys.executable, script, "--json"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr[-3000:]
    assert json.loads(ran.stdout)["kills"] >= 200 and json.loads(ran.stdout)["writes in doubt"] > 10


def test_the_demo_gives_every_outcome_however_it_is_killed(shell):
    rng, kills = random.Random(), []
    while True:
        demo = shell.start("-m", "blackbox_cli", "demo", "guardian", "--json", start_new_session=True)
        try:
            out, err = demo.communicate(timeout=(wait := rng.uniform(0.5, 2.2)) if len(kills) < 10 else 100)
            break
        except subprocess.TimeoutExpired:
            kills.append(wait)
            os.killpg(demo.pid, signal.SIGKILL)
            demo.communicate()
            time.sleep(0.05)
    assert demo.returncode == 0, (kills, out, err)
    outcomes = {one["agent"]: one["status"] for one in json.loads(out)}
    assert {name for name, status in outcomes.items() if status != "done"} == {"looper", "overspender", "liar"}
    assert kills and len(outcomes) == 8


def test_what_a_resume_does_in_memory_stays_done():
    sent, stops = [], iter([True, False])

    @blackbox.tool(effect="write")
    def send(text):
        sent.append(text)

    def agent():
        send("first")
        if next(stops):
            raise KeyboardInterrupt
        send("second")

    with pytest.raises(KeyboardInterrupt):
        blackbox.run(agent)
    sent.append("by somebody else")
    assert blackbox.resume("last").status == "done" and sent == ["first", "by somebody else", "second"]
