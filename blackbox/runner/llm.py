"""Blackbox's own model calls, to a model that the user chose in models.yaml."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from blackbox.config.catalog import Catalog, Model
from blackbox.engine.budget import Meter
from blackbox.engine.scope import reaching_out
from blackbox.runner.criteria import NoVerdict
from blackbox.runner.own_request import OwnRequest
from blackbox.trace.providers import Reply, read_reply
from blackbox.trace.step import Step
from blackbox.trace.text import brief


class ModelError(NoVerdict):
    """The model could not be reached, or refused the request."""

    status: int | None = None


class OverBudget(NoVerdict):
    """The budget refused the call."""


def consult(
    catalog: Catalog,
    model: Model,
    messages: list[Any],
    meter: Meter | None,
    *,
    about: Iterable[Step] = (),
    timeout: float = 180,
    **params: Any,
) -> Reply:
    """Ask the model. `about` are the steps of the runs that the messages quote."""
    params |= privacy_params(about, model)
    if meter and not meter.admit(model.id):
        raise OverBudget("the budget for model calls ran out")
    reply = None
    try:
        with reaching_out():
            reply = read_reply(*send(model, params | {"messages": messages}, timeout))
        if reply.error:
            raise _failure(model, reply.error, None)
        return reply
    finally:
        if meter:
            meter.settle(cost_of(catalog, model, reply) if reply and (reply.usage or not reply.error) else 0.0)


def cost_of(catalog: Catalog, model: Model, reply: Reply) -> float | None:
    with reaching_out():
        return catalog.cost(model.id, reply.usage, model.url)


def _forbids_storing(step: Step) -> bool:
    """Say whether the step's request told its provider to keep no copy."""
    return step.kind == "model" and step.request.body.value["params"].get("store") is False


def privacy_params(steps: Iterable[Step], model: Model) -> dict[str, Any]:
    """Return `store=False` if the steps said so to this model's provider. Another may refuse the parameter."""
    provider = urlsplit(model.url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com").netloc
    for step in filter(_forbids_storing, steps):
        # An imported step has no address, so only the name of its model tells its provider.
        if urlsplit(step.outcome.get("url", "")).netloc == provider or step.name == model.id:
            return {"store": False}
    return {}


def send(model: Model, params: dict[str, Any], timeout: float = 600) -> tuple[str, dict[str, Any]]:
    """Ask for one reply, given the parameters of Chat Completions. Return the API that gave it, and its outcome."""
    import openai

    local = urlsplit(model.url or "").hostname in ("127.0.0.1", "localhost", "::1")
    http = openai.DefaultHttpxClient(trust_env=not local)  # a proxy in the environment must not get loopback calls
    try:
        with openai.OpenAI(
            base_url=model.url, api_key=model.secret() or "none", timeout=timeout, max_retries=1, http_client=http
        ) as client:
            request = OwnRequest.for_model(model.id, params)
            while True:
                try:
                    response = client.post(request.path, body=request.body(), cast_to=str)
                    return request.api, {"status": 200, "body": response}
                except openai.APIStatusError as refusal:
                    if not request.adapt(refusal.status_code, refusal.message):
                        raise
    except (openai.OpenAIError, ValueError) as error:
        raise _failure(model, str(error), getattr(error, "status_code", None)) from None


def _failure(model: Model, message: str, status: int | None) -> ModelError:
    message = message.replace(model.secret() or "\0", "<key>")
    failure = ModelError(f"`{model.id}` at {model.url} failed: {brief(message, 200)}")
    failure.status = status
    return failure


def json_in(text: str) -> dict[str, Any] | None:
    """Return the last JSON object in a reply, whatever prose, reasoning or fences stand around it."""
    decoder = json.JSONDecoder(parse_constant=str)
    found = None
    start = text.find("{")
    for _ in range(200):
        if start < 0:
            break
        try:
            found, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)
    return found
