import itertools

import click

import blackbox
from blackbox.causes.diff import Pair, diff
from blackbox.trace.text import brief, count, signature
from blackbox_cli import output
from blackbox_cli.render import run as story

_MARKS = {"same": ("=", "dim"), "changed": ("~", "yellow"), "added": ("+", "green"), "removed": ("-", "red")}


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
    found = diff(blackbox.load(left), blackbox.load(right))
    if as_json:
        output.emit(found.to_json())
        return
    labels = (found.left.id[:6], found.right.id[:6])
    if first := found.first:
        output.line(("First difference: ", "bold"), f"step {_numbers(first, ' / ')}, {_label(first)}")
        story.contrast(first.differences, labels)
        if not first.differences:
            output.line(f"  only in {labels[first.left is None]}")
        output.line()
        for same, group in itertools.groupby(found.pairs, lambda pair: pair.state == "same"):
            pairs = list(group)
            if same and len(pairs) > 3:
                output.line((f"= {count(len(pairs), 'equal step')}", "dim"))
                continue
            for pair in pairs:
                mark, style = _MARKS[pair.state]
                output.line((f"{mark} {_numbers(pair, ' '):<7} {_label(pair)}", style))
                story.contrast(pair.differences[:3] if pair is not first else [], labels, indent=4)
    else:
        output.line(
            f"No difference in the {count(len(found.pairs), 'step')}" + ("." if found.outcome else " or the outcome.")
        )
    if found.outcome:
        output.line()
        output.line(("Outcome", "bold"))
        story.contrast(found.outcome, labels)


def _numbers(pair: Pair, joiner: str) -> str:
    return joiner.join(dict.fromkeys(str(step.number) if step else "-" for step in (pair.left, pair.right)))


def _label(pair: Pair) -> str:
    step = pair.right or pair.left
    if step and step.kind == "tool" and not (pair.left and pair.right):
        return f"tool {brief(signature(step.name, step.plain_input))}"
    return step.label if step else ""
