import click

from blackbox.asking import ask
from blackbox.trace.text import brief
from blackbox_cli import output


@click.command("ask")
@click.argument("words", nargs=-1, required=True, metavar="QUESTION")
@click.option("--model", metavar="MODEL", help="Use this model, instead of the one that models.yaml names.")
@output.json_option
def command(words: tuple[str, ...], model: str | None, as_json: bool) -> None:
    """Answer a question from the stored runs, and cite the steps. With no model, search for its words.

    \b
    Example:
      blackbox ask "why did last night's runs fail?"
    """
    found = ask(" ".join(words), model=model)
    if as_json:
        output.emit(found.to_json())
        return
    output.line(found.answer)
    for row in found.citations:
        output.line()
        output.line((f"[{row.number}] ", "bold"), brief(row.text, 400))
        if row.command:
            output.line("    ", (row.command, "cyan"))
    for note in found.notes:
        output.note(note)
