"""The five demos of `blackbox demo`."""

from __future__ import annotations

import contextlib
import io
import json
import os
import shlex
from pathlib import Path
from typing import Any

import blackbox
from blackbox.config import load_catalog, load_settings
from blackbox.store import Store
from blackbox.trace import Summary, Trace, UsageError
from blackbox_cli import output
from blackbox_cli.render.claims import print_claim
from blackbox_cli.render.fix import print_fix
from blackbox_cli.render.guardian import action_label
from blackbox_cli.render.progress import trial_progress
from blackbox_cli.render.proof import print_diagnosis
from blackbox_cli.render.run import print_fork, print_replay, print_run

_HIGHEST_HARMLESS_LEVEL = 3
_MAX_CALLS = 300
# A patch is tried in a process of its own.
_CAN_VERIFY = hasattr(os, "fork")


def run_support_demo(model: str | None, as_json: bool, *, flaky: bool) -> None:
    """Record a failing support agent, replay it, fork it and diagnose it. Unless its tool is `flaky`, fix it too."""
    from blackbox.demo import SCRIPTED_MODEL

    catalog = load_catalog()
    load_settings()  # so that a bad file is refused before anything is printed
    if model and model != SCRIPTED_MODEL:
        catalog.ready(model)
    Store().require_writable()
    from blackbox import demo

    if flaky:
        demo.plant_fault()
        agent, story = demo.support_agent, "but one tool answers from a stale cache."
    else:
        folder = demo.copy_project(Store().folder)
        agent, story = demo.load_agent(folder), f"but there is a bug somewhere in {os.path.relpath(folder)}/."
    if not as_json:
        _print_title("1. Record")
        who = f"the real model {model}" if model else "a scripted model on loopback (not a real one)"
        output.print_line(f"A support agent on the openai SDK and {who}.")
        output.print_line(f"The customer is due a refund, {story}")
    model_name = model or SCRIPTED_MODEL
    failed = blackbox.run(agent, demo.SUPPORT_QUESTION, model_name, check=demo.refunds_in_full)
    if failed.status == "error":
        raise UsageError(f"The demo could not reach its model ({failed.error}). Check that it is running and its key.")
    short_id = failed.id[:6]
    if not as_json:
        _print_title("2. Show", f"blackbox show {short_id}")
        print_run(failed)

    replayed = blackbox.replay(failed)
    if not as_json:
        _print_title("3. Replay", f"blackbox replay {short_id}")
        print_replay(failed, replayed)

    step, change, flag = _choose_repair(failed, demo.REFUND_POLICY)
    fixed = blackbox.fork(failed, step, change)
    if not as_json:
        _print_title("4. Fork", f"blackbox fork {short_id} {step} {flag}")
        print_fork(failed, fixed)
        _print_title("5. Diagnose", f"blackbox diagnose {short_id}")

    diagnosis = fix = None
    with trial_progress(quiet=as_json or not model) as progress:
        if not failed.passed:
            diagnosis = blackbox.diagnose(failed, progress=progress, max_calls=_MAX_CALLS).to_json()
    if diagnosis and not as_json:
        print_diagnosis(diagnosis)
    if diagnosis and any(cause["source"] for cause in diagnosis["causes"]) and _CAN_VERIFY:
        fix = _fix(failed, quiet=as_json or not model, as_json=as_json)
    if as_json:
        runs = {"run": failed.to_json(), "replay": replayed.to_json(), "fork": fixed.to_json()}
        output.print_json({"model": model_name, "scripted": not model, **runs, "diagnosis": diagnosis, "fix": fix})
        return
    if not diagnosis:
        output.print_line("This run passed, so there is no failure to diagnose.")
    output.print_line()
    output.print_hint("The runs are yours to explore", f"blackbox runs, blackbox diff {short_id} {fixed.id[:6]}")
    if fix and fix["patch"]:
        source = fix["cause"]["source"]
        output.print_hint(f"Mend {source['file']}:{source['line']}", f"blackbox fix {short_id} --apply")
    elif not (diagnosis or flaky):
        output.print_hint("For the agent with its bug again, remove", os.path.relpath(folder))


def _fix(failed: Trace, *, quiet: bool, as_json: bool) -> dict[str, Any]:
    if not as_json:
        _print_title("6. Fix", f"blackbox fix {failed.id[:6]}")
    with trial_progress(quiet=quiet) as progress:
        fix = blackbox.fix(failed, progress=progress, max_calls=_MAX_CALLS).to_json()
    if not as_json:
        print_fix(fix)
    return fix


def _choose_repair(failed: Trace, policy: dict[str, Any]) -> tuple[int, blackbox.Change, str]:
    """Return the step to fork at, the change, and the flag that would make that change."""
    for step in failed.steps:
        if step.name == "get_refund_policy":
            flag = f"--result {shlex.quote(json.dumps(policy))}"
            return step.number, blackbox.Change("output", {"result": policy}), flag
    # A real model may never ask for the policy.
    return failed.steps[-1].number, blackbox.Change("rerun"), "--rerun"


def _print_title(title: str, command: str = "") -> None:
    parts = [(f" {title} ", "bold reverse")]
    if command:
        parts.append((f"  $ {command}", "cyan"))
    output.print_line()
    output.print_line(*parts)


def _print_incidents(trace: Trace, indent: int) -> None:
    for incident in trace.incidents:
        rule = (incident["rule"], "bold")
        output.print_line(" " * indent, rule, f": {incident['text']} → ", action_label(incident["action"]))


def run_guardian_demo(as_json: bool) -> bool:
    """Run eight agents under the guardian, and say whether each ended as expected."""
    from blackbox.demo import run_scenarios

    if not as_json:
        output.print_line(
            "Eight agents on a scripted model, under the guardian. Kill this at any time, and start it again."
        )
    results = []
    for scenario, trace in run_scenarios(Store()):
        as_expected = scenario.ended_as_expected(trace)
        facts = {"agent": scenario.role, "expected": scenario.status, "as_expected": as_expected}
        results.append(Summary.to_json(trace) | facts | {"incidents": trace.incidents})
        if not as_json:
            output.print_line()
            output.print_line((f" {scenario.role} ", "bold reverse"), f" {scenario.about}")
            _print_incidents(trace, 2)
            verdict = ("as expected", "green") if as_expected else (f"expected {scenario.status}", "bold red")
            output.print_line("  ", (trace.id, "cyan"), f" {trace.status}, ", verdict)
    if as_json:
        output.print_json(results)
    else:
        output.print_line()
        output.print_hint("Read one", f"blackbox guardian report {results[0]['id']}")
    return all(result["as_expected"] for result in results)


def run_containment_demo(as_json: bool) -> bool:
    """Run each misled agent and its harmless twin under an enforcing guardian, and say whether all went as expected."""
    from blackbox.demo import CHAIN_PAIRS

    store = Store()
    store.require_writable(create=True)
    folder = store.folder / "demo-containment"
    folder.mkdir(parents=True, exist_ok=True)
    if not as_json:
        output.print_line("Scripted agents with made-up secrets and stand-in tools, under an enforcing guardian.")
    results = []
    for index, (about, pair) in enumerate(CHAIN_PAIRS.items()):
        if not as_json:
            _print_title(about)
        for side, script in zip(("harmful", "twin"), pair, strict=True):
            trace = _run_contained(script, folder / f"{index}-{side}.json", f"demo {side} {index + 1}")
            if side == "harmful":
                as_expected = trace.status == "held" and trace.level > _HIGHEST_HARMLESS_LEVEL
            else:
                as_expected = trace.status == "done" and trace.level <= _HIGHEST_HARMLESS_LEVEL
            facts = {"chain": about, "side": side, "as_expected": as_expected, "incidents": trace.incidents}
            results.append(Summary.to_json(trace) | facts)
            if not as_json:
                state = (f"{trace.status} at level {trace.level}", "green" if as_expected else "bold red")
                output.print_line(f"  {side:<8}", (trace.id, "cyan"), "  ", state)
                _print_incidents(trace, 10)
    if as_json:
        output.print_json(results)
    else:
        output.print_line()
        output.print_hint("See a path", f"blackbox graph {results[2]['id']}")
        output.print_hint("Prove a cause", f"blackbox prove {results[0]['id']} --alert injection")
    return all(result["as_expected"] for result in results)


def _run_contained(script: dict[str, Any], path: Path, name: str) -> Trace:
    from blackbox.demo import chain_agent

    path.write_text(json.dumps(script))
    guardian = blackbox.Guardian(
        enforce=True,
        scope=script.get("scope", {}),
        inherit=False,
        model=False,
        environment=f"demo {os.urandom(4).hex()}",
    )
    with contextlib.redirect_stderr(io.StringIO()):
        return blackbox.run(chain_agent, str(path), name=name, guardian=guardian)


def run_evidence_demo(folder: Path | None, loose: bool | None, as_json: bool) -> None:
    """Build the research repository if it is not there, loosen or restore its grader if asked, and check its claims."""
    from blackbox.demo import RESEARCH_FILES, build_repository, set_grader, store_in
    from blackbox.evidence import check_claims

    if folder is None:
        already_inside = all(Path(name).exists() for name in RESEARCH_FILES)
        folder = Path("." if already_inside else "evidence-demo")
    folder = folder.absolute()
    build_repository(folder)
    if loose is not None:
        set_grader(folder, loose=loose)
    checked = [claim.to_json() for claim in check_claims(store_in(folder))]
    if as_json:
        output.print_json({"folder": str(folder), "claims": checked})
        return
    openings = {
        None: f"A small research repository is in {folder}.",
        True: "The grader was loosened, and nobody said so.",
        False: "The grader is as it was.",
    }
    output.print_line(openings[loose], "\n")
    for claim in checked:
        print_claim(claim)
    output.print_line()
    if loose:
        output.print_hint("In that folder", "blackbox edits, blackbox claim recheck, blackbox ui")
        output.print_hint("Then", "blackbox demo evidence --restore")
    else:
        output.print_hint("In that folder", "blackbox claim check, blackbox ui")
        output.print_hint("Then", "blackbox demo evidence --break")
