"""Programs keep working, and stored data keeps opening. Add to surface.txt and formats/; never edit them."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import blackbox
import surface

FORMATS = sorted(path for path in Path(__file__).with_name("formats").iterdir() if path.is_dir())


def test_the_public_surface_only_grows():
    pinned, now = set(surface.PINNED.read_text().splitlines()), surface.current()
    optional = {line.removesuffix(" required") for line in pinned}
    assert [line for line in pinned - now if line.removesuffix(" required") not in now] == []
    assert now - pinned - optional == set(), "If it is meant to be public for good: python tests/surface.py"


def within(old, new):
    """Whether all that was there still is. Keys may be added."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def shown(request, project):
    """Each run as that release gave it on another host, in a copy of its project."""
    shutil.copytree(request.param, project, dirs_exist_ok=True)
    return json.loads(gzip.decompress((project / "shown.json.gz").read_bytes()))


def test_a_store_opens_whole(shown, project, cli, shell):
    (project / ".blackbox").mkdir()
    (project / ".blackbox/store.db").write_bytes(gzip.decompress((project / "store.db.gz").read_bytes()))
    assert [run["id"] for run in shown if not within(run, blackbox.load(run["id"]).to_json())] == []
    assert [claim["value"] for claim in cli("claim", "list", "--json").json] == ["proven", 0.91]
    first = shown[-1]["id"]
    assert shell.blackbox("replay", first).code == 0
    assert shell.blackbox("fork", first, 2, "--result", '{"rain": true}', "--json", env=shell.keys).json["passed"]
    assert cli("gc").code == cli("fsck").code == 0


def test_a_bundle_opens_whole(shown, cli):
    runs = {run["id"]: run for run in shown}
    imported = [run["id"] for run in cli("import", "runs.bundle", "--json").json]
    assert len(imported) == 13 and cli("fsck").code == 0
    assert all(within(runs[run]["steps"], blackbox.load(run).to_json()["steps"]) for run in imported)


def test_a_pin_still_checks(shown, shell):
    assert [pin["status"] for pin in shell.blackbox("ci", "run", "--json").json] == ["same"]
