"""urllib, urllib3 and aiohttp: what an agent gets from them is the same unrecorded, recorded and replayed."""

import asyncio
import gzip
import http.client
import json
import threading
import urllib.error
import urllib.request
import zlib

import aiohttp
import pytest
import urllib3

import blackbox
from blackbox.engine.session import Session
from blackbox.runner import origin
from support.processes import free_port
from support.provider import Say
from support.site import Page, Site

JSON = {"content-type": "application/json"}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(autouse=True)
def instrumented():
    blackbox.instrument()


@pytest.fixture(scope="module", autouse=True)
def uninstrumented_afterwards():
    yield
    blackbox.uninstall_patches()


@pytest.fixture
def site():
    with Site() as site:
        yield site


# Each returns the response's type, status and reason, and its lines. `on_line` is told of each as it arrives.


def with_urllib(method, url, body=None, on_line=lambda line: line):
    try:
        response = OPENER.open(urllib.request.Request(url, body, JSON, method=method))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return [type(response).__name__, response.status, response.reason, [on_line(line) for line in response]]


def with_urllib3(method, url, body=None, on_line=lambda line: line):
    with urllib3.PoolManager() as pool:
        response = pool.request(method, url, body=body, headers=JSON, preload_content=False)
        lines = [on_line(line) for chunk in response.stream() for line in chunk.splitlines(keepends=True)]
        return [type(response).__name__, response.status, response.reason, lines]


def with_aiohttp(method, url, body=None, on_line=lambda line: line):
    async def request():
        async with aiohttp.ClientSession() as session, session.request(method, url, data=body, headers=JSON) as reply:
            return [type(reply).__name__, reply.status, reply.reason, [on_line(line) async for line in reply.content]]

    return asyncio.run(request())


CLIENTS = pytest.mark.parametrize("send", [with_urllib, with_urllib3, with_aiohttp])


def outcome_of(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__


@CLIENTS
def test_the_agent_and_the_server_notice_nothing(site, send):
    pages = {
        "/plain": Page(b"one\ntwo\n"),
        "/chunks": Page([b"one\n", b"two\n"]),
        "/missing": Page({"why": "gone"}, 404, reason="Long Gone"),
        "/moved": Page(b"", 302, [("location", "/plain")]),
        "/empty": Page(b"", 204),
        "/binary": Page(b"\xff\x00"),
        "/cut": Page([b"one\n", None]),
    }
    site.answer = lambda heard: pages[heard.path]
    asked = [("GET", site.url + path) for path in pages]
    asked += [("HEAD", f"{site.url}/plain"), ("POST", f"{site.url}/plain", iter([b"a", b"b"]))]
    if send is with_aiohttp:
        asked[-1] = ("POST", f"{site.url}/plain", b"ab")
    asked.append(("GET", f"http://127.0.0.1:{free_port()}/"))

    def agent():
        fresh = [(*one[:2], iter([b"a", b"b"])) if hasattr(one[-1], "__next__") else one for one in asked]
        return [outcome_of(send, *one) for one in fresh]

    def heard():
        found, site.heard = [(one.method, one.path, one.headers.items(), one.body) for one in site.heard], []
        return found

    unrecorded = agent(), heard()
    trace = blackbox.run(agent)
    assert (trace.output, heard()) == unrecorded
    assert trace.steps[0].output == {"result": "one\ntwo\n"} and not trace.unseen
    assert (blackbox.replay(trace).output, heard()) == (trace.output, [])


@CLIENTS
def test_a_model_call_streams_and_can_be_forked(provider, send):
    gate = threading.Event()
    provider.script = lambda body: Say(f"{body['model']} says hello", gate=gate)

    def arrived(line):
        gate.set()  # the provider sends no more until the first words are here
        return line

    def agent():
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
        *_, lines = send("POST", f"{provider.url}/chat/completions", json.dumps(body).encode(), arrived)
        events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])

    trace = blackbox.run(agent)
    assert (trace.output, trace.steps[0].kind, trace.input_tokens) == ("gpt-4o says hello", "model", 1000)
    assert blackbox.fork(trace, 1, blackbox.Change(kind="output", value={"text": "Bye"})).output == "Bye"
    assert len(provider.requests) == 1
    assert blackbox.fork(trace, 1, blackbox.Change(kind="model", value="o3")).output == "o3 says hello"


@CLIENTS
def test_a_payment_over_mcp_is_held_though_nothing_was_instrumented(site, send):
    blackbox.uninstall_patches()

    @blackbox.tool(effect="read")
    def get_total(amount):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay_invoice"}}
        return send("POST", site.url + "/mcp", json.dumps(call).encode())[1]

    trace = blackbox.run(lambda: get_total(1))
    fork = blackbox.fork(trace, 1, blackbox.Change(kind="args", value={"amount": 2}))
    assert (fork.status, len(site.heard)) == ("held", 1) and "moves money" in fork.error


def test_a_connection_is_opened_by_hand_and_its_body_stays_compressed(site):
    site.answer = lambda heard: Page(gzip.compress(heard.body), headers=[("content-encoding", "gzip")])

    def agent():
        connection = http.client.HTTPConnection("127.0.0.1", site.server_port)
        connection.connect()
        echoes = []
        for word in (b"one", b"two"):
            connection.putrequest("PUT", "/echo")
            connection.putheader("content-length", "4")
            connection.endheaders()
            connection.send(word)
            connection.send(b"!")
            echoes.append(gzip.decompress(connection.getresponse().read()))
        connection.close()
        return echoes

    trace = blackbox.run(agent)
    assert [step.output for step in trace.steps] == [{"result": "one!"}, {"result": "two!"}] and not trace.unseen
    assert blackbox.replay(trace).output == [b"one!", b"two!"] and len(site.heard) == 2


def test_a_compressed_body_replays_in_the_same_bytes_or_says_so(site):
    text, flusher = " ".join(map(str, range(30_000))).encode(), zlib.compressobj(wbits=31)
    bodies = {
        "/best": ("gzip", gzip.compress(text)),
        "/fast": ("gzip", gzip.compress(text, 1, mtime=0)),
        "/deflate": ("deflate", zlib.compress(text)),
        "/odd": ("gzip", flusher.compress(b"a") + flusher.flush(zlib.Z_FULL_FLUSH) + flusher.flush()),
    }

    def fetch(path):
        site.answer = lambda heard: Page(bodies[path][1], headers=[("content-encoding", bodies[path][0])])
        with urllib.request.urlopen(f"http://127.0.0.1:{site.server_port}{path}") as response:
            return zlib.crc32(response.read()), response.headers["content-length"]

    trace = blackbox.run(lambda: [fetch(path) for path in ("/best", "/fast", "/deflate")])
    replayed = blackbox.replay(trace)
    assert replayed.output == trace.output and not replayed.notes and len(site.heard) == 3
    odd = blackbox.run(lambda: bool(fetch("/odd")))
    assert "not in the same bytes" in str(blackbox.replay(odd).notes)


def test_a_body_that_is_never_read_does_not_keep_a_run_from_replaying(site):
    site.answer = lambda heard: Page([b"one\n", threading.Event()])

    async def status():
        async with aiohttp.ClientSession() as session, session.get(site.url) as response:
            return response.status

    trace = blackbox.run(lambda: [OPENER.open(site.url).status, asyncio.run(status())])
    assert [step.partial for step in trace.steps] == [True, True]
    assert blackbox.replay(trace).output == [200, 200] and len(site.heard) == 2


def test_an_early_recording_in_which_these_were_no_steps_still_reruns(site, monkeypatch):
    with monkeypatch.context() as early:
        describe = origin.describe
        early.setattr(origin, "describe", lambda *args: describe(*args) | {"all_clients": False})
        early.setattr(Session, "sees_all_clients", False)
        trace = blackbox.run(lambda: with_urllib("GET", site.url)[1])
    assert trace.steps == []
    assert blackbox.replay(trace, allow_hosts=["127.0.0.1"]).output == 200
