"""Blackbox as a user gets it: built, and installed into a new environment, there with an openai 1.x SDK on httpx."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installed")]


def run(*command, env=None):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | (env or {}))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` folder of the new environment."""
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip"]
    probe = [*pip, "download", "-q", "--retries", "0", "--no-deps", "-d", folder / "probe", "hatchling"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("no package index can be reached")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python = folder / "env" / "bin" / "python"
    run(*pip, "--python", python, "install", "-q", "--no-compile", *folder.glob("*.whl"), "openai<2")
    return python.parent


def test_the_wheel_runs_the_demo(installed):
    shown = json.loads(run(installed / "blackbox", "demo", "--json"))
    assert (shown["run"]["passed"], shown["fork"]["passed"]) == (False, True)
    assert json.loads(run(installed / "blackbox", "replay", shown["run"]["id"], "--json"))["live_model_calls"] == 0
    assert len(list(installed.parent.glob("lib/*/site-packages/blackbox*/py.typed"))) == 4
    assert json.loads(run(installed / "blackbox", "diagnose", shown["run"]["id"], "--rank-only", "--json"))["suspects"]
    run(installed / "blackbox", "export", "last", "--format", "html", "-o", "run.html")
    assert "function showRunPage" in Path("run.html").read_text()


def test_the_example_works_on_an_old_sdk(installed, shell, provider):
    assert run(installed / "python", "-c", "import openai; print(openai.__version__)").startswith("1.")
    printed = run(installed / "python", shutil.copy(ROOT / "examples" / "weather.py", "."), env=shell.keys)
    assert 'replayed: No: {"rain": false}' in printed and "forked:   Yes" in printed
    assert json.loads(run(installed / "blackbox", "replay", "last", "--json"))["output"].startswith("Yes")
    assert len(provider.requests) == 3


def test_pip_installs_it_from_git(installed, project):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    trusted = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", "lib", f"git+{ROOT.as_uri()}", env=trusted)
    assert (project / "lib" / "blackbox" / "config" / "models.yaml").exists()
    assert "replay" in run(installed / "python", "-m", "blackbox_cli", "--help", env={"PYTHONPATH": "lib"})
