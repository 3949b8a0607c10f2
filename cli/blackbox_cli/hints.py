"""Writing the command that comes next, so that it can be pasted: it repeats the flags that it needs of this one."""

import functools
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import click

from blackbox_cli.change_flags import given_change_flags

F = TypeVar("F", bound=Callable[..., Any])
# These say how a run is re-run and judged, and within which limits. None is stored with the run.
_REPEATED = {
    *("agent", "trust", "tools", "simulate_user", "folder"),
    *("check", "judge", "expected", "contains"),
    *("allow", "stub", "allow_host", "sandbox"),
    *("repair_model", "max_calls", "max_cost", "alpha", "min_gain", "jobs", "cluster"),
}
# `fix`, `verify` and `ci` are about today's source, whichever one this command ran.
_CHOOSE_THEIR_SOURCE = {"fork", "diagnose"}
_ADVICE = re.compile(r"(?<=: blackbox )(fork|verify|diagnose) [0-9a-f]{12}\b(?: \d+\b)?")


def next_command(name: str, *words: str) -> str:
    """Return the line that runs the command `name`, such as "ci run", with these words and the repeated flags."""
    return shlex.join(["blackbox", *name.split(), *words, *_repeated_flags(name)])


def check_pins(pins: list[Path]) -> str:
    """Return the line that checks these new pins. It names them if it has flags, which may not suit other pins."""
    names = map(os.path.relpath, pins) if _repeated_flags("ci run") else ()
    return next_command("ci run", *names)


def with_flags(message: str) -> str:
    """Add the repeated flags to the commands that a message of the library advises, since it knows of no flags."""
    return _ADVICE.sub(lambda advice: shlex.join([*advice[0].split(), *_repeated_flags(advice[1])]), message)


def advising_with_flags(command: F) -> F:
    """Make a command add the repeated flags to the advice in its errors."""

    @functools.wraps(command)
    def run(*args: Any, **flags: Any) -> Any:
        from blackbox.trace import BlackboxError

        try:
            return command(*args, **flags)
        except BlackboxError as error:
            raise BlackboxError(with_flags(str(error))) from error

    return cast(F, run)


def _repeated_flags(name: str) -> list[str]:
    """Return the flags that were given to the running command and that the command `name` needs too."""
    context = click.get_current_context(silent=True)
    if context is None:
        return []
    wanted = set(_REPEATED)
    if name in _CHOOSE_THEIR_SOURCE:
        wanted.add("as_recorded")
        if given_change_flags(context.params) != ["model"]:  # it is no change, but the model that continues an import
            wanted.add("model")
    words = []
    for option in _find_command(context, name).params:
        if isinstance(option, click.Option) and option.name in wanted:
            words += _spell(option, context.params.get(option.name))
    return words


def _find_command(context: click.Context, name: str) -> click.Command:
    command = context.find_root().command
    for word in name.split():
        assert isinstance(command, click.Group)
        found = command.get_command(context, word)
        assert found, name
        command = found
    return command


def _spell(option: click.Option, value: object) -> list[str]:
    """Return the words that give the option this value."""
    if value is None:
        return []
    if option.is_flag:
        return option.opts[:1] if value else option.secondary_opts[:1]
    values = value if isinstance(value, tuple) else (value,)
    return [word for one in values for word in (option.opts[0], str(one))]
