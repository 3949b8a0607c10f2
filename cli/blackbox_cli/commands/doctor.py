import itertools
import operator
import sys
from collections import Counter
from typing import Any

import click

from blackbox.capture import library_versions, list_patches
from blackbox.causes import Gap, find_gaps
from blackbox.sandbox import strongest_backend, why_no_sandbox
from blackbox.store import Store
from blackbox.trace import Trace, count
from blackbox_cli import output
from blackbox_cli.render.run import CONFINED_BY


@click.command("doctor")
@click.argument("run", required=False)
@output.json_option
def command(run: str | None, as_json: bool) -> None:
    """Say what RUN captured and what it did not, each gap with its fix. Without RUN, the last one, and this machine.

    The part on this machine lists everything that Blackbox patches in a process, and when.
    Exit 1 if a gap keeps a re-run from being exact or safe.

    \b
    Example:
      blackbox doctor
      blackbox doctor 7c1e
    """
    store = Store()
    trace = None
    if run or store.runs(limit=1):
        trace = store.load(run or "last")
    run_gaps = find_gaps(trace) if trace else []
    machine = _describe_machine(store)
    if as_json:
        fields = {"run": trace and trace.id, "captured": _count_steps(trace), "gaps": list(map(vars, run_gaps))}
        output.print_json(fields | machine)
    else:
        if not run:
            _print_machine(machine)
        if trace:
            _print_capture(trace, run_gaps)
        else:
            output.print_hint("No runs yet. Record one", "blackbox record -- python agent.py")
    if any(gap.serious for gap in run_gaps):
        sys.exit(1)


def _describe_machine(store: Store) -> dict[str, Any]:
    sandbox_problem = why_no_sandbox()
    backend, problems = strongest_backend(str(store.folder))
    return {
        "store": str(store.folder),
        "confinement": backend,
        "confinement_problems": problems,
        "sandbox": sandbox_problem is None,
        "sandbox_problem": sandbox_problem,
        "frameworks": library_versions(),
        "patches": [{"target": patch.target, "group": patch.group, "when": patch.when} for patch in list_patches()],
    }


def _print_machine(machine: dict[str, Any]) -> None:
    sandbox = "bubblewrap" if machine["sandbox"] else f"none: {machine['sandbox_problem']}"
    frameworks = ", ".join(f"{name} {version}" for name, version in machine["frameworks"].items())
    output.print_line(("store       ", "dim"), machine["store"])
    output.print_line(("re-runs     ", "dim"), f"confined by {CONFINED_BY[machine['confinement']]}")
    for backend, why in machine["confinement_problems"].items():
        output.print_line(" " * 12, (f"{backend} did not work here: {why}", "dim"))
    output.print_line(("sandbox     ", "dim"), sandbox, (" (for record --sandbox)", "dim"))
    output.print_line(("frameworks  ", "dim"), frameworks or "none")
    output.print_line(("patches", "dim"))
    for (group, when), patches in itertools.groupby(machine["patches"], operator.itemgetter("group", "when")):
        targets = ", ".join(patch["target"] for patch in patches)
        output.print_line(f"  {group}, in {when}: ", (targets, "dim"))
    output.print_line()


def _count_steps(trace: Trace | None) -> Counter[str]:
    """Return how many steps of each kind the run has."""
    if trace is None:
        return Counter()
    return Counter(step.kind for step in trace.steps)


def _print_capture(trace: Trace, run_gaps: list[Gap]) -> None:
    captured = ", ".join(count(number, f"{kind} step") for kind, number in _count_steps(trace).items()) or "no steps"
    if trace.workspace:
        changed = {change.path for step in trace.steps for change in step.files}
        captured += f", and {count(len(changed), 'changed file')} in {trace.workspace}"
    output.print_line(("Run ", "bold"), (trace.id, "bold cyan"), f" captured {captured}.")
    for gap in run_gaps:
        output.print_line(("  ✗ ", "red") if gap.serious else ("  · ", "yellow"), gap.what)
        output.print_line(("    fix: ", "dim"), gap.fix)
    if not any(gap.serious for gap in run_gaps):
        output.print_line(("Nothing stands in the way of a replay.", "green"))
