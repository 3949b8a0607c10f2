import json
import shlex
import sys
from pathlib import Path

import click

import blackbox
from blackbox.config.models import load_catalog
from blackbox.config.settings import load_settings
from blackbox.demo import scripted
from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox_cli import demos, output
from blackbox_cli.commands import fork, replay
from blackbox_cli.render import proof as findings
from blackbox_cli.render import run as story


@click.command("demo")
@click.argument("which", type=click.Choice([*demos.DEMOS, "evidence"]), required=False)
@click.option("--model", metavar="ID", help="Use a real model from models.yaml instead of the scripted one.")
@click.option(
    "--dir", "folder", type=click.Path(path_type=Path), help="For `evidence`: its repository. [default: evidence-demo]"
)
@click.option(
    "--break/--restore", "loose", default=None, help="For `evidence`: quietly loosen its grader, or undo that."
)
@output.json_option
def command(which: str | None, model: str | None, folder: Path | None, loose: bool | None, as_json: bool) -> None:
    """Record a failing support agent, replay it, fork it, and prove the cause. The runs stay to explore.

    It uses the real openai SDK against a scripted model on loopback, so it needs no key and no network. The other
    demos show supervision, containment and evidence.

    \b
    Example:
      blackbox demo
      blackbox demo --model gpt-4o-mini
      blackbox demo guardian
    """
    if which != "evidence" and (folder or loose is not None):
        raise UsageError("--dir, --break and --restore are for: blackbox demo evidence")
    if which:
        if model:
            raise UsageError(f"The {which} demo is scripted, and takes no --model.")
        if which == "evidence":
            demos.evidence(folder, loose, as_json)
            return
        Store().require_writable()
        sys.exit(not demos.DEMOS[which](as_json))
    catalog, _ = load_catalog(), load_settings()
    if model and model != scripted.MODEL:
        catalog.ready(model)
    Store().require_writable()
    from blackbox.demo import support

    def chapter(title: str, typed: str = "") -> bool:
        if not as_json:
            output.line()
            output.line((f" {title} ", "bold reverse"), (f"  $ {typed}" if typed else "", "cyan"))
        return not as_json

    if chapter("1. Record"):
        who = f"the real model {model}" if model else "a scripted model on loopback (not a real one)"
        output.line(f"A support agent on the openai SDK and {who}.")
        output.line("The customer is due a refund, but one tool answers from a stale cache.")
    support.plant_fault()
    failed = blackbox.run(
        support.support_agent, support.QUESTION, model or scripted.MODEL, check=support.refunds_in_full
    )
    if failed.status == "error":
        raise UsageError(f"The demo could not reach its model ({failed.error}). Check that it is running and its key.")
    if chapter("2. Show", f"blackbox show {failed.id[:6]}"):
        story.tell(failed)
    replayed = blackbox.replay(failed)
    if chapter("3. Replay", f"blackbox replay {failed.id[:6]}"):
        replay.report(failed, replayed)
    stale = next((step for step in failed.steps if step.name == "get_refund_policy"), None)
    if stale:
        change, flag = (
            blackbox.Change("output", {"result": support.POLICY}),
            f"--result {shlex.quote(json.dumps(support.POLICY))}",
        )
    else:  # a real model may never ask for the policy
        stale, change, flag = failed.steps[-1], blackbox.Change("rerun"), "--rerun"
    fixed = blackbox.fork(failed, stale.number, change)
    if chapter("4. Fork", f"blackbox fork {failed.id[:6]} {stale.number} {flag}"):
        fork.report(failed, fixed)
    if chapter("5. Diagnose", f"blackbox diagnose {failed.id[:6]}") and failed.passed:
        output.line("This model was not misled, so there is no failure to diagnose.")
    with findings.watched(quietly=as_json or not model) as progress:
        found = None if failed.passed else blackbox.diagnose(failed, progress=progress, max_calls=300)
    if as_json:
        parts = {"run": failed, "replay": replayed, "fork": fixed, "diagnosis": found}
        head = {"model": model or scripted.MODEL, "scripted": not model}
        output.emit(head | {name: part and part.to_json() for name, part in parts.items()})
        return
    if found:
        findings.diagnosis(found.to_json())
    output.line()
    output.hint("The runs are yours to explore", f"blackbox runs, blackbox diff {failed.id[:6]} {fixed.id[:6]}")
