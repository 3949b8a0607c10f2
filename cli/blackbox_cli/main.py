"""The entry point. Exit 0: fine. Exit 1: a finding. Exit 2: bad usage or input, as one message."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import keyword
import os
import sys
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# With their summaries, so that `--help` imports none of them.
COMMANDS = {
    "Start here": {
        "demo": "Watch a failing agent get debugged. Needs no key.",
        "record": "Run any command as it is, and record it.",
        "runs": "List recorded runs.",
        "show": "Read a run, or one of its steps.",
        "diagnose": "Find the step that caused a failure, and prove it.",
    },
    "Look closer": {
        "ui": "Look at runs, and debug them, in the browser.",
        "replay": "Run the agent again on its recording, with no live call.",
        "fork": "Change one step and run on from there.",
        "prove": "Test one repair against a control.",
        "ask": "Ask about your runs, and get an answer that cites steps.",
        "diff": "Compare two runs, step by step.",
        "mark": "Say whether a run passed, and what a fork must do to pass.",
        "doctor": "See what a run did not capture, and how to fix that.",
        "effects": "See and correct what a re-run may do with each tool.",
        "models": "See the models that Blackbox knows, their keys and their roles.",
    },
    "Keep it fixed": {
        "ci": "Pin runs in git, and check today's code against them.",
        "crash-test": "Plant faults in a passing run, and grade the agent.",
        "similar": "List the failures that look like one.",
        "patterns": "Group all failures by kind.",
        "fleet": "Try one fix on many runs before it ships.",
    },
    "Supervise": {
        "guardian": "Watch live runs, read incidents, and approve or deny.",
        "resume": "Carry a crashed or stopped run on, repeating no call.",
        "graph": "Draw runs with their files, hosts and alerts.",
    },
    "Keep evidence": {
        "init": "Set a repository up for claims, edits and a coding assistant.",
        "claim": "State results with evidence, and see which are stale.",
        "edits": "List unreported edits and what they reach, or account for them.",
        "decide": "Ask a person a question, or answer one.",
    },
    "Bring runs in, and send them out": {
        "import": "Import OTel or Langfuse traces, chat logs, or a bundle.",
        "receive": "Take in OTLP over HTTP, as a collector does.",
        "export": "Write runs to one portable file, a web page, or OTel spans.",
        "mcp": "Let a coding assistant debug runs, over MCP.",
    },
    "Across machines": {
        "ship": "Send this store's runs to Kafka.",
        "ledger": "Take in every host's runs from Kafka.",
    },
    "Look after the store": {
        "rm": "Remove runs.",
        "gc": "Reclaim the space of removed runs.",
        "fsck": "Verify every hash in the store.",
    },
}


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = cmd_name.replace("-", "_") + "_" * keyword.iskeyword(cmd_name)
        command: click.Command = importlib.import_module(f"blackbox_cli.commands.{module}").command
        if ctx.resilient_parsing:  # a shell is asking
            from blackbox_cli.completion import offer_runs

            offer_runs(command)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.list_commands(ctx) and not ctx.resilient_parsing:
            import difflib

            for meant in difflib.get_close_matches(args[0], self.list_commands(ctx), 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        listed = (pair for section in COMMANDS.values() for pair in section.items() if pair[0].startswith(incomplete))
        own = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=summary) for name, summary in listed), *own]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), summary) for name, summary in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from blackbox.trace.errors import BlackboxError
        from blackbox.trace.text import printable

        try:
            return super().invoke(ctx)
        except BlackboxError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    cls=_Group,
    epilog='\b\nFor completion in bash, or likewise zsh:\n  eval "$(_BLACKBOX_COMPLETE=bash_source blackbox)"',
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="blackbox-debugger", prog_name="blackbox")
def cli() -> None:
    """A flight recorder and debugger for AI agents.

    A run is named by any unique prefix of its id, or by `last`. Every command takes --json.

    \b
    Example:
      blackbox demo
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    if sys.argv[1:2] in (["runs"], ["show"], ["--help"]):  # they are over before garbage could matter
        gc.disable()
        atexit.register(gc.freeze)
    try:
        cli(prog_name="blackbox")
    except SystemExit as stop:
        if getattr(sys.modules.get("blackbox.engine.locate"), "scripts_run", None):
            # A script that was stopped part-way must not get to run its exit handlers, nor keep us with its threads.
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError):
                    stream.flush()
            os._exit(int(stop.code or 0))
        raise
