import sys
from typing import Any

import click

from blackbox.evidence import Gate, check_decisions, list_decisions, wait_for_answer
from blackbox.guardian import answer_decision
from blackbox.store import Store, current_author
from blackbox.trace import say
from blackbox_cli import inputs, output
from blackbox_cli.render.guardian import print_decision

_timeout_option = click.option(
    "--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="Give up waiting after this long, with exit 1."
)


@click.group("decide", invoke_without_command=True)
@click.option("--all", "everything", is_flag=True, help="Also those that have been answered.")
@output.json_option
@click.pass_context
def command(context: click.Context, everything: bool, as_json: bool) -> None:
    """List the questions that wait for a person: those of agents, and the guardian's requests for approval.

    \b
    Example:
      blackbox decide
      blackbox decide answer d3f2a "add steps"
    """
    if context.invoked_subcommand:
        return
    store = Store()
    listed = check_decisions(store, list_decisions(store, waiting=not everything))
    if as_json:
        output.print_json(listed)
    elif listed:
        for decision in listed:
            print_decision(decision)
        output.print_hint("Answer one", "blackbox decide answer ID OPTION")
    else:
        output.print_line("Nothing is waiting.")


def _output_decision(decision: dict[str, Any], as_json: bool) -> None:
    (decision,) = check_decisions(Store(), [decision])
    if as_json:
        output.print_json(decision)
    else:
        print_decision(decision)


def _wait_and_print(name: str, timeout: float | None, as_json: bool) -> None:
    decision = wait_for_answer(Store(), name, timeout)
    _output_decision(decision, as_json)
    if not decision["answer"]:
        sys.exit(1)


@command.command("ask")
@click.argument("question")
@click.option("--option", "options", multiple=True, metavar="TEXT", help="One of the answers. [default: yes, no]")
@click.option("--evidence", multiple=True, metavar="CLAIM|RUN|TEXT", help="What the person should know.")
@click.option("--wait/--no-wait", default=True, help="Wait for the answer, which is the default.")
@_timeout_option
@output.json_option
def ask_command(
    question: str, options: tuple[str, ...], evidence: tuple[str, ...], wait: bool, timeout: float | None, as_json: bool
) -> None:
    """Ask a person, and wait for the answer.

    \b
    Example:
      blackbox decide ask "Drop the outliers?" --option drop --option keep --evidence c3f2a
    """
    gate = Gate(Store(), current_author("command line"))
    decision = gate.ask(inputs.text_value(question), options or ("yes", "no"), evidence)
    if wait:
        say(f"waiting for a person: blackbox decide answer {decision['id']} OPTION")
        _wait_and_print(decision["id"], timeout, as_json)
    else:
        _output_decision(decision, as_json)


@command.command("wait")
@click.argument("name", metavar="DECISION")
@_timeout_option
@output.json_option
def wait_command(name: str, timeout: float | None, as_json: bool) -> None:
    """Wait for the answer to a question that has been asked.

    \b
    Example:
      blackbox decide wait d3f2a --timeout 600
    """
    _wait_and_print(name, timeout, as_json)


@command.command("answer")
@click.argument("name", metavar="DECISION")
@click.argument("choice", metavar="OPTION")
@click.option("--why", metavar="TEXT", help="A reason, for the record and for whoever asked.")
@output.json_option
def answer_command(name: str, choice: str, why: str | None, as_json: bool) -> None:
    """Answer a question with one of its options.

    \b
    Example:
      blackbox decide answer d3f2a keep --why "They are real."
    """
    decision = answer_decision(Store(), name, choice, current_author("command line"), why=why)
    _output_decision(decision, as_json)
