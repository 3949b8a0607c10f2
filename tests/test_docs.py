"""The manual's examples run, and what it names exists."""

import re
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import click
import openai
import pytest

import blackbox
from blackbox.cluster.broker import Broker
from blackbox_cli.main import cli as command_line
from support.samples import sample

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
# These need a server, or run until they are stopped. Their own tests run them.
ONLY_PARSED = re.compile(r"--kafka|--cluster|--neo4j|blackbox ui")


def blocks(name):
    return re.findall(r"^```(\w+)\n(.*?)^```", PAGES[name].read_text(), re.M | re.S)


def commands(text):
    """The words after each `blackbox` that starts a line."""
    lines = re.findall(r"^blackbox (.*?)(?: && .*| [>|] .*)?$", text, re.M)
    return [shlex.split(line, comments=True) for line in lines]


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
        assert set(re.findall(r"--[a-z-]+", " ".join(rest))) <= known, line
    assert set(re.findall(r"(?<![\w./@])blackbox\.(\w+)\(", text)) <= set(blackbox.__all__)


@pytest.mark.parametrize(("script", "name"), [("reference.py", "commands"), ("api_reference.py", "api")])
def test_the_references_are_current(script, name):
    written = subprocess.check_output([sys.executable, ROOT / "scripts" / script, "--print"], text=True)
    assert written == PAGES[name].read_text(), "Run: make docs"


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


@pytest.mark.slow
def test_the_tutorial(shell, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    for name, value in shell.keys.items():
        monkeypatch.setenv(name, value)
    for kind, text in blocks("tutorial"):
        if kind == "python":
            shell.write(text.split()[1], text)
        elif kind == "sh":
            printed = subprocess.run(["sh", "-ec", text], capture_output=True, text=True)
            assert printed.returncode == 0, printed
        else:
            assert [line for line in text.splitlines() if line not in printed.stdout] == []
    shutil.move("weather.py.orig", "weather.py")
    assert shell.python("-m", "pytest", "-q").code == 1


@pytest.mark.slow
def test_the_readme_shows_what_the_demo_prints(cli):
    printed = cli("demo").out
    (shown,) = (text for kind, text in blocks("README") if kind == "text")
    assert [line for line in shown.splitlines() if line not in printed] == []


@pytest.fixture
def reader(shell, provider, monkeypatch, project):
    """The names that the pages take for granted, in a project whose last run has failed."""
    for name, value in (shell.keys | {"SLACK_URL": "json://127.0.0.1", "PAGERDUTY_URL": "json://127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KAFKA_PASSWORD", "x")
    source = (ROOT / "examples/weather.py").read_text().partition("trace = ")[0]
    shell.write("agent.py", source + "print(my_agent('Will it rain in Pune?'))")
    shell.write("train.py", "open('results.json', 'w').write('{\"accuracy\": 0.91}')")
    shell.write("test_nothing_is_broken.py", "def test_it(): assert True")
    for name, kind in (("spans.jsonl", "jsonl"), ("logs.jsonl", "logs.jsonl")):
        (project / name).write_bytes(sample(f"otel-openai-v2-events.{kind}"))
    source += "def reporting(question):\n    answer = my_agent(question)\n"
    source += "    with open('report.md', 'w') as report: report.write(answer)\n    return answer\n"
    shell.write("both.py", source + "for e in ('No', 'Yes'): blackbox.run(reporting, e, check=lambda t: e in t.output)")
    exec(source, names := {})
    agent = names["reporting"]
    names |= {"agent": agent, "task": "Rain?", "OpenAI": openai.OpenAI, "pytest": pytest}
    names |= {"trace": blackbox.run(agent, "Will it rain in Pune?", check=lambda trace: "umbrella" in trace.output)}
    shell.record("both.py")
    done = types.SimpleNamespace(done=True)
    return names | {
        "start": lambda: types.SimpleNamespace(done=False),
        "check": bool,
        "advance": lambda _: ("pay", {}, 1, done),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in PAGES if blocks(name) and name not in ("tutorial", "commands", "api")]
)
def test_a_pages_examples_run(name, reader, shell, cli, project):
    for kind, text in blocks(name):
        if kind == "python":
            exec(re.sub(r"(@.*\n)?def (get_weather|my_agent)\(.*", "", text), dict(reader))  # shown without bodies
        elif kind in ("toml", "yaml"):
            settings = project / {"toml": "blackbox.toml", "yaml": "models.yaml"}[kind]
            settings.write_text(text)
            assert cli("models").code == cli("guardian", "scan", "last").code == 0
            assert bool(Broker.configured()) == ("[kafka]" in text)
            settings.unlink()
        for words in commands(text) if kind == "sh" else ():
            if not ONLY_PARSED.search(" ".join(["blackbox", *words])):
                ran = shell.blackbox(*(re.sub(r"^RUN(\.\.\.)?$", "last", word).partition("|")[0] for word in words))
                # The reader's run has neither crashed nor raised an alert.
                refused = words[0] == "resume" or "--alert" in words
                assert (ran.code == 2) == refused and "Traceback" not in ran.err, (words, ran)


@pytest.mark.slow
def test_the_example_runs_and_then_replays_from_the_command_line(shell, provider):
    printed = shell.record(shutil.copy(ROOT / "examples" / "weather.py", ".")).out
    assert "forked:   Yes" in printed and "steps_reused=1" in printed
    first = shell.blackbox("runs", "--json").json[-1]["id"]
    assert shell.blackbox("replay", first, "--json").json["output"].startswith("No")
    assert len(provider.requests) == 3
