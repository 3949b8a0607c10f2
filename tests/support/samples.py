"""Exports for the tests. Those in exports/ were written by real instrumentation libraries around one scripted run."""

import gzip
import json
from pathlib import Path

import pytest

EXPORTS = Path(__file__).parents[1] / "exports"
SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="other people's files are read from ../shared")
QUESTION = "Where is my order A-1042? My name is Zoë Müller (山田)."
ANSWER = "Hi Zoë, order A-1042 is out for delivery in Zürich and should arrive today by 11:30. 📦"
TOOLS = ["lookup_order", "lookup_customer", "track_shipment", "track_shipment"]
NAMES = sorted(path.name.removesuffix(".gz") for path in EXPORTS.glob("*.gz") if ".logs." not in path.name)


def sample(name):
    return gzip.decompress((EXPORTS / f"{name}.gz").read_bytes())


def with_logs(name):
    stem, _, ending = name.partition(".")
    return [path for path in (EXPORTS / f"{name}.gz", EXPORTS / f"{stem}.logs.{ending}.gz") if path.exists()]


def saved(data, name="export"):
    Path(name).write_bytes(
        data if isinstance(data, bytes) else (data if isinstance(data, str) else json.dumps(data)).encode()
    )
    return name


def user(text):
    return {"role": "user", "content": text}


def says(text=None, *calls):
    listed = [
        {"id": f"call_{name}_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": text} | ({"tool_calls": listed} if listed else {})


def result(name, value, n=0):
    return {"role": "tool", "tool_call_id": f"call_{name}_{n}", "content": json.dumps(value)}


def span(number, attributes, parent=None, trace=1, start=None, name="span", **rest):
    """A home-made span, which starts `number` seconds in unless told otherwise."""
    start = 1_700_000_000 + (number if start is None else start)
    attributes = {
        key: value if isinstance(value, str | int) else json.dumps(value) for key, value in attributes.items()
    }
    times = {"start_time": start * 10**9, "end_time": start * 10**9 + 10**8}
    return (
        {"trace_id": trace, "span_id": number, "parent_id": parent, "name": name, "attributes": attributes}
        | times
        | rest
    )


def model(messages, reply, **more):
    usage = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2, "gen_ai.request.model": "gpt-4o-mini"}
    said = {"gen_ai.input.messages": messages, "gen_ai.output.messages": [reply]}
    return {"gen_ai.operation.name": "chat"} | usage | said | more


def tool(name, arguments, value):
    called = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": json.dumps(value)}
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name} | called


WEATHER = [
    user("Will it rain in Pune?"),
    says(None, ("get_weather", {"city": "Pune"})),
    result("get_weather", {"rain": False}),
    says('No: {"rain": false}'),
]


def weather_spans(trace=1):
    """In the order that they would be written: the outermost last."""
    return [
        span(2, model(WEATHER[:1], WEATHER[1]), 1, trace),
        span(3, tool("get_weather", {"city": "Pune"}, {"rain": False}), 1, trace),
        span(4, model(WEATHER[:3], WEATHER[3]), 1, trace),
        span(1, {}, None, trace, name="forecaster"),
    ]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
