"""The whole program of a sandboxed re-run of a function: it finds the recorded function and calls it."""

from __future__ import annotations

from blackbox.engine.session import Session
from blackbox.runner.call_agent import call_agent
from blackbox.runner.prepare import PreparedRerun
from blackbox.runner.process import child
from blackbox.runner.spec import RerunSpec


def main() -> None:
    child.run_and_exit(_find_and_call)


def _find_and_call(session: Session, agent: str | None) -> None:
    assert session.recording
    prepared = PreparedRerun(session.recording, RerunSpec(agent=agent))
    prepared.with_executor(lambda executor: call_agent(session, executor.target.unjudged()))
