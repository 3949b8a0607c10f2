"""Re-running from another process."""

import shutil

import pytest

import blackbox

WEATHER = """
    import json
    import blackbox
    from openai import OpenAI

    client = blackbox.wrap(OpenAI())

    @blackbox.tool
    def get_weather(city: str) -> dict:
        open("executed", "a").write("x")
        return {"rain": False}

    def my_agent(question: str) -> str:
        print("thinking")
        messages = [{"role": "user", "content": question}]
        tools = [{"type": "function", "function": {"name": "get_weather"}}]
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message
        (call,) = reply.tool_calls
        result = get_weather(**json.loads(call.function.arguments))
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}]
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content
"""
WHOLE_PROGRAM = """
    trace = blackbox.run(my_agent, "Will it rain in Pune?", check=lambda t: "umbrella" in t.output)
    blackbox.replay(trace)
    child = blackbox.fork(trace, 2, blackbox.Change(kind="output", value={"result": {"rain": True}}))
    print(trace.id, child.passed, blackbox.savings(child).steps_reused)
    open("after", "a").write("x")
"""
# Tools only, so that these scripts start quickly.
COUNTER = """
    import os, sys, blackbox

    @blackbox.tool
    def get(n):
        return n

    def agent(n):
        return get(n) * 2
"""


@pytest.mark.slow
def test_a_plain_script_from_a_new_process_in_another_folder(shell, project, provider):
    shell.write("weather.py", WEATHER + WHOLE_PROGRAM)
    run, passed, reused = shell.record("weather.py").out.split()[-3:]
    assert (passed, reused, len(provider.requests)) == ("True", "1", 3)
    (project / "elsewhere").mkdir()
    replayed = shell.blackbox("replay", run, "--json", cwd=project / "elsewhere")
    assert (replayed.code, replayed.json["passed"], replayed.err, len(provider.requests)) == (0, False, "thinking\n", 3)
    child = shell.blackbox("fork", run, 2, "--result", '{"rain": true}', "--json").json
    assert (child["output"], child["passed"], child["parent"]) == ("Yes, take an umbrella.", True, run)
    assert shell.python("-c", f"import blackbox; print(blackbox.replay('{child['id']}').passed)").out.endswith("True\n")
    assert (len(provider.requests), (project / "executed").read_text(), (project / "after").read_text()) == (
        4,
        "x",
        "x",
    )


@pytest.mark.slow
def test_a_modules_function_and_the_way_on_after_an_edit(shell, provider):
    shell.write("app/weather.py", WEATHER)
    shell.record("-c", "import blackbox, app.weather as w; blackbox.run(w.my_agent, 'Rain?')")
    shell.write("app/weather.py", WEATHER.replace("json.dumps(result)", "'Result: ' + json.dumps(result)"))
    replayed = shell.blackbox("replay", "last")
    assert replayed.code == 1 and all(word in replayed.out for word in ("step 3", "recorded:", "now:", "Result: "))
    command = replayed.out.splitlines()[-1].partition("blackbox ")[2].split()
    assert shell.blackbox(*command, "--json", env=shell.keys).json["output"] == 'No: Result: {"rain": false}'
    assert provider.sent[-1][2]["authorization"].endswith(shell.keys["OPENAI_API_KEY"])


@pytest.mark.parametrize(
    "ending",
    [
        "blackbox.run(agent, int(sys.argv[1]), check=lambda t: t.output == 10)",
        "if __name__ == '__main__':\n    wanted = 10\n"
        "    blackbox.run(agent, int(sys.argv[1]), check=lambda t: t.output == wanted)",
        "def main():\n    blackbox.run(lambda: agent(int(sys.argv[1])), expected=10)\nmain()",
        "for n in (1, 2, 3):\n    t = blackbox.run(agent, n, check=lambda t, n=n: t.output == 7 + n)\n"
        "    assert t.output == 2 * n",
        "t = blackbox.run(agent, 1)\nassert blackbox.fork(t, 1, blackbox.Change('rerun')).output == 2\n"
        "blackbox.run(agent, 3, expected=10)",
        "import asyncio\nasync def go(n):\n    return agent(n)\nasyncio.run(blackbox.arun(go, 3, expected=10))",
        "decorated = blackbox.agent(check=lambda t: t.output == 10)(agent)\nassert decorated(1) == 2\ndecorated(3)",
        "def check(t):\n    return t.output == 10\nblackbox.run(agent, int(input()), check=check)",
        "import random\nblackbox.run(lambda n, noise: agent(n), 3, random.random(), expected=10)",
        "class Bot:\n    def ask(self, n, log):\n        return agent(n)\n"
        "blackbox.run(Bot().ask, 3, sys.stderr, expected=10)",
        "from concurrent.futures import *\nwith ThreadPoolExecutor(1) as p:\n"
        "    list(p.map(lambda n: blackbox.run(agent, n, check=lambda t: t.output == 7 + n), (1, 3)))",
    ],
)
@pytest.mark.slow
def test_ways_to_start_a_run(shell, project, ending):
    shell.write("script.py", COUNTER.replace("\n    ", "\n") + ending + "\nopen('after', 'a').write('x')")
    shell.record("script.py", 3, stdin="3\n")
    before = len(shell.blackbox("runs", "--json").json)
    child = shell.blackbox("fork", "last", 1, "--result", 5, "--json").json
    assert (child["output"], child["passed"], blackbox.load(child["parent"]).output) == (10, True, 6)
    assert (len(shell.blackbox("runs", "--json").json), (project / "after").read_text()) == (before + 1, "x")


def test_python_dash_m_with_relative_imports(shell):
    shell.write("pkg/tools.py", COUNTER)
    shell.write("pkg/main.py", "import blackbox\nfrom .tools import agent\nblackbox.run(lambda: agent(2))")
    shell.record("-m", "pkg.main")
    assert shell.blackbox("replay", "last", "--json").json["output"] == 4


def test_a_decorated_function_of_a_module_brings_its_check(shell):
    shell.write(
        "service.py",
        COUNTER + "\n    @blackbox.agent(check=lambda t: t.output == 10)\n    def handle(n):\n        return agent(n)",
    )
    shell.record("-c", "import service; service.handle(1)")
    assert shell.blackbox("fork", "last", 1, "--result", 5, "--json").json["passed"] is True


@pytest.mark.parametrize(
    ("prelude", "says"),
    [
        ("import urllib.request; urllib.request.urlopen(os.environ['PING'])", "connect to 127.0.0.1"),
        ("os.system('echo x >> paid')", "subprocess"),
        ("blackbox.tool(lambda: open('paid', 'a').write('x\\n'), name='pay')()", "money tool `pay`"),
    ],
)
@pytest.mark.slow
def test_nothing_outside_is_touched_on_the_way_to_the_agent(shell, project, provider, prelude, says, monkeypatch):
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", "audit")  # a stronger backend lets the program run, in private
    shell.write("script.py", f"{COUNTER}\n    {prelude}\n    blackbox.run(lambda: agent(1))")
    env = {"PING": f"{provider.root}/ping"}
    shell.record("script.py", env=env)
    shell.blackbox("replay", "last", env=env).refused(says, "--agent module:function")
    assert len(provider.requests) + ((project / "paid").exists() and len((project / "paid").read_text().split())) == 1


@pytest.mark.slow
def test_an_agent_that_can_no_longer_be_found(shell, project):
    shell.write("script.py", COUNTER + "\n    blackbox.run(agent, 2)")
    shell.record("script.py")
    shell.write("script.py", "def broken(:")
    shell.blackbox("replay", "last").refused("SyntaxError", "--agent")
    (project / "script.py").unlink()
    shell.blackbox("fork", "last", 1, "--rerun", "--today").refused("is gone", "--agent")
    shell.write("moved.py", COUNTER)
    for name in ("moved:agent", "moved.py:agent"):
        assert shell.blackbox("replay", "last", "--agent", name).code == 0
    for name, says in (("moved", "module:function"), ("moved:nothing", "no function"), ("nowhere:f", "ModuleNotFound")):
        shell.blackbox("replay", "last", "--agent", name).refused(says)
    assert len(shell.blackbox("runs", "--json").json) == 1


def test_a_notebooks_agent_works_only_in_its_own_process(shell):
    ran = shell.record(
        "-c", COUNTER.replace("\n    ", "\n") + "print(blackbox.replay(blackbox.run(agent, 2).id).output)"
    )
    assert ran.out == "4\n"
    shell.blackbox("replay", "last").refused("notebook", "--agent module:function")


def test_a_copied_project_runs_its_own_code(shell, project):
    shell.write("one/script.py", COUNTER + "\n    blackbox.run(agent, 2)")
    own_store = {"BLACKBOX_DIR": ""}
    shell.record("script.py", cwd=project / "one", env=own_store)
    shutil.copytree(project / "one", project / "two")
    shell.write("one/script.py", "raise SystemExit")
    assert shell.blackbox("replay", "last", cwd=project / "two", env=own_store).code == 0


@pytest.mark.slow
def test_a_case_keeps_its_own_check_when_the_list_of_cases_changes(shell):
    shell.write("cases.txt", "apple pear")
    shell.write(
        "suite.py",
        """
        import blackbox
        echo = blackbox.tool(lambda word: word, name="get")
        for case in open("cases.txt").read().split():
            blackbox.run(lambda word: echo(word), case, check=lambda trace: trace.output == case)
        """,
    )
    shell.record("suite.py")
    run = shell.blackbox("show", "last", "--json").json["id"]
    for cases, passed in (("apple plum pear", True), ("apple plum", None)):
        shell.write("cases.txt", cases)
        child = shell.blackbox("fork", run, 1, "--rerun", "--json").json
        assert (child["output"], child["passed"]) == ("pear", passed)


def test_an_agent_objects_history_is_rewound(ask, replays):
    class Bot:
        def __init__(self):
            self.history = []

        def chat(self, text):
            self.history.append(text)
            return ask("|".join(self.history))

    bot = Bot()
    replays(blackbox.run(bot.chat, "hi"))
    assert bot.history == ["hi"]
