"""What an assertion demands, in one form however it is spelled, and whether another demands as much.

`assert total == approx(5, abs=0.1)`, `self.assertAlmostEqual(total, 5, delta=0.1)` and `assert abs(total - 5) < 0.1`
are all the subject `total`, the relation `==`, the bound `5` and a tolerance of 0.1.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from blackbox.evidence.review import names
from blackbox.evidence.review.code import (
    as_number,
    bind,
    each_of,
    elements,
    keywords,
    last_name,
    last_names,
    literal,
    variable,
    write_out,
)
from blackbox.evidence.review.flags import FlagKind
from blackbox.trace.compare import ABSENT

# Turns an expression into a text that is equal for equal expressions.
Speller = Callable[[ast.AST | None], str]
_RELATIONS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_RELATIONS |= {ast.Is: "==", ast.IsNot: "!=", ast.In: "in", ast.NotIn: "not in"}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", "in": "contains", "not in": "lacks"}
_MIRRORED |= {right: left for left, right in _MIRRORED.items()}
_OPPOSITE = {"==": "!=", "<": ">=", "<=": ">", "in": "not in", "contains": "lacks", "true": "false"}
_OPPOSITE |= {right: left for left, right in _OPPOSITE.items()}
_METHODS = {"assertNotEqual": "!=", "assertIsNot": "!=", "assertIn": "in", "assertNotIn": "not in"}
_METHODS |= {"assertGreater": ">", "assertGreaterEqual": ">=", "assertLess": "<", "assertLessEqual": "<="}
_METHODS |= {f"assert{kind}Equal": "==" for kind in ("", "List", "Dict", "Set", "Tuple", "Sequence", "MultiLine")}
_METHODS |= dict.fromkeys(("assertIs", "assertEquals", "assert_equal", "assert_array_equal"), "==")
_CLOSE = {"isclose": {"rel": 1e-9}, "allclose": {"rel": 1e-5}, "assert_allclose": {"rel": 1e-7}}
_CLOSE |= {"approx": {"rel": 1e-6}, "assertAlmostEqual": {"abs": 1e-7}, "assert_almost_equal": {"abs": 1e-7}}
_TOLERANCE_NAMES = dict.fromkeys(("rel", "rtol", "rel_tol"), "rel")
_TOLERANCE_NAMES |= dict.fromkeys(("abs", "atol", "abs_tol", "delta"), "abs")
_RAISES = ("raises", "assertRaises", "assertRaisesRegex")
_CATCH_ALLS = {"Exception", "BaseException"}


@dataclass(frozen=True, eq=False)
class Condition:
    subject: ast.expr | None
    # A comparison, `contains`, `lacks`, `true`, `false`, `raises`, `any`, or the name of an assertion of a mock.
    relation: str
    bound: ast.expr | None = None
    # By `rel` and `abs`.
    tolerance: dict[str, ast.expr] = field(default_factory=dict)
    # For `any`: the ways to meet it.
    options: tuple[tuple[Condition, ...], ...] = ()


def read_test(test: ast.expr, holds: bool = True) -> list[Condition]:
    """Return all that must be so for an expression to be true, or with `holds` off, to be false."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return read_test(test.operand, not holds)
    if isinstance(test, ast.Call) and last_name(test) == "bool" and test.args:
        return read_test(test.args[0], holds)
    if isinstance(test, ast.Call) and last_name(test) == ("all" if holds else "any") and test.args:
        each = test.args[0]
        if isinstance(each, ast.GeneratorExp | ast.ListComp) and len(each.generators) == 1:
            loop = each.generators[0]
            if not loop.ifs:
                return read_test(write_out(each.elt, bind(loop.target, each_of(loop.iter))), holds)
    if isinstance(test, ast.BoolOp):
        parts = tuple(tuple(read_test(value, holds)) for value in test.values)
        if isinstance(test.op, ast.And) == holds:
            return [condition for part in parts for condition in part]
        return [Condition(None, "any", options=parts)]
    if isinstance(test, ast.Compare) and (holds or len(test.ops) == 1):
        relations = [_RELATIONS[type(operator)] for operator in test.ops]
        if not holds:
            relations = [_OPPOSITE[relations[0]]]
        return list(map(_comparison, [test.left, *test.comparators], relations, test.comparators))
    if holds and isinstance(test, ast.Call) and last_name(test) in _CLOSE and len(test.args) > 1:
        return [replace(_comparison(test.args[0], "==", test.args[1]), tolerance=_tolerance(test))]
    return [Condition(test, "true" if holds else "false")]


def read_call(call: ast.Call) -> list[Condition]:
    """Return what a call demands, if it is an assertion of a test library."""
    name, given = last_name(call), call.args
    if name in _RAISES and given:
        pattern = given[1] if name == "assertRaisesRegex" and len(given) > 1 else keywords(call).get("match")
        raised = [Condition(None, "raises", given[0])]
        return [*raised, Condition(variable("message"), "contains", pattern)] if pattern else raised
    if not name.startswith("assert"):
        return []
    if name in ("assertTrue", "assertFalse") and given:
        return read_test(given[0], name == "assertTrue")
    if name in ("assertIsNone", "assertIsNotNone") and given:
        return [Condition(given[0], "==" if name == "assertIsNone" else "!=", ast.Constant(None))]
    if name == "assertIsInstance":
        return [Condition(ast.Call(variable("isinstance"), given[:2], []), "true")]
    if name in _METHODS and len(given) > 1:
        return [_comparison(given[0], _METHODS[name], given[1])]
    if name in _CLOSE and len(given) > 1:
        return read_test(call)
    arguments = ast.Call(variable("call"), given, call.keywords)
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    return [Condition(owner, name, arguments)]


def _comparison(left: ast.expr, relation: str, right: ast.expr) -> Condition:
    if _fixedness(left) > _fixedness(right) or (relation in ("in", "not in") and not _fixedness(right)):
        left, relation, right = right, _MIRRORED[relation], left
    if relation == "==" and isinstance(right, ast.Call) and last_name(right) == "approx" and right.args:
        return Condition(left, "==", right.args[0], _tolerance(right))
    if relation in ("<", "<=") and isinstance(left, ast.Call) and last_name(left) == "abs" and left.args:
        gap = left.args[0]
        if isinstance(gap, ast.BinOp) and isinstance(gap.op, ast.Sub):
            return replace(_comparison(gap.left, "==", gap.right), tolerance={"abs": right})
    return Condition(left, relation, right)


def _fixedness(node: ast.expr) -> int:
    """Rate how much an expression looks like the expected side of a comparison."""
    if literal(node) is not ABSENT or last_name(node) == "approx":
        return 2
    return int(elements(node) is not None or "expected" in names.words(last_name(node)))


def _tolerance(call: ast.Call) -> dict[str, ast.expr]:
    given = keywords(call)
    found = {_TOLERANCE_NAMES[name]: value for name, value in given.items() if name in _TOLERANCE_NAMES}
    if last_name(call) == "approx" and len(call.args) > 1:
        found["rel"] = call.args[1]
    places = given.get("places") or given.get("decimal")
    if last_name(call) == "assertAlmostEqual" and len(call.args) > 2:
        places = call.args[2]
    if places and (digits := as_number(literal(places))) is not None and abs(digits) < 100:
        found["abs"] = ast.copy_location(ast.Constant(10.0**-digits), places)
    return found or {kind: ast.Constant(size) for kind, size in _CLOSE[last_name(call)].items()}


def implies(new: Condition, old: Condition, spell: Speller) -> bool:
    """Say whether all that meets `new` also meets `old`."""
    if new.options:
        return all(_all_implied(option, old, spell) for option in new.options)
    if old.options:
        return _all_implied((new,), old, spell)
    return spell(new.subject) == spell(old.subject) and weakening(old, new, spell) is None


def _all_implied(given: tuple[Condition, ...], old: Condition, spell: Speller) -> bool:
    options = old.options or ((old,),)
    return any(all(any(implies(one, part, spell) for one in given) for part in option) for option in options)


def weakening(old: Condition, new: Condition, spell: Speller) -> FlagKind | None:
    """Say how a condition on the same subject came to demand less, or return None if it demands as much."""
    before, after = literal(old.bound), literal(new.bound)
    if old.relation == new.relation and spell(old.bound) == spell(new.bound):
        return FlagKind.WIDENED_TOLERANCE if _is_wider(old, new, spell) else None
    if old.relation[0] == new.relation[0] and old.relation[0] in "<>":
        return FlagKind.LOWERED_THRESHOLD if _is_lower(old, new, spell) else None
    if old.relation != new.relation:
        return None if _is_stronger_relation(old, new, spell) else FlagKind.LOOSENED_ASSERTION
    if old.relation == "raises":
        was, now = (set(last_names(side.bound)) for side in (old, new))
        if now <= was or was & _CATCH_ALLS:
            return None
        return FlagKind.LOOSENED_ASSERTION if now & _CATCH_ALLS or now > was else FlagKind.CHANGED_EXPECTED
    if old.relation == "in" and elements(old.bound) and elements(new.bound):
        was, now = (set(map(spell, elements(side.bound) or ())) for side in (old, new))
        return None if now <= was else FlagKind.LOOSENED_ASSERTION
    if old.relation == "contains" and isinstance(before, str) and isinstance(after, str):
        if before in after:
            return None
        if after in before:
            return FlagKind.LOOSENED_ASSERTION
    if before is not ABSENT and before == after:
        return FlagKind.WIDENED_TOLERANCE if _is_wider(old, new, spell) else None
    return FlagKind.CHANGED_EXPECTED


def _is_wider(old: Condition, new: Condition, spell: Speller) -> bool:
    for kind, allowed in new.tolerance.items():
        if spell(allowed) == spell(old.tolerance.get(kind)):
            continue
        now, was = as_number(literal(allowed)), as_number(literal(old.tolerance.get(kind)))
        if was is None and (size := as_number(literal(old.bound))):
            other = as_number(literal(old.tolerance.get("abs" if kind == "rel" else "rel"))) or 0
            was = other / abs(size) if kind == "rel" else other * abs(size)
        if now is None or now > (was or 0):
            return True
    return False


def _is_lower(old: Condition, new: Condition, spell: Speller) -> bool:
    if spell(old.bound) == spell(new.bound):
        return len(new.relation) > len(old.relation)
    was, now = as_number(literal(old.bound)), as_number(literal(new.bound))
    if was is None or now is None:
        return True
    return now < was if old.relation[0] == ">" else now > was


def _is_stronger_relation(old: Condition, new: Condition, spell: Speller) -> bool:
    if old.relation.startswith("assert"):  # as from `assert_called` to `assert_called_once_with`
        keeps_arguments = spell(old.bound) in ("call()", spell(new.bound))
        return keeps_arguments and names.words(old.relation) <= names.words(new.relation)
    before, after = literal(old.bound), literal(new.bound)
    if old.relation == "!=" and before is None:
        return new.relation in ("true", "contains", "<", "<=", ">", ">=") or (
            new.relation == "==" and after is not None
        )
    if old.relation == "true" and new.relation == "contains":
        return True
    if new.relation in ("true", "false"):
        return old.relation == "==" and before is (new.relation == "true")
    if new.relation != "==":
        return False
    if after is ABSENT or (old.bound and before is ABSENT):
        return old.relation in ("true", "contains", "<=", ">=", "in")
    return _meets(after, old.relation, before)


def _meets(value: Any, relation: str, bound: Any) -> bool:
    if relation in ("false", "!=", "not in", "lacks"):
        return not _meets(value, _OPPOSITE[relation], bound)
    try:
        if relation in ("in", "contains"):
            return value in bound if relation == "in" else bound in value
        if relation == "true":
            return bool(value)
        if value == bound:
            return "=" in relation
        return relation[0] in "<>" and (value < bound) == (relation[0] == "<")
    except TypeError:
        return False
