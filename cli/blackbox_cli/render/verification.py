"""A verification in a terminal, drawn from its JSON so that a stored one looks the same."""

from __future__ import annotations

import re
from typing import Any

from blackbox.fixing import count_passing, describe_passing, headline, passing_to_look_at
from blackbox.trace import count
from blackbox_cli.output import format_dollars, print_line
from blackbox_cli.render.proof import print_arms, print_caveats, print_check, print_row

_MAX_LISTED = 20
_MAX_DIFF_LINES = 40
_FILE_HEADING = re.compile(r"^--- (.*)\n\+\+\+ (.*)\n(?=@@ )", re.MULTILINE)
_DIFF_STYLES = {"+": "green", "-": "red"}


def print_verification(verification: dict[str, Any], *, with_diff: bool = True) -> None:
    is_bad = verification["regressions"] or verification["verdict"] == "refuted"
    style = "bold red" if is_bad else "bold yellow"
    print_line((headline(verification), "bold green" if verification["ok"] else style), ".")
    if verification["changed"]:
        print_row("changed", ", ".join(verification["changed"]))
    if with_diff:
        print_diff(verification["diff"], with_names=len(verification["changed"]) > 1)
    if len(verification["proofs"]) > 1:
        _print_each_run(verification["proofs"])
    else:
        _print_one_run(verification)
    if verification["changed"]:
        print_passing(verification)
    for flag in verification["flags"][:_MAX_LISTED]:
        print_line(("  Makes a check easier: ", "yellow"), f"{flag['file']}:{flag['line']}: {flag['message']}")
    calls = count(verification["live_model_calls"], "live model call")
    print_row("cost", f"{calls}, {format_dollars(verification['cost'])}")
    print_caveats(verification)


def print_diff(diff: str, *, with_names: bool = True) -> None:
    """Print the lines that a unified diff adds and removes, under the names of their files."""
    lines = []
    # A line of SQL that is removed starts with `--- ` too, so only the whole heading counts as one.
    parts = _FILE_HEADING.split(diff)
    for old_name, new_name, hunks in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if with_names:
            name = old_name if new_name == "/dev/null" else new_name
            lines.append((name.partition("/")[2].strip(), "dim"))
        lines += [(line[:200], _DIFF_STYLES[line[0]]) for line in hunks.splitlines() if line.startswith(("+", "-"))]
    for line in lines[:_MAX_DIFF_LINES]:
        print_line(" " * 12, line)
    if len(lines) > _MAX_DIFF_LINES:
        print_line(" " * 12, (f"and {count(len(lines) - _MAX_DIFF_LINES, 'more line')}, which --json has", "dim"))


def _print_one_run(proof: dict[str, Any]) -> None:
    for change in proof["changes"]:
        print_row("parts", f"at step {change['step']}: {change['where']}")
    print_row("verdict", f"{proof['verdict'].replace('_', ' ')}: {proof['reason']}")
    if proof["control"]["trials"]:
        print_arms(proof)
    elif trials := proof["repaired"]["trials"]:
        print_row("repaired", f"{proof['repaired']['passed']} of {trials} passed")
        print_check(proof)


def _print_each_run(proofs: list[dict[str, Any]]) -> None:
    for proof in proofs[:_MAX_LISTED]:
        text = f"{proof['verdict'].replace('_', ' ')}: {proof['reason']}"
        if trials := proof["repaired"]["trials"]:
            against = f", against {proof['control']['passed']}" if proof["control"]["trials"] else ""
            text += f" ({proof['repaired']['passed']} of {trials}{against})"
        print_line("  ", (proof["run"], "cyan"), "  ", text)
    if len(proofs) > _MAX_LISTED:
        print_line((f"  and {len(proofs) - _MAX_LISTED} more, which --json lists", "dim"))


def print_passing(verification: dict[str, Any]) -> None:
    print_row("passing", count_passing(verification))
    listed = passing_to_look_at(verification)
    for one in listed[:_MAX_LISTED]:
        label = ("Regressed ", "bold red") if one["status"] == "regressed" else ("Not checked ", "yellow")
        print_line(" " * 12, label, f"{describe_passing(one)}.")
    if len(listed) > _MAX_LISTED:
        print_line(" " * 12, (f"and {len(listed) - _MAX_LISTED} more, which --json lists", "dim"))
