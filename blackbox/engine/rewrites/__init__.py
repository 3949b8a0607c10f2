"""Changes that a trial makes to every call from its first edit on, as a change to the agent's source would.

An `Edit` replaces one recorded step. A `Rewrite` is a rule, such as "leave this sentence out", so it also reaches the
calls that the recording never made. It changes nothing that it need not, so a provider's prompt cache still hits.
"""

from blackbox.engine.rewrites.arguments import AskedArguments, PipedArguments
from blackbox.engine.rewrites.base import Rewrite, SetParameter
from blackbox.engine.rewrites.history import WholeHistory
from blackbox.engine.rewrites.omissions import LeaveOutEntry, LeaveOutText
from blackbox.engine.rewrites.results import WholeOutput, WholeResults, WholeValue

AnyRewrite = (
    AskedArguments
    | LeaveOutEntry
    | LeaveOutText
    | PipedArguments
    | SetParameter
    | WholeHistory
    | WholeOutput
    | WholeResults
    | WholeValue
)

__all__ = [
    "AnyRewrite",
    "AskedArguments",
    "LeaveOutEntry",
    "LeaveOutText",
    "PipedArguments",
    "Rewrite",
    "SetParameter",
    "WholeHistory",
    "WholeOutput",
    "WholeResults",
    "WholeValue",
]
