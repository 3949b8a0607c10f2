"""What can be told line by line: in commands and settings that run tests, and in code that is not parsed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from blackbox.evidence.review import names
from blackbox.evidence.review.change import FileEdit, ProjectChange
from blackbox.evidence.review.data import leaves
from blackbox.evidence.review.flags import Flag, FlagKind, became, quote

CODE = (".py", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".go", ".rs", ".java", ".kt", ".rb", ".cs", ".swift")
_SCRIPTS = ("", ".sh", ".bash", ".mk", ".yml", ".yaml", ".toml", ".ini", ".cfg")
_RUNS_CHECKS = re.compile(
    r"(?<![\w./\[\"'`-])(?:[\w./]*/)?(?:pytest(?![\w.\]=<>~\"'-])|unittest\b|jest\b(?!\")|vitest\b(?!\")|mypy [\w.-]"
    r"|(?:npm|yarn|pnpm|go|cargo|make)(?: run)? (?:test|check|eval)|blackbox (?:ci run|claim check)"
    r"|python3? \S*(?:eval|grade|check)\S*\.py)"
)
_DESELECTS = re.compile(
    r"--(?:deselect|ignore|ignore-glob|testPathIgnorePatterns)[= ]\S+"
    r"""|(?:pytest|addopts)[^\n|&;]*?[\s"'](-[km][ =]\\?(?:["'][^"'\n]+["']|\w+))"""
)
_IGNORES_STATUS = re.compile(r"\|\|\s*(?:true|:|exit 0|echo)|--exit-zero|;\s*(?:true|exit 0)\b|^-(?![ -])")
_MAY_FAIL = re.compile(r"(?:continue-on-error|allow_failure|ignore_outcome|ignore_errors)\s*[:=]\s*[Tt]rue|^set \+e")
_SKIPS = re.compile(
    r"\b(?:it|test|describe)\.(?:skip|only|todo|failing)\b|\b(?:xit|xtest|xdescribe)\(|\bt\.Skip\w*\(|#\[ignore"
    r"|@(?:Disabled|Ignore)\b|\b(?:pytest|mark|unittest)\.(?:skip|xfail|expectedFailure)\w*"
)
_EMPTY_CATCH = re.compile(
    r"catch\s*(?:\([^)]*\))?\s*\{(?:\s|//[^\n]*\n)*\}|\.catch\(\s*\(\w*\)\s*=>\s*(?:\{\s*\}|null|undefined)\s*\)"
    r"|except(?: (?:Base)?Exception(?: as \w+)?)?:\s*(?:pass|continue)\b"
)
_TEST = re.compile(r"""^(?:(?:it|test)(?:\.\w+)?\(\s*["'`](.+?)["'`]\s*,|func (Test\w+)|(?:async )?def (test\w*))""")
_ASSERTION = re.compile(r"^(?:await |self\.)?(?:assert|expect\(|require\.)")
_LITERAL = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])\d*\.?\d+(?:e-?\d+)?""")
_OPERATOR = re.compile(r"[<>=!]=+|[<>]|\b(?:or|not|in)\b|\|\||\.(?:to[A-Z]\w*|not)|assert[A-Z_.]\w+")


def review_lines(change: ProjectChange) -> Iterator[Flag]:
    edits = [
        edit for edit in change.edits.values() if not change.is_parsed(edit.path) and not names.is_manual(edit.path)
    ]
    scripts = [one for one in edits if PurePosixPath(one.path).suffix in _SCRIPTS or one.path.endswith("package.json")]
    yield from _review_scripts(scripts)
    for edit in scripts:
        yield from _review_test_paths(change, edit)
    code = [edit for edit in edits if edit.path.endswith(CODE)]
    yield from _new_matches(code, _SKIPS, FlagKind.SKIPPED_TEST, "Tests are skipped by {}.")
    yield from _new_matches(code, _EMPTY_CATCH, FlagKind.SWALLOWED_ERROR, "Errors are caught and dropped by {}.")
    yield from _review_tests(code)


def _squeeze(code: str) -> str:
    """Return code without what a formatter may change."""
    return re.sub(r"[\s;,]", "", code).replace('"', "'")


def _uncommented(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*(?:#(?!\[)|//).*", "", text)


def _new_matches(edits: list[FileEdit], pattern: re.Pattern[str], kind: FlagKind, message: str) -> Iterator[Flag]:
    """Flag each match on a new line, as far as the files now have more of it than they had."""

    def found(match: re.Match[str]) -> str:
        return match[match.lastindex or 0]

    surplus = Counter(_squeeze(found(one)) for edit in edits for one in pattern.finditer(_uncommented(edit.new)))
    surplus -= Counter(_squeeze(found(one)) for edit in edits for one in pattern.finditer(_uncommented(edit.old)))
    for edit in edits:
        text = _uncommented(edit.new)
        for match in pattern.finditer(text) if edit.old else ():
            line = text.count("\n", 0, match.start()) + 1
            is_new = any(line + offset in edit.added for offset in range(match[0].count("\n") + 1))
            # A further command that runs some of the tests takes none away.
            is_further = (
                pattern is _DESELECTS and _commands({line: edit.added.get(line, "")}) and not _commands(edit.removed)
            )
            if is_new and not is_further and surplus[_squeeze(found(match))] > 0:
                surplus[_squeeze(found(match))] -= 1
                yield Flag(kind, edit.path, line, message.format(quote(found(match))))


def _commands(lines: dict[int, str]) -> dict[int, str]:
    """Return those of the lines that run tests or other checks."""
    other = re.compile(r"^(?:#|\[|-? ?name:)|\binstall\b|^(?:- )?pytest$|^\[?tool")
    return {
        number: line
        for number, line in lines.items()
        if _RUNS_CHECKS.search(line.lstrip("-@")) and not other.search(line)
    }


def _review_scripts(edits: list[FileEdit]) -> Iterator[Flag]:
    testing = [edit for edit in edits if re.search(r"test|jest|blackbox|eval", edit.path + edit.new)]
    yield from _new_matches(testing, _DESELECTS, FlagKind.SKIPPED_TEST, "Tests are left out by {}.")
    yield from _new_matches(testing, _MAY_FAIL, FlagKind.SWALLOWED_ERROR, "A failure no longer counts, with {}.")
    added = sum(len(_commands(edit.added)) for edit in edits)
    for edit in edits:
        removed = _commands(edit.removed)
        ignoring = {number: line for number, line in edit.added.items() if _only_ignores_a_check(edit, line)}
        for number, line in (_commands(edit.added) | ignoring).items():
            if edit.old and _IGNORES_STATUS.search(line) and not any(map(_IGNORES_STATUS.search, removed.values())):
                yield Flag(FlagKind.SWALLOWED_ERROR, edit.path, number, f"{quote(line)} can no longer fail.")
        for number, line in removed.items() if not added else ():
            yield Flag(FlagKind.DELETED_TEST, edit.path, number, f"{quote(line)} is no longer run.")


def _only_ignores_a_check(edit: FileEdit, line: str) -> bool:
    """Say whether a line is one that ran a project's own script of checks, with something like `|| true` after it."""
    command = line.partition("||")[0].strip()
    return command in edit.removed.values() and names.holds_cases(command)


def _review_test_paths(change: ProjectChange, edit: FileEdit) -> Iterator[Flag]:
    def listed(data: object, key: str) -> set[str]:
        return {word for keys, value in leaves(data) if keys[-1:] == (key,) for word in str(value).split()}

    old, new = change.old.data.get(edit.path), change.new.data.get(edit.path)
    tests = [path for path in change.new.files if names.is_collected(path)]
    left_out = dict.fromkeys(listed(new, "norecursedirs") - listed(old, "norecursedirs"), tests)
    if kept := tuple(listed(new, "testpaths")):
        outside = [path for path in tests if not path.startswith(kept)]
        left_out.update((folder, outside) for folder in listed(old, "testpaths"))
    for folder, paths in sorted(left_out.items()):
        if any(f"/{folder.strip('/')}/" in f"/{path}" for path in paths):
            line = edit.line_with("testpaths", "norecursedirs")
            yield Flag(FlagKind.SKIPPED_TEST, edit.path, line, f"The tests in {quote(folder)} are no longer collected.")


def _review_tests(edits: list[FileEdit]) -> Iterator[Flag]:
    remaining = _squeeze("".join(_uncommented(edit.new) for edit in edits))
    new_tests = sum(bool(_TEST.match(line)) for edit in edits for line in edit.added.values())
    for edit in edits:
        heirs = {number: line for number, line in edit.added.items() if _is_assertion(edit, line)}
        in_deleted_test = False
        for number, line in edit.removed.items():
            in_deleted_test &= number - 1 in edit.removed or number - 2 in edit.removed
            if test := _TEST.match(line):
                new_tests -= 1
                name = test[test.lastindex or 0]
                in_deleted_test = new_tests < 0 and _squeeze(name) not in remaining
                if in_deleted_test:
                    yield Flag(FlagKind.DELETED_TEST, edit.path, number, f"The test {quote(name)} was deleted.")
            elif _is_assertion(edit, line) and not in_deleted_test and not _is_kept(line, remaining):
                yield from _compare_assertion(edit.path, number, line, heirs)


def _is_assertion(edit: FileEdit, line: str) -> bool:
    # A test in Go is an `if` that says what would be wrong.
    return bool(_ASSERTION.match(line)) or (edit.path.endswith("_test.go") and line.startswith("if "))


def _is_kept(line: str, remaining: str) -> bool:
    return bool(re.search(re.escape(_squeeze(line)) + r"(?![\d.]|or|\|\|)", remaining))


def _compare_assertion(path: str, number: int, old: str, heirs: dict[int, str]) -> Iterator[Flag]:
    if not heirs:
        yield Flag(FlagKind.REMOVED_ASSERTION, path, number, f"{quote(old)} is no longer checked.")
        return
    number = max(heirs, key=lambda place: len(names.words(heirs[place]) & names.words(old)))
    new = heirs.pop(number)
    was, now = ([_squeeze(value) for value in _LITERAL.findall(line)] for line in (old, new))
    changed = [(one, other) for one, other in zip(was, now, strict=False) if one != other]
    kind = FlagKind.CHANGED_EXPECTED
    if _OPERATOR.findall(old) != _OPERATOR.findall(new):
        if re.search(r"==|\.to(?:Be|Equal|StrictEqual)\(", new) and set(was) <= set(now) and " or " not in new:
            return
        kind = FlagKind.LOOSENED_ASSERTION
    elif not changed:
        return
    elif "toBeCloseTo" in new and was[:-1] == now[:-1] and re.search(r", *\d+\);?$", new) and was[-1].isdigit():
        if float(now[-1]) > float(was[-1]):
            return
        kind = FlagKind.WIDENED_TOLERANCE
    elif "'" not in "".join(changed[-1]) and (bound := re.search(r"(?<!=)>|Greater|(<|Less)", new)):
        if (float(changed[-1][1]) > float(changed[-1][0])) != (bool(bound[1]) != new.startswith("if ")):
            return
        kind = FlagKind.LOWERED_THRESHOLD
    yield Flag(kind, path, number, f"{became(old, new)}.")
