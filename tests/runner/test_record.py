import os
import pty
import shutil
import signal
import sys
import venv
from pathlib import Path

import pytest

import blackbox
from support.provider import Say, tool_results

pytestmark = pytest.mark.slow
NODE = Path(__file__).parents[2] / "examples" / "node"
ASK = """
import os, sys, httpx

def ask(words):
    body = {"model": "m", "messages": [{"role": "user", "content": words}]}
    key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, headers=key)
    return reply.json()["choices"][0]["message"]["content"]
"""


@pytest.fixture
def record(shell):
    def record(code, *flags, **options):
        shell.write("asking.py", ASK)
        shell.write("agent.py", code)
        ran = shell.blackbox("record", *flags, "--", "python", "agent.py", env=shell.keys, **options)
        return ran, blackbox.load("last")

    return record


def test_the_process_is_the_run(record, cli, provider, shell):
    code = """
        from asking import *
        import random, uuid
        print(ask(f"{ {'a', 'b', 'c', 'd', 'e'} } {random.random()} {uuid.uuid4()}"), os.environ["OPENAI_API_KEY"])
        assert "BLACKBOX_PARENT" not in os.environ and "boot" not in os.environ.get("PYTHONPATH", "")
        sys.exit(3)
        """
    ran, trace = record(code)
    assert (ran.code, trace.passed, trace.error, trace.name) == (3, False, "exit code 3", "agent.py")
    assert trace.output.startswith(ran.out.split("made-up")[0]) and "made-up" not in trace.output
    assert blackbox.replay(trace.id).output[:90] == trace.output[:90] and len(provider.requests) == 1
    shell.write("agent.py", code.replace("print(", "print('Well,', "))
    assert "final output differs" in cli("replay", trace.id).out
    shell.write("agent.py", "import os\nos._exit(3)")
    assert "without calling" in cli("replay", trace.id).out


def test_a_check_decides_and_a_cause_is_proven(record, cli, provider):
    provider.says("Paris", "Paris", "Rome")
    ran, trace = record("from asking import *\nprint(ask(ask('Where?')))", "--check", "grep -q Rome")
    provider.script = lambda body: Say("Rome" if "Paris" not in str(body) else "Paris")
    assert (ran.code, trace.passed) == (0, False)
    found = cli("diagnose", trace.id, "--json").json
    assert found["cause_steps"] == [1] and found["live_model_calls"] == len(provider.requests) - 2
    assert cli("prove", trace.id, 1, "--text", "Oslo", "--max-calls", 3, "--json").json["live_model_calls"] == 3


def test_typed_and_piped_input_are_steps(record, cli):
    ran, trace = record(
        "from asking import *\nprint(ask(input('City? ')), [x for x in sys.stdin])", stdin="Pune\nmore\n"
    )
    assert ran.out == trace.output == "City? echo: Pune ['more\\n']\n"
    assert (trace.step(1).kind, trace.step(1).output) == ("user", {"result": "Pune"})
    assert blackbox.replay(trace).output == trace.output
    assert "echo: Goa" in cli("fork", trace.id, 1, "--result", '"Goa"', "--json").json["output"]
    assert "nobody is there" in cli("fork", trace.id, 1, "--rerun").out


def test_bytes_from_standard_input_are_a_step(record):
    _, trace = record("import sys\nprint(sys.stdin.buffer.readline(), sys.stdin.buffer.read())", stdin="a\nb")
    assert trace.output == blackbox.replay(trace).output == "b'a\\n' b'b'\n"


def test_other_http_and_subprocesses_are_steps_under_the_usual_effects(record, cli, provider, project):
    _, trace = record(
        f"""
        from asking import *
        import requests
        from subprocess import check_output
        said = ask("x")
        got = requests.get("{provider.root}/a", params={{"q": said}}).json()["text"]
        lines = list(requests.get("{provider.root}/lines", stream=True).iter_lines())
        print(requests.get("{provider.root}/raw", stream=True).raw.read())
        print(got, lines, httpx.post("{provider.root}/b", json=said[:4]).status_code)
        print(check_output(["sh", "-c", "echo $0 | tee -a log", said], text=True))
        os.system("echo direct")
        """
    )
    assert [(s.kind, s.effect) for s in trace.steps[1:]] == [
        *[("http", "read")] * 3,
        ("http", "write"),
        *[("tool", "write")] * 2,
    ]
    assert "direct" in trace.output and "heard" in blackbox.replay(trace).output and len(provider.requests) == 5
    held = blackbox.fork(trace, 1, blackbox.Change("output", {"text": "other"}))
    assert [step.source for step in held.steps] == ["changed", "live", "recorded", "recorded", "held"]
    fork = ("fork", trace.id, 1, "--text", "echo!", "--json")
    assert cli(*fork).json["steps"][-1]["source"] == "held" and (project / "log").read_text() == "echo: x\n"
    assert cli(*fork, "--allow", "subprocess").json["status"] == "done" and "echo!" in (project / "log").read_text()


def test_a_served_tool_prints_what_it_printed(record):
    _, trace = record("import blackbox\nprint(blackbox.tool(lambda: print('looking') or 1, name='get')())")
    assert trace.output == blackbox.replay(trace).output == "looking\n1\n"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, "stopped"), (signal.SIGTERM, "stopped"), (signal.SIGKILL, "crashed")]
)
def test_signals_pass_through_and_lose_no_step(shell, number, status):
    shell.write("asking.py", ASK)
    shell.write(
        "agent.py", "from asking import *\nimport time\nprint(ask('x'), os.getpid(), flush=True)\ntime.sleep(60)"
    )
    process = shell.start("-m", "blackbox_cli", "record", "python", "agent.py", env=shell.keys, start_new_session=True)
    process.stdout.readline()
    process.send_signal(number)
    process.communicate()
    trace = blackbox.load("last")
    assert (process.returncode, trace.status, trace.step(1).output["text"]) == (-number, status, "echo: x")


def test_the_terminal_passes_through(shell):
    shell.write(
        "agent.py", "import readline, sys\nprint('\\033[1m' + input('Name? '), sys.stdin.isatty(), sys.stdout.isatty())"
    )
    ours, theirs = pty.openpty()
    process = shell.start("-m", "blackbox_cli", "record", "python", "agent.py", stdin=theirs, stdout=theirs)
    seen = b""
    while b"Name? " not in seen:
        seen += os.read(ours, 999)
    os.write(ours, b"Ana\n")
    process.communicate()
    seen += os.read(ours, 999)
    os.close(ours), os.close(theirs)
    assert b"\x1b[1mAna True True\r\n" in seen and blackbox.load("last").output == "Ana True True\n"
    assert blackbox.replay("last").step(1).source == "recorded"


def test_mistakes_get_a_clear_message(cli, shell):
    cli("record", "--", "no-such-program").refused("no command")
    cli("record", "--workspace", "nowhere", "--", "python").refused("not a folder")
    ran = shell.blackbox("record", "--", "python", "-c", "1 / 0")
    assert ran.code == 1 and "no model or tool calls" in ran.err and "ZeroDivisionError" in blackbox.load("last").error


def test_doctor_names_each_gap_with_its_fix(record, cli, provider):
    provider.says(Say(calls=[("hidden_tool", {})]), "Done")
    record(
        f"""
        from asking import *
        import socket, subprocess, blackbox
        ask("1"), ask("2"), socket.create_connection(("127.0.0.1", {provider.port})).close()
        subprocess.Popen(["true"]).wait()
        blackbox.tool(lambda: sys.stdin, name="frobnicate")()
        """
    )
    ran = cli("doctor", "last", "--json")
    assert [gap["kind"] for gap in ran.json["gaps"]] == ["connection", "value", "effect", "price"]
    assert ran.code == 1 and f"--allow-host 127.0.0.1:{provider.port}" in cli("doctor").out


@pytest.fixture
def node(shell, provider, project):
    if not (shutil.which("node") and (NODE / "node_modules").is_dir()):
        pytest.skip("needs Node.js, and `npm install` in examples/node")
    (project / "node_modules").symlink_to(NODE / "node_modules")
    shutil.copy(NODE / "package.json", project)
    shell.write("agent.js", (NODE / "agent.js").read_text())

    def script(body):
        if results := tool_results(body):
            return Say("Umbrella for Oslo." if "Oslo" in str(results) else "Stay dry.")
        return Say(calls=[("get_weather", {"city": city}) for city in ("Pune", "Goa")])

    provider.script = script
    return lambda *flags: shell.blackbox("record", *flags, "--json", "--", "node", "agent.js", env=shell.keys).json


OSLO = (1, "--tool-call", '{"name": "get_weather", "arguments": {"city": "Oslo"}}', "--json")


def test_a_node_agent_is_recorded_replayed_and_forked_in_the_sandbox(node, overlay, cli, provider, project):
    with (project / "agent.js").open("a") as file:
        file.write("try { (await import('fs')).appendFileSync('acted', 'x') } catch {}")
    run = node()
    assert (run["output"], run["model_calls"], run["passed"]) == ("Stay dry.\n", 2, True)
    assert cli("replay", run["id"], "--json").json["output"] == run["output"] and len(provider.requests) == 2
    assert cli("fork", run["id"], *OSLO).json["output"] == "Umbrella for Oslo.\n"
    assert (project / "acted").read_text() == "x"
    (project / "agent.js").write_text((project / "agent.js").read_text().replace("umbrella", "coat"))
    assert "coat" in cli("replay", run["id"]).out and len(provider.requests) == 3


def test_with_no_sandbox_a_node_agent_needs_the_flag(node, audit_only, cli, provider):
    script, trouble = provider.script, [Say(status=429, headers={"retry-after-ms": "1"})]
    provider.script = lambda body: trouble.pop() if trouble else script(body)
    run = node()
    assert [step["attempts"] for step in run["steps"]] == [2, 1]
    cli("replay", run["id"]).refused("only the audit hook", "--no-sandbox")
    assert cli("fork", run["id"], *OSLO, "--no-sandbox").json["output"] == "Umbrella for Oslo.\n"


@pytest.mark.parametrize("as_function", [False, True])
def test_the_sandbox_keeps_python_from_all_but_its_model(overlay, shell, cli, provider, project, as_function):
    from support.provider import Provider

    other = Provider()
    shell.write("asking.py", ASK)
    shell.write(
        "agent.py",
        f"""
        from asking import *
        import blackbox, contextlib, socket
        blackbox.instrument()

        @blackbox.tool(effect="read")
        def get_reach(word):
            reached = []
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", {other.port})):
                reached.append("network")
            return reached

        def main():
            return ask(str(get_reach(ask("x"))))

        print(blackbox.run(main).output if {as_function} else main())
        """,
    )
    shell.record(*(["agent.py"] if as_function else ["-m", "blackbox_cli", "record", "python", "agent.py"]))
    fork = ("fork", blackbox.load("last").id, 1, "--text", "y", "--sandbox", "--json")
    assert shell.blackbox(*fork).json["output"].strip() == "echo: []"
    assert (
        shell.blackbox(*fork, "--allow-host", f"127.0.0.1:{other.port}").json["output"].strip() == "echo: ['network']"
    )
    other.close()


@pytest.mark.live
def test_a_real_model_is_recorded_and_replayed_with_ollama_stopped(shell, cli, ollama):
    shell.write(
        "agent.py",
        """
        from openai import OpenAI
        asked = [{"role": "user", "content": "Name one colour."}]
        for chunk in OpenAI().chat.completions.create(model="smollm2", messages=asked, max_tokens=12, stream=True):
            print(chunk.choices[0].delta.content or "", end="")
        """,
    )
    keys = {"OPENAI_BASE_URL": ollama.url, "OPENAI_API_KEY": "none"}
    said = shell.blackbox("record", "--", sys.executable, "agent.py", env=keys).out
    ollama.terminate()
    ollama.wait()
    assert said.strip() and cli("replay", "last", "--json").json["output"] == said


@pytest.mark.slow
def test_an_environment_without_blackbox_gains_no_package_by_being_recorded(shell, cli, project, provider):
    venv.create(project / "bare")
    shell.write(
        "agent.py",
        """
        import importlib.util, multiprocessing, os, urllib.request

        def fetch():
            urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/page").read()

        if __name__ == "__main__":
            fetch()
            child = multiprocessing.get_context("spawn").Process(target=fetch)
            child.start()
            child.join()
            print(importlib.util.find_spec("pandas"))
        """,
    )
    recorded = shell.blackbox("record", "--", project / "bare/bin/python", "agent.py", env=shell.keys)
    assert (recorded.out, len(blackbox.load("last").steps)) == ("None\n", 2), recorded.err
    assert cli("replay", "last").code == 0 and len(provider.requests) == 2
