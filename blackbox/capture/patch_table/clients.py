"""The patches for the clients through which an agent reaches a model or a server."""

from __future__ import annotations

from blackbox.capture import caches, unrecorded
from blackbox.capture.http import aiohttp, aws, lm15, preparing, requests, sdks, stdlib, transport, urllib3, websockets
from blackbox.capture.mcp import session as mcp_session
from blackbox.capture.mcp import stdio as mcp_stdio
from blackbox.capture.mcp import transports as mcp_transports
from blackbox.capture.mcp import version1 as mcp_1
from blackbox.capture.patch_table.groups import Library, PatchGroup, When, each
from blackbox.capture.patching import Patch

GROUPS = (
    PatchGroup(
        "unrecorded calls",
        When.RUN,
        [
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
            f"the messages that {sdk} prepares",
            When.RERUN,
            [
                Patch(f"{sdk}._utils._transform:transform", preparing.prepare, optional=True),
                Patch(f"{sdk}._utils._transform:async_transform", preparing.prepare_async, optional=True),
                Patch(f"{sdk}._utils._prepare:prepare_request_data", preparing.prepare, optional=True),
                Patch(f"{sdk}._utils._prepare:async_prepare_request_data", preparing.prepare_async, optional=True),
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
        "urllib",
        When.HTTP,
        [
            Patch("http.client:HTTPConnection.putrequest", stdlib.put_request, may_write=True),
            Patch("http.client:HTTPConnection.send", stdlib.send, may_write=True),
            Patch("http.client:HTTPConnection.getresponse", stdlib.get_response),
            Patch("http.client:HTTPConnection.connect", stdlib.connect),
            Patch("http.client:HTTPSConnection.connect", stdlib.connect, optional=True),
        ],
        Library("http", "http.client"),
    ),
    PatchGroup(
        "httplib2",
        When.HTTP,
        each("httplib2:", "HTTPConnectionWithTimeout.connect HTTPSConnectionWithTimeout.connect", stdlib.connect),
        Library("httplib2", "httplib2", "HTTPConnectionWithTimeout"),
    ),
    PatchGroup(
        "urllib3",
        When.HTTP,
        [Patch("urllib3.connectionpool:HTTPConnectionPool.urlopen", urllib3.urlopen, may_write=True)],
        Library("urllib3", "urllib3.connectionpool"),
    ),
    PatchGroup(
        "signatures for AWS",
        When.RUN,
        [Patch("botocore.auth:SigV4Auth.add_auth", aws.note_signer)],
        Library("botocore", "botocore.auth"),
    ),
    PatchGroup(
        "credentials for AWS",
        When.HTTP,
        [
            Patch("botocore.credentials:CredentialResolver.load_credentials", aws.load_credentials),
            Patch("botocore.credentials:RefreshableCredentials.get_frozen_credentials", aws.refresh_credentials),
        ],
        Library("botocore", "botocore.credentials"),
    ),
    PatchGroup(
        "aiohttp",
        When.HTTP,
        [
            Patch("aiohttp.client:ClientSession._request", aiohttp.request, may_write=True),
            Patch("aiohttp.connector:BaseConnector.connect", aiohttp.connect, always=True),
        ],
        Library("aiohttp", "aiohttp", "ClientMiddlewareType"),
    ),
    PatchGroup(
        "websockets",
        When.HTTP,
        [
            Patch("websockets.sync.client:reconnect.connect", websockets.connect),
            Patch("websockets.sync.client:ClientConnection.send", websockets.send, always=True, may_write=True),
            Patch("websockets.sync.client:ClientConnection.recv", websockets.receive, always=True),
            Patch("websockets.sync.client:ClientConnection.close", websockets.close, always=True),
        ],
        Library("websockets", "websockets.sync.client", "reconnect"),
    ),
    PatchGroup(
        "async websockets",
        When.HTTP,
        [
            Patch("websockets.asyncio.client:connect.__await__", websockets.connect_async),
            Patch(
                "websockets.asyncio.client:ClientConnection.send", websockets.send_async, always=True, may_write=True
            ),
            Patch("websockets.asyncio.client:ClientConnection.recv", websockets.receive_async, always=True),
            Patch("websockets.asyncio.client:ClientConnection.close", websockets.close_async, always=True),
        ],
        Library("websockets", "websockets.asyncio.client"),
    ),
    *(
        PatchGroup(
            f"the client of {distribution}",
            When.HTTP,
            [
                Patch(f"{package}.transports:StdlibTransport.stream", lm15.stream, may_write=True),
                Patch(f"{package}.transports:StdlibAsyncTransport._do_stream", lm15.stream_async, may_write=True),
            ],
            Library(distribution, f"{package}.transports"),
        )
        for distribution, package in (("dspy", "dspy._vendor.lm15"), ("lm15", "lm15"))
    ),
    PatchGroup(
        "dspy's cache",
        When.INSTRUMENTED,
        [Patch("dspy.clients.cache:Cache.get", caches.get_reply)],
        Library("dspy", "dspy.clients.cache"),
    ),
    PatchGroup(
        "downloads of models",
        When.HTTP,
        [
            Patch("huggingface_hub.file_download:hf_hub_download", caches.download_from_hub, everywhere=True),
        ],
        Library("huggingface_hub", "huggingface_hub.file_download"),
    ),
    PatchGroup(
        "downloads of snapshots",
        When.HTTP,
        [Patch("huggingface_hub._snapshot_download:snapshot_download", caches.download_from_hub, everywhere=True)],
        Library("huggingface_hub", "huggingface_hub._snapshot_download"),
    ),
    PatchGroup(
        "downloads of encodings",
        When.HTTP,
        [Patch("tiktoken.load:read_file", caches.download_encoding)],
        Library("tiktoken", "tiktoken.load"),
    ),
    PatchGroup(
        "mcp",
        When.INSTRUMENTED,
        [
            Patch("mcp.client.session:ClientSession._run_middleware", mcp_session.request, always=True, may_write=True),
            Patch("mcp.client.session:ClientSession._notify_raw", mcp_session.notify, always=True),
        ],
        Library("mcp", "mcp.client.client"),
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
        "mcp servers",
        When.INSTRUMENTED,
        [
            Patch("mcp.client.stdio:_create_platform_compatible_process", mcp_stdio.create_process),
            *each("mcp.client.stdio:", "_stop_server_process _drain_stdout", mcp_stdio.if_started, always=True),
        ],
        Library("mcp", "mcp.client.client"),
    ),
    *(
        PatchGroup(
            f"mcp over {transport}",
            When.INSTRUMENTED,
            [
                Patch(
                    f"mcp.client.{transport}:{transport}_client",
                    mcp_transports.open_transport,
                    always=True,
                    everywhere=True,
                )
            ],
            Library("mcp", f"mcp.client.{transport}"),
        )
        for transport in ("sse", "websocket")
    ),
    PatchGroup(
        "mcp 1",
        When.INSTRUMENTED,
        [
            Patch("mcp.shared.session:BaseSession.send_request", mcp_1.send_request, always=True, may_write=True),
            Patch("mcp.shared.session:BaseSession.send_notification", mcp_1.send_notification, always=True),
        ],
        Library("mcp", "mcp.shared.session", "BaseSession"),
    ),
    PatchGroup(
        "servers of mcp 1",
        When.INSTRUMENTED,
        [
            Patch("mcp.client.stdio:_create_platform_compatible_process", mcp_stdio.create_process_in_version_1),
            Patch("mcp.server.lowlevel.server:Server._handle_request", mcp_1.handle_request),
        ],
        Library("mcp", "mcp", "McpError"),
    ),
)
