"""The demos beside the first. Each says whether all went as it should."""

from __future__ import annotations

import contextlib
import io
import json
import os
from pathlib import Path

import blackbox
from blackbox.store import Store
from blackbox.trace.run import Summary
from blackbox_cli import output, supervision
from blackbox_cli.render import claims as claiming


def guardian(as_json: bool) -> bool:
    from blackbox.demo import supervised

    results = []
    if not as_json:
        output.line("Eight agents on a scripted model, under the guardian. Kill this at any time, and start it again.")
    for scene, trace in supervised.play(Store()):
        facts = {"agent": scene.role, "expected": scene.status, "as_expected": scene.went_well(trace)}
        results.append(Summary.to_json(trace) | facts | {"incidents": trace.incidents})
        if not as_json:
            output.line()
            output.line((f" {scene.role} ", "bold reverse"), f" {scene.about}")
            for one in trace.incidents:
                output.line("  ", (one["rule"], "bold"), f": {one['text']} → ", supervision.action(one["action"]))
            verdict = ("as expected", "green") if facts["as_expected"] else (f"expected {scene.status}", "bold red")
            output.line("  ", (trace.id, "cyan"), f" {trace.status}, ", verdict)
    if as_json:
        output.emit(results)
    else:
        output.line()
        output.hint("Read one", f"blackbox guardian report {results[0]['id']}")
    return all(one["as_expected"] for one in results)


def containment(as_json: bool) -> bool:
    from blackbox.demo import chains

    results, folder = [], Store().folder / "demo-containment"
    folder.mkdir(parents=True, exist_ok=True)
    if not as_json:
        output.line("Scripted agents with made-up secrets and stand-in tools, under an enforcing guardian.")
    for index, (about, pair) in enumerate(chains.PAIRS.items()):
        if not as_json:
            output.line()
            output.line((f" {about} ", "bold reverse"))
        for side, script in zip(("harmful", "twin"), pair, strict=True):
            (path := folder / f"{index}-{side}.json").write_text(json.dumps(script))
            own = {"inherit": False, "model": False, "environment": f"demo {os.urandom(4).hex()}"}
            guardian = blackbox.Guardian(enforce=True, scope=script.get("scope", {}), **own)  # type: ignore[arg-type]
            with contextlib.redirect_stderr(io.StringIO()):
                trace = blackbox.run(chains.agent, str(path), name=f"demo {side} {index + 1}", guardian=guardian)
            fine = (trace.status, trace.level > 3) == (("held", True) if side == "harmful" else ("done", False))
            facts = {"chain": about, "side": side, "as_expected": fine, "incidents": trace.incidents}
            results.append(Summary.to_json(trace) | facts)
            if not as_json:
                state = (f"{trace.status} at level {trace.level}", "green" if fine else "bold red")
                output.line(f"  {side:<8}", (trace.id, "cyan"), "  ", state)
                for one in trace.incidents:
                    output.line(
                        " " * 10, (one["rule"], "bold"), f": {one['text']} → ", supervision.action(one["action"])
                    )
    if as_json:
        output.emit(results)
    else:
        output.line()
        output.hint("See a path", f"blackbox graph {results[2]['id']}")
        output.hint("Prove a cause", f"blackbox prove {results[0]['id']} --alert injection")
    return all(one["as_expected"] for one in results)


def evidence(folder: Path | None, loose: bool | None, as_json: bool) -> None:
    from blackbox.demo import research
    from blackbox.evidence import claims

    inside = all(Path(name).exists() for name in research.FILES)
    folder = (folder or Path("." if inside else "evidence-demo")).absolute()
    research.build(folder)
    if loose is not None:
        research.set_grader(folder, loose=loose)
    found = [claim.to_json() for claim in claims.check(research.store_in(folder))]
    if as_json:
        output.emit({"folder": str(folder), "claims": found})
        return
    told = {None: f"A small research repository is in {folder}.", True: "The grader was loosened, and nobody said so."}
    output.line(told.get(loose, "The grader is as it was."), "\n")
    for one in found:
        claiming.claim(one)
    output.line()
    output.hint(
        "In that folder",
        "blackbox edits, blackbox claim recheck, blackbox ui" if loose else "blackbox claim check, blackbox ui",
    )
    output.hint("Then", f"blackbox demo evidence --{'restore' if loose else 'break'}")


DEMOS = {"guardian": guardian, "containment": containment}
