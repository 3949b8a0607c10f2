"""A recording notes exactly the connections that its replay refuses, and by the same name."""

import socket

import pytest

import blackbox
from support.site import Site

REQUEST = b"GET / HTTP/1.1\r\n\r\n"


def by_connecting(address):
    with socket.socket() as line:
        line.connect_ex(address)


def by_a_datagram(address):
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        line.sendto(b"", address)


def inside_a_local_tool(address):
    blackbox.tool(lambda: by_connecting(address), name="remember", effect="local")()


@pytest.mark.parametrize("reach", [by_connecting, by_a_datagram, inside_a_local_tool])
def test_doctor_names_what_a_replay_refuses(reach, cli):
    with Site() as site:
        trace = blackbox.run(lambda: reach(site.server_address))
        place = f"127.0.0.1:{site.server_port}"
        doctor = cli("doctor", trace.id)
        assert doctor.code == 1 and f"a connection to {place}" in doctor.out
        with pytest.raises(blackbox.Divergence, match=f"connect to {place}"):
            blackbox.replay(trace)


def test_using_a_connection_that_a_tool_made_is_noted_too():
    lines = []
    with Site() as site:
        open_line = blackbox.tool(lambda: lines.append(socket.create_connection(site.server_address)), name="open")
        trace = blackbox.run(lambda: (open_line(), lines[0].sendall(REQUEST), lines[0].close()))
    assert trace.unseen == {"connection": [f"127.0.0.1:{site.server_port}"]}


def test_a_server_that_the_run_starts_is_no_gap(overlay):
    def agent():
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as line:
            line.sendall(b"hi")
            with server.accept()[0] as accepted:
                return accepted.recv(2)

    trace = blackbox.run(agent)
    assert not trace.unseen and blackbox.replay(trace).output == b"hi"


@pytest.mark.slow
def test_record_doctor_and_replay_agree_about_grpc(shell):
    grpc = pytest.importorskip("grpc")
    from concurrent.futures import ThreadPoolExecutor

    asked = []
    echo = grpc.unary_unary_rpc_method_handler(lambda request, context: asked.append(request) or request)
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("shop.Orders", {"Get": echo})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    shell.write(
        "agent.py", f"import grpc; grpc.insecure_channel('127.0.0.1:{port}').unary_unary('/shop.Orders/Get')(b'1')"
    )
    try:
        ran = [
            shell.blackbox(*words)
            for words in (("record", "--", "python", "agent.py"), ("doctor",), ("replay", "last"))
        ]
    finally:
        server.stop(None)
    assert all(f"127.0.0.1:{port} (gRPC /shop.Orders/Get)" in " ".join((one.out + one.err).split()) for one in ran), ran
    assert ([one.code for one in ran], asked) == ([0, 1, 1], [b"1"])
