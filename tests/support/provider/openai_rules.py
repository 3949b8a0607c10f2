"""What OpenAI's APIs have in common: their errors, the slack in their types, and what each model takes."""

import re

from support.provider.exchange import require

# The SDK requires these fields because replies always have them. The API takes a request without them.
_MAY_BE_ABSENT = {
    "ResponseOutputMessageParam": ("id", "status", "type"),
    "ResponseOutputTextParam": ("annotations", "logprobs"),
    "ResponseInputImageParam": ("detail",),
}
_ALWAYS_REASONING = ("gpt-6-astra", "gpt-6.1-sol", "gpt-6.2-sol", "gpt-6.2-astra", "gpt-6.3-astra")


def error(message, status):
    """Return the body of an error."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def null_is_absent(owner, name, field):
    """Let a field be either null or absent wherever it may be one of the two, as the API does."""
    if field["schema"]["type"] == "nullable" or name in _MAY_BE_ABSENT.get(owner, ()):
        field["required"] = False
    if not field["required"]:
        field["schema"] = {"type": "nullable", "schema": field["schema"]}


def generation(model):
    """Return (5, 4) for `gpt-5.4-mini`, (5, 0) for the o series, and (0, 0) for another maker's model."""
    if found := re.match(r"gpt-(\d)(?:\.(\d+))?(?:-(?!chat)|$)", model):
        return int(found[1]), int(found[2] or 0)
    if re.match(r"o\d", model):
        return 5, 0
    return 0, 0


def can_reason(model):
    """Tell whether this is one of OpenAI's reasoning models."""
    return generation(model) >= (5, 0)


def is_pro(model):
    """Tell whether this is one of the models that only Responses serves."""
    return can_reason(model) and "-pro" in model


def reasons(model, effort):
    """Tell whether the model reasons at this effort. From 5.1 to 5.4 it does so only when asked."""
    if not can_reason(model) or effort == "none":
        return False
    return effort is not None or is_pro(model) or not (5, 1) <= generation(model) <= (5, 4)


def check_settings(request, effort):
    """Refuse the settings that a reasoning model does not take."""
    model = request.model
    if effort == "none" and can_reason(model):
        always = model.startswith(_ALWAYS_REASONING) or is_pro(model) or generation(model) == (5, 0)
        require(not always, f"{model} does not support the reasoning effort 'none'.")
    if reasons(model, effort):
        require(request.body.get("temperature") in (None, 1), f"{model} does not support 'temperature'.")
