"""The caches of libraries. Whether one is full or empty must not decide whether a run replays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from blackbox.capture import access
from blackbox.capture.hooks import Original
from blackbox.engine.scope import active, instrumented, reaching_out, within
from blackbox.engine.session import session_of
from blackbox.trace import values
from blackbox.trace.content import digest, dumps, loads


@contextlib.contextmanager
def _downloading(what: object) -> Iterator[None]:
    """Run the block as no part of the run. A re-run may download too, into its private files."""
    scope = active()
    if scope and session_of(scope).rerun:
        session_of(scope).note(f"{what} was not in its cache, so it was downloaded.")
    with reaching_out(), access.open_gate():
        yield


def download_encoding(original: Original, path: Any) -> Any:
    """Fetch a file for tiktoken, which has found that it is not in its cache."""
    if "://" not in path:
        return original(path)
    with _downloading(path):
        return original(path)


def download_from_hub(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    """Fetch from Hugging Face's hub. A re-run takes what is in the cache, without asking whether it is up to date."""
    scope = active()
    if scope and session_of(scope).rerun:
        try:
            with within(None):
                return original(*args, **kwargs | {"local_files_only": True, "force_download": False})
        except FileNotFoundError:
            if kwargs.get("local_files_only"):
                raise
    with _downloading(args[0] if args else kwargs.get("repo_id")):
        return original(*args, **kwargs)


def get_reply(original: Original, cache: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Give what DSPy's cache of replies gave when recorded, since that run has itself filled the cache meanwhile."""
    scope = instrumented()
    if scope is None:
        return original(cache, request, *args, **kwargs)
    with within(None):
        cached = original(cache, request, *args, **kwargs)
    session = session_of(scope)
    asked = {name: value for name, value in request.items() if name not in ("api_key", "api_base", "base_url")}
    name = digest(dumps(session.redactor.redact(values.encode(asked)))).hex()
    tree = session.redactor.redact(values.encode(cached))
    # It goes on the tape of the clock and of chance, under a source of its own, so that no other lookup borrows it.
    recorded = session.read(scope, f"cache {name}", "dspy", dumps(tree).decode())
    return cached if recorded == dumps(tree).decode() else session.rebuild(loads(recorded))
