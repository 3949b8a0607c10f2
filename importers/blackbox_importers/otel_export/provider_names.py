"""The conventions' name for the provider of a model call."""

from __future__ import annotations

import re
from urllib.parse import SplitResult

_OLLAMA_PORT = 11434
# Each pattern is for the end of a host's name. The last four have no name in the conventions.
_BY_HOST = {
    r"openai\.com": "openai",
    r"(openai|cognitiveservices)\.azure\.(com|us|cn)": "azure.ai.openai",
    r"(services|models|inference)\.ai\.azure\.com": "azure.ai.inference",
    r"anthropic\.com": "anthropic",
    r"bedrock[\w.-]*\.(amazonaws\.com(\.cn)?|api\.aws)": "aws.bedrock",
    r"generativelanguage\.googleapis\.com": "gcp.gemini",
    r"([\w-]+-)?aiplatform\.([\w.]+\.)?googleapis\.com": "gcp.vertex_ai",
    r"cohere\.(com|ai)": "cohere",
    r"deepseek\.com": "deepseek",
    r"groq\.com": "groq",
    r"mistral\.ai": "mistral_ai",
    r"ml\.cloud\.ibm\.com": "ibm.watsonx.ai",
    r"perplexity\.ai": "perplexity",
    r"x\.ai": "x_ai",
    r"fireworks\.ai": "fireworks",
    r"ollama\.com": "ollama",
    r"openrouter\.ai": "openrouter",
    r"together\.(ai|xyz)": "together",
}
# OpenAI's APIs are not here, since nearly everyone speaks them, and every import is stored in one.
_BY_API = {
    "messages": "anthropic",
    **dict.fromkeys(("generateContent", "streamGenerateContent"), "gcp.gen_ai"),
    **dict.fromkeys(("converse", "converse-stream", "invoke", "invoke-with-response-stream"), "aws.bedrock"),
    **dict.fromkeys(("api/chat", "api/generate"), "ollama"),
}
# Each pattern is for the start of a model's name.
_BY_MODEL = {
    r"(\w+\.)?(amazon|anthropic|cohere|meta|mistral)\.": "aws.bedrock",
    r"claude": "anthropic",
    r"gemini": "gcp.gen_ai",
    r"command|embed-(english|multilingual|v\d)": "cohere",
    r"deepseek": "deepseek",
    r"grok": "x_ai",
    r"(open-)?(mistral|mixtral|ministral|magistral|codestral|devstral|pixtral)": "mistral_ai",
    r"sonar": "perplexity",
}


def provider_name(address: SplitResult | None, api: str, model: str) -> str:
    """Return who served a call, going by its address, or else by its API, or else by its model."""
    if address:
        for pattern, name in _BY_HOST.items():
            if re.search(rf"(^|\.){pattern}$", address.hostname or ""):
                return name
        if address.port == _OLLAMA_PORT:
            return "ollama"
    if api in _BY_API:
        return _BY_API[api]
    for pattern, name in _BY_MODEL.items():
        if re.match(pattern, model.rpartition("/")[2], re.IGNORECASE):
            return name
    return "openai"
