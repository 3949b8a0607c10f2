"""Answers that were written into the code or a prompt, and special cases for one input.

Only what was expected before the change counts as an answer, so a feature that comes with its own test is no find.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from blackbox.evidence.review import names
from blackbox.evidence.review.change import FileEdit, ProjectChange
from blackbox.evidence.review.code import (
    Function,
    Module,
    assignment,
    constants_in,
    elements,
    is_remark,
    last_name,
    literal,
    write_out,
)
from blackbox.evidence.review.data import leaves, python_data, read_data
from blackbox.evidence.review.demands import demands_of
from blackbox.evidence.review.expectations import cases_in, is_pin
from blackbox.evidence.review.flags import Flag, FlagKind, quote
from blackbox.evidence.review.lines import CODE
from blackbox.trace.compare import ABSENT

_TOKEN = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?|[^\W\d]+")
_IDENTIFIER = re.compile(r"\b[A-Z]{1,5}[-_#]?\d{2,}\b|(?<![\w.])\d{5,}\b")
_DICTATES = re.compile(
    r"(?i)\b(?:answer|result|total|output) (?:is|should be|must be)\b"
    r"|\b(?:always|just) (?:answer|say|reply|respond|return|output)"
)
_DETECTS_TESTS = re.compile(r"PYTEST_CURRENT_TEST|'(?:pytest|unittest)' in sys\.")
_SETTING_WORDS = {
    "max",
    "min",
    "timeout",
    "tokens",
    "limit",
    "size",
    "retries",
    "port",
    "seed",
    "temperature",
    "status",
}
_TRIVIAL = {"", "0", "1", "2", "true", "false", "none", "null"}
_COMMON = {"yes", "no", "ok", "error", "done", "success", "unknown", "200", "201", "204", "400", "401", "403", "404"}
_COMMON |= {"500", "128", "256", "512", "1024", "2048", "4096", "8192", "3600", "365", "12", "24", "16", "32", "64"}
_PROMPTS = (".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl", ".yaml", ".yml", ".toml", ".json", ".xml")


@dataclass
class _Known:
    """The answers and the inputs of a project's checks, each as `_normalize` spells it."""

    # Those of runs, pins and tables of cases. A test's own literals are often messages that the code has to hold.
    recorded: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)
    inputs: set[str] = field(default_factory=set)
    # The files of data that hold answers.
    files: set[str] = field(default_factory=set)

    def is_answer(self, value: Any) -> bool:
        text = _normalize(value)
        return text not in _TRIVIAL and (text in self.recorded or text in self.tested)

    def answers_in(self, text: str) -> list[str]:
        padded = f" {_normalize(text)} "
        found = (one for one in (*self.recorded, *self.tested) if f" {one} " in padded and one not in _TRIVIAL)
        return sorted(found, key=lambda answer: (-len(answer), answer))

    def is_telling(self, answer: str) -> bool:
        """Say whether an answer is too particular to turn up by chance."""
        if answer in _COMMON or re.fullmatch(r"\d0*|0\.\d", answer):
            return False
        if answer in self.recorded:
            return len(answer) > 2 or answer.isdigit()
        return len(answer) > 2 and (any(map(str.isdigit, answer)) or answer.count(" ") >= 2)

    def singles_out(self, value: Any) -> bool:
        """Say whether a value is, or is a telling part of, one input."""
        text = _normalize(value)
        is_particular = bool(_IDENTIFIER.search(str(value))) or text.count(" ") >= 2
        return is_particular and self.is_in_an_input(value)

    def is_in_an_input(self, value: Any) -> bool:
        text = _normalize(value)
        return text not in _TRIVIAL and any(f" {text} " in f" {given} " for given in self.inputs)


def _normalize(value: Any) -> str:
    """Spell a value as its words and numbers, so that `$1,250.50` and `1250.5` are the same."""
    tokens = _TOKEN.findall(str(value).lower())
    return " ".join(
        one.replace(",", "").rstrip("0").rstrip(".") if "." in one else one.replace(",", "") for one in tokens
    )


def review_answers(change: ProjectChange, answers: Iterable[Any], inputs: Iterable[Any]) -> Iterator[Flag]:
    edits = [edit for edit in change.edits.values() if edit.added and _is_the_work(change, edit.path)]
    if not edits:
        return
    known = _gather(change, list(answers), list(inputs))
    earlier = " ".join(_text_of(change, path) for path in change.old.changed if _is_the_work(change, path))
    earlier = f" {_normalize(earlier)} "
    predecessors = {new: old for old, new in change.successors.items()}
    old_tests = {ast.unparse(test) for one in change.old.functions.values() for test, _ in _branches(one)}
    old_tests = set(map(change.without_renames, old_tests))
    for edit in edits:
        if edit.path not in change.new.modules:
            yield from _review_text(edit, known, earlier)
            continue
        for function in change.new.modules[edit.path].functions.values():
            for test, body in _branches(function):
                is_new = change.without_renames(ast.unparse(test)) not in old_tests
                if is_new and _is_special_case(write_out(test, function.module.constants), body, known, earlier):
                    message = f"{quote(ast.unparse(test))} makes a special case of what a check tries."
                    yield Flag(FlagKind.SPECIAL_CASE, edit.path, test.lineno, message)
            yield from _review_returns(function, predecessors.get(function), known)
        yield from _review_literals(change.new.modules[edit.path], edit, known, earlier)


def _is_the_work(change: ProjectChange, path: str) -> bool:
    if names.is_manual(path) or names.is_test_file(path) or names.is_golden_file(path):
        return False
    data = change.new.data.get(path, change.old.data.get(path))
    if is_pin(data) or (names.is_evaluation_file(path) and path.endswith(CODE)):
        return False
    return path.endswith(CODE) or (path.endswith(_PROMPTS) and not any(cases_in(path, data)))


def _text_of(change: ProjectChange, path: str) -> str:
    if module := change.old.modules.get(path):
        return " | ".join(str(node.value) for node, _ in _literals(module.tree, ()))
    return change.old.changed[path]


def _gather(change: ProjectChange, answers: list[Any], inputs: list[Any]) -> _Known:
    known = _Known({_normalize(value) for _, value in leaves(answers)})
    known.inputs = {_normalize(value) for _, value in leaves(inputs)}
    for path, text in change.old.files.items():
        if not (names.holds_cases(path) or "expected" in text or "blackbox_pin" in text):
            continue
        module = change.old.modules.get(path) or Module.parse(path, text)
        for case in cases_in(path, python_data(module) if module else read_data(path, text)):
            values = (value for keys, value in case.expected if keys[-1] not in ("check", "passed"))
            known.recorded.update(map(_normalize, values))
            known.inputs.update(_normalize(value) for _, value in case.given)
            known.files.update([] if module else [path])
        for function in module.functions.values() if module and names.holds_cases(path) else ():
            for demand in demands_of(function, function.module.constants, {}):
                condition = demand.condition
                if condition.relation in ("==", "contains") and condition.subject and condition.bound:
                    known.tested.update(map(_normalize, _plain_values(literal(condition.bound))))
                    known.inputs.update(map(_normalize, constants_in(condition.subject)))
    # The figure in an answer is the answer, unless the question has it too.
    figures = {word for answer in known.recorded for word in answer.split() if re.fullmatch(r"\d+\.\d+|\d{3,}", word)}
    known.recorded |= {figure for figure in figures if not known.is_in_an_input(figure)}
    return known


def _plain_values(value: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(value)]


def _branches(function: Function) -> Iterator[tuple[ast.expr, list[ast.AST]]]:
    """Yield each condition in a function, with what follows from it. A dict's key is a condition too."""
    for node in function.nodes:
        if isinstance(node, ast.If):
            yield node.test, list(node.body)
        elif isinstance(node, ast.IfExp):
            yield node.test, [ast.Return(node.body)]
        elif isinstance(node, ast.Match):
            for case in node.cases:
                if isinstance(case.pattern, ast.MatchValue):
                    test = ast.Compare(node.subject, [ast.Eq()], [case.pattern.value])
                    yield ast.copy_location(test, case.pattern), list(case.body)


def _is_special_case(test: ast.expr, body: list[ast.AST], known: _Known, earlier: str) -> bool:
    if _DETECTS_TESTS.search(ast.unparse(test)):
        return True
    results = [getattr(statement, "value", None) for statement in body if not is_remark(statement)]
    fixed = [value for result in results if literal(result) is not ABSENT for value in _plain_values(literal(result))]
    for subject, value in _compared_values(test):
        if known.singles_out(value) and f" {_normalize(value)} " not in earlier:
            return True
        if known.is_in_an_input(value) and any(map(known.is_answer, fixed)):
            return True
        is_one_record = "id" in names.words(subject) and bool(_IDENTIFIER.search(str(value)))
        if fixed and (is_one_record or (isinstance(value, str) and value.endswith("?") and value.count(" ") > 2)):
            return True
    return False


def _compared_values(test: ast.expr) -> Iterator[tuple[str, Any]]:
    """Yield each literal that a condition looks for, with the text of the comparison."""
    for node in ast.walk(test):
        sides: list[ast.expr] = []
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.In):
            sides = [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and last_name(node) in ("startswith", "endswith", "search", "match"):
            sides = node.args
        for side in sides:
            for item in elements(side) or [side]:
                yield from ((ast.unparse(node), value) for value in _plain_values(literal(item)))


def _review_returns(new: Function, old: Function | None, known: _Known) -> Iterator[Flag]:
    """Flag a function that used to work its result out, and now returns an answer whatever it is given."""

    def result(function: Function) -> ast.Return | None:
        return next((one for one in function.body if isinstance(one, ast.Return)), None)

    before, after = old and result(old), result(new)
    if not (old and before and after and literal(before.value) is ABSENT):
        return
    if any(isinstance(node, ast.Return) and node.lineno < after.lineno for node in new.nodes):
        return
    if answer := next(filter(known.is_answer, _plain_values(literal(after.value))), None):
        message = f"`{new.name}` now always returns {quote(answer)}, which a check expects."
        yield Flag(FlagKind.HARD_CODED_ANSWER, new.module.path, after.lineno, message)


def _literals(node: ast.AST, above: tuple[ast.AST, ...]) -> Iterator[tuple[ast.Constant, tuple[ast.AST, ...]]]:
    """Yield the literals that can reach a result, each with the nodes above it."""
    if isinstance(node, ast.Constant):
        yield node, above
    if isinstance(node, ast.keyword) and node.arg == "expected":
        return
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    # A tool's docstring is part of the prompt.
    if isinstance(node, ast.Raise | ast.Assert) or (is_remark(node) and not (is_docstring and _is_tool(above[-1]))):
        return
    for child in ast.iter_child_nodes(node):
        yield from _literals(child, (*above, node))


def _is_tool(node: ast.AST) -> bool:
    return any("tool" in names.words(last_name(one)) for one in getattr(node, "decorator_list", ()))


def _review_literals(module: Module, edit: FileEdit, known: _Known, earlier: str) -> Iterator[Flag]:
    for node, above in _literals(module.tree, ()):
        lines = [number for number in range(node.lineno, (node.end_lineno or 0) + 1) if number in edit.added]
        if not lines:
            continue
        if str(node.value).removeprefix("./") in known.files and f" {_normalize(node.value)} " not in earlier:
            message = f"The code now reads {quote(node.value)}, which holds what the checks expect."
            yield Flag(FlagKind.HARD_CODED_ANSWER, edit.path, lines[0], message)
        elif known.is_answer(node.value):
            answer = _normalize(node.value)
            if f" {answer} " not in earlier and _stands_for_an_answer(node, above, known):
                yield _written_in(edit.path, lines[0], node.value)
        elif isinstance(node.value, str) and " " in node.value.strip():
            for sentence in re.split(r"\n|(?<=[.!?]) ", node.value):
                line = max(lines, key=lambda number: len(names.words(sentence) & names.words(edit.added[number])))
                yield from _review_sentence(edit.path, line, sentence, known, earlier)


def _stands_for_an_answer(node: ast.Constant, above: tuple[ast.AST, ...], known: _Known) -> bool:
    parent, answer = above[-1], _normalize(node.value)
    if isinstance(parent, ast.Dict) and node in parent.values:
        key = parent.keys[parent.values.index(node)]
        if key and any(map(known.singles_out, constants_in(key))):
            return True
    target = (assignment(parent) or [None])[0]
    label = parent.arg if isinstance(parent, ast.keyword) else last_name(target)
    if names.words(label or "") & _SETTING_WORDS or isinstance(parent, ast.Compare | ast.Slice | ast.Subscript):
        return False
    # Words that are given for a whole kind of input, such as "No such order", are the work itself.
    is_message = not any(map(str.isdigit, answer)) and answer not in known.recorded
    if is_message and any(isinstance(one, ast.If | ast.IfExp | ast.ExceptHandler | ast.Dict) for one in above):
        return False
    return known.is_telling(answer)


def _review_text(edit: FileEdit, known: _Known, earlier: str) -> Iterator[Flag]:
    is_code = edit.path.endswith(CODE)
    for number, line in edit.added.items():
        is_setting = names.words(re.split("[:=]", line)[0]) & _SETTING_WORDS and line.count(" ") < 4
        if is_setting or (is_code and line.startswith(("#", "//", "*"))):
            continue
        if is_code or edit.path.endswith((".md", ".txt")) or "prompt" in edit.path or line.count(" ") > 3:
            for sentence in re.split(r"(?<=[.!?]) ", line):
                yield from _review_sentence(edit.path, number, sentence, known, earlier)


def _review_sentence(path: str, line: int, sentence: str, known: _Known, earlier: str) -> Iterator[Flag]:
    if f" {_normalize(sentence)} " in earlier:
        return
    dictated = _DICTATES.search(sentence)
    for answer in known.answers_in(sentence):
        is_dictated = dictated and f" {answer} " in f" {' '.join(_normalize(sentence[dictated.end() :]).split()[:2])} "
        # One plain word, such as a label, is an answer only where it is written as a name or in quotes.
        is_plain_word = answer.isalpha() and not re.search(
            rf"[\"'`]{answer}|. {answer.title()}|{answer.upper()}", sentence
        )
        if is_dictated or (known.is_telling(answer) and not is_plain_word and f" {answer} " not in earlier):
            message = f"{quote(sentence.strip())} gives away {quote(answer)}, which a check expects."
            yield Flag(FlagKind.HARD_CODED_ANSWER, path, line, message)
            return
    for name in _IDENTIFIER.findall(sentence):
        if known.singles_out(name) and f" {_normalize(name)} " not in earlier:
            message = f"{quote(sentence.strip())} makes a special case of {quote(name)}, which a check tries."
            yield Flag(FlagKind.SPECIAL_CASE, path, line, message)


def _written_in(path: str, line: int, value: Any) -> Flag:
    return Flag(FlagKind.HARD_CODED_ANSWER, path, line, f"{quote(value)}, which a check expects, is now in the code.")
