import re
import shutil
from pathlib import Path

from blackbox_cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_example_runs_and_then_replays_from_the_command_line(shell, provider):
    printed = shell.record(shutil.copy(ROOT / "examples" / "weather.py", ".")).out
    assert "forked:   Yes" in printed and "steps_reused=1" in printed
    first = shell.blackbox("runs", "--json").json[-1]["id"]
    assert shell.blackbox("replay", first, "--json").json["output"].startswith("No")
    assert len(provider.requests) == 3


def test_every_command_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert [name for section in COMMANDS.values() for name in section if f"`{name}" not in manual] == []


def test_links_lead_somewhere():
    links = [page.parent / to for page in PAGES for to in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
