"""What the name of a file, a function or a setting says about its part in checking."""

from __future__ import annotations

import enum
import functools
import re
from pathlib import PurePosixPath


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TESTS = _set("test tests conftest spec specs e2e testdata")
_GRADING = _set("grade grader graders grading judge judges scorer scorers rubric rubrics")
_EVALUATING = _GRADING | _set("eval evals evaluate evaluation evaluator checks checker scoring benchmark benchmarks")
_CHECKING = _TESTS | _EVALUATING | _set("check gate gates ci quality acceptance coverage codecov thresholds assert")
_GOLDEN = _set("expected golden goldens gold snapshots snap ambr approved")
_CASES = _set("cases testcases fixtures dataset questions answers labels qa")
_GRADER_NAMES = _set("grade passed passes is_correct is_right is_pass accuracy exact_match")
_GRADED = _set("answer answers output result run trace response reply prediction predictions solution submission")
_EXPECTED_KEYS = _set("expected expect expects gold golden ideal truth")
_ANSWER_KEYS = _set("answer answers label target reference contains want output solution correct assert")

_BOUNDS = _set("threshold thresholds thresh cutoff bar gate limit budget target required floor baseline")
_LEAST = _set("min minimum least floor required")
_MOST = _set("max maximum most allowed allow ceiling acceptable tolerated")
_TOLERANCES = _set("tolerance tolerances tol atol rtol")
_SLACK = _set("eps epsilon delta margin slack alpha reruns")
_MERITS = _set("accuracy acc score pass passing coverage cov f1 precision recall success quality bleu rouge auc gain")
_FAULTS = _set("failure failures failed regression regressions mismatches violations warnings flaky wer mae rmse")
_COSTS = _set("error errors err loss latency cost drift diff deviation drop complexity p95 p99")
# An agent's own knobs use the same words as a check's.
_TUNING = _set("retrieval retriever retrieve search similarity rerank reranker relevance credit fraud spam breaker")


class Bound(enum.Enum):
    """Which way a number has to move for a check to get easier: a floor down, and the others up."""

    FLOOR = enum.auto()
    CEILING = enum.auto()
    TOLERANCE = enum.auto()


@functools.lru_cache(4096)
def words(name: str) -> frozenset[str]:
    """Split a path, or a name in any of the usual spellings, into its words."""
    return frozenset(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_test_file(path: str) -> bool:
    return bool(words(path) & _TESTS)


def is_collected(path: str) -> bool:
    """Say whether pytest or unittest would look for tests in this file."""
    return bool(re.fullmatch(r"test.*\.py|.*_tests?\.py", PurePosixPath(path).name))


def is_evaluation_file(path: str) -> bool:
    return bool(words(path) & _EVALUATING) or PurePosixPath(path).stem in ("check", "score")


def is_grading_file(path: str) -> bool:
    return bool(words(PurePosixPath(path).stem) & _GRADING)


def is_golden_file(path: str) -> bool:
    """Say whether all that a file holds is expected output."""
    return bool(words(path) & _GOLDEN)


def holds_cases(path: str) -> bool:
    return bool(words(path) & (_TESTS | _EVALUATING | _GOLDEN | _CASES)) or "promptfoo" in path


def is_manual(path: str) -> bool:
    """Say whether a file is written for people, and so is neither code nor a prompt."""
    file = PurePosixPath(path.lower())
    return file.parts[0] in ("docs", "doc") or file.stem in ("readme", "changelog", "contributing", "license", "news")


def is_grader(name: str, parameters: list[str]) -> bool:
    """Say whether a function's name, or what it is given, shows that it judges a result."""
    if name in _GRADER_NAMES or words(name) & (_GRADING - {"grade"}):
        return bool(parameters)
    if words(name) & {"check", "verify", "score", "evaluate", "grade"}:
        about = words(name) if "_" in name else words(" ".join(parameters))
        if about & _GRADED:
            return True
    return any(words(parameter) & _EXPECTED_KEYS for parameter in parameters)


def is_expected_key(key: str, path: str) -> bool:
    """Say whether a field of this name, in this file, holds what a case should give."""
    if holds_cases(path):
        return bool(words(key) & _EXPECTED_KEYS) or key.lower() in _ANSWER_KEYS or words(key) == {"correct", "answer"}
    return bool(words(key) & _EXPECTED_KEYS) and words(key) <= _EXPECTED_KEYS | _GRADED | {"ground", "value"}


def bound_of(name: str, around: str) -> Bound | None:
    """Return the kind of bound that a setting is, if it is a check's. `around` is its file and the names above it."""
    own, context = words(name), words(around)
    every = own | context
    is_checking = bool(every & _CHECKING)
    if own & _TUNING or (context & _TUNING and not is_checking):
        return None
    if every & _TOLERANCES or (is_checking and own & _SLACK and not own & _LEAST):
        return Bound.TOLERANCE
    if {"fail", "under"} <= own:
        return Bound.FLOOR
    is_bound = bool(own & (_BOUNDS | _LEAST | _MOST) or context & (_BOUNDS | _LEAST))
    if is_bound and (own & _FAULTS or (is_checking and own & _COSTS) or {"error", "rate"} <= own):
        return Bound.CEILING
    if own & _MOST:
        return None
    if own & _MERITS and (is_bound or own & {"pass", "passing"}):
        return Bound.FLOOR
    if own == {"threshold"} or (is_checking and (every & {"threshold", "thresholds"} or own & (_LEAST | {"cutoff"}))):
        return Bound.FLOOR
    if "coverage" in context and "target" in own:
        return Bound.FLOOR
    return None
