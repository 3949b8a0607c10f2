import sys
from typing import Any

import click

import blackbox
from blackbox.api import prepare_rerun
from blackbox.store import Store
from blackbox.trace import count
from blackbox_cli import inputs, output
from blackbox_cli.render.run import CUT_SHORT, print_fork


@click.command("fork")
@click.argument("run")
@click.argument("step", type=int)
@inputs.change_flags
@inputs.rerun_flags
@inputs.pdb_flag
@output.json_option
def command(run: str, step: int, as_json: bool, **flags: Any) -> None:
    """Replay up to STEP, change it, and run on live. The result is a new run; RUN never changes.

    Unchanged calls are replayed. A new call of a tool that writes is held unless you --allow it, and a tool that
    moves money never executes. A value may be @file. Exit 1 if the fork was held or diverged.

    \b
    Example:
      blackbox fork last 2 --result '{"rain": true}'
      blackbox fork 7c1e 3 --model gpt-6.1-terra --stub send_email='"sent"'
    """
    parent = blackbox.load(run)
    options = inputs.rerun_options(flags)
    Store(parent.store).require_writable()
    change = inputs.change_from(flags, parent.step(step), imported=parent.imported)
    # This is `blackbox.fork` without its line on standard error, which would repeat what is printed below.
    prepared = prepare_rerun(parent, **options)
    with output.agent_output_to_stderr():
        prepared = prepared.on_fitting_source(step, change)
        child = prepared.run(prepared.with_change(step, change))
    if as_json:
        output.print_json(child.to_json() | {"savings": vars(blackbox.savings(child))})
    else:
        print_fork(parent, child)
        if child.written:
            output.print_hint(
                f"It changed {count(len(child.written), 'file')}, in private", f"blackbox files {child.id}"
            )
        output.print_hint("Compare them", f"blackbox diff {parent.id} {child.id}")
    if child.status in CUT_SHORT:
        sys.exit(1)
