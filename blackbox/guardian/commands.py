"""Recording a command under a guardian, which stays in this process."""

from __future__ import annotations

import dataclasses
from typing import Any, cast

from blackbox.engine.session import Session
from blackbox.guardian.resuming import restarted
from blackbox.guardian.running import Post
from blackbox.guardian.settings import Guardian, resolve
from blackbox.runner.process.launch import Launch
from blackbox.runner.process.record import call_command, start_recording_command
from blackbox.trace.run import Trace


def record(argv: list[str], guardian: Guardian | None, **options: Any) -> tuple[Trace, int]:
    """The run and the command's exit code, which is negative for a signal."""
    post = Post(guardian) if guardian else None

    def adopt_guardian(session: Session, settings: dict[str, Any]) -> None:
        """Take on the program's own guardian. Its `verify` may be a function that exists only there."""
        settings.pop("verify", None)
        session.note("The program's own guardian covers the whole command, without its `verify`.")
        supervisor = Post(resolve(Guardian(**settings)) or Guardian()).attach(session, restartable=False)
        supervisor.watch.heart.body = launch.body

    headers = post.headers if post else None
    session, target = start_recording_command(argv, headers=headers, adopt_guardian=adopt_guardian, **options)
    launch = cast(Launch, target.agent)
    if post:
        post.attach(session, restartable=launch.has_engine).watch.heart.body = launch.body
    trace = restarted(call_command(session, target), dataclasses.replace(target, guardian=guardian or False))
    return trace, 1 if trace.ending and trace.ending.halted else launch.exit_code
