"""The manual's examples run, and what it names exists. `support/manual.py` says how a page is followed."""

import re
import shutil
import subprocess
import sys

import click
import pytest

import blackbox
from blackbox.config.models import ROLES
from blackbox.config.settings import TABLES
from blackbox_cli.main import cli as command_line
from support import manual
from support.manual import PAGES, ROOT, WALKS, blocks, commands


def resolve(words):
    command = command_line
    while words and isinstance(command, click.Group) and not words[0].startswith("-"):
        command, words = command.get_command(click.Context(command), words[0]), words[1:]
        assert command, words
    return command, words


@pytest.mark.parametrize("name", PAGES)
def test_what_a_page_names_exists(name):
    text = PAGES[name].read_text()
    for to, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[name].parent / to if to else PAGES[name]
        assert target.exists(), to
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
    for words in commands(text):
        command, rest = resolve(words)
        command.make_parser(click.Context(command)).parse_args(rest)
    for line in re.findall(r"`blackbox ([a-z][^`|]*)`", text):
        command, rest = resolve(line.partition(" -- ")[0].split()[:9])
        known = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
        assert set(re.findall(r"--[a-z0-9-]+", " ".join(rest))) <= known, line
    assert set(re.findall(r"(?<![\w./@])blackbox\.(\w+)\(", text)) <= set(blackbox.__all__)


@pytest.mark.parametrize(
    ("script", "name"),
    [("reference.py", "commands"), ("api_reference.py", "api"), ("settings_reference.py", "settings")],
)
def test_the_references_are_current(script, name):
    written = subprocess.check_output([sys.executable, ROOT / "scripts" / script, "--print"], text=True)
    assert written == PAGES[name].read_text(), "Run: make docs"


def test_every_setting_is_explained():
    text = PAGES["settings"].read_text()
    assert re.findall(r"^\| `(\w+)` \|.*\|  \|$", text, re.M) == [], "Give each a meaning in docs/settings.md."
    assert [table for table in TABLES if f"### `[{table}]`" not in text] == []
    assert [role for role in ROLES if f"| `{role}` |" not in text.partition("### `roles`")[2]] == []


def test_every_environment_variable_is_explained():
    files = [file for folder in ("blackbox", "cli", "importers") for file in (ROOT / folder).rglob("*.py")]
    in_source = {name for file in files for name in re.findall(r"\bBLACKBOX_[A-Z_]*[A-Z]\b", file.read_text())}
    between_our_processes = {"BLACKBOX_INSTANCE", "BLACKBOX_PARENT", "BLACKBOX_TICKET"}
    explained = set(re.findall(r"`(BLACKBOX_\w+)`", PAGES["settings"].read_text()))
    assert "BLACKBOX_DIR" in in_source
    assert in_source - between_our_processes - explained == set()


@pytest.mark.parametrize("name", ["architecture", "CONTRIBUTING"])
def test_the_files_that_the_maintainers_pages_name_exist(name):
    text = PAGES[name].read_text()
    named = [path for path in re.findall(r"`([\w/]+/(?:\w+\.py)?)`", text) if "NAME" not in path]
    folders = ["", "blackbox", "blackbox/runner", "cli/blackbox_cli", "importers/blackbox_importers"]
    assert len(named) > 10
    assert [path for path in named if not any((ROOT / folder / path).exists() for folder in folders)] == []
    for path, where in re.findall(r"\| `(\S+\.py)` \| `([\w.]+)` \|", text):
        for word in where.split("."):
            assert re.search(rf"(def |class |^){word}\b", (ROOT / path).read_text(), re.M), where


def test_no_two_pages_have_one_name():
    assert len(PAGES) == len([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def test_the_readme_lists_every_page():
    linked = {ROOT / to for to in re.findall(r"\]\(([^)#]+\.md)", PAGES["README"].read_text())}
    assert set(PAGES.values()) - linked == {PAGES["README"]}


@pytest.mark.parametrize(
    "shown",
    [
        ["repaired 5 of 5 passed"],
        ["control 0 of 4 passed", "repaired 4 of 4 passed"],
        ["paired 4 of 4"],
        ["Run ... ok"],
    ],
)
def test_output_that_was_not_printed_is_noticed(shown):
    printed = "Run 0123456789ab failed\n  repaired  4 of 4 passed\n  control   0 of 4\n passed\n"
    true = ["Run 67209d47e80a ...", "control 0 of 4 passed"]
    assert manual.match_output(true, printed) == {"67209d47e80a": "0123456789ab"}
    with pytest.raises(AssertionError, match="The page shows"):
        manual.match_output(shown, printed)


@pytest.mark.slow
@pytest.mark.parametrize("name", WALKS)
def test_a_walk_prints_what_its_page_shows(name, reader):
    manual.walk(name)


@pytest.mark.slow
def test_the_readme_shows_what_the_demo_prints(cli):
    (shown,) = (block.text for block in blocks("README") if block.kind == "text")
    manual.match_output(shown.splitlines(), cli("demo").out)
    assert [pattern["cause"] for pattern in cli("patterns", "--json").json] == ["blackbox_demo/agent.py:18"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if manual.has_examples(name) and name not in WALKS])
def test_a_pages_examples_run(name, reader, cli):
    def run(*words):
        """Run a command in this process, which has the SDK loaded already, unless it starts the user's program."""
        if words[0] == "record":
            return manual.run_in_a_process(*words)
        if words[0] == "fleet":  # a rule that changes nothing takes scores of trials to settle
            words += ("--max-calls", "20")
        ran = cli(*words)
        return ran.code, ran.err

    manual.run_fragments(name, run)


@pytest.mark.slow
def test_the_example_runs_and_then_replays_from_the_command_line(shell, provider):
    printed = shell.record(shutil.copy(ROOT / "examples" / "weather.py", ".")).out
    assert "forked:   Yes" in printed and "steps_reused=1" in printed
    first = shell.blackbox("runs", "--json").json[-1]["id"]
    assert shell.blackbox("replay", first, "--json").json["output"].startswith("No")
    assert len(provider.requests) == 3
