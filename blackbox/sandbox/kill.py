"""Ending what a run runs in, once its start time and its label show that it is that run's. A pid is not enough."""

from __future__ import annotations

import contextlib
import datetime as dt
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

import psutil

from blackbox.sandbox.containers import LABEL, VARIABLE, container_name
from blackbox.store import owners

# `instance`, `since`, and then a `process` as `owners` describes it, or a `runtime` with its own options.
Body = dict[str, Any]


def end(body: Body) -> bool:
    """Whether there was something to end."""
    ended = _end_container(body) if body.get("runtime") else False
    with contextlib.suppress(psutil.Error, OSError):
        process = _process(body.get("process"))
        if process and process.environ().get(VARIABLE) == body["instance"]:
            kill_tree(process.pid)
            return True
    return ended


def end_holder(owner: str, label: Path) -> bool:
    """A process whose label is a file that it holds open."""
    with contextlib.suppress(psutil.Error, OSError):
        process = _process(owner)
        if (
            process
            and process.pid != os.getpid()
            and any(Path(f.path).name == label.name for f in process.open_files())
        ):
            kill_tree(process.pid, group=False)
            return True
    return False


def _process(owner: str | None) -> psutil.Process | None:
    return psutil.Process(int(owner.split()[1])) if owner and owners.is_alive(owner) else None


def kill_tree(pid: int, *, group: bool = True, itself: bool = True) -> None:
    """With `group`, also the process group that it leads. A shell's pipeline is such a group too, hence the choice."""
    with contextlib.suppress(psutil.Error, OSError):
        top = psutil.Process(pid)
        family = top.children(recursive=True)
        if group and itself and hasattr(os, "killpg") and os.getpgid(pid) == pid:
            os.killpg(pid, signal.SIGKILL)
        for member in [top] * itself + family:
            with contextlib.suppress(psutil.Error):
                member.kill()


def _end_container(body: Body) -> bool:
    runtime, name = list(body["runtime"]), container_name(body)
    bare = os.path.basename(runtime[0]) == "runc"
    try:
        state = json.loads(
            subprocess.run([*runtime, "state" if bare else "inspect", name], capture_output=True, timeout=30).stdout
        )
        state = state if bare else state[0]
        labels, created = (
            (state["annotations"], state["created"]) if bare else (state["Config"]["Labels"], state["Created"])
        )
        born = dt.datetime.fromisoformat(re.sub(r"(\.\d{6})\d+", r"\1", created)).timestamp()
        if labels.get(LABEL) != body["instance"] or born < body["since"] - 60:
            return False
        order = ["delete", "--force", name] if bare else ["kill", name]
        return subprocess.run([*runtime, *order], capture_output=True, timeout=30).returncode == 0
    except (OSError, ValueError, LookupError, TypeError, AttributeError, subprocess.TimeoutExpired):
        return False
