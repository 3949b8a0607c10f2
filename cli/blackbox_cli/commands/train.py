import click

from blackbox.causes import Training, retrain, undo_training
from blackbox.store import Store
from blackbox.trace import count
from blackbox_cli import output


@click.command("train")
@click.option("--undo", is_flag=True, help="Go back to the weights from before the last training.")
@output.json_option
def command(undo: bool, as_json: bool) -> None:
    """Train the ranker and the step checker on the causes that were proven in this store. No model is asked.

    It starts from the shipped weights, and keeps the new ones only if they do no worse on held-out runs. Exit 1 if it
    keeps none.

    \b
    Example:
      blackbox train
      blackbox train --undo
    """
    store = Store()
    if undo:
        weights = undo_training(store.folder)
        if as_json:
            output.print_json({"weights": weights})
        else:
            output.print_line(f"The {weights} weights are in use again.")
        return
    training = retrain(store)
    if as_json:
        output.print_json(training.to_json())
    else:
        _print_training(training)
    if not training.kept:
        raise SystemExit(1)


def _print_training(training: Training) -> None:
    learned_from = f"{count(training.failures, 'proven failure')} and {count(training.passing, 'passing run')}"
    output.print_line((f"Trained on {learned_from}.", "bold"))
    output.print_line((f"  {f'Held out by {training.held_out_by}':<38}{'shipped':>8}{'trained':>9}", "dim"))
    before, after = training.before, training.after
    for label, old, new in (
        ("cause ranked first", before.first, after.first),
        ("cause among the first three", before.first_three, after.first_three),
        ("cause flagged by the checker", before.caught, after.caught),
        ("passing runs with a flagged step", before.false_alarms, after.false_alarms),
    ):
        output.print_line(f"  {label:<38}{old:>8}{new:>9}")
    if training.held_out_by == "run":
        output.print_note("every failure had the same input, so this says nothing about other tasks.")
    if training.kept:
        output.print_line(f"Kept the new {' and '.join(training.kept)}, in {training.file}.")
        output.print_hint("To go back", "blackbox train --undo")
    else:
        output.print_line("The new weights do worse than the shipped ones, so nothing was changed.")
