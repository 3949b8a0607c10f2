"""The command line. Exit 0: fine. Exit 1: a finding. Exit 2: bad usage or input, as one message."""

from __future__ import annotations

import importlib
import keyword
from typing import TYPE_CHECKING, Any

import click

from blackbox_cli.overview import COMMANDS

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_COMPLETION_HELP = """\b
For completion in bash, or likewise zsh:
  eval "$(_BLACKBOX_COMPLETE=bash_source blackbox)"
"""


class _LazyGroup(click.Group):
    """A group that lists its commands from `COMMANDS`, and imports only the one that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = cmd_name.replace("-", "_")
        if keyword.iskeyword(module):
            module += "_"
        command: click.Command = importlib.import_module(f"blackbox_cli.commands.{module}").command
        if ctx.resilient_parsing:  # a shell is asking
            from blackbox_cli.completion import add_completions

            add_completions(command)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.list_commands(ctx) and not ctx.resilient_parsing:
            import difflib

            if close := difflib.get_close_matches(args[0], self.list_commands(ctx), 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        commands = []
        for section in COMMANDS.values():
            for name, summary in section.items():
                if name.startswith(incomplete):
                    commands.append(CompletionItem(name, help=summary))
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from blackbox.trace import BlackboxError, printable

        try:
            return super().invoke(ctx)
        except BlackboxError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    "blackbox",
    cls=_LazyGroup,
    epilog=_COMPLETION_HELP,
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
