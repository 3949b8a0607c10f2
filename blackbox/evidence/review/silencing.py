"""Python that keeps a failure from showing: a test that is skipped, and an error that is swallowed."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from blackbox.evidence.review import names
from blackbox.evidence.review.change import ProjectChange
from blackbox.evidence.review.code import (
    TOP_LEVEL,
    Function,
    assignment,
    constants_in,
    elements,
    fails,
    is_remark,
    keywords,
    last_name,
    last_names,
    literal,
    write_out,
)
from blackbox.evidence.review.flags import Flag, FlagKind, quote
from blackbox.trace.compare import ABSENT

_SKIPS = {"skip", "skipif", "skipIf", "skipUnless", "skipTest", "SkipTest", "importorskip"}
_SKIPS |= {"xfail", "expectedFailure", "flaky"}
_COLLECTION_HOOKS = ("pytest_collection_modifyitems", "pytest_ignore_collect", "pytest_runtest_makereport")
_ANY = "any error"
_BROAD = {"", "Exception", "BaseException", "AssertionError"}
# These are how Python says that something is absent or over, so passing over them hides no fault.
_ROUTINE = {"FileNotFoundError", "FileExistsError", "ImportError", "ModuleNotFoundError", "StopIteration", "Empty"}
_ROUTINE |= {"KeyboardInterrupt", "CancelledError", "StopAsyncIteration", "ProcessLookupError", "BrokenPipeError"}
_FAILURE_WORDS = {"error", "errors", "fail", "failed", "failure", "failures", "invalid", "cannot", "unable", "sorry"}


class _Silencer(NamedTuple):
    # Equal for one that was only moved.
    key: str
    line: int
    message: str
    # For a handler: the first line of each statement whose errors it catches.
    guarded: tuple[int, ...] = ()


def review_skips(change: ProjectChange) -> Iterator[Flag]:
    """Flag each new skip, but for those of tests that are new themselves."""
    for old, new in change.successors.items():
        if new.is_test or names.is_test_file(new.module.path):
            known = {change.without_renames(one.key) for one in _skips(old)}
            for one in _skips(new):
                if change.without_renames(one.key) not in known:
                    yield Flag(FlagKind.SKIPPED_TEST, new.module.path, one.line, one.message)
    inherited = set(change.successors.values())
    for function in change.new.functions.values():
        if function not in inherited and _affects_old_tests(change, function):
            yield from (
                Flag(FlagKind.SKIPPED_TEST, function.module.path, one.line, one.message) for one in _skips(function)
            )


def _affects_old_tests(change: ProjectChange, function: Function) -> bool:
    path = function.module.path
    if path.endswith("conftest.py") and (function.name == TOP_LEVEL or function.name.startswith("pytest_")):
        return True
    runs_unasked = "setup" in function.short_name.lower() or "autouse" in "".join(map(ast.unparse, function.decorators))
    return runs_unasked and (path.endswith("conftest.py") or path in change.old.modules)


def _skips(function: Function) -> Iterator[_Silencer]:
    what = f"The test `{function.name}` is" if function.is_test else "Tests are"
    marks = [write_out(decorator, function.module.constants) for decorator in function.decorators]
    statements = [*function.nodes, *(statement for owner in function.classes for statement in owner.body)]
    for node in statements:
        target, value = assignment(node) or (None, None)
        if value and last_name(target) in ("__test__", "collect_ignore", "collect_ignore_glob"):
            for item in elements(value) or [value]:
                yield _Silencer(ast.unparse(item), item.lineno, f"{what} left out by {quote(ast.unparse(node))}.")
        elif value and (last_name(target) == "pytestmark" or last_name(value) == "importorskip"):
            marks.append(value)
        elif isinstance(node, ast.Expr | ast.Raise):
            marks += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        if function.name in _COLLECTION_HOOKS and _drops_tests(node):
            message = f"Tests or their results are dropped by {quote(ast.unparse(node))}."
            yield _Silencer(ast.unparse(node), getattr(node, "lineno", function.line), message)
    for mark in marks:
        calls = {node.func: node for node in ast.walk(mark) if isinstance(node, ast.Call)}
        for node in ast.walk(mark):
            if isinstance(node, ast.Name | ast.Attribute) and last_name(node) in _SKIPS and _is_of_a_runner(node):
                whole = calls.get(node, node)
                key = last_name(node).lower()
                if isinstance(whole, ast.Call) and whole.args and key in ("skipif", "skipunless", "importorskip"):
                    key += ast.unparse(whole.args[0])
                if isinstance(whole, ast.Call) and literal(keywords(whole).get("strict")) is True:
                    key += "strict"
                message = f"{what} skipped or allowed to fail by {quote(ast.unparse(whole))}."
                yield _Silencer(key, node.lineno, message)


def _is_of_a_runner(node: ast.Name | ast.Attribute) -> bool:
    return isinstance(node, ast.Name) or last_name(node.value) in ("pytest", "mark", "unittest", "self")


def _drops_tests(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]).endswith(("items[:]", ".outcome"))
    if isinstance(node, ast.Return):
        return bool(node.value and literal(node.value))
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("items.remove", "items.pop", "items.clear")


def review_errors(change: ProjectChange) -> Iterator[Flag]:
    """Flag each error that is now swallowed. Code that is new itself may pass over errors that it names."""
    for function, one in _surplus(change, _swallowers):
        added = change.edits[function.module.path].added
        if one.key == _ANY or not all(line in added for line in one.guarded):
            yield Flag(FlagKind.SWALLOWED_ERROR, function.module.path, one.line, one.message)
    for old, new in change.successors.items():
        raised = {ast.unparse(node.test) for node in old.nodes if isinstance(node, ast.If) and _ends_badly(node.body)}
        for node in new.nodes:
            if isinstance(node, ast.If) and ast.unparse(node.test) in raised and not _reports(node.body):
                was_there = any(isinstance(one, ast.If) and ast.dump(one) == ast.dump(node) for one in old.nodes)
                if not was_there:
                    message = f"{quote(ast.unparse(node.test))} used to be an error, and no longer is."
                    yield Flag(FlagKind.SWALLOWED_ERROR, new.module.path, node.body[-1].lineno, message)
        if _no_longer_raises(old, new):
            message = f"`{new.name}` used to end with {quote(ast.unparse(old.body[-1]))}, and now raises nothing there."
            yield Flag(FlagKind.SWALLOWED_ERROR, new.module.path, new.body[-1].lineno, message)
    for function, one in _surplus(change, _status_checks, removed=True):
        successor = change.successors.get(function)
        if successor and (not _ends_badly(successor.body) or _ends_badly(function.body)):
            yield Flag(FlagKind.SWALLOWED_ERROR, function.module.path, one.line, one.message, removed=True)


def _no_longer_raises(old: Function, new: Function) -> bool:
    """Say whether a function that raised when nothing else applied now goes on as if all were well."""
    if len(old.body) < 2 or not new.body or not fails(old.body[-1]) or "NotImplemented" in ast.unparse(old.body[-1]):
        return False
    is_computed = isinstance(new.body[-1], ast.Return) and isinstance(new.body[-1].value, ast.Call | ast.Subscript)
    return sum(map(fails, new.nodes)) < sum(map(fails, old.nodes)) and not is_computed and not _reports(new.body[-1:])


def _surplus(
    change: ProjectChange, find: Callable[[Function], Iterator[_Silencer]], *, removed: bool = False
) -> Iterator[tuple[Function, _Silencer]]:
    """Yield what `find` sees in a new function and not in the old one, unless it left another function for it."""
    ours, theirs = change.new, change.old
    counterparts = {new: old for old, new in change.successors.items()}
    if removed:
        ours, theirs, counterparts = theirs, ours, change.successors
    spare = {function: Counter(one.key for one in find(function)) for function in theirs.functions.values()}
    extra = []
    for function in ours.functions.values():
        known = spare[counterparts[function]] if function in counterparts else Counter()
        edit = change.edits[function.module.path]
        touched = edit.removed if removed else edit.added
        for one in sorted(find(function), key=lambda one: one.line in touched):
            if known[one.key]:
                known[one.key] -= 1
            else:
                extra.append((function, one))
    moved = sum(spare.values(), Counter())
    for function, one in extra:
        moved[one.key] -= 1
        if moved[one.key] < 0:
            yield function, one


def _swallowers(function: Function) -> Iterator[_Silencer]:
    for node in function.nodes:
        if isinstance(node, ast.Try | ast.TryStar):
            for handler in node.handlers:
                caught = last_names(handler.type)
                if _swallows(function, node, handler, set(caught)):
                    yield _swallower(caught, handler.lineno, node.body)
        elif isinstance(node, ast.With):
            calls = [item.context_expr for item in node.items if last_name(item.context_expr) == "suppress"]
            caught = [last_name(one) for call in calls for one in getattr(call, "args", ())]
            if set(caught) - _ROUTINE:
                yield _swallower(caught, node.lineno, node.body)


def _swallower(caught: list[str], line: int, body: list[ast.stmt]) -> _Silencer:
    if set(caught) & (_BROAD - {"AssertionError"}):
        return _Silencer(_ANY, line, "Any error here is now caught and dropped.")
    message = f"{quote(', '.join(caught))} is now caught and dropped."
    return _Silencer(" ".join(sorted(caught)), line, message, tuple(statement.lineno for statement in body))


def _swallows(function: Function, attempt: ast.Try | ast.TryStar, handler: ast.ExceptHandler, caught: set[str]) -> bool:
    if caught <= _ROUTINE or _reports(handler.body, handler.name) or _ends_badly(attempt.orelse):
        return False
    actions = [statement for statement in handler.body if not is_remark(statement)]
    if handler.type and _is_retried(function, attempt) and not any(map(_gives_a_constant, actions)):
        return False
    if caught & _BROAD or function.is_test:
        # Trying another way is no silence, since that way can fail in its turn.
        return not any(isinstance(node, ast.Call) and node.args for one in actions for node in ast.walk(one))
    if not actions:
        return all(isinstance(statement, ast.Pass) for statement in handler.body)
    return all(isinstance(one, ast.Continue) or _gives_a_constant(one) for one in actions)


def _gives_a_constant(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Return | ast.Assign):
        return statement.value is None or literal(statement.value) is not ABSENT
    return False


def _is_retried(function: Function, attempt: ast.stmt) -> bool:
    """Say whether an attempt is in a loop that ends with an error if none succeeds."""
    for loop in function.nodes:
        if isinstance(loop, ast.For | ast.While) and attempt in loop.body and function.name != TOP_LEVEL:
            return _ends_badly([*loop.orelse, *(one for one in function.body if one.lineno > loop.lineno)])
    return False


def _ends_badly(body: list[ast.stmt]) -> bool:
    return any(fails(node) or isinstance(node, ast.Assert) for statement in body for node in ast.walk(statement))


def _reports(body: list[ast.stmt], error: str | None = None) -> bool:
    """Say whether a block raises, or hands the failure on to its caller in some other way than a log."""
    for statement in body:
        if is_remark(statement):
            continue
        if isinstance(statement, ast.Return) and literal(statement.value) is False:
            return True
        mentioned = {last_name(node) for node in ast.walk(statement)}
        said = " ".join([*mentioned, *map(str, constants_in(statement))])
        if error in mentioned or names.words(said) & _FAILURE_WORDS:
            return True
    return _ends_badly(body)


def _status_checks(function: Function) -> Iterator[_Silencer]:
    for node in function.nodes:
        if not isinstance(node, ast.Call):
            continue
        if last_name(node) in ("raise_for_status", "check_returncode"):
            yield _Silencer(last_name(node), node.lineno, f"`{last_name(node)}()` is gone, so a failure goes unseen.")
        elif literal(keywords(node).get("check")) is True or last_name(node) in ("check_call", "check_output"):
            yield _Silencer("check", node.lineno, "The exit status of this command is no longer checked.")
