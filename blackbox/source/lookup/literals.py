"""The texts that a Python file spells out, each as whole as the code puts it together."""

from __future__ import annotations

import ast
import itertools
import re

from blackbox.source.lookup.modules import Function, Module
from blackbox.source.lookup.passage import Span
from blackbox.source.lookup.written import HOLE, Run, Written, unescaped, verbatim

_GAP = re.compile(r"(?:\s|\\[\r\n]|#[^\r\n]*)*")
_GAP_AFTER_OPERAND = re.compile(r"(?:[\s)]|\\[\r\n]|#[^\r\n]*)*")
_OPENING = re.compile(r"""([A-Za-z]{0,2})('''|\"\"\"|'|")""")
# Their text is looked for in something, or shown to a person. It is not sent.
_LOOKS_FOR = {"startswith", "endswith", "find", "index", "count", "removeprefix", "removesuffix", "split", "partition"}
_SHOWS = {"print", "debug", "info", "warning", "exception", "echo"}


def texts_in(module: Module) -> list[Written]:
    reader = _Reader(module)
    reader.visit(module.tree)
    return reader.found


def _is_literal(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _is_text(node: ast.AST) -> bool:
    """Say whether an expression is a literal, or a sum with a literal in it."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _is_text(node.right) or _is_text(node.left)
    return _is_literal(node)


def _addition(statement: ast.AST) -> tuple[str, ast.expr] | None:
    """Return the variable and the text of `prompt += "..."` or `lines.append("...")`."""
    match statement:
        case ast.AugAssign(target, ast.Add(), value) | ast.Expr(ast.Call(ast.Attribute(target, "append"), [value])):
            return (ast.unparse(target), value) if _is_text(value) else None
    return None


class _Reader(ast.NodeVisitor):
    def __init__(self, module: Module) -> None:
        self.found: list[Written] = []
        self._module = module
        self._source = module.source
        self._read: set[ast.AST] = set()

    def _add(self, parts: list[ast.expr], *, describes: str | None = None) -> Written:
        """Add the text that these expressions make together."""
        runs: list[Run] = []
        for part in parts:
            if runs:
                runs.append(Run("\n", 0, 0))
            runs += self._runs_of(part)
        self._read.update(parts)
        self.found.append(Written(self._module.path, runs, describes))
        return self.found[-1]

    def visit(self, node: ast.AST) -> None:
        if node in self._read:
            return
        if isinstance(node, ast.expr) and _is_text(node):
            self._add([node])
            return
        for name in ("body", "orelse"):
            if isinstance(body := getattr(node, name, None), list):
                self._read_block(node, body)
        super().visit(node)

    def _read_block(self, owner: ast.AST, body: list[ast.stmt]) -> None:
        """Read a block's docstrings, and the texts that it builds over several statements."""
        parts: list[ast.expr] = []
        variable = None
        for before, statement in itertools.pairwise([None, *body, None]):
            added = _addition(statement) if statement else None
            if added and added[0] == variable:
                parts.append(added[1])
                continue
            if parts:
                self._add(parts)
            variable, parts = (added[0], [added[1]]) if added else (None, [])
            match statement:
                case ast.Assign([target], value) if _is_text(value):
                    variable, parts = ast.unparse(target), [value]
                case ast.Expr(value) if _is_literal(value):
                    self._read.add(value)
                    if (name := self._described(owner, before)) is not None:
                        self._add([value], describes=name)

    def _described(self, owner: ast.AST, before: ast.stmt | None) -> str | None:
        """Return the name of what a bare string describes, or None if it is only a comment."""
        if before is None and isinstance(owner, Function | ast.ClassDef):
            return owner.name
        if before is None and isinstance(owner, ast.Module) and "__doc__" in self._source:
            return ""
        if isinstance(owner, ast.ClassDef) and isinstance(before, ast.AnnAssign):
            return ast.unparse(before.target)
        return None

    def visit_Assert(self, node: ast.Assert) -> None:
        """Pass over it, since a check's copy of a text is not the text."""

    def visit_Compare(self, node: ast.Compare) -> None:
        self._read.update(filter(_is_text, (node.left, *node.comparators)))
        self.generic_visit(node)

    def visit_keyword(self, node: ast.keyword) -> None:
        if node.arg != "expected":
            self.generic_visit(node)

    def visit_List(self, node: ast.List | ast.Tuple) -> None:
        for is_text, parts in itertools.groupby(node.elts, _is_text):
            if is_text:
                self._add(list(parts))
        self.generic_visit(node)

    visit_Tuple = visit_List

    def visit_BinOp(self, node: ast.BinOp) -> None:
        if isinstance(node.op, ast.Mod) and _is_text(node.left):
            written = self._add([node.left])
            if isinstance(node.right, ast.Tuple):
                written.arguments = self._argument_spans(node.right.elts)
            elif "%%" not in written.text:
                written.arguments = [Span(self._operator_of(node), self._module.span(node).end)]
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        match node.func:
            case ast.Attribute(template, "format") if _is_text(template):
                self._add([template]).arguments = self._argument_spans(node.args)
            case ast.Attribute(ast.Name("re")) | ast.Attribute(attr="replace"):
                self._read.update(node.args[:1] if node.args and _is_text(node.args[0]) else ())
            case ast.Attribute(attr=name) | ast.Name(name) if name in _LOOKS_FOR | _SHOWS or name.startswith("assert"):
                self._read.update(filter(_is_text, node.args))
        self.generic_visit(node)

    def _argument_spans(self, arguments: list[ast.expr]) -> list[Span]:
        """Return the range of each argument with its comma, or nothing if they cannot be told apart."""
        if any(isinstance(argument, ast.Starred) for argument in arguments):
            return []
        comma = re.compile(r"(?:\s*,[ \t]*)?")
        return [Span(start, _end_of(comma, self._source, end)) for start, end in map(self._module.span, arguments)]

    def _operator_of(self, node: ast.BinOp) -> int:
        return _end_of(_GAP_AFTER_OPERAND, self._source, self._module.span(node.left).end)

    def _runs_of(self, node: ast.expr) -> list[Run]:
        start, end = self._module.span(node)
        if not isinstance(node, ast.BinOp):
            runs = []
            while start < end and _OPENING.match(self._source, start):
                inside, start = self._read_string(start)
                runs += inside
                start = _end_of(_GAP, self._source, start)
            return runs
        # An operand that is no text is a hole, which goes together with its `+`.
        plus = self._operator_of(node)
        left = self._operand(node.left, start, _end_of(re.compile(r"\+[ \t]*"), self._source, plus))
        return left + self._operand(node.right, plus, end)

    def _operand(self, node: ast.expr, start: int, end: int) -> list[Run]:
        if _is_text(node):
            return self._runs_of(node)
        self.visit(node)
        return [Run(HOLE, start, end)]

    def _read_string(self, start: int) -> tuple[list[Run], int]:
        """Read the one literal that starts here, and return it with its end.

        It is read from the file itself, since Python 3.11 does not say where the parts of an f-string stand.
        """
        source = self._source
        opening = _OPENING.match(source, start)
        assert opening
        prefix, quote = opening[1].lower(), opening[2]
        braces = r"|\{\{|\}\}|\{" if "f" in prefix else ""
        escape = r"\\[^{}]" if "r" in prefix else r"\\N\{[^}]*\}|\\[^{}]"
        marks = re.compile(f"{escape}|{quote}{braces}")
        runs: list[Run] = []
        start = position = opening.end()
        while mark := marks.search(source, position):
            position = mark.end()
            if mark.group().startswith("\\"):
                continue
            if "r" in prefix:
                runs.append(verbatim(source, start, mark.start()))
            else:
                runs += unescaped(source, start, mark.start(), in_python=True)
            if mark.group() == quote:
                break
            if mark.group() == "{":
                position = self._end_of_field(position)
                runs.append(Run(HOLE, mark.start(), position))
            else:
                runs.append(Run(mark.group()[0], mark.start(), position))
            start = position
        return runs, position

    def _end_of_field(self, position: int) -> int:
        """Return the end of the f-string's field that is open here. The literals in it are texts of their own."""
        depth = 1
        in_format = False
        while depth and position < len(self._source):
            character = self._source[position]
            if character in "'\"" and not in_format:
                runs, position = self._read_string(position - (self._source[position - 1] in "fF"))
                self.found.append(Written(self._module.path, runs))
                continue
            in_format |= character == ":" and depth == 1
            opening, closing = ("{", "}") if in_format else ("{[(", "}])")
            depth += (character in opening) - (character in closing)
            position += 1
        return position


def _end_of(pattern: re.Pattern[str], source: str, position: int) -> int:
    match = pattern.match(source, position)
    return match.end() if match else position
