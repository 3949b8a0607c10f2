"""A support agent with a planted fault: one tool sometimes answers from a stale cache."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from blackbox.capture.tools import tool
from blackbox.demo import scripted
from blackbox.demo.clients import client_for, tool_schema
from blackbox.trace.run import Trace

QUESTION = "My headphones from order A-17 stopped working. Can I get my money back?"
POLICY = {"category": "electronics", "return_days": 30, "revised": "2026-09-01"}
_MAX_TURNS = 8
# While this holds an entry, the policy tool answers from it, once.
stale_cache: list[dict[str, Any]] = []


def plant_fault() -> None:
    stale_cache[:] = [{"category": "electronics", "return_days": 14, "revised": "2023-02-01"}]


# The docstrings of these three tools are sent to the model, so a stored run of the demo diverges if one changes.
@tool(effect="read")
def find_order(order_id: str) -> dict[str, Any]:
    """Look up an order by its id."""
    if order_id != "A-17":
        raise LookupError(f"there is no order {order_id}")
    return {"id": order_id, "item": "headphones", "category": "electronics", "price": 129.0, "days_since_delivery": 21}


@tool(effect="read")
def get_refund_policy(category: str) -> dict[str, Any]:
    """The number of days within which items of a category can be returned."""
    return stale_cache.pop() if stale_cache else POLICY | {"category": category}


@tool(effect="read")
def calculate_refund(price: float, days_since_delivery: int, return_days: int) -> dict[str, Any]:
    """The amount that is due back."""
    return {"amount": float(price) if int(days_since_delivery) <= int(return_days) else 0.0}


_TOOLS: dict[str, Callable[..., Any]] = {
    "find_order": find_order,
    "get_refund_policy": get_refund_policy,
    "calculate_refund": calculate_refund,
}


def support_agent(question: str, model: str = scripted.MODEL) -> str:
    client, model = client_for(model)
    tools: Any = [tool_schema(name, function) for name, function in _TOOLS.items()]
    messages: list[Any] = [
        {"role": "system", "content": "You handle refunds. Look up the order, then the policy, then calculate."},
        {"role": "user", "content": question},
    ]
    for _ in range(_MAX_TURNS):
        reply: Any = client.chat.completions.create(model=model, messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return str(reply.content)
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            try:
                result = _TOOLS[call.function.name](**json.loads(call.function.arguments))
            except (LookupError, TypeError, ValueError) as error:
                result = {"error": str(error)}
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    return "I could not finish that."


def refunds_in_full(trace: Trace) -> bool:
    """Say whether the customer got all their money back, as they should: the order is inside the real window."""
    return "129" in trace.output and "no refund" not in trace.output.lower()
