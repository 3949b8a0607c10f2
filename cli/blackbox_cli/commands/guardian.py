import contextlib
import sys
import time
from typing import Any

import click

from blackbox.config.models import load_catalog
from blackbox.evidence import decisions
from blackbox.guardian import alerts, approvals, incidents, scan, watcher
from blackbox.guardian.settings import Guardian, resolve
from blackbox.store import Store, log
from blackbox.trace.change import Change
from blackbox.trace.errors import StoreError, UsageError, say
from blackbox.trace.run import Summary
from blackbox.trace.text import brief, count
from blackbox_cli import inputs, output, supervision
from blackbox_cli.commands.resume import carry_on

_COLUMNS = ["run", "name", "state", "level", "heartbeat", "steps", "tokens", "cost", "seconds", "doing"]


@click.group("guardian")
def command() -> None:
    """Watch supervised runs, read their incidents, and answer for them. Settings are under [guardian] in blackbox.toml.

    \b
    Example:
      blackbox guardian watch --resume
    """


def _settings(**given: Any) -> Guardian:
    return resolve(Guardian(**given)) or Guardian()


def _channels() -> list[alerts.Channel]:
    found = alerts.channels(_settings())
    if found:
        alerts.require_apprise()
    return found


@command.command("watch")
@click.option("--resume", is_flag=True, help="Restart a run that stalled or crashed.")
@click.option("--once", is_flag=True, help="Deal with what is due now, show the table, and exit.")
@click.option("--kafka", metavar="HOST:PORT", help="In a ledger's store: where to send orders for runs on other hosts.")
@output.json_option
def watch(kafka: str | None, resume: bool, once: bool, as_json: bool) -> None:
    """Show running runs, cancel those that have stalled, and send waiting alerts, until Ctrl-C. --json implies --once.

    \b
    Example:
      blackbox guardian watch --resume
    """
    store, once = Store(), once or as_json
    watching, shown = (
        watcher.Watcher(store, _channels(), resume=resume, guardian=_settings(), publish=supervision.publisher(kafka)),
        None,
    )
    news: list[dict[str, Any]] = []
    store.runs(limit=1)
    terminal, began = sys.stdout.isatty() and not once, time.monotonic()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                made, runs = watching.tick(), watcher.live(store)
            except StoreError as error:
                say(f"warning: {error}")
                time.sleep(5)
                continue
            news = [*news, *made][-8:]
            over = once and (not watching.busy or time.monotonic() > began + 30)
            states = [(run["id"], run["state"]) for run in runs]
            if as_json and over:
                output.emit(runs)
            elif not as_json:
                if terminal:
                    click.clear()
                for one in news if terminal else made:
                    output.line(
                        (one["run"], "cyan"),
                        " ",
                        (one["rule"], "bold"),
                        f": {one['text']}: ",
                        supervision.action(one["action"]),
                    )
                if terminal or over or (not once and shown != (shown := states)):
                    _table(runs)
                sys.stdout.flush()
            if over:
                return
            time.sleep(0.25 if watching.busy else 0.5)


def _table(runs: list[dict[str, Any]]) -> None:
    if runs:
        output.table(_COLUMNS, [supervision.live_row(run) for run in runs])
    else:
        output.line("No run is running.")


@command.command("stop")
@click.argument("run")
@output.json_option
def stop(run: str, as_json: bool) -> None:
    """Stop a supervised run. It can be resumed. Exit 1 if it has not ended after a few seconds.

    \b
    Example:
      blackbox guardian stop 7c1e
    """
    stopped = watcher.stop(Store(), run, log.person("command line"), supervision.publisher())
    output.emit(stopped.to_json()) if as_json else output.line((stopped.id, "cyan"), "  ", output.outcome(stopped))
    sys.exit(stopped.status == "running")


@command.command("incidents")
@click.argument("run", required=False)
@click.option("--all", "everything", is_flag=True, help="Also those that have been acknowledged.")
@output.json_option
def list_incidents(run: str | None, everything: bool, as_json: bool) -> None:
    """List incidents, newest first, and what waits for a person.

    \b
    Example:
      blackbox guardian incidents --all
    """
    store = Store()
    found = incidents.listed(store, run=run, everything=everything, limit=None if as_json or everything else 50)
    if as_json:
        return output.emit(found)
    rows: list[list[output.Part]] = [
        [
            (one["id"], "dim"),
            (output.ago(one["time"]), "dim"),
            (one["run"], "cyan"),
            brief(one["name"], 20),
            one["rule"],
            supervision.action(one["action"]),
            brief(one["text"], 200),
        ]
        for one in found
    ]
    if rows:
        output.table(["incident", "when", "run", "name", "rule", "action", "what"], rows)
    else:
        output.line("No incidents." if everything else "No incident is open.")
    for one in decisions.listed(store, waiting=True, run=run and store.summary(run).id):
        output.line()
        supervision.decision(one)
    return None


@command.command("report")
@click.argument("run")
@output.json_option
def report(run: str, as_json: bool) -> None:
    """What happened in a run: each incident's evidence, proposal, veto and outcome, from the store alone.

    \b
    Example:
      blackbox guardian report last
    """
    store = Store()
    told = incidents.report(store, run)
    if as_json:
        return output.emit(told)
    facts = [count(len(told["incidents"]), "incident"), f"level {told['level']}", count(told["resumes"], "restart")]
    output.line(
        ("Run ", "bold"),
        (told["id"], "cyan"),
        f"  {brief(told['name'], 60)}  ",
        output.outcome(store.summary(told["id"])),
    )
    output.line((" · ".join(facts + ["it had no guardian"] * (told["guardian"] is None)), "dim"))
    for one in told["incidents"]:
        output.line()
        supervision.incident(one, whole=True)
    for note in told["lowered"]:
        output.line(f"{note['who']} lowered it to level {note['level']}: {note['why']}")
    for one in (one for one in told["decisions"] if not one["answer"]):
        output.line()
        supervision.decision(one)
        output.hint("Answer", f"blackbox guardian approve|deny {one['id']} --resume")
    return None


@command.command("ack")
@click.argument("name", metavar="INCIDENT|RUN")
@output.json_option
def ack(name: str, as_json: bool) -> None:
    """Acknowledge an incident, or all of a run's, so that it leaves the list.

    \b
    Example:
      blackbox guardian ack i3f2a
    """
    found = incidents.acknowledge(Store(), name, log.person("command line"))
    output.emit(found) if as_json else output.line(f"Acknowledged {count(len(found), 'incident')}.")


def _answer(name: str, choice: str, outcome: Change | None, why: str | None, resume: bool, as_json: bool) -> None:
    decision = approvals.answer(Store(), name, choice, log.person("command line"), outcome, why)
    if resume and decision.get("run"):
        carry_on(decision["run"], as_json)
    if as_json:
        return output.emit(decision)
    supervision.decision(decision)
    return output.hint("Carry on", f"blackbox resume {decision['run']}") if decision.get("run") else None


_why = click.option("--why", metavar="TEXT", help="A reason, for the record.")
_resume = click.option("--resume", is_flag=True, help="Then carry the run on, here.")


@command.command("approve")
@click.argument("name", metavar="DECISION|RUN")
@_why
@_resume
@output.json_option
def approve(name: str, why: str | None, resume: bool, as_json: bool) -> None:
    """Allow what the guardian asked about: the call is made, or the rollback is, when the run resumes.

    \b
    Example:
      blackbox guardian approve last --resume
    """
    _answer(name, "approve", None, why, resume, as_json)


@command.command("deny")
@click.argument("name", metavar="DECISION|RUN")
@click.option(
    "--result", metavar="JSON", help="The call did happen, and gave this. Without it, the agent gets an error."
)
@_why
@_resume
@output.json_option
def deny(name: str, result: str | None, why: str | None, resume: bool, as_json: bool) -> None:
    """Refuse what the guardian asked about: the call, or the rollback, is not made.

    \b
    Example:
      blackbox guardian deny last --result '{"charge": "ch_19"}' --resume
    """
    outcome = None if result is None else Change("output", {"result": inputs.json_value(result, "--result")})
    _answer(name, "deny", outcome, why, resume, as_json)


@command.command("lower")
@click.argument("run")
@click.argument("level", type=int)
@click.option("--why", metavar="TEXT", required=True, help="The reason, for the record.")
@output.json_option
def lower(run: str, level: int, why: str, as_json: bool) -> None:
    """Lower a run's level. Nothing else ever does.

    \b
    Example:
      blackbox guardian lower 7c1e 0 --why "The address is our auditor's."
    """
    trace = approvals.lower(Store(), run, level, log.person("command line"), why)
    output.emit(Summary.to_json(trace)) if as_json else output.line(f"Run {trace.id} is at level {trace.level}.")


@command.command("channels")
@output.json_option
def channels(as_json: bool) -> None:
    """List where alerts go, and how the outbox stands. No URL is shown, since it holds credentials.

    \b
    Example:
      BLACKBOX_ALERTS=slack://TOKEN blackbox guardian channels
    """
    found = [alerts.described(Store(), channel) for channel in _channels()]
    if as_json:
        output.emit(found)
    elif found:
        rows: list[list[output.Part]] = [
            [
                one["id"],
                one["service"] or one["scheme"],
                "pages" if one["pages"] else "all alerts",
                one["source"],
                str(one["sent"]),
                str(one["waiting"]),
                (one["problem"] or "", "red"),
            ]
            for one in found
        ]
        output.table(["channel", "service", "gets", "set in", "sent", "waiting", "problem"], rows)
    else:
        output.line("No channel is set. Put Apprise URLs in $BLACKBOX_ALERTS, or under [guardian] as `alerts`.")


@command.command("test")
@output.json_option
def test(as_json: bool) -> None:
    """Send a test alert to every channel. Exit 1 if one fails.

    \b
    Example:
      blackbox guardian test
    """
    if not (found := _channels()):
        raise UsageError("No channel is set. Put Apprise URLs in $BLACKBOX_ALERTS, or under [guardian] as `alerts`.")
    results = []
    for channel in found:
        problem = alerts.send(channel, "Blackbox: a test", "This channel gets the guardian's alerts.", False)
        results.append(told := alerts.described(Store(), channel) | {"delivered": not problem, "problem": problem})
        if not as_json:
            output.line(
                f"{told['id']}  {told['service'] or told['scheme']}  ",
                (problem or "delivered", "red" if problem else "green"),
            )
    if as_json:
        output.emit(results)
    sys.exit(not all(one["delivered"] for one in results))


@command.command("scan")
@click.argument("runs", nargs=-1, metavar="RUN...")
@click.option("--all", "everything", is_flag=True, help="Every run in the store.")
@supervision.limit_flags
@output.json_option
def scan_runs(runs: tuple[str, ...], everything: bool, as_json: bool, **flags: Any) -> None:
    """Run the rules over recorded or imported runs, to try a policy. Nothing is changed. Exit 1 if there is an alert.

    \b
    Example:
      blackbox guardian scan --all --max-steps 40
    """
    if bool(runs) == everything:
        raise UsageError("Name the runs to scan, or give --all.")
    store, guardian, catalog = Store(), _settings(**supervision.given(flags)), load_catalog()
    names = (
        [run.id for run in reversed(store.runs())]
        if everything
        else list(dict.fromkeys(store.summary(run).id for run in runs))
    )
    found = [alert for name in names for alert in scan.scan(store.load(name), guardian, catalog)]
    if as_json:
        output.emit(found)
    else:
        rows: list[list[output.Part]] = [
            [
                (one["run"], "cyan"),
                one["rule"],
                str(one.get("level") or ""),
                supervision.steps(one["steps"]),
                supervision.action(one["action"]),
                brief(one["text"], 200),
            ]
            for one in found
        ]
        if rows:
            output.table(["run", "rule", "level", "steps", "action", "what"], rows)
        output.line(
            f"{count(len(found), 'alert')} in {len({one['run'] for one in found}):,} of {count(len(names), 'run')}."
        )
    sys.exit(1 if found else 0)
