"""Recording a command under a guardian, which stays in this process."""

from __future__ import annotations

import dataclasses
from typing import Any, cast

from blackbox.engine.session import Session
from blackbox.guardian.resuming import restarted
from blackbox.guardian.running import PreparedGuardian
from blackbox.guardian.settings import Guardian, resolve_guardian
from blackbox.runner.process.launch import Launch
from blackbox.runner.process.record import call_command, start_recording_command
from blackbox.trace.run import Trace


def record_command(argv: list[str], guardian: Guardian | None, **options: Any) -> tuple[Trace, int]:
    """Record a command, and return the run and the command's exit code, which is negative for a signal."""
    prepared = headers = None
    if guardian:
        prepared = PreparedGuardian(guardian)
        headers = prepared.headers

    def adopt_guardian(session: Session, settings: dict[str, Any]) -> None:
        """Take on the program's own guardian. Its `verify` may be a function that exists only there."""
        settings.pop("verify", None)
        session.note("The program's own guardian covers the whole command, without its `verify`.")
        adopted = PreparedGuardian(resolve_guardian(Guardian(**settings)) or Guardian())
        adopted.attach(session, restartable=False, launch=launch)

    session, target = start_recording_command(argv, headers=headers, adopt_guardian=adopt_guardian, **options)
    launch = cast(Launch, target.agent)
    if prepared:
        prepared.attach(session, restartable=launch.has_engine, launch=launch)
    trace = restarted(call_command(session, target), dataclasses.replace(target, guardian=guardian or False))
    if trace.ending and trace.ending.halted:
        return trace, 1
    return trace, launch.exit_code
