"""What a script needs to read a request in any format, and the script that a provider starts with."""

import json

from support.provider.exchange import Say


def history(body):
    """Return the request's messages, in the form of its own format."""
    given = body.get("messages", body.get("input", body.get("contents")))
    if isinstance(given, list):
        return given
    return [{"role": "user", "content": given}]


def tool_results(body):
    """Return what each tool has answered so far."""
    found = []
    for message in history(body):
        if message.get("role") == "tool":
            found.append(message["content"])
        elif message.get("type") == "function_call_output":
            found.append(message["output"])
        elif isinstance(blocks := message.get("content", message.get("parts")), list):
            found += _results_among(blocks)
    return found


def _results_among(blocks):
    for block in blocks:
        if block.get("type") == "tool_result":
            yield block["content"]
        elif "functionResponse" in block:
            yield json.dumps(block["functionResponse"]["response"])
        elif "toolResult" in block:
            yield "".join(part.get("text") or json.dumps(part.get("json")) for part in block["toolResult"]["content"])


def weather_script(body):
    """Ask for the weather if there are tools, report what they told, and otherwise echo."""
    if results := tool_results(body):
        return Say("Yes, take an umbrella." if "true" in results[-1].lower() else f"No: {results[-1]}")
    if body.get("tools") or body.get("toolConfig"):
        return Say(calls=[("get_weather", {"city": "Pune"})])
    last = history(body)[-1]
    return Say(f"echo: {last.get('content', last.get('parts'))}")


def manual_script(body):
    """Answer as `weather_script` does, but in the words that the manual shows, and obey its guides' prompt."""
    results = tool_results(body)
    if not results:
        return weather_script(body)
    rains = "true" in results[-1].lower()
    if "only yes or no" in json.dumps(history(body)):
        return Say("Yes." if rains else "No.")
    return Say("Yes, take an umbrella." if rains else "No rain is forecast.")
