"""The two ways to have a program's clients recorded: `wrap` for one client, and `instrument` for all."""

from __future__ import annotations

import sys
from typing import TypeVar

from blackbox.capture import patches
from blackbox.capture.http.transport import record_transports
from blackbox.engine.process_wide import process_wide
from blackbox.store.redaction import remember_credential
from blackbox.trace.errors import UsageError

Client = TypeVar("Client")


def wrap(client: Client) -> Client:
    """Record this client's calls whenever they are made inside a run, and return the same client.

    It may be an OpenAI, Azure or Anthropic client, sync or async, or an httpx or httpx2 client.
    """
    for candidate in (client, getattr(client, "_client", None)):
        for http in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
            if isinstance(candidate, http.Client | http.AsyncClient):
                patches.install_for_recording()
                for attribute in ("api_key", "auth_token"):
                    remember_credential(getattr(client, attribute, None))
                record_transports(http, candidate)
                return client
    given = f"the class {client.__name__}; call it first" if isinstance(client, type) else f"a {type(client).__name__}"
    raise UsageError(f"blackbox.wrap takes an OpenAI, Azure, Anthropic, httpx or httpx2 client, not {given}.")


def instrument() -> None:
    """Record every client's calls inside any run, with no `wrap`.

    That covers the common HTTP clients, MCP, subprocesses, and what frameworks do around their tools. It may be called
    before or after those are imported.
    """
    patches.install_for_recording()
    patches.install_instrumentation()
    process_wide.instrumented = True
