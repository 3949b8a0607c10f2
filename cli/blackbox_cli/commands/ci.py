import os
import sys
from collections import Counter
from typing import Any

import click

import blackbox
from blackbox.api.functions import take_limits
from blackbox.fixing import assertions
from blackbox.regression import reports
from blackbox.regression.checking import FINDINGS, Checked
from blackbox.regression.suite import Suite
from blackbox.trace.text import brief, count
from blackbox_cli import inputs, output
from blackbox_importers.exporting import replacing

_folder = click.option(
    "--dir", "folder", metavar="DIR", help="The pins' folder. By default, pins/ at the top of the repository."
)
_names = click.argument("names", nargs=-1, metavar="[PIN]...")


@click.group("ci")
def command() -> None:
    """Pin runs in git, and check today's code against them with no store, key or network.

    \b
    Example:
      blackbox ci pin && git add pins
      blackbox ci run
    """


def _suite(folder: str | None, flags: dict[str, Any]) -> Suite:
    options = inputs.trial_options(flags) if flags else {}
    return Suite(folder, options, take_limits(options))


@command.command("pin")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@_folder
@click.option(
    "--baseline", type=click.IntRange(0, 1000), default=0, metavar="N", help="Measure each pass rate with N live runs."
)
@inputs.trial_flags
@output.json_option
def pin(runs: tuple[str, ...], folder: str | None, baseline: int, as_json: bool, **flags: Any) -> None:
    """Write runs as files for git. By default: the latest passing run of each input, and proven failures.

    \b
    Example:
      blackbox ci pin
      blackbox ci pin 7c1e --baseline 30
    """
    suite = _suite(folder, flags)
    with output.agent_output_aside():
        written = suite.pin(runs, baseline)
    if as_json:
        output.emit(
            [
                {k: v for k, v in Checked(one, "").to_json().items() if k in _ABOUT} | {"changed": changed}
                for one, changed in written
            ]
        )
    for one, changed in () if as_json else written:
        rate = f"  baseline {one.baseline[0]} of {one.baseline[1]}"
        output.line(
            "Pinned    " if changed else "Unchanged ",
            (os.path.relpath(one.path), "cyan"),
            "  ",
            output.outcome(one.trace),
            (rate, "dim"),
        )
    for note in suite.notes:
        output.note(note)
    if not as_json:
        output.hint("Commit them, and check them with", "blackbox ci run")


_ABOUT = ("pin", "run", "name", "passed", "baseline")


@command.command("run")
@_names
@_folder
@click.option(
    "--live", is_flag=True, help="Carry changed pins on with the live model, and judge them by their baseline."
)
@click.option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Also write them as Markdown; - is standard output.")
@inputs.trial_flags
@output.json_option
def run(
    names: tuple[str, ...],
    folder: str | None,
    live: bool,
    junit: str | None,
    markdown: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Replay the pins against today's code. Exit 1 if one has changed or regressed, or its agent is gone.

    \b
    Example:
      blackbox ci run --junit report.xml
      blackbox ci run --live --max-cost 2
    """
    with output.agent_output_aside():
        results = _suite(folder, flags).run(names, live=live)
    for path, write in ((junit, reports.junit), (markdown, reports.markdown)):
        if path:
            with replacing(path) as file:
                file.write(write(results).encode())
    if "-" not in (junit, markdown):
        _tell(results, as_json)
    sys.exit(1 if any(result.status in FINDINGS for result in results) else 0)


@command.command("update")
@_names
@_folder
@click.option("--prune", is_flag=True, help="Remove the pins whose agent is gone.")
@click.option("--accept", is_flag=True, help="Also replace a pin that has regressed.")
@inputs.trial_flags
@output.json_option
def update(names: tuple[str, ...], folder: str | None, prune: bool, accept: bool, as_json: bool, **flags: Any) -> None:
    """Replace each changed pin: by a newer stored run of its input, or else by a live one. Exit 1 if one is left.

    \b
    Example:
      blackbox ci update --prune
    """
    with output.agent_output_aside():
        results = _suite(folder, flags).update(names, prune=prune, accept=accept)
    _tell(results, as_json)
    sys.exit(1 if any(result.status in FINDINGS for result in results) else 0)


@command.command("list")
@_folder
@click.option("--gone", is_flag=True, help="Only those whose agent can no longer be found.")
@output.json_option
def list_pins(folder: str | None, gone: bool, as_json: bool) -> None:
    """List the pins, and how each stands against today's code.

    \b
    Example:
      blackbox ci list --gone
    """
    suite = _suite(folder, {})
    with output.agent_output_aside():
        results = [one for one in suite.replay(suite.pins(required=False)) if one.status == "gone" or not gone]
    if as_json:
        output.emit([result.to_json() for result in results])
    elif results:
        rows: list[list[output.Part]] = [
            [
                (os.path.relpath(r.pin.path), "cyan"),
                output.outcome(r.pin.trace),
                "{} of {}".format(*r.pin.baseline),
                _status(r),
                brief(r.reason),
            ]
            for r in results
        ]
        output.table(["pin", "outcome", "baseline", "today", ""], rows)
    else:
        output.line("No pin's agent is gone." if gone else f"No pins in {suite.folder}.")


@command.command("test")
@click.argument("run")
@click.option("--output", "-o", "path", metavar="FILE", help="The test's file. By default, a new one in tests/.")
@click.option("--agent", metavar="M:F", help="The function to run, for an import.")
@output.json_option
def test(run: str, path: str | None, agent: str | None, as_json: bool) -> None:
    """Write a pytest test from a failure whose cause is proven. It fails until that cause is fixed.

    \b
    Example:
      blackbox ci test 7c1e
    """
    written = [os.path.relpath(one) for one in assertions.write_test(blackbox.load(run), path, agent)]
    if as_json:
        output.emit({"test": written[0], "files": written})
    else:
        output.line(f"Wrote {', '.join(written)}.")
        output.hint("It fails whenever the cause is there", f"pytest {written[0]}")


def _status(result: Checked) -> output.Part:
    return result.status, "bold red" if result.status in FINDINGS else "green"


def _tell(results: list[Checked], as_json: bool) -> None:
    if as_json:
        output.emit([result.to_json() for result in results])
        return
    for result in results:
        told = reports.details(result) if result.status != "updated" else ""
        if told or result.status != "same" or len(results) <= 20:
            known = "  (a known failure)" * (result.status == "same" and result.pin.trace.passed is False)
            output.line(
                _status(result),
                " " * (14 - len(result.status)),
                (os.path.relpath(result.pin.path), "cyan"),
                (known, "dim"),
            )
        for text in told.splitlines():
            output.line((f"    {text}", {"pinned:": "red", "now:": "green"}.get((text.split() or [""])[0], "")))
    counts = Counter(result.status for result in results)
    output.line(
        (count(len(results), "pin"), "bold"), ": ", ", ".join(f"{n} {status}" for status, n in counts.items()), "."
    )
    if counts["changed"]:
        output.hint("If that is meant", "blackbox ci run --live, blackbox ci update")
    if counts["gone"]:
        output.hint("To drop those whose agent is gone", "blackbox ci update --prune")
