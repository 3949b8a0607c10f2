"""Claims and edits in a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from blackbox.trace import brief, count
from blackbox_cli.output import print_line, print_note

if TYPE_CHECKING:
    from blackbox.regression import Review

_MAX_LISTED = 8


def print_claim(claim: dict[str, Any]) -> None:
    state, style = _state_label(claim)
    print_line((claim["id"], "cyan"), "  ", (f"{state:<7}", style), "  ", claim["text"])
    facts = []
    if claim["run"] and claim["kind"] == "claim":
        facts.append(f"{claim['cite']} = {brief(claim['value'], 60)} in run {claim['run']}")
    if claim["on"]:
        facts.append(f"builds on {', '.join(claim['on'])}")
    if facts:
        _print_detail(" · ".join(facts), "dim")
    if assumptions := claim["assumes"]:
        _print_detail(f"rests on {count(len(assumptions), 'assumption')}: {', '.join(assumptions)}", "yellow")
    for change in claim["changed"][:_MAX_LISTED]:
        _print_detail(change["text"], "red")
    if len(claim["changed"]) > _MAX_LISTED:
        _print_detail(f"and {len(claim['changed']) - _MAX_LISTED} more", "red")


def _state_label(claim: dict[str, Any]) -> tuple[str, str]:
    if claim["assumption"]:
        return "assumed", "yellow"
    if claim["status"] == "valid":
        return "valid", "green"
    return claim["status"], "bold red"


def _print_detail(text: str, style: str) -> None:
    print_line(" " * 20, (text, style))


def edit_lines(edit: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the lines, each with its style, that name an edited file and what the edit reaches."""
    lines = [(f"{edit['file']} ({edit['change']})", "")]
    return lines + _listed({key: edit[key] for key in ("functions", "runs", "claims")})


def _listed(groups: dict[str, Sequence[str]]) -> list[tuple[str, str]]:
    lines = []
    for key, names in groups.items():
        if names:
            listed = ", ".join(names[:_MAX_LISTED])
            if len(names) > _MAX_LISTED:
                listed += f" and {len(names) - _MAX_LISTED} more"
            lines.append((f"  {key:<10} {listed}", "dim"))
    return lines


def print_review(review: Review) -> None:
    for flag in review.flags:
        print_line((f"{flag.file}:{flag.line}", "cyan"), "  ", (flag.kind.replace("_", " "), "bold red"))
        print_line("  ", flag.message)
        for line in _listed({"claims": flag.claims, "pins": flag.pins}):
            print_line(line)
    for path, why in review.unreviewed.items():
        print_note(f"{path} was not reviewed in full: {why}.")
    if not review.files:
        print_line(f"Nothing to review: {review.against} shows no change.")
        return
    found = count(len(review.flags), "edit") if review.flags else "No edit"
    print_line(f"{found} in {count(len(review.files), 'changed file')} may make a check easier.")
