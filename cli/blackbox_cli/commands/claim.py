import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from blackbox.causes import TrialLimits
from blackbox.evidence import Claim, ClaimBook, Gate, check_claims, read_history
from blackbox.store import Store, current_author
from blackbox.trace import ABSENT, UsageError, brief, count
from blackbox_cli import inputs, output
from blackbox_cli.render.claims import print_claim
from blackbox_cli.tables import print_table

F = TypeVar("F", bound=Callable[..., Any])


@click.group("claim")
def command() -> None:
    """State results with their evidence, and notice when the code or data under them has changed.

    \b
    Example:
      blackbox claim add "Accuracy is 0.91" --run last --cite results.json#accuracy
      blackbox claim check
    """


def _open_gate() -> Gate:
    return Gate(Store(), current_author("command line"))


def _evidence_flags(function: F) -> F:
    for flag in (
        click.option("--value", help="Refuse the claim unless the cited value is this."),
        click.option("--on", multiple=True, metavar="CLAIM", help="A claim that this one builds on."),
        click.option("--cite", metavar="FILE#FIELD", help="What the run wrote. Or step:N#FIELD, or output#FIELD."),
        click.option("--run", help="The run that shows it."),
    ):
        function = flag(function)
    return function


def _output_claim(claim: Claim, as_json: bool) -> None:
    if as_json:
        output.print_json(claim.to_json())
    else:
        print_claim(claim.to_json())


@command.command("add")
@click.argument("text")
@_evidence_flags
@output.json_option
def add_command(
    text: str, run: str | None, cite: str | None, on: tuple[str, ...], value: str | None, as_json: bool
) -> None:
    """Add a claim, if that run really wrote that value. With neither --cite nor --on, it is an assumption.

    \b
    Example:
      blackbox claim add "Accuracy is 0.91" --run last --cite results.json#accuracy
    """
    expected = ABSENT if value is None else value
    _output_claim(_open_gate().claim(inputs.text_value(text), run, cite, on, expected), as_json)


@command.command("amend")
@click.argument("name", metavar="CLAIM")
@_evidence_flags
@output.json_option
def amend_command(
    name: str, run: str | None, cite: str | None, on: tuple[str, ...], value: str | None, as_json: bool
) -> None:
    """Give a claim or an assumption more evidence, or more to build on.

    \b
    Example:
      blackbox claim amend c3f2a --run last --cite counts.json#examples
    """
    expected = ABSENT if value is None else value
    _output_claim(_open_gate().amend(name, run, cite, on, expected), as_json)


@command.command("retract")
@click.argument("name", metavar="CLAIM")
@click.option("--why", required=True, metavar="TEXT", help="The reason, for the log.")
@output.json_option
def retract_command(name: str, why: str, as_json: bool) -> None:
    """Withdraw a claim. What builds on it becomes stale.

    \b
    Example:
      blackbox claim retract p91c0 --why "The fault is fixed."
    """
    claim = _open_gate().retract(name, why)
    if as_json:
        output.print_json(claim.to_json())
    else:
        output.print_line(f"Withdrew {claim.id}.")


@command.command("list")
@output.json_option
def list_command(as_json: bool) -> None:
    """List the claims, each valid or stale.

    \b
    Example:
      blackbox claim list
    """
    _check_and_print(as_json, only_stale=False)


@command.command("check")
@output.json_option
def check_command(as_json: bool) -> None:
    """Check whether the code or data behind each claim has changed. Exit 1 if any claim is stale.

    \b
    Example:
      blackbox claim check
    """
    if _check_and_print(as_json, only_stale=True):
        sys.exit(1)


def _check_and_print(as_json: bool, *, only_stale: bool) -> int:
    """Check every claim, print them, and return how many are stale."""
    checked = [claim.to_json() for claim in check_claims(Store())]
    stale = [claim for claim in checked if claim["status"] == "stale"]
    if as_json:
        output.print_json(checked)
        return len(stale)
    shown = stale if only_stale else checked
    for claim in shown:
        print_claim(claim)
    output.print_line(f"{count(len(checked), 'claim')}, {len(stale) or 'none'} stale.")
    if stale:
        output.print_hint("Run them again", "blackbox claim recheck")
    return len(stale)


@command.command("recheck")
@click.argument("names", nargs=-1, metavar="[CLAIM]...")
@output.json_option
def recheck_command(names: tuple[str, ...], as_json: bool) -> None:
    """Run the evidence again and compare the value, by default for each stale claim. Exit 1 if one differs.

    \b
    Example:
      blackbox claim recheck c3f2a
    """
    from blackbox.regression import recheck_claim

    gate = _open_gate()
    # This comes first even if claims are named, because it also logs those that have gone stale.
    chosen = [claim for claim in check_claims(gate.store) if _needs_recheck(claim)]
    if names:
        with gate.store.open() as connection:
            book = ClaimBook(connection)
            chosen = [book.find(name) for name in names]
    reruns: dict[str, Any] = {}  # shared, so that a run behind several claims is made once
    results, refusals = [], []
    with output.agent_output_to_stderr():
        for claim in chosen:
            try:
                results.append(recheck_claim(gate, claim, reruns, TrialLimits()))
            except UsageError as refusal:  # such as a held write, which is no reason to skip the other claims
                refusals.append(f"Claim {claim.id} was not rechecked. {refusal}")
    if refusals and not results:
        raise UsageError("\n".join(refusals))
    statuses = {claim.id: claim.status for claim in check_claims(gate.store)}
    if as_json:
        output.print_json([result | {"status": statuses.get(result["id"])} for result in results])
    elif results:
        for result in results:
            _print_recheck(result, statuses.get(result["id"], "withdrawn"))
    else:
        output.print_line("No claim needs a recheck.")
    if refusals:
        raise UsageError("\n".join(refusals))
    if not all(result["same"] for result in results):
        sys.exit(1)


def _needs_recheck(claim: Claim) -> bool:
    """Say whether a claim's own evidence is stale, and not only a claim that it builds on."""
    return bool(claim.evidence) and any("claim" not in change for change in claim.changed)


def _print_recheck(result: dict[str, Any], status: str) -> None:
    value = ("the same value", "green")
    if not result["same"]:
        value = (f"{brief(result['value'], 80)} instead of {brief(result['before'], 80)}", "bold red")
    output.print_line((result["id"], "cyan"), f"  run {result['run']} gave ", value, f", so it is {status}.")


@command.command("log")
@output.json_option
def log_command(as_json: bool) -> None:
    """List who claimed, reported, asked or answered what, and what was refused.

    \b
    Example:
      blackbox claim log
    """
    entries = read_history(Store())
    if as_json:
        output.print_json(entries)
        return
    rows = [
        [(output.format_age(entry["time"]), "dim"), entry["who"], entry["kind"], brief(entry["text"], 300)]
        for entry in entries
    ]
    print_table(["when", "who", "did", "what"], rows)
