"""An agent on trio records and replays like one on asyncio."""

import anyio
import httpx
import pytest
import trio

import blackbox
from blackbox import Change
from support.witness import Witness


@pytest.fixture
def search():
    executed = Witness()

    @blackbox.tool(effect="read")
    async def search(rank):
        executed.append(rank)
        await trio.sleep(rank / 50)
        return rank

    search.executed = executed
    return search


@pytest.mark.parametrize("open_group", [trio.open_nursery, anyio.create_task_group])
def test_tasks_keep_their_recorded_order(search, provider, replays, open_group):
    look_up = blackbox.tool(lambda rank: -rank, name="look_up")

    async def work(client, rank, seen, answers):
        seen.append(f"began {rank}")
        seen.append(await search(rank))
        body = {"model": "m", "messages": [{"role": "user", "content": str(seen)}]}
        # Which of a thread and a response gets back to its task first is a race that no step decides.
        reply = await client.post(f"{provider.url}/chat/completions", json=body)
        answers[rank] = reply.text, await trio.to_thread.run_sync(look_up, rank)

    async def main():
        seen, answers = [], {}
        async with blackbox.wrap(httpx.AsyncClient(verify=False)) as client, open_group() as group:
            for rank in (5, 1, 3):
                group.start_soon(work, client, rank, seen, answers)
        return seen, sorted(answers.items())

    trace = blackbox.run(lambda: trio.run(main))
    replays(trace, times=2)
    assert (trace.model_calls, trace.tool_calls, len(search.executed)) == (3, 6, 3)


def test_a_coroutine_that_was_recorded_on_trio_is_rerun_there(search, replays):
    @blackbox.agent
    async def agent():
        with trio.move_on_after(0.05):
            await search(500)
        return await search(1)

    assert trio.run(agent) == 1
    trace = blackbox.load("last")
    assert [step.status for step in replays(trace).steps] == ["cancelled", "done"]
    assert trio.run(blackbox.afork, trace, 2, Change("output", {"result": 7})).output == 7
    assert search.executed == [500, 1]
