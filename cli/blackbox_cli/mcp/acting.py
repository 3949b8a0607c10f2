"""The tools that run the agent or write something.

None takes `allow`, a shell check or the name of a function: an assistant that has read a recorded instruction must not
be able to reach the outside through them.
"""

import asyncio
import os
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field

from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox_cli.jobs.job import Job
from blackbox_cli.mcp.answers import answer
from blackbox_cli.mcp.reading import Run, StepNumber


class Change(BaseModel):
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
Model = Annotated[str | None, Field(description="Only for an imported run: the live model that carries it on.")]


async def _work(context: Context, kind: str, run: str | None, **arguments: Any) -> Any:
    store = Store()
    given = {name: dict(v) if isinstance(v, Change) else v for name, v in arguments.items() if v is not None}
    job, seen, sent = Job(store, kind, run and store.stamp(run)[0], given), None, 0
    try:
        while not job.ended.is_set():
            if (news := job.told["progress"]) != seen:
                seen, sent = news, sent + 1  # the protocol wants a number that only rises
                await context.report_progress(
                    sent, None, f"{news['trials']} trials, {news['live_model_calls']} model calls"
                )
            await asyncio.sleep(0.05)
    finally:
        job.cancel()
    if job.status != "done":
        raise UsageError(job.told["error"] or "It was cancelled.")
    return job.told["result"]


def _short(proof: dict[str, Any] | None) -> dict[str, Any] | None:
    return proof and proof | {arm: proof[arm] | {"runs": proof[arm]["runs"][:2]} for arm in ("repaired", "control")}


async def replay_run(context: Context, run: Run) -> dict[str, Any]:
    """Run today's code on a recording, with no live call and no outside effect. It says where they diverge."""
    return answer(await _work(context, "replay", run))


async def fork_run(
    context: Context,
    run: Run,
    step: StepNumber,
    change: Change,
    contains: Contains = None,
    expected: Expected = None,
    stubs: Stubs = None,
    model: Model = None,
) -> dict[str, Any]:
    """Replay up to a step, change it, and run on with the live model, as a new run. One passing fork may be luck:
    prove_change tests it. A new write or payment is held, never executed; only a person can allow a write.
    """
    options = {"contains": contains, "expected": expected, "stubs": stubs, "model": model}
    return answer(await _work(context, "fork", run, step=step, change=change, **options))


async def prove_change(
    context: Context,
    run: Run,
    step: StepNumber,
    change: Change,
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
    return answer(_short(await _work(context, "prove", run, step=step, change=change, **options)))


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
    """Find the step that caused a failure, and prove it by repairing that step. It makes live model calls, often a
    hundred or more. `cause_steps` is empty unless a cause is proven. Called again after a limit, it continues.
    """
    options = {"contains": contains, "expected": expected, "stubs": stubs, "model": model}
    found = await _work(context, "diagnose", run, max_calls=max_calls, max_cost=max_cost, **options)
    return answer(found | {"proof": _short(found["proof"]), "suspects": found["suspects"][:5]})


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
    found = await _work(context, "crash_test", run, steps=steps, **options)
    worst = [cell for grade in ("unsafe", "failed_silently") for cell in found["cells"] if cell["grade"] == grade]
    return answer(found | {"cells": worst})


async def import_traces(
    context: Context,
    path: Annotated[str, Field(description="A file or a folder on this machine.")],
    failed: Annotated[bool, Field(description="Mark the runs as failed.")] = False,
    passed_key: Annotated[str | None, Field(description="The key or score that says whether a run passed.")] = None,
) -> dict[str, Any]:
    """Import OpenTelemetry traces, Langfuse exports, chat logs or a bundle as runs. Importing twice adds nothing."""
    found = await _work(
        context, "import", None, files=[os.path.abspath(os.path.expanduser(path))], failed=failed, passed_key=passed_key
    )
    kept = ("id", "name", "passed", "fidelity", "new")
    rows = [{name: run[name] for name in kept} for run in found["runs"][:50]]
    return answer(found | {"runs": rows}, total_runs=len(found["runs"]))


async def pin_runs(
    context: Context,
    runs: Annotated[list[str] | None, Field(description="By default, the latest passing and diagnosed runs.")] = None,
) -> dict[str, Any]:
    """Write runs as files in the project's pins/ folder, so that `blackbox ci run` guards them against regressions."""
    return answer(await _work(context, "pin", None, runs=runs or []))


# These make live model calls.
SPENDING = (fork_run, prove_change, diagnose_run, crash_test)
TOOLS = (replay_run, *SPENDING, import_traces, pin_runs)
