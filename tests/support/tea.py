"""A small project of several files whose agent fails, and a model that reacts to its prompt."""

import importlib
import sys
from pathlib import Path

from support.provider import Say, history

BAD_RULE = "Always add one for luck."
FILES = {
    "prompt.md": f"You sell tea.\n{BAD_RULE}\n",
    "prices.json": '{"green": 4, "black": 3}\n',
    "tea_tools.py": """\
import json

import blackbox

CUPS = 2


def scaled(price):
    return price * CUPS


@blackbox.tool(effect="read")
def get_price(kind):
    with open("prices.json") as file:
        return scaled(json.load(file)[kind])


@blackbox.tool(effect="write")
def write_order(kind):
    with open("orders.txt", "a") as file:
        file.write(kind + "\\n")
    return "ordered"
""",
    "tea_agent.py": """\
import json
from pathlib import Path

from openai import OpenAI

import blackbox
from tea_tools import get_price, write_order

PROMPT = Path("prompt.md").read_text()
ANSWERS = {"green": "8", "black": "6"}


def ask(messages):
    client = blackbox.wrap(OpenAI())
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message


def sell(kind):
    messages = [{"role": "user", "content": kind}]
    call = ask(messages).tool_calls[0]
    price = get_price(**json.loads(call.function.arguments))
    write_order(kind)
    answer = ask([{"role": "system", "content": PROMPT}, {"role": "user", "content": f"{kind} {price}"}]).content
    return answer.strip()


def is_right(trace):
    return trace.output == ANSWERS[trace.steps[1].input["kind"]]


if __name__ == "__main__":
    import sys

    if sys.argv[1] == "print":
        print(sell("green"))
    else:
        blackbox.run(sell, sys.argv[1], check=is_right)
""",
}


def seller(body):
    messages = history(body)
    if messages[0]["role"] == "user":
        return Say(calls=[("get_price", {"kind": messages[0]["content"]})])
    kind, price = messages[1]["content"].split()
    prompt = messages[0]["content"]
    is_off = (BAD_RULE in prompt and kind == "green") or (f"Overcharge for {kind}" in prompt)
    return Say(str(int(price) + is_off))


def patient_seller(body):
    """Answer as `seller` does, and shrug at whatever else a diagnosis asks."""
    messages = history(body)
    is_usual = len(messages) == 1 or len(messages[1]["content"].split()) == 2
    return seller(body) if is_usual else Say("Pardon?")


class Tea:
    def __init__(self, folder, provider, monkeypatch):
        self.folder = Path(folder)
        self._monkeypatch = monkeypatch
        provider.script = seller
        for name, text in FILES.items():
            (self.folder / name).write_text(text)
        monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-1234567890")
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)

    def edited(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        return text.replace(old, new)

    def edit(self, name, old, new):
        (self.folder / name).write_text(self.edited(name, old, new))

    def load(self):
        self._monkeypatch.syspath_prepend(self.folder)
        return importlib.import_module("tea_agent")

    def unload(self):
        for name in ("tea_agent", "tea_tools", "tea_app"):
            sys.modules.pop(name, None)

    @property
    def orders(self):
        return (self.folder / "orders.txt").read_text().split()
