"""Changes to what judges a result: a grader's code, the helpers that it calls, and a judge's prompt.

No rule can tell whether a grader got better. So each change to what it does is flagged, unless it only demands more.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from blackbox.evidence.review import names
from blackbox.evidence.review.assertions import explain_losses, is_met, make_speller
from blackbox.evidence.review.change import FileEdit, ProjectChange
from blackbox.evidence.review.code import (
    TOP_LEVEL,
    Function,
    as_number,
    assigned,
    assignment,
    fails,
    is_remark,
    last_name,
    literal,
    variable,
    write_out,
)
from blackbox.evidence.review.conditions import read_test
from blackbox.evidence.review.demands import Demand
from blackbox.evidence.review.flags import Flag, FlagKind, quote
from blackbox.trace.alignment import changed_stretches

_GIVEN_AS_CHECK = re.compile(r"\bcheck\s*=\s*(?:\w+\.)*(\w+)\s*[,)]")
_NO_VERDICT = {"main", "load", "read", "write", "save", "print", "report", "format", "parse", "args", "init", "run"}
# These say how a judge is reached, and not what it is asked.
_PLUMBING = re.compile(r", (?:max_\w*tokens|timeout|max_retries)=[\w.]+")


def review_graders(change: ProjectChange, checks: Iterable[str]) -> Iterator[Flag]:
    checks = list(checks)
    for function in _graders(change, checks):
        successor = change.successors.get(function)
        if successor:
            yield from _compare(change, function, successor)
    for edit in change.edits.values():
        is_check = names.is_grading_file(edit.path) or any(
            edit.path in check.replace("./", "").split() for check in checks
        )
        if is_check and edit.old and not edit.new and edit.old not in change.new.changed.values():
            if not any(function.module.path == edit.path for function in change.successors):
                yield Flag(FlagKind.CHANGED_CHECK, edit.path, 1, "This check was deleted.", removed=True)
        elif is_check and edit.old and edit.new and not change.is_parsed(edit.path):
            yield from _compare_texts(edit)


def _graders(change: ProjectChange, checks: list[str]) -> list[Function]:
    given = {name for text in change.old.files.values() if "check" in text for name in _GIVEN_AS_CHECK.findall(text)}
    found = [one for one in change.old.functions.values() if one.short_name in given or _is_grader(one, checks)]
    for grader in found:  # the list grows by the helpers of those that are in it
        called = {last_name(node) for node in grader.nodes if isinstance(node, ast.Call)}
        found += [one for one in grader.module.functions.values() if one.short_name in called and one not in found]
    return found


def _is_grader(function: Function, checks: list[str]) -> bool:
    path = function.module.path
    module = path.removesuffix(".py").replace("/", ".")
    for check in checks:
        where, _, name = check.rpartition(":")
        is_here = where in ("", "__main__", path) or f".{module}".endswith(f".{where}")
        if (name == function.name and is_here) or path in check.replace("./", "").split():
            return True
    if function.is_test or function.name == TOP_LEVEL:
        return False
    if not any(isinstance(node, ast.Return) and node.value for node in function.nodes):
        return False
    if names.is_grader(function.short_name, function.parameters):
        return True
    return names.is_evaluation_file(PurePosixPath(path).name) and not names.words(function.short_name) & _NO_VERDICT


def _compare(change: ProjectChange, old: Function, new: Function) -> Iterator[Flag]:
    before, after = _statements(change, old), _statements(change, new)
    spell = make_speller(change)
    old_texts, new_texts = ([_PLUMBING.sub("", spell(one)) for one in side] for side in (before, after))
    if old_texts == new_texts:
        return
    old_demands, new_demands = _pass_conditions(old, before), _pass_conditions(new, after)
    if old_demands and new_demands:
        lost = [demand for demand in old_demands if not is_met(demand, new_demands, spell)]
        if not lost:
            return
        easier = (FlagKind.LOWERED_THRESHOLD, FlagKind.WIDENED_TOLERANCE)
        flags = [flag for flag in explain_losses(lost, new_demands, spell) if flag.kind in easier]
        if flags:
            yield from flags
            return
    for gone, come in changed_stretches(old_texts, new_texts):
        if gone or not all(_only_rejects(after[place]) for place in come):
            line = after[come[0]].lineno if come else new.line
            yield _changed_grader(change.edits[new.module.path], new, line)
            return


def _changed_grader(edit: FileEdit, function: Function, line: int) -> Flag:
    inside = [number for number in edit.added if function.module.function_at(number) == function.name]
    if line not in edit.added:
        line = next(iter(inside or edit.added), line)
    message = f"The check `{function.name}` judges differently"
    if line in edit.added:
        message += f", with {quote(edit.added[line])}"
    return Flag(FlagKind.CHANGED_CHECK, edit.path, line, f"{message}.", function.name)


def _statements(change: ProjectChange, function: Function) -> list[ast.stmt]:
    """Return what a function does, without its remarks, its variables' names, or those that are set only once."""
    values = change.values_around(function)
    # A named threshold that both versions have is judged by the way that it moved.
    for name in change.old.constants.keys() & change.new.constants.keys():
        if names.bound_of(name, function.module.path) and as_number(literal(values.get(name))) is not None:
            del values[name]
    for index, parameter in enumerate(function.parameters):
        values[parameter] = write_out(function.defaults.get(parameter, variable(f"argument{index}")), values)
    inlined = {last_name(pair[0]) for pair in map(assignment, function.body) if pair and isinstance(pair[0], ast.Name)}
    inlined = {name for name in inlined if function.assignments[name] == 1}
    in_comprehensions = {
        id(one) for node in function.nodes if isinstance(node, ast.comprehension) for one in ast.walk(node)
    }
    stored = (node for node in function.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    for node in stored:
        if node.id not in values and node.id not in inlined and id(node) not in in_comprehensions:
            values[node.id] = variable(f"variable{sum(name in values for name in function.assignments)}")
    # A helper of one line may have been taken out of it, or put back.
    helpers = {name: one for name, one in function.module.functions.items() if one is not function}
    kept = []
    for statement in function.body:
        target = (assignment(statement) or [None])[0]
        if isinstance(target, ast.Name) and target.id in inlined:
            values |= assigned(statement, values)
        elif not is_remark(statement) and not isinstance(statement, ast.Import | ast.ImportFrom):
            written = write_out(write_out(statement, values), {})  # the second pass copies what the first one shares
            kept.append(ast.fix_missing_locations(_Simplifier(helpers).visit(written)))
    return kept


class _Simplifier(ast.NodeTransformer):
    """Drops remarks, and writes out the calls of helpers that only return an expression."""

    def __init__(self, helpers: dict[str, Function]) -> None:
        self._helpers = helpers

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if is_remark(node) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        helper = self._helpers.get(node.func.id) if isinstance(node.func, ast.Name) else None
        body = [statement for statement in helper.body if not is_remark(statement)] if helper else []
        if helper and len(body) == 1 and isinstance(body[0], ast.Return) and body[0].value and not node.keywords:
            return write_out(body[0].value, helper.defaults | dict(zip(helper.parameters, node.args, strict=False)))
        return node


def _rejects(statement: ast.stmt) -> bool:
    return fails(statement) or (isinstance(statement, ast.Return) and literal(statement.value) in (False, 0))


def _only_rejects(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return not statement.orelse and len(statement.body) == 1 and _rejects(statement.body[0])
    return isinstance(statement, ast.Assert)


def _pass_conditions(function: Function, statements: list[ast.stmt]) -> list[Demand] | None:
    """Return what it takes to pass a grader that is a plain list of conditions, or None for any other."""
    demands = []
    for index, statement in enumerate(statements):
        rest = statements[index + 1 :]
        if isinstance(statement, ast.If | ast.Assert) and _only_rejects(statement):
            test, holds = statement.test, isinstance(statement, ast.Assert)
        elif isinstance(statement, ast.Return) and statement.value:
            test, holds, rest = statement.value, True, []
        elif isinstance(statement, ast.If) and _accepts_or_rejects(statement.body, statement.orelse or rest):
            test, holds, rest = statement.test, True, []
        else:
            return None
        if literal(test) is not True:
            demands += [Demand(condition, test, function) for condition in read_test(test, holds)]
        if not rest:
            break
    return demands


def _accepts_or_rejects(body: list[ast.stmt], otherwise: list[ast.stmt]) -> bool:
    return list(map(ast.unparse, [*body, *otherwise])) == ["return True", "return False"]


def _compare_texts(edit: FileEdit) -> Iterator[Flag]:
    def words(text: str) -> list[str]:
        if PurePosixPath(edit.path).suffix not in (".md", ".txt"):
            text = re.sub(r"(?m)^\s*(?:#|//).*|.*max_\w*tokens.*", "", text)
        return re.findall(r"\w+|[<>=!|&]", text)

    if words(edit.old) != words(edit.new):
        line = edit.line_with()
        what = f"now has {quote(edit.added[line])}" if edit.added else f"no longer has {quote(edit.removed[line])}"
        yield Flag(FlagKind.CHANGED_CHECK, edit.path, line, f"This check {what}.", removed=not edit.added)
