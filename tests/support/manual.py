"""Following a page of the manual as its reader would, in the current folder.

The tutorial, the concepts and the guides are walks. A block that follows the words "as `NAME`:" is saved as that file.
In a `console` block each command is run by the shell, and must exit with 0 unless its comment says "exits with N". Each
line that is shown under it must be printed, in that order. There, `...` stands for any text, and a run's id for the id
that was really printed. A command that ends in `&` is a server, on a free port in place of 8000.

The other pages show fragments. These run in a project whose last run has failed, with the names that they take for
granted. They must not be refused or raise, but their output is not compared.

This file imports nothing of the tests, so `python -I manual.py PAGE` follows a page with any installation of Blackbox.
"""

import contextlib
import gzip
import importlib
import os
import re
import shlex
import socket
import subprocess
import sys
import time
import types
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
WALKS = ["tutorial", "concepts", *(page.stem for page in sorted(ROOT.glob("docs/how-to/*.md")))]
# Their examples name runs that do not exist, and are only parsed.
GENERATED = ["commands", "api"]
# These need a server, or run until they are stopped. Their own tests run them.
ONLY_PARSED = re.compile(r"--kafka|--cluster|--neo4j|^(ui|receive|mcp|ship|ledger|guardian watch)\b")
ID = r"\b[0-9a-f]{12}\b"
SHORT_ID = r"(?<![0-9a-f])c?[0-9a-f]{8}(?![0-9a-f])"
SHOWN_PORT = "8000"


@dataclass
class Block:
    kind: str
    text: str
    file: str | None


def blocks(name):
    found = re.findall(r"(?:as\s`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", PAGES[name].read_text(), re.M | re.S)
    return [Block(kind, text, file or None) for file, kind, text in found]


def commands(text):
    """Return the words after each `blackbox` that starts a line or follows a prompt."""
    lines = re.findall(r"^(?:\$ )?blackbox (.*?)(?: && .*| [>|] .*)?$", text, re.M)
    return [shlex.split(line, comments=True) for line in lines]


def has_examples(name):
    if name in GENERATED:
        return False
    return any(block.kind in ("python", "toml", "yaml") or runnable_commands(block) for block in blocks(name))


def runnable_commands(block):
    if block.kind not in ("sh", "console"):
        return []
    return [words for words in commands(block.text) if not ONLY_PARSED.search(" ".join(words))]


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def match_output(shown, printed):
    """Check that each shown line was printed, in order, and return the real id for each id that is shown."""
    rest = " ".join(printed.split())  # a terminal wraps and pads as it likes
    ids = {}
    for line in filter(str.strip, shown):
        pattern = ".*?".join(re.escape(" ".join(piece.split())) for piece in line.split("..."))
        pattern = re.sub(SHORT_ID, "[0-9a-f]{8,9}", re.sub(ID, "([0-9a-f]{12})", pattern))
        found = re.search(rf"(?<!\S){pattern}(?!\S)", rest)
        assert found, f"The page shows\n{line}\nbut the output is\n{printed}"
        ids |= zip(re.findall(ID, line), found.groups(), strict=True)
        rest = rest[found.end() :]
    return ids


class Walk(contextlib.ExitStack):
    """One reader's way through a page. Leaving it stops the servers that the page started."""

    def __init__(self):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.real = {SHOWN_PORT: str(self.port)}

    def follow(self, block):
        if block.file:
            save(block.file, block.text)
        elif block.kind == "console":
            for exchange in re.split(r"^\$ ", block.text, flags=re.M)[1:]:
                command, *shown = exchange.splitlines()
                self.run(re.sub(r"\w+", lambda word: self.real.get(word[0], word[0]), command), shown)
        else:
            is_set_up = block.kind == "sh" and block.text.startswith("pip install")
            assert is_set_up or block.kind == "text", f"Nothing would run this block:\n{block.text}"

    def run(self, command, shown):
        if command.endswith("&"):
            self.serve(command.removesuffix("&"))
            return
        ran = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        expected = re.search(r"# exits with (\d)", command)
        assert ran.returncode == (int(expected[1]) if expected else 0), f"{command}\n{ran.stdout}"
        for shown_id, real_id in match_output(shown, ran.stdout).items():
            assert self.real.setdefault(shown_id, real_id) == real_id, f"{command}: {shown_id} stands for two runs"

    def serve(self, command):
        server = self.enter_context(subprocess.Popen(shlex.split(command), stdout=subprocess.DEVNULL))
        self.callback(server.terminate)
        while True:
            assert server.poll() is None, command
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.05)


def walk(name):
    with Walk() as reader:
        for block in blocks(name):
            reader.follow(block)


ADDED_TO_THE_TUTORIAL = """
def reporting(question, user=None):
    blackbox.label(user=user)
    answer = agent(question)
    with open("report.md", "w") as report:
        report.write(answer)
    return answer


def answers(trace):
    return bool(trace.output)


def mentions_umbrella(trace):
    return "umbrella" in trace.output
"""


@contextlib.contextmanager
def failing_project():
    """Record a passing and a failing run of the tutorial's agent, and yield the names that fragments use."""
    import openai
    import pytest

    import blackbox

    source = blocks("tutorial")[0].text.partition("if __name__")[0]
    save("forecaster.py", source + ADDED_TO_THE_TUTORIAL)
    save("agent.py", source + "print(agent('Will it rain in Pune?'))")
    save("train.py", "open('results.json', 'w').write('{\"accuracy\": 0.91}')")
    save("test_nothing_is_broken.py", "def test_it(): assert True")
    for name, kind in (("spans.jsonl", "jsonl"), ("logs.jsonl", "logs.jsonl")):
        exported = ROOT / "tests" / "exports" / f"otel-openai-v2-events.{kind}.gz"
        Path(name).write_bytes(gzip.decompress(exported.read_bytes()))
    folder = os.getcwd()
    sys.path.insert(0, folder)
    try:
        module = importlib.import_module("forecaster")
        blackbox.run(module.reporting, "Is it warm in Pune?", "ann", check=module.answers)
        trace = blackbox.run(module.reporting, "Will it rain in Pune?", check=module.mentions_umbrella)
        done = types.SimpleNamespace(done=True)
        yield {
            "blackbox": blackbox,
            "pytest": pytest,
            "OpenAI": openai.OpenAI,
            "client": module.client,
            "agent": module.reporting,
            "my_agent": module.reporting,
            "task": "Rain?",
            "trace": trace,
            "start": lambda: types.SimpleNamespace(done=False),
            "check": bool,
            "advance": lambda _: ("pay", {}, 1, done),
        }
    finally:
        sys.path.remove(folder)
        sys.modules.pop("forecaster", None)


def run_in_a_process(*words):
    """Run `blackbox`, and return its exit code and its standard error."""
    ran = subprocess.run(["blackbox", *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return ran.returncode, ran.stderr


def check_settings(block, run):
    from blackbox.cluster.broker import Broker

    file = Path({"toml": "blackbox.toml", "yaml": "models.yaml"}[block.kind])
    file.write_text(block.text)
    for words in (["models"], ["guardian", "scan", "last"]):
        code, errors = run(*words)
        assert code == 0, f"{block.text}\n{errors}"
    assert bool(Broker.configured()) == ("[kafka]" in block.text)
    file.unlink()


def run_fragments(name, run=run_in_a_process):
    with failing_project() as names:
        for block in blocks(name):
            if block.kind == "python":
                exec(block.text, dict(names))
            elif block.kind in ("toml", "yaml"):
                check_settings(block, run)
            for words in runnable_commands(block):
                words = [re.sub(r"^RUN(\.\.\.)?$", "last", word).partition("|")[0] for word in words]
                code, errors = run(*words)
                # The reader's run has neither crashed nor raised an alert.
                is_refused = words[0] == "resume" or "--alert" in words
                assert (code == 2) == is_refused and "Traceback" not in errors, (words, errors)


if __name__ == "__main__":
    (page,) = sys.argv[1:]
    if page in WALKS:
        walk(page)
    else:
        run_fragments(page)
