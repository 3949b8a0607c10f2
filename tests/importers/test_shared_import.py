"""A large import is shared among processes, and gives what one process would."""

import json
import os
import random
import signal
import subprocess
import sys

import psutil
import pytest

import blackbox
from blackbox.store import Store
from blackbox.store.bulk_hints import hints_in_bulk
from blackbox.store.secrets import ALL_HINTS, hints_in
from blackbox_importers import read_files
from blackbox_importers.verdicts import Verdicts

SECRET = "sk-proj-" + "a1B2c3D4" * 5
TRACES = 150
pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2 or not hasattr(os, "fork"), reason="It needs workers.")


def line(number, reply=None):
    """Return one model call as a trace. Each odd one carries on the conversation of the one before it."""

    def said(role, words):
        return {"role": role, "parts": [{"type": "text", "content": words}]}

    sent = [said("user", f"Question {number // 2}, with {SECRET}. " + "Please. " * 2000)]
    if number % 2:
        sent += [said("assistant", f"Answer {number - 1}"), said("user", "And then?")]
    reply = reply or [said("assistant", f"Answer {number}")]
    given = {"operation.name": "chat", "input.messages": json.dumps(sent), "output.messages": reply}
    start = 1_700_000_000_000_000_000 + number * 10**9
    span = {"traceId": f"{number + 1:032x}", "spanId": f"{number + 1:016x}", "name": "chat"}
    span |= {"startTimeUnixNano": start, "attributes": {f"gen_ai.{key}": value for key, value in given.items()}}
    return json.dumps(span)


def import_into(folder, monkeypatch, may_fork):
    monkeypatch.setenv("BLACKBOX_DIR", str(folder))
    report = read_files(["spans.jsonl"], None, Verdicts(), None, None, may_fork=may_fork)
    with Store().connection() as connection:
        return report.problems, connection.execute("SELECT id, head FROM runs ORDER BY key").fetchall()


@pytest.mark.parametrize(
    "fault",
    [None, '{"cut": ', line(TRACES, [{"role": "assistant", "parts": [json.loads('{"a":' * 150 + "1" + "}" * 150)]}])],
    ids=["whole", "not JSON", "odd span"],
)
def test_workers_change_no_run_and_no_error(project, monkeypatch, fault):
    lines = [line(number) for number in range(TRACES)]
    lines[140:140] = [fault] if fault else []
    (project / "spans.jsonl").write_text("\n".join(lines))
    alone = import_into(project / "alone", monkeypatch, may_fork=False)
    before = os.times().children_user
    problems, runs = import_into(project / "shared", monkeypatch, may_fork=True)
    assert os.times().children_user > before
    assert (problems, runs) == alone
    assert len(runs) >= 69 and (fault or (len(runs), problems) == (TRACES // 2, []))
    assert SECRET not in json.dumps(blackbox.load(runs[-1][0]).to_json())


def test_the_import_goes_on_when_its_workers_are_killed(project, monkeypatch):
    (project / "spans.jsonl").write_text("\n".join(map(line, range(TRACES))))
    others, killed = set(psutil.Process().children()), set()

    def kill_workers(doing, done, total):
        if done > 1_000_000 and not killed:
            killed.update(set(psutil.Process().children()) - others)
            next(iter(killed)).kill()

    report = read_files(["spans.jsonl"], None, Verdicts(), None, kill_workers, may_fork=True)
    assert killed and (len(report.runs), report.problems) == (TRACES // 2, [])


STOPS_WHILE_READING = """
import psutil, time
from blackbox_importers import read_files
from blackbox_importers.verdicts import Verdicts

def wait(*_):
    print(*(child.pid for child in psutil.Process().children()), flush=True)
    time.sleep(60)

read_files(["spans.jsonl"], None, Verdicts(), None, wait, may_fork=True)
"""


def test_workers_do_not_outlive_an_import_that_is_killed(project):
    (project / "spans.jsonl").write_text("\n".join(map(line, range(TRACES))))
    with subprocess.Popen([sys.executable, "-c", STOPS_WHILE_READING], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().split()
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=20)  # the pipe stays open for as long as a worker has it


def test_an_import_finds_the_same_hints_of_secrets_as_a_recording():
    luck = random.Random(1)
    pieces = [*ALL_HINTS, *(hint.upper() for hint in ALL_HINTS), *(hint[1:] for hint in ALL_HINTS), b"\0", b"\xff\n"]
    for _ in range(500):
        data = b"".join(luck.choices(pieces, k=luck.randrange(12)))
        assert hints_in_bulk(data) == hints_in(data)
