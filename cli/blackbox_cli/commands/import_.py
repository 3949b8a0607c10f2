import os
import sys

import click

from blackbox.store import Store
from blackbox.trace import UsageError, brief, count, parse_time
from blackbox_cli import output
from blackbox_cli.render.progress import import_progress
from blackbox_cli.render.run import fidelity_label, print_missing
from blackbox_cli.tables import print_table
from blackbox_importers import FILE_KINDS, ImportedRun, Verdicts, file_kinds, read_files

_MAX_LISTED = 20


@click.command("import")
@click.argument("files", nargs=-1, metavar="[KIND] FILE...")
@click.option("--failed", is_flag=True, help="Mark the runs as failed.")
@click.option(
    "--passed-key",
    "--score",
    metavar="KEY",
    help="The score, or the key of a chat log, that says whether a run passed: reward, or 'accuracy>=0.8'.",
)
@click.option("--name", help="The name for the runs of chat logs and sessions. By default, the agent's or the file's.")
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
    """Import traces, agents' logs or bundles as runs.

    The content decides among OpenTelemetry, Langfuse, LangSmith, MLflow, Phoenix, Claude Code, Codex, Gemini CLI,
    OpenHands, SWE-agent, mini-swe-agent, ATIF, Inspect, vcrpy and plain chat logs. A KIND, such as otel, langfuse, chat
    or codex, takes only such files. FILE may be a folder or - for standard input, and may be gzip or zstd. Importing
    again adds only what is new. A pull takes its keys from $LANGFUSE_PUBLIC_KEY and $LANGFUSE_SECRET_KEY.

    \b
    Example:
      blackbox import ~/.claude/projects ~/.codex/sessions
      blackbox import otel spans.jsonl logs.jsonl --failed
      blackbox import chat runs.json --passed-key reward
      blackbox import langfuse --since 2h --score correct
    """
    kind = None
    if files and _is_kind(files[0]):
        kind, files = files[0], files[1:]
    verdicts = Verdicts(failed, passed_key)
    with import_progress() as progress:
        if trace_id or since or host:
            if files or kind not in (None, "langfuse") or not (trace_id or since):
                raise UsageError(
                    "To pull from a server, give no file: blackbox import langfuse --trace-id ID, or --since 2h"
                )
            from blackbox_importers import pull

            report = pull(list(trace_id), parse_time(since) if since else None, host, verdicts, progress)
        else:
            if not files and sys.stdin is not None and not sys.stdin.isatty():
                files = ("-",)
            report = read_files(files, kind, verdicts, name, progress, may_fork=True)
    if report.runs:
        Store().ship()
    if as_json and (report.runs or not report.problems):
        output.print_json([run.to_json() for run in report.runs])
    elif report.runs:
        _print_imported(report.runs)
    for note in report.notes[:_MAX_LISTED]:
        output.print_note(note, err=True)
    if len(report.notes) > _MAX_LISTED:
        output.print_note(f"And {count(len(report.notes) - _MAX_LISTED, 'more note')}.", err=True)
    report.or_raise()


def _is_kind(word: str) -> bool:
    """Say whether the first word names a format. People also call a folder `codex` or `inspect`."""
    return word in FILE_KINDS or (not os.path.exists(word) and word in file_kinds())


def _print_imported(runs: list[ImportedRun]) -> None:
    listed = [run for run in runs if not run.trial]
    headers = ["run", "name", "outcome", "fidelity", "models", "tools", "tokens", ""]
    print_table(headers, [_row(run) for run in listed[:_MAX_LISTED]])
    known = sum(not run.new for run in runs)
    ending = f", and {known:,} that the store had already." if known else "."
    output.print_line((f"Imported {count(len(runs) - known, 'new run')}", "bold"), ending)
    if incomplete := sum(run.incomplete for run in listed):
        output.print_line((f"Incomplete: {count(incomplete, 'run')}. `blackbox runs` marks each.", "yellow"))
    print_missing(_group_missing_by_fix(runs))
    first = next((run for run in listed if run.passed is False), runs[0])
    output.print_hint("Next", f"blackbox show {first.id}, blackbox diagnose {first.id} --rank-only")


def _row(run: ImportedRun) -> list[output.Part]:
    remark = ""
    if run.replaces:
        remark = f"replaces {', '.join(run.replaces)}"
    elif not run.new:
        remark = "already here"
    return [
        (run.id, "cyan"),
        brief(run.name, 28),
        output.outcome_label(run),
        ("incomplete", "yellow") if run.left_out else fidelity_label(run),
        f"{run.model_calls:,}",
        f"{run.tool_calls:,}",
        f"{run.input_tokens + run.output_tokens:,}",
        (remark, "dim"),
    ]


def _group_missing_by_fix(runs: list[ImportedRun]) -> list[dict[str, str]]:
    """Return what keeps these runs from being replayed, with one entry for each fix."""
    missing_by_fix: dict[str, list[str]] = {}
    for run in runs:
        if run.fidelity == "replayable":
            continue
        for item in run.missing:
            if item["what"] in run.left_out:  # a note on the run says so
                continue
            what = item["what"].partition(" (")[0]  # without the count of steps, which is one run's
            missing_by_fix.setdefault(item["fix"], []).append(what)
    return [{"what": "; ".join(dict.fromkeys(missing)), "fix": fix} for fix, missing in missing_by_fix.items()]
