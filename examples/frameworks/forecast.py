"""The weather service that these examples share. None of them knows about Blackbox: run one with `blackbox record`."""

import os

MODEL = os.environ.get("MODEL", "gpt-5.4-mini")
QUESTION = "Do I need an umbrella in Pune or in Goa?"


def lookup(city: str) -> dict:
    return {"city": city, "rain": False}
