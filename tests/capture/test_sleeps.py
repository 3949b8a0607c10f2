"""A re-run skips the agent's sleeps, and its races and time-outs end as they did."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import tenacity
import trio

import blackbox
from blackbox import Change
from blackbox.engine.sources import SLEPT
from blackbox.trace.events import Reads

note = blackbox.tool(lambda text: text, name="get_note")
RANKS = (3, 1, 2)


def in_threads(unit):
    def work(rank):
        time.sleep(rank * unit)
        done.append(rank)

    done = []
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, RANKS))
    return note(done)


def in_tasks(unit, backend):
    async def work(rank):
        await (anyio.sleep if rank == 1 else sleep)(rank * unit)
        done.append(rank)

    async def main():
        async with anyio.create_task_group() as group:
            for rank in RANKS:
                group.start_soon(work, rank)

    done, sleep = [], trio.sleep if backend == "trio" else asyncio.sleep
    anyio.run(main, backend=backend)
    return note(done)


def retried(unit):
    attempts = []

    @tenacity.retry(wait=tenacity.wait_fixed(unit))
    def attempt():
        attempts.append(note(len(attempts)))
        return attempts[1]

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).result()


def with_sleeps_stretched(trace, factor):
    """Return the run as if its sleeps had been that much longer, so that a re-run which sits through one hangs."""
    trace = blackbox.load(trace.id)
    for entry in (entry for event in trace.events_of(Reads) for entry in event.reads if entry[2] == SLEPT):
        entry[4][0] *= factor
    return trace


@pytest.mark.parametrize(
    "race", [in_threads, retried, lambda unit: in_tasks(unit, "asyncio"), lambda unit: in_tasks(unit, "trio")]
)
def test_sleeps_are_skipped_and_end_in_their_recorded_order(race):
    trace = with_sleeps_stretched(blackbox.run(lambda: race(0.05)), 100_000)
    again = blackbox.replay(trace, agent=lambda: race(5000))
    assert (again.output, again.notes) == (trace.output, [])


def test_a_fork_skips_the_sleeps_before_its_change_and_the_clock_runs_on_from_them():
    def agent(seconds):
        began = time.monotonic()
        time.sleep(seconds)
        return note("wait") == "look" and time.monotonic() - began

    trace = with_sleeps_stretched(blackbox.run(agent, 0.02), 250_000)
    assert blackbox.fork(trace, 1, Change("output", {"result": "look"}), agent=lambda _: agent(5000)).output >= 5000


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_time_out_still_runs_out_between_two_sleeps(backend, replays):
    async def main():
        naps = 0
        with anyio.move_on_after(0.15):
            for _ in range(2):
                await anyio.sleep(0.1)
                naps += 1
        return note(naps)

    trace = blackbox.run(lambda: anyio.run(main, backend=backend))
    assert replays(trace).output < 2


def test_a_thread_that_was_not_waited_for_is_still_too_late(replays):
    def agent():
        with ThreadPoolExecutor(1) as pool, contextlib.suppress(TimeoutError):
            return note(pool.submit(time.sleep, 0.01) and pool.submit(lambda: time.sleep(0.15)).result(0.05))
        return note("too late")

    assert replays(blackbox.run(agent)).output == "too late"
