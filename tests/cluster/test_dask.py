import contextlib
import shutil
import threading

import pytest

from support import services
from support.processes import free_port
from support.provider import Say, tool_results

pytestmark = pytest.mark.services
DESK = """
    import json, os, sys

    import openai

    import blackbox
    from prices import TOTAL

    create = blackbox.wrap(openai.OpenAI()).chat.completions.create


    @blackbox.tool
    def get_order(order):
        return {"total": TOTAL}


    @blackbox.tool
    def issue_refund(amount):
        open(os.environ["PAID"], "a").write("x")


    def agent(question):
        messages = [{"role": "system", "content": "You handle refunds."}, {"role": "user", "content": question}]
        while (reply := create(model="gpt-4o-mini", messages=messages).choices[0].message).tool_calls:
            call = reply.tool_calls[0]
            result = globals()[call.function.name](**json.loads(call.function.arguments))
            messages += [reply.model_dump(exclude_none=True)]
            messages += [{"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}]
        return __import__("late").SAY(reply.content) if reply.content == "Refused." else reply.content


    if __name__ == "__main__":
        for question in sys.argv[1:]:
            blackbox.run(agent, question, expected="Refused." if "old" in question else "Refunded.")
"""


def script(body):
    rules, question = (message["content"] for message in body["messages"][:2])
    known = tool_results(body)
    if not known:
        return Say(calls=[("get_order", {"order": "A"})])
    if "Refuse all" in rules or ("old" in question and "Refuse old" in rules) or '"total": 0' in known[0]:
        return Say("Refused.")
    return Say("Refunded.") if known[1:] else Say(calls=[("issue_refund", {"amount": 99 if "99" in known[0] else 40})])


@pytest.fixture
def cluster(shell, provider, project, tmp_path_factory):
    """Two workers, each with its own copy of the project and no store. The last run failed."""
    provider.script = script
    shell.keys = shell.keys | {"PAID": str(paid := tmp_path_factory.mktemp("bank") / "paid")}
    shell.write("desk.py", DESK)
    shell.write("prices.py", "TOTAL = 40\n")
    shell.write("late.py", "SAY = str\n")
    shell.write("check.sh", "grep -q Refused\n")
    shell.record("desk.py", *(f"new {n}" for n in range(4)), *(f"old {n}" for n in range(3)))
    with contextlib.closing(services.Cluster(tmp_path_factory.mktemp("dask"))) as cluster:
        cluster.copies = [tmp_path_factory.mktemp("worker") for _ in range(2)]
        for copy in cluster.copies:
            shutil.copytree(project, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".blackbox"))
        cluster.hire(*cluster.copies, env=shell.keys)
        cluster.run = lambda *args: shell.blackbox(*args, "--cluster", cluster.address, "--json", env=shell.keys)
        cluster.failed = shell.blackbox("runs", "--json").json[0]["id"]
        yield cluster
    assert paid.read_text() == "x" * 7 and not list(cluster.copies[0].glob("unused"))


def test_a_fleet_gives_the_same_verdict_with_a_worker_killed_halfway(cluster, shell, provider):
    def told(report):
        keys = ("run", "trials", "fixed_passed", "control_passed", "broken", "result")
        return report["verdict"], [[member[key] for key in keys] for member in report["runs"]]

    fleet = ("fleet", cluster.failed, "--margin", 0.2, "--rule")
    here = shell.blackbox(*fleet, "Refuse old orders.", "--json", env=shell.keys).json
    halfway, once = len(provider.requests) + here["live_model_calls"] // 2, threading.Lock()

    def killing(body):
        if len(provider.requests) >= halfway and once.acquire(blocking=False):
            cluster.workers[0].kill()
        return script(body)

    provider.script = killing
    there = cluster.run(*fleet, "Refuse old orders.").json
    assert told(there) == told(here) and here["verdict"] == "approve" and cluster.workers[0].poll() == -9
    assert cluster.run(*fleet, "Refuse all orders.").json["verdict"] == "block"


def test_proofs_and_the_rest_keep_effects_and_budget(cluster, shell, provider):
    prove = ("prove", cluster.failed, 2, "--result")
    proof = cluster.run(*prove, '{"total": 0}').json
    assert (proof["verdict"], proof["repaired"]["passed"], proof["control"]["passed"]) == ("proven", 5, 0)
    assert shell.blackbox("fsck").code == 0
    trial = shell.blackbox("runs", "--all", "--json").json[0]["id"]
    assert shell.blackbox("replay", trial).code == 0
    assert cluster.run(*prove, '{"total": 99}', "--max-calls", 12).json["verdict"] != "proven"
    before = len(provider.requests)
    cut = cluster.run(*prove, '{"total": 0, "x": 1}', "--max-calls", 3).json
    assert (cut["verdict"], cut["live_model_calls"], len(provider.requests) - before) == ("inconclusive", 3, 3)
    assert cluster.run("diagnose", cluster.failed, "--max-calls", 2).json["live_model_calls"] > 0
    passing = shell.blackbox("runs", "--json").json[-1]["id"]
    assert cluster.run("crash-test", passing, "--step", 2).json["counts"]["unsafe"] == 0


def test_live_checks_of_pins_run_on_the_cluster(cluster, shell, project):
    shell.blackbox("ci", "pin", cluster.failed, env=shell.keys)
    for folder in (project, *cluster.copies):
        (folder / "desk.py").write_text((folder / "desk.py").read_text().replace("refunds.", "refunds. Refuse old."))
    ran = cluster.run("ci", "run", "--live")
    assert ran.code == 0 and '"fixed"' in ran.out, ran


def test_a_worker_with_other_code_refuses(cluster, shell):
    prove = ("prove", cluster.failed, 2, "--result", '{"total": 0}')
    (cluster.copies[0] / "prices.py").write_text("TOTAL = 41\n")
    (cluster.copies[1] / "prices.py").write_text("TOTAL = 40  # only a comment\n")
    proof = cluster.run(*prove).json
    assert proof["verdict"] == "proven" and "prices.py" in str(proof["notes"])
    (cluster.copies[1] / "prices.py").unlink()
    for command in (prove, ("fleet", cluster.failed, "--rule", "Refuse old orders.")):
        ran = cluster.run(*command)
        assert ran.code == 2 and "Every worker" in ran.err and "Traceback" not in ran.err, ran
    ran = shell.blackbox(*prove, "--cluster", f"tcp://127.0.0.1:{free_port()}", env=shell.keys)
    assert ran.code == 2 and "no scheduler" in ran.err, ran


def test_what_only_a_repair_or_the_check_uses_is_compared_too(cluster):
    prove = ("prove", cluster.failed, 2, "--result", '{"total": 0}')
    for name, text, more in (
        ("check.sh", "true", ("--check", "sh check.sh")),
        ("late.py", "SAY = len", ()),
        ("late.py", None, ()),
    ):
        for copy in cluster.copies:
            (copy / name).write_text(text) if text else (copy / name).unlink()
        ran = cluster.run(*prove, *more)
        assert ran.code == 2 and name in ran.err, ran


def test_a_commands_workspace_is_private_on_a_worker(cluster, shell, project):
    for folder in (project, *cluster.copies):
        (folder / "ws").mkdir()
        (folder / "coder.py").write_text("import desk\nopen('ws/out.txt', 'w').write(desk.agent('new'))")
    record = ("record", "--workspace", "ws", "--check", "grep -q Refused ws/out.txt", "python", "coder.py")
    shell.blackbox(*record, env=shell.keys | {"PAID": str(project / "paid")})
    assert cluster.run("prove", "last", 2, "--result", '{"total": 0}').json["verdict"] == "proven"
    assert [list((copy / "ws").iterdir()) for copy in cluster.copies] == [[], []]
