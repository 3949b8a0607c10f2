"""The patches for the ways out that make no steps of their own: other processes, and connections that are not HTTP."""

from __future__ import annotations

from blackbox.capture import connections
from blackbox.capture.children import starting
from blackbox.capture.patch_table.groups import Library, PatchGroup, When, each
from blackbox.capture.patching import Patch

_GRPC_CALLS = [f"{asked}{answered}MultiCallable" for asked in ("Unary", "Stream") for answered in ("Unary", "Stream")]

GROUPS = (
    PatchGroup(
        "processes",
        When.RUN,
        [Patch("multiprocessing.process:BaseProcess.__init__", starting.make_process)],
        Library("multiprocessing", "multiprocessing.process"),
    ),
    PatchGroup(
        "pools of processes",
        When.RUN,
        [
            Patch("multiprocessing.pool:Pool.apply_async", starting.apply_async),
            Patch("multiprocessing.pool:Pool._guarded_task_generation", starting.generate_tasks),
        ],
        Library("multiprocessing", "multiprocessing.pool"),
    ),
    PatchGroup(
        "executors of processes",
        When.RUN,
        [Patch("concurrent.futures.process:ProcessPoolExecutor.submit", starting.submit, may_write=True)],
        Library("concurrent", "concurrent.futures.process"),
    ),
    PatchGroup(
        "Python programs", When.INSTRUMENTED, [Patch("subprocess:Popen._execute_child", starting.start_program)]
    ),
    PatchGroup(
        "unrecorded connections",
        When.RUN,
        [
            *each("socket:socket.", "connect connect_ex", connections.connect, always=True),
            *each("socket:socket.", "send sendall", connections.send),
            Patch("socket:socket.sendto", connections.send_to),
            Patch("socket:socket.listen", connections.listen),
            Patch("socket:getaddrinfo", connections.look_up),
        ],
    ),
    PatchGroup(
        "unrecorded connections with TLS",
        When.RUN,
        [Patch("ssl:SSLSocket.send", connections.send)],
        Library("ssl", "ssl"),
    ),
    PatchGroup(
        "grpc",
        When.RUN,
        [
            *(
                Patch(f"grpc._channel:_{call}.{method}", connections.call_grpc, optional=True)
                for call in _GRPC_CALLS
                for method in ("__call__", "with_call", "future")
            )
        ],
        Library("grpcio", "grpc._channel"),
    ),
    PatchGroup(
        "async grpc",
        When.RUN,
        [
            *(Patch(f"grpc.aio._channel:{call}.__call__", connections.call_grpc) for call in _GRPC_CALLS),
            Patch("grpc.aio._channel:Channel.__init__", connections.open_grpc_channel, always=True),
        ],
        Library("grpcio", "grpc.aio._channel"),
    ),
    *(
        PatchGroup(
            f"servers of {module}",
            When.RUN,
            each(f"{module}:{server}.", "add_insecure_port add_secure_port", connections.start_grpc_server),
            Library("grpcio", module),
        )
        for module, server in (("grpc._server", "_Server"), ("grpc.aio._server", "Server"))
    ),
    PatchGroup(
        "pycurl",
        When.RUN,
        each("pycurl:Curl.", "perform perform_rb perform_rs", connections.perform_curl),
        Library("pycurl", "pycurl", "Curl"),
    ),
    PatchGroup(
        "psycopg2",
        When.RUN,
        [Patch("psycopg2:_connect", connections.connect_psycopg2)],
        Library("psycopg2", "psycopg2", "_connect"),
    ),
    PatchGroup(
        "psycopg",
        When.RUN,
        [
            Patch("psycopg.conninfo:conninfo_attempts", connections.connect_psycopg, optional=True),
            Patch("psycopg.conninfo:conninfo_attempts_async", connections.connect_psycopg_async, optional=True),
        ],
        Library("psycopg", "psycopg", "Connection"),
    ),
    PatchGroup(
        "children that start afresh",
        When.PROGRAM,
        [Patch("multiprocessing.spawn:get_preparation_data", starting.prepare_child, always=True)],
        Library("multiprocessing", "multiprocessing.spawn"),
    ),
)
