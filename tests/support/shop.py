"""A refund agent whose tools and model can each be made to go wrong."""

import json

import blackbox
from support.provider import Say, tool_results

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("get_price", "get_rate", "issue_refund")]
QUESTION = "How much for A-17?"


def careful(body):
    """Steps: model, get_price, model, get_rate, model."""
    known = [json.loads(text) for text in tool_results(body)]
    if len(known) < 2:
        return Say(calls=[("get_rate", {"currency": "EUR"}) if known else ("get_price", {"order": "A-17"})])
    return Say(f"It is {known[0]['price'] * known[1]['rate']}.")


class Shop:
    def __init__(self, client, provider):
        self.client, self.provider = client, provider
        # Wrong results by tool: each is given once, or always.
        self.once, self.always = {}, {}
        # By the number of results so far: replies that are given instead of the careful one, in turn.
        self.slips = {}
        self.repairs = None
        provider.script = self.script

    def script(self, body):
        if "debugging" in str(body["messages"][0]["content"]):
            asked = json.loads(body["messages"][1]["content"])
            return Say(json.dumps(self.repairs(asked)) if self.repairs else "Pardon?")
        return next(self.slips.get(len(tool_results(body)), iter(())), None) or careful(body)

    def answer(self, name, true):
        return self.once.pop(name, None) or self.always.get(name, true)

    @blackbox.tool
    def get_price(self, order):
        return self.answer("get_price", {"price": 40 if order.upper() == "A-17" else 7})

    @blackbox.tool
    def get_rate(self, currency):
        return self.answer("get_rate", {"rate": 3})

    def agent(self, question):
        messages = [{"role": "user", "content": question}]
        while True:
            reply = self.client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
            reply = reply.choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = getattr(self, call.function.name)(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})

    def run(self, **options):
        return blackbox.run(self.agent, QUESTION, **options or {"expected": "It is 120."})
