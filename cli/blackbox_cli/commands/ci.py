import os
import sys
from collections import Counter
from typing import Any

import click

import blackbox
from blackbox.api import take_limits
from blackbox.fixing import write_regression_test
from blackbox.regression import (
    FAILING_STATUSES,
    Pin,
    PinResult,
    PinSuite,
    describe_result,
    junit_report,
    markdown_report,
)
from blackbox.trace import brief, count
from blackbox_cli import hints, inputs, output
from blackbox_cli.render.differences import colour_sides
from blackbox_cli.tables import print_table
from blackbox_importers import replace_when_whole

# The keys of a check's JSON that describe the pin itself.
_PIN_KEYS = ("pin", "run", "name", "passed", "baseline")
# With more pins than this, those that are the same are only counted.
_MAX_LISTED = 20
_folder_option = click.option(
    "--dir", "folder", metavar="DIR", help="The pins' folder. By default, pins/ at the top of the repository."
)
_pins_argument = click.argument("names", nargs=-1, metavar="[PIN]...")


@click.group("ci")
def command() -> None:
    """Save runs as files in git, called pins, and replay them in CI with no store, key or network.

    \b
    Example:
      blackbox ci pin && git add pins
      blackbox ci run
    """


def _open_suite(folder: str | None, options: dict[str, Any]) -> PinSuite:
    limits = take_limits(options)
    return PinSuite(folder, options, limits)


@command.command("pin")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@_folder_option
@click.option(
    "--baseline", type=click.IntRange(0, 1000), default=0, metavar="N", help="Measure each pass rate with N live runs."
)
@inputs.trial_flags
@output.json_option
def pin_command(runs: tuple[str, ...], folder: str | None, baseline: int, as_json: bool, **flags: Any) -> None:
    """Write runs as files for git. By default: the latest passing run of each input, and proven failures.

    \b
    Example:
      blackbox ci pin
      blackbox ci pin 7c1e --baseline 30
    """
    suite = _open_suite(folder, inputs.trial_options(flags))
    with output.agent_output_to_stderr():
        written = suite.pin(runs, baseline)
    if as_json:
        output.print_json([_pin_to_json(pin) | {"changed": changed} for pin, changed in written])
    else:
        for pin, changed in written:
            output.print_line(
                "Pinned    " if changed else "Unchanged ",
                _path_label(pin),
                "  ",
                output.outcome_label(pin.trace),
                (f"  baseline {_format_baseline(pin)}", "dim"),
            )
    for note in suite.notes:
        output.print_note(note, err=True)
    if not as_json:
        output.print_hint("Commit them, and check them with", hints.check_pins([pin.path for pin, _ in written]))


def _pin_to_json(pin: Pin) -> dict[str, Any]:
    fields = PinResult(pin, "").to_json()
    return {key: fields[key] for key in _PIN_KEYS}


@command.command("run")
@_pins_argument
@_folder_option
@click.option(
    "--live", is_flag=True, help="Continue changed pins with the real model, and fail only if they pass less often."
)
@click.option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Also write them as Markdown; - is standard output.")
@inputs.trial_flags
@output.json_option
def run_command(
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
    with output.agent_output_to_stderr():
        results = _open_suite(folder, inputs.trial_options(flags)).run(names, live=live)
    for path, format_report in ((junit, junit_report), (markdown, markdown_report)):
        if path:
            with replace_when_whole(path) as file:
                file.write(format_report(results).encode())
    if "-" not in (junit, markdown):
        _print_results(results, names, as_json)
    _exit_if_findings(results)


@command.command("update")
@_pins_argument
@_folder_option
@click.option("--prune", is_flag=True, help="Remove the pins whose agent is gone.")
@click.option("--accept", is_flag=True, help="Also replace a pin that has regressed.")
@inputs.trial_flags
@output.json_option
def update_command(
    names: tuple[str, ...], folder: str | None, prune: bool, accept: bool, as_json: bool, **flags: Any
) -> None:
    """Replace each changed pin: by a newer stored run of its input, or else by a live one. Exit 1 if one is left.

    \b
    Example:
      blackbox ci update --prune
    """
    with output.agent_output_to_stderr():
        results = _open_suite(folder, inputs.trial_options(flags)).update(names, prune=prune, accept=accept)
    _print_results(results, names, as_json)
    _exit_if_findings(results)


@command.command("list")
@_folder_option
@click.option("--gone", is_flag=True, help="Only those whose agent can no longer be found.")
@output.json_option
def list_command(folder: str | None, gone: bool, as_json: bool) -> None:
    """List the pins, and how each stands against today's code.

    \b
    Example:
      blackbox ci list --gone
    """
    suite = _open_suite(folder, {})
    with output.agent_output_to_stderr():
        results = suite.replay(suite.pins(required=False))
    if gone:
        results = [result for result in results if result.status == "gone"]
    if as_json:
        output.print_json([result.to_json() for result in results])
    elif results:
        print_table(["pin", "outcome", "baseline", "today", ""], [_row(result) for result in results])
    elif gone:
        output.print_line("No pin's agent is gone.")
    else:
        output.print_line(f"No pins in {suite.folder}.")


def _row(result: PinResult) -> list[output.Part]:
    return [
        _path_label(result.pin),
        output.outcome_label(result.pin.trace),
        _format_baseline(result.pin),
        _status_label(result),
        brief(result.reason),
    ]


@command.command("test")
@click.argument("run")
@click.option("--output", "-o", "path", metavar="FILE", help="The test's file. By default, a new one in tests/.")
@click.option("--agent", metavar="MODULE:FUNCTION", help="The function to run, for an import.")
@output.json_option
def test_command(run: str, path: str | None, agent: str | None, as_json: bool) -> None:
    """Write a pytest test from a failure whose cause is proven. It fails until that cause is fixed.

    \b
    Example:
      blackbox ci test 7c1e
    """
    written = [os.path.relpath(file) for file in write_regression_test(blackbox.load(run), path, agent)]
    if as_json:
        output.print_json({"test": written[0], "files": written})
    else:
        output.print_line(f"Wrote {', '.join(written)}.")
        output.print_hint("It fails whenever the cause is there", f"pytest {written[0]}")


def _path_label(pin: Pin) -> output.Part:
    return os.path.relpath(pin.path), "cyan"


def _format_baseline(pin: Pin) -> str:
    passed, trials = pin.baseline
    return f"{passed} of {trials}"


def _status_label(result: PinResult) -> output.Part:
    return result.status, "bold red" if result.status in FAILING_STATUSES else "green"


def _exit_if_findings(results: list[PinResult]) -> None:
    if any(result.status in FAILING_STATUSES for result in results):
        sys.exit(1)


def _print_results(results: list[PinResult], names: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        output.print_json([result.to_json() for result in results])
        return
    for result in results:
        details = "" if result.status == "updated" else describe_result(result)
        if details or result.status != "same" or len(results) <= _MAX_LISTED:
            _print_result(result, details)
    counts = Counter(result.status for result in results)
    totals = ", ".join(f"{number} {status}" for status, number in counts.items())
    output.print_line((count(len(results), "pin"), "bold"), f": {totals}.")
    if counts["changed"]:
        live, update = hints.next_command("ci run", *names, "--live"), hints.next_command("ci update", *names)
        output.print_hint("If that is meant", f"{live}, {update}")
    if counts["gone"]:
        output.print_hint("To drop those whose agent is gone", hints.next_command("ci update", *names, "--prune"))


def _print_result(result: PinResult, details: str) -> None:
    parts = [_status_label(result), " " * (14 - len(result.status)), _path_label(result.pin)]
    if result.status == "same" and result.pin.trace.passed is False:
        parts.append(("  (a known failure)", "dim"))
    output.print_line(*parts)
    differences = result.divergence.differences if result.divergence else []
    for text, style in colour_sides(details.splitlines(), differences):
        output.print_line((f"    {text}", style))
