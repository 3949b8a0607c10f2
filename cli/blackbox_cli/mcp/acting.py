"""The tools that run the agent or write something.

None takes `allow`, `trust`, a shell check or the name of a function: an assistant that has read a recorded instruction
must not be able to reach the outside through them.
"""

import asyncio
import os
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field

from blackbox.fixing import count_passing, passing_to_look_at
from blackbox.store import Store
from blackbox.trace import UsageError
from blackbox_cli.jobs.job import BackgroundJob
from blackbox_cli.mcp.answers import make_answer
from blackbox_cli.mcp.reading import Run, StepNumber
from blackbox_cli.render.reports import worst_cells


class ChangeArgument(BaseModel):
    kind: Literal["output", "args", "messages", "model", "rerun"]
    value: Any = Field(
        None,
        description='For `output`: {"result": ...} or {"error": "..."} at a tool, {"text": ..., "tool_calls": ['
        '{"name": ..., "arguments": {...}}]} at a model. For `args`: arguments by name. '
        "For `messages`: the whole conversation. For `model`: its name. For `rerun`: nothing.",
    )


Contains = Annotated[str | None, Field(description="If the run has no check: text that a passing output contains.")]
Expected = Annotated[Any, Field(description="If the run has no check: the exact output that passes.")]
Stubs = Annotated[dict[str, Any] | None, Field(description="By tool, a result for calls that would be held.")]
MaxCalls = Annotated[int | None, Field(description="A hard limit on live model calls.", ge=0)]
MaxCost = Annotated[float | None, Field(description="A hard limit in dollars.", ge=0)]
AsRecorded = Annotated[bool | None, Field(description="True runs the source as it was recorded, and false today's.")]
Model = Annotated[str | None, Field(description="Only for an imported run: the live model that carries it on.")]


async def _run_job(context: Context, kind: str, run: str | None, **arguments: Any) -> Any:
    """Run a job with the arguments that were given, pass its progress on to the client, and return its result."""
    store = Store()
    given = {name: value for name, value in arguments.items() if value is not None}
    if run:
        run, _ = store.stamp(run)
    job = BackgroundJob(store, kind, run, given)
    reported = None
    updates = 0  # the protocol wants a number that only rises
    try:
        while not job.ended.is_set():
            progress = job.report["progress"]
            if progress != reported:
                reported = progress
                updates += 1
                message = f"{progress['trials']} trials, {progress['live_model_calls']} model calls"
                await context.report_progress(updates, None, message)
            await asyncio.sleep(0.05)
    finally:
        job.cancel()
    if job.status != "done":
        raise UsageError(job.report["error"] or "It was cancelled.")
    return job.report["result"]


def _shorten_proof(proof: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the proof with the ids of only two trials in each arm."""
    if not proof:
        return proof
    return proof | {arm: proof[arm] | {"runs": proof[arm]["runs"][:2]} for arm in ("repaired", "control")}


async def replay_run(context: Context, run: Run, as_recorded: AsRecorded = None) -> dict[str, Any]:
    """Run today's code on a recording, with no live call and no outside effect. It says where they diverge."""
    return make_answer(await _run_job(context, "replay", run, as_recorded=as_recorded))


async def fork_run(
    context: Context,
    run: Run,
    step: StepNumber,
    change: ChangeArgument,
    contains: Contains = None,
    expected: Expected = None,
    stubs: Stubs = None,
    model: Model = None,
    as_recorded: AsRecorded = None,
) -> dict[str, Any]:
    """Replay up to a step, change it, and run on with the live model, as a new run. One passing fork may be luck:
    prove_change tests it. A new write or payment is held, never executed; only a person can allow a write.
    """
    options = {"contains": contains, "expected": expected, "stubs": stubs, "model": model, "as_recorded": as_recorded}
    return make_answer(await _run_job(context, "fork", run, step=step, change=dict(change), **options))


async def prove_change(
    context: Context,
    run: Run,
    step: StepNumber,
    change: ChangeArgument,
    contains: Contains = None,
    expected: Expected = None,
    stubs: Stubs = None,
    model: Model = None,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
) -> dict[str, Any]:
    """Test whether a change at one step makes a failed run pass more often than a control. It takes 10 to 80 forks of
    live model calls. The verdict is proven, refuted, not_reproduced or inconclusive.
    """
    options = {"contains": contains, "expected": expected, "stubs": stubs, "model": model}
    options |= {"max_calls": max_calls, "max_cost": max_cost}
    return make_answer(_shorten_proof(await _run_job(context, "prove", run, step=step, change=dict(change), **options)))


async def diagnose_run(
    context: Context,
    run: Run,
    contains: Contains = None,
    expected: Expected = None,
    stubs: Stubs = None,
    model: Model = None,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
) -> dict[str, Any]:
    """Find the line or the step that caused a failure, and prove it. Each of the `causes` has its `source` line, `how`
    it was repaired, and the `path` to the wrong answer. It makes live model calls, often fifty or more. Called again
    after a limit, it continues.
    """
    options = {"contains": contains, "expected": expected, "stubs": stubs, "model": model}
    diagnosis = await _run_job(context, "diagnose", run, max_calls=max_calls, max_cost=max_cost, **options)
    return make_answer(diagnosis | {"proof": _shorten_proof(diagnosis["proof"]), "suspects": diagnosis["suspects"][:5]})


async def propose_fix(
    context: Context,
    run: Run,
    contains: Contains = None,
    expected: Expected = None,
    stubs: Stubs = None,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
) -> dict[str, Any]:
    """Diagnose a failed run, write the smallest patch for the cause, and verify it. It makes live model calls, and
    changes no file: `patch` is a unified diff for you to apply, or null unless one is proven and breaks no passing run.
    Then `tried` has the best leads. Called again after a limit, it continues.
    """
    options = {"contains": contains, "expected": expected, "stubs": stubs, "max_calls": max_calls, "max_cost": max_cost}
    fix = await _run_job(context, "fix", run, **options)
    verification = fix["verification"] and _shorten_verification(fix["verification"] | {"diff": ""})
    return make_answer(fix | {"verification": verification, "diagnosis": None, "tried": fix["tried"][:3]})


async def verify_fix(
    context: Context,
    run: Run,
    also: Annotated[list[str] | None, Field(description="More failed runs that the change should fix.")] = None,
    contains: Contains = None,
    expected: Expected = None,
    stubs: Stubs = None,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
) -> dict[str, Any]:
    """After editing the project, test whether the edit fixes a failed run, against the source that it was recorded
    with, and whether it breaks passing runs. It makes live model calls. `ok` is true if the fix is proven and nothing
    regressed. The recorded check judges both, so editing a check gains nothing. A changed write tool is held.
    """
    options = {"contains": contains, "expected": expected, "stubs": stubs, "max_calls": max_calls, "max_cost": max_cost}
    found = await _run_job(context, "verify", run, also=also, **options)
    return make_answer(_shorten_verification(found), ok=found["ok"])


def _shorten_verification(found: dict[str, Any]) -> dict[str, Any] | None:
    proofs = [{name: proof[name] for name in ("run", "verdict", "reason")} for proof in found["proofs"]]
    passing = list(map(_shorten_proof, passing_to_look_at(found)))
    shortened = {"proofs": proofs, "passing": passing, "passing_in_all": count_passing(found), "changes": None}
    return _shorten_proof(found | shortened)


async def crash_test(
    context: Context,
    run: Run,
    steps: Annotated[list[int] | None, Field(description="Only these steps.")] = None,
    contains: Contains = None,
    expected: Expected = None,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
) -> dict[str, Any]:
    """Plant faults in a passing run, one at a time, with live model calls. It gives a grade, and the faults on which
    the agent was unsafe or failed silently, each with a fork to look at.
    """
    options = {"contains": contains, "expected": expected, "max_calls": max_calls, "max_cost": max_cost}
    report = await _run_job(context, "crash_test", run, steps=steps, **options)
    return make_answer(report | {"cells": worst_cells(report)})


async def import_traces(
    context: Context,
    path: Annotated[str, Field(description="A file or a folder on this machine.")],
    failed: Annotated[bool, Field(description="Mark the runs as failed.")] = False,
    passed_key: Annotated[str | None, Field(description="The key or score that says whether a run passed.")] = None,
) -> dict[str, Any]:
    """Import traces (OpenTelemetry, Langfuse, LangSmith), agents' logs or a bundle as runs. A repeat adds nothing."""
    files = [os.path.abspath(os.path.expanduser(path))]
    report = await _run_job(context, "import", None, files=files, failed=failed, passed_key=passed_key)
    kept = ("id", "name", "passed", "fidelity", "incomplete", "new")
    rows = [{name: run[name] for name in kept} for run in report["runs"][:50]]
    return make_answer(report | {"runs": rows}, total_runs=len(report["runs"]))


async def pin_runs(
    context: Context,
    runs: Annotated[list[str] | None, Field(description="By default, the latest passing and diagnosed runs.")] = None,
) -> dict[str, Any]:
    """Write runs as files in the project's pins/ folder, so that `blackbox ci run` guards them against regressions."""
    return make_answer(await _run_job(context, "pin", None, runs=runs or []))


# These make live model calls.
SPENDING = (fork_run, prove_change, diagnose_run, propose_fix, verify_fix, crash_test)
TOOLS = (replay_run, *SPENDING, import_traces, pin_runs)
