"""The options by which `runs` and `export` choose runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from blackbox.trace import parse_time

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--fail", "failing", is_flag=True, help="Only runs that did not pass or did not finish."),
    click.option("--all", "trials", is_flag=True, help="Every run, however many, with the trials behind proofs."),
    click.option("--name", help="Only runs of this name."),
    click.option("--session", metavar="ID", help="Only the turns of this conversation, in their order."),
    click.option("--user", metavar="ID", help="Only runs for this user."),
    click.option("--tag", "tags", multiple=True, help="Only runs with this tag. Give it again to ask for several."),
    click.option("--since", metavar="TIME", help="Only runs since 2h, 3d, yesterday or 2026-12-24."),
    click.option("--search", metavar="TEXT", help="Only runs with this text in an input, output or error."),
)


def filter_options(command: F) -> F:
    """Add the options, which the command takes as `**options` and hands to `read_filters`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read_filters(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were given, as arguments of `Store.runs`."""
    filters = {name: value for name, value in options.items() if value not in (None, False, ())}
    if "since" in filters:
        filters["since"] = parse_time(filters["since"])
    return filters
