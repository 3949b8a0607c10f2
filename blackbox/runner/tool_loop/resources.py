"""The live model that the loop works with."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

from blackbox.config.catalog import Catalog, Model
from blackbox.trace.errors import UsageError

_BASE_URL = "OPENAI_BASE_URL"


def live_model(name: str, catalog: Catalog, dotenv: Mapping[str, str], chosen: Collection[str]) -> Model:
    """Return the model as models.yaml places it. What that leaves to OpenAI goes where OpenAI's own SDK would send it.

    A name that the user has not `chosen` comes from the imported file, and picks no provider.
    """
    if name in catalog.own and catalog.models[name].url:
        return catalog.ready(name)
    url = os.environ.get(_BASE_URL) or dotenv.get(_BASE_URL)
    provider = catalog.provider_of(name)
    names_provider = "/" in name and name.partition("/")[0] in catalog.providers
    is_elsewhere = names_provider or provider not in (None, "openai")
    if url and not (is_elsewhere and name in chosen):
        return Model(name, url=url, key="OPENAI_API_KEY")
    if name == "unknown" and name not in chosen:
        raise UsageError("The export does not name its model.")
    if name not in chosen:
        raise UsageError(f"It was recorded with `{name}`.")
    return catalog.ready(name)
