import itertools

import click

import blackbox
from blackbox.causes import StepPair, compare_runs
from blackbox.trace import brief, count, signature
from blackbox_cli import output
from blackbox_cli.render.differences import print_differences

_MARKS = {"same": ("=", "dim"), "changed": ("~", "yellow"), "added": ("+", "green"), "removed": ("-", "red")}
# More equal steps in a row than this are only counted.
_MAX_EQUAL_STEPS = 3
_MAX_DIFFERENCES = 3


@click.command("diff")
@click.argument("left", metavar="RUN")
@click.argument("right", metavar="OTHER")
@output.json_option
def command(left: str, right: str, as_json: bool) -> None:
    """Compare two runs with their steps aligned, first difference first.

    \b
    Example:
      blackbox diff 7c1e last
    """
    comparison = compare_runs(blackbox.load(left), blackbox.load(right))
    if as_json:
        output.print_json(comparison.to_json())
        return
    labels = (comparison.left.id[:6], comparison.right.id[:6])
    steps = count(len(comparison.pairs), "step")
    if first := comparison.first:
        _print_first_difference(first, labels)
        output.print_line()
        _print_pairs(comparison.pairs, first, labels)
    elif comparison.outcome:
        output.print_line(f"No difference in the {steps}.")
    else:
        output.print_line(f"No difference in the {steps} or the outcome.")
    if comparison.outcome:
        output.print_line()
        output.print_line(("Outcome", "bold"))
        print_differences(comparison.outcome, labels)


def _print_first_difference(pair: StepPair, labels: tuple[str, str]) -> None:
    output.print_line(("First difference: ", "bold"), f"step {_step_numbers(pair, ' / ')}, {_step_label(pair)}")
    if pair.differences:
        print_differences(pair.differences, labels)
    else:
        left, right = labels
        output.print_line(f"  only in {left if pair.left else right}")


def _print_pairs(pairs: list[StepPair], first: StepPair, labels: tuple[str, str]) -> None:
    for same, group in itertools.groupby(pairs, lambda pair: pair.state == "same"):
        stretch = list(group)
        if same and len(stretch) > _MAX_EQUAL_STEPS:
            output.print_line((f"= {count(len(stretch), 'equal step')}", "dim"))
            continue
        for pair in stretch:
            mark, style = _MARKS[pair.state]
            output.print_line((f"{mark} {_step_numbers(pair, ' '):<7} {_step_label(pair)}", style))
            if pair is not first:
                print_differences(pair.differences[:_MAX_DIFFERENCES], labels, indent=4)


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
