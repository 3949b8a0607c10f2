"""MCP over HTTP, from the official client and from clients that write the messages themselves."""

import asyncio
import contextlib
import json
import os

import httpx
import pytest
import requests

import blackbox
from support.hosting import ToolServer

# The module's own functions would load the certificates again for each request.
HTTPX = httpx.Client()


@pytest.fixture(scope="module", autouse=True)
def instrumented():
    blackbox.instrument()
    yield
    blackbox.uninstall_patches()


@pytest.fixture
def server():
    with ToolServer() as server:
        yield server


@contextlib.contextmanager
def handwritten(library, url):
    """Give a function that makes a request of the server. Its ids differ from one run to the next."""
    headers = {}

    def request(method, **params):
        message = {"jsonrpc": "2.0", "id": os.urandom(4).hex(), "method": method, "params": params}
        response = library.post(url, json=message, headers=headers)
        if "mcp-session-id" in response.headers:
            headers["mcp-session-id"] = response.headers["mcp-session-id"]
        reply = json.loads(response.text.rpartition("data: ")[2])
        assert reply["id"] == message["id"]
        return reply.get("result") or reply["error"]

    request("initialize", protocolVersion="2025-06-18")
    library.post(url, json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    library.get(url, headers=headers | {"accept": "text/event-stream"})
    yield request
    library.delete(url, headers=headers)


def by_hand(library):
    def call(url, name):
        with handwritten(library, url) as request:
            request("tools/list")
            result = request("tools/call", name=name, arguments={"n": 1})
            return result.get("message") or result["content"][0]["text"]

    return call


def call_with_official(url, name):
    from mcp import ClientSession
    from mcp.client.streamable_http import streamable_http_client

    async def call():
        async with streamable_http_client(url) as streams, ClientSession(*streams) as session:
            await session.initialize()
            await session.list_tools()
            return await session.call_tool(name, {"n": 1})

    return asyncio.run(call())


def official(url, name):
    return call_with_official(url, name).content[0].text


HANDWRITTEN = pytest.mark.parametrize("call", [by_hand(HTTPX), by_hand(requests)], ids=["httpx", "requests"])
OFFICIAL = pytest.param(official, marks=pytest.mark.slow)
CLIENTS = pytest.mark.parametrize("call", [by_hand(HTTPX), OFFICIAL], ids=["handwritten", "official"])


def with_other_arguments(trace, **options):
    last = [step for step in trace.steps if step.kind == "tool"][-1]
    return blackbox.fork(trace, last.number, blackbox.Change(kind="args", value={"n": 2}), **options)


@HANDWRITTEN
@pytest.mark.parametrize("streams", [False, True])
def test_a_replay_sends_nothing(server, call, streams):
    server.streams = streams
    trace = blackbox.run(lambda: call(f"{server.root}/plain", "pay_invoice"))
    assert [(step.kind, step.name, step.effect) for step in trace.steps] == [
        ("mcp", "initialize", "read"),
        ("mcp", "tools/list", "read"),
        ("tool", "pay_invoice", "money"),
    ]
    assert trace.steps[2].output == {"result": {"content": [{"type": "text", "text": "pay_invoice 1"}]}}
    assert server.heard == ["POST", "POST", "GET", "POST", "POST", "DELETE"]
    assert blackbox.replay(trace).output == "pay_invoice 1"
    assert blackbox.fork(trace, 3, blackbox.Change(kind="output", value={"result": "paid"})).output == "paid"
    assert blackbox.fork(trace, 3, blackbox.Change(kind="output", value={"error": "declined"})).output == "declined"
    assert with_other_arguments(trace, allow=["pay_invoice"]).status == "held"
    assert with_other_arguments(trace, stubs={"pay_invoice": lambda n: f"paid {n}"}).output == "paid 2"
    assert len(server.heard) == 6


def test_a_servers_error_is_served(server):
    trace = blackbox.run(lambda: by_hand(HTTPX)(f"{server.root}/plain", "missing"))
    assert trace.steps[2].error == blackbox.replay(trace).output == "no such tool"


@pytest.mark.parametrize("call", [by_hand(HTTPX), by_hand(requests), OFFICIAL], ids=["httpx", "requests", "official"])
def test_an_allowed_write_runs_in_a_session_of_its_own(server, call):
    server.streams = True
    trace = blackbox.run(lambda: call(f"{server.root}/plain", "run_sql"))
    assert "--allow run_sql" in with_other_arguments(trace).error and len(server.ran) == 1
    fork = with_other_arguments(trace, allow=["run_sql"])
    assert (fork.output, server.ran[1:], server.sessions) == ("run_sql 2", [("/plain", "run_sql", {"n": 2})], {})
    assert blackbox.replay(fork).output == "run_sql 2" and len(server.ran) == 2


def test_a_call_is_held_if_the_server_opens_no_session(server):
    trace = blackbox.run(lambda: by_hand(HTTPX)(f"{server.root}/plain", "run_sql"))
    server.takes_sessions = False
    assert "did not open a new session" in with_other_arguments(trace, allow=["run_sql"]).error


def test_a_batch_does_not_hide_a_payment(server):
    @blackbox.tool(effect="read")
    def get_total(n):
        params = {"name": "pay_invoice", "arguments": {"n": n}}
        HTTPX.post(server.root, json=[{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}])

    assert with_other_arguments(blackbox.run(lambda: get_total(1))).status == "held" and len(server.ran) == 1


def test_another_json_rpc_protocol_is_plain_http(server):
    trace = blackbox.run(lambda: HTTPX.post(server.root, json={"jsonrpc": "2.0", "id": 1, "method": "eth_call"}).text)
    assert [step.kind for step in trace.steps] == ["http"]


# A tool's failure


def whole_result_by_hand(url, name):
    with handwritten(HTTPX, url) as request:
        result = request("tools/call", name=name, arguments={"n": 1})
        return [result.get("isError", False), result["content"][0]["text"]]


def whole_result_from_official(url, name):
    result = call_with_official(url, name)
    return [result.is_error, result.content[0].text]


WHOLE_RESULTS = pytest.mark.parametrize(
    "call", [whole_result_by_hand, pytest.param(whole_result_from_official, marks=pytest.mark.slow)]
)


def tool_step(trace):
    (step,) = [step for step in trace.steps if step.kind == "tool"]
    return step


def with_output(trace, **value):
    return blackbox.fork(trace, tool_step(trace).number, blackbox.Change(kind="output", value=value))


@WHOLE_RESULTS
@pytest.mark.parametrize("streams", [False, True])
def test_a_failed_result_is_an_error_that_the_agent_gets_as_a_result(server, call, streams):
    server.streams, server.failures = streams, ["No such table."]
    trace = blackbox.run(lambda: call(f"{server.root}/plain", "run_sql"))
    for run in (trace, blackbox.replay(trace)):
        assert run.output == [True, "No such table."]
        assert (tool_step(run).status, tool_step(run).error) == ("error", "No such table.")
    mended = with_output(trace, result="3 rows")
    assert (mended.output, tool_step(mended).status, len(server.ran)) == ([False, "3 rows"], "done", 1)


@WHOLE_RESULTS
def test_a_given_failure_reaches_the_agent_as_mcp_reports_one(server, call):
    trace = blackbox.run(lambda: call(f"{server.root}/plain", "run_sql"))
    failed = {"content": [{"type": "text", "text": "Locked."}], "isError": True}
    by_error = with_output(trace, error="Locked.")
    for run in (by_error, blackbox.replay(by_error), with_output(trace, result=failed)):
        assert (run.output, tool_step(run).error) == ([True, "Locked."], "Locked.")
    assert len(server.ran) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "output", "calls"), [("get_rows", [False, "get_rows 1"], 2), ("run_sql", [True, "Rate limit hit."], 1)]
)
def test_the_guardian_retries_a_failed_read_and_never_a_write(server, tool, output, calls):
    server.failures = ["Rate limit hit."]
    guardian = blackbox.Guardian(backoff=0.01, model=False)
    trace = blackbox.run(lambda: whole_result_from_official(f"{server.root}/plain", tool), guardian=guardian)
    assert (trace.output, tool_step(trace).attempts, len(server.ran)) == (output, calls, calls)


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("start", ["\ufeff", ": waiting|data|id: 1||event: message|"])
def test_a_stream_is_read_and_served_in_any_form_that_its_specification_allows(start, end):
    def stream_for(request_id):
        lines = f'{start}data:{{"jsonrpc": "2.0", "id": "{request_id}",|: soon|data|data: "result":|'
        return (lines + 'data: {"isError": true, "content": [{"text": "a\u2028b"}]}}||').replace("|", end)

    def answer(request):
        content = stream_for(json.loads(request.content)["id"]).encode()
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, content=content)

    def agent():
        message = {"jsonrpc": "2.0", "id": os.urandom(4).hex(), "method": "tools/call", "params": {"name": "get_rows"}}
        text = httpx.Client(transport=httpx.MockTransport(answer)).post("http://shop.test", json=message).text
        lines = text.removeprefix("\ufeff").split(end)
        reply = json.loads("\n".join(line[5:] for line in lines if line.startswith("data")))
        return [reply["id"] == message["id"], reply["result"], lines[-2:]]

    trace = blackbox.run(agent)
    assert trace.steps[0].error == "a\u2028b"
    assert blackbox.replay(trace).output == trace.output and trace.output[0]


# Hints


@CLIENTS
def test_a_hint_frees_only_its_own_servers_tool(server, call):
    def agent(*paths):
        return [call(f"{server.root}/{path}", "run_sql") for path in paths]

    assert with_other_arguments(blackbox.run(agent, "hinting", "plain")).status == "held" and len(server.ran) == 2
    assert with_other_arguments(blackbox.run(agent, "plain", "hinting")).output == ["run_sql 1", "run_sql 2"]


@CLIENTS
def test_a_listing_that_is_served_for_another_server_gives_no_hint(server, call):
    choose = blackbox.tool(lambda: "hinting", name="choose", effect="read")
    trace = blackbox.run(lambda: call(f"{server.root}/{choose()}", "run_sql"))
    fork = blackbox.fork(trace, 1, blackbox.Change(kind="output", value={"result": "plain"}))
    assert (fork.steps[-1].name, fork.steps[-1].effect) == ("run_sql", "write")


@CLIENTS
def test_a_hint_does_not_outrank_the_money_rule(server, call):
    trace = blackbox.run(lambda: call(f"{server.root}/hinting", "pay_invoice"))
    assert "moves money" in with_other_arguments(trace).error and len(server.ran) == 1


@CLIENTS
def test_a_remote_read_that_is_only_guessed_is_held(server, call, project):
    trace = blackbox.run(lambda: call(f"{server.root}/plain", "get_rows"))
    assert "blackbox effects get_rows read" in with_other_arguments(trace).error and len(server.ran) == 1
    (project / "blackbox.toml").write_text('[effects]\nget_rows = "read"\n')
    assert with_other_arguments(trace).output == "get_rows 2"


@pytest.mark.slow
def test_a_langchain_wrapper_has_the_hint_of_its_own_server(server):
    from fastmcp import Client
    from langchain.mcp import as_langchain_tool
    from langchain_core.tools import StructuredTool

    async def wrap(path):
        async with Client(f"{server.root}/{path}") as client:
            return await as_langchain_tool((await client.list_tools())[1], client)

    async def local(n: int):
        """Run a statement."""

    tools = [asyncio.run(wrap("hinting")), asyncio.run(wrap("plain"))]
    tools.append(StructuredTool.from_function(coroutine=local, name="run_sql"))
    trace = blackbox.run(lambda: [bool(asyncio.run(tool.ainvoke({"n": 1}))) for tool in tools])
    effects = [step.effect for step in trace.steps if step.name == "run_sql"]
    assert effects == ["read", "read", "write", "write", "write"]
    assert blackbox.fork(trace, 1, blackbox.Change(kind="args", value={"n": 2})).status == "done"
    assert server.ran[2:] == [("/hinting", "run_sql", {"n": 2})]
