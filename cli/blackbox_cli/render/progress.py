"""Estimates and progress bars, on standard error."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from blackbox.trace import count
from blackbox_cli.output import format_dollars, print_line, progress_console

TRIALS_ARE_KEPT = "The trials so far are kept. The same command continues from them."


@contextlib.contextmanager
def trial_progress(*, quiet: bool = False) -> Iterator[Callable[[Any], None]]:
    """Yield a `progress` function for trials, which prints the estimate and, on a terminal, draws a bar."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from blackbox.causes import Estimate

    console = progress_console()
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    # No thread redraws it: trials are forks of this process.
    bar = Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    task = bar.add_task("", total=None)

    def show(update: Any) -> None:
        if quiet:
            return
        if isinstance(update, Estimate):
            for text in _estimate_lines(update):
                print_line((text, "dim"), err=True)
            bar.update(task, total=update.model_calls[1] or None)
            if console.is_terminal:
                bar.start()
        elif bar.live.is_started:
            calls = update.live_model_calls
            spent = f"{count(update.trials, 'trial')}, {count(calls, 'call')}, {format_dollars(update.cost)}"
            arms = [f"{name} {arm['passed']} of {arm['trials']}" for name, arm in (update.arms or {}).items()]
            bar.update(task, completed=calls, description=f"{spent} · {', '.join(arms) or update.doing}", refresh=True)

    try:
        yield show
    except KeyboardInterrupt:
        console.print(TRIALS_ARE_KEPT, soft_wrap=True)
        raise
    finally:
        if bar.live.is_started:
            bar.stop()


def _estimate_lines(estimate: Any) -> list[str]:
    cost = "price unknown"
    if estimate.cost is not None:
        cost = _format_range(map(format_dollars, estimate.cost))
    calls = _format_range(f"{number:,}" for number in estimate.model_calls)
    fewest, most = estimate.trials
    lines = [f"Estimate: {fewest} to {most} trials, {calls} model calls, {cost}."]
    if estimate.max_calls is not None:
        lines[0] += f" It stops at {count(estimate.max_calls, 'call')}."
    if estimate.likely_held:
        tools = ", ".join(estimate.likely_held)
        lines.append(f"Likely to be held if called in a new way: {tools}. See --stub and --allow.")
    if estimate.resumed:
        lines.append(f"Continuing from {count(estimate.resumed, 'earlier result')}.")
    return lines


def _format_range(ends: Iterable[str]) -> str:
    """Return `LOW to HIGH`, or one value if the two are the same."""
    return " to ".join(dict.fromkeys(ends))


@contextlib.contextmanager
def import_progress() -> Iterator[Callable[..., None] | None]:
    """Yield a `progress` function for an import, which draws a bar, or None if standard error is no terminal."""
    console = progress_console()
    if not console.is_terminal:
        yield None
        return
    from rich.progress import Progress

    with Progress(console=console, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("reading", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)
