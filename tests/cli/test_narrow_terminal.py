import os
import re
import struct
import sys
from pathlib import Path

import click
import pytest
from rich.cells import cell_len

import blackbox
from blackbox.regression import FAULT_KINDS
from blackbox_cli import output, tables
from blackbox_cli.main import cli as command_line
from support.provider import Say

WIDTH = 60
NAME = "客户退款处理代理_with_a_very_long_name_indeed"
EXPORT = Path(__file__).parents[1] / "exports" / "pydantic-ai.jsonl.gz"
look_up = blackbox.tool(lambda question: "订单已经退款" * 30 + question, name="get_订单的详细信息和物流状态_by_number")


def agent(question):
    blackbox.label(session=f"a-conversation-with-{question}")
    for _ in range(6):
        answer = look_up(question)
    return answer


def too_wide(text):
    """Return the lines that a terminal would break. A command or a path that stands alone is left whole."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines()
    return [line for line in lines if cell_len(line) > WIDTH and not re.fullmatch(r" *(blackbox .*|\S*/\S*)", line)]


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", str(WIDTH))


def test_every_listing_fits_and_keeps_its_ids_whole(cli):
    good = blackbox.run(agent, "one", name=NAME, check=bool).id
    bad, alike = (blackbox.run(agent, question, name=NAME, expected="no").id for question in ("two", "three"))
    cli("claim", "add", "退款" * 40, "--run", good, "--cite", "nowhere.json")
    for arguments, shown in {
        ("runs",): [good, bad, "failed", "订单已经退款"],
        ("show", bad): [bad],
        ("show", bad, 1): ["订单"],
        ("diff", good, bad): ["question"],
        ("diagnose", bad, "--rank-only"): ["Suspects"],
        ("similar", bad): [alike],
        ("patterns",): [bad],
        ("effects",): ["get_订单的详细信息和物流状态_by_number", "guessed"],
        ("models",): ["openai/gpt-4o-mini", "OPENROUTER_API_KEY"],
        ("guardian", "scan", bad): [bad],
        ("claim", "log"): ["refusal"],
        ("doctor", bad): [],
        ("import", EXPORT): ["replayable", "993"],
    }.items():
        ran = cli(*arguments)
        assert ran.out and too_wide(ran.out) == [] and all(text in ran.out for text in shown), (arguments, ran)


@pytest.mark.slow
def test_reports_of_re_runs_fit(ask, provider, cli):
    provider.script = lambda body: Say("Yes.")
    run = blackbox.run(lambda: ask(look_up("one")), name=NAME, expected="Yes.").id
    failed = blackbox.run(lambda: ask(look_up("one")), name=NAME, expected="No.").id
    for arguments, shown in {
        ("crash-test", run, "--step", 1): "timeout",
        ("fleet", failed, "--rule", "Be brief.", "--max-calls", 4): "gain, 95% interval",
        ("ci", "pin", run): ".json",
        ("ci", "list"): "passed",
        ("ci", "run"): "pin",
    }.items():
        ran = cli(*arguments)
        assert too_wide(ran.out) == [] and shown in ran.out, (arguments, ran)


def test_a_grid_goes_on_below_and_loses_no_column(capsys):
    tables.print_grid(["step", *FAULT_KINDS], [["1 退款", *(f"<{kind}>" for kind in FAULT_KINDS)]])
    printed = capsys.readouterr().out
    assert too_wide(printed) == [] and re.findall("<(.*?)>", printed) == list(FAULT_KINDS)
    assert printed.count("1 退款") == printed.count("step ") > 1


def test_text_wraps_under_itself_and_a_command_does_not(capsys):
    output.print_line(("  evidence  ", "dim"), "word " * 12, "end")
    command = "blackbox fork 7c1e 3 --model gpt-6.1-terra --stub send_email=sent"
    output.print_hint("Next", f"blackbox show 7c1e, {command}")
    assert capsys.readouterr().out.splitlines() == [
        "  evidence  word word word word word word word word word",
        "            word word word end",
        "Next: blackbox show 7c1e,",
        command,
    ]


def test_all_help_fits():
    def check(command, context):
        assert [line for line in too_wide(command.get_help(context)) if "python agent.py" not in line] == []
        for name in command.list_commands(context) if isinstance(command, click.Group) else ():
            inner = command.get_command(context, name)
            check(inner, click.Context(inner, context, name))

    check(command_line, click.Context(command_line, None, "blackbox"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_a_real_terminal_gives_its_width(shell, monkeypatch):
    import fcntl
    import termios

    run = blackbox.run(agent, "one", name=NAME).id
    monkeypatch.delenv("COLUMNS")
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, WIDTH, 0, 0))
    assert shell.python("-m", "blackbox_cli", "runs", stdout=terminal).code == 0
    printed = os.read(screen, 10_000).decode()
    os.close(screen)
    os.close(terminal)
    assert run in printed and "订单已经退款" in printed and too_wide(printed) == []
