import sys
from collections import Counter

import click

from blackbox.capture.frameworks import ADAPTERS, version_of
from blackbox.causes.doctor import gaps
from blackbox.sandbox import bubblewrap
from blackbox.store import Store
from blackbox.trace.text import count
from blackbox_cli import output


@click.command("doctor")
@click.argument("run", required=False)
@output.json_option
def command(run: str | None, as_json: bool) -> None:
    """Say what RUN captured and what it did not, each gap with its fix. Without RUN, the last one, and this machine.

    Exit 1 if a gap keeps a re-run from being exact or safe.

    \b
    Example:
      blackbox doctor
      blackbox doctor 7c1e
    """
    store, why = Store(), bubblewrap.problem()
    trace = store.load(run or "last") if run or store.runs(limit=1) else None
    found = gaps(trace) if trace else []
    captured = Counter(step.kind for step in trace.steps) if trace else Counter()
    versions = {name: version for _, name, _ in ADAPTERS.values() if (version := version_of(name))}
    if as_json:
        machine = {"store": str(store.folder), "sandbox": why is None, "sandbox_problem": why, "frameworks": versions}
        output.emit({"run": trace and trace.id, "captured": captured, "gaps": list(map(vars, found))} | machine)
    else:
        if not run:
            output.line(("store       ", "dim"), str(store.folder))
            output.line(("sandbox     ", "dim"), f"none: {why}" if why else "bubblewrap")
            output.line(("frameworks  ", "dim"), ", ".join(" ".join(pair) for pair in versions.items()) or "none")
            output.line()
        if trace is None:
            output.hint("No runs yet. Record one", "blackbox record -- python agent.py")
            return
        steps = ", ".join(count(number, f"{kind} step") for kind, number in captured.items()) or "no steps"
        changed = len({change.path for step in trace.steps for change in step.files})
        files = f", and {count(changed, 'changed file')} in {trace.workspace}" if trace.workspace else ""
        output.line(("Run ", "bold"), (trace.id, "bold cyan"), f" captured {steps}{files}.")
        for gap in found:
            output.line(("  ✗ ", "red") if gap.serious else ("  · ", "yellow"), gap.what)
            output.line(("    fix: ", "dim"), gap.fix)
        if not any(gap.serious for gap in found):
            output.line(("Nothing stands in the way of a replay.", "green"))
    sys.exit(1 if any(gap.serious for gap in found) else 0)
