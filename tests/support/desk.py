"""A small agent in a script of its own, whose model answers only while a gate is open, so that a job can be watched."""

import threading

import blackbox
from support.provider import Say

_AGENT = """
    import blackbox, openai

    client = blackbox.wrap(openai.OpenAI())

    @blackbox.tool
    def get_policy(topic):
        return "14 days"

    def agent():
        messages = [{"role": "user", "content": get_policy("returns")}]
        return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content

    blackbox.run(agent, CRITERIA)
"""


class Desk:
    """Records the agent. It answers "You have 14 days", and its check, if it has one, wants 30."""

    def __init__(self, shell, provider, *, checked=True):
        self.gate = threading.Event()
        self.gate.set()
        provider.script = self._answer
        self.source = _AGENT.replace("CRITERIA", 'expected="You have 30 days"' if checked else "")
        shell.write("desk.py", self.source)
        shell.record("desk.py")
        self.run = blackbox.load("last").id

    def _answer(self, body):
        self.gate.wait(60)
        return Say(f"You have {body['messages'][-1]['content']}")
