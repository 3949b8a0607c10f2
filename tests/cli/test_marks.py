"""A mark can be changed and undone, and every reader of marks then agrees."""

import json
import time

import pytest
from fastapi.testclient import TestClient

import blackbox
from blackbox.store import Store
from blackbox.trace import Trace
from blackbox_cli.web.app import create

THIRTY = blackbox.Change("output", {"result": "30 days"})


@blackbox.tool
def get_policy():
    return "14 days"


def agent():
    return get_policy()


def verdict(run):
    """Return a run's verdict, on which the runs table and the trace have to agree."""
    (listed,) = [one for one in Store().runs() if one.id == run]
    assert listed.passed is blackbox.load(run).passed
    return listed.passed


@pytest.mark.parametrize(("criteria", "own"), [({}, None), ({"expected": "14 days"}, True), ({"expected": "?"}, False)])
def test_undoing_a_mark_gives_back_the_runs_own_verdict_and_check(cli, criteria, own):
    run = blackbox.run(agent, **criteria).id
    unmarked = blackbox.fork(run, 1, THIRTY).passed
    assert "no mark to undo" in cli("mark", run, "undo").out and not blackbox.load(run).annotations
    cli("mark", run, "fail", "--contains", "60")
    cli("mark", run, "fail", "--contains", "30")
    cli("mark", run, "fail", "--contains", "30")
    assert len(blackbox.load(run).marks) == 2
    assert (verdict(run), blackbox.fork(run, 1, THIRTY).passed) == (False, True)
    cli("mark", run, "undo", "--contains", "30").refused("`undo` takes no")

    assert cli("mark", run, "undo", "--json").json["passed"] is own
    assert (verdict(run), blackbox.fork(run, 1, THIRTY).passed) == (own, unmarked)
    cli("mark", run, "fail")
    assert (verdict(run), blackbox.fork(run, 1, THIRTY).passed) == (False, unmarked)
    assert cli("fsck").code == 0


@pytest.mark.parametrize(("flags", "own"), [((), None), (("--failed",), False)])
def test_an_import_goes_back_to_the_verdict_that_it_came_with(cli, project, flags, own):
    chat = [{"role": "user", "content": "Where is my parcel?"}, {"role": "assistant", "content": "In Pune."}]
    (project / "chat.json").write_text(json.dumps({"messages": chat}))
    cli("import", "chat.json", *flags)
    run = blackbox.load("last").id
    for _ in range(2):
        cli("mark", run, "fail", "--contains", "Goa")
        cli("mark", run, "pass")
        assert verdict(run) is True
        cli("mark", run, "undo")
        assert (verdict(run), blackbox.load(run).marked_criteria) == (own, {})


def test_an_undone_mark_stays_undone_in_a_bundle_and_in_any_order_of_arrival(cli, project, monkeypatch):
    trace = blackbox.run(agent, expected="14 days")
    Store().annotate(trace, "mark", time=time.time() + 3600, passed=False, criteria={"contains": "30"})
    cli("mark", trace.id, "undo")
    assert verdict(trace.id) is True
    reordered = Trace.of(trace.events)
    for note in reversed(blackbox.load(trace.id).annotations):
        reordered.annotate(note)
    assert (reordered.passed, reordered.marked_criteria) == (True, {})

    assert cli("export", trace.id, "-o", "run.bundle").code == 0
    monkeypatch.setenv("BLACKBOX_DIR", str(project / "elsewhere"))
    assert cli("import", "run.bundle").code == 0
    assert (verdict(trace.id), blackbox.load(trace.id).marked_criteria) == (True, {})
    assert cli("fsck").code == 0


def test_the_api_reads_changes_and_undoes_a_mark():
    path = f"/api/runs/{blackbox.run(agent).id}/mark"
    app = create(Store(), "secret", local=True)
    client = TestClient(app, base_url="http://127.0.0.1:8000", headers={"authorization": "Bearer secret"})

    def mark(**body):
        answer = client.post(path, json=body).json()
        assert answer == client.get(path).json()
        return answer["passed"], answer["mark"]["contains"], answer["mark"]["check_disagrees"]

    assert mark(passed=False, contains="14") == (False, "14", True)
    assert mark(passed=True) == (True, "14", False)
    assert mark(passed=False, contains="") == (False, None, False)
    for _ in range(2):
        undone = client.delete(path).json()
        assert (undone["passed"], undone["mark"]["is_marked"]) == (None, False)
