"""How claims and edits read in a terminal."""

from __future__ import annotations

from typing import Any

from blackbox.trace.text import brief, count
from blackbox_cli import output


def claim(one: dict[str, Any]) -> None:
    state = (
        ("assumed", "yellow")
        if one["assumption"]
        else (one["status"], "green" if one["status"] == "valid" else "bold red")
    )
    output.line((one["id"], "cyan"), "  ", (f"{state[0]:<7}", state[1]), "  ", one["text"])
    facts = (
        [f"{one['cite']} = {brief(one['value'], 60)} in run {one['run']}"]
        if one["run"] and one["kind"] == "claim"
        else []
    )
    facts += [f"builds on {', '.join(one['on'])}"] * bool(one["on"])
    if facts:
        output.line(" " * 20, (" · ".join(facts), "dim"))
    if one["assumes"]:
        output.line(
            " " * 20, (f"rests on {count(len(one['assumes']), 'assumption')}: {', '.join(one['assumes'])}", "yellow")
        )
    for change in one["changed"][:8]:
        output.line(" " * 20, (change["text"], "red"))
    if one["changed"][8:]:
        output.line(" " * 20, (f"and {len(one['changed']) - 8} more", "red"))


def edit_lines(one: dict[str, Any]) -> list[str]:
    lines = [f"{one['file']} ({one['change']})"]
    for key in ("functions", "runs", "claims"):
        more = f" and {len(one[key]) - 8} more" * (len(one[key]) > 8)
        lines += [f"  {key:<10} {', '.join(one[key][:8])}{more}"] * bool(one[key])
    return lines
