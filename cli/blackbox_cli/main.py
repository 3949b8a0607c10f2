"""The command line. Exit 0: fine. Exit 1: a finding. Exit 2: bad usage or input, as one message."""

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

from blackbox_cli.overview import COMMANDS, HELP_FLAGS, page

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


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

    def get_help(self, ctx: click.Context) -> str:
        return page()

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


@click.group(cls=_Group, context_settings={"help_option_names": HELP_FLAGS, "max_content_width": 100})
@click.version_option(package_name="blackbox-debugger", prog_name="blackbox")
def cli() -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    if sys.argv[1:2] in (["runs"], ["show"]):  # they are over before garbage could matter
        gc.disable()
        atexit.register(gc.freeze)
    try:
        cli(prog_name="blackbox")
    except SystemExit as stop:
        if getattr(sys.modules.get("blackbox.runner.find_agent"), "scripts_run", None):
            # A script that was stopped part-way must not get to run its exit handlers, nor keep us with its threads.
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError):
                    stream.flush()
            os._exit(int(stop.code or 0))
        raise
