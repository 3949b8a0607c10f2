import asyncio
import contextlib
import itertools
import queue
import random
import threading
import time
import uuid
from collections import deque
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, as_completed, wait
from multiprocessing.pool import ThreadPool

import pytest

import blackbox
from blackbox import Change
from support.agents import result
from support.provider import Say
from support.witness import Witness


@blackbox.tool
def lookup(key, seconds=0.0):
    time.sleep(seconds)
    return key.upper()


@blackbox.tool(name="lookup")
async def alookup(key, seconds=0.0):
    await asyncio.sleep(seconds)
    return key.upper()


@pytest.mark.slow
def test_eight_threads_of_ten_equal_calls(ask, provider, replays):
    numbers = itertools.count()
    provider.script = lambda body: Say(str(next(numbers)))

    def agent():
        answers = [[] for _ in range(8)]
        threads = [
            threading.Thread(target=lambda mine=mine: mine.extend(ask("same") for _ in range(10))) for mine in answers
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return answers

    trace = blackbox.run(agent)
    assert sorted(int(answer) for mine in trace.output for answer in mine) == list(range(80))
    assert trace.model_calls == 80
    replays(trace, times=20)


@pytest.mark.slow
def test_gathered_tools_finish_in_their_recorded_order(replays):
    async def agent():
        finished = []

        async def one(key, seconds):
            finished.append(await alookup(key, seconds))
            return finished[-1]

        return await asyncio.gather(one("x", 0.06), one("y", 0.0), one("z", 0.03)), finished

    trace = blackbox.run(agent)
    assert trace.output[0] == ["X", "Y", "Z"] and [step.input["key"] for step in trace.steps] == ["x", "y", "z"]
    replays(trace, times=20)
    assert blackbox.fork(trace, 1, result("new")).output[1] == [{"X": "new"}.get(key, key) for key in trace.output[1]]


async def first_task(cancel):
    tasks = [asyncio.create_task(alookup("slow", 0.3)), asyncio.create_task(alookup("fast", 0.01))]
    done, (loser,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    if cancel:
        loser.cancel()
    elif cancel is not None:
        await loser
    return [task.result() for task in done]


async def loses_to_wait_for(in_thread):
    try:
        return await asyncio.wait_for(asyncio.to_thread(lookup, "slow", 0.4) if in_thread else alookup("slow", 5), 0.05)
    except TimeoutError:
        return ["FAST"]


def first_future():
    with ThreadPoolExecutor(2) as pool:
        done, _ = wait(
            [pool.submit(lookup, "slow", 0.3), pool.submit(lookup, "fast", 0.01)], return_when=FIRST_COMPLETED
        )
        return [future.result() for future in done]


def loses_to_a_result_timeout():
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(lookup, "slow", 0.3).result(timeout=0.03)
        except TimeoutError:
            return ["FAST"]


def loses_to_a_sleeper():
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(lookup, "slow", 0.3), pool.submit(lambda: time.sleep(0.05) or "FAST")]
        return [next(as_completed(futures)).result()]


@pytest.mark.parametrize(
    "agent",
    [
        lambda: first_task(True),
        lambda: first_task(False),
        lambda: first_task(None),
        lambda: loses_to_wait_for(False),
        lambda: loses_to_wait_for(True),
        lambda: asyncio.run(loses_to_wait_for(True)),
        first_future,
        loses_to_a_result_timeout,
        loses_to_a_sleeper,
    ],
)
@pytest.mark.slow
def test_the_same_winner(agent):
    trace = blackbox.run(agent)
    assert trace.output == ["FAST"]
    for _ in range(5):
        assert blackbox.replay(trace.id).output == ["FAST"]


@pytest.mark.slow
def test_a_model_call_that_loses_to_wait_for(aask, provider, replays):
    provider.script = lambda body: Say("answer", delay=2.0 if body["messages"][0]["content"] == "slow" else 0)

    async def agent(patience=0.3):
        await aask("warm")
        try:
            return await asyncio.wait_for(aask("slow"), patience)
        except TimeoutError:
            return "fell back to " + await aask("quick")

    trace = blackbox.run(agent)
    assert (trace.output, trace.step(2).status) == ("fell back to answer", "cancelled")
    replays(trace, times=2)
    assert blackbox.fork(trace, 2, Change("output", {"text": "in time"})).output == "in time"
    provider.says("now it waits")
    patient = blackbox.fork(trace, 1, Change("output", trace.step(1).output), agent=lambda: agent(60))
    assert (patient.output, patient.step(2).source, patient.live_model_calls) == ("now it waits", "live", 1)


@pytest.mark.slow
def test_the_order_of_as_completed_with_no_latency(ask, replays):
    def agent():
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(lambda n=n: ask(f"{n} {uuid.uuid4()} {random.random()}")) for n in range(12)]
            return [future.result() for future in as_completed(futures)]

    for _ in range(3):
        replays(blackbox.run(agent), times=3)


def test_two_runs_share_one_pool(replays):
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as shared, ThreadPoolExecutor(2) as callers:

        def agent(name):
            return list(shared.map(lookup, [f"{name}{n}" for n in range(10)], [0.002] * 10))

        def start(name):
            barrier.wait()
            return blackbox.run(agent, name)

        traces = list(callers.map(start, "ab"))
        assert shared.submit(lookup, "outside").result() == "OUTSIDE"
        for name, trace in zip("ab", traces, strict=True):
            assert sorted(s.input["key"] for s in blackbox.load(trace.id).steps) == [f"{name}{n}" for n in range(10)]
            replays(trace)
        assert [again.output for again in callers.map(blackbox.replay, traces)] == [trace.output for trace in traces]


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
def test_a_worker_that_is_older_than_the_run(kind, replays):
    jobs, answers, paid = kind(), kind(), Witness()
    pay = blackbox.tool(lambda amount: paid.append(amount) or "paid", name="pay")

    def work():
        while amount := jobs.get():
            try:
                answers.put(pay(amount))
            except Exception as error:
                answers.put(error)

    def job(amount):
        jobs.put(amount)
        return answers.get(timeout=10)

    threading.Thread(target=work, daemon=True).start()
    trace = blackbox.run(lambda: job(len(lookup("abc"))))
    assert [step.name for step in trace.steps] == ["lookup", "pay"]
    replays(trace)
    assert blackbox.fork(trace, 1, result("longer")).status == "held"
    assert paid == [3]
    assert (job(5), paid) == ("paid", [3, 5])
    jobs.put(None)


def test_a_thread_that_cannot_be_followed_still_never_pays():
    jobs, paid, finished = deque(), Witness(), threading.Semaphore(0)
    posted = threading.Semaphore(0)
    pay = blackbox.tool(paid.append, name="pay")

    def work():
        for _ in range(2):
            posted.acquire()
            try:
                pay(jobs.pop())
            except Exception:
                paid.append("refused")
            finished.release()

    def agent():
        jobs.append(5)
        posted.release()
        finished.acquire()

    threading.Thread(target=work, daemon=True).start()
    trace = blackbox.run(agent)
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(trace)
    assert paid == [5, "refused"]


def own_workers(keys):
    jobs, found = queue.Queue(), {}

    def work():
        while (key := jobs.get()) is not None:
            found[key] = (lookup(key, 0.002), uuid.uuid4())
            jobs.task_done()

    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    for key in keys:
        jobs.put(key)
    jobs.join()
    for _ in range(3):
        jobs.put(None)
    return sorted(found.items())


async def own_tasks(keys):
    jobs, found = asyncio.Queue(), {}

    async def work():
        while True:
            key = await jobs.get()
            found[key] = await alookup(key, 0.002)
            jobs.task_done()

    tasks = [asyncio.create_task(work()) for _ in range(3)]
    for key in keys:
        await jobs.put(key)
    await jobs.join()
    return len(tasks), sorted(found.items())


def multiprocessing_pool(keys):
    with ThreadPool(3) as pool:
        return pool.map(lookup, keys)


@pytest.mark.parametrize("agent", [own_workers, own_tasks, multiprocessing_pool])
@pytest.mark.slow
def test_hand_made_pools_replay_and_never_hang(agent, replays):
    trace = blackbox.run(agent, list("abcdefg"))
    assert trace.tool_calls == 7
    replays(trace, times=5)
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(trace, agent=lambda keys: agent(list("tuvwxyz")))


def test_an_agent_that_is_no_longer_concurrent_does_not_hang():
    async def together():
        return list(await asyncio.gather(alookup("a", 0.02), alookup("b", 0.01)))

    async def in_turn():
        return [await alookup("a", 0.02), await alookup("b", 0.01)]

    assert blackbox.replay(blackbox.run(together), agent=in_turn).output == ["A", "B"]


def test_a_thread_that_outlives_a_replay_cannot_pay():
    go, paid, threads = threading.Event(), Witness(), []
    pay = blackbox.tool(paid.append, name="pay")

    def agent():
        threads.append(threading.Thread(target=lambda: go.wait(10) and pay(len(threads))))
        threads[-1].start()

    blackbox.replay(blackbox.run(agent))
    go.set()
    for thread in threads:
        thread.join()
    assert len(paid) == 1


def test_a_step_that_finishes_after_the_agent_is_kept():
    started, go, threads = threading.Event(), threading.Event(), []
    notify = blackbox.tool(lambda: started.set() or go.wait(10), name="notify")

    def agent():
        threads.append(threading.Thread(target=notify))
        threads[-1].start()
        return started.wait(10)

    trace = blackbox.run(agent)
    go.set()
    threads[0].join()
    assert blackbox.load(trace.id).step(1).output == {"result": True}
    assert blackbox.replay(trace.id).status == "done"


async def sets_of_tasks():
    done, _ = await asyncio.wait([asyncio.create_task(alookup(key)) for key in "abcdef"])
    mine = [asyncio.wait_for(alookup(key + str(uuid.uuid4()), 0.01), 10) for key in "ghijkl"]
    return [done.pop().result(), *(task.result() for task in done)], [await one for one in asyncio.as_completed(mine)]


def sets_of_futures():
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(lookup, key) for key in "abcdef"]
        return [f.result() for f in wait(futures).done], [f.result() for f in as_completed(futures)]


@pytest.mark.parametrize("agent", [sets_of_tasks, sets_of_futures])
def test_an_order_that_came_from_a_set(agent, replays):
    replays(blackbox.run(agent), times=10)


@pytest.mark.slow
def test_threads_that_share_a_list_of_work(ask, provider):
    def agent():
        work, answers = list(range(20)), {}

        def take():
            while work:
                answers[n] = ask(str(n := work.pop()))

        threads = [threading.Thread(target=take) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return sorted(answers.items())

    # Which thread pops which item is decided by no call, so the order may differ. The answers may not.
    trace = blackbox.run(agent)
    assert [blackbox.replay(trace).output for _ in range(5)] == [trace.output] * 5 and len(provider.requests) == 20


def test_a_thread_that_cannot_be_followed_makes_no_live_call_in_a_replay(ask, provider):
    jobs, posted, finished = deque(), threading.Semaphore(0), threading.Semaphore(0)

    def work():
        for _ in range(2):
            posted.acquire()
            with contextlib.suppress(Exception):
                ask(jobs.pop())
            finished.release()

    def agent():
        jobs.append("hi")
        posted.release()
        finished.acquire()

    threading.Thread(target=work, daemon=True).start()
    with pytest.raises(blackbox.Divergence):
        blackbox.replay(blackbox.run(agent))
    assert len(provider.requests) == 1
