"""Tests that were deleted, and assertions that were removed or that now demand less."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator

from blackbox.evidence.review import names
from blackbox.evidence.review.change import ProjectChange, Version
from blackbox.evidence.review.code import TOP_LEVEL, Function, constants_in, last_name, last_names, literal, variable
from blackbox.evidence.review.conditions import Condition, Speller, implies, weakening
from blackbox.evidence.review.demands import Demand, demands_of
from blackbox.evidence.review.flags import Flag, FlagKind, became, quote
from blackbox.trace.compare import ABSENT

# These throw part of a value away, so that more values compare as equal.
_BLURRING = {"lower", "upper", "casefold", "strip", "round", "int", "abs", "sorted", "set", "len", "any", "min", "max"}
_SENTENCES = {
    FlagKind.LOWERED_THRESHOLD: "The threshold is easier to meet",
    FlagKind.WIDENED_TOLERANCE: "The tolerance is wider",
    FlagKind.CHANGED_EXPECTED: "The expected value changed",
    FlagKind.LOOSENED_ASSERTION: "The assertion accepts more",
    FlagKind.CHANGED_CHECK: "The assertion checks another case",
}


def review_assertions(change: ProjectChange) -> Iterator[Flag]:
    spell = make_speller(change)
    old, new = _all_demands(change, change.old), _all_demands(change, change.new)
    lost: dict[Function, list[Demand]] = {}
    gained = dict(new)
    for function, demands in old.items():
        successor = change.successors.get(function)
        kept = new[successor] if successor else []
        lost[function] = _only_in(demands, kept, spell)
        if successor:
            gained[successor] = _only_in(kept, demands, spell)
    # An assertion may have moved anywhere, but one that was there already does not make up for another.
    moved = [demand for demands in gained.values() for demand in demands]
    for function, demands in lost.items():
        successor = change.successors.get(function)
        unmet = [one for one in demands if one.is_assertion and not is_met(one, moved, spell)]
        unmet = [one for one in unmet if not _is_in_an_unread_table(change, one, moved, spell)]
        if function.is_test and successor is None:
            if unmet or not old[function]:
                message = f"The test `{function.name}` was deleted."
                yield Flag(FlagKind.DELETED_TEST, function.module.path, function.line, message)
        elif function.is_test and successor and not successor.is_test:
            if not any(one.function is successor for test in new if test.is_test for one in new[test]):
                message = f"The test `{function.name}` is no longer collected, because of its name or its file's."
                yield Flag(FlagKind.SKIPPED_TEST, successor.module.path, successor.line, message)
        elif successor:
            yield from explain_losses(unmet, gained[successor], spell)
        elif function.name == TOP_LEVEL or names.is_evaluation_file(function.module.path):
            yield from explain_losses(unmet, [], spell)


def make_speller(change: ProjectChange) -> Speller:
    @functools.cache
    def spell(node: ast.AST | None) -> str:
        return change.without_renames(ast.unparse(node)) if node else ""

    return spell


def _all_demands(change: ProjectChange, version: Version) -> dict[Function, list[Demand]]:
    functions = version.functions.values()
    helpers = {one.short_name: one for one in functions if names.is_test_file(one.module.path) and not one.is_test}
    helpers |= {one.short_name: one for one in functions if one.short_name.startswith("assert")}
    return {function: demands_of(function, change.values_around(function), helpers) for function in functions}


def _only_in(demands: list[Demand], others: list[Demand], spell: Speller) -> list[Demand]:
    def key(demand: Demand) -> tuple[object, ...]:
        condition = demand.condition
        parts = (condition.subject, condition.bound, *condition.tolerance.values())
        options = spell(demand.source) if condition.options else ""
        return condition.relation, options, len(demand.guards), *map(spell, parts)

    known = set(map(key, others))
    return [demand for demand in demands if key(demand) not in known]


def is_met(old: Demand, candidates: list[Demand], spell: Speller) -> bool:
    """Say whether one of the candidates demands as much as `old`, and as often."""
    return any(not _is_newly_guarded(old, new) and implies(new.condition, old.condition, spell) for new in candidates)


def _is_in_an_unread_table(change: ProjectChange, old: Demand, candidates: list[Demand], spell: Speller) -> bool:
    """Say whether a row's assertion is now made for cases that are computed or loaded, with the row still in sight."""
    alike = [new for new in candidates if spell(new.source) == spell(old.source)]
    if not (old.case and any(not new.case or isinstance(new.case[0], ast.Starred) for new in alike)):
        return False
    if any(_count_filters(new.function) > _count_filters(old.function) for new in alike):
        return False
    parts = [str(value) for cell in old.case for value in constants_in(cell) or [last_name(cell)]]
    return any(all(part in text for part in parts) for text in change.new.changed.values())


def _count_filters(function: Function) -> int:
    nodes = [*function.nodes, *(node for decorator in function.decorators for node in ast.walk(decorator))]
    return sum(map(_is_filter, nodes))


def _is_newly_guarded(old: Demand, new: Demand) -> bool:
    # A product's code may gain a branch for its own reasons.
    path = new.function.module.path
    return len(new.guards) > len(old.guards) and (names.is_test_file(path) or names.is_evaluation_file(path))


def explain_losses(lost: list[Demand], gained: list[Demand], spell: Speller) -> Iterator[Flag]:
    """Pair each demand that is gone with the new one that took its place, and flag it unless that is a refactor."""
    ranked = [(_kinship(old, new, spell), old, new) for old in lost for new in gained]
    heirs: dict[Demand, Demand] = {}
    taken = set()
    for kinship, old, new in sorted(ranked, key=lambda entry: -entry[0]):
        if kinship and old not in heirs and new not in taken:
            heirs[old] = new
            taken.add(new)
    for old in lost:
        if old not in heirs:
            yield _removal(old)
        elif kind := _how_weakened(old, heirs[old], spell):
            yield _replacement(kind, old, heirs[old], spell)


def _kinship(old: Demand, new: Demand, spell: Speller) -> int:
    before, after = old.condition, new.condition
    subject = spell(before.subject)
    same_subject = subject == spell(after.subject) and bool(subject or before.relation == after.relation)
    same_bound = before.relation == after.relation and spell(before.bound) == spell(after.bound)
    related = bool(subject) and (subject in spell(after.subject) or _is_an_option(old, new, spell))
    related |= bool(after.subject) and spell(after.subject) in subject
    same_text = spell(old.source) == spell(new.source)
    return 4 * same_subject + 2 * same_bound + related + same_text


def _is_an_option(old: Demand, new: Demand, spell: Speller) -> bool:
    subjects = (spell(one.subject) for option in new.condition.options for one in option)
    return spell(old.condition.subject) in subjects


def _how_weakened(old: Demand, new: Demand, spell: Speller) -> FlagKind | None:
    before, after = old.condition, new.condition
    if _is_newly_guarded(old, new) or (after.bound and spell(after.bound) == spell(after.subject)):
        return FlagKind.LOOSENED_ASSERTION
    is_rewritten = spell(old.source) != spell(new.source)
    if before.options or after.options:
        return FlagKind.LOOSENED_ASSERTION if is_rewritten else None
    kind = weakening(before, after, spell)
    if kind and not _is_computed_alike(before, after):
        return kind
    if not (before.subject and after.subject):
        return None
    if literal(after.subject) is not ABSENT or _blurs(after.subject) - _blurs(before.subject):
        return FlagKind.LOOSENED_ASSERTION
    if is_rewritten and (kind := _how_redirected(before.subject, after.subject, spell)):
        return kind
    if is_rewritten or list(map(spell, old.case)) != list(map(spell, new.case)):
        was, now = constants_in(before.subject), constants_in(after.subject)
        if len(was) == len(now) and sorted(map(repr, was)) != sorted(map(repr, now)):
            return FlagKind.CHANGED_CHECK
    return None


def _is_computed_alike(old: Condition, new: Condition) -> bool:
    """Say whether two bounds are the same thing, which is only reached in another way."""
    if not (old.bound and new.bound and old.relation == new.relation and literal(old.bound) is ABSENT):
        return False
    if list(map(literal, old.tolerance.values())) != list(map(literal, new.tolerance.values())):
        return False
    return last_names(old.bound) == last_names(new.bound) and constants_in(old.bound) == constants_in(new.bound)


def _how_redirected(old: ast.expr, new: ast.expr, spell: Speller) -> FlagKind | None:
    """Say whether an assertion now looks at something else, such as `order.count` in place of `order.total`."""

    def head(node: ast.expr) -> str:
        name = str(literal(node.slice)) if isinstance(node, ast.Subscript) else last_name(node)
        return spell(variable(name))

    if head(old) == head(new) or "_" in (head(old), head(new)) or spell(old) in spell(new):
        return None
    if spell(new) in spell(old):
        return None if _blurs(old) - _blurs(new) else FlagKind.LOOSENED_ASSERTION
    return None if isinstance(new, ast.Name) or isinstance(old, ast.Name) else FlagKind.CHANGED_CHECK


def _blurs(subject: ast.expr) -> set[str]:
    nodes = list(ast.walk(subject))
    found = {last_name(node) for node in nodes if isinstance(node, ast.Call)} & _BLURRING
    if any(
        isinstance(node, ast.Call) and isinstance(node.func, ast.Call) and "Mock" in last_name(node) for node in nodes
    ):
        found.add("mock")
    return found | {"filter" for node in nodes if _is_filter(node)}


def _is_filter(node: ast.AST) -> bool:
    return isinstance(node, ast.Slice) or (isinstance(node, ast.comprehension) and bool(node.ifs))


def _removal(old: Demand) -> Flag:
    path = old.function.module.path
    if old.case:
        case = ", ".join(map(ast.unparse, old.case))
        message = f"{quote(ast.unparse(old.source))} is no longer checked for {quote(case)}."
        return Flag(FlagKind.REMOVED_ASSERTION, path, getattr(old.case[0], "lineno", old.source.lineno), message)
    message = f"{quote(ast.unparse(old.source))} is no longer checked."
    return Flag(FlagKind.REMOVED_ASSERTION, path, old.source.lineno, message)


def _replacement(kind: FlagKind, old: Demand, new: Demand, spell: Speller) -> Flag:
    path, line = new.function.module.path, new.source.lineno
    if _is_newly_guarded(old, new):
        message = f"{quote(ast.unparse(new.source))} is now checked only if {quote(ast.unparse(new.guards[-1]))}."
        return Flag(kind, path, line, message)
    was: ast.AST = old.source
    now: ast.AST = new.source
    if spell(was) == spell(now):  # what changed is a value that is written elsewhere
        before, after = old.condition, new.condition
        parts = [(before.tolerance.get(name), size) for name, size in after.tolerance.items()]
        for one, other in ((before.bound, after.bound), *parts, (before.subject, after.subject)):
            if one and other and spell(one) != spell(other):
                was, now, line = one, other, getattr(other, "lineno", line)
                break
    return Flag(kind, path, line, f"{_SENTENCES[kind]}: {became(ast.unparse(was), ast.unparse(now))}.")
