"""What to tell the user to do next when a re-run stops."""

from __future__ import annotations

import shlex

from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import brief, signature


def to_go_on(recording: Trace, number: int) -> str:
    """After a divergence at `number`, which may be one past the last step."""
    steps = recording.steps
    if number > len(steps):
        number = next((step.number for step in reversed(steps) if not step.writes and not step.parent), len(steps))
    if number < 1:
        return "Record the agent again to keep its new behaviour."
    return f"To go on live from there: blackbox fork {recording.id} {number} --rerun"


def to_reach(names: set[str]) -> str:
    if names == {"subprocess"}:
        return "To record it, start it inside a @blackbox.tool. To let it run: --allow subprocess"
    host = min(names, key=lambda name: (not any(c.isalpha() for c in name), len(name)))
    return (
        "To record it, call blackbox.instrument() or blackbox.wrap(), or make the call inside a @blackbox.tool. "
        f"To let it through: --allow-host {shlex.quote(host)}"
    )


def held(fork: Trace, step: Step, reason: str) -> str:
    name = shlex.quote(step.name)
    call = step.name if step.api else brief(signature(step.name, step.plain_input), 200)
    lines = [
        f"Step {step.number} was held, not executed: {call}. A re-run stops there because {reason}.",
        "Ways forward:",
    ]
    if "secret" in reason:
        lines.append("  - set the variable that holds the secret, or give its value with --args")
    elif "no code" in reason and step.kind == "tool":
        lines.append(f"  - give its code: --tools MODULE{f' --allow {name}' * step.writes}")
    elif step.effect == "write":
        lines.append(f"  - let it really run: --allow {name}")
    lines.append(f"  - answer it yourself: --stub {name}=JSON, or: blackbox fork {fork.id} {step.number} --result JSON")
    if step.kind == "tool" and "no code" not in reason:
        lines.append("  - give the tool a harmless twin: @blackbox.tool(simulate=...)")
    if step.effect_basis == "guessed" and step.writes:
        lines.append(f"  - `{step.effect}` is a guess from its name. If it only reads: blackbox effects {name} read")
    return "\n".join(lines)
