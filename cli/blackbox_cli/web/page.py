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
from blackbox.trace.errors import BlackboxError
from blackbox.trace.run import Trace

_STATIC = Path(__file__).with_name("static")
_RELATIVES = 12


@functools.cache
def _assets() -> tuple[str, str]:
    """The scripts share one scope, and `main.js` starts them."""
    scripts = sorted(_STATIC.glob("*.js"), key=lambda path: (path.name == "main.js", path.name))
    script = "\n".join(['"use strict";', *(path.read_text("utf-8") for path in scripts)])
    return script, "\n".join(path.read_text("utf-8") for path in sorted(_STATIC.glob("*.css")))


def policy(*, served: bool) -> str:
    script, style = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in _assets())
    rules = ["default-src 'none'", f"script-src 'sha256-{script}'", f"style-src 'sha256-{style}'", "img-src data:"]
    rules += ["base-uri 'none'", "form-action 'none'", "require-trusted-types-for 'script'"]
    return "; ".join(rules + ["connect-src 'self'", "frame-ancestors 'none'"] * served)


def page(data: dict[str, Any]) -> bytes:
    script, style = _assets()
    parts = {"style": style, "script": script, "data": json.dumps(data).replace("<", "\\u003c")}
    parts["policy"] = f'<meta http-equiv="Content-Security-Policy" content="{policy(served=False)}">' * (
        "answers" in data
    )
    return (_STATIC / "page.html").read_text("utf-8").format(**parts).encode()


def offline(store: Store, names: Iterable[str]) -> tuple[bytes, list[str]]:
    """The page with what the API would answer about these runs and their nearest relatives, and the ids of all."""
    from blackbox_cli.web.views import View, comparison, summary

    chosen = {trace.id: trace for trace in map(store.load, names)}
    traces: dict[str, Trace] = dict(chosen)
    answers: dict[str, Any] = {"runs": list(map(summary, chosen.values()))}
    for trace in chosen.values():
        for name in _relatives(store, trace)[:_RELATIVES]:
            with contextlib.suppress(BlackboxError):
                traces.setdefault(name, store.load(name))
    for trace in traces.values():
        view, path = View(trace), f"runs/{trace.id}"
        answers[f"{path}/outline"], answers[f"{path}/findings"] = view.outline(), view.findings()
        answers[f"{path}/details"] = [view.detail(step.number) for step in trace.steps]
        answers |= {f"{path}/graph": view.graph()} if trace.id in chosen else {}
        if trace.parent in traces:
            answers[f"runs/{trace.parent}/compare/{trace.id}"] = comparison(traces[trace.parent or ""], trace)
    return page({"answers": answers, "home": next(iter(chosen)) if len(chosen) == 1 else None}), list(traces)


def _relatives(store: Store, trace: Trace) -> list[str]:
    """Its parent, a trial from each arm of its proofs, and its forks."""
    proofs = [note.get("proof") or note.get("diagnosis", {}).get("proof") for note in reversed(trace.annotations)]
    trials = [
        run for proof in filter(None, proofs) for arm in ("repaired", "control") for run in proof[arm]["runs"][:1]
    ]
    return [
        *filter(None, [trace.parent]),
        *trials,
        *(fork.id for fork in store.runs(parent=trace.id, limit=_RELATIVES)),
    ]
