"""The result of `fix` as Markdown, for a pull request. Recorded text stays text in it."""

from __future__ import annotations

from typing import Any

from blackbox.fixing.summary import verification_as_markdown
from blackbox.regression.reports import fenced, inline


def fix_as_markdown(fix: dict[str, Any]) -> str:
    title = f"A proven patch for run {fix['run']}" if fix["patch"] else f"No patch is proven for run {fix['run']}"
    lines = [f"### Blackbox: {inline(title)}", ""]
    if cause := fix["cause"]:
        place = "{file}:{line}".format_map(cause["source"]) if cause["source"] else f"step {cause['step']}"
        lines.append(f"- Cause: {inline(place)}, {cause['kind'].replace('_', ' ')}")
        lines += [f"  - {inline(text)}" for text in cause["evidence"][:1]]
    lines += [f"- {inline(note)}" for note in fix["notes"]]
    if not fix["patch"]:
        lines.append(f"- Why not: {inline(fix['stopped'])}")
        for lead in fix["tried"][:1]:
            lines += [f"- Best lead, not proven: {inline(lead['how'])}, but {inline(lead['why_not'])}", ""]
            lines += fenced(lead["diff"], "diff") if lead["diff"] else []
        return "\n".join(lines) + "\n"
    lines += [f"- Patch: {inline(fix['how'])}", "", *fenced(fix["patch"], "diff"), ""]
    whole = {"diff": "", "live_model_calls": fix["live_model_calls"], "cost": fix["cost"]}
    return "\n".join(lines) + "\n#" + verification_as_markdown(fix["verification"] | whole)
