"""All that a function asserts.

Variables, constants, helpers, loops over literals and `parametrize` rows are written out. So a refactor that only
moves a value between those leaves the same demands, and a row that is dropped or edited is a demand that is gone.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from blackbox.evidence.review import names
from blackbox.evidence.review.code import (
    Function,
    Values,
    assigned,
    bind,
    each_of,
    elements,
    fails,
    keywords,
    last_name,
    literal,
    rows_of,
    write_out,
)
from blackbox.evidence.review.conditions import Condition, read_call, read_test

_MAX_CASES = 300
_MAX_HELPER_DEPTH = 2


@dataclass(frozen=True, eq=False)
class Demand:
    condition: Condition
    # The statement as it is written, and the function that holds it.
    source: ast.stmt | ast.expr
    function: Function
    # What must be true for it to be checked at all.
    guards: tuple[ast.expr, ...] = ()
    # The row of a table of cases that it is for.
    case: tuple[ast.expr, ...] = ()
    # An `if` that raises in a product's code validates input. It can stand in for an assertion, but is none itself.
    is_assertion: bool = True


@dataclass(frozen=True)
class _Place:
    function: Function
    values: dict[str, ast.expr]
    guards: tuple[ast.expr, ...] = ()
    case: tuple[ast.expr, ...] = ()
    depth: int = 0


def demands_of(function: Function, values: Values, helpers: Mapping[str, Function]) -> list[Demand]:
    """Return a function's demands. `values` are the constants around it, and `helpers` the functions to look into."""
    demands: list[Demand] = []
    for row in _parameter_rows(function, values):
        place = _Place(function, {**values, **row}, case=tuple(row.values()))
        demands += _Reader(helpers).block(function.body, place)
    return demands


def _parameter_rows(function: Function, values: Values) -> list[dict[str, ast.expr]]:
    tables = []
    for decorator in function.decorators:
        if isinstance(decorator, ast.Call) and last_name(decorator) == "parametrize" and len(decorator.args) > 1:
            columns, rows = literal(decorator.args[0]), elements(write_out(decorator.args[1], values))
            if isinstance(columns, str):
                columns = columns.replace(",", " ").split()
            if isinstance(columns, list | tuple) and rows is not None:
                tables.append([_row(list(columns), row) for row in rows])
    combined = itertools.islice(itertools.product(*tables), _MAX_CASES)
    return [{name: value for row in rows for name, value in row.items()} for rows in combined]


def _row(columns: list[str], row: ast.expr) -> dict[str, ast.expr]:
    if isinstance(row, ast.Call) and last_name(row) == "param":
        return dict(zip(columns, row.args, strict=False))
    if len(columns) == 1:
        return {columns[0]: row}
    return dict(zip(columns, elements(row) or (), strict=False))


class _Reader:
    def __init__(self, helpers: Mapping[str, Function]) -> None:
        self._helpers = helpers
        self._cases_left = _MAX_CASES

    def block(self, body: list[ast.stmt], place: _Place) -> Iterator[Demand]:
        for statement in body:
            yield from self._statement(statement, place)
            if isinstance(statement, ast.Return | ast.Continue):
                return
            place.values.update(assigned(statement, place.values))
            if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Return | ast.Continue):
                place = replace(place, guards=(*place.guards, ast.UnaryOp(ast.Not(), statement.test)))

    def _statement(self, statement: ast.stmt, place: _Place) -> Iterator[Demand]:
        if isinstance(statement, ast.Assert):
            yield from _demands(read_test(write_out(statement.test, place.values)), statement, place)
        elif isinstance(statement, ast.If):
            yield from self._branches(statement, place)
        elif isinstance(statement, ast.For):
            yield from self._loop(statement, place)
        elif isinstance(statement, ast.Expr):
            yield from self._call(statement.value, place)
        else:
            for item in getattr(statement, "items", ()):
                yield from self._call(item.context_expr, place)
            for part in ("body", "orelse", "finalbody"):
                yield from self.block(getattr(statement, part, []), place)
            for branch in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
                yield from self.block(branch.body, replace(place, values=dict(place.values)))

    def _branches(self, statement: ast.If, place: _Place) -> Iterator[Demand]:
        test = statement.test
        for body, guard in ((statement.body, test), (statement.orelse, ast.UnaryOp(ast.Not(), test))):
            if failure := next(filter(fails, body), None):
                path = place.function.module.path
                is_assertion = names.is_test_file(path) or names.is_evaluation_file(path)
                is_assertion |= "AssertionError" in ast.unparse(failure)
                found = _demands(read_test(write_out(guard, place.values), holds=False), test, place)
                yield from (replace(demand, is_assertion=is_assertion) for demand in found)
            elif "__name__" in ast.unparse(test):
                yield from self.block(body, place)
            else:
                yield from self.block(body, replace(place, values=dict(place.values), guards=(*place.guards, guard)))

    def _loop(self, loop: ast.For, place: _Place) -> Iterator[Demand]:
        source = write_out(loop.iter, place.values)
        rows = rows_of(source)
        if not rows or len(rows) > self._cases_left:
            yield from self.block(loop.body, replace(place, values=place.values | bind(loop.target, each_of(source))))
            return
        self._cases_left -= len(rows)
        for row in rows:
            values = place.values | bind(loop.target, row)
            yield from self.block(loop.body, replace(place, values=values, case=(*place.case, row)))

    def _call(self, call: ast.expr, place: _Place) -> Iterator[Demand]:
        if isinstance(call, ast.Await):
            call = call.value
        if not isinstance(call, ast.Call):
            return
        written = write_out(call, place.values)
        helper = self._helpers.get(last_name(call))
        if helper is None:
            yield from _demands(read_call(written), call, place)
        elif place.depth < _MAX_HELPER_DEPTH:
            given = helper.defaults | dict(zip(helper.parameters, written.args, strict=False)) | keywords(written)
            values = helper.module.constants | given
            yield from self.block(helper.body, replace(place, function=helper, values=values, depth=place.depth + 1))


def _demands(conditions: list[Condition], source: ast.stmt | ast.expr, place: _Place) -> Iterator[Demand]:
    for condition in conditions:
        yield Demand(condition, source, place.function, place.guards, place.case)
