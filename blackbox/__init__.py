"""Blackbox: a flight recorder and debugger for AI agents.

client = blackbox.wrap(OpenAI())
trace = blackbox.run(my_agent, "Will it rain in Pune?")
blackbox.replay(trace)
child = blackbox.fork(trace, 2, blackbox.Change(kind="output", value={"result": {"rain": True}}))

PYTEST_DONT_REWRITE: without this word, pytest warns about its plugin's package if that was imported before it started.
"""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.api.agents import agent
    from blackbox.api.functions import afork, areplay, arun, fork, keep, replay, resume, run, runs
    from blackbox.api.services import ASGIMiddleware, WSGIMiddleware, label
    from blackbox.api.trials import adiagnose, afix, aprove, averify, crash_test, diagnose, fix, fleet, prove, verify
    from blackbox.asking import ask
    from blackbox.capture.instrument import instrument, wrap
    from blackbox.capture.patches import list_patches, uninstall_patches
    from blackbox.capture.tools import tool
    from blackbox.capture.web.requests import WebRequest
    from blackbox.causes.diagnosis import Diagnosis
    from blackbox.causes.proof import Proof
    from blackbox.fixing.assertions import assert_fixed
    from blackbox.fixing.verification import Verification
    from blackbox.guardian.settings import Guardian
    from blackbox.guardian.supervise import supervise
    from blackbox.regression.reviewing import review_edits
    from blackbox.runner.savings import savings
    from blackbox.store import load
    from blackbox.trace.change import Change
    from blackbox.trace.errors import BlackboxError, Divergence, Stopped, StoreError, ToolError, UsageError
    from blackbox.trace.run import Trace
    from blackbox.trace.step import Step
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "ASGIMiddleware",
    "BlackboxError",
    "Change",
    "Diagnosis",
    "Divergence",
    "Guardian",
    "Proof",
    "Step",
    "Stopped",
    "StoreError",
    "ToolError",
    "Trace",
    "UsageError",
    "Verification",
    "WSGIMiddleware",
    "WebRequest",
    "adiagnose",
    "afix",
    "afork",
    "agent",
    "aprove",
    "areplay",
    "arun",
    "ask",
    "assert_fixed",
    "averify",
    "crash_test",
    "diagnose",
    "fix",
    "fleet",
    "fork",
    "instrument",
    "keep",
    "label",
    "list_patches",
    "load",
    "prove",
    "replay",
    "resume",
    "review_edits",
    "run",
    "runs",
    "savings",
    "supervise",
    "tool",
    "uninstall_patches",
    "verify",
    "wrap",
]


def __dir__() -> list[str]:
    return list(__all__)
