import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from blackbox.config import load_catalog
from blackbox.evidence import check_decisions, list_decisions
from blackbox.guardian import (
    Channel,
    Guardian,
    Watcher,
    acknowledge,
    answer_decision,
    describe_channel,
    incident_report,
    list_channels,
    list_incidents,
    list_live_runs,
    lower_level,
    require_apprise,
    resolve_guardian,
    scan_run,
    send_alert,
    stop_run,
)
from blackbox.store import Store, current_author
from blackbox.trace import Change, StoreError, Summary, UsageError, brief, count, say
from blackbox_cli import inputs, output, supervision
from blackbox_cli.commands.resume import resume_and_print
from blackbox_cli.render.guardian import action_label, format_steps, print_decision, print_incident, print_running_runs
from blackbox_cli.tables import print_table

_NO_CHANNEL = "No channel is set. Put Apprise URLs in $BLACKBOX_ALERTS, or under [guardian] as `alerts`."
_MAX_LISTED = 50
# How many of the latest incidents stay on a terminal, above the table.
_MAX_ON_SCREEN = 8
# How long --once waits for the watcher to finish what it has begun.
_ONCE_TIMEOUT_SECONDS = 30
_STORE_RETRY_SECONDS = 5


@click.group("guardian")
def command() -> None:
    """Watch supervised runs, read their incidents, and approve or deny held calls.

    The settings are under [guardian] in blackbox.toml.

    \b
    Example:
      blackbox guardian watch --resume
    """


def _load_guardian(**given: Any) -> Guardian:
    return resolve_guardian(Guardian(**given)) or Guardian()


def _load_channels() -> list[Channel]:
    channels = list_channels(_load_guardian())
    if channels:
        require_apprise()
    return channels


@command.command("watch")
@click.option("--resume", is_flag=True, help="Restart a run that stalled or crashed.")
@click.option("--once", is_flag=True, help="Deal with what is due now, show the table, and exit.")
@click.option("--kafka", metavar="HOST:PORT", help="The brokers through which to cancel runs on other hosts.")
@output.json_option
def watch_command(kafka: str | None, resume: bool, once: bool, as_json: bool) -> None:
    """Show running runs, cancel those that have stalled, and send waiting alerts, until Ctrl-C. --json implies --once.

    \b
    Example:
      blackbox guardian watch --resume
    """
    store = Store()
    run_watcher = Watcher(
        store, _load_channels(), resume=resume, guardian=_load_guardian(), publish=supervision.order_publisher(kafka)
    )
    store.runs(limit=1)  # a store that cannot be read at the start is an error, and not something to wait out
    with contextlib.suppress(KeyboardInterrupt):
        if once or as_json:
            _watch_once(run_watcher, store, as_json)
        elif sys.stdout.isatty():
            _watch_on_terminal(run_watcher, store)
        else:
            _watch_as_log(run_watcher, store)


def _poll(run_watcher: Watcher, store: Store) -> Iterator[tuple[list[dict[str, Any]], list[dict[str, Any]]]]:
    """Let the watcher act again and again, and yield its new incidents and the running runs each time."""
    while True:
        try:
            new_incidents = run_watcher.tick()
            runs = list_live_runs(store)
        except StoreError as error:
            say(f"warning: {error}")
            time.sleep(_STORE_RETRY_SECONDS)
            continue
        yield new_incidents, runs
        time.sleep(0.25 if run_watcher.busy else 0.5)


def _watch_once(run_watcher: Watcher, store: Store, as_json: bool) -> None:
    deadline = time.monotonic() + _ONCE_TIMEOUT_SECONDS
    for new_incidents, runs in _poll(run_watcher, store):
        if not as_json:
            _print_incident_lines(new_incidents)
        if run_watcher.busy and time.monotonic() <= deadline:
            continue
        if as_json:
            output.print_json(runs)
        else:
            print_running_runs(runs)
        return


def _watch_on_terminal(run_watcher: Watcher, store: Store) -> None:
    latest: list[dict[str, Any]] = []
    for new_incidents, runs in _poll(run_watcher, store):
        latest = [*latest, *new_incidents][-_MAX_ON_SCREEN:]
        click.clear()
        _print_incident_lines(latest)
        print_running_runs(runs)


def _watch_as_log(run_watcher: Watcher, store: Store) -> None:
    """Print each incident once, and the table whenever a run's state changes."""
    printed_states = None
    for new_incidents, runs in _poll(run_watcher, store):
        _print_incident_lines(new_incidents)
        states = [(run["id"], run["state"]) for run in runs]
        if states != printed_states:
            print_running_runs(runs)
            printed_states = states


def _print_incident_lines(listed: list[dict[str, Any]]) -> None:
    for incident in listed:
        output.print_line(
            (incident["run"], "cyan"),
            " ",
            (incident["rule"], "bold"),
            f": {incident['text']}: ",
            action_label(incident["action"]),
        )


@command.command("stop")
@click.argument("run")
@output.json_option
def stop_command(run: str, as_json: bool) -> None:
    """Stop a supervised run. It can be resumed. Exit 1 if it has not ended after a few seconds.

    \b
    Example:
      blackbox guardian stop 7c1e
    """
    stopped = stop_run(Store(), run, current_author("command line"), supervision.order_publisher())
    if as_json:
        output.print_json(stopped.to_json())
    else:
        output.print_line((stopped.id, "cyan"), "  ", output.outcome_label(stopped))
    if stopped.status == "running":
        sys.exit(1)


@command.command("incidents")
@click.argument("run", required=False)
@click.option("--all", "everything", is_flag=True, help="Also those that have been acknowledged.")
@output.json_option
def incidents_command(run: str | None, everything: bool, as_json: bool) -> None:
    """List incidents, newest first, and what waits for a person.

    \b
    Example:
      blackbox guardian incidents --all
    """
    store = Store()
    listed = list_incidents(store, run=run, everything=everything)
    if as_json:
        output.print_json(listed)
        return
    if listed:
        headers = ["incident", "when", "run", "name", "rule", "action", "what"]
        shown = listed if everything else listed[:_MAX_LISTED]
        print_table(headers, [_incident_row(incident) for incident in shown])
        if len(shown) < len(listed):
            output.print_line((f"and {len(listed) - len(shown)} more, which --all lists", "dim"))
    elif everything:
        output.print_line("No incidents.")
    else:
        output.print_line("No incident is open.")
    if run:
        run = store.summary(run).id
    for decision in check_decisions(store, list_decisions(store, waiting=True, run=run)):
        output.print_line()
        print_decision(decision)


def _incident_row(incident: dict[str, Any]) -> list[output.Part]:
    return [
        (incident["id"], "dim"),
        (output.format_age(incident["time"]), "dim"),
        (incident["run"], "cyan"),
        brief(incident["name"], 20),
        incident["rule"],
        action_label(incident["action"]),
        brief(incident["text"], 200),
    ]


@command.command("report")
@click.argument("run")
@output.json_option
def report_command(run: str, as_json: bool) -> None:
    """Show what happened in a run: each incident's evidence, proposal, veto and outcome, from the store alone.

    \b
    Example:
      blackbox guardian report last
    """
    store = Store()
    report = incident_report(store, run)
    if as_json:
        output.print_json(report)
        return
    outcome = output.outcome_label(store.summary(report["id"]))
    output.print_line(("Run ", "bold"), (report["id"], "cyan"), f"  {brief(report['name'], 60)}  ", outcome)
    facts = [
        count(len(report["incidents"]), "incident"),
        f"level {report['level']}",
        count(report["resumes"], "restart"),
    ]
    if report["guardian"] is None:
        facts.append("it had no guardian")
    output.print_line((" · ".join(facts), "dim"))
    for incident in report["incidents"]:
        output.print_line()
        print_incident(incident, in_full=True)
    for lowering in report["lowered"]:
        output.print_line(f"{lowering['who']} lowered it to level {lowering['level']}: {lowering['why']}")
    for decision in check_decisions(store, report["decisions"]):
        if not decision["answer"]:
            output.print_line()
            print_decision(decision)
            output.print_hint("Answer", f"blackbox guardian approve|deny {decision['id']} --resume")


@command.command("ack")
@click.argument("name", metavar="INCIDENT|RUN")
@output.json_option
def ack_command(name: str, as_json: bool) -> None:
    """Acknowledge an incident, or all of a run's, so that it leaves the list.

    \b
    Example:
      blackbox guardian ack i3f2a
    """
    acknowledged = acknowledge(Store(), name, current_author("command line"))
    if as_json:
        output.print_json(acknowledged)
    else:
        output.print_line(f"Acknowledged {count(len(acknowledged), 'incident')}.")


def _answer_decision(
    name: str, choice: str, outcome: Change | None, why: str | None, resume: bool, as_json: bool
) -> None:
    decision = answer_decision(Store(), name, choice, current_author("command line"), outcome, why)
    run = decision.get("run")
    if run and resume:
        resume_and_print(run, as_json)
    elif as_json:
        output.print_json(decision)
    else:
        print_decision(decision)
        if run:
            output.print_hint("Carry on", f"blackbox resume {run}")


_why_option = click.option("--why", metavar="TEXT", help="A reason, for the record.")
_resume_option = click.option("--resume", is_flag=True, help="Then resume the run in this process.")


@command.command("approve")
@click.argument("name", metavar="DECISION|RUN")
@_why_option
@_resume_option
@output.json_option
def approve_command(name: str, why: str | None, resume: bool, as_json: bool) -> None:
    """Allow what the guardian asked about: the call is made, or the rollback is, when the run resumes.

    \b
    Example:
      blackbox guardian approve last --resume
    """
    _answer_decision(name, "approve", None, why, resume, as_json)


@command.command("deny")
@click.argument("name", metavar="DECISION|RUN")
@click.option(
    "--result", metavar="JSON", help="The call did happen, and gave this. Without it, the agent gets an error."
)
@_why_option
@_resume_option
@output.json_option
def deny_command(name: str, result: str | None, why: str | None, resume: bool, as_json: bool) -> None:
    """Refuse what the guardian asked about: the call, or the rollback, is not made.

    \b
    Example:
      blackbox guardian deny last --result '{"charge": "ch_19"}' --resume
    """
    outcome = None
    if result is not None:
        outcome = Change("output", {"result": inputs.json_value(result, "--result")})
    _answer_decision(name, "deny", outcome, why, resume, as_json)


@command.command("lower")
@click.argument("run")
@click.argument("level", type=int)
@click.option("--why", metavar="TEXT", required=True, help="The reason, for the record.")
@output.json_option
def lower_command(run: str, level: int, why: str, as_json: bool) -> None:
    """Lower a run's containment level, from 0 (clear) to 5. A level never falls by itself.

    \b
    Example:
      blackbox guardian lower 7c1e 0 --why "The address is our auditor's."
    """
    trace = lower_level(Store(), run, level, current_author("command line"), why)
    if as_json:
        output.print_json(Summary.to_json(trace))
    else:
        output.print_line(f"Run {trace.id} is at level {trace.level}.")


@command.command("channels")
@output.json_option
def channels_command(as_json: bool) -> None:
    """List where alerts go, and how many are waiting. No URL is shown, since it holds credentials.

    \b
    Example:
      BLACKBOX_ALERTS=slack://TOKEN blackbox guardian channels
    """
    channels = [describe_channel(Store(), channel) for channel in _load_channels()]
    if as_json:
        output.print_json(channels)
    elif channels:
        headers = ["channel", "service", "gets", "set in", "sent", "waiting", "problem"]
        print_table(headers, [_channel_row(channel) for channel in channels])
    else:
        output.print_line(_NO_CHANNEL)


def _channel_row(channel: dict[str, Any]) -> list[output.Part]:
    return [
        channel["id"],
        channel["service"] or channel["scheme"],
        "pages" if channel["pages"] else "all alerts",
        channel["source"],
        str(channel["sent"]),
        str(channel["waiting"]),
        (channel["problem"] or "", "red"),
    ]


@command.command("test")
@output.json_option
def test_command(as_json: bool) -> None:
    """Send a test alert to every channel. Exit 1 if one fails.

    \b
    Example:
      blackbox guardian test
    """
    channels = _load_channels()
    if not channels:
        raise UsageError(_NO_CHANNEL)
    results = []
    for channel in channels:
        problem = send_alert(channel, "Blackbox: a test", "This channel gets the guardian's alerts.", False)
        result = describe_channel(Store(), channel) | {"delivered": not problem, "problem": problem}
        results.append(result)
        if not as_json:
            state = (problem, "red") if problem else ("delivered", "green")
            output.print_line(f"{result['id']}  {result['service'] or result['scheme']}  ", state)
    if as_json:
        output.print_json(results)
    if not all(result["delivered"] for result in results):
        sys.exit(1)


@command.command("scan")
@click.argument("runs", nargs=-1, metavar="RUN...")
@click.option("--all", "everything", is_flag=True, help="Every run in the store.")
@supervision.budget_flags
@output.json_option
def scan_command(runs: tuple[str, ...], everything: bool, as_json: bool, **flags: Any) -> None:
    """Run the rules over recorded or imported runs, to try a policy. Nothing is changed. Exit 1 if there is an alert.

    \b
    Example:
      blackbox guardian scan --all --max-steps 40
    """
    if bool(runs) == everything:
        raise UsageError("Name the runs to scan, or give --all.")
    store = Store()
    guardian = _load_guardian(**supervision.given_settings(flags))
    catalog = load_catalog()
    if everything:
        run_ids = [run.id for run in reversed(store.runs())]
    else:
        run_ids = list(dict.fromkeys(store.summary(run).id for run in runs))
    raised = [alert for run_id in run_ids for alert in scan_run(store.load(run_id), guardian, catalog)]
    if as_json:
        output.print_json(raised)
    else:
        if raised:
            print_table(["run", "rule", "level", "steps", "action", "what"], list(map(_alert_row, raised)))
        alerted = {alert["run"] for alert in raised}
        output.print_line(f"{count(len(raised), 'alert')} in {len(alerted):,} of {count(len(run_ids), 'run')}.")
    if raised:
        sys.exit(1)


def _alert_row(alert: dict[str, Any]) -> list[output.Part]:
    return [
        (alert["run"], "cyan"),
        alert["rule"],
        str(alert.get("level") or ""),
        format_steps(alert["steps"]),
        action_label(alert["action"]),
        brief(alert["text"], 200),
    ]
