import contextlib
import sys

import click

from blackbox.cluster import Broker, Shipper
from blackbox.store import Store, job_lock, send_again
from blackbox.trace import count
from blackbox_cli import output


@click.command("ship")
@click.option(
    "--kafka", metavar="HOST:PORT", help="The brokers. By default $BLACKBOX_KAFKA, or [kafka] in blackbox.toml."
)
@click.option("--follow", is_flag=True, help="Keep sending, and obey the watcher's orders, until Ctrl-C.")
@click.option("--all", "everything", is_flag=True, help="Send everything again, as for a new topic.")
@click.option(
    "--timeout", type=click.FloatRange(min=0.1), default=30, show_default=True, help="Seconds to wait for the broker."
)
@output.json_option
def command(kafka: str | None, follow: bool, everything: bool, timeout: float, as_json: bool) -> None:
    """Send the runs that are waiting to Kafka, and exit once it has acknowledged them. Exit 1 if a run is damaged.

    With Kafka set, a recording starts this in the background by itself.

    \b
    Example:
      blackbox ship --kafka localhost:9092
    """
    store = Store()
    broker = Broker.required(kafka)
    if everything:
        send_again(store)
    shipper = Shipper(store, broker, timeout)
    if follow:
        store.require_writable(create=True)
        with job_lock(store.folder), contextlib.suppress(KeyboardInterrupt):
            shipper.follow(for_good=True)
    else:
        shipper.drain()
    sent = {name: shipper.sent[name] for name in ("runs", "events", "notes", "bytes")}
    if as_json:
        output.print_json(sent | {"topic": broker.events, "damaged": len(shipper.damaged)})
    elif sent["events"] or sent["notes"]:
        amounts = f"{count(sent['events'], 'event')} and {count(sent['notes'], 'note')}"
        output.print_line(f"Sent {amounts} to {broker.events}. Nothing is waiting.")
    else:
        output.print_line("Nothing was waiting.")
    if shipper.damaged:
        sys.exit(1)
