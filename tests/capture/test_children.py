"""Calls that an agent makes in other processes are steps of its run."""

import concurrent.futures
import multiprocessing
import sys

import pytest

import blackbox
from support.provider import Say
from support.site import Site

pytestmark = pytest.mark.slow

ASKING = """
import json, os, urllib.request

def ask(prompt):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools_and_processes_are_recorded_replayed_and_forked(shell, provider, cli, method):
    provider.script = lambda body: Say(f"{body['messages'][0]['content']}{len(provider.requests)}")
    shell.write("asking.py", ASKING)
    shell.write(
        "agent.py",
        f"""
        import concurrent.futures, multiprocessing, random
        from asking import ask

        def put_answer(queue, prompt):
            queue.put(ask(f"{{prompt}} {{random.random()}} "))

        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            with context.Pool(2) as pool:
                print(*pool.map(ask, "aaa", 1))
            with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
                said = executor.submit(ask, "b").result()
            queue = context.Queue()
            process = context.Process(target=put_answer, args=(queue, said))
            process.start()
            print(queue.get())
            process.join()
        """,
    )
    run = shell.blackbox("record", "--json", "--", "python", "agent.py", env=shell.keys).json
    assert (run["status"], run["model_calls"], cli("doctor", "last").code) == ("done", 5, 0)
    replayed = shell.blackbox("replay", "last")
    assert (replayed.code, len(provider.requests)) == (0, 5), replayed
    fork = shell.blackbox("fork", "last", 4, "--text", "changed", "--json", env=shell.keys).json
    assert fork["output"].splitlines()[1].startswith("changed ") and len(provider.requests) == 6


def test_a_python_program_has_its_model_calls_inside_its_step(shell, provider):
    shell.write("asking.py", ASKING)
    shell.write("worker.py", "import os, asking; print(asking.ask('Hi'), [n for n in os.environ if 'TICKET' in n])")
    shell.write("agent.py", "import subprocess, sys; print(subprocess.check_output([sys.executable, 'worker.py']))")
    run = shell.blackbox("record", "--json", "--", "python", "agent.py", env=shell.keys).json
    assert [(step["name"], step["parent"]) for step in run["steps"]] == [("subprocess", None), ("gpt-4o", 1)]
    assert run["output"] == "b'echo: Hi []\\n'\n" and shell.blackbox("replay", "last").code == 0
    fork = shell.blackbox("fork", "last", 2, "--text", "Bye", "--allow", "subprocess", "--json", env=shell.keys).json
    assert (fork["output"], len(provider.requests)) == ("b'Bye []\\n'\n", 1)


@blackbox.tool(effect="write")
def save(url, amount):
    import urllib.request

    return urllib.request.urlopen(f"{url}/{amount}", b"").status


@blackbox.tool(effect="read")
def get_amount():
    return 1


@pytest.mark.skipif(sys.platform != "linux", reason="only a forked worker has this module")
def test_a_write_in_a_worker_is_served_and_a_new_one_is_held():
    def agent():
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
            return executor.submit(save, site.url, get_amount()).result()

    with Site() as site:
        trace = blackbox.run(agent)
        assert [step.name for step in trace.steps] == ["get_amount", "save"]
        assert blackbox.replay(trace).output == 200
        two = blackbox.Change(kind="output", value={"result": 2})
        assert blackbox.fork(trace, 1, two).status == "held" and site.paths == ["/1"]
        assert blackbox.fork(trace, 1, two, allow=["save"]).output == 200 and site.paths == ["/1", "/2"]
