"""Agents whose recordings hold what `shop.py` does not: lanes, nested tools, writes, files and another provider."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import anthropic

import blackbox


@dataclass
class Order:
    id: str
    total: float


@blackbox.tool(effect="read")
def get_rate(currency):
    return {"EUR": 2, "GBP": 3}[currency]


@blackbox.tool(effect="read")
def get_order(order):
    return Order(order, 10.0 * get_rate("EUR"))


@blackbox.tool(effect="money")
def issue_refund(order, amount):
    return {"refunded": amount}


@blackbox.tool(effect="write")
def write_file(path, text):
    Path(path).write_text(text)


def refunds(order):
    with ThreadPoolExecutor(2) as pool:
        rates = list(pool.map(get_rate, ["EUR", "GBP"]))
    refund = issue_refund(order, get_order(order).total)
    return {"rates": rates, "refund": refund, "ticket": random.randrange(10**6), "at": time.time()}


async def greets(names):
    client = blackbox.wrap(anthropic.AsyncAnthropic())

    async def greet(name):
        reply = await client.messages.create(
            model="claude-haiku-4-5", max_tokens=50, messages=[{"role": "user", "content": name}]
        )
        return reply.content[0].text

    return await asyncio.gather(*map(greet, names))


def takes_notes():
    write_file("notes/rate.txt", f"rate: {get_rate('EUR')}\n")
    return Path("notes/rate.txt").read_text()


def raises():
    return get_rate("XXX")


def loops():
    while True:
        get_rate("EUR")
