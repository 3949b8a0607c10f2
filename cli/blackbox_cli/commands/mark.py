import click

from blackbox.runner.criteria import Criteria, Typed
from blackbox.store import Store
from blackbox.trace.compare import ABSENT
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
    criteria = Criteria(
        None,
        ABSENT if expected is None else Typed(inputs.text_value(expected)),
        contains and inputs.text_value(contains),
    )
    store.annotate(trace, "mark", passed=verdict == "pass", criteria=criteria.to_json())
    if as_json:
        output.emit(trace.to_json())
        return
    output.line("Marked ", (trace.id, "cyan"), " as ", ("passed", "green") if trace.passed else ("failed", "red"), ".")
    if criteria and criteria.without_check(trace) != trace.passed:
        output.line(
            ("Note: ", "yellow"), f"by the check you gave, this very run would {'fail' if trace.passed else 'pass'}."
        )
