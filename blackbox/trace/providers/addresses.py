"""What the path of a request says: which API of a model it is for, and on some clouds which model."""

from __future__ import annotations

import re
from collections.abc import Collection
from urllib.parse import quote

from blackbox.trace.providers import WRITABLE

BEDROCK = re.compile(r"/model/(?P<model>.+)/(?P<action>converse(?:-stream)?|invoke(?:-with-response-stream)?)$")
MEDIA = re.compile(r"/((?:audio|images)/\w+)$")
GEMINI = re.compile(r":(generateContent|streamGenerateContent)$")
# Gemini, Vertex and Azure name the model so.
MODEL = re.compile(r"/(?:models?|deployments)/(?P<model>[^/:]+)")
_TUNED = re.compile(r"/(?P<model>(?:endpoints|tunedModels)/[^/:]+):")
# These take a model's request and only measure it, which is free.
COUNTING = re.compile(r"(?:/count[-_]tokens(?::rawPredict)?|/input_tokens|:(?:count|compute)Tokens|/tokenize)$")
# These name a model, but leave something behind at the provider.
LASTING = re.compile(r"/(?:fine_tuning|batches|assistants|threads|evals|videos|agents|sessions)\b")
_APIS = {
    "chat/completions": "chat",
    "responses": "responses",
    "messages": "messages",
    "embeddings": "embeddings",
    "embed": "embeddings",
    "moderations": "moderations",
    "completions": "completions",
}
_PROMPTS = {"messages", "input", "prompt", "contents", "documents", "previous_response_id"}


def api_of(path: str, fields: Collection[str]) -> str | None:
    """Return which API of a model a request with these fields is for, or None if it is for none."""
    if "anthropic_version" in fields:  # Claude on Bedrock or Vertex
        return "messages"
    if on_bedrock := BEDROCK.search(path):
        return "embeddings" if "embed" in on_bedrock["model"] else on_bedrock["action"]
    if of_gemini := GEMINI.search(path):
        return of_gemini[1]
    names_model = "model" in fields or MODEL.search(path)
    has_prompt = not _PROMPTS.isdisjoint(fields)
    api = next((api for ending, api in _APIS.items() if path.endswith(f"/{ending}")), None)
    # Many an API that has nothing to do with models has a path that ends in `/messages`.
    if api and (names_model or (has_prompt and api != "messages")):
        return api
    if has_prompt and (media := MEDIA.search(path)):
        return media[1]
    if has_prompt and names_model:
        return next((api for api in WRITABLE if "/" in api and path.endswith(f"/{api}")), re.split("[/:]", path)[-1])
    return None


def with_model(path: str, model: str) -> str:
    """Return an encoded path with this model in place of the one that it names, if it names one."""
    if named := BEDROCK.search(path):
        model = quote(model, safe="")
    elif named := MODEL.search(path):
        model = quote(model.removeprefix("models/"), safe="@")
    elif named := _TUNED.search(path):
        model = f"models/{quote(model.removeprefix('models/'), safe='@')}"
        if "/locations/" in path:
            model = f"publishers/google/{model}"
    else:
        return path
    return path[: named.start("model")] + model + path[named.end("model") :]
