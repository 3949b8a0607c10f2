import sys
from pathlib import Path

import click

from blackbox.store import Store
from blackbox.trace import UsageError
from blackbox_cli import demos, output


@click.command("demo")
@click.argument("which", type=click.Choice(["flaky", "guardian", "containment", "evidence"]), required=False)
@click.option("--model", metavar="ID", help="Use a real model from models.yaml instead of the scripted one.")
@click.option(
    "--dir", "folder", type=click.Path(path_type=Path), help="For `evidence`: its repository. [default: evidence-demo]"
)
@click.option(
    "--break/--restore", "loose", default=None, help="For `evidence`: quietly loosen its grader, or undo that."
)
@output.json_option
def command(which: str | None, model: str | None, folder: Path | None, loose: bool | None, as_json: bool) -> None:
    """Record a failing support agent, prove the line that is to blame, and verify a patch. The runs stay to explore.

    The agent is written to the folder blackbox_demo. It uses the real openai SDK against a scripted model on loopback,
    so it needs no key and no network. In `flaky` a tool is to blame instead. The other demos show supervision,
    containment and evidence.

    \b
    Example:
      blackbox demo
      blackbox demo --model gpt-5.4-mini
      blackbox demo guardian
    """
    if which != "evidence" and (folder or loose is not None):
        raise UsageError("--dir, --break and --restore are for: blackbox demo evidence")
    if which not in (None, "flaky") and model:
        raise UsageError(f"The {which} demo is scripted, and takes no --model.")
    if which in (None, "flaky"):
        demos.run_support_demo(model, as_json, flaky=which == "flaky")
    elif which == "evidence":
        demos.run_evidence_demo(folder, loose, as_json)
    else:
        Store().require_writable()
        run_demo = demos.run_guardian_demo if which == "guardian" else demos.run_containment_demo
        if not run_demo(as_json):
            sys.exit(1)
