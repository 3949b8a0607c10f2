"""The table of patches, and what happens when a library has changed under its hooks."""

import random
import socket
import subprocess
import threading
import time

import pytest

import blackbox
from blackbox import list_patches

# A release of a framework that has none of the names which the hooks stand on.
UNKNOWN_RELEASE = """
class BaseTool:
    def __call__(self, **arguments):
        return self.forward(**arguments)
"""
AGENT = """
import json, openai, smolagents

class Weather(smolagents.BaseTool):
    name = "get_weather"

    def forward(self, city):
        with open("executed", "a") as file:
            file.write(city + "\\n")
        return "sun"

client, weather = openai.OpenAI(), Weather()
tools = [{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]
messages = [{"role": "user", "content": "Today?"}]
reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message
print(weather(**json.loads(reply.tool_calls[0].function.arguments)))
"""


@pytest.mark.slow
def test_the_tools_of_a_release_that_no_hook_fits_are_steps_all_the_same(shell, cli):
    shell.write("smolagents.py", UNKNOWN_RELEASE)
    shell.write("agent.py", AGENT)
    recorded = shell.blackbox("record", "--", "python", "agent.py", env=shell.keys)
    assert (recorded.code, recorded.out) == (0, "sun\n") and "warning" not in recorded.err
    fork = cli("fork", "last", 2, "--result", '"rain"', "--json").json
    assert (fork["output"], fork["written"]) == ("rain\n", {})


@pytest.mark.slow
def test_a_hook_that_does_not_fit_leaves_the_call_alone_and_a_rerun_holds_it(shell, cli, project):
    shell.write(
        "agent.py",
        """
        import subprocess
        from blackbox.capture import subprocesses

        subprocess.run(["true"])
        del subprocesses.arguments_of
        for _ in range(2):
            subprocess.run(["sh", "-c", "echo once >> executed"])
        """,
    )
    recorded = shell.blackbox("record", "--", "python", "agent.py")
    assert recorded.code == 0 and "the hook on subprocess.run does not fit" in recorded.err
    trace = blackbox.load("last")
    assert (trace.status, trace.incomplete) == ("done", True)
    assert cli("replay", trace.id, "--json").json["status"] == "held"
    assert (project / "executed").read_text() == "once\nonce\n"
    assert cli("doctor", trace.id).code == 1
    cli("ci", "pin", trace.id).refused("incomplete")


def test_errors_of_patched_functions_are_the_agents_own():
    def agent():
        raised = []
        for mistake in (
            lambda: time.sleep("long"),
            lambda: time.time(1),
            lambda: random.getrandbits(-1),
            lambda: threading.Thread().join(),
            lambda: subprocess.Popen(["no-such-program"]),
            lambda: subprocess.Popen([None, "x"]),
        ):
            try:
                mistake()
            except Exception as error:
                raised.append(f"{type(error).__name__}: {error}")
        with socket.socket() as unconnected, pytest.raises(TypeError):
            unconnected.connect(7)
        return raised

    outside = agent()
    trace = blackbox.run(agent)
    assert len(outside) == 6 and (trace.output, trace.incomplete) == (outside, False)


def test_a_bad_argument_that_a_hook_trips_over_is_no_misfit(shell):
    shell.write(
        "agent.py",
        """
        import os, subprocess, blackbox

        def agent():
            raised = []
            for mistake in (
                lambda: subprocess.run(["sleep", 0]),
                lambda: subprocess.run(["true"], cwd=5),
                lambda: subprocess.call([None, "x"]),
                lambda: os.system(3),
                lambda: os.remove(None),
                lambda: open(None, "w"),
            ):
                try:
                    mistake()
                except TypeError:
                    raised.append("TypeError")
            return raised

        blackbox.instrument()
        os.mkdir("files")
        trace = blackbox.run(agent, workspace="files")
        print(trace.output, trace.incomplete, blackbox.replay(trace).status)
        """,
    )
    ran = shell.python("agent.py")
    assert (ran.out, ran.err) == (f"{['TypeError'] * 6} False done\n", "")


def test_a_tool_patches_nothing_until_a_run_starts_and_all_can_be_undone(shell):
    shell.write(
        "program.py",
        """
        import asyncio, builtins, concurrent.futures, datetime, io, os, queue, random, socket, ssl, subprocess
        import threading, time, uuid
        from time import monotonic

        OWNERS = [asyncio, asyncio.BaseEventLoop, asyncio.Queue, builtins, concurrent.futures.Future, datetime.date,
                  datetime.datetime, io, os, queue.Queue, queue.SimpleQueue, random, random.Random, socket,
                  socket.socket, ssl.SSLSocket, subprocess, subprocess.Popen, threading.Thread, time, uuid]

        def attributes():
            found = {(repr(owner), name): id(value) for owner in OWNERS for name, value in vars(owner).items()
                     if callable(value) or isinstance(value, classmethod)}
            return found | {"imported by name": id(monotonic)}

        before = attributes()

        import blackbox
        from blackbox import list_patches, uninstall_patches

        @blackbox.tool
        def get_time():
            return "noon"

        def agent():
            return get_time(), time.time(), monotonic()

        def applied():
            return {patch.group for patch in list_patches() if patch.applied}

        assert get_time() == "noon" and attributes() == before and not applied()
        trace = blackbox.run(agent)
        assert attributes() != before and "clock" in applied() and "ways out" not in applied()
        blackbox.instrument()
        blackbox.replay(trace)
        assert {"ways out", "subprocesses"} <= applied()
        uninstall_patches()
        assert attributes() == before and not applied(), attributes().items() ^ before.items()
        assert blackbox.replay(trace).output == trace.output
        """,
    )
    ran = shell.python("program.py")
    assert ran.code == 0, ran.err


def test_doctor_shows_the_whole_table(cli):
    targets = [patch.target for patch in list_patches()]
    assert {"time.time", "subprocess.run", "smolagents.Tool.__call__"} <= set(targets)
    assert [patch["target"] for patch in cli("doctor", "--json").json["patches"]] == targets
    assert "clock, in any run: time.time," in cli("doctor").out
