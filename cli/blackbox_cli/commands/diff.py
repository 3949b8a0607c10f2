import itertools
import re

import click

import blackbox
from blackbox.causes import Diff, StepPair, compare_runs, compare_steps
from blackbox.trace import Difference, UsageError, brief, count, signature
from blackbox_cli import output
from blackbox_cli.render.differences import print_differences
from blackbox_cli.render.request_diff import print_request_diff

_MARKS = {"same": ("=", "dim"), "changed": ("~", "yellow"), "added": ("+", "green"), "removed": ("-", "red")}
# More equal steps in a row than this are only counted.
_MAX_EQUAL_STEPS = 3
_MAX_FIELDS = 20


@click.command("diff")
@click.argument("left", metavar="RUN[:STEP]")
@click.argument("right", metavar="OTHER[:STEP]")
@click.option("--full", is_flag=True, help="Shorten nothing: print every message, line and field that differs.")
@output.json_option
def command(left: str, right: str, full: bool, as_json: bool) -> None:
    """Compare two runs with their steps aligned, or two steps, and show what the model saw differently.

    A step alone, as in `:5`, is one of the other side's run. If only one side names a step, it is compared with the
    step that lines up with it.

    \b
    Example:
      blackbox diff 7c1e last
      blackbox diff 7c1e:3 last:5
      blackbox diff last:3 :5
    """
    (left_run, left_step), (right_run, right_step) = _parse_side(left), _parse_side(right)
    old, new = blackbox.load(left_run or right_run or "last"), blackbox.load(right_run or left_run or "last")
    of_runs = left_step is None and right_step is None
    comparison = compare_runs(old, new) if of_runs else compare_steps(old, left_step, new, right_step)
    if as_json:
        output.print_json(comparison.to_json())
        return
    with output.buffered():
        if of_runs:
            _print_runs(comparison, full)
        else:
            _print_steps(comparison, full)


def _parse_side(given: str) -> tuple[str, int | None]:
    run, colon, step = given.partition(":")
    if not given or (colon and not re.fullmatch(r"[0-9]{1,9}", step)):
        raise UsageError(f"`{given}` names no run or step. Give a run, or a run and a step's number, as in last:3.")
    return run, int(step) if colon else None


def _print_steps(comparison: Diff, full: bool) -> None:
    pair = comparison.pairs[0]
    assert pair.left and pair.right
    labels = (f"{comparison.left.id[:6]}:{pair.left.number}", f"{comparison.right.id[:6]}:{pair.right.number}")
    output.print_line((f"- {labels[0]} {pair.left.label}", "red"))
    output.print_line((f"+ {labels[1]} {pair.right.label}", "green"))
    if pair.state == "same":
        output.print_line("No difference.")
    _print_pair(pair, labels, 2, full)


def _print_runs(comparison: Diff, full: bool) -> None:
    labels = (comparison.left.id[:6], comparison.right.id[:6])
    steps = count(len(comparison.pairs), "step")
    if first := comparison.first:
        output.print_line(("First difference: ", "bold"), f"step {_step_numbers(first, ' / ')}, {_step_label(first)}")
        if first.state != "changed":
            output.print_line(f"  only in {labels[0] if first.left else labels[1]}")
        _print_pair(first, labels, 2, full)
        output.print_line()
        _print_pairs(comparison.pairs, first, labels, full)
    elif comparison.outcome:
        output.print_line(f"No difference in the {steps}.")
    else:
        output.print_line(f"No difference in the {steps} or the outcome.")
    if comparison.outcome:
        output.print_line()
        output.print_line(("Outcome", "bold"))
        _print_fields(comparison.outcome, labels, 2, full)


def _print_pair(pair: StepPair, labels: tuple[str, str], indent: int, full: bool) -> None:
    print_request_diff(pair.sent, labels, indent, full)
    _print_fields(pair.others, labels, indent, full)


def _print_fields(differences: list[Difference], labels: tuple[str, str], indent: int, full: bool) -> None:
    places = [place for difference in differences for place in difference.places()]
    shown = places if full else places[:_MAX_FIELDS]
    print_differences(shown, labels, indent)
    if left_out := len(places) - len(shown):
        output.print_line(" " * indent, (f"and {count(left_out, 'more difference')} (--full shows them)", "dim"))


def _print_pairs(pairs: list[StepPair], first: StepPair, labels: tuple[str, str], full: bool) -> None:
    for same, group in itertools.groupby(pairs, lambda pair: pair.state == "same"):
        stretch = list(group)
        if same and len(stretch) > _MAX_EQUAL_STEPS:
            output.print_line((f"= {count(len(stretch), 'equal step')}", "dim"))
            continue
        for pair in stretch:
            mark, style = _MARKS[pair.state]
            output.print_line((f"{mark} {_step_numbers(pair, ' '):<7} ", style), (_step_label(pair), style))
            if pair is not first:
                _print_pair(pair, labels, 4, full)


def _step_numbers(pair: StepPair, separator: str) -> str:
    """Return the step's number in each run, or only one if they are the same."""
    left, right = (str(step.number) if step else "-" for step in (pair.left, pair.right))
    if left == right:
        return left
    return f"{left}{separator}{right}"


def _step_label(pair: StepPair) -> str:
    step = pair.right or pair.left
    if step is None:
        return ""
    if step.kind == "tool" and not (pair.left and pair.right):
        return f"tool {brief(signature(step.name, step.plain_input))}"
    return step.label
