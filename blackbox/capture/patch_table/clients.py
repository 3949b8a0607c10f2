"""The patches for the clients through which an agent reaches a model or a server."""

from __future__ import annotations

from blackbox.capture import (
    unrecorded,
)
from blackbox.capture.http import requests, sdks, transport
from blackbox.capture.mcp import connections as mcp_connections
from blackbox.capture.mcp import session as mcp_session
from blackbox.capture.mcp import stdio as mcp_stdio
from blackbox.capture.patch_table.groups import Library, PatchGroup, When, each
from blackbox.capture.patching import Patch

GROUPS = (
    PatchGroup(
        "unrecorded calls",
        When.RUN,
        [
            Patch("socket:socket.connect", unrecorded.connect),
            Patch("subprocess:Popen._execute_child", unrecorded.start_process),
            Patch("os:system", unrecorded.system, may_write=True),
        ],
    ),
    *(
        PatchGroup(
            sdk,
            When.RUN,
            [
                Patch(f"{sdk}._base_client:BaseClient._calculate_retry_timeout", sdks.retry_pause, optional=True),
                Patch(f"{sdk}._base_client:SyncAPIClient.request", sdks.request, optional=True),
                Patch(f"{sdk}._base_client:AsyncAPIClient.request", sdks.async_request, optional=True),
            ],
            Library(sdk, f"{sdk}._base_client", "AsyncAPIClient"),
        )
        for sdk in ("openai", "anthropic", "groq")
    ),
    *(
        PatchGroup(
            http,
            When.HTTP,
            each(f"{http}:", "Client._transport_for_url AsyncClient._transport_for_url", transport.choose_for(http)),
            Library(http, http, "AsyncClient"),
        )
        for http in ("httpx", "httpx2")
    ),
    PatchGroup(
        "requests",
        When.HTTP,
        [Patch("requests.adapters:HTTPAdapter.send", requests.send, always=True, may_write=True)],
        Library("requests", "requests", "Session"),
    ),
    PatchGroup(
        "mcp",
        When.INSTRUMENTED,
        [
            Patch("mcp.client.session:ClientSession._run_middleware", mcp_session.request, always=True, may_write=True),
            Patch("mcp.client.session:ClientSession._notify_raw", mcp_session.notify, always=True),
        ],
        Library("mcp", "mcp.client.session"),
    ),
    PatchGroup(
        "mcp over http",
        When.INSTRUMENTED,
        [
            Patch(
                "mcp.client.streamable_http:StreamableHTTPTransport.post_writer", mcp_session.note_address, always=True
            )
        ],
        Library("mcp", "mcp.client.streamable_http"),
    ),
    PatchGroup(
        "mcp 1",
        When.INSTRUMENTED,
        [Patch("mcp.shared.session:BaseSession.send_request", mcp_connections.note_asker, optional=True)],
        Library("mcp", "mcp.shared.session", "BaseSession"),
    ),
    PatchGroup(
        "mcp servers",
        When.INSTRUMENTED,
        [
            Patch("mcp.client.stdio:_create_platform_compatible_process", mcp_stdio.create_process),
            *each("mcp.client.stdio:", "_stop_server_process _drain_stdout", mcp_stdio.if_started, always=True),
        ],
        Library("mcp", "mcp.client.stdio"),
    ),
)
