"""Proofs and diagnoses for people to read, drawn from their JSON so that a stored one looks the same."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from blackbox.trace.compare import ABSENT, Difference
from blackbox.trace.run import Trace
from blackbox.trace.text import brief, count
from blackbox_cli import output
from blackbox_cli.output import dollars, line
from blackbox_cli.render import reports as surveys
from blackbox_cli.render import run as story

_STYLES = {"proven": "bold green", "refuted": "bold red"}
_KINDS = {
    "bad_tool_result": "a bad tool result",
    "usual_mistake": "a mistake that the model usually makes here",
    "bad_luck": "bad luck: asked again, the model usually gets it right",
    "bad_input": "an input that a fork had changed",
}
_CHANGES = {"rerun": "calling it again", "args": "a change of the arguments"}
_SUSPECTS = 5


def stored(trace: Trace) -> None:
    for note in [note for note in trace.annotations if note["kind"] == "proof"][-3:]:
        line()
        proof(note["proof"])
        _staleness(trace, note)
    if latest := trace.annotation("diagnosis"):
        line()
        diagnosis(latest["diagnosis"])
        _staleness(trace, latest)
    for kind, tell in (("crash_test", surveys.crash_test), ("fleet", surveys.fleet)):
        if latest := trace.annotation(kind):
            line()
            tell(latest[kind])


def _staleness(trace: Trace, note: dict[str, Any]) -> None:
    from blackbox.evidence.claims import moved_since

    if changed := moved_since(trace, note):
        line(("Stale: ", "bold red"), f"since this proof, {'; '.join(changed[:3])}.")


def proof(found: dict[str, Any]) -> None:
    verdict = found["verdict"].replace("_", " ").capitalize() + " (judged on intent)" * found["judged_on_intent"]
    kind = found["changes"][0]["kind"]
    what = f"{_CHANGES.get(kind, f'a change of the {kind}')} at step {_numbers(found['steps'])}"
    line((verdict, _STYLES.get(found["verdict"], "bold yellow")), f", {what}: {found['reason']}.")
    _counts(found)
    _row("cost", f"{count(found['live_model_calls'], 'live model call')}, {dollars(found['cost'])}")
    _caveats(found)


def _counts(found: dict[str, Any]) -> None:
    for name in ("repaired", "control"):
        arm = found[name]
        unjudged = f", {arm['unjudged']} not judged" if arm["unjudged"] else ""
        _row(name, f"{arm['passed']} of {arm['trials']} passed{unjudged}")
    if found["exact"]:
        _row("gain", "exact: neither arm made a live call, so one run of each settles it")
    elif found["repaired"]["trials"]:
        low, high = found["interval"]
        _row("gain", f"{found['gain']:+.2f} (95% interval {low:+.2f} to {high:+.2f}), p = {found['p_value']:.2g}")


def _caveats(found: dict[str, Any]) -> None:
    notes = list(found["notes"])
    if found["judged_on_intent"]:
        notes.append("Some trials stopped at a held call, and were judged on intent: by the call that they attempted.")
    if found["stubs"]:
        notes.append(f"This rests on stubbed or simulated results of {', '.join(found['stubs'])}.")
    if found["judge"]:
        notes.append(f"Passing was decided by the judge model {found['judge']}, which can be wrong.")
    for note in notes:
        line(("Note: ", "yellow"), note)


def diagnosis(found: dict[str, Any], *, ranking: bool = False) -> None:
    for cause in found["causes"]:
        _cause(cause, len(found["causes"]))
    if found["causes"]:
        _counts(found["proof"])
    else:
        if not ranking:
            line(("No cause is proven", "bold yellow"), f": {found['stopped']}.")
        _suspects(found["suspects"], ranking)
    if found["trials"] or found["live_model_calls"]:
        calls = count(found["live_model_calls"], "live model call")
        _row("cost", f"{count(found['trials'], 'trial')}, {calls}, {dollars(found['cost'])}")
    if found["causes"]:
        _caveats(found["proof"])
    for note in found["notes"]:
        line(("Note: ", "yellow"), note)


def _cause(cause: dict[str, Any], causes: int) -> None:
    title = "Proven cause" if causes == 1 else f"Proven cause, one of {causes} that all need repair"
    line(
        (title, "bold green"),
        ": ",
        (f"step {cause['step']} ({brief(cause['name'], 60)})", "bold"),
        f", {_KINDS[cause['kind']]}",
    )
    for index, text in enumerate(cause["evidence"][:4]):
        _row("" if index else "evidence", text)
    _row("repair", cause["how"])
    changes = [Difference(one["field"], one.get("old", ABSENT), one.get("new", ABSENT)) for one in cause["diff"][:5]]
    story.contrast(changes, ("recorded", "repaired"), indent=12)
    if cause["reached"]:
        _row("reached", f"step{'s' * (len(cause['reached']) > 1)} {brief(_numbers(cause['reached']), 80)}")
    if alone := cause["alone"]:
        breaks = "breaks" if 2 * alone["failed"] > alone["trials"] else "does not break"
        _row("alone", f"it {breaks} a passing run: {alone['failed']} of {alone['trials']} failed with it put in")


def _suspects(suspects: list[dict[str, Any]], ranking: bool) -> None:
    shown = suspects[: 2 * _SUSPECTS if ranking else _SUSPECTS]
    if shown or ranking:
        line(("Suspects, likeliest first (not proven)" if shown else "The run has no steps.", "bold"))
    for suspect in shown:
        line(
            (f"  step {suspect['step']}", "bold"),
            f"  {suspect['kind']} {brief(suspect['name'], 60)}",
            (f"  {suspect['score']:.1f}", "dim"),
        )
        for text in suspect["evidence"][:3]:
            line(f"      {text}")
        for text in suspect["tried"]:
            line((f"      tried {text}", "dim"))
    if rest := len(suspects) - len(shown):
        line((f"  and {rest} more, which --json lists", "dim"))


def _row(label: str, text: str) -> None:
    line((f"  {label:<10}", "dim"), text)


def _numbers(steps: list[int]) -> str:
    return ", ".join(map(str, steps))


@contextlib.contextmanager
def watched(*, quietly: bool = False) -> Iterator[Callable[[Any], None]]:
    """Shows the estimate, and on a terminal a progress bar, on standard error."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from blackbox.causes.estimate import Estimate

    console = output.console()
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    # No thread redraws it: trials are forks of this process.
    bar = Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    task = bar.add_task("", total=None)

    def show(news: Any) -> None:
        if isinstance(news, Estimate):
            for text in [] if quietly else _estimate(news):
                line((text, "dim"), err=True)
            bar.update(task, total=news.model_calls[1] or None)
            if console.is_terminal and not quietly:
                bar.start()
        elif bar.live.is_started:
            spent = f"{count(news.trials, 'trial')}, {count(news.live_model_calls, 'call')}, {dollars(news.cost)}"
            bar.update(task, completed=news.live_model_calls, description=f"{spent} · {news.doing}", refresh=True)

    try:
        yield show
    except KeyboardInterrupt:
        console.print("The trials so far are kept. The same command continues from them.", soft_wrap=True)
        raise
    finally:
        if bar.live.is_started:
            bar.stop()


def _estimate(news: Any) -> list[str]:
    cost = "price unknown" if news.cost is None else " to ".join(dict.fromkeys(map(dollars, news.cost)))
    limit = "" if news.max_calls is None else f" It stops at {count(news.max_calls, 'call')}."
    calls = " to ".join(dict.fromkeys(f"{number:,}" for number in news.model_calls))
    lines = [f"Estimate: {news.trials[0]} to {news.trials[1]} trials, {calls} model calls, {cost}.{limit}"]
    if news.likely_held:
        lines.append(
            f"Likely to be held if called in a new way: {', '.join(news.likely_held)}. See --stub and --allow."
        )
    if news.resumed:
        lines.append(f"Continuing from {count(news.resumed, 'earlier result')}.")
    return lines
