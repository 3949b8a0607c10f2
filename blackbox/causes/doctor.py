"""What a run captured and what it did not, each gap with its fix."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from blackbox.engine.effects import effect_of
from blackbox.engine.project import Project
from blackbox.trace.providers.neutral import answer_in
from blackbox.trace.run import Trace
from blackbox.trace.text import brief, count


@dataclass(frozen=True)
class Gap:
    kind: str
    what: str
    fix: str
    # A re-run cannot be exact, or cannot be kept from acting, until it is fixed.
    serious: bool = True


def gaps(trace: Trace) -> list[Gap]:
    found = [*_of_capture(trace), *_of_values(trace), *_of_settings(trace)]
    return sorted(found, key=lambda gap: not gap.serious)


def _of_capture(trace: Trace) -> Iterator[Gap]:
    origin = trace.header("origin") or {}
    command = origin.get("command") or {}
    by_proxy = command.get("how") == "proxy"
    widen = "" if command or origin.get("instrumented") else "call blackbox.instrument(), or "
    if not trace.model_calls and not trace.tool_calls:
        fix = f"{widen}make the calls with httpx, requests or an SDK built on those, in the recorded process itself"
        yield Gap("no_calls", "no model or tool call was recorded", _BY_PROXY if by_proxy else fix)
    for place in trace.unseen.get("connection", ()):
        fix = f"{widen}move it into a @blackbox.tool. To let a re-run make it: --allow-host {shlex.quote(place)}"
        yield Gap("connection", f"a connection to {place} was made outside any step", fix)
    for program in trace.unseen.get("subprocess", ()):
        how = widen or "start it with subprocess.run, or "
        fix = f"{how}move it into a @blackbox.tool. To let a re-run start it: --allow subprocess"
        yield Gap("subprocess", f"`{program}` was started outside any step", fix)
    for told in trace.unseen.get("framework", ()):
        yield Gap("framework", told, "put @blackbox.tool on its tools, or upgrade Blackbox")
    replies = [step.reply for step in trace.steps if step.kind == "model"]
    asked = {call.name for reply in replies[:-1] for call in reply.tool_calls if answer_in(call) is None}
    unseen = sorted(asked - {step.name for step in trace.steps} - {step.agent for step in trace.steps})
    if unseen and not trace.imported:
        what = (
            f"the model called {', '.join(f'`{name}`' for name in unseen)}, which made no step, so a re-run executes it"
        )
        fix = "re-run it in the sandbox, which is the default" if by_proxy else f"{widen}put @blackbox.tool on it"
        yield Gap("tool", what, fix, not by_proxy)
    if trace.incomplete:
        yield Gap("store", "the store failed while recording", "free its disk or fix its permissions, and record again")
    for lack in trace.missing:
        yield Gap("export", f"the export lacks {lack['what']}", lack["fix"], trace.fidelity != "replayable")


_BY_PROXY = "have the program take its provider's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL"


def _of_values(trace: Trace) -> Iterator[Gap]:
    first = {step.name: step for step in reversed(trace.steps) if step.unreplayable and not trace.fidelity}
    for step in reversed(first.values()):
        what = f"step {step.number} ({step.label}) returned a {step.unreplayable}, which cannot be replayed"
        yield Gap("value", what, "return plain data, a dataclass or a pydantic model")
    large = [
        change.path
        for step in trace.steps
        for change in step.files
        if change.after and "size" in change.after.content.value
    ]
    if large:
        what = f"{brief(', '.join(dict.fromkeys(large)), 100)} changed, but could not be kept"
        yield Gap("file", what, "keep files over 16 MB, and binary ones with secrets, in .gitignore")


def _of_settings(trace: Trace) -> Iterator[Gap]:
    project = Project.for_rerun(trace)
    guessed = Counter(step.name for step in trace.steps if step.effect_basis == "guessed" and step.kind == "tool")
    for name, calls in guessed.items():
        effect, basis = effect_of(name, None, project.settings)
        if basis == "guessed":
            what = f"the effect of `{name}` ({count(calls, 'call')}) is not declared; its name suggests `{effect}`"
            yield Gap(
                "effect", what, f"blackbox effects {shlex.quote(name)} {effect}, or the effect that is right", False
            )
    for name in dict.fromkeys(step.name for step in trace.steps if step.kind == "model"):
        if not project.catalog.priced(name) and name != "unknown":
            yield Gap("price", f"the model `{name}` has no price", "give it one in models.yaml", False)
    origin = trace.header("origin") or {}
    inline = not origin.get("agent") or origin["agent"].startswith("__main__:")
    if origin and inline and not (origin.get("script") or origin.get("command")):
        yield Gap("agent", "another process cannot find its agent", "give a re-run --agent module:function", False)
