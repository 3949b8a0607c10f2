"""Starting, in a host, the template from which the trials of a Python command are copied. See `process/warm.py`."""

from __future__ import annotations

import dataclasses
import os
import socket
import sys

from blackbox.engine.rules import Mode
from blackbox.runner.process import warm
from blackbox.runner.process.launch import Launch
from blackbox.runner.process.record import LAUNCHERS
from blackbox.runner.rerun import Executor, rerun
from blackbox.runner.spec import RerunSpec
from blackbox.runner.target import Target
from blackbox.sandbox import confinement, process
from blackbox.sandbox.confinement import Backend
from blackbox.trace.run import Trace

_BACKLOG = 128


class _NoBudget:
    def admit(self, model: str) -> bool:
        return False

    def settle(self, cost: float | None) -> None:
        """Do nothing: no call was admitted."""


def warm_up(recording: Trace, spec: RerunSpec, executor: Executor) -> None:
    """Have the trials that this host forks start warm, if its agent is a command for which they can."""
    launch, here = executor.launch, confinement.current
    if sys.platform != "linux" or not (launch and here and here.whole_process) or launch.template:
        return
    # A launcher would stand between us and Python, and each trial has a workspace of its own.
    if not launch.has_engine or os.path.basename(launch.executable) in LAUNCHERS or recording.workspace:
        return
    from blackbox.sandbox import joining

    path = os.path.join(here.scratch, f"template{os.getpid()}")
    address = warm.TemplateAddress(path, recording.id, spec.rules.permissions.allow)
    own = here.for_trial()
    with warm.new_line() as listener:
        listener.bind(address.path)
        listener.listen(_BACKLOG)
        joining.on_capable_thread(
            lambda: process.fork(
                lambda: own.enter_as_trial({listener.fileno()}, narrows=False),
                lambda: _launch_template(recording, spec, executor, launch, listener),
            )
        )
    launch.template = address


def _launch_template(
    recording: Trace, spec: RerunSpec, executor: Executor, launch: Launch, listener: socket.socket
) -> None:
    """Start the program as a trial would, and stay for as long as it does."""
    from blackbox.sandbox import linux

    process.silence()
    if confinement.current and confinement.current.backend is Backend.NAMESPACES:
        linux.pass_on_power_to_join()
    target = Target(dataclasses.replace(launch, listener=listener.fileno()))
    spec = spec.with_rules(mode=Mode.FORK, edits=())
    rerun(recording, spec, dataclasses.replace(executor, target=target, meter=_NoBudget()))
