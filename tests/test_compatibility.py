"""Programs keep working, and stored data keeps opening. Add to surface.txt and formats/; never edit them."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import blackbox
import surface

FORMATS = sorted(path for path in Path(__file__).with_name("formats").iterdir() if path.is_dir())
# Store 4, bundle 1 and pin 1, as the release of that commit wrote them.
RELEASE = Path(__file__).with_name("formats") / "32b0f3b"
BUNDLED_RUNS = {"1": 13, "32b0f3b": 18}
PINS = {"1": 1, "32b0f3b": 4}


@pytest.mark.slow
def test_the_public_surface_only_grows():
    pinned, now = set(surface.PINNED.read_text().splitlines()), surface.current()
    optional = {line.removesuffix(" required") for line in pinned}
    assert [line for line in pinned - now if line.removesuffix(" required") not in now] == []
    assert now - pinned - optional == set(), "If it is meant to be public for good: python tests/surface.py"


def within(old, new):
    """Say whether all that was there still is. Keys may be added."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def copy_project(folder, project):
    """Copy a project that was recorded on another host, and return each of its runs as that release showed it."""
    shutil.copytree(folder, project, dirs_exist_ok=True)
    return json.loads(gzip.decompress((project / "shown.json.gz").read_bytes()))


def unpack_store(project):
    (project / ".blackbox").mkdir()
    (project / ".blackbox/store.db").write_bytes(gzip.decompress((project / "store.db.gz").read_bytes()))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda path: path.name)
class TestEveryFormat:
    def test_a_store_opens_whole(self, folder, project, cli, shell):
        shown = copy_project(folder, project)
        unpack_store(project)
        shown = [run | {"status": "lost"} if run["status"] == "running" else run for run in shown]  # its host is gone
        assert [run["id"] for run in shown if not within(run, blackbox.load(run["id"]).to_json())] == []
        assert [claim["value"] for claim in cli("claim", "list", "--json").json] == ["proven", 0.91]
        first = shown[-1]["id"]
        assert shell.blackbox("replay", first).code == 0
        assert shell.blackbox("fork", first, 2, "--result", '{"rain": true}', "--json", env=shell.keys).json["passed"]
        assert cli("gc").code == cli("fsck").code == 0

    def test_a_bundle_opens_whole(self, folder, project, cli):
        runs = {run["id"]: run for run in copy_project(folder, project)}
        imported = [run["id"] for run in cli("import", "runs.bundle", "--json").json]
        assert len(imported) == BUNDLED_RUNS[folder.name] and cli("fsck").code == 0
        assert all(within(runs[run]["steps"], blackbox.load(run).to_json()["steps"]) for run in imported)

    @pytest.mark.slow
    def test_pins_still_check(self, folder, project, shell):
        copy_project(folder, project)
        assert [pin["status"] for pin in shell.blackbox("ci", "run", "--json").json] == ["same"] * PINS[folder.name]


@pytest.fixture
def released(project):
    """The release's own runs by name, without their forks."""
    return {run["name"]: run for run in copy_project(RELEASE, project) if not run["parent"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["refunds", "greets", "takes_notes", "raises", "loops"])
def test_a_released_run_replays(name, released, project, shell, provider):
    unpack_store(project)
    recorded = released[name]
    replayed = shell.blackbox("replay", recorded["id"], "--json").json
    assert [replayed[key] for key in ("status", "output", "error")] == [
        recorded[key] for key in ("status", "output", "error")
    ]
    assert [step["source"] for step in replayed["steps"]] == ["recorded"] * len(recorded["steps"])
    assert provider.requests == []


@pytest.mark.slow
def test_a_fork_of_a_released_run_holds_its_payment(released, project, shell):
    unpack_store(project)
    fork = shell.blackbox("fork", released["refunds"]["id"], 4, "--result", "5", "--json").json
    refund = fork["steps"][-1]
    assert (refund["name"], refund["status"], refund["input"]["amount"]) == ("issue_refund", "held", 50.0)


@pytest.mark.slow
def test_a_fork_of_a_released_run_gets_its_files(released, project, shell):
    unpack_store(project)
    fork = shell.blackbox("fork", released["takes_notes"]["id"], 1, "--result", "7", "--json").json
    assert fork["output"] == "rate: 7\n"
    assert (project / "notes/rate.txt").read_text() == "rate: 2\n"


@pytest.mark.slow
def test_a_released_bundle_replays_and_forks(released, cli, shell):
    assert cli("import", "runs.bundle").code == 0
    run = released["agent"]["id"]
    assert shell.blackbox("replay", run, "--agent", "shop:agent", env=shell.keys).code == 0
    fork = shell.blackbox(
        "fork", run, 2, "--result", '{"rain": true}', "--agent", "shop:agent", "--json", env=shell.keys
    )
    assert fork.json["output"] == "Yes, take an umbrella."


@pytest.mark.slow
def test_a_released_pin_goes_live_where_the_code_has_changed(released, project, shell):
    source = project / "shop.py"
    source.write_bytes(source.read_bytes().replace(b'"rain": False', b'"rain": True'))
    (result,) = shell.blackbox("ci", "run", "agent", "--live", "--json", env=shell.keys).json
    assert result["status"] == "fixed"


@pytest.mark.slow
def test_pins_from_before_tools_were_found_at_their_functions_still_check(project, shell):
    shutil.copytree(RELEASE / "market", project, dirs_exist_ok=True)
    checked = shell.blackbox("ci", "run")
    assert checked.code == 0 and "by_hand" in checked.out and "through_adapters" in checked.out, checked
    assert "ran get_price" not in checked.out + checked.err
