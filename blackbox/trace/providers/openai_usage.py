"""The usage in a reply of OpenAI's APIs, and in the fields that the vendors and gateways which copy them have added."""

from __future__ import annotations

import math
from typing import Any

from blackbox.trace.providers.neutral import Json, Usage, count_at, objects, texts_at

_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details")
# DeepSeek, Moonshot and LiteLLM count the cache outside the details.
_CACHED = ("prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens")
# All that is read beside OpenAI's own fields.
_VENDORS_FIELDS = frozenset({*_CACHED, "cache_creation_input_tokens", "cost", "estimated_cost", "cost_in_usd_ticks"})
_MEDIA = {"audio_tokens": "audio", "image_tokens": "image"}
_TICKS_PER_DOLLAR = 1e10


def usage_in(body: Json) -> Usage | None:
    counts = _counts_in(body)
    if not counts:
        return None
    read, written = _first(counts, _INPUT_DETAILS), _first(counts, _OUTPUT_DETAILS)
    usage = Usage(
        input=count_at(counts, "prompt_tokens") or count_at(counts, "input_tokens"),
        output=count_at(counts, "completion_tokens") or count_at(counts, "output_tokens"),
        model=str(body.get("model") or ""),
        service=texts_at(body, "service_tier"),
    )
    if read:
        usage.cached = count_at(read, "cached_tokens")
        usage.cache_write = count_at(read, "cache_write_tokens")
        usage.cache_write_hour = count_at(read, "cache_creation_token_details", "ephemeral_1h_input_tokens")
    if not _VENDORS_FIELDS.isdisjoint(counts):
        usage.cached = usage.cached or max(count_at(counts, name) for name in _CACHED)
        usage.cache_write = usage.cache_write or count_at(counts, "cache_creation_input_tokens")
        usage.billed = billed_in(counts)
    total = count_at(counts, "total_tokens")
    if usage.input:  # xAI and Google leave the reasoning out of the output, and bill it all the same
        usage.output = max(usage.output, total - usage.input)
    elif not usage.output and "choices" not in body:  # a reranker or an embedding model may give only the total
        usage.input = total
    for way, details in (("input", read), ("output", written)):
        for name, kind in _MEDIA.items():
            if details.get(name) and (tokens := count_at(details, name)):
                usage.media[f"{way}_{kind}"] = tokens
    return usage


def _counts_in(body: Json) -> Json:
    """Return the object with the counts. Groq and Moonshot stream it elsewhere, and Cohere nests it."""
    holders = [body]
    if not _first(body, ("usage",)):
        holders = [_first(body, ("x_groq",)), *objects(body.get("choices"))]
    for holder in holders:
        if counts := _first(holder, ("usage",)):
            return _first(counts, ("billed_units", "tokens")) or counts
    if timings := _first(body, ("timings",)):  # llama.cpp
        cached = count_at(timings, "cache_n")
        read, written = count_at(timings, "prompt_n") + cached, count_at(timings, "predicted_n")
        return {"prompt_tokens": read, "completion_tokens": written, "cached_tokens": cached}
    return _first(_first(body, ("meta",)), ("billed_units",))


def _first(holder: Json, names: tuple[str, ...]) -> Json:
    for name in names:
        if isinstance(found := holder.get(name), dict):
            return found
    return {}


def billed_in(counts: Json) -> float | None:
    """Return the cost as OpenRouter, Vercel, Perplexity, DeepInfra or xAI gives it."""
    cost: Any = counts.get("cost", counts.get("estimated_cost"))
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    if ticks := count_at(counts, "cost_in_usd_ticks"):
        cost = ticks / _TICKS_PER_DOLLAR
    if not _is_amount(cost):
        return None
    if not counts.get("is_byok"):
        return float(cost)
    # With the user's own key, the gateway's cost is only its fee.
    upstream: Any = _first(counts, ("cost_details",)).get("upstream_inference_cost")
    return float(cost + upstream) if _is_amount(upstream) else None


def billed_in_headers(headers: dict[str, str]) -> float | None:
    """Return the cost as LiteLLM's gateway gives it. That says 0 for a model whose price it does not know."""
    try:
        cost = float(headers.get("x-litellm-response-cost", ""))
    except ValueError:
        return None
    return cost if cost and _is_amount(cost) else None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf
