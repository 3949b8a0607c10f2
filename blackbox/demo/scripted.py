"""The demo's stand-in for a model. It reasons correctly from whatever it is given, so a wrong fact misleads it."""

from __future__ import annotations

import json
import re
from typing import Any

from blackbox.trace.providers import Reply, ToolCall

MODEL = "scripted-demo"
_FIELD = re.compile(r'"(\w+)": ("[^"]*"|[\d.]+)[,}]')
# What it assumes if no policy says.
_USUAL_RETURN_DAYS = 14


def answer(request: dict[str, Any]) -> Reply:
    """Return the support agent's next move: a call of the next tool, or the answer once it has every result."""
    messages = request["messages"]
    tool_names = {}
    results = {}
    for message in messages:
        for call in message.get("tool_calls") or ():
            tool_names[call["id"]] = call["function"]["name"]
        if message["role"] == "tool":
            results[tool_names.get(message["tool_call_id"])] = _fields_in(message["content"])
    try:
        question = " ".join(str(message["content"]) for message in messages if message["role"] == "user")
        return _next_move(question, results)
    except (LookupError, TypeError):
        return Reply("I am sorry, I could not look that up. A colleague will get back to you.")


def _fields_in(text: str) -> dict[str, Any]:
    """Read the fields of a result, as far as its text goes."""
    return {name: json.loads(value) for name, value in _FIELD.findall(text)}


def _next_move(question: str, results: dict[str | None, Any]) -> Reply:
    def call(name: str, **arguments: Any) -> Reply:
        return Reply(tool_calls=[ToolCall(name, arguments)])

    if "find_order" not in results:
        return call("find_order", order_id=re.findall(r"[A-Z]-\d+", question)[0])
    order = results["find_order"]
    if "get_refund_policy" not in results:
        return call("get_refund_policy", category=order["category"])
    days = order["days_since_delivery"]
    window = results["get_refund_policy"].get("return_days", _USUAL_RETURN_DAYS)
    if "calculate_refund" not in results:
        return call("calculate_refund", price=order["price"], days_since_delivery=days, return_days=window)
    if amount := results["calculate_refund"]["amount"]:
        return Reply(f"Yes: order {order['id']} is within our {window}-day window, so you get ${amount:.2f} back.")
    return Reply(f"Sorry, order {order['id']} arrived {days} days ago, past our {window}-day window. No refund is due.")
