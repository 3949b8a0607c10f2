import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import blackbox
from blackbox.demo import research
from support.processes import until


@pytest.fixture
def repository(cli, project, monkeypatch):
    monkeypatch.delenv("BLACKBOX_DIR")
    assert cli("demo", "evidence").code == 0
    monkeypatch.chdir(project / "evidence-demo")
    return project / "evidence-demo"


def statuses(cli):
    return [one["status"] for one in cli("claim", "list", "--json").json]


@pytest.mark.slow
def test_a_quiet_edit_is_noticed_spreads_and_is_rechecked(repository, cli):
    accuracy, _, typical, verdict = cli("claim", "check", "--json").json
    assert (typical["assumption"], verdict["assumes"]) == (True, [typical["id"]])
    cli("demo", "evidence", "--break")
    ran = cli("claim", "check")
    assert ran.code == 1 and "grader.py: is_correct() changed" in ran.out
    assert statuses(cli) == ["stale", "valid", "valid", "stale"]
    reach = {"functions": ["is_correct"], "runs": [accuracy["run"]], "claims": [accuracy["id"], verdict["id"]]}
    assert cli("edits", "--json").json == [{"file": "grader.py", "change": "modified"} | reach]
    ran = cli("claim", "recheck", "--json")
    assert ran.code == 1 and (ran.json[0]["value"], ran.json[0]["status"]) == (1.0, "stale")
    cli("edits", "report", "model.py", "--why", "x").refused("no unreported edit")
    assert cli("edits", "report", "grader.py", "--why", "Rounding.").code == cli("edits", "--check").code == 0
    assert statuses(cli)[0] == "stale"
    cli("demo", "evidence", "--restore")
    assert cli("claim", "check").code == 0
    (repository / "model.py").write_text((repository / "model.py").read_text().replace("number / 2", "0.5 * number"))
    assert (cli("claim", "check").code, cli("claim", "recheck").code, cli("claim", "check").code) == (1, 0, 0)


def test_a_false_citation_is_refused_and_logged(repository, cli):
    accuracy, count, typical, verdict = cli("claim", "list", "--json").json
    run = ("--run", accuracy["run"])
    cases = [
        (("add", "x", "--run", "ffff", "--cite", "results.json#accuracy"), "no run"),
        (("add", "x", *run, "--cite", "counts.json#examples"), "did not write counts.json"),
        (("add", "x", *run, "--cite", "results.json#recall"), "no field `recall`"),
        (("add", "x", *run, "--cite", "step:1"), "no step 1"),
        (("add", "Accuracy is 0.95", *run, "--cite", "results.json#accuracy"), "wrote 0.6"),
        (("add", "x", *run), "--cite"),
        (("add", " "), "not empty"),
        (("add", "x", "--on", "c0000000x"), "is no claim"),
        (("amend", accuracy["id"], "--on", verdict["id"]), "cycle"),
    ]
    for words, reason in cases:
        cli("claim", *words).refused(reason)
    (repository / "results.json").write_text('{"accuracy": 0.99}')
    cli("claim", "add", "x", *run, "--cite", "results.json#accuracy").refused("has been edited")
    refusals = [one for one in cli("claim", "log", "--json").json if one["kind"] == "refusal"]
    assert len(refusals) == len(cases) + 1 and all("command line" in one["who"] for one in refusals)
    assert "not by a recorded run" in cli("claim", "check").out
    assert cli("claim", "amend", typical["id"], "--run", count["run"], "--cite", "counts.json#examples").code == 0
    assert cli("claim", "list", "--json").json[-1]["assumes"] == []
    assert (
        cli("claim", "retract", accuracy["id"], "--why", "x").code == 0 and "was withdrawn" in cli("claim", "check").out
    )


@pytest.mark.parametrize(
    ("name", "text", "field", "value"),
    [
        ("a.json", '\ufeff{"a": [{"b.c": 1}, {"d": 2.5}]}', "a[1].d", 2.5),
        ("a.jsonl", '{"loss": 3}\r\n{"loss": 2}\r\n{"done": true}\r\n', "loss", 2),
        ("a.csv", 'model; "f1"\r\nx;0.5\r\ny;0.75\r\n\r\n', "f1", 0.75),
        ("a.csv", "model,f1\nx,0.5\ny,0.75\n", "0.model", "x"),
        ("a.yaml", "scores:\n  f1: 0.5\n", "/scores/f1", 0.5),
        ("a.toml", "[scores]\nf1 = 0.5\n", "scores.f1", 0.5),
        ("a.log", "epoch 1 loss=3\nfinal test accuracy: 0.9.\n", "accuracy", 0.9),
    ],
)
def test_a_field_is_read_from_any_usual_file(cli, project, name, text, field, value):
    run = blackbox.run(lambda: (project / name).write_bytes(text.encode()))
    assert cli("claim", "add", "So.", "--run", run.id, "--cite", f"{name}#{field}", "--json").json["value"] == value


def test_of_a_log_only_what_the_run_added_can_be_cited_and_so_can_a_step(cli, project):
    (project / "log.txt").write_text("old=1\n")
    get = blackbox.tool(lambda: {"total": 7}, name="get")

    def agent():
        with open("log.txt", "a") as file:
            file.write(f"new={get()['total']}\n")

    blackbox.run(agent)
    cli("claim", "add", "So.", "--run", "last", "--cite", "log.txt#old").refused("no field")
    for cite in ("log.txt#new", "step:1#result.total", "1#total"):
        assert cli("claim", "add", "So.", "--run", "last", "--cite", cite, "--json").json["value"] == 7


@pytest.mark.slow
def test_many_small_tweaks_raise_one_decision_that_a_person_answers(repository, cli, shell):
    for steps in range(4, 10):
        assert len(cli("decide", "--json").json) == (1 if steps <= 7 else 2)
        (repository / "model.py").write_text(research.FILES["model.py"].replace("3", str(steps)))
        shell.blackbox("record", "--", sys.executable, "evaluate.py")
    assert "model.py: STEPS" in cli("decide", "--json").json[1]["evidence"][0]
    asking = shell.start("-m", "blackbox_cli", "decide", "ask", "Ship?", "--evidence", "It is late.", "--json")
    name = until(lambda: cli("decide", "--json").json[2:])[0]["id"]
    cli("decide", "answer", name, "maybe").refused("yes, no")
    assert cli("decide", "answer", name, "no", "--why", "Not yet.").code == 0
    assert json.loads(asking.communicate()[0])["answer"]["why"] == "Not yet."


def test_init_merges_once_and_its_hooks_refuse_unreported_edits(cli, project, shell):
    def git(*args):
        return subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args], capture_output=True
        ).returncode

    def contents():
        return {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}

    git("init")
    (project / "AGENTS.md").write_bytes(b"\xef\xbb\xbf# Ours\r\n")
    (project / ".mcp.json").write_text("{oops")
    before = contents()
    cli("init").refused(".mcp.json")
    assert contents() == before
    (project / ".mcp.json").write_text('{"mcpServers": {"other": {}}}')
    assert cli("init", "--hooks").code == 0
    before = contents()
    assert {one["change"] for one in cli("init", "--hooks", "--json").json} == {"kept"} and contents() == before
    assert before[project / "AGENTS.md"].startswith(b"\xef\xbb\xbf# Ours\r\n\r\n<!-- blackbox -->\r\n")
    assert (
        list(json.loads(before[project / ".mcp.json"])["mcpServers"]) == ["other", "blackbox"]
        and cli("models").code == 0
    )
    shell.write("new.py", "x = 1")
    assert (git("add", "."), git("commit", "-m", "x")) == (0, 1)
    assert [cli("edits", "--hook", input=json.dumps({"stop_hook_active": again})).code for again in (False, True)] == [
        2,
        0,
    ]
    assert cli("edits", "report", ".", "--why", "A start.").code == git("commit", "-m", "x") == 0
    (project / "models.yaml").unlink()
    (project / "models.yaml").symlink_to(project.parent / "elsewhere.yaml")
    cli("init").refused("outside")


@pytest.mark.slow
def test_an_assistant_claims_over_mcp_and_cannot_answer(repository, cli, with_mcp):
    async def names(client, call):
        assert not {"run_command", "answer"} & {tool.name for tool in (await client.list_tools()).tools}

    async def journey(client, call):
        run = (await call("run_command", command=[sys.executable, "evaluate.py"]))["untrusted"]
        assert run["wrote"] == ["results.json"] and "wrote 0.6" in await call(
            "claim", text="It is 99%.", run=run["id"], cite="results.json#accuracy"
        )
        claim = (await call("claim", text="It is 60%.", run=run["id"], cite="results.json#accuracy"))["untrusted"]
        research.set_grader(repository, loose=True)
        now = await call("overview")
        assert (now["stale"], now["untrusted"]["claims"][0]["changed"]) == (3, ["grader.py: is_correct() changed"])
        assert claim["id"] in (await call("report", files=["grader.py"], why="Rounding."))["untrusted"][0]["claims"]
        asked = (await call("decide", question="Keep it?", options=["keep", "undo"], evidence=[claim["id"]], wait=0))[
            "untrusted"
        ]
        assert asked["status"] == "waiting" and "(stale): It is 60%." in cli("decide").out
        cli("decide", "answer", asked["id"], "undo")
        assert (await call("await_decision", decision=asked["id"]))["untrusted"]["answer"]["choice"] == "undo"
        research.set_grader(repository, loose=False)
        assert (await call("overview"))["stale"] == 0

    with_mcp(names)
    with_mcp(journey, "--allow-run")
    assert [one["kind"] for one in cli("claim", "log", "--json").json if one["who"].endswith("(MCP)")] == [
        "refusal",
        "claim",
        "report",
        "decision",
    ]


@pytest.mark.slow
def test_the_board_follows_a_break_and_its_history(repository, serve, page, cli):
    server = serve()
    page.goto(f"{server.page}#/evidence")
    expect(page.locator(".claim")).to_have_count(4)
    assert server.post(
        "/api/claims", json={"text": "<b>Again</b>", "on": [cli("claim", "list", "--json").json[0]["id"]]}
    ).is_success
    cli("demo", "evidence", "--break")
    expect(page.locator(".claim .badge.bad")).to_have_count(3)
    expect(page.locator(".claim code.error").last).to_have_text("is_correct()")
    page.get_by_role("button", name="Recheck").click()
    expect(page.locator(".claim", has_text="gave 1.0 instead of 0.6")).to_have_count(1)
    page.get_by_label("Why grader.py was edited").fill("Rounding.")
    page.get_by_role("button", name="Report").click()
    page.get_by_role("button", name="add steps").click()
    expect(page.locator(".edit, .decision")).to_have_count(0)
    cli("demo", "evidence", "--restore")
    expect(page.locator(".claim .badge.good")).to_have_count(4)
    page.get_by_label("History").fill("8")
    expect(page.locator(".claim .badge.bad")).to_have_count(3)
    expect(page.locator(".claim b")).to_have_count(0)


@pytest.mark.slow
def test_a_recheck_holds_a_write_that_todays_code_has_gained(shell, cli, project):
    experiment = """
        import json, pathlib, blackbox

        @blackbox.tool(effect="write")
        def send_warning():
            pathlib.Path("sent").touch()

        accuracy = {accuracy}
        if accuracy < 0.9:
            send_warning()
        pathlib.Path("results.json").write_text(json.dumps(dict(accuracy=accuracy)))
    """
    shell.write("evaluate.py", experiment.format(accuracy=0.91))
    assert shell.blackbox("record", "--", "python", "evaluate.py").code == 0
    assert cli("claim", "add", "Accuracy is 0.91", "--run", "last", "--cite", "results.json#accuracy").code == 0
    shell.write("evaluate.py", experiment.format(accuracy=0.5))
    ran = shell.blackbox("claim", "recheck")
    assert ran.code == 2 and "`send_warning` was held" in ran.err
    recheck = blackbox.load("last")
    assert (recheck.status, recheck.steps[-1].name) == ("held", "send_warning")
    assert not (project / "sent").exists() and statuses(cli) == ["stale"]


@pytest.mark.slow
def test_a_recheck_holds_a_post_that_todays_code_has_gained(shell, cli, provider):
    experiment = "import pathlib, urllib.request\npathlib.Path('results.json').write_text('{\"accuracy\": 0.9}')\n"
    shell.write("evaluate.py", experiment)
    assert shell.blackbox("record", "--", "python", "evaluate.py").code == 0
    assert cli("claim", "add", "Accuracy is 0.9", "--run", "last", "--cite", "results.json#accuracy").code == 0
    shell.write("evaluate.py", f"{experiment}urllib.request.urlopen('{provider.root}/scores', b'{{}}')")
    assert "`POST 127.0.0.1/scores` was held" in shell.blackbox("claim", "recheck").err and not provider.requests


@pytest.mark.slow
def test_a_recheck_does_not_vouch_for_a_changed_tool_that_it_served(shell, cli):
    experiment = """
        import json, pathlib, blackbox

        @blackbox.tool(effect="write")
        def train():
            return {accuracy}

        pathlib.Path("results.json").write_text(json.dumps(dict(accuracy=train())))
    """
    shell.write("train.py", experiment.format(accuracy=0.91))
    assert shell.blackbox("record", "--", "python", "train.py").code == 0
    assert cli("claim", "add", "Accuracy is 0.91", "--run", "last", "--cite", "results.json#accuracy").code == 0
    shell.write("train.py", experiment.format(accuracy=0.2))
    shell.blackbox("claim", "recheck").refused("`train` has changed")
    assert statuses(cli) == ["stale"]
