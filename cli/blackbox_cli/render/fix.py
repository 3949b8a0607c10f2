"""The result of `fix` in a terminal."""

from __future__ import annotations

from typing import Any

from blackbox.causes import quotes_of
from blackbox.fixing import patch_status
from blackbox.trace import Trace, count
from blackbox_cli.hints import with_flags
from blackbox_cli.output import format_dollars, print_line, print_note
from blackbox_cli.render.proof import print_arms, print_cause, print_caveats, print_diagnosis, print_row
from blackbox_cli.render.verification import print_passing

_MAX_TRIED = 4
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def print_fix(fix: dict[str, Any]) -> None:
    if fix["cause"] is None:
        print_diagnosis(fix["diagnosis"])
        print_line(("No patch is proven", "bold yellow"), ", since no cause is.")
        return
    # A patch that proved the cause is printed once, below.
    print_cause(fix["cause"] | {"repair": None, "diff": []}, 1)
    print_line()
    if fix["patch"]:
        print_line(("Proven patch", "bold green"), f": {fix['how']}")
        _print_diff(fix["patch"])
        print_arms(fix["verification"])
        print_passing(fix["verification"])
    else:
        print_line(("No patch is proven", "bold yellow"), with_flags(f": {fix['stopped']}."))
        _print_tried(fix["tried"])
    calls = count(fix["live_model_calls"], "live model call")
    print_row("cost", f"{count(fix['trials'], 'trial')}, {calls}, {format_dollars(fix['cost'])}")
    caveats = fix["verification"]["notes"] if fix["patch"] else []
    if fix["patch"]:
        print_caveats(fix["verification"])
    for note in fix["notes"]:
        if note not in caveats:
            print_note(note)
    if fix["applied"]:
        print_line(("Applied", "bold green"), f" to {', '.join(fix['files'])}.")
    elif fix["refused"]:
        print_line(("Not applied", "bold red"), f": {fix['refused']}.")


def print_stored_patch(trace: Trace, note: dict[str, Any]) -> None:
    """Print the proven patch that is kept beside a run, and whether today's files still fit it."""
    fix, status = note["fix"] | quotes_of(trace, note), patch_status(trace, note)
    print_line(("Proven patch", "bold green"), f": {fix['how']}")
    if fix["patch"]:
        _print_diff(fix["patch"])
    print_arms(fix["verification"])
    print_passing(fix["verification"])
    if status["applied"]:
        print_line(("Applied", "bold green"), f" to {', '.join(fix['files'])}.")
    if changed := status["changed_since"]:
        print_line(("Stale: ", "bold red"), f"since this proof, {'; '.join(changed[:3])}.")


def _print_diff(diff: str) -> None:
    print_line()
    for line in diff.replace("\r\n", "\n").removesuffix("\n").split("\n"):
        style = "bold" if line.startswith(("--- ", "+++ ")) else _DIFF_STYLES.get(line[:1], "")
        print_line((line, style), wrap=False)  # so that it can be copied and applied
    print_line()


def _print_tried(tried: list[dict[str, Any]]) -> None:
    for index, one in enumerate(tried[:_MAX_TRIED]):
        print_row("tried" if index else "best lead", f"{one['how']}, but {one['why_not']}")
        if not index and one["diff"]:
            _print_diff(one["diff"])
    if len(tried) > _MAX_TRIED:
        print_row("", f"and {len(tried) - _MAX_TRIED} more, which --json lists")
