from typing import Any

import blackbox

ORDERS = {"A-17": {"item": "headphones", "category": "electronics", "price": 129.0, "days_since_delivery": 21}}
TERMS = "Items must come back complete and in their box. We refund to the card that was used, within five working days."


@blackbox.tool(effect="read")
def find_order(order_id: str) -> dict[str, Any]:
    """Look up an order by its id."""
    return {"id": order_id} | ORDERS[order_id]


@blackbox.tool(effect="read")
def get_refund_policy(category: str) -> dict[str, Any]:
    """The terms on which items of a category can be returned."""
    return {"category": category, "terms": TERMS, "return_days": 30}


@blackbox.tool(effect="read")
def calculate_refund(price: float, days_since_delivery: int, return_days: int) -> dict[str, Any]:
    """The amount that is due back."""
    return {"amount": float(price) if int(days_since_delivery) <= int(return_days) else 0.0}
