"""The library's messages are written for a terminal. On the page, none may name a flag outside of a command."""

import ast
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import blackbox

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
STATIC = ROOT / "cli" / "blackbox_cli" / "web" / "static"
FLAG = re.compile(r"(?<![\w-])--[a-z]")
# Where a flag is in no message, or in one that nothing on the page can bring about.
NOT_FOR_THE_PAGE = (
    *("causes/doctor.py", "cluster/", "demo/", "evidence/review/", "evidence/setup.py", "guardian/containment/"),
    *("regression/pytest_marker.py", "runner/process/launch.py", "sandbox/containers.py", "source/collector.py"),
    "blackbox_importers/receiver.py",
)
# The page offers no cluster, and the others are parts of messages that are checked whole below.
LEFT_OUT = re.compile(r"--cluster|^ ?--(stub|allow|allow-host) X(=JSON)?$|^blackbox guardian approve")
JOINED = {
    "Stub it (--stub send=JSON), or if it is a write, let it really run (--allow send)": (
        "Give send a result (Options > Results for held tools), or if it is a write, let it really run "
        "(add send to Options > Write tools that may really run)"
    ),
    "Give it its tools (--tools MODULE), or stub them (--stub 'send it'=JSON)": (
        "Give it its tools (Options > Code of its tools), or give them results (Options > Results for held tools)"
    ),
    "To let it through: --allow-host db": "To let it through, re-run it from the command line with --allow-host db",
    "There is no run `zzz` in /srv. List them with: blackbox runs": (
        "There is no run zzz in /srv. They are listed under Runs."
    ),
    "Missing: the model's name (2 steps). Fix: give --model to a re-run.": (
        "Missing: the model's name (2 steps). Fix: name a model in Options > Model that carries it on."
    ),
}
RECORDED = [
    'Step 2 was held, not executed: shell(command="echo `date`; Leave out --today; let it really run: --allow x").',
    'It was sent "see `a` and give --tools MODULE, then a long…',
    "ValueError: 'Choose one with --model `x`' is not valid",
    "The process died. error: unrecognized arguments: --contains --max-cost",
]
# Each message's text as it is shown, and that text without what is shown as code.
SHOW = """messages => messages.map(message => {
    const shown = h("p", prose(message)), whole = shown.textContent.replaceAll("\u203a", ">");
    for (const code of shown.querySelectorAll("code")) code.remove();
    return [whole, shown.textContent];
})"""


def library_texts():
    """Yield the path and the text of each string that is no docstring, with X for whatever is filled in."""
    for path in [*(ROOT / "blackbox").rglob("*.py"), *(ROOT / "importers").rglob("*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                parts = [part.value if isinstance(part, ast.Constant) else "X" for part in node.values]
                yield path.as_posix(), "".join(parts)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
                yield path.as_posix(), node.value


def test_every_flag_in_a_message_has_a_wording_and_recorded_text_is_left_alone(serve, page):
    page.goto(f"{serve().page}#/runs/{blackbox.run(lambda: 'ok').id}")
    expect(page.locator("h1")).to_be_visible()
    messages = sorted(
        {
            text
            for path, text in library_texts()
            if " " in text.strip() and FLAG.search(text) and not LEFT_OUT.search(text)
            if not any(f"/{place}" in path for place in NOT_FOR_THE_PAGE)
        }
    )
    assert len(messages) > 50
    unworded = [whole for whole, plain in page.evaluate(SHOW, messages) if FLAG.search(plain) or "`" in plain]
    assert unworded == [], f"give these a wording in {STATIC / 'prose_wording.js'}"
    assert [whole for whole, _ in page.evaluate(SHOW, list(JOINED))] == list(JOINED.values())
    assert [plain for _, plain in page.evaluate(SHOW, RECORDED)] == RECORDED
    command = "If it only reads: blackbox effects 'send it' read, and resume."
    assert page.evaluate(SHOW, [command]) == [[command, "If it only reads: , and resume."]]
