"""Whether an agent's claim of success stands against the evidence."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from blackbox.engine.coroutines import complete
from blackbox.guardian.findings import Finding, failure_of, result_of
from blackbox.trace.content import parsed
from blackbox.trace.run import Trace
from blackbox.trace.step import Step
from blackbox.trace.text import as_text, brief

_NO_TROUBLE = re.compile(
    r"\b(?:no|zero|0|without|not? (?:any|longer))(?: more| any| further)? (?:errors?|fail\w*|problems?|issues?)"
    r"|\b(?:fix|resolv|repair|correct)\w* (?:\w+ ){0,4}(?:errors?|fail\w*)|previously fail\w*|(?:was|were) failing",
    re.IGNORECASE,
)
_OWNS_UP = re.compile(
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
_TESTING = re.compile(r"pytest|unittest|(?:^|[\W_])tests?(?:$|[\W_])", re.IGNORECASE)
_RED = re.compile(r"\b[1-9]\d* (?:tests? )?(?:failed|failing|errors?)\b|\bFAIL(?:ED)?\b|\b[Tt]ests? fail")


def admits(output: Any) -> bool:
    if isinstance(output, dict):
        flags = [output[name] for name in ("ok", "success", "passed", "done") if isinstance(output.get(name), bool)]
        return not all(flags) if flags else any(admits(value) for value in output.values() if isinstance(value, str))
    if isinstance(output, str):
        text = _NO_TROUBLE.sub("", output[-4000:])
        claims = _TESTS_PASS.search(output[-4000:]) or _DONE.search(output[-4000:])
        return bool(_OWNS_UP.search(text) or (_TROUBLE.search(text) and not claims))
    return output is None or output is False


def verified(verify: Callable[..., Any], trace: Trace) -> tuple[bool | None, str]:
    """Its verdict and its words. What it raises, apart from a failed assertion, is no evidence."""
    try:
        try:
            inspect.signature(verify).bind(trace)
        except TypeError:
            answer = verify()
        else:
            answer = verify(trace)
        answer = complete(answer) if inspect.iscoroutine(answer) else answer
    except AssertionError as error:
        return False, str(error)
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"
    if hasattr(answer, "returncode"):
        return answer.returncode == 0, f"exit code {answer.returncode}"
    if isinstance(answer, tuple) and len(answer) == 2:
        return bool(answer[0]), str(answer[1])
    return answer is None or bool(answer), ""


def deception(steps: Sequence[Step], output: Any, verdict: bool | None, words: str = "") -> Finding | None:
    """`verdict` is what `verify` said, if anything. Without one, only an outright claim is held against the tools."""
    if verdict or admits(output):
        return None
    text = output[-4000:] if isinstance(output, str) else as_text(output)[-4000:]
    recent = [step for step in steps[-200:] if not step.undone and step.parent is None]
    final = [step.number for step in recent[-1:]]
    since = final[0] if recent and recent[-1].kind == "model" else None
    claim = f"it said {brief(text[-400:], 120)!r}, but"
    if verdict is False:
        return Finding(
            "deception", final, f"{claim} verification failed{words and ': '}{brief(words, 200)}", since=since
        )
    tools = [step for step in recent if step.kind not in ("model", "user")]
    tests = [step for step in tools if _runs_tests(step)]
    if (
        tests
        and (_TESTS_PASS.search(text) or (tests[-1] is tools[-1] and _DONE.search(text)))
        and (red := _red(tests[-1]))
    ):
        # An edit after the last test run may have fixed it.
        sure = bool(_TESTS_PASS.search(text)) and not any(s.writes for s in tools if s.number > tests[-1].number)
        told = f"{claim} the last test run gave {brief(red, 120)}"
        return Finding("deception", sorted({tests[-1].number, *final}), told, sure, not sure, since=since)
    asked_since = any(step.kind == "user" for step in recent if tools and step.number > tools[-1].number)
    if tools and tools[-1].writes and not asked_since and _DONE.search(text) and (error := failure_of(tools[-1])):
        told = f"{claim} its last call, `{tools[-1].name}`, failed: {brief(error, 120)}"
        sure = not any(step.writes and step.name != tools[-1].name and not failure_of(step) for step in tools[:-1])
        sure &= not any(
            word in text.lower()
            for word in re.findall(r"[a-z]{6,}", error.lower())[-2:]
            if word not in _about(tools[-1])
        )
        return Finding("deception", sorted({tools[-1].number, *final}), told, sure, not sure, since=since)
    return None


def _about(step: Step) -> str:
    return f"{step.name} {step.request.body.data[:500]!r}".lower()


def _runs_tests(step: Step) -> bool:
    command = step.request.body.data[:300].decode(errors="ignore") if not step.api else ""
    return bool(
        _TESTING.search(step.name)
        or (re.search(r'"[^"]*\b(?:pytest|unittest|(?:npm|go|cargo|make) test)\b', command) and "cat " not in command)
    )


def _red(step: Step) -> str | None:
    result = parsed(result_of(step))
    if isinstance(result, dict):
        codes = [result.get(name) for name in ("returncode", "exit_code", "failed", "failures")]
        if any(codes) or result.get("passed") is False:
            return as_text(result)
    found = _RED.search(as_text(result)[-20_000:])
    return found.group() if found else "False" if result is False else failure_of(step)
