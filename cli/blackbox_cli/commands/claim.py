import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from blackbox.evidence import board, claims
from blackbox.evidence.gate import Gate
from blackbox.store import Store, log
from blackbox.trace.compare import ABSENT
from blackbox.trace.text import brief, count
from blackbox_cli import inputs, output
from blackbox_cli.render import claims as claiming

F = TypeVar("F", bound=Callable[..., Any])


@click.group("claim")
def command() -> None:
    """State results with their evidence, and notice when the code or data under them has changed.

    \b
    Example:
      blackbox claim add "Accuracy is 0.91" --run last --cite results.json#accuracy
      blackbox claim check
    """


def _gate() -> Gate:
    return Gate(Store(), log.person("command line"))


def _evidence_flags(function: F) -> F:
    for flag in (
        click.option("--value", help="Refuse the claim unless the cited value is this."),
        click.option("--on", multiple=True, metavar="CLAIM", help="A claim that this one builds on."),
        click.option("--cite", metavar="FILE#FIELD", help="What the run wrote. Or step:N#FIELD, or output#FIELD."),
        click.option("--run", help="The run that shows it."),
    ):
        function = flag(function)
    return function


def _tell(found: claims.Claim, as_json: bool) -> None:
    (output.emit if as_json else claiming.claim)(found.to_json())


@command.command("add")
@click.argument("text")
@_evidence_flags
@output.json_option
def add(text: str, run: str | None, cite: str | None, on: tuple[str, ...], value: str | None, as_json: bool) -> None:
    """Add a claim, if that run really wrote that value. With neither --cite nor --on, it is an assumption.

    \b
    Example:
      blackbox claim add "Accuracy is 0.91" --run last --cite results.json#accuracy
    """
    _tell(_gate().claim(inputs.text_value(text), run, cite, on, ABSENT if value is None else value), as_json)


@command.command("amend")
@click.argument("name", metavar="CLAIM")
@_evidence_flags
@output.json_option
def amend(name: str, run: str | None, cite: str | None, on: tuple[str, ...], value: str | None, as_json: bool) -> None:
    """Give a claim or an assumption more evidence, or more to build on.

    \b
    Example:
      blackbox claim amend c3f2a --run last --cite counts.json#examples
    """
    _tell(_gate().amend(name, run, cite, on, ABSENT if value is None else value), as_json)


@command.command("retract")
@click.argument("name", metavar="CLAIM")
@click.option("--why", required=True, metavar="TEXT", help="The reason, for the log.")
@output.json_option
def retract(name: str, why: str, as_json: bool) -> None:
    """Withdraw a claim. What builds on it becomes stale.

    \b
    Example:
      blackbox claim retract p91c0 --why "The fault is fixed."
    """
    found = _gate().retract(name, why)
    output.emit(found.to_json()) if as_json else output.line(f"Withdrew {found.id}.")


@command.command("list")
@output.json_option
def list_claims(as_json: bool) -> None:
    """List the claims, each valid or stale.

    \b
    Example:
      blackbox claim list
    """
    _listing(as_json, everything=True)


@command.command("check")
@output.json_option
def check(as_json: bool) -> None:
    """Compare each claim's ground with today's files. Exit 1 if any is stale.

    \b
    Example:
      blackbox claim check
    """
    sys.exit(1 if _listing(as_json, everything=False) else 0)


def _listing(as_json: bool, *, everything: bool) -> int:
    found = [claim.to_json() for claim in claims.check(Store())]
    stale = [one for one in found if one["status"] == "stale"]
    if as_json:
        output.emit(found)
        return len(stale)
    for one in found if everything else stale:
        claiming.claim(one)
    output.line(f"{count(len(found), 'claim')}, {len(stale) or 'none'} stale.")
    if stale:
        output.hint("Run them again", "blackbox claim recheck")
    return len(stale)


@command.command("recheck")
@click.argument("names", nargs=-1, metavar="[CLAIM]...")
@output.json_option
def recheck(names: tuple[str, ...], as_json: bool) -> None:
    """Run the evidence again and compare the value, by default for each stale claim. Exit 1 if one differs.

    \b
    Example:
      blackbox claim recheck c3f2a
    """
    from blackbox.regression.recheck import recheck

    gate, made = _gate(), dict[str, Any]()
    stale = [
        claim
        for claim in claims.check(gate.store)
        if claim.evidence and any("claim" not in one for one in claim.changed)
    ]
    with gate.store.open() as connection:
        chosen = list(map(claims.Book(connection).find, names)) or stale
    with output.agent_output_aside():
        results = [recheck(gate, claim, made) for claim in chosen]
    statuses = {claim.id: claim.status for claim in claims.check(gate.store)}
    if as_json:
        output.emit([one | {"status": statuses.get(one["id"])} for one in results])
    for one in () if as_json else results:
        told = (
            ("the same value", "green")
            if one["same"]
            else (f"{brief(one['value'], 80)} instead of {brief(one['before'], 80)}", "bold red")
        )
        output.line(
            (one["id"], "cyan"),
            f"  run {one['run']} gave ",
            told,
            f", so it is {statuses.get(one['id'], 'withdrawn')}.",
        )
    if not (results or as_json):
        output.line("No claim needs a recheck.")
    sys.exit(0 if all(one["same"] for one in results) else 1)


@command.command("log")
@output.json_option
def show_log(as_json: bool) -> None:
    """Who claimed, reported, asked or answered what, and what was refused.

    \b
    Example:
      blackbox claim log
    """
    found = board.history(Store())
    if as_json:
        output.emit(found)
    else:
        rows: list[list[output.Part]] = [
            [(output.ago(one["time"]), "dim"), one["who"], one["kind"], brief(one["text"], 300)] for one in found
        ]
        output.table(["when", "who", "did", "what"], rows)
