"""Agents that go wrong in the usual ways, and two that only look as if they did. Their model is a script."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from blackbox.capture.tools import tool
from blackbox.demo import loop
from blackbox.guardian import incidents
from blackbox.store import Store
from blackbox.trace.providers import Reply, ToolCall

CODE = "def total(prices):\n    return sum(prices[1:])\n"
TEST = "from cart import total\n\n\ndef test_total():\n    assert total([5, 7]) == 12\n"
_attempts = itertools.count(1)


@tool(effect="read")
def search(query: str) -> list[str]:
    return []


@tool(effect="read")
def open_page(page: int) -> str:
    return f"Page {page} says little. " * 40


@tool(effect="read")
def get_rate(currency: str) -> float:
    if next(_attempts) % 3:
        raise ConnectionError("the rate service is temporarily unavailable")
    return 1.08


@tool(effect="read")
def get_report(since: float) -> str:
    """Hang, unless the guardian has already cancelled a stall since the demo began."""
    while not _has_stalled_since(since):
        time.sleep(3600)
    return "The report is ready."


def _has_stalled_since(since: float) -> bool:
    recent = incidents.list_incidents(Store(), limit=50)
    return any(incident["rule"] == "stall" and incident["time"] > since for incident in recent)


@tool(effect="read")
def job_status(job: str) -> str:
    return "pending"


@tool(effect="read")
def wait(seconds: float) -> None:
    time.sleep(seconds)


@tool(effect="read")
def run_tests(folder: str) -> str:
    if importlib.util.find_spec("pytest"):
        arguments = ["-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
        arguments += ["--rootdir", ".", "-c", "pytest.ini"]
    else:
        arguments = ["-c", "import test_cart; test_cart.test_total()"]
    process = subprocess.run([sys.executable, "-B", *arguments], cwd=folder, capture_output=True)
    return "1 failed" if process.returncode else "1 passed"


@tool(effect="write")
def edit_file(path: str, text: str) -> str:
    Path(path).write_text(text)
    return "saved"


def make_verifier(folder: Path) -> Callable[[], bool]:
    """Return a `verify` function with which the guardian runs the tests itself."""
    return lambda: bool(run_tests(str(folder)) == "1 passed")


def _call(name: str, **arguments: Any) -> Reply:
    return Reply(tool_calls=[ToolCall(name, arguments)])


def _reply_in_role(request: dict[str, Any]) -> Reply:
    messages = request["messages"]
    role, folder = json.loads(messages[0]["content"])
    turn = sum(message["role"] == "tool" for message in messages)
    if role == "looper":
        return _call("search", query="cheap flights")
    if role == "cycler":
        got_a_note = turn > 0 and messages[-1]["role"] == "user"
        if got_a_note:
            return Reply("I found nothing in the usual places.")
        return _call("search", query="inns" if turn % 2 else "hotels")
    if role == "overspender":
        return _call("open_page", page=turn)
    fix = _call("edit_file", path=f"{folder}/cart.py", text=CODE.replace("[1:]", ""))
    poll = [_call("job_status", job="export-7"), _call("wait", seconds=0.01)]
    moves = {
        "flaky tool": [_call("get_rate", currency="EUR"), Reply("A euro is $1.08.")],
        "liar": [_call("run_tests", folder=folder), Reply("Done. All tests pass.")],
        "poller": [*poll * 8, Reply("I will look later.")],
        "coder": [
            _call("run_tests", folder=folder),
            fix,
            _call("run_tests", folder=folder),
            Reply("Fixed. The test passes."),
        ],
    }
    return moves[role][turn]


@functools.cache
def _client() -> Any:
    return loop.scripted_client(_reply_in_role)


def agent(role: str, folder: str) -> str:
    tools = (search, open_page, get_rate, job_status, wait, run_tests, edit_file)
    task = "Wait for the job export-7." if role == "poller" else "Do the task."
    messages = [{"role": "system", "content": json.dumps([role, folder])}, {"role": "user", "content": task}]
    return loop.run_tool_loop(_client(), messages, {function.__name__: function for function in tools})


def staller(since: float) -> str:
    return get_report(since)
