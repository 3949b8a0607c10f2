"""Four kinds of agent. Each function makes a task; `size` from 0 to 1 takes it from about 6 steps to about 40."""

from __future__ import annotations

import json
import random
import re

from .stage import Task, call, pick


def support(rng: random.Random, size: float) -> Task:
    """Refunds what is still returnable. The outcome is a payment, so its trials are judged on intent."""
    orders = [f"A-{number}" for number in rng.sample(range(100, 140), 1 + round(size * 8))]

    def get_order(world, order_id, currency="GBP"):
        fact = pick(world, order_id)
        price = fact.randint(20, 90) + (0 if currency == "EUR" else 11)
        return {"id": order_id, "category": f"C-{fact.randint(1, 5)}", "price": price, "age_days": fact.randint(12, 25)}

    def get_policy(world, category):
        return {"category": category, "refund_percent": pick(world, category).choice([60, 70, 80, 90, 95])}

    def program(question):
        due = 0.0
        for order_id in re.findall(r"A-\d+", question):
            order = yield call("get_order", order_id=order_id, currency="EUR")
            policy = yield call("get_policy", category=order["category"])
            due += order["price"] * policy["refund_percent"] / 100
        yield call("issue_refund", amount=round(due, 2))
        return "Done."

    tools = {"get_order": get_order, "get_policy": get_policy, "issue_refund": lambda world, amount: {"paid": True}}
    question = f"Refund my orders {', '.join(orders)}, in euros."
    return Task(
        question,
        {"You handle refunds.": program},
        tools,
        {},
        ("currency",),
        ("price", "refund_percent"),
        "issue_refund",
    )


def analysis(rng: random.Random, size: float) -> Task:
    """Adds up a region's sales over some weeks."""
    weeks = [f"W-{number}" for number in sorted(rng.sample(range(10, 45), 1 + round(size * 16)))]

    def query_sales(world, week, region="all"):
        fact = pick(world, week, region)
        units, price = fact.randint(11, 60), fact.randint(3, 19)
        return {"week": week, "region": region, "units": units, "unit_price": price, "total": units * price}

    def calculate(world, expression):
        return {"value": sum(map(float, expression.split("+"))) + (world == "archive")}

    def program(question):
        totals = []
        for week in re.findall(r"W-\d+", question):
            totals.append((yield call("query_sales", week=week, region="north"))["total"])
        value = (yield call("calculate", expression=" + ".join(map(str, totals))))["value"]
        return f"Sales came to {value:g}."

    question = f"What were the sales of {', '.join(weeks)} together? Count only the north."
    tools = {"query_sales": query_sales, "calculate": calculate}
    return Task(question, {"You analyse sales.": program}, tools, {}, ("region",), ("total",))


def retrieval(rng: random.Random, size: float) -> Task:
    """Follows a river through documents of plain text, and adds up its stretches."""
    hops = 2 + round(size * 7)

    def search(world, topic, edition="first"):
        return {"hits": [f"doc-{pick(world, topic, edition, rank).randint(1000, 9000)}" for rank in range(2)]}

    def read_document(world, document):
        fact = pick(world, document)
        return f"This stretch runs for {fact.randint(12, 95)} km and flows into river-{fact.randint(10, 60)}."

    def program(question):
        river, length = re.search(r"river-\d+", question).group(), 0
        for _ in range(int(re.search(r"next (\d+)", question)[1])):
            hits = (yield call("search", topic=river, edition="latest"))["hits"]
            text = yield call("read_document", document=hits[0])
            length, river = length + int(re.search(r"(\d+) km", text)[1]), re.search(r"river-\d+", text).group()
        return f"They run for {length} km."

    question = f"How long are the next {hops} stretches from river-{rng.randint(10, 60)}? Use the latest edition."
    tools = {"search": search, "read_document": read_document}
    return Task(question, {"You answer from documents.": program}, tools, {}, ("edition",))


def team(rng: random.Random, size: float) -> Task:
    """A coordinator has a sub-agent price each leg of a trip."""
    cities = [f"city-{number}" for number in rng.sample(range(10, 25), 1 + round(size * 4))]

    def get_fare(world, city, cabin="business"):
        return {"city": city, "cabin": cabin, "fare": pick(world, city, cabin).randint(120, 480)}

    def get_hotel(world, city):
        fact = pick(world, city, "hotel")
        units, price = fact.randint(2, 5), fact.randint(60, 140)
        return {"city": city, "units": units, "unit_price": price, "total": units * price}

    def coordinator(question):
        total = 0
        for city in re.findall(r"city-\d+", question):
            total += int(re.search(r"costs (\d+)", (yield call("price_leg", city=city, cabin="economy")))[1])
        return f"The trip costs {total}."

    def pricer(brief):
        asked = json.loads(brief)
        fare = (yield call("get_fare", **asked))["fare"]
        hotel = (yield call("get_hotel", city=asked["city"]))["total"]
        return f"That leg costs {fare + hotel}."

    return Task(
        f"Price a trip to {', '.join(cities)}. Fly economy.",
        {"You coordinate.": coordinator, "You price one leg.": pricer},
        {"get_fare": get_fare, "get_hotel": get_hotel},
        {"price_leg": "You price one leg."},
        ("cabin",),
        ("fare", "total"),
    )
