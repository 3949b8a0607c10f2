"""The guardian's flags, and the way by which its orders reach other hosts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
_BUDGET_FLAGS = (
    click.option("--max-steps", type=int, metavar="N", help="The guardian stops a run at N steps."),
    click.option("--max-tokens", type=int, metavar="N", help="The guardian stops a run at N tokens."),
    click.option("--max-cost", type=float, metavar="N", help="The guardian stops a run at N dollars."),
    click.option("--max-seconds", type=float, metavar="N", help="The guardian stops a run at N seconds."),
)
_SETTINGS = ("max_steps", "max_tokens", "max_cost", "max_seconds", "verify", "stall_seconds", "enforce")


def budget_flags(function: F) -> F:
    for flag in reversed(_BUDGET_FLAGS):
        function = flag(function)
    return function


def given_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for `Guardian` that were given as flags."""
    return {name: flags[name] for name in _SETTINGS if flags.get(name) is not None}


def order_publisher(kafka: str | None = None) -> Any:
    """Return what sends the watcher's orders to other hosts, or None if Kafka is not set."""
    from blackbox.cluster import Broker, OrderPublisher

    if broker := Broker.configured(kafka):
        return OrderPublisher(broker)
    return None
