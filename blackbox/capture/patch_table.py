"""The table of everything that Blackbox replaces in a process. `patches.py` applies it, and `doctor` shows it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from blackbox.capture import (
    audit_guard,
    clock_random,
    concurrency,
    console,
    outside,
    queues,
    races,
    redirect,
    revival,
    subprocesses,
    telemetry,
    unrecorded,
)
from blackbox.capture.frameworks import google_genai, langchain, openai_agents, pydantic_ai, smolagents
from blackbox.capture.hooks import Hook
from blackbox.capture.http import requests, sdks, transport
from blackbox.capture.mcp import connections as mcp_connections
from blackbox.capture.mcp import session as mcp_session
from blackbox.capture.mcp import stdio as mcp_stdio
from blackbox.capture.patching import Patch


class When(StrEnum):
    """What makes a group of patches go in."""

    RUN = "any run"
    INSTRUMENTED = "instrumented runs"
    HTTP = "instrumented runs and re-runs"
    RERUN = "re-runs"
    CONFINED = "a confined process"
    NO_OVERLAY = "re-runs with no overlay"
    PROGRAM = "recorded commands"
    RERUN_PROGRAM = "re-runs of commands"


@dataclass(frozen=True)
class Library:
    """Somebody else's package. Its patches wait until the program has imported it."""

    distribution: str
    module: str
    # An attribute that tells the module from a user's own of the same name.
    telltale: str | None = None


@dataclass(frozen=True)
class PatchGroup:
    """Patches that only work together: all go in, or none."""

    name: str
    when: When
    patches: list[Patch]
    library: Library | None = None
    # Returns the name of the framework's agent that is running.
    running_agent: Callable[[], str | None] | None = None
    after: Callable[[], None] | None = None


def _each(owner: str, names: str, hook: Hook, **options: Any) -> list[Patch]:
    return [Patch(owner + name, hook, **options) for name in names.split()]


_CLOCKS = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time process_time_ns"
# Not the last-in, first-out kinds: those pool resources, such as connections, rather than carry work.
_QUEUES = ("queue:Queue.", "queue:PriorityQueue.", "asyncio:Queue.", "asyncio:PriorityQueue.")
_FILE_READS = "stat statvfs access listxattr getxattr chdir"
_FILE_WRITES = "mkdir chmod chown utime truncate mkfifo setxattr"

# Where OpenTelemetry's SDK hands each signal to its exporters, whatever their transport.
_EXPORTS = (
    ("opentelemetry.sdk.trace", "SynchronousMultiSpanProcessor.on_end", "ConcurrentMultiSpanProcessor.on_end"),
    ("opentelemetry.sdk.metrics.export", "PeriodicExportingMetricReader._receive_metrics"),
    ("opentelemetry.sdk._logs", "Logger.emit"),
    ("opentelemetry.sdk.logs", "Logger.emit"),
)
# In a confined process, code that is part of no run is guarded too.
_GUARD: dict[str, Any] = {"always": True, "may_write": True}

PATCH_TABLE = (
    PatchGroup(
        "clock",
        When.RUN,
        [
            *(Patch(f"time:{name}", clock_random.read_clock(name)) for name in _CLOCKS.split()),
            Patch("time:localtime", clock_random.localtime),
            Patch("time:gmtime", clock_random.gmtime),
            Patch("time:ctime", clock_random.ctime),
            Patch("time:asctime", clock_random.asctime),
            Patch("time:strftime", clock_random.strftime),
            Patch("time:sleep", clock_random.sleep),
            Patch("datetime:datetime.now", replace=clock_random.calendar_method),
            Patch("datetime:datetime.utcnow", replace=clock_random.calendar_method, optional=True),
            Patch("datetime:date.today", replace=clock_random.calendar_method),
        ],
    ),
    PatchGroup(
        "random",
        When.RUN,
        [
            *(Patch(f"uuid:uuid{n}", clock_random.read_uuid(f"uuid{n}"), optional=True) for n in (1, 4, 6, 7)),
            # Every method of every generator draws from these, however it was imported.
            Patch("random:Random.random", clock_random.draw_float),
            Patch("random:Random.getrandbits", clock_random.draw_bits),
            Patch("random:Random.seed", clock_random.seed, always=True),
            *(Patch(f"random:{name}", replace=clock_random.bind_again) for name in ("random", "getrandbits", "seed")),
        ],
    ),
    PatchGroup(
        "threads and tasks",
        When.RUN,
        [
            Patch("threading:Thread.start", concurrency.start_thread),
            Patch("threading:Thread.join", concurrency.join_thread),
            Patch("threading:Condition.wait", concurrency.wait_for_condition),
            Patch("concurrent.futures:ThreadPoolExecutor.submit", concurrency.submit),
            Patch("concurrent.futures:Future.add_done_callback", concurrency.add_done_callback),
            Patch("asyncio:BaseEventLoop.create_task", concurrency.create_task, always=True),
            Patch("asyncio:BaseEventLoop.call_at", concurrency.call_at),
            Patch("concurrent.futures:wait", races.wait),
            Patch("concurrent.futures:as_completed", races.as_completed),
            Patch("asyncio:wait", races.async_wait),
            Patch("asyncio:as_completed", races.async_as_completed),
        ],
    ),
    PatchGroup(
        "queues",
        When.RUN,
        [
            *(Patch(f"{owner}_put", queues.put) for owner in _QUEUES),
            *(Patch(f"{owner}_get", queues.get, always=True) for owner in _QUEUES),
            *_each("queue:SimpleQueue.", "put put_nowait", queues.put),
            *_each("queue:SimpleQueue.", "get get_nowait", queues.get, always=True),
        ],
    ),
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
            _each(f"{http}:", "Client._transport_for_url AsyncClient._transport_for_url", transport.choose_for(http)),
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
        "subprocesses",
        When.INSTRUMENTED,
        [
            Patch("subprocess:run", subprocesses.run, may_write=True),
            Patch("subprocess:call", subprocesses.call, may_write=True),
            Patch("os:system", subprocesses.system, may_write=True),
        ],
    ),
    PatchGroup(
        "smolagents",
        When.INSTRUMENTED,
        [
            Patch("smolagents:Tool.__call__", smolagents.call_tool, may_write=True),
            Patch("smolagents:MultiStepAgent.run", smolagents.run_agent, optional=True),
        ],
        Library("smolagents", "smolagents"),
    ),
    PatchGroup(
        "openai-agents",
        When.INSTRUMENTED,
        [
            Patch("agents.tool:_FailureHandlingFunctionToolInvoker.__call__", openai_agents.call_tool, may_write=True),
            Patch("agents.tool:_invoke_function_tool_with_metadata", openai_agents.call_handmade_tool, may_write=True),
            Patch("agents:Handoff.on_invoke_handoff", replace=openai_agents.handoff_property),
            *_each(
                "agents.run_internal.run_loop:",
                "run_single_turn run_single_turn_streamed",
                openai_agents.run_turn,
                optional=True,
            ),
        ],
        Library("openai-agents", "agents", "Runner"),
    ),
    PatchGroup(
        "pydantic-ai",
        When.INSTRUMENTED,
        [Patch("pydantic_ai.toolsets:FunctionToolset.call_tool", pydantic_ai.call_tool, may_write=True)],
        Library("pydantic-ai-slim", "pydantic_ai"),
        running_agent=pydantic_ai.running_agent,
    ),
    PatchGroup(
        "langchain",
        When.INSTRUMENTED,
        [
            # These two patch `_run` and `_arun` of each class of tool, when one of that class is first used.
            Patch("langchain_core.tools.base:BaseTool.run", langchain.run_tool, may_write=True),
            Patch("langchain_core.tools.base:BaseTool.arun", langchain.run_async_tool, may_write=True),
        ],
        Library("langchain-core", "langchain_core.tools.base"),
        running_agent=langchain.running_agent,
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
            *_each("mcp.client.stdio:", "_stop_server_process _drain_stdout", mcp_stdio.if_started, always=True),
        ],
        Library("mcp", "mcp.client.stdio"),
    ),
    PatchGroup(
        "google-genai",
        When.INSTRUMENTED,
        [
            Patch("google.genai._api_client:BaseApiClient._use_aiohttp", google_genai.use_aiohttp),
            Patch("google.genai._extra_utils:invoke_function_from_dict_args", google_genai.call_tool, may_write=True),
            Patch(
                "google.genai._extra_utils:invoke_function_from_dict_args_async",
                google_genai.call_async_tool,
                may_write=True,
            ),
        ],
        Library("google-genai", "google.genai"),
    ),
    PatchGroup(
        "ways out",
        When.RERUN,
        [
            *_each("socket:socket.", "send sendall sendmsg", outside.send, optional=True, **_GUARD),
            *_each("ssl:SSLSocket.", "send write", outside.send, optional=True, **_GUARD),
            Patch("socket:socket.accept", outside.accept, always=True),
            Patch("multiprocessing.process:BaseProcess.start", outside.start_process, **_GUARD),
            Patch("concurrent.futures:ProcessPoolExecutor.submit", outside.start_process, may_write=True),
            Patch("os:_Environ.__getitem__", outside.read_variable),
            Patch("threading:Thread.start", revival.start_thread, always=True),
        ],
        after=audit_guard.start_listening,
    ),
    PatchGroup(
        "GET by urllib",
        When.RERUN,
        [Patch("http.client:HTTPConnection.send", outside.send_http)],
        Library("http", "http.client"),
    ),
    PatchGroup(
        "GET by urllib3",
        When.RERUN,
        [Patch("urllib3.connectionpool:HTTPConnectionPool.urlopen", outside.request, optional=True)],
        Library("urllib3", "urllib3.connectionpool"),
    ),
    PatchGroup(
        "GET by aiohttp",
        When.RERUN,
        [Patch("aiohttp.client:ClientSession._request", outside.async_request, optional=True)],
        Library("aiohttp", "aiohttp.client"),
    ),
    PatchGroup(
        "gateway",
        When.CONFINED,
        [
            Patch("socket:socket.connect", outside.connect, **_GUARD),
            Patch("socket:socket.connect_ex", outside.connect_ex, **_GUARD),
        ],
    ),
    PatchGroup(
        "pools and loops",
        When.CONFINED,
        [
            Patch("concurrent.futures:ThreadPoolExecutor.submit", revival.submit_to_threads, always=True),
            Patch("concurrent.futures:ProcessPoolExecutor.submit", revival.submit_to_processes, always=True),
            Patch("asyncio:BaseEventLoop.run_forever", revival.run_loop, always=True),
        ],
    ),
    PatchGroup(
        "multiprocessing pools",
        When.CONFINED,
        [Patch("multiprocessing.pool:Pool._check_running", revival.use_pool, always=True, optional=True)],
        Library("multiprocessing", "multiprocessing.pool"),
    ),
    *(
        PatchGroup(
            f"no exports from {module}",
            When.CONFINED,
            [Patch(f"{module}:{target}", telemetry.drop, always=True, optional=True) for target in targets],
            Library("opentelemetry-sdk", module),
        )
        for module, *targets in _EXPORTS
    ),
    PatchGroup("renaming", When.RERUN, _each("os:", "rename replace", redirect.move_folder)),
    PatchGroup(
        "files",
        When.NO_OVERLAY,
        [
            *_each("os:", _FILE_READS, redirect.read_path, always=True, optional=True),
            *_each("os:", "lstat readlink", redirect.read_link, always=True),
            *_each("os:", _FILE_WRITES, redirect.write_path, optional=True, **_GUARD),
            *_each("os:", "remove unlink", redirect.remove_path, **_GUARD),
            Patch("os:rmdir", redirect.remove_folder, **_GUARD),
            *_each("os:", "rename replace", redirect.move, **_GUARD),
            Patch("os:link", redirect.link, **_GUARD),
            Patch("os:symlink", redirect.symlink, **_GUARD),
            Patch("os:open", redirect.open_descriptor, **_GUARD),
            Patch("os:getcwd", redirect.get_folder, always=True),
            Patch("os:listdir", redirect.listdir, always=True),
            Patch("os:scandir", redirect.scandir, always=True),
            Patch("io:open", redirect.open_file, **_GUARD),
            Patch("builtins:open", replace=redirect.patched_open),
            Patch("sqlite3:connect", redirect.open_database, **_GUARD),
            Patch("sqlite3.dbapi2:connect", redirect.open_database, **_GUARD),
            Patch("subprocess:Popen._execute_child", redirect.start_process, **_GUARD),
            Patch("importlib._bootstrap_external:_os", replace=redirect.importers_os),
            Patch("importlib._bootstrap_external:FileLoader.get_data", redirect.read_module, always=True),
            # From Python 3.13, pathlib's globbing keeps these two for itself.
            Patch("glob:_StringGlobber.lstat", replace=redirect.patched_os_function, optional=True),
            Patch("glob:_StringGlobber.scandir", replace=redirect.patched_os_function, optional=True),
        ],
        after=redirect.declare_os_support,
    ),
    # These keep the built-in `open` under another name.
    *(
        PatchGroup(
            f"files of {module}",
            When.NO_OVERLAY,
            [Patch(f"{module}:{name}", replace=redirect.patched_open, optional=True)],
            Library(module, module),
        )
        for module, name in (("tarfile", "bltn_open"), ("bz2", "_builtin_open"), ("tokenize", "_builtin_open"))
    ),
    PatchGroup(
        "console",
        When.PROGRAM,
        [
            Patch("builtins:input", console.read_input),
            Patch("getpass:getpass", console.read_password),
            Patch("sys:stdin", replace=console.recorded_stdin),
            Patch("sys:stdout.write", console.write, optional=True),
            Patch("os:_exit", console.exit_now, always=True),
        ],
    ),
    PatchGroup(
        "debugger",
        When.RERUN_PROGRAM,
        [Patch("pdb:Pdb.__init__", console.start_debugger, always=True)],
        Library("pdb", "pdb"),
    ),
)
