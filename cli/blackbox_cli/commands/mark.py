import click

from blackbox.runner import Criteria, TypedExpectation
from blackbox.store import Store
from blackbox.trace import ABSENT
from blackbox_cli import inputs, output


@click.command("mark")
@click.argument("run")
@click.argument("verdict", type=click.Choice(["pass", "fail"], case_sensitive=False))
@inputs.criteria_flags
@output.json_option
def command(run: str, verdict: str, expected: str | None, contains: str | None, as_json: bool) -> None:
    """Say whether a run passed. With --expected or --contains, its later forks are judged by that.

    \b
    Example:
      blackbox mark last fail --contains '$129'
    """
    store = Store()
    trace = store.load(run)
    expected_output = ABSENT if expected is None else TypedExpectation(inputs.text_value(expected))
    if contains:
        contains = inputs.text_value(contains)
    criteria = Criteria(expected=expected_output, contains=contains)
    store.annotate(trace, "mark", passed=verdict == "pass", criteria=criteria.to_json())
    if as_json:
        output.print_json(trace.to_json())
        return
    outcome = ("passed", "green") if trace.passed else ("failed", "red")
    output.print_line("Marked ", (trace.id, "cyan"), " as ", outcome, ".")
    if criteria and criteria.verdict_without_check(trace) != trace.passed:
        output.print_note(f"by the check you gave, this very run would {'fail' if trace.passed else 'pass'}.")
