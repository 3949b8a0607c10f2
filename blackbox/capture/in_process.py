"""An app that a client calls within the process, as in a test. It is the user's code, so it runs in every re-run.

Only the calls that the app makes are steps. Flask's test client calls its app directly, and needs nothing here.
"""

from __future__ import annotations

from typing import Any

from blackbox.engine.scope import Scope
from blackbox.engine.session import session_of

_TRANSPORTS = {"ASGITransport", "WSGITransport", "_TestClientTransport"}


def calls_own_app(scope: Scope, transport: Any) -> bool:
    """Say whether a request through this transport goes to an app in this process, and so is no step."""
    if not any(cls.__name__ in _TRANSPORTS for cls in type(transport).__mro__):
        return False
    recording = session_of(scope).recording
    origin = recording.header("origin") if recording else None
    # A recording that does not say so has the request as a step, and none of the app's calls.
    return not origin or bool(origin.get("runs_apps"))
