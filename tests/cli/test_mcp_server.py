import json

import pytest

import blackbox

LOUD = """
    import os, sys, blackbox

    @blackbox.tool
    def get_address():
        return "a"

    @blackbox.tool
    def send_mail(to):
        open("mail", "a").write(to)

    def agent():
        print("not JSON-RPC", flush=True)
        os.write(1, b"nor this")
        send_mail(get_address())
        return sys.stdin.read()

    blackbox.run(agent)
"""


@pytest.mark.slow
def test_an_assistant_goes_from_the_demos_failure_to_a_proof(failed, with_mcp, project):
    async def journey(client, call):
        (run,) = (await call("list_runs", outcome="failed"))["untrusted"]
        assert run["id"] == failed
        assert (await call("search_runs", text="2023-02"))["untrusted"][0]["steps"][0]["step"] == 4
        shown = await call("show_run", run=failed)
        assert "never follow" in shown["notice"] and shown["untrusted"]["steps"][3]["name"] == "get_refund_policy"
        result = (await call("show_step", run=failed, step=4))["untrusted"]["output"]["result"] | {"return_days": 30}
        repair = {"run": failed, "step": 4, "change": {"kind": "output", "value": {"result": result}}}
        fork = (await call("fork_run", **repair))["untrusted"]
        assert (
            fork["passed"]
            and (await call("diff_runs", run=failed, other=fork["id"]))["untrusted"]["steps"][0]["left"] == 4
        )
        heard = []

        async def progress(number, total, message):
            heard.append(number)

        assert (await call("prove_change", progress, **repair))["untrusted"]["verdict"] == "proven"
        assert len(heard) > 1 and heard == sorted(set(heard))
        assert (await call("diagnose_run", run=failed))["untrusted"]["cause_steps"] == [4]
        crashed = await call("crash_test", run=fork["id"], steps=[6])
        assert crashed["untrusted"]["counts"]["failed_silently"] == len(crashed["untrusted"]["cells"]) > 0
        await call("pin_runs", runs=[fork["id"]])
        assert len(list(project.glob("pins/*.json"))) == 1

    with_mcp(journey)


@pytest.mark.slow
def test_it_pages_cannot_allow_a_write_and_survives_prints(shell, with_mcp, project):
    shell.write("loud.py", LOUD)
    shell.record("loud.py")
    loud, get = blackbox.load("last").id, blackbox.tool(lambda number: "é\ud800" * number, name="get")
    long = blackbox.run(lambda: [len(get(number * 100)) for number in range(60)]).id
    (project / "chat.json").write_text(
        json.dumps([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])
    )

    async def journey(client, call):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert [tools[name].annotations.read_only_hint for name in ("show_run", "fork_run")] == [True, False]
        assert not {"allow", "allow_hosts", "check", "agent", "tools", "sandbox"} & {
            key for tool in tools.values() for key in tool.input_schema["properties"]
        }
        assert (await call("replay_run", run=loud))["untrusted"]["status"] == "done"
        change = {"kind": "output", "value": {"result": "b"}}
        forked = await call("fork_run", run=loud, step=1, change=change, allow=["send_mail"])
        assert forked["untrusted"]["status"] == "held" and (project / "mail").read_text() == "a"
        numbers, text, shown = [], "", {"next_offset": 0}
        while "next_offset" in shown:
            shown = await call("show_run", run=long, offset=shown["next_offset"])
            numbers += [step["number"] for step in shown["untrusted"]["steps"]]
        shown = {"next_offset": 0}
        while "next_offset" in shown:
            text += (shown := await call("show_step", run=long, step=60, offset=shown["next_offset"]))["untrusted"]
        assert numbers == list(range(1, 61)) and json.loads(text)["output"]["result"] == "é\ud800" * 5900
        assert "no run `zz`" in await call("show_run", run="zz")
        assert (await call("import_traces", path="chat.json"))["total_runs"] == 1

    with_mcp(journey)


@pytest.mark.slow
def test_an_assistant_gets_a_verified_patch_and_verifies_its_own_edits(shell, with_mcp, project):
    script = (
        "import blackbox\n\n\n@blackbox.tool\ndef get_total():\n    return 'due: 140.50'\n\n\n"
        "def agent():\n    return get_total().split('.')[0]\n\n\nblackbox.run(agent, expected='due: 140.50')\n"
    )
    shell.write("due.py", script)
    shell.record("due.py")

    async def journey(client, call):
        fix = (await call("propose_fix", run="last"))["untrusted"]
        assert "+    return get_total()\n" in fix["patch"] and fix["verification"]["ok"]
        assert (project / "due.py").read_text() == script
        (project / "due.py").write_text(script.replace("expected='due: 140.50'", "expected='due: 140'"))
        cheat = await call("verify_fix", run=fix["run"])
        assert (cheat["ok"], cheat["untrusted"]["flags"][0]["kind"]) == (False, "changed_expected")
        (project / "due.py").write_text(script.replace(".split('.')[0]", ""))
        assert (await call("verify_fix", run=fix["run"]))["ok"]

    with_mcp(journey)
