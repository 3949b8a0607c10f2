"""Starting and ending a recording. The guardian is loaded only for a run that has one."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from blackbox.config.settings import mentions
from blackbox.engine.scope import Scope
from blackbox.engine.session import Session, session_of
from blackbox.runner import record
from blackbox.runner.target import Target
from blackbox.trace.errors import UsageError, say
from blackbox.trace.run import Trace

if TYPE_CHECKING:
    from blackbox.guardian.settings import Guardian


def start(
    target: Target, name: str | None, *, keep: bool, workspace: str | None = None, restartable: bool = True
) -> Session:
    if target.guardian or (target.guardian is None and mentions("guardian")):
        from blackbox.guardian import running

        if guardian := _guardian_of(target):
            target = dataclasses.replace(target, guardian=guardian)
            return running.start(target, guardian, name, keep=keep, workspace=workspace, restartable=restartable)
    return record.start_recording(target, name, keep=keep, workspace=workspace)


def _guardian_of(target: Target) -> Guardian | None:
    from blackbox.guardian.settings import resolve_guardian

    try:
        return resolve_guardian(target.guardian)
    except UsageError as error:
        raise UsageError(
            f"`{target.name}` was not started, because its guardian's limits cannot be read. {error}"
        ) from None


def adopt_guardian(scope: Scope, target: Target) -> None:
    """Let a sub-agent's guardian take charge of a live run that has none."""
    session = session_of(scope)
    if not target.guardian or session.rerun:
        return
    known = session.memo.setdefault("guardians", [])
    if target.guardian in known:
        return
    known.append(target.guardian)
    if session.supervisor:
        say(f"warning: `{target.name}` runs inside another supervised run, whose guardian and budgets apply instead.")
    else:
        from blackbox.guardian import running

        if guardian := _guardian_of(target):
            running.adopt(session, guardian)


def after_rollbacks(trace: Trace) -> Trace:
    """Carry out the rollbacks that the guardian has ordered, and return the run after them."""
    if trace.restart_at:
        from blackbox.guardian.resuming import restarted

        return restarted(trace, trace.target)
    return trace


async def aafter_rollbacks(trace: Trace) -> Trace:
    if trace.restart_at:
        from blackbox.guardian.resuming import arestarted

        return await arestarted(trace, trace.target)
    return trace
