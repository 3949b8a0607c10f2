"""A job as the server sees it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, Any, Literal

import psutil

from blackbox.store import Redactor, Store
from blackbox.trace import brief

_CANCEL_GRACE_SECONDS = 3.0
_STDERR_TAIL_BYTES = 4000
# A resumed run is the agent's real work, and not an experiment of the server's, so it goes on without the server.
DETACHED_KINDS = ("resume",)
# What tells a run's jobs apart for a page that did not start them, and the limits that they are held to.
_REPORTED_ARGUMENTS = ("step", "rank_only", "max_cost", "max_calls")


class BackgroundJob:
    """One call of the Python API, made in a worker process. `arguments` are that call's options, as JSON."""

    def __init__(self, store: Store, kind: str, run: str | None, arguments: dict[str, Any]) -> None:
        self.id = os.urandom(6).hex()
        self.kind = kind
        self.run = run
        self.arguments = arguments
        self.is_detached = kind in DETACHED_KINDS
        self.started_at = time.time()
        self.status: Literal["running", "done", "failed", "cancelled"] = "running"
        # The latest of each that the worker has sent.
        self.report: dict[str, Any] = dict.fromkeys(("estimate", "progress", "result", "error"))
        self.ended = threading.Event()
        self.is_interrupted = False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        request = {"kind": kind, "run": run, "arguments": arguments, "detached": self.is_detached}
        line = json.dumps(request).encode() + b"\n"
        if self.is_detached:
            # Files stand in for the pipes, which would break when the server ends.
            reports = tempfile.TemporaryFile()  # noqa: SIM115
            with tempfile.TemporaryFile() as request_file:
                request_file.write(line)
                request_file.seek(0)
                self._process = self._start_worker(store, request_file, reports)
            threading.Thread(target=self._follow_file, args=(reports,), daemon=True).start()
        else:
            self._process = self._start_worker(store, subprocess.PIPE, subprocess.PIPE)
            threading.Thread(target=self._follow_pipes, args=(line,), daemon=True).start()

    def _start_worker(self, store: Store, stdin: IO[bytes] | int, stdout: IO[bytes] | int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "blackbox_cli.jobs.worker"],
            stdin=stdin,
            stdout=stdout,
            stderr=self._stderr,
            env=os.environ | {"BLACKBOX_DIR": str(store.folder)},
            start_new_session=True,
        )

    def to_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("id", "kind", "run", "status", "started_at")}
        return facts | {name: self.arguments.get(name) for name in _REPORTED_ARGUMENTS} | self.report

    def cancel(self) -> None:
        """Interrupt the job because whoever started it is leaving, unless it is one that goes on without them."""
        if not self.is_detached:
            self.interrupt()

    def interrupt(self) -> None:
        """Give the worker a Ctrl-C, so that it keeps its trials. Kill it if it lingers."""
        if not (self.ended.is_set() or self.is_interrupted):
            self.is_interrupted = True
            threading.Thread(target=self._stop).start()

    def _stop(self) -> None:
        self._close_input()
        if self.is_detached:
            with contextlib.suppress(OSError, ValueError):  # Windows has no such signal to send
                self._process.send_signal(signal.SIGINT)
        if not self.ended.wait(_CANCEL_GRACE_SECONDS):
            self._kill()

    def _close_input(self) -> None:
        with contextlib.suppress(OSError):
            if self._process.stdin:
                self._process.stdin.close()

    def _kill(self) -> None:
        descendants: list[psutil.Process] = []
        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _follow_pipes(self, request: bytes) -> None:
        """Send the worker its request, and take in its reports as they come."""
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError, ValueError):
            process.stdin.write(request)
            process.stdin.flush()
        self._read_to_end(process.stdout)

    def _follow_file(self, reports: IO[bytes]) -> None:
        """Take in the worker's reports once it has exited."""
        self._process.wait()
        reports.seek(0)
        self._read_to_end(reports)

    def _read_to_end(self, reports: IO[bytes]) -> None:
        """Take in every report, and set the status once the worker has exited."""
        with contextlib.suppress(ValueError), reports:  # a line that a kill cut short
            for line in reports:
                self.report = self.report | json.loads(line)
        code = self._process.wait()
        self._close_input()
        with self._stderr:
            if self.report["result"] is not None:
                self.status = "done"
            elif self.is_interrupted:
                self.status = "cancelled"
            else:
                self.report["error"] = self.report["error"] or self._describe_death(code)
                self.status = "failed"
        self.ended.set()

    def _describe_death(self, code: int) -> str:
        size = self._stderr.seek(0, os.SEEK_END)
        self._stderr.seek(max(0, size - _STDERR_TAIL_BYTES))
        tail = Redactor().redact(self._stderr.read().decode(errors="replace"))
        last_line = tail.strip().rpartition("\n")[2]
        return f"The process that ran it died, with exit code {code}. {brief(last_line, 300)}".strip()
