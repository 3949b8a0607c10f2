"""Starts every run and re-run, judges how it ended, and runs trials on workers.

`record` starts a recording, and `rerun` everything else. `prepare` finds the agent that a re-run calls.
"""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.runner.criteria import Criteria, TypedExpectation
    from blackbox.runner.llm import ModelError, consult
    from blackbox.runner.marking import is_marked, mark_run, own_verdict, undo_mark
    from blackbox.runner.old_runs import local_root
    from blackbox.runner.record import report_if_failed
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "Criteria",
    "ModelError",
    "TypedExpectation",
    "consult",
    "is_marked",
    "local_root",
    "mark_run",
    "own_verdict",
    "report_if_failed",
    "undo_mark",
]
