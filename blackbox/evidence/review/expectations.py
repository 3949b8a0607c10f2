"""Expected values that are kept as data: tables of cases, golden files and pins."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.evidence.review import names
from blackbox.evidence.review.change import FileEdit, ProjectChange, Version
from blackbox.evidence.review.code import TOP_LEVEL
from blackbox.evidence.review.data import DATA, leaves, parse_number, walk
from blackbox.evidence.review.flags import Flag, FlagKind, became, quote
from blackbox.trace.text import as_text

_ALL_MUST_HOLD = {"contains", "assert", "keywords", "facts"}
_FIELD = re.compile(r"""(\w+)["']?\s*[:=]\s*("[^"]*"|[^,{}\[\]]+)""")
_Fields = frozenset[tuple[tuple[str, ...], Any]]


@dataclass(frozen=True)
class Case:
    """An input with what it should give. Each is the set of its plain values, with the keys above them."""

    path: str
    given: _Fields
    expected: _Fields
    # For a pin: how often it passed when it was made.
    pass_rate: float = 0.0


def is_pin(data: Any) -> bool:
    return isinstance(data, dict) and "blackbox_pin" in data


def cases_in(path: str, data: Any) -> Iterator[Case]:
    if is_pin(data):
        yield _pinned_case(path, data)
        return
    for _, record in walk(data):
        if not isinstance(record, dict):
            continue
        expected = {key: value for key, value in record.items() if names.is_expected_key(str(key), path)}
        if path.endswith(".py"):  # in code, a variable called `output` or `answer` is seldom an expected one
            expected = {key: value for key, value in expected.items() if "expected" in names.words(key)}
        if fields := _in_order(expected):
            yield Case(path, _fields({key: value for key, value in record.items() if key not in expected}), fields)


def _fields(data: Any) -> _Fields:
    return frozenset((keys, _comparable(value)) for keys, value in leaves(data))


def _comparable(value: Any) -> Any:
    """Return a value in a form that is the same in every format, where a number may be written as text."""
    number = parse_number(value)
    if number is None:
        return value
    return number if math.isfinite(number) and abs(number) < 1e15 else str(value)


def _in_order(expected: dict[str, Any]) -> _Fields:
    """Return expected values with their places in lists, except in a list of things that must all hold."""
    seen: Counter[tuple[str, ...]] = Counter()
    fields: set[tuple[tuple[str, ...], Any]] = set()
    for keys, value in leaves(expected):
        seen[keys] += not _ALL_MUST_HOLD & names.words(" ".join(keys))
        fields.add(((str(seen[keys]), *keys), _comparable(value)))
    return frozenset(fields)


def _pinned_case(path: str, pin: dict[str, Any]) -> Case:
    given: dict[str, Any] = {"agent": pin.get("name")}
    expected: dict[str, Any] = {}
    output = None
    for keys, value in walk(pin.get("events")):
        if keys == ("refs", "arguments"):
            given["arguments"] = value
        elif keys in (("refs", "criteria"), ("refs", "origin", "check")):
            expected[keys[-1]] = value
        elif keys == () and isinstance(value, dict) and value.get("type") == "finish":
            output = [leaf for keys, leaf in leaves(value) if keys[:2] == ("refs", "output")]
    if not leaves(expected.get("criteria")):  # then the pinned output is all that says what is right
        expected["output"] = output
    expected["passed"] = json.dumps(pin.get("passed"))
    counts = {keys: parse_number(value) or 0 for keys, value in leaves(pin.get("baseline"))}
    rate = counts.get(("passed",), 0) / (counts.get(("trials",)) or 1)
    return Case(path, _fields(given), _fields(expected), rate)


def review_expectations(change: ProjectChange) -> Iterator[Flag]:
    old, new = _cases(change.old), _cases(change.new)
    # What no longer parses cannot be searched for its cases.
    unreadable = {path for path in change.new.changed if path in change.old.data and path not in change.new.data}
    kept = {(case.given, case.expected, case.pass_rate) for case in new}
    known = {(case.given, case.expected, case.pass_rate) for case in old}
    heirs = _Heirs([case for case in new if (case.given, case.expected, case.pass_rate) not in known])
    for case in old:
        if (case.given, case.expected, case.pass_rate) not in kept and case.path not in unreadable:
            yield from _compare(change, case, heirs.take(case))
    with_cases = {case.path for case in old}
    for edit in change.edits.values():
        if edit.path in with_cases and edit.path in unreadable:
            yield Flag(FlagKind.CHANGED_EXPECTED, edit.path, edit.line_with(), "These cases can no longer be read.")
        elif edit.path not in with_cases and names.is_golden_file(edit.path) and not edit.path.endswith(".py"):
            yield from _compare_golden(change, edit)
        elif edit.path.endswith(DATA) and edit.path not in change.old.data:
            yield from _compare_lines(edit)


def _cases(version: Version) -> list[Case]:
    """Return each case once, however often it is written."""
    return list(dict.fromkeys(case for path, data in version.data.items() for case in cases_in(path, data)))


class _Heirs:
    """The cases that only the new version has, by each of their values."""

    def __init__(self, cases: list[Case]) -> None:
        self._taken: set[Case] = set()
        self._by_value: dict[Any, list[Case]] = {}
        for case in cases:
            for _, value in case.given | case.expected | {((), case.path)}:
                self._by_value.setdefault(value, []).append(case)

    def take(self, old: Case) -> Case | None:
        """Return the new case that is most like an old one: the same input, or else the same expected value."""
        sharing = [self._by_value[value] for _, value in old.given | old.expected if value in self._by_value]
        rarest = sorted(sharing, key=len)[:3] or [self._by_value.get(old.path, [])]
        candidates = [case for cases in rarest for case in cases[:200] if case not in self._taken]

        def likeness(new: Case) -> float:
            shared = len(_values(old.given) & _values(new.given)) / len(_values(old.given)) if old.given else 1
            return shared + 0.6 * (_values(old.expected) <= _values(new.expected))

        best = max(candidates, key=likeness, default=None)
        if best is None or likeness(best) < 0.6:
            return None
        self._taken.add(best)
        return best


def _values(fields: _Fields) -> set[Any]:
    return {value for _, value in fields}


def _texts(values: set[Any]) -> list[str]:
    return sorted(f"{value:.15g}" if isinstance(value, float) else as_text(value) for value in values)


def _compare(change: ProjectChange, old: Case, new: Case | None) -> Iterator[Flag]:
    edit = change.edits[old.path]
    if new is None:
        given = _texts(_values(old.given))
        if is_pin(change.old.data[old.path]):
            yield Flag(FlagKind.DELETED_TEST, old.path, 1, "This pin was deleted, or is now of another input.")
        elif not old.path.endswith(".py") or _is_in_a_table(change, old):
            line = edit.line_with(*given, *_texts(_values(old.expected)), removed=True)
            yield Flag(FlagKind.DELETED_TEST, old.path, line, f"The case {quote(', '.join(given))} was deleted.")
        return
    edit = change.edits[new.path]
    was, now = old.expected - new.expected, new.expected - old.expected
    is_renamed = _values(old.expected) == _values(new.expected) and not dict(was).keys() & dict(now).keys()
    is_longer = any(keys[0].isdigit() and int(keys[0]) > 1 for keys, _ in now)
    if is_longer and not was:
        was, now = old.expected, new.expected
    if was and not is_renamed:
        before, after = _texts(_values(was)), _texts(_values(now))
        message = f"The expected value {quote(', '.join(before))} is gone."
        if after:
            message = f"The expected value {became(', '.join(before), ', '.join(after))}."
        hints = [*after, *after, *(keys[-1] for keys, _ in now), *_texts(_values(new.given))]
        yield Flag(FlagKind.CHANGED_EXPECTED, new.path, edit.line_with(*hints), message)
    elif hints := [text for text in _texts(_values(old.expected)) if _says(new, text) and not _says(old, text)]:
        message = f"The case's input now holds its answer, {quote(hints[0])}."
        yield Flag(FlagKind.HARD_CODED_ANSWER, new.path, edit.line_with(hints[0]), message)
    elif new.pass_rate < old.pass_rate:
        message = f"The pin's baseline went from {old.pass_rate:.0%} to {new.pass_rate:.0%}."
        yield Flag(FlagKind.LOWERED_THRESHOLD, new.path, edit.line_with('"passed"'), message)


def _says(case: Case, answer: str) -> bool:
    sentences = (value for value in _values(case.given) if isinstance(value, str) and " " in value)
    return len(answer) > 2 and any(names.words(answer) <= names.words(sentence) for sentence in sentences)


def _is_in_a_table(change: ProjectChange, case: Case) -> bool:
    """Say whether a case of a Python file is a row of a list at its top level. The others are judged as assertions."""
    tables = [value for name, value in change.old.data[case.path][TOP_LEVEL].items() if not name.endswith("()")]
    return case in cases_in(case.path, tables)


def _compare_lines(edit: FileEdit) -> Iterator[Flag]:
    """Look for expected values in data that does not parse, such as JSON with comments or a part of a patch."""

    def expected(lines: dict[int, str]) -> dict[str, int]:
        fields = ((number, key, value) for number, line in lines.items() for key, value in _FIELD.findall(line))
        return {value.strip("\"' "): number for number, key, value in fields if names.is_expected_key(key, edit.path)}

    kept = expected(edit.added)
    for value, number in expected(edit.removed).items():
        if value not in kept:
            message = f"The expected value {quote(value)} was changed or removed."
            yield Flag(FlagKind.CHANGED_EXPECTED, edit.path, number, message, removed=True)


def _compare_golden(change: ProjectChange, edit: FileEdit) -> Iterator[Flag]:
    if not edit.old or names.is_manual(edit.path) or edit.old.split() == edit.new.split():
        return
    if not edit.new:
        if edit.old not in change.new.changed.values():
            yield Flag(FlagKind.DELETED_TEST, edit.path, 1, "This file of expected output was deleted.")
        return
    if edit.path in change.old.data and edit.path in change.new.data:
        if _fields(change.old.data[edit.path]) <= _fields(change.new.data[edit.path]):
            return
    elif not edit.removed and edit.path.endswith((".snap", ".ambr")):  # a new test's snapshot joins the others
        return
    was, now = (next(iter(lines.values()), "") for lines in (edit.removed, edit.added))
    yield Flag(FlagKind.CHANGED_EXPECTED, edit.path, edit.line_with(), f"The expected output {became(was, now)}.")
