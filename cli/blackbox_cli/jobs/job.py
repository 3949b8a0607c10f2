"""A job as the server sees it."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any, Literal

import psutil

from blackbox.store import Redactor, Store
from blackbox.trace import brief

_CANCEL_GRACE_SECONDS = 3.0
_STDERR_TAIL_BYTES = 4000


class BackgroundJob:
    """One call of the Python API, made in a worker process. `arguments` are that call's options, as JSON."""

    def __init__(self, store: Store, kind: str, run: str | None, arguments: dict[str, Any]) -> None:
        self.id = os.urandom(6).hex()
        self.kind = kind
        self.run = run
        self.started_at = time.time()
        self.status: Literal["running", "done", "failed", "cancelled"] = "running"
        # The latest of each that the worker has sent.
        self.report: dict[str, Any] = dict.fromkeys(("estimate", "progress", "result", "error"))
        self.ended = threading.Event()
        self._cancelled = False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "blackbox_cli.jobs.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=os.environ | {"BLACKBOX_DIR": str(store.folder)},
            start_new_session=True,
        )
        request = json.dumps({"kind": kind, "run": run, "arguments": arguments}).encode() + b"\n"
        threading.Thread(target=self._follow_worker, args=(request,), daemon=True).start()

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "kind", "run", "status", "started_at")} | self.report

    def cancel(self) -> None:
        """Close the worker's input, which it takes as Ctrl-C and so keeps its trials. Kill it if it lingers."""
        if not (self.ended.is_set() or self._cancelled):
            self._cancelled = True
            threading.Thread(target=self._stop).start()

    def _stop(self) -> None:
        self._close_input()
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

    def _follow_worker(self, request: bytes) -> None:
        """Send the worker its request, take in what it reports, and set the status once it has exited."""
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError, ValueError):
            process.stdin.write(request)
            process.stdin.flush()
        with contextlib.suppress(ValueError), process.stdout:  # a line that a kill cut short
            for line in process.stdout:
                self.report = self.report | json.loads(line)
        code = process.wait()
        self._close_input()
        with self._stderr:
            if self.report["result"] is not None:
                self.status = "done"
            elif self._cancelled:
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
