"""Unmodified scripts on the real frameworks. Each runs in processes of its own, since instrumenting is for good."""

import json
import shutil
from pathlib import Path

import pytest

import blackbox
from support.provider import Say, history

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
QUIET = {"LANGSMITH_TRACING": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
FORECAST = """
MODEL, QUESTION = "gpt-4o-mini", "Do I need an umbrella in Pune or in Goa?"

def lookup(city):
    with open("executed", "a") as file:
        file.write(city + "\\n")
    return {"city": city, "rain": city == "Oslo"}
"""


def forecaster(body):
    offered = [tool.get("function", tool)["name"] for tool in body.get("tools") or ()]
    told = json.dumps(history(body)[1:]).replace("\\", "").replace("'", '"').lower()
    answer = "Take an umbrella." if '"rain": true' in told or '"rain":true' in told else "Stay dry."
    if "transfer_to_forecaster" in offered:
        return Say(calls=[("transfer_to_forecaster", {})])
    if not offered:
        code = f"final_answer({answer!r})" if '"rain"' in told else "print([get_weather(c) for c in ('Pune', 'Goa')])"
        return Say(f"<code>{code}</code>")
    if '"rain"' not in told:
        return Say(calls=[(offered[0], {"city": city}) for city in ("Pune", "Goa")])
    return Say(calls=[("final_answer", {"answer": answer})]) if "final_answer" in offered else Say(answer)


@pytest.fixture
def bench(shell, provider, project, cli, monkeypatch):
    provider.script = forecaster
    shutil.copytree(EXAMPLES / "frameworks", project, dirs_exist_ok=True)
    shell.write("forecast.py", FORECAST)
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)

    class Bench:
        def executed(self):
            return sorted((project / "executed").read_text().split())

        def record(self, *command):
            ran = shell.blackbox("record", "--json", "--", "python", *command, env=shell.keys)
            assert ran.code == 0, ran.err
            return ran.json

        def replays(self, run):
            before = len(provider.requests), self.executed()
            again = cli("replay", run["id"], "--json").json
            assert again["status"] == "done", again["error"]
            assert (len(provider.requests), self.executed()) == before

    return Bench()


@pytest.mark.parametrize(
    "script",
    [
        "with_smolagents.py",
        "with_smolagents.py code",
        "with_openai_agents.py",
        "with_pydantic_ai.py",
        "with_langgraph.py",
    ],
)
def test_an_unmodified_script_is_recorded_replayed_and_forked(bench, cli, script):
    run = bench.record(*script.split())
    tools = [step for step in run["steps"] if step["name"] == "get_weather"]
    assert run["passed"] and "Stay dry." in run["output"] and bench.executed() == ["Goa", "Pune"]
    assert sorted(step["input"]["city"] for step in tools) == ["Goa", "Pune"]
    assert {step["agent"] for step in (*tools, run["steps"][-1])} == {"forecaster"}
    if "openai" in script:
        assert (run["steps"][1]["name"], run["steps"][1]["agent"]) == ("transfer_to_forecaster", "desk")
    bench.replays(run)
    fork = cli("fork", run["id"], tools[0]["number"], "--result", '{"rain": true}', "--json").json
    assert "Take an umbrella." in fork["output"] and bench.executed() == ["Goa", "Pune"], fork["error"]
    assert cli("doctor", run["id"]).code == 0


def test_an_mcp_client_replays_with_no_server_and_starts_one_only_for_a_new_call(bench, cli, project):
    run = bench.record("with_mcp.py")
    assert [(s["kind"], s["name"]) for s in run["steps"][:2]] == [("mcp", "initialize"), ("mcp", "tools/list")]
    tool = run["steps"][3]
    assert (tool["name"], tool["effect"], tool["effect_basis"], run["tool_calls"]) == ("sky_over", "read", "hinted", 2)
    (project / "weather_server.py").rename(project / "away")
    bench.replays(run)
    assert "umbrella" in cli("fork", run["id"], 4, "--result", '{"rain": true}', "--json").json["output"]
    (project / "away").rename(project / "weather_server.py")
    fork = cli("fork", run["id"], 4, "--args", '{"city": "Oslo"}', "--json").json
    # The server that the fork started has noted the call, but in the fork's own files.
    assert "umbrella" in fork["output"] and str(project / "executed") in blackbox.load(fork["id"]).written
    assert bench.executed() == ["Goa", "Pune"]


def test_instrument_after_the_import_keeps_declarations_sub_agents_and_errors(bench, shell, provider, project):
    shell.write(
        "team.py",
        """
        import json
        from agents import Agent, FunctionTool, Runner, function_tool
        import blackbox
        from forecast import lookup

        @function_tool
        @blackbox.tool(effect="money")
        def get_cover(city: str):
            lookup(city)
            raise ValueError("declined")

        async def raw(context, text):
            return json.dumps(lookup("raw"))

        insurer = Agent(name="insurer", model="m", tools=[get_cover])
        handmade = FunctionTool("ping_desk", "", {"type": "object", "properties": {}}, raw)
        lead = Agent(name="lead", model="m", tools=[insurer.as_tool("insure", "Insure."), handmade])
        blackbox.instrument()

        async def main():
            return (await Runner.run(lead, "Go")).final_output

        trace = blackbox.run(main)
        call = {"name": "get_cover", "arguments": {"city": "Goa"}}
        fork = blackbox.fork(trace, 3, blackbox.Change("output", {"tool_calls": [call]}))
        steps = [[s.name, s.parent, s.agent, s.effect, s.error] for s in trace.steps if s.kind == "tool"]
        print(json.dumps([steps, blackbox.replay(trace).output, fork.status]))
        """,
    )
    calls = [("insure", {"input": "x"}), ("get_cover", {"city": "Pune"}), None, ("ping_desk", {}), None]
    provider.says(*(Say(calls=[call]) if call else "Done" for call in calls))
    steps = [
        ["insure", None, "lead", "read", None],
        ["get_cover", 2, "insurer", "money", "ValueError: declined"],
        ["ping_desk", None, "lead", "write", None],
    ]
    assert shell.record("team.py").json == [steps, "Done", "held"] and bench.executed() == ["Pune", "raw"]


def test_litellm_and_google_clients_are_recorded_and_readable(bench, shell, provider, cli):
    shell.write(
        "clients.py",
        f"""
        import asyncio, json, blackbox
        blackbox.instrument()
        import litellm
        from google import genai
        from forecast import lookup

        def get_weather(city: str) -> dict:
            return lookup(city)

        google = genai.Client(api_key="test", http_options={{"base_url": "{provider.root}"}})
        hello = {{"messages": [{{"role": "user", "content": "Hi"}}], "api_key": "test"}}

        async def main():
            claude = await litellm.acompletion("anthropic/claude-haiku-4-5", api_base="{provider.root}", **hello)
            gpt = litellm.completion("gpt-4o-mini", **hello)
            streamed = "".join(c.text for c in google.models.generate_content_stream(model="gemini-x", contents="Yo"))
            config = {{"tools": [get_weather]}}
            used = await google.aio.models.generate_content(model="gemini-x", contents="Rain?", config=config)
            return [claude.choices[0].message.content, gpt.choices[0].message.content, streamed, used.text]

        trace = blackbox.run(main)
        fork = blackbox.fork(trace, 3, blackbox.Change("output", {{"text": "Changed"}}))
        print(json.dumps([trace.to_json(), blackbox.replay(trace).output, fork.output]))
        """,
    )
    provider.says("One", "Two", "Three words here", Say(calls=[("get_weather", {"city": "Pune"})]), "Four")
    run, replayed, forked = shell.record("clients.py").json
    assert run["output"] == replayed == ["One", "Two", "Three words here", "Four"] and forked[2] == "Changed"
    assert [step["output"].get("text") for step in run["steps"]] == ["One", "Two", "Three words here", "", None, "Four"]
    assert (run["input_tokens"], len(provider.requests), bench.executed()) == (5000, 5, ["Pune"])
    assert "Rain?" in cli("show", run["id"]).out


def test_a_version_that_is_not_known_is_left_working(shell, cli):
    shell.write("requests/__init__.py", "Session = None\ndef answer(): return 42")
    shell.write("agents.py", "mine = True")
    shell.write("main.py", "import agents, requests\nprint(requests.answer())")
    ran = shell.blackbox("record", "--", "python", "main.py")
    assert (ran.code, ran.out) == (0, "42\n") and ran.err.count("is not one that Blackbox knows") == 1
    assert {gap["kind"] for gap in cli("doctor", "--json").json["gaps"]} == {"no_calls", "framework"}
