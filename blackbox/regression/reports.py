"""The results of `ci run` as JUnit XML and Markdown, and of `edits review` as Markdown. Users' text stays text."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from blackbox.regression.checking import FAILING_STATUSES, PinResult
from blackbox.regression.reviewing import Review
from blackbox.trace.compare import describe_differences
from blackbox.trace.text import count, printable


def describe_result(result: PinResult) -> str:
    """Return what differed for one pin, as lines of plain text."""
    lines = []
    if result.live:
        baseline = f"{result.pin.baseline[0]} of {result.pin.baseline[1]}"
        lines.append(
            f"Carried on live, it passed {result.live[0]} of {result.live[1]} times; its baseline is {baseline}."
        )
    reason = result.reason
    if found := result.divergence:
        reason = reason.removeprefix(found.reason)
        lines.append(f"Step {found.step}: {found.reason}")
        lines += describe_differences(found.differences, "pinned", "now")
    if reason.strip():
        lines.append(reason.strip())
    lines += [f"`{name}` has changed, so it was executed." for name in result.checked]
    return printable("\n".join([*lines, *(f"{why}." for why in result.unchecked)]))


def junit_report(results: list[PinResult]) -> str:
    failures = sum(result.status in FAILING_STATUSES for result in results)
    suite = ElementTree.Element(
        "testsuite", name="blackbox", tests=str(len(results)), failures=str(failures), errors="0"
    )
    for result in results:
        names = {"classname": _for_xml(result.pin.trace.name), "name": _for_xml(result.pin.path.stem)}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
        if result.status in FAILING_STATUSES:
            body = ElementTree.SubElement(case, "failure", message=result.status, type=result.status)
        else:
            body = ElementTree.SubElement(case, "system-out")
        body.text = _for_xml(describe_result(result) or result.status)
    suites = ElementTree.Element("testsuites")
    suites.append(suite)
    return ElementTree.tostring(suites, "unicode", xml_declaration=False) + "\n"


def _for_xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))


def markdown_report(results: list[PinResult]) -> str:
    findings = sum(result.status in FAILING_STATUSES for result in results)
    lines = [
        f"### Blackbox: {len(results) - findings} of {len(results)} pins hold",
        "",
        "| pin | agent | result |",
        "|---|---|---|",
    ]
    for result in sorted(results, key=lambda result: result.status not in FAILING_STATUSES):
        status = f"**{result.status}**" if result.status in FAILING_STATUSES else result.status
        lines.append(f"| {inline(result.pin.path.stem)} | {inline(result.pin.trace.name)} | {status} |")
    for result in results:
        if text := describe_result(result):
            lines += ["", f"#### {inline(result.pin.path.stem)}", "", *fenced(text, "text")]
    return "\n".join(lines) + "\n"


def fenced(text: str, language: str) -> list[str]:
    """Return the lines of a block of code, with a fence that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}{language}", printable(text).rstrip("\n"), fence]


def markdown_review(review: Review) -> str:
    found = count(len(review.flags), "edit") if review.flags else "no edit"
    lines = [f"### Blackbox: {found} in {count(len(review.files), 'changed file')} may make a check easier"]
    for flag in review.flags:
        place = _with_code(f"`{flag.file}:{flag.line}`")
        lines += ["", f"- {place} **{flag.kind.replace('_', ' ')}**: {_with_code(flag.message)}"]
        if reached := [*(f"claim `{claim}`" for claim in flag.claims), *(f"`{pin}`" for pin in flag.pins)]:
            lines.append(f"  It reaches {_with_code(', '.join(reached))}.")
    for path, why in review.unreviewed.items():
        lines += ["", f"Not reviewed in full: {_with_code(f'`{path}`')}, since {why}."]
    return "\n".join(lines) + "\n"


def _with_code(text: str) -> str:
    """Keep what a text has between backticks as code, which is never markup, and escape the rest."""
    parts = []
    for index, part in enumerate(" ".join(printable(text).split()).split("`")):
        if index % 2 and part:
            parts.append(f"`{part}`")
        else:
            parts.append(re.sub(r"\S*[^\s.,:]", lambda word: inline(word[0]), part))
    return "".join(parts)


def inline(text: str) -> str:
    """Escape text for Markdown with character references, which are never markup, a link or a mention."""
    return re.sub(
        r"[^\w ,-]|(?<!\w)_|_(?!\w)", lambda match: f"&#{ord(match.group())};", " ".join(printable(text).split())
    )
