"""A confined re-run is another process, but it can be debugged like a call, and it leaves its caller alone."""

import asyncio
import io
import logging
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import blackbox
from support.agents import result
from support.processes import until


@blackbox.tool(effect="read")
def get_amount():
    return 10


def test_prints_logs_and_prompts_go_where_the_callers_do(backend, monkeypatch):
    notebook = io.StringIO()
    monkeypatch.setattr(sys, "stdout", notebook)
    monkeypatch.setattr("builtins.input", lambda prompt: f"answer to {prompt}")
    logger = logging.Logger("agent")
    logger.addHandler(logging.StreamHandler(notebook))

    def agent():
        print("printed", get_amount())
        logger.warning(input("this"))

    blackbox.fork(blackbox.run(agent), 1, result(99))
    assert notebook.getvalue() == "printed 10\nanswer to this\nprinted 99\nanswer to this\n"


def test_a_closures_objects_come_back_and_the_callers_memory_is_unchanged(backend):
    @dataclass
    class Answer:
        amount: int

    seen, shared = [], multiprocessing.Value("i", 0)

    def agent():
        seen.append(get_amount())
        shared.value += 1
        return Answer(seen[-1])

    fork = blackbox.fork(blackbox.run(agent), 1, result(99))
    assert (fork.output, seen, shared.value) == (Answer(99), [10], 1)
    assert blackbox.fork(fork, 1, result(7)).output == Answer(7)


def test_another_threads_real_work_goes_through_during_a_replay(monkeypatch):
    saved, replaying = [], threading.Event()
    save = blackbox.tool(saved.append, name="save_order")
    customer = threading.Thread(target=lambda: replaying.wait() and save("an order"))

    def serve_customer(prompt):
        replaying.set()
        customer.join()
        return ""

    monkeypatch.setattr("builtins.input", lambda prompt: "")
    trace = blackbox.run(lambda: input(""))
    monkeypatch.setattr("builtins.input", serve_customer)
    customer.start()
    assert (blackbox.replay(trace).status, saved) == ("done", ["an order"])


@pytest.mark.parametrize("kind", [threading.Lock, threading.RLock])
def test_a_lock_that_another_thread_holds_does_not_hang_a_replay(kind):
    lock, is_held, may_end = kind(), threading.Event(), threading.Event()

    def agent():
        with lock:
            return get_amount()

    def another_request():
        with lock:
            is_held.set()
            may_end.wait()

    trace = blackbox.run(agent)
    threading.Thread(target=another_request).start()
    try:
        assert is_held.wait(10) and blackbox.replay(trace).output == 10 and not lock.acquire(blocking=False)
    finally:
        may_end.set()


def test_what_the_agent_shares_with_the_callers_loop_still_works():
    async def main():
        limit = asyncio.Semaphore(1)

        async def one():
            async with limit:
                await asyncio.sleep(0)
                return get_amount()

        async def agent():
            return await asyncio.gather(one(), one())

        return await blackbox.afork(await blackbox.arun(agent), 2, result(99))

    assert asyncio.run(main()).output == [10, 99]


def test_pools_and_a_loop_thread_from_before_the_rerun_still_work(linux_backend):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    with ProcessPoolExecutor(1) as executor, multiprocessing.Pool(1) as pool:
        thread.start()

        def agent():
            on_loop = asyncio.run_coroutine_threadsafe(asyncio.sleep(0, get_amount()), loop).result()
            return pool.apply(abs, (executor.submit(int, -on_loop).result(),))

        try:
            assert blackbox.fork(blackbox.run(agent), 1, result(99)).output == 99
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


def test_a_fork_whose_process_dies_keeps_its_steps():
    trace = blackbox.run(lambda: get_amount() == 10 or os._exit(3))
    fork = blackbox.load(blackbox.fork(trace, 1, result(99)).id)
    assert (fork.status, fork.error, len(fork.steps)) == ("crashed", "The re-run's process exited with 3.", 1)


AGENT = """
    import time, blackbox

    get_amount = blackbox.tool(lambda: 10, name="get_amount")

    def agent():
        amount = get_amount()
        pass
        return 1 / (amount - 99)

    blackbox.run(agent)
"""
RECORDINGS = {"function": ["agent.py"], "command": ["-m", "blackbox_cli", "record", "python", "agent.py"]}


@pytest.mark.parametrize("how", RECORDINGS)
@pytest.mark.slow
def test_a_breakpoint_and_pdb_give_a_working_debugger(shell, how):
    shell.write("agent.py", AGENT.replace("blackbox.run(agent)", "agent()") if how == "command" else AGENT)
    shell.record(*RECORDINGS[how])
    run = blackbox.load("last").id
    raised = shell.blackbox("fork", run, 1, "--result", 99, "--pdb", stdin="p amount * 1001\nc\n")
    assert "(Pdb) 99099" in raised.err, raised
    shell.write("agent.py", Path("agent.py").read_text().replace("pass", "breakpoint()"))
    replayed = shell.blackbox("replay", run, stdin="p amount * 1001\nc\n")
    assert replayed.code == 0 and "(Pdb) 10010" in replayed.err, replayed


def test_ctrl_c_stops_a_fork_and_keeps_its_steps(shell, cli):
    shell.write("agent.py", AGENT.replace("pass", "time.sleep(600 * (amount == 99))"))
    shell.record("agent.py")
    with shell.start("-m", "blackbox_cli", "fork", "last", 1, "--result", 99) as fork:
        until(lambda: cli("runs", "--json").json[0]["parent"] and cli("show", "last", "--json").json["steps"])
        fork.send_signal(signal.SIGINT)
        assert "Traceback" not in fork.communicate()[1]
    assert (blackbox.load("last").status, len(blackbox.load("last").steps)) == ("stopped", 1)
