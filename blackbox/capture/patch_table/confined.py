"""The patches that guard a re-run, and keep a confined process working."""

from __future__ import annotations

from typing import Any

from blackbox.capture import (
    audit_guard,
    outside,
    redirect,
    revival,
    telemetry,
)
from blackbox.capture.patch_table.groups import Library, PatchGroup, When, each
from blackbox.capture.patching import Patch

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


GROUPS = (
    PatchGroup(
        "ways out",
        When.RERUN,
        [
            *each("socket:socket.", "send sendall sendmsg", outside.send, optional=True, **_GUARD),
            *each("ssl:SSLSocket.", "send write", outside.send, optional=True, **_GUARD),
            Patch("socket:socket.accept", outside.accept, always=True),
            Patch("multiprocessing.process:BaseProcess.start", outside.start_process, **_GUARD),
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
    PatchGroup("renaming", When.RERUN, each("os:", "rename replace", redirect.move_folder)),
    PatchGroup(
        "files",
        When.NO_OVERLAY,
        [
            *each("os:", _FILE_READS, redirect.read_path, always=True, optional=True),
            *each("os:", "lstat readlink", redirect.read_link, always=True),
            *each("os:", _FILE_WRITES, redirect.write_path, optional=True, **_GUARD),
            *each("os:", "remove unlink", redirect.remove_path, **_GUARD),
            Patch("os:rmdir", redirect.remove_folder, **_GUARD),
            *each("os:", "rename replace", redirect.move, **_GUARD),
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
)
