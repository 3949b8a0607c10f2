"""What a run captured and what it did not, each gap with its fix."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blackbox.engine.effects import effect_of
from blackbox.engine.project import Project
from blackbox.engine.wording import ways_to_cover
from blackbox.trace.providers.neutral import answer_in
from blackbox.trace.reasons import UnseenKind
from blackbox.trace.run import Trace
from blackbox.trace.text import brief, count


@dataclass(frozen=True)
class Gap:
    kind: str
    what: str
    fix: str
    # A re-run cannot be exact, or cannot be kept from acting, until it is fixed.
    serious: bool = True


def find_gaps(trace: Trace) -> list[Gap]:
    """Return what the run did not capture, the serious gaps first."""
    found = [*_gaps_in_capture(trace), *_gaps_in_arguments(trace), *_gaps_in_values(trace), *_gaps_in_settings(trace)]
    return sorted(found, key=lambda gap: not gap.serious)


def _gaps_in_capture(trace: Trace) -> Iterator[Gap]:
    origin = trace.header("origin") or {}
    command = origin.get("command") or {}
    by_proxy = command.get("how") == "proxy"
    instrument_or = "call blackbox.instrument(), or "
    if command or origin.get("instrumented"):
        instrument_or = ""

    if not trace.model_calls and not trace.tool_calls:
        if by_proxy:
            fix = "have the program take its provider's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
        else:
            fix = "make the calls with one of the clients in docs/reference/clients.md, or an SDK that is built on one"
            fix = instrument_or + fix
        yield Gap("no_calls", "no model or tool call was recorded", fix)
    for place in trace.unseen.get(UnseenKind.CONNECTION, ()):
        host = place.partition(" (")[0]  # a native client is named after it
        fix = f"move it into a @blackbox.tool. To let a re-run make it: --allow-host {shlex.quote(host)}"
        yield Gap("connection", f"a connection to {place} was made outside any step", instrument_or + fix)
    for program in trace.unseen.get(UnseenKind.SUBPROCESS, ()):
        how = instrument_or or "start it with subprocess.run, or "
        fix = f"{how}move it into a @blackbox.tool. To let a re-run start it: --allow subprocess"
        yield Gap("subprocess", f"`{program}` was started outside any step", fix)
    for kind in (UnseenKind.FRAMEWORK, UnseenKind.HOOK):
        for message in trace.unseen.get(kind, ()):
            yield Gap("framework", message, "put @blackbox.tool on its tools, or upgrade Blackbox")
    for message in trace.unseen.get(UnseenKind.MEMORY, ()):
        yield Gap("memory", message, "have a tool read it, or read less of it: docs/reference/memory.md has the limits")
    yield from _tools_without_functions(trace, by_proxy=by_proxy)
    if trace.incomplete and UnseenKind.HOOK not in trace.unseen:
        yield Gap("store", "the store failed while recording", "free its disk or fix its permissions, and record again")
    for lack in trace.missing:
        yield Gap("export", f"the export lacks {lack['what']}", lack["fix"], serious=trace.fidelity != "replayable")


def _tools_without_functions(trace: Trace, *, by_proxy: bool) -> Iterator[Gap]:
    settings = Project.for_rerun(trace).settings
    for name in dict.fromkeys(step.name for step in trace.steps if step.rebuilt):
        effect, basis = effect_of(name, None, settings)
        if basis != "configured" or effect not in ("read", "local"):
            what = f"no function of `{name}` was seen to run, so its step is rebuilt and a re-run stops there"
            yield Gap("tool", what, "; or ".join(ways_to_cover(name, effect)))
    # Only where the model went on afterwards is it sure that the tool ran.
    unsought = [step for step in [step for step in trace.steps if step.kind == "model"][:-1] if not step.sought]
    asked = {call.name for step in unsought for call in step.reply.tool_calls if answer_in(call) is None}
    missing = asked - {step.name for step in trace.steps} - {step.agent for step in trace.steps}
    if missing and not trace.imported:
        what = f"the model called {', '.join(f'`{name}`' for name in sorted(missing))}, which made no step"
        if by_proxy:
            fix = "re-run it in the sandbox, which is the default"
            yield Gap("tool", f"{what}, so a re-run executes it", fix, serious=False)
        else:
            yield Gap("tool", f"{what}, so a re-run may stop there", "record the run again")


def _gaps_in_arguments(trace: Trace) -> Iterator[Gap]:
    origin = trace.header("origin") or {}
    if origin.get("script") or origin.get("command"):  # it is run again, and makes them itself
        return
    for name in dict.fromkeys(_opaque_classes(trace.header("arguments"))):
        fix = "give it plain data, and let it make the rest itself"
        if "app" in origin:
            fix = "record the route with blackbox.ASGIMiddleware or WSGIMiddleware, and send bodies whole"
        yield Gap("argument", f"the agent was given a {name}, which another process cannot give it again", fix)
    if "app" in origin and not (origin["app"] or origin["agent"]):
        yield Gap("agent", "another process cannot find its app", "give a re-run --agent module:app")


def _opaque_classes(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict) and tree.get("$") == "opaque":
        yield str(tree.get("class")).rpartition(":")[2]
    elif isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _opaque_classes(part)


def _gaps_in_values(trace: Trace) -> Iterator[Gap]:
    origin, arguments = trace.header("origin") or {}, trace.head.refs.get("arguments")
    if arguments and b'"$":"opaque"' in arguments.data and not (origin.get("command") or origin.get("script")):
        what = "the agent's arguments are not all data, so only the process that recorded it can re-run it"
        yield Gap("value", what, "give the agent plain data, a dataclass or a pydantic model")
    reported = set()
    for step in trace.steps:
        if step.unreplayable and not trace.fidelity and step.name not in reported:
            reported.add(step.name)
            what = f"step {step.number} ({step.label}) returned a {step.unreplayable}, which cannot be replayed"
            yield Gap("value", what, "return plain data, a dataclass or a pydantic model")
    changes = [change for step in trace.steps for change in step.files]
    not_kept = [change.path for change in changes if change.after and "size" in change.after.content.value]
    if not_kept:
        what = f"{brief(', '.join(dict.fromkeys(not_kept)), 100)} changed, but could not be kept"
        yield Gap("file", what, "keep files over 16 MB, and binary ones with secrets, in .gitignore")


def _gaps_in_settings(trace: Trace) -> Iterator[Gap]:
    project = Project.for_rerun(trace)
    guessed = Counter(step.name for step in trace.steps if step.effect_basis == "guessed" and step.kind == "tool")
    for name, calls in guessed.items():
        effect, basis = effect_of(name, None, project.settings)
        if basis == "guessed":
            what = f"the effect of `{name}` ({count(calls, 'call')}) is not declared; its name suggests `{effect}`"
            fix = f"blackbox effects {shlex.quote(name)} {effect}, or the effect that is right"
            yield Gap("effect", what, fix, serious=False)
    for name, step in {step.name: step for step in trace.steps if step.kind == "model"}.items():
        if not (step.cost or project.catalog.price(name, step.outcome.get("url"))) and name != "unknown":
            yield Gap("price", f"the model `{name}` has no price", "give it one in models.yaml", serious=False)
    origin = trace.header("origin") or {}
    inline = (origin.get("agent") or origin.get("instance") or "__main__:").startswith("__main__:")
    if origin and inline and not (origin.get("script") or origin.get("command") or "app" in origin):
        fix = "give a re-run --agent module:function"
        yield Gap("agent", "another process cannot find its agent", fix, serious=False)
