"""What a call costs, from the usage as each provider and gateway reports it."""

import json
import typing

import anthropic
import httpx
import pytest
from openai.types import ChatModel

import blackbox
from blackbox.config import load_catalog
from blackbox.trace.providers import Usage
from support.site import Page, Site

# Dollars per million tokens, so that a token costs its rate in millionths.
PRICES = """
models:
  mine: {price: {input: 3, cached: 0.3, cache_write: 3.75, output: 15}}
  big: {price: {input: 5, output: 25}}
"""
CHAT, CLAUDE = "/v1/chat/completions", "/v1/messages"
TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}
NO_CACHE = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}


@pytest.fixture
def call(project):
    """Record one request that gets this answer, and return its run."""
    (project / "models.yaml").write_text(PRICES)
    with Site() as site, httpx.Client(base_url=site.url) as http:

        def call(path, answer, model="mine"):
            site.answer = lambda heard: answer
            blackbox.instrument()
            return blackbox.run(lambda: http.post(path, json={"model": model, "messages": [], "input": ""}).status_code)

        yield call


def sampling(kind, read, written, **more):
    return {"type": kind, "input_tokens": read, "output_tokens": written} | NO_CACHE | more


ITERATIONS = [
    sampling("compaction", 9000, 300),
    sampling("advisor_message", 500, 20, model="big"),
    sampling("message", 1000, 100),
]
HOUR = {"cache_creation_input_tokens": 300, "cache_creation": {"ephemeral_1h_input_tokens": 100}}
USAGES = {
    "cache for an hour": (CLAUDE, {"usage": {"input_tokens": 10} | HOUR}, (310, 0), 30 + 200 * 3.75 + 100 * 6),
    "compaction and advisor": (
        CLAUDE,
        {"usage": {"input_tokens": 1000, "output_tokens": 100, "iterations": ITERATIONS}},
        (10_500, 420),
        10_000 * 3 + 400 * 15 + 500 * 5 + 20 * 25,
    ),
    "OpenAI's cache writes": (
        CHAT,
        {"usage": TOKENS | {"prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 400}}},
        (1000, 100),
        500 * 3 + 100 * 0.3 + 400 * 3.75 + 1500,
    ),
    "DeepSeek's cache": (CHAT, {"usage": TOKENS | {"prompt_cache_hit_tokens": 1000}}, (1000, 100), 300 + 1500),
    "reasoning beside the output": (CHAT, {"usage": TOKENS | {"total_tokens": 1300}}, (1000, 300), 3000 + 4500),
    "Groq": (CHAT, {"x_groq": {"usage": TOKENS}}, (1000, 100), 4500),
    "Moonshot": (CHAT, {"choices": [{"usage": TOKENS}]}, (1000, 100), 4500),
    "llama.cpp": (CHAT, {"timings": {"prompt_n": 900, "cache_n": 100, "predicted_n": 100}}, (1000, 100), 4230),
    "OpenRouter": (CHAT, {"usage": TOKENS | {"cost": 0.002}}, (1000, 100), 2000),
    "OpenRouter for nothing": (CHAT, {"usage": TOKENS | {"cost": 0}}, (1000, 100), 0),
    "OpenRouter with one's own key": (
        CHAT,
        {"usage": TOKENS | {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}},
        (1000, 100),
        21_000,
    ),
    "Perplexity": (CHAT, {"usage": TOKENS | {"cost": {"total_cost": 0.007}}}, (1000, 100), 7000),
    "xAI": (CHAT, {"usage": TOKENS | {"cost_in_usd_ticks": 30_000_000}}, (1000, 100), 3000),
    "LiteLLM": (CHAT, Page({"usage": TOKENS}, headers=[("x-litellm-response-cost", "8e-3")]), (1000, 100), 8000),
    "counts that are no integers": (
        CHAT,
        {"usage": {"prompt_tokens": 1e3, "completion_tokens": "100"}},
        (1000, 100),
        4500,
    ),
    "a gateway at Ollama's path": (
        "/api/chat",
        {"choices": [{"finish_reason": "stop"}], "usage": TOKENS},
        (1000, 100),
        4500,
    ),
    "a cost that is none": (CHAT, {"usage": TOKENS | {"cost": "free"}}, (1000, 100), 4500),
    "Gemini's thoughts and tools": (
        "/v1/models/mine:generateContent",
        {"usageMetadata": {"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "thoughtsTokenCount": 100}},
        (1000, 100),
        4500,
    ),
    "Bedrock's cache for an hour": (
        "/model/mine/converse",
        {
            "output": {"message": {"content": []}},
            "usage": {"cacheWriteInputTokens": 100, "cacheDetails": [{"ttl": "1h", "inputTokens": 100}]},
        },
        (100, 0),
        600,
    ),
}


@pytest.mark.parametrize(("path", "answer", "tokens", "millionths"), USAGES.values(), ids=USAGES)
def test_usage_counts_wherever_it_is_reported(call, path, answer, tokens, millionths):
    run = call(path, answer)
    assert (run.input_tokens, run.output_tokens) == tokens
    assert run.cost == pytest.approx(millionths / 1e6)


def test_what_is_free_costs_nothing_and_what_is_unknown_has_no_cost(call):
    ollamas = {"done": True, "prompt_eval_count": 90, "eval_count": 4}
    assert call("/api/chat", ollamas, model="deepseek-r1:8b").cost == 0
    embedded = call("/api/embed", ollamas, model="nomic-embed-text")
    assert (embedded.input_tokens, embedded.cost) == (90, 0)
    assert call("/v1/moderations", {"results": []}, model="omni-moderation-latest").cost == 0
    assert call("/api/chat", ollamas, model="gpt-oss:120b-cloud").cost is None
    assert call(CHAT, {"usage": TOKENS}, model="deepseek-r1:8b").cost is None
    assert call(CHAT, {"usage": TOKENS}, model="unheard-of").cost is None
    assert call(CHAT, {"choices": []}, model="gpt-5.5").cost is None
    assert call(CHAT, {"usage": dict.fromkeys(TOKENS, 0)}).cost is None
    assert call("/api/chat", {"choices": [{"finish_reason": "stop"}], "usage": TOKENS}, model="unheard-of").cost is None
    assert call(CLAUDE, {"stop_reason": None, "usage": {"input_tokens": 10, "output_tokens": 1}}).cost is None
    assert call(CHAT, {"choices": [{"message": {"content": "It is"}}], "error": "It broke."}).cost is None
    assert call("/v1/audio/speech", {"usage": TOKENS}, model="tts-1").cost is None


@pytest.mark.parametrize("path", ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/models/m:countTokens"])
def test_counting_tokens_is_a_free_read_and_no_model_call(call, path):
    run = call(path, {"input_tokens": 10})
    assert (run.model_calls, run.cost, run.steps[0].effect) == (0, 0, "read")


def test_a_deployment_is_priced_as_the_model_that_answered_and_by_its_tier(call):
    answer = {"model": "gpt-5.5-2026-04-23", "usage": TOKENS}
    assert call(CHAT, answer, model="production").cost == pytest.approx(0.008)
    assert call(CHAT, answer | {"service_tier": "flex"}, model="production").cost == pytest.approx(0.004)


def test_current_models_have_list_prices():
    catalog = load_catalog()
    claudes = typing.get_args(typing.get_args(anthropic.types.Model)[0])
    names = [*typing.get_args(ChatModel)[:20], *(name for name in claudes if "mythos" not in name), *catalog.models]
    assert [name for name in names if catalog.price(name) is None] == []
    for name in ("us.anthropic.claude-sonnet-4-6", "anthropic/claude-sonnet-4-6", "gemini-2.5-pro"):
        assert catalog.cost(name, Usage(1000, 100)) > 0
    assert catalog.cost("claude-sonnet-4-6", Usage(1000, 0, 0, 1000, 1000, web_searches=2)) == pytest.approx(0.026)


def test_a_provider_has_its_own_prices_and_no_others():
    cost = load_catalog().cost
    assert cost("openai/gpt-oss-120b", Usage(1000, 100), "https://api.groq.com/openai/v1/chat/completions") > 0
    assert cost("gpt-5.5", Usage(1000, 100), "https://api.groq.com/openai/v1/chat/completions") is None
    assert cost("gpt-5.5", Usage(1000, 100), "http://localhost:11434/v1/chat/completions") == 0


def test_a_budget_is_kept_by_a_gateways_own_cost_where_the_model_has_no_price(project):
    answer = {"choices": [{"message": {"content": "no"}}], "usage": TOKENS | {"cost": 0.01}}
    with Site(lambda heard: answer) as site:
        blackbox.instrument()

        def agent():
            return httpx.post(site.url + CHAT, json={"model": "unheard-of", "messages": []}).json()["choices"]

        proof = blackbox.prove(blackbox.run(agent, expected="yes"), 1, blackbox.Change("rerun"), max_cost=0.05, jobs=1)
    assert 0 < proof.cost <= 0.05 and "--max-cost" in proof.reason


def test_the_guardians_budget_knows_the_price_at_a_providers_address(project, provider, ask):
    (project / "models.yaml").write_text(
        f"providers: {{own: {{url: '{provider.url}', price: {{input: 1, output: 1}}}}}}"
    )
    run = blackbox.run(lambda: ask("Hi", model="unheard-of"), guardian=blackbox.Guardian(max_cost=1, model=False))
    assert (run.status, run.cost) == ("done", pytest.approx(0.00102))


def test_an_import_is_priced_by_the_model_that_answered_and_its_cache_writes(project, cli):
    (project / "models.yaml").write_text(PRICES)
    texts = {"operation.name": "chat", "request.model": "production", "response.model": "mine"}
    counts = {"usage.input_tokens": 1000, "usage.output_tokens": 100, "usage.cache_creation.input_tokens": 1000}
    attributes = [{"key": f"gen_ai.{key}", "value": {"stringValue": text}} for key, text in texts.items()]
    attributes += [{"key": f"gen_ai.{key}", "value": {"intValue": count}} for key, count in counts.items()]
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "chat", "attributes": attributes}
    (project / "spans.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    cli("import", "spans.json")
    assert blackbox.load("last").cost == pytest.approx((3750 + 1500) / 1e6)
