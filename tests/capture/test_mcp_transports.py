"""The `mcp` package on each of its transports. $MCP_1 may name a folder into which version 1 has been installed."""

import asyncio
import os
import shutil

import pytest

import blackbox
from support import mcp_shop
from support.processes import free_port, listens, until
from support.site import Site

pytestmark = pytest.mark.slow
TRANSPORTS = [(2, name) for name in ("sse", "memory")]  # the other two have tests of their own
TRANSPORTS += [(1, name) for name in ("stdio", "sse", "http", "websocket", "memory")]


@pytest.fixture
def witness(monkeypatch):
    with Site() as site:
        monkeypatch.setenv("WITNESS", site.url)
        yield site


@pytest.fixture
def start_server(shell, witness):
    started = []

    def start_server(transport):
        port = free_port()
        if transport not in ("stdio", "memory"):
            started.append(shell.start(mcp_shop.__file__, "serve", transport, port))
            until(lambda: listens(port))
        return port

    yield start_server
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(("version", "transport"), TRANSPORTS)
def test_a_replay_needs_no_server_and_a_fork_opens_a_session(
    version, transport, shell, witness, start_server, monkeypatch
):
    if version == 1:
        monkeypatch.setenv("PYTHONPATH", os.environ.get("MCP_1") or pytest.skip("$MCP_1 is not set"))
    shutil.copy(mcp_shop.__file__, "shop.py")
    recorded = shell.blackbox("record", "--json", "--", "python", "shop.py", "ask", transport, start_server(transport))
    steps = recorded.json["steps"]
    assert {step["kind"] for step in steps} == {"mcp", "tool"} and "warning" not in recorded.err, recorded.err
    (number,) = [step["number"] for step in steps if step["kind"] == "tool"]
    replayed = shell.blackbox("replay", "last")
    assert (replayed.code, witness.paths) == (0, ["/tea"]), replayed
    fork = shell.blackbox("fork", "last", number, "--args", '{"item": "rice"}', "--allow", "stock", "--json")
    assert (fork.json["output"], witness.paths) == ("3 of rice\n", ["/tea", "/rice"]), fork
    failed = shell.blackbox(
        "fork", recorded.json["id"], number, "--args", '{"item": "ice"}', "--allow", "stock", "--json"
    )
    assert "melted" in failed.json["steps"][number - 1]["error"] and failed.json["output"].startswith("failed: ")


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_session_that_was_opened_before_the_run(transport, witness, start_server):
    async def journey(port):
        async with mcp_shop.open_session(transport, port) as session:
            await session.list_tools()

            async def agent():
                return await mcp_shop.ask(session)

            trace = await blackbox.arun(agent)
            assert (await blackbox.areplay(trace)).output == "3 of tea"
            result = blackbox.Change(kind="output", value={"result": "none"})
            assert (await blackbox.afork(trace, 1, result)).output == "none"
            return await blackbox.afork(trace, 1, blackbox.Change(kind="args", value={"item": "rice"}), allow=["stock"])

    blackbox.instrument()
    try:
        fork = asyncio.run(journey(start_server(transport)))
    finally:
        blackbox.uninstall_patches()
    if transport == "http":
        assert (fork.output, witness.paths) == ("3 of rice", ["/tea", "/rice"])
    else:
        assert (fork.status, witness.paths) == ("held", ["/tea"]) and "opened before the re-run" in fork.error


def test_a_failed_call_is_given_a_result_before_the_tools_are_listed(witness):
    async def agent():
        async with mcp_shop.open_session("memory", 0) as session:
            return await mcp_shop.ask(session, "ice")

    blackbox.instrument()
    try:
        trace = blackbox.run(lambda: asyncio.run(agent()))
        (step,) = [step for step in trace.steps if step.kind == "tool"]
        fork = blackbox.fork(trace, step.number, blackbox.Change(kind="output", value={"result": "2 of ice"}))
    finally:
        blackbox.uninstall_patches()
    assert "melted" in step.error and (fork.output, witness.paths) == ("2 of ice", ["/ice"])
