"""The demos beside the first. Each says whether all went as it should."""

from __future__ import annotations

import contextlib
import io
import json
import os

import blackbox
from blackbox.store import Store
from blackbox.trace.run import Summary
from blackbox_cli import output, supervision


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


DEMOS = {"guardian": guardian, "containment": containment}
