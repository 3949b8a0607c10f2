"""Blackbox: a flight recorder and debugger for AI agents.

client = blackbox.wrap(OpenAI())
trace = blackbox.run(my_agent, "Will it rain in Pune?")
blackbox.replay(trace)
child = blackbox.fork(trace, 2, blackbox.Change(kind="output", value={"result": {"rain": True}}))
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from blackbox.agents import agent
    from blackbox.api import adiagnose, afork, aprove, areplay, arun, diagnose, fork, prove, replay, resume, run
    from blackbox.asking import ask
    from blackbox.capture.clients import wrap
    from blackbox.capture.instrument import instrument
    from blackbox.capture.tools import tool
    from blackbox.causes.diagnosis import Diagnosis
    from blackbox.causes.proof import Proof
    from blackbox.engine.savings import savings
    from blackbox.guardian.manual import supervise
    from blackbox.guardian.settings import Guardian
    from blackbox.regression.crash import crash_test
    from blackbox.regression.fixes import assert_fixed
    from blackbox.regression.fleet import fleet
    from blackbox.store import load
    from blackbox.trace.change import Change
    from blackbox.trace.errors import BlackboxError, Divergence, Stopped, StoreError, ToolError, UsageError
    from blackbox.trace.run import Trace
    from blackbox.trace.step import Step

__all__ = [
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
    "adiagnose",
    "afork",
    "agent",
    "aprove",
    "areplay",
    "arun",
    "ask",
    "assert_fixed",
    "crash_test",
    "diagnose",
    "fleet",
    "fork",
    "instrument",
    "load",
    "prove",
    "replay",
    "resume",
    "run",
    "savings",
    "supervise",
    "tool",
    "wrap",
]

# Loaded on first use, so that importing Blackbox, and the commands that only read, stay quick. The rest is in `api`.
_HOMES = {
    "agent": "agents",
    "Guardian": "guardian.settings",
    "supervise": "guardian.manual",
    "wrap": "capture.clients",
    "tool": "capture.tools",
    "instrument": "capture.instrument",
    "savings": "engine.savings",
    "load": "store",
    "ask": "asking",
    "assert_fixed": "regression.fixes",
    "crash_test": "regression.crash",
    "fleet": "regression.fleet",
    "Proof": "causes.proof",
    "Diagnosis": "causes.diagnosis",
    "Change": "trace.change",
    "Trace": "trace.run",
    "Step": "trace.step",
    **dict.fromkeys(
        ("BlackboxError", "Divergence", "Stopped", "StoreError", "ToolError", "UsageError"), "trace.errors"
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'blackbox' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"blackbox.{_HOMES.get(name, 'api')}"), name)
        return value


def __dir__() -> list[str]:
    return list(__all__)
