"""Requests of Blackbox's own that have to go before a live call, through the same transport where that can be.

Such work is written once, as a generator that yields each request and is sent its response, read whole. It is sent None
if there was no response.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Awaitable, Callable, Generator
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")
Errands = Generator[Any, Any, T]


@functools.cache
def http_module() -> Any:
    """Return httpx2, or else httpx. The openai package brings one of the two."""
    return importlib.import_module("httpx2" if importlib.util.find_spec("httpx2") else "httpx")


def send_alone(request: Any) -> Any:
    """Send an errand on a connection of its own, for a client whose transport serves only one request or host."""
    with http_module().Client() as client:
        return client.send(request)


async def send_alone_async(request: Any) -> Any:
    async with http_module().AsyncClient() as client:
        return await client.send(request)


def run(errands: Errands[T], send: Callable[[Any], Any]) -> T:
    response = None
    while True:
        try:
            request = errands.send(response)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            response = send(request)
            response.read()
        except Exception:
            response = None


async def run_async(errands: Errands[T], send: Callable[[Any], Awaitable[Any]]) -> T:
    response = None
    while True:
        try:
            request = errands.send(response)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            response = await send(request)
            await response.aread()
        except Exception:
            response = None


def rebuilt(
    http: ModuleType,
    request: Any,
    *,
    method: str | None = None,
    url: Any = None,
    content: bytes | None = None,
    headers: dict[str, str | None] | None = None,
) -> Any:
    """Return a request like this one, with its credentials and time-outs. A header given as None is left out."""
    changes = {"content-length": None} | (headers or {})
    kept = [(name, value) for name, value in request.headers.raw if name.decode().lower() not in changes]
    kept += [(name.encode(), value.encode()) for name, value in changes.items() if value is not None]
    body = request.content if content is None else content
    return http.Request(
        method or request.method, url or request.url, headers=kept, content=body, extensions=request.extensions
    )
