import click

from blackbox.asking import ask
from blackbox.trace import brief
from blackbox_cli import output


@click.command("ask")
@click.argument("words", nargs=-1, required=True, metavar="QUESTION")
@click.option("--model", metavar="MODEL", help="Use this model, instead of the one that models.yaml names.")
@output.json_option
def command(words: tuple[str, ...], model: str | None, as_json: bool) -> None:
    """Answer a question from the stored runs, and cite the steps. Lists and totals need no model.

    \b
    Example:
      blackbox ask "why did last night's runs fail?"
    """
    answer = ask(" ".join(words), model=model)
    if as_json:
        output.print_json(answer.to_json())
        return
    output.print_line(answer.answer)
    for row in answer.citations:
        output.print_line()
        output.print_line((f"[{row.number}] ", "bold"), brief(row.text, 400))
        if row.command:
            output.print_line("    ", (row.command, "cyan"))
    for note in answer.notes:
        output.print_note(note, err=True)
