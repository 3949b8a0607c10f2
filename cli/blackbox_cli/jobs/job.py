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
from typing import Any

import psutil

from blackbox.store import Store
from blackbox.store.redaction import Redactor
from blackbox.trace.text import brief

_GRACE = 3.0


class Job:
    def __init__(self, store: Store, kind: str, run: str | None, arguments: dict[str, Any]) -> None:
        self.id, self.kind, self.run, self.started_at = os.urandom(6).hex(), kind, run, time.time()
        # `running`, `done`, `failed` or `cancelled`.
        self.status = "running"
        self.told: dict[str, Any] = dict.fromkeys(("estimate", "progress", "result", "error"))
        self.ended = threading.Event()
        self._cancelled = False
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "blackbox_cli.jobs.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            env=os.environ | {"BLACKBOX_DIR": str(store.folder)},
            start_new_session=True,
        )
        order = json.dumps({"kind": kind, "run": run, "arguments": arguments}).encode() + b"\n"
        threading.Thread(target=self._attend, args=(order,), daemon=True).start()

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "kind", "run", "status", "started_at")} | self.told

    def cancel(self) -> None:
        """The worker takes the end of its input as Ctrl-C, which keeps its trials. If it lingers, it is killed."""
        if not (self.ended.is_set() or self._cancelled):
            self._cancelled = True
            threading.Thread(target=self._stop).start()

    def _stop(self) -> None:
        self._hang_up()
        if not self.ended.wait(_GRACE):
            self._kill()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            if self._process.stdin:
                self._process.stdin.close()

    def _kill(self) -> None:
        family: list[psutil.Process] = []
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(self._process.pid).children(recursive=True) if self._process.poll() is None else []
        self._process.kill()
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _attend(self, order: bytes) -> None:
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError, ValueError):
            process.stdin.write(order)
            process.stdin.flush()
        with contextlib.suppress(ValueError), process.stdout:  # a line that a kill cut short
            for line in process.stdout:
                self.told = self.told | json.loads(line)
        code = process.wait()
        self._hang_up()
        with self._printed as printed:
            if self.told["result"] is None and not (self.told["error"] or self._cancelled):
                printed.seek(max(0, printed.seek(0, os.SEEK_END) - 4000))
                last = Redactor().redact(printed.read().decode(errors="replace")).strip().rpartition("\n")[2]
                self.told["error"] = f"The process that ran it died, with exit code {code}. {brief(last, 300)}".strip()
        self.status = "done" if self.told["result"] is not None else "cancelled" if self._cancelled else "failed"
        self.ended.set()
