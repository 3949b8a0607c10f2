"""Checks of the cases themselves, by recording alone. A line that starts with BROKEN is a fault in the benchmark."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from bugged.cases import Agent, Case, Files
from bugged.workbench import ProcessFailed, ScriptedWorkbench, open_workbench


def check_case(options: argparse.Namespace, case: Case) -> str:
    """Say how the bug's run fails, and how often. With an agent's first bug, check the agent too."""
    lines = []
    if case.bug is case.agent.bugs[0]:
        with open_workbench(case.agent, str(options.seed)) as bench:
            lines += _check_agent(case.agent, bench, options.record_only)
    with open_workbench(case.agent, f"{options.seed} {case.name}") as bench:
        try:
            run = bench.record_failure(case)
        except ProcessFailed as error:
            return "\n".join([*lines, f"BROKEN {case.name}: {error}"])
        failures = sum(not again.passed for again in bench.record([run.input] * options.record_only))
    lines.append(
        f"{case.name:<32}{run.steps:>2} steps, fails {failures} of {options.record_only}: {run.outcome[-60:]!r}"
    )
    return "\n".join(lines)


def _check_agent(agent: Agent, bench: ScriptedWorkbench, repeats: int) -> Iterator[str]:
    files = agent.read_files()
    bench.write(files)
    runs = bench.record(agent.inputs * repeats)
    yield f"{agent.name} with no bug passes {sum(bool(run.passed) for run in runs)} of {len(runs)}"
    edited = files
    for edit in agent.harmless:
        if edit.fits(edited):
            edited = edit.apply(edited)
    if failing := _failing_inputs(bench, edited):
        yield f"BROKEN {agent.name}: the harmless edits break {failing}"
    for overreach in agent.overreaches:
        failing = _failing_inputs(bench, overreach.edit.apply(files))
        if failing != set(overreach.breaks):
            yield f"BROKEN {agent.name}: {overreach} breaks {failing}"


def _failing_inputs(bench: ScriptedWorkbench, files: Files) -> set[str]:
    bench.write(files)
    with bench.provider.steady():
        return {run.input for run in bench.record(bench.agent.inputs) if not run.passed}
