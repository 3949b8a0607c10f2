"""`rm` leaves nothing of a run, a session or a user."""

import os
import sqlite3
from contextlib import closing

import pytest

import blackbox
from blackbox.cluster import wire
from blackbox.cluster.intake import MessageIntake
from blackbox.guardian import alerts
from blackbox.store import Store
from blackbox.store.blobs import BlobReader
from blackbox.store.imports import Sources, StoredSpans
from blackbox.store.maintenance import shrinking

PRIVATE = "zq7customer4xv9kw2"
look_up = blackbox.tool(lambda name: f"{name} lives at home", name="look_up")


def agent(name, user):
    blackbox.label(user=user, session=f"{user}'s chat")
    return look_up(name)


def holders():
    """Return the files that have the private text, and `a blob` if one has it compressed."""
    found = [path.name for path in Store().folder.iterdir() if PRIVATE.encode() in path.read_bytes()]
    with Store().open() as connection:
        blobs = BlobReader(connection)
        if any(PRIVATE.encode() in blobs.by_key(key).data for (key,) in connection.execute("SELECT key FROM blobs")):
            found.append("a blob")
    return found


@pytest.mark.parametrize("choice", [("--user", PRIVATE), ("--session", f"{PRIVATE}'s chat")])
def test_a_user_is_erased_with_forks_claims_and_the_index(cli, choice):
    theirs, other = blackbox.run(agent, PRIVATE, PRIVATE), blackbox.run(agent, "bob", "bob")
    fork = blackbox.fork(theirs, 1, blackbox.Change("output", {"result": "moved"}))
    cli("claim", "add", f"It finds {PRIVATE}", "--run", theirs.id, "--cite", "output")
    cli("claim", "add", "It finds bob", "--run", other.id, "--cite", "output")
    cli("decide", "ask", f"Call {PRIVATE}?", "--no-wait", "--evidence", theirs.id)
    assert len(cli("runs", "--search", PRIVATE, "--json").json) == 2 and holders()
    assert cli("rm", *choice, "--json").json == {"removed": [theirs.id, fork.id]}
    assert holders() == [] and cli("fsck").code == 0
    assert blackbox.replay(other.id).output == "bob lives at home"
    assert [claim["text"] for claim in cli("claim", "list", "--json").json] == ["[erased]", "It finds bob"]
    assert "erased" in cli("claim", "log").out and "[erased]" in cli("decide").out
    cli("rm", *choice).refused("No run has")


def test_removing_a_run_by_its_id_leaves_the_claims_and_findings_about_it(cli):
    removed, other = blackbox.run(agent, "ann", "ann"), blackbox.run(agent, "bob", "bob")
    cli("claim", "add", "It finds ann", "--run", removed.id, "--cite", "output")
    Store().annotate(other, "attempt", of="proof", result={"compared_with": removed.id})
    assert cli("rm", removed.id).code == 0
    assert [claim["text"] for claim in cli("claim", "list", "--json").json] == ["It finds ann"]
    assert len(blackbox.load(other.id).annotations) == 1


def test_alerts_spans_and_parts_of_messages_are_erased(cli):
    theirs = blackbox.run(agent, "ann", "ann")
    part = wire.PartMessage(b"message", 0, 2, PRIVATE.encode(), run=theirs.id)
    incident = {"rule": "loop", "action": "stop", "text": PRIVATE}
    with Store().open(write=True) as connection:
        assert MessageIntake(Store(), connection, []).take(next(wire.encode(part)), {"offset": 0}) is None
        alerts.queue_alert(connection, theirs, incident, [alerts.Channel("json://127.0.0.1", False, "a test")])
        Sources(connection).write("a trace", StoredSpans(0, theirs.session, PRIVATE.encode(), [(b"joint", True)]))
    assert holders() and cli("rm", "--session", theirs.session).code == 0 and holders() == []


def test_a_finding_that_borrowed_a_value_goes_and_another_stays(cli):
    theirs = blackbox.run(agent, PRIVATE, "ann")
    borrower, bystander = blackbox.run(agent, "bob", "bob"), blackbox.run(agent, "eve", "eve")
    Store().annotate(borrower, "attempt", of="proof", result={"value": theirs.output})
    Store().annotate(bystander, "attempt", of="proof", result={"value": "look_up"})
    assert borrower.id in cli("rm", "--user", "ann").out and holders() == []
    assert [len(blackbox.load(run.id).annotations) for run in (borrower, bystander)] == [0, 1]


def test_what_another_user_also_has_stays(cli):
    blackbox.run(agent, PRIVATE, "ann")
    other = blackbox.run(agent, PRIVATE, "bob")
    assert cli("rm", "--user", "ann").code == 0 and blackbox.load(other.id).output == f"{PRIVATE} lives at home"


def test_a_blob_that_was_compressed_against_theirs_is_kept_whole(cli):
    shared = os.urandom(200).hex()
    blackbox.run(lambda: (agent(shared + PRIVATE, "ann"), look_up(shared)))
    other = blackbox.run(agent, shared, "bob")
    assert cli("rm", "--user", "ann").code == cli("fsck").code == 0 and holders() == []
    assert blackbox.load(other.id).step(1).output == {"result": f"{shared} lives at home"}


def test_a_reader_in_the_way_makes_it_fail_and_gc_finishes(cli, monkeypatch):
    monkeypatch.setattr(shrinking, "_ERASING_WAIT_SECONDS", 0.05)
    blackbox.run(agent, PRIVATE, PRIVATE)
    with closing(sqlite3.connect(Store().folder / "store.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        cli("rm", "last").refused("still in the files", "blackbox gc")
        cli("gc").refused("still in the files")
        reader.execute("COMMIT")
        assert cli("gc").code == 0 and holders() == []


def test_a_tampered_log_is_not_mended_by_erasing(cli):
    runs = [blackbox.run(agent, name, name) for name in ("ann", "bob")]
    for run in runs:
        cli("claim", "add", "It finds them", "--run", run.id, "--cite", "output")
    with Store().open(write=True) as connection:
        connection.execute("UPDATE log SET hash = x'00' WHERE key = (SELECT max(key) FROM log WHERE kind = 'claim')")
    assert cli("rm", "--user", "ann").code == 0 and "does not match its hash" in cli("fsck").out


def test_it_has_to_be_told_what_to_erase(cli):
    trace = blackbox.run(agent, "ann", "ann")
    cli("rm").refused("a session or a user")
    cli("rm", trace.id, "--user", "ann").refused("either")
    cli("rm", "--user", "").refused("No run has")
    cli("rm", "--user", "ann", "--session", "other").refused("No run has")
