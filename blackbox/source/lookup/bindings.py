"""Following a value in Python back to the literals and the keys of files that it may have come from.

Variables, parameters and imports are followed by scope. An attribute or a key is followed by its name alone, to every
place that gives that name a value, since the caller knows the value and so can tell most of those apart.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from blackbox.source.lookup.documents import Entry
from blackbox.source.lookup.modules import Function, Module, Program
from blackbox.source.lookup.passage import Span
from blackbox.trace.source import Site

# Each gives back one of its arguments, or as good as.
_PASSES_ON = {"int", "float", "str", "list", "tuple", "min", "max", "cast"}
_LOOKS_UP = {"get", "pop", "getenv", "getattr", "setdefault", "getint", "getfloat"}


def plain_name(name: str) -> str:
    """Return a name in a form that `max_tokens`, `maxTokens`, `_MAX_TOKENS` and `--max-tokens` share."""
    return re.sub(r"[\W_]", "", name).lower()


class Binding(NamedTuple):
    """A place where code gives a name a value."""

    module: Module
    value: ast.expr
    # It holds only if nothing else gives a value.
    is_default: bool = False


class Origin(NamedTuple):
    file: str
    span: Span
    value: Any
    is_default: bool
    # How many of the names that it stands under, such as its table or its class, were used on the way to it.
    shared_names: int


class _Way(NamedTuple):
    """How a value was come to."""

    names: frozenset[str] = frozenset()
    is_default: bool = False


def _names_in(node: ast.AST) -> set[str]:
    """Return the names and keys along an expression such as `config["writer"].limit`."""
    names = set()
    for part in ast.walk(node):
        match part:
            case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(str(name)):
                names.add(plain_name(name))
    return names


def _name_of(node: ast.AST | None) -> str | None:
    """Return the last name or key of a target or a function."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
            return name
        case ast.Constant(str(name)):
            return name
    return None


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each target of a statement with its value."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign(targets, value):
            yield from ((target, value) for target in targets)
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
            yield target, value


def bindings_in(module: Module, root: ast.AST) -> Iterator[tuple[str, Binding]]:
    """Yield the keywords, keys, attributes, fields and options that get a value under a node, by their plain names."""
    for node in ast.walk(root):
        named: list[tuple[str | None, ast.expr]] = []
        is_default = False
        match node:
            case ast.keyword(name, value):
                named = [(name, value)]
            case ast.Dict(keys, values):
                named = list(zip(map(_name_of, keys), values, strict=True))
            case ast.Call(ast.Attribute(attr="setdefault"), [key, value]):
                named, is_default = [(_name_of(key), value)], True
            case ast.Call(ast.Attribute(attr="add_argument" | "option"), flags, options):
                defaults = [option.value for option in options if option.arg == "default"]
                named, is_default = [(_name_of(flag), value) for flag in flags for value in defaults], True
            case ast.Assign() | ast.AnnAssign():
                is_default = isinstance(module.parents[node], ast.ClassDef)
                pairs = _assignments(node)
                named = [(_name_of(one), value) for one, value in pairs if is_default or not isinstance(one, ast.Name)]
        yield from ((plain_name(name), Binding(module, value, is_default)) for name, value in named if name)


def calls_at(module: Module, line: int) -> list[ast.Call]:
    """Return the calls that a line is part of."""
    statement = module.top_statement(line)
    nodes = ast.walk(statement) if statement else ()
    return [node for node in nodes if isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0)]


class Bindings:
    """All that gives a name a value in a program and its files."""

    def __init__(self, program: Program, entries: list[Entry]) -> None:
        self.program = program
        self.in_code: dict[str, list[Binding]] = defaultdict(list)
        self.in_files: dict[str, list[Entry]] = defaultdict(list)
        # By the name of what is called.
        self.calls: dict[str | None, list[tuple[Module, ast.Call]]] = defaultdict(list)
        for module in program.modules.values():
            for name, binding in bindings_in(module, module.tree):
                self.in_code[name].append(binding)
            for node in module.parents:
                if isinstance(node, ast.Call):
                    self.calls[_name_of(node.func)].append((module, node))
        for entry in entries:
            self.in_files[plain_name(entry.keys[-1])].append(entry)


class Search:
    """One search for where a value came from, for a step with this call stack."""

    def __init__(self, bindings: Bindings, stack: list[Site]) -> None:
        self.origins: list[Origin] = []
        self._bindings = bindings
        self._program = bindings.program
        self._seen: set[tuple[ast.AST, bool]] = set()
        modules = self._program.modules
        self._running = {
            call for site in stack if site.file in modules for call in calls_at(modules[site.file], site.line)
        }

    def follow_binding(self, binding: Binding, way: _Way | None = None) -> None:
        way = way or _Way()
        self._follow(binding.module, binding.value, way._replace(is_default=way.is_default or binding.is_default))

    def follow_name(self, name: str, way: _Way | None = None) -> None:
        """Follow every keyword, key, attribute and field that has this name."""
        way = way or _Way()
        for entry in self._bindings.in_files.get(plain_name(name), ()):
            shared = len(way.names.intersection(map(plain_name, entry.keys[:-1])))
            self.origins.append(Origin(entry.file, entry.span, entry.value, way.is_default, shared))
        for binding in self._bindings.in_code.get(plain_name(name), ()):
            self.follow_binding(binding, way)

    def _follow(self, module: Module, node: ast.expr, way: _Way) -> None:
        if (node, way.is_default) in self._seen:
            return
        self._seen.add((node, way.is_default))
        try:
            value = ast.literal_eval(node)
        except (ValueError, TypeError):
            self._follow_expression(module, node, way)
        else:
            shared = len(way.names & _names_around(module, node))
            self.origins.append(Origin(module.path, module.span(node), value, way.is_default, shared))

    def _follow_expression(self, module: Module, node: ast.expr, way: _Way) -> None:
        match node:
            case ast.Name(name):
                if not self._follow_local(module, node, name, way):
                    self._follow_global(module, node, way)
            case ast.Attribute(owner, name) | ast.Subscript(owner, ast.Constant(str(name))):
                if not self._follow_global(module, node, way):
                    self.follow_name(name, way._replace(names=way.names | self._names_of_owner(module, owner)))
            case ast.IfExp(_, one, other):
                self._follow(module, one, way)
                self._follow(module, other, way)
            case ast.BoolOp(ast.Or(), [first, *fallbacks]):
                self._follow(module, first, way)
                for fallback in fallbacks:
                    self._follow(module, fallback, way._replace(is_default=True))
            case ast.Lambda(body=inner) | ast.List([inner]) | ast.Await(inner):
                self._follow(module, inner, way)
            case ast.Call():
                self._follow_call(module, node, way)

    def _names_of_owner(self, module: Module, owner: ast.expr) -> set[str]:
        """Return the names along an expression, with those of what its variables were set to and of its own class."""
        names = _names_in(owner)
        scopes = [node for node in module.around(owner) if isinstance(node, Function)]
        for statement in (*ast.walk(scopes[0]), *module.tree.body) if scopes else module.tree.body:
            for target, value in _assignments(statement):
                if ast.unparse(target) == ast.unparse(owner) and not isinstance(value, ast.Dict):
                    names |= _names_in(value)
        if "self" in names:
            names |= {plain_name(node.name) for node in module.around(owner) if isinstance(node, ast.ClassDef)}
        return names

    def _follow_call(self, module: Module, call: ast.Call, way: _Way) -> None:
        name = _name_of(call.func)
        fallback = way._replace(is_default=True)
        for option in call.keywords:
            if option.arg in ("default", "default_factory", "fallback"):
                self._follow(module, option.value, fallback)
        if name in _LOOKS_UP:
            key, *defaults = call.args[name == "getattr" :] or [call.func]
            if isinstance(key, ast.Constant) and isinstance(key.value, str) and "env" not in ast.unparse(call.func):
                self.follow_name(key.value, way._replace(names=way.names | _names_in(call.func)))
            for default in defaults:
                self._follow(module, default, fallback)
        elif name in _PASSES_ON or name == "Field":
            for argument in call.args:
                self._follow(module, argument, way)
        elif (target := self._program.resolve(module, call.func)) and target.name:
            for definition in target.module.definitions.get(target.name, ()):
                for node in ast.walk(definition) if isinstance(definition, Function) else ():
                    if isinstance(node, ast.Return) and node.value:
                        self._follow(target.module, node.value, way)
        elif call.args:  # such as `OpenAIChatModel("gpt-4o")`
            self._follow(module, call.args[0], way)

    def _follow_global(self, module: Module, node: ast.expr, way: _Way) -> bool:
        """Follow a name at the top of a module, and say whether the expression is one."""
        target = self._program.resolve(module, node)
        if target is None or target.name is None:
            return False
        for statement in target.module.definitions.get(target.name, ()):
            self._follow_assignments(target.module, statement, target.name, way)
        return True

    def _follow_assignments(self, module: Module, root: ast.AST, name: str, way: _Way) -> bool:
        pairs = [pair for node in ast.walk(root) for pair in _assignments(node)]
        values = [value for target, value in pairs if isinstance(target, ast.Name) and target.id == name]
        for value in values:
            self._follow(module, value, way)
        return bool(values)

    def _follow_local(self, module: Module, node: ast.expr, name: str, way: _Way) -> bool:
        """Follow a variable or a parameter of a function around the node, and say whether there is one."""
        for function in module.around(node):
            if isinstance(function, Function):
                is_assigned = self._follow_assignments(module, function, name, way)
                if self._follow_parameter(module, function, name, way) or is_assigned:
                    return True
        return False

    def _follow_parameter(self, module: Module, function: Function, name: str, way: _Way) -> bool:
        signature = function.args
        positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        defaults: dict[str, ast.expr | None] = dict(zip(positional[::-1], signature.defaults[::-1], strict=False))
        defaults |= zip((parameter.arg for parameter in signature.kwonlyargs), signature.kw_defaults, strict=True)
        if name not in positional and name not in defaults:
            return False
        owner = module.parents[function]
        called = owner.name if isinstance(owner, ast.ClassDef) and function.name == "__init__" else function.name
        if positional[:1] in (["self"], ["cls"]):
            del positional[0]
        calls = self._bindings.calls.get(called, [])
        # If the step's stack shows which call it was, the others do not count.
        running = [(caller, call) for caller, call in calls if call in self._running]
        is_given = False
        for caller, call in running or calls:
            given = dict(zip(positional, call.args, strict=False)) | {
                one.arg: one.value for one in call.keywords if one.arg
            }
            if name in given:
                is_given = True
                self._follow(caller, given[name], way)
            elif any(one.arg is None for one in call.keywords):
                self.follow_name(name, way)
        if (default := defaults.get(name)) and not (running and is_given):
            self._follow(module, default, way._replace(is_default=True))
        return True


def _names_around(module: Module, node: ast.AST) -> set[str]:
    """Return the names of the keys, variables and classes that a value stands under."""
    names: list[str | None] = []
    for outer in module.around(node):
        match outer:
            case ast.ClassDef(name) | ast.keyword(name):
                names.append(name)
            case ast.Dict(keys, values) if node in values:
                names.append(_name_of(keys[values.index(node)]))
            case ast.Assign() | ast.AnnAssign():
                names += [_name_of(target) for target, _ in _assignments(outer)]
        node = outer
    return {plain_name(name) for name in names if name}
