"""Proofs and diagnoses in a terminal, drawn from their JSON so that a stored one looks the same."""

from __future__ import annotations

from typing import Any

from blackbox.trace import Trace, brief, count
from blackbox_cli.output import format_dollars, format_numbers, print_line, print_note
from blackbox_cli.render.differences import difference_from_json, print_differences
from blackbox_cli.render.reports import print_crash_test, print_fleet_test

_VERDICT_STYLES = {"proven": "bold green", "refuted": "bold red"}
_CAUSE_KINDS = {
    "bad_instruction": "an instruction that misleads the model",
    "misleading_content": "content that misleads the model",
    "lost_context": "the agent had something that it did not send",
    "bad_code": "a fault in the code",
    "bad_setting": "a bad setting",
    "bad_tool_result": "a bad tool result",
    "usual_mistake": "a mistake that the model usually makes here",
    "bad_luck": "bad luck: asked again, the model usually gets it right",
    "bad_input": "an input that a fork had changed",
}
_CHANGE_KINDS = {"rerun": "calling it again", "args": "a change of the arguments"}
_MAX_STORED_PROOFS = 3
_MAX_PATCH_LINES = 8
_MAX_SUSPECTS = 5
_MAX_SUSPECTS_IN_RANKING = 10


def print_stored_findings(trace: Trace) -> None:
    """Print a run's latest proofs, diagnosis, crash test and fleet test."""
    from blackbox.causes import standing_proofs

    proofs = standing_proofs(trace)
    proven = [annotation for annotation in proofs if annotation["proof"]["verdict"] == "proven"]
    shown = proofs[-_MAX_STORED_PROOFS:]
    if proven and proven[-1] not in shown:
        shown.insert(0, proven[-1])
    for annotation in shown:
        print_line()
        print_proof(annotation["proof"])
        warn_if_stale(trace, annotation)
    if latest := trace.annotation("diagnosis"):
        print_line()
        print_diagnosis(latest["diagnosis"])
        warn_if_stale(trace, latest)
        note_later_attempt(trace, "diagnosis")
    if latest := trace.annotation("crash_test"):
        print_line()
        print_crash_test(latest["crash_test"])
        note_later_attempt(trace, "crash_test")
    if latest := trace.annotation("fleet"):
        print_line()
        print_fleet_test(latest["fleet"])
        note_later_attempt(trace, "fleet")


def note_later_attempt(trace: Trace, kind: str) -> None:
    """Say how a later attempt ended that did not take the place of the run's finding of this kind."""
    from blackbox.causes import later_attempt

    if attempt := later_attempt(trace, kind):
        result = attempt["result"]
        ending = result.get("stopped") or result.get("reason") or "it proved less"
        check = f" In it, a trial passed if {result['check']}." if result.get("check") else ""
        print_note(f"A later attempt did not take its place: {ending}.{check}")


def warn_if_stale(trace: Trace, annotation: dict[str, Any]) -> None:
    from blackbox.evidence import changed_since

    if changed := changed_since(trace, annotation):
        print_line(("Stale: ", "bold red"), f"since this proof, {'; '.join(changed[:3])}.")


def print_proof(proof: dict[str, Any]) -> None:
    verdict = proof["verdict"].replace("_", " ").capitalize()
    if proof["judged_on_intent"]:
        verdict += " (judged on intent)"
    style = _VERDICT_STYLES.get(proof["verdict"], "bold yellow")
    kind = proof["changes"][0]["kind"]
    change = _CHANGE_KINDS.get(kind, f"a change of the {kind}")
    print_line((verdict, style), f", {change} at step {format_numbers(proof['steps'])}: {proof['reason']}.")
    print_arms(proof)
    print_row("cost", f"{count(proof['live_model_calls'], 'live model call')}, {format_dollars(proof['cost'])}")
    print_caveats(proof)


def print_arms(proof: dict[str, Any]) -> None:
    for name in ("repaired", "control"):
        arm = proof[name]
        passes = f"{arm['passed']} of {arm['trials']} passed"
        if arm["unjudged"]:
            passes += f", {arm['unjudged']} not judged"
        print_row(name, passes)
    if proof["exact"]:
        print_row("gain", "exact: neither arm made a live call, so one run of each settles it")
    elif proof["repaired"]["trials"]:
        low, high = proof["interval"]
        print_row("gain", f"{proof['gain']:+.2f} (95% interval {low:+.2f} to {high:+.2f}), p = {proof['p_value']:.2g}")
    print_check(proof)


def print_check(finding: dict[str, Any]) -> None:
    if check := finding.get("check"):
        print_row("passes if", check)


def print_caveats(proof: dict[str, Any]) -> None:
    for note in proof["notes"]:
        print_note(note)
    if proof["judged_on_intent"]:
        print_note("Some trials stopped at a held call, and were judged on intent: by the call that they attempted.")
    if proof["stubs"]:
        print_note(f"This rests on stubbed or simulated results of {', '.join(proof['stubs'])}.")
    if proof["judge"]:
        print_note(f"Passing was decided by the judge model {proof['judge']}, which can be wrong.")


def print_diagnosis(diagnosis: dict[str, Any], *, rank_only: bool = False) -> None:
    causes = diagnosis["causes"]
    if causes:
        for cause in causes:
            print_cause(cause, len(causes))
        print_arms(diagnosis["proof"])
        _print_path(causes[0])
    elif rank_only and not diagnosis["suspects"]:
        print_line(("The run has no steps.", "bold"))
    elif rank_only:
        _print_suspects(diagnosis["suspects"], _MAX_SUSPECTS_IN_RANKING)
    else:
        print_line(("No cause is proven", "bold yellow"), f": {diagnosis['stopped']}.")
        _print_suspects(diagnosis["suspects"], _MAX_SUSPECTS)
        print_check(diagnosis)
    if not any(cause.get("source") or cause.get("text") for cause in causes):
        _print_rows("ruled out", diagnosis.get("ruled_out", []))
    if diagnosis["trials"] or diagnosis["live_model_calls"]:
        calls = count(diagnosis["live_model_calls"], "live model call")
        print_row("cost", f"{count(diagnosis['trials'], 'trial')}, {calls}, {format_dollars(diagnosis['cost'])}")
    if causes:
        print_caveats(diagnosis["proof"])
    for note in diagnosis["notes"]:
        print_note(note)


def print_cause(cause: dict[str, Any], total_causes: int) -> None:
    title = "Proven cause"
    if total_causes > 1:
        title += f", one of {total_causes} that all need repair"
    step = f"step {cause['step']} ({brief(cause['name'], 60)})"
    source = cause.get("source")
    place = f"{source['file']}:{source['line']}" if source else step
    print_line((title, "bold green"), ": ", (place, "bold"), f", {_CAUSE_KINDS.get(cause['kind'], cause['kind'])}")
    if source:
        print_line((f"  {source['line']:>7} | ", "dim"), (brief(source["text"], 200), "bold"))
    _print_rows("evidence", cause["evidence"][:4])
    print_row("change", cause["how"])
    if isinstance(cause["repair"], str):  # a patch
        _print_patch_lines(cause["repair"])
    if not cause.get("path"):
        differences = [difference_from_json(fields) for fields in cause["diff"][:5]]
        print_differences(differences, ("recorded", "repaired"), indent=12)
    if alone := cause["alone"]:
        breaks = "breaks" if 2 * alone["failed"] > alone["trials"] else "does not break"
        print_row("alone", f"it {breaks} a passing run: {alone['failed']} of {alone['trials']} failed with it put in")


def _print_patch_lines(patch: str) -> None:
    changed = [line for line in patch.splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")]
    for line in changed[:_MAX_PATCH_LINES]:
        print_line(" " * 12, (f"{line[:1]} {brief(line[1:], 160)}", "green" if line[:1] == "+" else "red"))


def _print_path(cause: dict[str, Any]) -> None:
    """Print the way from the cause to the wrong answer, with what a repaired trial did at each point."""
    for index, entry in enumerate(cause.get("path", ())):
        place = f"step {entry['step']}" if entry["step"] else "output"
        print_line((f"  {'' if index else 'path':<10}", "dim"), f"{place:<9}", (entry["recorded"], "red"))
        if entry["repaired"]:
            print_line(" " * 12, (f"{'repaired':<9}", "dim"), (entry["repaired"], "green"))


def _print_suspects(suspects: list[dict[str, Any]], limit: int) -> None:
    if suspects:
        print_line(("Suspects, likeliest first (not proven)", "bold"))
    for suspect in suspects[:limit]:
        print_line(
            (f"  step {suspect['step']}", "bold"),
            f"  {suspect['kind']} {brief(suspect['name'], 60)}",
            (f"  {suspect['score']:.1f}", "dim"),
        )
        for text in suspect["evidence"][:3]:
            print_line(f"      {text}")
        for text in suspect["tried"]:
            print_line((f"      tried {text}", "dim"))
    if len(suspects) > limit:
        print_line((f"  and {len(suspects) - limit} more, which --json lists", "dim"))


def _print_rows(label: str, texts: list[str]) -> None:
    for index, text in enumerate(texts):
        print_row("" if index else label, text)


def print_row(label: str, text: str) -> None:
    print_line((f"  {label:<10}", "dim"), text)
