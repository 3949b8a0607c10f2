import contextlib
import sys
from collections.abc import Iterator

import click

from blackbox.store import Store
from blackbox.trace.errors import UsageError
from blackbox.trace.text import brief, count
from blackbox.trace.times import moment
from blackbox_cli import output
from blackbox_cli.render import run as story
from blackbox_importers.importing import KINDS, Progress, Report, read_files
from blackbox_importers.verdicts import Verdicts

_SHOWN = 20


@click.command("import")
@click.argument("files", nargs=-1, metavar="[otel|langfuse|chat] FILE...")
@click.option("--failed", is_flag=True, help="Mark the runs as failed.")
@click.option(
    "--passed-key",
    "--score",
    metavar="KEY",
    help="The key of a chat log, or the Langfuse score, that says whether a run passed: reward, or 'accuracy>=0.8'.",
)
@click.option("--name", help="The name for the runs of a chat log. By default, the file's.")
@click.option("--trace-id", multiple=True, metavar="ID", help="Pull this trace from a Langfuse server.")
@click.option("--since", metavar="TIME", help="Pull from a Langfuse server all since 2h, 3d or 2026-12-24.")
@click.option("--host", metavar="URL", help="The Langfuse server. By default, $LANGFUSE_BASE_URL or $LANGFUSE_HOST.")
@output.json_option
def command(
    files: tuple[str, ...],
    failed: bool,
    passed_key: str | None,
    name: str | None,
    trace_id: tuple[str, ...],
    since: str | None,
    host: str | None,
    as_json: bool,
) -> None:
    """Import OpenTelemetry traces, Langfuse exports, chat logs or bundles as runs.

    Without a kind, the content decides. FILE may be a folder or - for standard input, and may be gzip or zstd.
    Importing twice adds nothing. A pull takes its keys from $LANGFUSE_PUBLIC_KEY and $LANGFUSE_SECRET_KEY.

    \b
    Example:
      blackbox import otel spans.jsonl logs.jsonl --failed
      blackbox import chat runs.json --passed-key reward
      blackbox import langfuse --since 2h --score correct
    """
    kind, paths = (files[0], files[1:]) if files and files[0] in KINDS else (None, files)
    verdicts = Verdicts(failed, passed_key)
    with _watched() as progress:
        if trace_id or since or host:
            if paths or kind not in (None, "langfuse") or not (trace_id or since):
                raise UsageError(
                    "To pull from a server, give no file: blackbox import langfuse --trace-id ID, or --since 2h"
                )
            from blackbox_importers.pulling import pull

            report = pull(list(trace_id), moment(since) if since else None, host, verdicts, progress)
        else:
            piped = () if paths or sys.stdin is None or sys.stdin.isatty() else ("-",)
            report = read_files(paths or piped, kind, verdicts, name, progress)
    if report.runs:
        Store().ship()
    if as_json and (report.runs or not report.problems):
        output.emit([run.to_json() for run in report.runs])
    elif report.runs:
        _tell(report)
    for note in report.notes[:_SHOWN]:
        output.note(note)
    report.or_raise()


def _tell(report: Report) -> None:
    runs = report.runs
    rows: list[list[output.Part]] = [
        [
            (run.id, "cyan"),
            brief(run.name, 28),
            output.outcome(run),
            story.fidelity(run),
            *(f"{number:,}" for number in (run.model_calls, run.tool_calls, run.input_tokens + run.output_tokens)),
            (f"replaces {', '.join(run.replaces)}" if run.replaces else "" if run.new else "already here", "dim"),
        ]
        for run in runs
        if not run.trial
    ]
    output.table(["run", "name", "outcome", "fidelity", "models", "tools", "tokens", ""], rows[:_SHOWN])
    known = sum(not run.new for run in runs)
    output.line(
        (f"Imported {count(len(runs) - known, 'new run')}", "bold"),
        f", and {known:,} that the store had already." if known else ".",
    )
    fixes: dict[str, dict[str, None]] = {}
    for lack in (lack for run in runs if run.fidelity != "replayable" for lack in run.missing):
        fixes.setdefault(lack["fix"], {})[lack["what"].partition(" (")[0]] = None
    story.missing([{"what": ", ".join(what), "fix": fix} for fix, what in fixes.items()])
    first = next((run for run in runs if run.passed is False and not run.trial), runs[0])
    output.hint("Next", f"blackbox show {first.id}, blackbox diagnose {first.id} --rank-only")


@contextlib.contextmanager
def _watched() -> Iterator[Progress | None]:
    """A progress bar on standard error, if that is a terminal."""
    console = output.console()
    if not console.is_terminal:
        yield None
        return
    from rich import progress

    with progress.Progress(console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("reading", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)
