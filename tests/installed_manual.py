"""The demo and the manual's examples, with Blackbox installed outside the checkout. `make test-install` runs these.

The wheel is built from the working tree, and the git URL gives the last commit. Both need a package index.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import manual
from support.manual import PAGES, ROOT, WALKS, blocks

# What the fragments of the reference pages import or configure.
FOR_FRAGMENTS = ["pytest", "fastapi", "flask", "trio", "confluent-kafka", "apprise"]
TRUST_THE_CHECKOUT = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": str(ROOT)}


def run(*command, **options):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def install(python, *packages):
    env = os.environ | TRUST_THE_CHECKOUT
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", *packages, env=env)


def packages_named_by(name):
    """Return what the page tells its reader to install."""
    lines = [block.text for block in blocks(name) if block.kind == "sh" and block.text.startswith("pip install")]
    return [package for line in lines for package in shlex.split(line)[2:]]


@pytest.fixture(
    scope="module", params=[pytest.param(way, marks=pytest.mark.xdist_group(way)) for way in ("wheel", "git")]
)
def installation(request, tmp_path_factory):
    """The Python of a new environment that has only Blackbox, with no extra."""
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python = folder / "env" / "bin" / "python"
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
        install(python, *folder.glob("*.whl"))
    else:
        install(python, f"git+{ROOT.as_uri()}")
    return python


@pytest.fixture
def python(installation, reader, monkeypatch):
    """That Python, first on a PATH that has nothing of the checkout."""
    others = [folder for folder in os.get_exec_path() if folder != os.path.dirname(sys.executable)]
    monkeypatch.setenv("PATH", os.pathsep.join([str(installation.parent), *others]))
    for name in ("PYTHONPATH", "BLACKBOX_DIR", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        monkeypatch.delenv(name, raising=False)
    return installation


def test_nothing_of_the_checkout_can_be_imported(python):
    paths = run("python", "-c", "import sys, blackbox; print(blackbox.__file__, *sys.path, sep='\\n')").split()
    assert Path(paths[0]).is_relative_to(python.parents[1])
    assert [path for path in paths if Path(path).is_relative_to(ROOT)] == []


def test_the_demo_prints_what_the_readme_shows(python):
    (shown,) = (block.text for block in blocks("README") if block.kind == "text")
    manual.match_output(shown.splitlines(), run("blackbox", "demo"))


@pytest.mark.parametrize("name", ["flaky", "guardian", "containment", "evidence"])
def test_the_other_demos_run(python, name):
    assert run("blackbox", "demo", name)


# The pages that need no other package come first, while the environment still has none.
@pytest.mark.parametrize("name", sorted(WALKS, key=lambda name: bool(packages_named_by(name))))
def test_a_walk_needs_only_what_its_page_says(python, name):
    if packages := packages_named_by(name):
        install(python, *packages)
    run(python, "-I", manual.__file__, name)


@pytest.fixture(scope="module")
def packages_for_fragments(installation):
    install(installation, *FOR_FRAGMENTS)


@pytest.mark.parametrize("name", [name for name in PAGES if manual.has_examples(name) and name not in WALKS])
def test_a_pages_examples_run(python, packages_for_fragments, name):
    run(python, "-I", manual.__file__, name)
