"""A verification in words, drawn from its JSON so that a stored one reads the same: for a terminal, and as Markdown."""

from __future__ import annotations

from collections import Counter
from typing import Any

from blackbox.fixing.verification import Standing
from blackbox.regression.reports import fenced, inline
from blackbox.trace.text import count

_STANDINGS = {
    Standing.SAME: "the same",
    Standing.STILL_PASSES: "still passing",
    Standing.NO_WORSE: "no worse",
    Standing.REGRESSED: "regressed",
    Standing.UNCHECKED: "not checked",
}
# A comment on a pull request holds about 65,000 characters.
_MAX_DIFF = 30_000


def headline(verification: dict[str, Any]) -> str:
    proofs, regressions = verification["proofs"], verification["regressions"]
    if len(proofs) > 1:
        text = f"The change fixes {len(verification['fixed'])} of {len(proofs)} failed runs"
    elif verification["verdict"] == "proven":
        text = f"The change fixes run {verification['run']}"
    elif verification["verdict"] == "refuted":
        text = f"The change does not fix run {verification['run']}"
    else:
        text = f"The change is not proven to fix run {verification['run']}"
    if regressions:
        text += f", {'but' if verification['fixed'] else 'and'} breaks {count(len(regressions), 'passing run')}"
    return text


def count_passing(verification: dict[str, Any]) -> str:
    """Return how the passing runs fare, as in `3 the same, 1 regressed`."""
    counts = Counter(one["status"] for one in verification["passing"])
    parts = [f"{counts[status]} {words}" for status, words in _STANDINGS.items() if counts[status]]
    return ", ".join(parts) or "none to check"


def passing_to_look_at(verification: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the passing runs that have regressed, and then those that could not be checked."""
    wanted = (Standing.REGRESSED, Standing.UNCHECKED)
    return [one for status in wanted for one in verification["passing"] if one["status"] == status]


def describe_passing(passing: dict[str, Any]) -> str:
    text = f"{passing['pin'] or passing['run']}: {passing['reason']}"
    if passing["control"]["trials"]:
        text += f". It passed {_passes(passing['repaired'])} with the change, and {_passes(passing['control'])} without"
    return text


def _passes(arm: dict[str, Any]) -> str:
    return f"{arm['passed']} of {arm['trials']}" if arm["trials"] else "not run"


def verification_as_markdown(verification: dict[str, Any]) -> str:
    """Return a summary for a pull request. Recorded text stays text in it."""
    lines = [f"### Blackbox: {inline(headline(verification))}", ""]
    lines += ["| failed run | verdict | with the change | without it | why |", "|---|---|---|---|---|"]
    for proof in verification["proofs"] or [verification]:
        verdict = proof["verdict"].replace("_", " ")
        cells = [proof["run"], verdict, _passes(proof["repaired"]), _passes(proof["control"]), proof["reason"]]
        lines.append(f"| {' | '.join(map(inline, cells))} |")
    cost = "" if verification["cost"] is None else f", ${verification['cost']:.4f}"
    lines += ["", f"- Changed: {inline(', '.join(verification['changed']) or 'nothing')}"]
    if check := verification.get("check"):
        lines.append(f"- A trial passes if {inline(check)}")
    lines.append(f"- Passing runs and pins: {count_passing(verification)}")
    for one in passing_to_look_at(verification):
        lines.append(f"  - **{_STANDINGS[one['status']].capitalize()}** {inline(describe_passing(one))}")
    for flag in verification["flags"]:
        lines.append(f"- **Makes a check easier** {inline('{file}:{line}: {message}'.format_map(flag))}")
    if verification["stubs"]:
        lines.append(f"- It rests on stubbed or simulated results of {inline(', '.join(verification['stubs']))}")
    lines += [f"- {inline(note)}" for note in verification["notes"]]
    lines.append(f"- Cost: {count(verification['live_model_calls'], 'live model call')}{cost}")
    if 0 < len(verification["diff"]) <= _MAX_DIFF:
        lines += ["", "<details><summary>The change</summary>", "", *fenced(verification["diff"], "diff")]
        lines += ["", "</details>"]
    return "\n".join(lines) + "\n"
