"""How a run is judged."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blackbox.trace import values
from blackbox.trace.compare import ABSENT
from blackbox.trace.content import loads
from blackbox.trace.run import Trace
from blackbox.trace.text import as_text

Check = Callable[[Trace], Any]


class NoVerdict(Exception):
    """A check could not judge a run."""


def on_intent(check: Check) -> Check:
    """Wrap a check for a held run, which has no outcome, so that its answer counts only if it looked at the calls."""

    def judge(trace: Trace) -> Any:
        looked = []

        class Watched(Trace):
            def __getattribute__(self, name: str) -> Any:
                if name == "steps":
                    looked.append(True)
                return super().__getattribute__(name)

        def counted(answer: Any) -> Any:
            if not looked:
                raise NoVerdict("it looks only at the outcome, and a held run has none")
            return answer

        async def awaited(answer: Any) -> Any:
            try:
                return counted(await answer)
            except AssertionError:
                return counted(False)

        watched = copy.copy(trace)
        watched.__class__ = Watched
        try:
            answer = check(watched)
        except AssertionError:
            answer = False
        return awaited(answer) if inspect.isawaitable(answer) else counted(answer)

    return judge


@dataclass(frozen=True)
class TypedExpectation:
    """An expected output as typed at a command line, where `42` may mean the number or the text."""

    text: str

    def equals(self, output: Any) -> bool:
        try:
            return bool(output in (self.text, f"{self.text}\n") or output == loads(self.text))
        except ValueError:
            return False


@dataclass(frozen=True)
class Criteria:
    check: Check | None = None
    expected: Any = ABSENT
    contains: str | None = None
    # The run that this one tries to repair raised, and nothing else says what passing means.
    must_not_raise: bool = False

    def __bool__(self) -> bool:
        return self.check is not None or self.expected is not ABSENT or self.contains is not None

    def to_json(self) -> dict[str, Any]:
        """Return all but the check, which is code: the run's origin says where that is."""
        tree: dict[str, Any] = {}
        if self.contains is not None:
            tree["contains"] = self.contains
        if isinstance(self.expected, TypedExpectation):
            tree["typed"] = self.expected.text
        elif self.expected is not ABSENT:
            tree["expected"] = values.encode(self.expected)
        if self.must_not_raise:
            tree["must_not_raise"] = True
        return tree

    @classmethod
    def from_json(cls, tree: dict[str, Any]) -> Criteria:
        expected = TypedExpectation(tree["typed"]) if "typed" in tree else values.read(tree.get("expected", ABSENT))
        return cls(None, expected, tree.get("contains"), tree.get("must_not_raise", False))

    def verdict_without_check(self, trace: Trace) -> bool | None:
        """Return the verdict on a run that ended by itself, going by everything but `check`."""
        if trace.status == "error":
            return False
        if not self:
            return True if self.must_not_raise else None
        output = values.plain(values.encode(trace.output))
        streamed = ""
        if isinstance(output, list) and all(isinstance(one, str) for one in output):
            streamed = "".join(output)
        if self.contains is not None and self.contains not in as_text(output) and self.contains not in streamed:
            return False
        if isinstance(self.expected, TypedExpectation):
            return self.expected.equals(output)
        if self.expected is ABSENT or output == values.plain(values.encode(self.expected)):
            return True
        try:
            return bool(trace.output == self.expected)
        except Exception:  # an array compares element by element
            return False
