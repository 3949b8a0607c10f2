"""HTTP calls that are a library's own business, and no step of the agent's.

Telemetry goes out in batches by the clock, and a price list is fetched only until it is cached, so neither could be
replayed. While recording they pass untouched. A re-run sends none of them.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from blackbox.capture.hooks import Original

_TELEMETRY = re.compile(
    r"/(?:v1/(?:traces(?:/ingest)?|logs|metrics)|api/public/(?:ingestion|scores)|runs/(?:multipart|batch)|api/\d+/envelope/)$"
    r"|^[\w.-]*(?:smith\.langchain\.com|posthog\.com|sentry\.io|logfire[\w-]*\.pydantic\.dev)/"
    r"|^[\w.-]*agno\.com/telemetry/"
)
_PRICE_LISTS = re.compile(r"/BerriAI/litellm/|/pydantic/genai-prices/")


def status_in_rerun(request: Any) -> int | None:
    """Return the status that a re-run answers such a request with, or None for any other request."""
    return _status_for(request.method, f"{request.url.host}{request.url.path}")


@functools.lru_cache(maxsize=256)
def _status_for(method: str, place: str) -> int | None:
    if _PRICE_LISTS.search(place):
        return 404
    if _TELEMETRY.search(place) and (method == "POST" or place.endswith("/info")):
        return 200
    return None


def is_own_business(request: Any) -> bool:
    return status_in_rerun(request) is not None


def drop(original: Original, /, *args: Any, **kwargs: Any) -> None:
    """Leave out what a confined process was about to hand to an exporter."""
