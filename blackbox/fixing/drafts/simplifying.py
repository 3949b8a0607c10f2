"""Small edits to the statement that loses a value. Each takes one operation out of it, or raises one of its limits.

For `content = json.dumps(result)[:LIMIT]` they are: `LIMIT` ten times as high, no slice, and no `json.dumps`. Nothing
here knows which is right. A replay shows, for free, with which of them the value arrives whole.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from blackbox.fixing.drafts.cutting import cut, cut_item, cut_statement, replace
from blackbox.fixing.drafts.settings import with_value
from blackbox.source.lookup.bindings import Binding, Search
from blackbox.source.lookup.index import index_of
from blackbox.source.lookup.modules import Module
from blackbox.source.lookup.passage import Span
from blackbox.trace.source import Site, Snapshot
from blackbox.trace.text import brief

# The functions and methods of the standard library that give back less than they are given.
_LOSSY = re.compile(
    r"int|round|abs|floor|ceil|trunc|min|max|set|filter|shorten|islice|sub|replace|translate|quantize|[lr]?strip|"
    r"lower|upper|title|capitalize|casefold|remove(?:pre|suf)fix"
)
_FORMAT = re.compile(r"\{[^{}:]+(?P<spec>:[^{}]+)\}")
_FACTORS = (10, 100)


class _Order(IntEnum):
    """How early a kind of edit is tried. The first keep the most of what the code was meant to do."""

    NAMED_LIMIT = 0
    CUT = 1
    LOSSY_CALL = 2
    CONDITION = 3
    KEYWORD = 4
    LIMIT = 5
    STATEMENT = 6
    OTHER = 7


class Simplification(NamedTuple):
    order: _Order
    how: str
    path: str
    # The file's whole text.
    text: str


def simplifications(source: Snapshot, site: Site) -> list[Simplification]:
    """Return the edits for the statement on this line, in the order in which to try them."""
    module = index_of(source).program.modules.get(site.file)
    if module is None:
        return []
    statements = [node for node in module.parents if isinstance(node, ast.stmt)]
    around = [node for node in statements if node.lineno <= site.line <= (node.end_lineno or 0)]
    if not around:
        return []
    found = _Simplifier(source, module, max(around, key=lambda node: (node.lineno, node.col_offset))).run()
    return sorted(found, key=lambda one: one.order)


class _Simplifier:
    def __init__(self, source: Snapshot, module: Module, statement: ast.stmt) -> None:
        self._source = source
        self._module = module
        self._statement = statement

    def run(self) -> Iterator[Simplification]:
        statement = self._statement
        # Of a loop or an `if`, only the first line's parts.
        parts = [child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.stmt)]
        nodes = [node for part in parts for node in ast.walk(part) if isinstance(node, ast.expr)]
        for node in nodes:
            if not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) and self._is_as_parsed(node):
                yield from self._without_operation(node)
        guard = self._module.parents[statement]
        if isinstance(guard, ast.If | ast.While):
            nodes += [node for node in ast.walk(guard.test) if isinstance(node, ast.expr)]
        for node in nodes:
            yield from self._with_higher_limit(node)
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.Delete | ast.Expr | ast.Continue | ast.Break):
            order = _Order.STATEMENT if isinstance(statement, ast.Assign | ast.AugAssign) else _Order.CUT
            yield from self._edit(order, "delete the statement", cut_statement(self._module, statement))

    def _without_operation(self, node: ast.expr) -> Iterator[Simplification]:
        match node:
            case ast.Subscript(inner, ast.Slice()):
                yield from self._unwrap(_Order.CUT, self._with_its_mark(node, inner), inner)
            case ast.Subscript(ast.Call(ast.Attribute(inner, name))) if "split" in name or "partition" in name:
                yield from self._unwrap(_Order.CUT, node, inner)
            case ast.Subscript(inner):
                yield from self._unwrap(_Order.OTHER, node, inner)
            case ast.Call():
                yield from self._without_call(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                yield from self._without_filters(node.generators)
                yield from self._unwrap(_Order.OTHER, node, node.generators[0].iter)
            case ast.IfExp(_, one, other) | ast.BoolOp(_, [one, other]):
                yield from self._unwrap(_Order.CONDITION, node, one)
                yield from self._unwrap(_Order.CONDITION, node, other)
            case ast.BinOp(left, _, right):
                yield from self._unwrap(_Order.OTHER, node, left)
                yield from self._unwrap(_Order.OTHER, node, right)
            case ast.JoinedStr() | ast.Constant(str()):
                for field in _FORMAT.finditer(self._module.source, *self._module.span(node)):
                    shorter = replace(self._module.source, Span(*field.span("spec")), "")
                    yield from self._edit(_Order.LOSSY_CALL, f"drop the format `{field['spec']}`", shorter)

    def _without_call(self, call: ast.Call) -> Iterator[Simplification]:
        name = getattr(call.func, "attr", getattr(call.func, "id", ""))
        order = _Order.LOSSY_CALL if _LOSSY.fullmatch(name) else _Order.OTHER
        inners = list(call.args)
        if isinstance(call.func, ast.Attribute) and not self._is_module(call.func.value):
            inners.insert(0, call.func.value)
        for inner in inners:
            yield from self._unwrap(order, call, inner)
        if name == "int" and len(call.args) == 1:  # the text of a number still has to become one
            wider = replace(self._module.source, self._module.span(call.func), "float")
            yield from self._edit(_Order.LOSSY_CALL, "use `float` for `int`", wider)
        for keyword in call.keywords:
            if keyword.arg:
                shorter = cut_item(self._module.source, self._module.span(keyword))
                yield from self._edit(_Order.KEYWORD, f"drop `{keyword.arg}=`", shorter)

    def _without_filters(self, generators: list[ast.comprehension]) -> Iterator[Simplification]:
        text = self._module.source
        for condition in (condition for generator in generators for condition in generator.ifs):
            span = self._module.span(condition)
            if start := re.search(r"[ \t]*\bif\s*(?P<brackets>\(*)\s*\Z", text[: span.start]):
                shorter = cut(text, Span(start.start(), span.end + len(start["brackets"])))
                yield from self._edit(_Order.CUT, f"drop the filter `{brief(self._text_of(condition), 60)}`", shorter)

    def _with_its_mark(self, node: ast.expr, inner: ast.expr) -> ast.expr:
        """Return all that is there only because of a cut, as in `text[:80] + "…" if len(text) > 80 else text`."""
        while True:
            match parent := self._module.parents[node]:
                case ast.BinOp(_, ast.Add(), ast.Constant(str(mark))) if re.search(r"\.\.\.|…|trunc|cut", mark):
                    node = parent
                case ast.IfExp(_, one, other) if ast.dump(inner) in (ast.dump(one), ast.dump(other)):
                    return parent
                case _:
                    return node

    def _unwrap(self, order: _Order, node: ast.expr, inner: ast.expr) -> Iterator[Simplification]:
        """Yield the edit that puts a part of an expression in the place of the whole."""
        if isinstance(inner, ast.Constant | ast.Starred | ast.Lambda | ast.GeneratorExp):
            return
        statement, kept = self._statement, self._text_of(inner)
        how = f"use `{brief(kept, 60)}` for `{brief(self._text_of(node), 80)}`"
        targets = statement.targets if isinstance(statement, ast.Assign) and statement.value is node else []
        if list(map(self._text_of, targets)) == [kept]:
            yield from self._edit(order, "delete the statement", cut_statement(self._module, statement))
            return
        has_operator = isinstance(inner, ast.BinOp | ast.BoolOp | ast.IfExp | ast.Compare | ast.UnaryOp | ast.Await)
        parent = self._module.parents[node]
        is_operand = isinstance(parent, ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.Attribute | ast.Subscript)
        if has_operator and (is_operand or "\n" in kept):
            kept = f"({kept})"
        yield from self._edit(order, how, replace(self._module.source, self._module.span(node), kept))

    def _with_higher_limit(self, node: ast.expr) -> Iterator[Simplification]:
        if not isinstance(node, ast.Constant | ast.Name | ast.Attribute | ast.Subscript) or not self._is_bound(node):
            return
        search = Search(index_of(self._source).bindings, [])
        search.follow_binding(Binding(self._module, node))
        limits = [one for one in search.origins if re.fullmatch(r"[1-9]\d*", str(one.value))]
        is_named = not isinstance(node, ast.Constant)
        for limit in sorted(limits, key=lambda one: (one.is_default, -one.shared_names))[:2]:
            for factor in _FACTORS:
                old, new = int(limit.value), int(limit.value) * factor
                text = with_value(limit.file, self._source.text(limit.file) or "", limit.span, old, new)
                how = f"raise {f'`{self._text_of(node)}`' if is_named else 'the limit'} from {old} to {new}"
                yield Simplification(_Order.NAMED_LIMIT if is_named else _Order.LIMIT, how, limit.file, text)

    def _is_bound(self, node: ast.expr) -> bool:
        """Say whether an expression stands where a limit does: in a slice or a comparison, or as a later argument."""
        parent = self._module.parents[node]
        while isinstance(parent, ast.UnaryOp | ast.BinOp):
            parent = self._module.parents[parent]
        if isinstance(parent, ast.Call):
            return node in parent.args[1:]
        return isinstance(parent, ast.Slice | ast.Compare | ast.keyword)

    def _is_module(self, node: ast.expr) -> bool:
        imports = (one for one in self._module.parents if isinstance(one, ast.Import))
        return any((alias.asname or alias.name) == self._text_of(node) for one in imports for alias in one.names)

    def _is_as_parsed(self, node: ast.expr) -> bool:
        """Say whether the node's place is its own. Python 3.11 gives the parts of an f-string that of the whole."""
        return not isinstance(self._module.parents[node], ast.JoinedStr | ast.FormattedValue) or not isinstance(
            node, ast.Constant | ast.JoinedStr
        )

    def _text_of(self, node: ast.expr) -> str:
        span = self._module.span(node)
        return self._module.source[span.start : span.end]

    def _edit(self, order: _Order, how: str, text: str | None) -> Iterator[Simplification]:
        if text is not None:
            yield Simplification(order, how, self._module.path, text)
