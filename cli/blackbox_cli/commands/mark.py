import click

from blackbox.runner import Criteria, TypedExpectation, is_marked, mark_run, undo_mark
from blackbox.store import Store
from blackbox.trace import ABSENT, Trace, UsageError
from blackbox_cli import inputs, output

_OUTCOMES = {True: ("passed", "green"), False: ("failed", "red"), None: ("not judged", "dim")}


@click.command("mark")
@click.argument("run")
@click.argument("verdict", type=click.Choice(["pass", "fail", "undo"], case_sensitive=False))
@inputs.criteria_flags
@output.json_option
def command(run: str, verdict: str, expected: str | None, contains: str | None, as_json: bool) -> None:
    """Mark a run as passed or failed. With --expected or --contains, also say what a good output is.

    Later forks and diagnoses of the run use that check. `undo` goes back to the outcome and the check that it was
    recorded with.

    \b
    Example:
      blackbox mark last fail --contains '$129'
      blackbox mark last undo
    """
    store = Store()
    trace = store.load(run)
    expected_output = ABSENT if expected is None else TypedExpectation(inputs.text_value(expected))
    if contains:
        contains = inputs.text_value(contains)
    criteria = Criteria(expected=expected_output, contains=contains)
    was_marked = is_marked(trace)
    if verdict != "undo":
        mark_run(store, trace, verdict == "pass", criteria)
    elif criteria:
        raise UsageError("`undo` takes no --expected or --contains. To change those, mark the run again.")
    else:
        undo_mark(store, trace)

    if as_json:
        output.print_json(trace.to_json())
    elif verdict == "undo":
        done = "Undid the mark of " if was_marked else "There is no mark to undo on "
        output.print_line(done, (trace.id, "cyan"), ". It stands as ", _OUTCOMES[trace.passed], ".")
    else:
        _print_mark(trace, criteria)


def _print_mark(trace: Trace, criteria: Criteria) -> None:
    output.print_line("Marked ", (trace.id, "cyan"), " as ", _OUTCOMES[trace.passed], ".")
    if criteria and criteria.verdict_without_check(trace) != trace.passed:
        output.print_note(f"by the check you gave, this very run would {'fail' if trace.passed else 'pass'}.")
