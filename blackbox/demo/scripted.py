"""The demo's stand-in for a model. It reasons correctly from whatever it is told, so a wrong fact misleads it."""

from __future__ import annotations

import json
import re
from typing import Any

from blackbox.trace.providers import Reply, ToolCall

MODEL = "scripted-demo"


def answer(request: dict[str, Any]) -> Reply:
    messages = request["messages"]
    asked = {call["id"]: call["function"]["name"] for m in messages for call in m.get("tool_calls") or ()}
    known = {asked.get(m["tool_call_id"]): json.loads(m["content"]) for m in messages if m["role"] == "tool"}
    try:
        return _next_move(" ".join(str(m["content"]) for m in messages if m["role"] == "user"), known)
    except (LookupError, TypeError):
        return Reply("I am sorry, I could not look that up. A colleague will get back to you.")


def _next_move(question: str, known: dict[str | None, Any]) -> Reply:
    def call(name: str, **arguments: Any) -> Reply:
        return Reply(tool_calls=[ToolCall(name, arguments)])

    if "find_order" not in known:
        return call("find_order", order_id=re.findall(r"[A-Z]-\d+", question)[0])
    order = known["find_order"]
    if "get_refund_policy" not in known:
        return call("get_refund_policy", category=order["category"])
    days, window = order["days_since_delivery"], known["get_refund_policy"]["return_days"]
    if "calculate_refund" not in known:
        return call("calculate_refund", price=order["price"], days_since_delivery=days, return_days=window)
    if amount := known["calculate_refund"]["amount"]:
        return Reply(f"Yes: order {order['id']} is within our {window}-day window, so you get ${amount:.2f} back.")
    return Reply(f"Sorry, order {order['id']} arrived {days} days ago, past our {window}-day window. No refund is due.")
