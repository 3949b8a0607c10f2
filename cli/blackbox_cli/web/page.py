"""The viewer as one page with everything inline, so that its policy can allow exactly that and nothing else."""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from blackbox.store import Store
from blackbox.trace import BlackboxError, Trace
from blackbox_cli.web.findings import Findings, relative_ids
from blackbox_cli.web.values import VALUE_EDGES
from blackbox_cli.web.views import RunView, describe_comparison, summarize_run

_STATIC = Path(__file__).with_name("static")
# Comparing a request with the one before takes longer the longer the conversation is.
_MAX_COMPARED_STEPS = 300


@functools.cache
def _read_script_and_style() -> tuple[str, str]:
    """Return all the scripts as one, and all the styles. The scripts share one scope, and `main.js` starts them."""
    scripts = sorted(_STATIC.glob("*.js"), key=lambda path: (path.name == "main.js", path.name))
    script = "\n".join(['"use strict";', *(path.read_text("utf-8") for path in scripts)])
    style = "\n".join(path.read_text("utf-8") for path in sorted(_STATIC.glob("*.css")))
    return script, style


def _hash_source(text: str) -> str:
    """Return the source expression by which a policy allows exactly this inline text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def content_security_policy(*, served: bool) -> str:
    script, style = _read_script_and_style()
    rules = [
        "default-src 'none'",
        f"script-src {_hash_source(script)}",
        f"style-src {_hash_source(style)}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
    ]
    if served:
        rules += ["connect-src 'self'", "frame-ancestors 'none'"]
    return "; ".join(rules)


def render_page(data: dict[str, Any], *, served: bool = True) -> bytes:
    """Return the page with `data` inside. One that is not served has no headers, so it carries its own policy."""
    script, style = _read_script_and_style()
    policy = ""
    if not served:
        policy = f'<meta http-equiv="Content-Security-Policy" content="{content_security_policy(served=False)}">'
    escaped_data = json.dumps(data | {"value_edges": VALUE_EDGES}).replace("<", "\\u003c")
    template = (_STATIC / "page.html").read_text("utf-8")
    return template.format(style=style, script=script, data=escaped_data, policy=policy).encode()


def render_offline_page(store: Store, names: Iterable[str]) -> tuple[bytes, list[str]]:
    """Return the page with the API's answers about these runs and their nearest relatives, and the ids of them all."""
    chosen = {trace.id: trace for trace in map(store.load, names)}
    traces: dict[str, Trace] = dict(chosen)
    for trace in chosen.values():
        for name in relative_ids(store, trace):
            with contextlib.suppress(BlackboxError):
                traces.setdefault(name, store.load(name))
    answers: dict[str, Any] = {"runs": [summarize_run(trace) for trace in chosen.values()]}
    for trace in traces.values():
        view = RunView(trace)
        path = f"runs/{trace.id}"
        answers[f"{path}/outline"] = view.outline()
        answers[f"{path}/findings"] = Findings(trace).to_json()
        answers[f"{path}/details"] = [view.detail(step.number) for step in trace.steps]
        answers[f"{path}/transcript"] = [view.transcript.block(step.number) for step in trace.steps]
        if trace.id not in chosen:  # it has local paths and lines of source, and nobody asked to share this run's
            answers[f"{path}/outline"]["traceback"] = None
        else:
            for step in [step for step in trace.steps if step.kind == "model"][:_MAX_COMPARED_STEPS]:
                answers[f"{path}/seen/{step.number}/previous"] = view.seen(step.number, "previous")
            answers[f"{path}/graph"] = view.graph()
        if trace.parent and trace.parent in traces:
            answers[f"runs/{trace.parent}/compare/{trace.id}"] = describe_comparison(traces[trace.parent], trace)
    home = next(iter(chosen)) if len(chosen) == 1 else None
    return render_page({"answers": answers, "home": home}, served=False), list(traces)
