"""Ending what a run runs in, once its start time and its label show that it is that run's. A pid is not enough."""

from __future__ import annotations

import contextlib
import datetime as dt
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

import psutil

from blackbox.sandbox.containers import LABEL, VARIABLE, container_name
from blackbox.store import owners

# How to find what a run runs in: `instance`, `since`, and a `process` as `owners` describes it, or a `runtime`.
Body = dict[str, Any]
_RUNTIME_SECONDS = 30
# A container's clock may be this far behind ours.
_CLOCK_SLACK_SECONDS = 60


def end_body(body: Body) -> bool:
    """End a run's container and its process, and say whether there was something to end."""
    ended = bool(body.get("runtime")) and _end_container(body)
    with contextlib.suppress(psutil.Error, OSError):
        process = _live_process(body.get("process"))
        if process and process.environ().get(VARIABLE) == body["instance"]:
            kill_tree(process.pid)
            return True
    return ended


def end_holder(owner: str, label: Path) -> bool:
    """End a process whose label is a file that it holds open, and say whether there was one."""
    with contextlib.suppress(psutil.Error, OSError):
        process = _live_process(owner)
        if process is None or process.pid == os.getpid():
            return False
        if any(Path(file.path).name == label.name for file in process.open_files()):
            kill_tree(process.pid, group=False)
            return True
    return False


def _live_process(owner: str | None) -> psutil.Process | None:
    if owner and owners.is_alive(owner):
        return psutil.Process(int(owner.split()[1]))
    return None


def kill_tree(pid: int, *, group: bool = True, itself: bool = True) -> None:
    """Kill a process and its descendants. With `group`, also the group that it leads, which may be a shell pipeline."""
    with contextlib.suppress(psutil.Error, OSError):
        top = psutil.Process(pid)
        processes = top.children(recursive=True)
        if itself:
            processes.insert(0, top)
            if group and hasattr(os, "killpg") and os.getpgid(pid) == pid:
                os.killpg(pid, signal.SIGKILL)
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()


def _end_container(body: Body) -> bool:
    name = container_name(body)

    def ask_runtime(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([*body["runtime"], *words, name], capture_output=True, timeout=_RUNTIME_SECONDS)

    try:
        if os.path.basename(body["runtime"][0]) == "runc":
            state = json.loads(ask_runtime("state").stdout)
            labels, created, order = state["annotations"], state["created"], ["delete", "--force"]
        else:
            state = json.loads(ask_runtime("inspect").stdout)[0]
            labels, created, order = state["Config"]["Labels"], state["Created"], ["kill"]
        created_at = dt.datetime.fromisoformat(created).timestamp()
        if labels.get(LABEL) != body["instance"] or created_at < body["since"] - _CLOCK_SLACK_SECONDS:
            return False
        return ask_runtime(*order).returncode == 0
    except (OSError, ValueError, LookupError, TypeError, AttributeError, subprocess.TimeoutExpired):
        return False
