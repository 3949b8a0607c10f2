"""The table of everything that Blackbox replaces in a process. `patches.py` applies it, and `doctor` shows it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from blackbox.capture import (
    clock_random,
    concurrency,
    console,
    outside,
    queues,
    races,
    redirect,
    subprocesses,
    tunnel,
    unrecorded,
)
from blackbox.capture.frameworks import google_genai, langchain, openai_agents, pydantic_ai, smolagents
from blackbox.capture.hooks import Hook
from blackbox.capture.http import requests, sdks, transport
from blackbox.capture.mcp import session as mcp_session
from blackbox.capture.mcp import stdio as mcp_stdio
from blackbox.capture.patching import Patch


class When(StrEnum):
    """What makes a group of patches go in."""

    RUN = "any run"
    INSTRUMENTED = "instrumented runs"
    RERUN = "re-runs"
    WORKSPACE = "re-runs with a workspace"
    PROGRAM = "recorded commands"
    SANDBOX = "the sandbox"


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
_FILE_READS = "stat lstat listdir access readlink listxattr getxattr"
_FILE_WRITES = "mkdir rmdir remove unlink chmod chown utime truncate mkfifo setxattr"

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
            When.INSTRUMENTED,
            _each(f"{http}:", "Client._transport_for_url AsyncClient._transport_for_url", transport.choose_for(http)),
            Library(http, http, "AsyncClient"),
        )
        for http in ("httpx", "httpx2")
    ),
    PatchGroup(
        "requests",
        When.INSTRUMENTED,
        [Patch("requests.adapters:HTTPAdapter.send", requests.send, may_write=True)],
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
            *_each("socket:socket.", "connect connect_ex", outside.connect, may_write=True),
            *_each("socket:socket.", "send sendall sendto sendmsg", outside.send, may_write=True, optional=True),
            *_each("ssl:SSLSocket.", "send write", outside.send, may_write=True, optional=True),
            Patch("socket:socket.accept", outside.accept, always=True),
            Patch("socket:getaddrinfo", outside.look_up),
            Patch("subprocess:Popen._execute_child", outside.spawn, may_write=True),
            Patch("multiprocessing.process:BaseProcess.start", outside.spawn, may_write=True),
            Patch("concurrent.futures:ProcessPoolExecutor.submit", outside.spawn, may_write=True),
            *_each("os:", "posix_spawn posix_spawnp execv execve", outside.spawn, may_write=True, optional=True),
            Patch("os:_Environ.__getitem__", outside.read_variable),
        ],
    ),
    PatchGroup(
        "files",
        When.WORKSPACE,
        [
            *_each("os:", _FILE_READS, redirect.read_path, optional=True),
            *_each("os:", _FILE_WRITES, redirect.write_path, may_write=True, optional=True),
            *_each("os:", "rename replace link", redirect.move, may_write=True),
            Patch("os:symlink", redirect.symlink, may_write=True),
            Patch("os:open", redirect.open_descriptor, may_write=True),
            Patch("os:scandir", redirect.scandir),
            Patch("io:open", redirect.open_file, may_write=True),
            Patch("builtins:open", replace=redirect.patched_open),
            Patch("sqlite3:connect", redirect.open_database, may_write=True),
            Patch("subprocess:Popen._execute_child", redirect.start_process, may_write=True),
            # From Python 3.13, pathlib's globbing keeps these two for itself.
            Patch("glob:_StringGlobber.lstat", replace=redirect.patched_os_function, optional=True),
            Patch("glob:_StringGlobber.scandir", replace=redirect.patched_os_function, optional=True),
        ],
        after=redirect.declare_os_support,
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
        "tunnel",
        When.SANDBOX,
        [
            Patch("socket:getaddrinfo", tunnel.look_up, always=True),
            Patch("socket:socket.connect", tunnel.connect, always=True),
        ],
    ),
)
