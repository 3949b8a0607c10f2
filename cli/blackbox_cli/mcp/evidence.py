"""The tools for claims, edits and decisions. Each write goes through the gate, in the client's name."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import Field

import blackbox
from blackbox.evidence import Gate, check_decisions, read_board, wait_for_answer
from blackbox.store import Store
from blackbox.trace import UsageError
from blackbox_cli.mcp.answers import make_answer, take_page

_CLAIM_KEYS = ("id", "text", "status", "assumption", "assumes", "on", "run", "cite", "value")
Wait = Annotated[float, Field(description="How many seconds to wait for the answer.", ge=0, le=3600)]


def _open_gate(context: Context) -> Gate:
    parameters = context.session.client_params
    client = parameters.client_info.name if parameters else "a client"
    return Gate(Store(), f"{client} (MCP)")


def _shorten_claim(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {key: fields[key] for key in _CLAIM_KEYS if fields[key] not in (None, [])}
    return kept | {"changed": [change["text"] for change in fields["changed"]]}


def _shorten_decision(fields: dict[str, Any]) -> dict[str, Any]:
    answer = fields["answer"]
    if answer:
        answer = {key: answer.get(key) for key in ("choice", "why", "who")}
    return {key: fields[key] for key in ("id", "question", "options", "status", "stale", "changed")} | {
        "answer": answer
    }


def overview() -> dict[str, Any]:
    """Call this first. The project's claims, the stale ones first and with what changed, the edits that nobody has
    reported, and the decisions that wait for a person."""
    current = read_board(Store())
    listed = [_shorten_claim(fields) for fields in reversed(current["claims"])]
    listed.sort(key=lambda fields: fields["status"] != "stale")
    contents = {
        "claims": listed,
        "unreported_edits": current["edits"],
        "waiting_decisions": [_shorten_decision(fields) for fields in current["decisions"]],
    }
    return make_answer(contents, claims=len(listed), stale=sum(fields["status"] == "stale" for fields in listed))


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
    return make_answer(_shorten_claim(_open_gate(context).claim(text, run, cite, on or ()).to_json()))


def report(context: Context, files: list[str], why: str) -> dict[str, Any]:
    """Account for your edits of these files. The answer has the runs and claims that they reach."""
    return make_answer(_open_gate(context).report(files, why))


def review_edits(
    against: Annotated[str | None, Field(description="A git revision. The default is HEAD.")] = None,
    patch: Annotated[str | None, Field(description="The text of a unified diff, to review instead.")] = None,
    run: Annotated[str | None, Field(description="A run whose recorded source to compare with instead.")] = None,
    offset: Annotated[int, Field(description="The `next_offset` of the page before.", ge=0)] = 0,
) -> dict[str, Any]:
    """Flag edits that make a check easier instead of the work better, such as a loosened assertion, a skipped test or
    an answer written into the code, with the claims and pins that each reaches. It costs nothing."""
    review = blackbox.review_edits(against=against, patch=patch, run=run)
    flags, more = take_page(flag.to_json() for flag in review.flags[offset:])
    next_offset = offset + len(flags) if more else None
    return make_answer(review.to_json() | {"flags": flags}, total_flags=len(review.flags), next_offset=next_offset)


async def decide(
    context: Context,
    question: str,
    options: list[str],
    evidence: Annotated[list[str] | None, Field(description="Ids of claims or runs, or words.")] = None,
    wait: Wait = 45,
) -> dict[str, Any]:
    """Ask a person to choose, and wait. If it is still `waiting`, go on with await_decision. You cannot answer."""
    asked = await asyncio.to_thread(_open_gate(context).ask, question, options, evidence or ())
    return await await_decision(asked["id"], wait)


async def await_decision(decision: str, wait: Wait = 45) -> dict[str, Any]:
    """Wait for a person's answer to a decision, by its id."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + wait
    while True:
        fields = wait_for_answer(Store(), decision, 0)
        if fields["answer"] or loop.time() >= deadline:
            (checked,) = await asyncio.to_thread(check_decisions, Store(), [fields])
            return make_answer(_shorten_decision(checked))
        await asyncio.sleep(0.2)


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
    flags = [f"--depends={pattern}" for pattern in depends or ()]
    flags += [f"--output={path}" for path in outputs or ()]
    argv = [sys.executable, "-P", "-m", "blackbox_cli", "record", "--json", *flags, "--", *command]
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        stdout, stderr = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
    printed = stderr.decode(errors="replace")
    if not stdout:
        raise UsageError(printed[-2000:].removeprefix("Error: "))
    run = json.loads(stdout)
    fields = {key: run[key] for key in ("id", "status", "error", "exit_code")}
    return make_answer(fields | {"printed": printed[-4000:], "wrote": list((run["ground"] or {}).get("wrote", ()))})


READING = (overview, review_edits, await_decision)
TOOLS: tuple[Callable[..., Any], ...] = (overview, claim, report, review_edits, decide, await_decision)
