"""The tools for claims, edits and decisions. Each write goes through the gate, in the client's name."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import Field

from blackbox.evidence import board, decisions
from blackbox.evidence.gate import Gate
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox_cli.mcp.answers import answer

_CLAIM = ("id", "text", "status", "assumption", "assumes", "on", "run", "cite", "value")
Wait = Annotated[float, Field(description="How many seconds to wait for the answer.", ge=0, le=3600)]


def _gate(context: Context) -> Gate:
    told = context.session.client_params
    return Gate(Store(), f"{told.client_info.name if told else 'a client'} (MCP)")


def _claim(one: dict[str, Any]) -> dict[str, Any]:
    return {key: one[key] for key in _CLAIM if one[key] not in (None, [])} | {
        "changed": [c["text"] for c in one["changed"]]
    }


def _decision(one: dict[str, Any]) -> dict[str, Any]:
    given = one["answer"] and {key: one["answer"].get(key) for key in ("choice", "why", "who")}
    return {key: one[key] for key in ("id", "question", "options", "status")} | {"answer": given}


def overview() -> dict[str, Any]:
    """Call this first. The project's claims, the stale ones first and with what changed, the edits that nobody has
    reported, and the decisions that wait for a person."""
    now = board.board(Store())
    found = sorted(map(_claim, reversed(now["claims"])), key=lambda one: one["status"] != "stale")
    told = {
        "claims": found,
        "unreported_edits": now["edits"],
        "waiting_decisions": list(map(_decision, now["decisions"])),
    }
    return answer(told, claims=len(found), stale=sum(one["status"] == "stale" for one in found))


def claim(
    context: Context,
    text: str,
    run: Annotated[str | None, Field(description="The run that shows it, or `last`.")] = None,
    cite: Annotated[
        str | None, Field(description="FILE#FIELD that the run wrote, step:N#FIELD, or output#FIELD.")
    ] = None,
    on: Annotated[list[str] | None, Field(description="The ids of claims that it builds on.")] = None,
) -> dict[str, Any]:
    """State a result. It is accepted only if the run really wrote the cited value, and it goes stale when the code or
    data under it changes. With neither `cite` nor `on`, it is an assumption."""
    return answer(_claim(_gate(context).claim(text, run, cite, on or ()).to_json()))


def report(context: Context, files: list[str], why: str) -> dict[str, Any]:
    """Account for your edits of these files. The answer has the runs and claims that they reach."""
    return answer(_gate(context).report(files, why))


async def decide(
    context: Context,
    question: str,
    options: list[str],
    evidence: Annotated[list[str] | None, Field(description="Ids of claims or runs, or words.")] = None,
    wait: Wait = 45,
) -> dict[str, Any]:
    """Ask a person to choose, and wait. If it is still `waiting`, go on with await_decision. You cannot answer."""
    asked = await asyncio.to_thread(_gate(context).ask, question, options, evidence or ())
    return await await_decision(asked["id"], wait)


async def await_decision(decision: str, wait: Wait = 45) -> dict[str, Any]:
    """Wait for a person's answer to a decision, by its id."""
    deadline = asyncio.get_running_loop().time() + wait
    while (
        not (found := decisions.wait(Store(), decision, 0))["answer"] and asyncio.get_running_loop().time() < deadline
    ):
        await asyncio.sleep(0.2)
    return answer(_decision(found))


async def run_command(
    command: Annotated[
        list[str], Field(description="The program and its arguments. No shell reads them.", min_length=1)
    ],
    depends: Annotated[
        list[str] | None, Field(description="Outside Python: globs of the files that it rests on.")
    ] = None,
    outputs: Annotated[list[str] | None, Field(description="Outside Python: the files that it writes.")] = None,
) -> dict[str, Any]:
    """Run an experiment in the project's folder and record it, so that what it writes can be cited."""
    flags = [f"--{flag}={one}" for flag, given in (("depends", depends), ("output", outputs)) for one in given or ()]
    line = [sys.executable, "-P", "-m", "blackbox_cli", "record", "--json", *flags, "--", *command]
    process = await asyncio.create_subprocess_exec(
        *line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
    if not out:
        raise UsageError(err.decode(errors="replace")[-2000:].removeprefix("Error: "))
    run = json.loads(out)
    told = {key: run[key] for key in ("id", "status", "error", "exit_code")}
    return answer(
        told | {"printed": err.decode(errors="replace")[-4000:], "wrote": list((run["ground"] or {}).get("wrote", ()))}
    )


READING = (overview, await_decision)
TOOLS: tuple[Callable[..., Any], ...] = (overview, claim, report, decide, await_decision)
