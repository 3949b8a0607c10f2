import contextlib

import click

from blackbox.cluster import Broker, Ledger
from blackbox.guardian import Guardian, list_channels, resolve_guardian
from blackbox.store import Store
from blackbox.trace import count, say
from blackbox_cli import output


@click.command("ledger")
@click.option(
    "--kafka", metavar="HOST:PORT", help="The brokers. By default $BLACKBOX_KAFKA, or [kafka] in blackbox.toml."
)
@click.option("--until-idle", is_flag=True, help="Exit once caught up, instead of waiting for more.")
@click.option("--from-start", is_flag=True, help="Read the whole topic again. A new store does so by itself.")
@click.option("--group", metavar="NAME", help="Share the partitions with the other ledgers of this group.")
@click.option(
    "--timeout", type=click.FloatRange(min=0.1), default=30, show_default=True, help="Seconds to wait for the broker."
)
@output.json_option
def command(
    kafka: str | None, until_idle: bool, from_start: bool, group: str | None, timeout: float, as_json: bool
) -> None:
    """Collect every host's runs from Kafka into this store, so that all commands work on them. Ctrl-C stops it.

    \b
    Example:
      blackbox ledger --kafka localhost:9092 --until-idle
    """
    store = Store()
    broker = Broker.required(kafka)
    channels = list_channels(resolve_guardian(True) or Guardian())
    ledger = Ledger(store, broker, channels, group=group, from_start=from_start)
    if not until_idle:
        say(f"taking in {broker.events} at {broker.servers}. Ctrl-C stops it.")
    with contextlib.suppress(KeyboardInterrupt):
        ledger.run(until_idle=until_idle, patience=timeout)
    counts = {name: int(ledger.counts[name]) for name in ("runs", "steps", "events", "notes", "duplicates", "dead")}
    if as_json:
        output.print_json(counts)
        return
    taken = f"{count(counts['runs'], 'new run')}, {count(counts['steps'], 'step')} and {count(counts['notes'], 'note')}"
    message = f"Took in {taken}, and passed over {count(counts['duplicates'], 'duplicate')}."
    if counts["dead"]:
        message += f" {count(counts['dead'], 'message')} could not be taken, and went to {broker.dead}."
    output.print_line(message)
