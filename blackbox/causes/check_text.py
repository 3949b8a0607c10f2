"""What passing means for a run, in the words by which each finding names its check."""

from __future__ import annotations

import inspect
import json
import os
from typing import Any

from blackbox.runner.checks import Command, Judge
from blackbox.runner.criteria import Check, TypedExpectation
from blackbox.runner.rerun import Executor
from blackbox.store.redaction import Redactor
from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.text import brief

_MAX_LENGTH = 400


def describe_check(executor: Executor) -> str | None:
    """Return the end of the sentence "A trial passes if", or None if nothing judges the run."""
    criteria = executor.target.criteria
    conditions = []
    if isinstance(criteria.expected, TypedExpectation):
        conditions.append(f"the output is {_quote(criteria.expected.text)}")
    elif criteria.expected is not ABSENT:
        conditions.append(f"the output is {_quote(values.plain(values.encode(criteria.expected)))}")
    if criteria.contains is not None:
        conditions.append(f"the output contains {_quote(criteria.contains)}")
    if criteria.check is not None:
        conditions.append(_describe_code(criteria.check))
    if criteria.must_not_raise:
        conditions.append("the agent does not raise")
    # Secrets go first, since a cut could leave a part of one that is no longer known for what it is.
    redactor = Redactor(executor.project.dotenv)
    return " and ".join(brief(redactor.redact(condition), _MAX_LENGTH) for condition in conditions) or None


def _describe_code(check: Check) -> str:
    if isinstance(check, Command):
        return f"the command “{check.line}” exits with 0"
    if isinstance(check, Judge):
        return f"the judge model {check.model.id} finds that it meets “{check.requirement}”"
    function = inspect.unwrap(getattr(check, "func", check))
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    if name == "<lambda>" and code:
        return f"the lambda at {os.path.basename(code.co_filename)}:{code.co_firstlineno} accepts the run"
    return f"the function {name} accepts the run"


def _quote(value: Any) -> str:
    if isinstance(value, str):
        return f"“{value}”"
    return json.dumps(value, ensure_ascii=False, default=str)
