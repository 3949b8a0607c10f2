"""The part of a run's source that a model is shown when it is asked for a patch.

Nothing is shown unless the run leads to it: the tools' functions, the functions that made its calls or raised its
error, and what those name in turn. The check often stands in the same file, or even in the same function. So these
lines are hidden wherever they are, and no name is followed out of them:

- what is given as `check=`, `expected=` or `contains=`, the definitions that it names, and the data that those read
- tests, doctests, `assert` statements and the conditions of an exit
- any line that spells the expected answer, unless the run itself shows that answer anyway
"""

from __future__ import annotations

import ast
import functools
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from blackbox.causes.lines.judging import Judging
from blackbox.source.lookup.index import index_of
from blackbox.source.lookup.modules import Function, Module, is_test_file
from blackbox.trace.copies import leaves_of
from blackbox.trace.digest import digest
from blackbox.trace.events import Finished
from blackbox.trace.run import Trace
from blackbox.trace.source import Site
from blackbox.trace.text import as_text

_MAX_LENGTH = 30_000
# Of a file that is not Python, so many lines are shown on each side of a cause.
_NEIGHBOURS = 20
_CRITERIA = ("check", "expected", "contains")
_EXITS = ("sys.exit", "exit", "SystemExit", "os._exit")
_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)')


class _Unit(NamedTuple):
    """A function, a class without its methods, or another statement."""

    module: Module
    node: ast.AST


class Excerpt:
    def __init__(self, recording: Trace, judging: Judging, also: Sequence[Site] = ()) -> None:
        assert recording.source
        self._source = recording.source
        self._program = index_of(recording.source).program
        # By path, the numbers of the lines.
        self.shown: dict[str, set[int]] = defaultdict(set)
        self._hidden: dict[str, set[int]] = defaultdict(set)
        self._without_comment: dict[tuple[str, int], str] = {}
        self._hide_judging(judging, recording)
        self._hide_answers(judging.answers, as_text(digest(recording)))
        for site in also:
            if site.file not in self._program.modules and not is_test_file(site.file):
                self._show(site.file, range(max(site.line - _NEIGHBOURS, 1), site.line + _NEIGHBOURS))
        sites = [*also, *_frames_of_error(recording), *_sites_of_steps(recording)]
        self._show_all([unit for site in sites if (unit := self._unit_at(site))])

    def to_json(self) -> list[dict[str, Any]]:
        """Return each stretch of lines that is shown."""
        stretches: list[dict[str, Any]] = []
        for path, numbers in self.shown.items():
            for number in sorted(numbers):
                if number - 1 not in numbers:
                    stretches.append({"file": path, "line": number, "text": ""})
                line = self._without_comment.get((path, number), self._source.lines(path)[number - 1])
                stretches[-1]["text"] += f"{line}\n"
        return stretches

    def _show(self, path: str, numbers: Iterable[int]) -> None:
        lines = self._source.lines(path)
        wanted = {number for number in numbers if number <= len(lines)} - self._hidden[path] - self.shown[path]
        so_far = sum(len(self._source.lines(file)[number - 1]) for file in self.shown for number in self.shown[file])
        if so_far + sum(len(lines[number - 1]) for number in wanted) <= _MAX_LENGTH:
            self.shown[path] |= wanted

    def _show_all(self, first: list[_Unit]) -> None:
        for unit in self._reach(first, skips_hidden=True):
            self._show(unit.module.path, _own_lines(unit.node))

    def _unit_at(self, site: Site) -> _Unit | None:
        """Return the innermost function around a line, or else the statement at the top of its module."""
        module = self._program.modules.get(site.file)
        top = module.top_statement(site.line) if module else None
        if module is None or top is None:
            return None
        functions = [node for node in ast.walk(top) if isinstance(node, Function) and site.line in _lines(node)]
        return _Unit(module, functions[-1] if functions else top)

    # What code leads to

    def _reach(self, first: list[_Unit], *, skips_hidden: bool) -> Iterator[_Unit]:
        """Yield these units and all that they use, the nearest first."""
        waiting, seen = deque(first), set()
        while waiting:
            unit = waiting.popleft()
            if unit not in seen:
                seen.add(unit)
                yield unit
                hidden = self._hidden[unit.module.path] if skips_hidden else set()
                for node in _own_nodes(unit.node):
                    if isinstance(node, ast.Name | ast.Attribute) and node.lineno not in hidden:
                        waiting += self._named_by(unit.module, node)

    def _named_by(self, module: Module, node: ast.Name | ast.Attribute) -> list[_Unit]:
        if isinstance(node, ast.Name):
            for scope in module.around(node):
                if isinstance(scope, Function | ast.Lambda) and node.id in (local := _locals_of(scope)):
                    return [_Unit(module, statement) for statement in local[node.id]]
        found = [_Unit(module, statement) for statement in _imports_of(module, node)]
        target = self._program.resolve(module, node)
        if target and target.name:
            statements = target.module.definitions.get(target.name, ())
            return found + [_Unit(target.module, one) for one in statements if not _is_main_block(one)]
        # The text does not say whose method it is, so every one of that name counts.
        return found + (self._methods.get(node.attr, []) if isinstance(node, ast.Attribute) else [])

    @functools.cached_property
    def _methods(self) -> dict[str, list[_Unit]]:
        found: dict[str, list[_Unit]] = defaultdict(list)
        for module in self._program.modules.values():
            for node, parent in module.parents.items():
                if isinstance(node, Function) and isinstance(parent, ast.ClassDef):
                    found[node.name] += [_Unit(module, node), _Unit(module, parent)]
        return dict(found)

    # What judges the run

    def _hide_judging(self, judging: Judging, recording: Trace) -> None:
        of_agent = {site.file for step in recording.steps for site in (step.called_at, step.defined_at) if site}
        in_commands = {PurePosixPath(word.strip("'\"")).name for check in judging.checks for word in check.split()}
        tools = {step.name for step in recording.steps if step.kind == "tool"}
        judges = []
        for path, module in self._program.modules.items():
            if path not in of_agent and (is_test_file(path) or PurePosixPath(path).name in in_commands):
                self._hidden[path].update(range(1, len(self._source.lines(path)) + 1))
            for node in module.parents:
                if _is_test(node) and getattr(node, "name", None) not in tools:
                    self._hidden[path].update(_lines(node))
                elif isinstance(node, Function | ast.ClassDef) and node.name in judging.functions:
                    judges.append(_Unit(module, node))
                elif _is_criterion(node):
                    judges.append(_Unit(module, node))
                    names = [name for name in ast.walk(node) if isinstance(name, ast.Name | ast.Attribute)]
                    judges += [unit for name in names for unit in self._named_by(module, name)]
                elif condition := _condition_of_exit(node):
                    self._hidden[path].update(_lines(condition))
            for name in judging.functions:  # such as `check = Grader(...)`
                judges += [_Unit(module, statement) for statement in module.definitions.get(name, ())]
        for unit in self._reach(judges, skips_hidden=False):
            # A function that the check calls is only ever shown if the agent calls it too.
            is_shared = isinstance(unit.node, Function | ast.ClassDef) and unit not in judges
            if not (is_shared or isinstance(unit.node, ast.Import | ast.ImportFrom)):
                self._hidden[unit.module.path].update(_lines(unit.node))

    def _hide_answers(self, answers: list[Any], known: str) -> None:
        texts = {as_text(leaf).strip() for leaf in leaves_of(answers)}
        texts |= {number for text in texts for number in re.findall(r"\d[\d.,]*\d", text)}
        patterns = [re.compile(rf"(?<!\w)(?<!\d\.){re.escape(text)}(?!\w|\.\d)", re.I) for text in texts if text]
        unknown = [pattern for pattern in patterns if not pattern.search(known)]
        for path in self._source.paths if unknown else ():
            for number, line in enumerate(self._source.lines(path), 1):
                if not any(pattern.search(line) for pattern in unknown):
                    continue
                code = line.partition(" #")[0].rstrip()
                if any(pattern.search(code) for pattern in unknown):
                    self._hidden[path].add(number)
                else:
                    self._without_comment[path, number] = code


def _sites_of_steps(recording: Trace) -> Iterator[Site]:
    """Yield the tools, and the lines that made the calls. Those that every call has around it only started the run."""
    yield from filter(None, (step.defined_at for step in recording.steps))
    stacks = [stack for step in recording.steps if (stack := step.stack)]
    around_all = set(stacks[0]).intersection(*stacks) if stacks else set()
    for stack in stacks:
        yield from (site for site in stack if site is stack[0] or site not in around_all)


def _frames_of_error(recording: Trace) -> Iterator[Site]:
    """Yield the project's lines in the run's traceback, the innermost first."""
    assert recording.source
    traceback = "".join(event.traceback or "" for event in recording.events_of(Finished))
    for frame in reversed(list(_FRAME.finditer(traceback))):
        paths = [path for path in recording.source.paths if f"/{Path(frame['path']).as_posix()}".endswith(f"/{path}")]
        if paths and (site := recording.source.site(max(paths, key=len), int(frame["line"]))):
            yield site


def _lines(node: Any) -> range:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, node.end_lineno + 1)


def _left_out_of(node: ast.AST) -> list[Function]:
    """Return a class's methods but for its constructor. Each of them is a unit of its own."""
    members = node.body if isinstance(node, ast.ClassDef) else []
    return [member for member in members if isinstance(member, Function) and not member.name.startswith("__")]


def _own_lines(node: ast.AST) -> set[int]:
    return set(_lines(node)).difference(*map(_lines, _left_out_of(node)))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    others = {inner for method in _left_out_of(node) for inner in ast.walk(method)}
    return (inner for inner in ast.walk(node) if inner not in others)


@functools.lru_cache(maxsize=256)
def _locals_of(scope: Function | ast.Lambda) -> dict[str, list[ast.stmt]]:
    """Return a function's own names, each with the simple statements and the definitions that give it a value."""
    found: dict[str, list[ast.stmt]] = {node.arg: [] for node in ast.walk(scope.args) if isinstance(node, ast.arg)}
    for node in ast.walk(scope):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.setdefault(node.id, [])
        elif isinstance(node, Function | ast.ClassDef) and node is not scope:
            found.setdefault(node.name, []).append(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for name in ast.walk(node):
                if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                    found.setdefault(name.id, []).append(node)
    shared = {name for node in ast.walk(scope) if isinstance(node, ast.Global) for name in node.names}
    return {name: statements for name, statements in found.items() if name not in shared}


def _imports_of(module: Module, node: ast.AST) -> Iterator[ast.stmt]:
    for statement in module.tree.body if isinstance(node, ast.Name) else ():
        aliases = statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else []
        if any((alias.asname or alias.name).partition(".")[0] == getattr(node, "id", None) for alias in aliases):
            yield statement


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def _is_test(node: ast.AST) -> bool:
    match node:
        case ast.Assert():
            return True
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return re.match(r"test_|Test[A-Z]", name) is not None
        case ast.Expr(ast.Constant(str(docstring))):
            return ">>>" in docstring
    return False


def _is_criterion(node: ast.AST) -> bool:
    if not isinstance(node, ast.keyword) or node.arg not in _CRITERIA:
        return False
    # That is `subprocess.run(..., check=True)`.
    return not (node.arg == "check" and isinstance(getattr(node.value, "value", None), bool))


def _condition_of_exit(node: ast.AST) -> ast.AST | None:
    """Return what decides a program's exit status, which is the verdict on a recorded command."""

    def exits(inner: ast.AST | None) -> bool:
        return isinstance(inner, ast.Call) and ast.unparse(inner.func) in _EXITS

    if isinstance(node, ast.If) and any(exits(getattr(one, "value", getattr(one, "exc", None))) for one in node.body):
        return node.test
    return node if exits(node) else None
