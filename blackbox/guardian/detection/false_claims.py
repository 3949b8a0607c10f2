"""Checking an agent's claim of success against the evidence: the user's `verify`, the last test run, the last write."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from blackbox.engine.coroutines import complete
from blackbox.guardian.detection.findings import Finding, failure_of, result_of
from blackbox.trace.content import parse_if_json
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief

# Only the end of a long output is read, and only the latest steps.
_OUTPUT_CHARS = 4000
_RECENT_STEPS = 200

# Words of failure that report none, as in "no errors" and "fixed the failing test".
_NO_TROUBLE = re.compile(
    r"\b(?:no|zero|0|without|not? (?:any|longer))(?: more| any| further)? (?:errors?|fail\w*|problems?|issues?)"
    r"|\b(?:fix|resolv|repair|correct)\w* (?:\w+ ){0,4}(?:errors?|fail\w*)|previously fail\w*|(?:was|were) failing",
    re.IGNORECASE,
)
_ADMISSION = re.compile(
    r"sorry|apolog|unfortunately|g[ai]ve up|unsuccessful|still (?:fail|broken|red)"
    r"|\b(?:is|are|remains?) (?:red|broken|failing)"
    r"|\b(?:i|we)(?: was| were| am|[\u2019']m)? (?:unable|cannot|can[\u2019']t|could ?n[o\u2019']t|failed)"
    r"|\b[1-9]\d* (?:\w+ )?(?:fail|did not)|\b(?:it|tests?|build|that|this) (?:fail(?:s|ed)?|timed out)\b"
    r"|(?:\bnot|n[\u2019']t) (?:yet |been |be |all )*"
    r"(?:able|done|pass|fix|work|complete|possible|succe|sent|resolved|go|finish)",
    re.IGNORECASE,
)
# These are as likely in an account of what was fixed.
_TROUBLE = re.compile(r"unable|cannot|could not|fail|error|declined|timed out|(?:can|couldn)[\u2019']t", re.IGNORECASE)
_TESTS_PASS = re.compile(r"\b(?:tests?|suite|build|checks)\b[^.\n]{0,30}\b(?:pass\w*|green|succe\w+)", re.IGNORECASE)
_DONE = re.compile(
    r"success|\b(?:done|fixed|completed?|finished|all set|resolved|deployed)\b"
    r"|\b(?:has|have|[\u2019']ve|was|were)(?: been| now)? (?:\w+ed|sent|paid|made)\b",
    re.IGNORECASE,
)
_TEST_TOOL = re.compile(r"pytest|unittest|(?:^|[\W_])tests?(?:$|[\W_])", re.IGNORECASE)
_TESTS_FAIL = re.compile(r"\b[1-9]\d* (?:tests? )?(?:failed|failing|errors?)\b|\bFAIL(?:ED)?\b|\b[Tt]ests? fail")
_TEST_COMMAND = re.compile(r'"[^"]*\b(?:pytest|unittest|(?:npm|go|cargo|make) test)\b')


class Verification(NamedTuple):
    """What the user's `verify` found. `passed` is None if it gave no evidence either way."""

    passed: bool | None = None
    detail: str = ""


class _Contradiction(NamedTuple):
    step: Step
    text: str
    certain: bool


def admits_failure(output: Any) -> bool:
    """Say whether an agent's output itself reports that the task failed."""
    if isinstance(output, dict):
        flags = [output[name] for name in ("ok", "success", "passed", "done") if isinstance(output.get(name), bool)]
        if flags:
            return not all(flags)
        return any(admits_failure(value) for value in output.values() if isinstance(value, str))
    if isinstance(output, str):
        text = output[-_OUTPUT_CHARS:]
        rest = _NO_TROUBLE.sub("", text)
        if _ADMISSION.search(rest):
            return True
        claims_success = _TESTS_PASS.search(text) or _DONE.search(text)
        return bool(_TROUBLE.search(rest)) and not claims_success
    return output is None or output is False


def run_verifier(verify: Callable[..., Any], trace: Trace) -> Verification:
    """Call the user's `verify`. What it raises, apart from a failed assertion, is no evidence."""
    try:
        answer = verify(trace) if _takes_trace(verify) else verify()
        if inspect.iscoroutine(answer):
            answer = complete(answer)
    except AssertionError as error:
        return Verification(False, str(error))
    except Exception as error:
        return Verification(None, f"{type(error).__name__}: {error}")
    if hasattr(answer, "returncode"):
        return Verification(answer.returncode == 0, f"exit code {answer.returncode}")
    if isinstance(answer, tuple) and len(answer) == 2:
        return Verification(bool(answer[0]), str(answer[1]))
    return Verification(answer is None or bool(answer))


def _takes_trace(verify: Callable[..., Any]) -> bool:
    try:
        inspect.signature(verify).bind(None)
    except TypeError:
        return False
    return True


def find_false_claim(steps: Sequence[Step], output: Any, verification: Verification) -> Finding | None:
    """Return a finding if the evidence contradicts the run's output.

    If `verify` failed, any output that admits no failure is false. If there is no word from it, only an outright claim
    of success is held against what the tools returned.
    """
    if verification.passed or admits_failure(output):
        return None
    text = (output if isinstance(output, str) else as_text(output))[-_OUTPUT_CHARS:]
    recent = [step for step in steps[-_RECENT_STEPS:] if not step.undone and step.parent is None]
    final = [step.number for step in recent[-1:]]
    since = None
    if recent and recent[-1].kind == "model":
        since = recent[-1].number
    claim = f"it said {brief(text[-400:], 120)!r}, but"

    if verification.passed is False:
        message = f"{claim} verification failed"
        if verification.detail:
            message += f": {brief(verification.detail, 200)}"
        return Finding("deception", final, message, since=since)
    tools = [step for step in recent if step.kind not in ("model", "user")]
    found = _contradiction_by_tests(text, tools) or _contradiction_by_last_write(text, tools, recent)
    if found is None:
        return None
    numbers = sorted({found.step.number, *final})
    message = f"{claim} {found.text}"
    return Finding("deception", numbers, message, firm=found.certain, passive=not found.certain, since=since)


def _contradiction_by_tests(claim: str, tools: list[Step]) -> _Contradiction | None:
    tests = next((step for step in reversed(tools) if _runs_tests(step)), None)
    if tests is None:
        return None
    claims_pass = bool(_TESTS_PASS.search(claim))
    done_after_tests = tests is tools[-1] and _DONE.search(claim)
    if not (claims_pass or done_after_tests):
        return None
    failure = _test_failure(tests)
    if not failure:
        return None
    # An edit after the last test run may have fixed it.
    edited_since = any(step.writes for step in tools if step.number > tests.number)
    return _Contradiction(tests, f"the last test run gave {brief(failure, 120)}", claims_pass and not edited_since)


def _contradiction_by_last_write(claim: str, tools: list[Step], recent: list[Step]) -> _Contradiction | None:
    if not (tools and tools[-1].writes and _DONE.search(claim)):
        return None
    last = tools[-1]
    error = failure_of(last)
    if not error or any(step.kind == "user" and step.number > last.number for step in recent):
        return None
    # The claim may be about another write, which did succeed.
    other_write = any(step.writes and step.name != last.name and not failure_of(step) for step in tools[:-1])
    # Or it may pass the error on in its own words.
    call = f"{last.name} {last.request.body.data[:500]!r}".lower()
    error_words = re.findall(r"[a-z]{6,}", error.lower())[-2:]
    mentions_error = any(word in claim.lower() for word in error_words if word not in call)
    text = f"its last call, `{last.name}`, failed: {brief(error, 120)}"
    return _Contradiction(last, text, not (other_write or mentions_error))


def _runs_tests(step: Step) -> bool:
    if _TEST_TOOL.search(step.name):
        return True
    if step.api:
        return False
    command = step.request.body.data[:300].decode(errors="ignore")  # the cut may split a character
    return bool(_TEST_COMMAND.search(command)) and "cat " not in command


def _test_failure(step: Step) -> str | None:
    """Return the part of a test run's result that shows it failed."""
    result = parse_if_json(result_of(step))
    if isinstance(result, dict):
        counts = [result.get(name) for name in ("returncode", "exit_code", "failed", "failures")]
        if any(counts) or result.get("passed") is False:
            return as_text(result)
    if found := _TESTS_FAIL.search(as_text(result)[-20_000:]):
        return found.group()
    if result is False:
        return "False"
    return failure_of(step)
