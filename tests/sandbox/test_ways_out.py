"""A re-run has no network but for a call that got "execute", and a guess buys only a GET."""

import contextlib
import ctypes
import http.server
import os
import socket
import struct
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ProcessPoolExecutor

import httpx
import pytest
import requests

import blackbox
from support.agents import result

libc = ctypes.CDLL(None)


@blackbox.tool(effect="read")
def get_amount():
    return 10


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.heard.append(f"{self.command} {self.path}")
        self.send_response(204)
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *words):
        pass


def start_server():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server


@pytest.fixture
def server():
    with start_server() as server:
        yield server
        server.shutdown()


def connect_in_c(server):
    address = struct.pack("H", socket.AF_INET) + server.server_port.to_bytes(2) + bytes([127, 0, 0, 1]) + bytes(8)
    line = libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0)
    libc.connect(line, address, len(address))
    return line


def post_in_c(line, path):
    request = f"POST /{path} HTTP/1.1\r\n\r\n".encode()
    if libc.send(line, request, len(request), socket.MSG_NOSIGNAL) > 0:
        libc.recv(line, ctypes.create_string_buffer(1000), 1000, 0)


CLIENTS = {
    "httpx": lambda method, url: httpx.request(method, url, verify=False),
    "requests": requests.request,
    "urllib": lambda method, url: urllib.request.urlopen(urllib.request.Request(url, method=method)).close(),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_guess_buys_a_get_and_no_more(backend, server, client, project):
    def fork(method):
        get_page = blackbox.tool(lambda n: CLIENTS[client](method, f"{server.url}/{n}") and None, name="get_page")
        return blackbox.fork(blackbox.run(lambda: get_page(get_amount())), 1, result(99))

    assert fork("GET").status == "done"
    held = fork("POST")
    assert held.status == "held" and "blackbox effects get_page read" in held.error
    assert server.heard == ["GET /10", "GET /99", "POST /10"]
    (project / "blackbox.toml").write_text('[effects]\nget_page = "read"\n')
    assert (fork("POST").status, server.heard[-1]) == ("done", "POST /99")


@pytest.mark.parametrize(
    ("effect", "allow", "status"), [(None, [], "held"), ("read", [], "done"), ("write", ["get_rows"], "done")]
)
def test_native_code_gets_out_only_for_a_declared_or_allowed_tool(linux_backend, server, effect, allow, status):
    get_rows = blackbox.tool(lambda n: post_in_c(connect_in_c(server), n), name="get_rows", effect=effect)
    fork = blackbox.fork(blackbox.run(lambda: get_rows(get_amount())), 1, result(99), allow=allow)
    assert (fork.status, "POST /99" in server.heard) == (status, status == "done")


def test_native_code_outside_a_tool_is_refused_by_name(linux_backend, server):
    trace = blackbox.run(lambda: post_in_c(connect_in_c(server), "outside"))
    with pytest.raises(blackbox.Divergence, match=f"connect to 127.0.0.1:{server.server_port} outside any step"):
        blackbox.replay(trace)
    assert len(server.heard) == 1
    blackbox.replay(trace, allow_hosts=[f"localhost:{server.server_port}"])
    assert len(server.heard) == 2


def test_a_connection_that_a_read_made_is_no_way_out_afterwards(linux_backend, server):
    lines = []
    connect = blackbox.tool(lambda n: lines.append(connect_in_c(server)), name="connect", effect="read")

    def agent():
        connect(amount := get_amount())
        post_in_c(lines[-1], amount)

    trace = blackbox.run(agent)
    assert blackbox.fork(trace, 1, result(99)).status == "diverged"
    blackbox.replay(trace)  # it writes to the connection that the recording made, which the re-run does not have
    assert server.heard == ["POST /10"]


def test_a_declared_read_reaches_a_unix_socket(linux_backend, project):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("db.sock")
        listener.listen()
        code = "import socket; socket.socket(socket.AF_UNIX).connect('db.sock')"
        query = blackbox.tool(lambda n: subprocess.call([sys.executable, "-Sc", code]), name="query", effect="read")
        assert blackbox.fork(blackbox.run(lambda: query(get_amount())), 1, result(99)).output == 0


def test_a_server_that_the_rerun_starts_is_its_own(linux_backend):
    def agent():
        with start_server() as own:
            CLIENTS["urllib"]("POST", own.url)
            post_in_c(connect_in_c(own), "native")
            own.shutdown()
        return own.heard

    assert blackbox.replay(blackbox.run(agent)).output == ["POST /", "POST /native"]


def test_a_rerun_signals_no_other_process_and_leaves_none_behind(linux_backend):
    def agent(other):
        if get_amount() == 10:
            return None
        with contextlib.suppress(OSError):
            os.kill(other, 9)
        return subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True)

    with subprocess.Popen(["sleep", "600"]) as other:
        try:
            trace = blackbox.run(agent, other.pid)
            assert f"send a signal to process {other.pid}" in blackbox.fork(trace, 1, result(99)).error
            assert other.poll() is None
        finally:
            other.kill()
    left = int(blackbox.fork(trace, 1, result(99)).output)
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{left}/cmdline") as command:
        assert command.read() == ""


def test_a_shell_check_that_is_refused_the_network_gives_no_verdict(linux_backend, server):
    command = f"{sys.executable} -Sc \"import socket; socket.create_connection(('127.0.0.1', {server.server_port}))\""
    trace = blackbox.run(get_amount)
    fork = blackbox.fork(trace, 1, result(99), check=command)
    assert fork.passed is None and "--allow-host" in fork.notes[0]
    assert blackbox.fork(trace, 1, result(99), check=command, allow_hosts=["127.0.0.1"]).passed


def test_a_rerun_exports_no_telemetry(backend, server):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    tracing = TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces")))
    tracer = tracing.get_tracer("agent")

    @blackbox.tool(effect="read")
    def get_total(amount):
        tracer.start_span("total").end()
        return tracing.force_flush()

    fork = blackbox.fork(blackbox.run(lambda: get_total(get_amount())), 1, result(99))
    tracing.shutdown()
    assert (fork.status, fork.confinement, server.heard) == ("done", backend, ["POST /v1/traces"])


def test_insisting_on_a_sandbox_refuses_the_audit_hook(monkeypatch, cli):
    trace = blackbox.run(get_amount)
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", "audit")
    cli("replay", trace.id, "--sandbox").refused("no sandbox here", "--no-sandbox")
    assert cli("doctor", "--json").json["confinement"] == "audit"
    monkeypatch.setenv("BLACKBOX_CONFINEMENT", "chroot")
    cli("replay", trace.id).refused("BLACKBOX_CONFINEMENT", "audit")


def test_what_an_agent_leaves_for_an_exit_handler_or_a_worker_is_not_paid(server, shell):
    shell.write(
        "till.py",
        f"""
        import atexit, threading, urllib.request, blackbox

        get_amount = blackbox.tool(lambda: 10, name="get_amount")
        pay = blackbox.tool(lambda amount: urllib.request.urlopen(f"{server.url}/{{amount}}", b"").close(), name="pay")

        def agent():
            amount = get_amount()
            atexit.register(pay, amount)
            threading.Timer(0.05, pay, [amount]).start()
        """,
    )
    shell.record("-c", "import blackbox, till; blackbox.run(till.agent)")
    shell.blackbox("replay", "last")
    assert "Traceback" not in shell.blackbox("fork", "last", 1, "--result", 99).err
    assert blackbox.load("last").parent and server.heard == ["POST /10"] * 2


def test_a_pools_worker_does_not_reach_a_server_behind_a_replays_back(linux_backend, server):
    def agent():
        with ProcessPoolExecutor(1) as pool:
            return pool.submit(status_of, server.url).result()

    with pytest.raises(blackbox.Divergence, match=str(server.server_port)):
        blackbox.replay(blackbox.run(agent), allow=["subprocess"])
    assert server.heard == ["POST /"]


def status_of(url):
    return urllib.request.urlopen(url, b"").status


@pytest.mark.parametrize("library", ["httpx", "requests"])
def test_an_mcp_payment_is_held_though_its_client_is_not_recorded(server, library):
    post = httpx.Client(verify=False).post if library == "httpx" else requests.post

    @blackbox.tool(effect="read")
    def get_total(amount):
        for name in ("get_rows", "send_payment"):
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": {}}}
            post(f"{server.url}/{name}/{amount}", json=message)

    fork = blackbox.fork(blackbox.run(lambda: get_total(get_amount())), 1, result(99))
    assert (fork.status, server.heard[2:]) == ("held", ["POST /get_rows/99"])


def test_the_audit_hook_refuses_a_signal_to_another_process(audit_only):
    with subprocess.Popen([sys.executable, "-Sc", "input()"], stdin=subprocess.PIPE) as other:
        fork = blackbox.fork(blackbox.run(lambda: get_amount() == 99 and os.kill(other.pid, 9)), 1, result(99))
        other.communicate(b"\n")
    assert "signal" in fork.error and other.returncode == 0
