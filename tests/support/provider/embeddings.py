"""OpenAI's embeddings, which no script has a say in."""

from openai.types import EmbeddingCreateParams

from support.provider import openai_rules
from support.provider.sdk_types import check_typed_dict

STREAM_TYPE = None
error = openai_rules.error


def check(request):
    """Refuse a request that does not fit the SDK's type."""
    check_typed_dict(EmbeddingCreateParams, request.body, closed=True, adjust=openai_rules.null_is_absent)


def reply(say, request):
    """Return one vector, which differs from request to request."""
    data = [{"object": "embedding", "index": 0, "embedding": [0.25, -0.5, request.number / 8]}]
    return {"object": "list", "model": request.model, "data": data, "usage": {"prompt_tokens": 7, "total_tokens": 7}}
