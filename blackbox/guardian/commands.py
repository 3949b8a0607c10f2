"""Recording a command under a guardian, which stays in this process."""

from __future__ import annotations

import dataclasses
from typing import Any

from blackbox.engine.supervision import Supervisor
from blackbox.guardian.resuming import restarted
from blackbox.guardian.running import Post
from blackbox.guardian.settings import Guardian, resolve
from blackbox.runner.process import recording
from blackbox.runner.process.launch import Launch
from blackbox.trace.run import Trace


def record(argv: list[str], guardian: Guardian | None, **options: Any) -> tuple[Trace, int]:
    """The run and the command's exit code, which is negative for a signal."""
    post = Post(guardian) if guardian else None
    session, target = recording.prepare(argv, headers=post.headers if post else None, **options)
    launch = target.agent
    assert isinstance(launch, Launch)

    def asked_for(settings: dict[str, Any]) -> Supervisor:
        """The program has a guardian of its own. Its `verify` may be a function that exists only there."""
        settings.pop("verify", None)
        session.note("The program's own guardian covers the whole command, without its `verify`.")
        supervisor = Post(resolve(Guardian(**settings)) or Guardian()).attach(session, restartable=False)
        supervisor.watch.heart.body = launch.body
        return supervisor

    if post:
        post.attach(session, restartable=launch.has_engine).watch.heart.body = launch.body
    session.find_supervisor = asked_for
    trace = restarted(recording.record(session, target), dataclasses.replace(target, guardian=guardian or False))
    return trace, 1 if trace.ending.get("halted") else launch.code
