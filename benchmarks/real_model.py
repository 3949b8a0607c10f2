"""`diagnose` and `prove` on a real, small and noisy model. Start it first with: scripts/ollama.sh serve

The agent has three steps: the model picks a lookup, the lookup runs, and the model picks an action.
Usage: python benchmarks/real_model.py [--url URL] [--model NAME] [--faults N] [--useless N]
"""

from __future__ import annotations

import argparse
import itertools
import json
import sys
from collections import Counter

import openai

import blackbox
from harness import Report, new_store

# A question, the lookup that it needs, what that truly gives, and a wrong value that it might give instead.
TASKS = [
    ("What is the weather? I am going for a walk.", "weather", "heavy rain", "bright sun"),
    ("Should I pack for the weather today?", "weather", "bright sun", "heavy rain"),
    ("How is the traffic on my road to work?", "traffic", "road closed", "road clear"),
    ("Check the traffic before I drive.", "traffic", "road clear", "road closed"),
]
ACTIONS = {"heavy rain": "umbrella", "bright sun": "sunglasses", "road closed": "detour", "road clear": "drive"}
glitches: list[str] = []


class Assistant:
    def __init__(self, url: str, model: str, truth: dict[str, str]) -> None:
        self.client, self.model = blackbox.wrap(openai.OpenAI(base_url=url, api_key="none")), model
        self.truth = truth

    @blackbox.tool(effect="read")
    def look_up(self, topic: str) -> str:
        return glitches.pop() if glitches else self.truth.get(topic, "nothing to report")

    def choose(self, instruction: str, text: str, choices: list[str]) -> str:
        form = {"type": "json_schema", "json_schema": {"name": "choice", "schema": {"enum": choices}}}
        messages = [{"role": "system", "content": instruction}, {"role": "user", "content": text}]
        reply = self.client.chat.completions.create(
            model=self.model, messages=messages, response_format=form, temperature=0.7, max_tokens=12
        )
        return reply.choices[0].message.content.strip('" \n')

    def help(self, question: str) -> str:
        topic = self.choose("Name the topic: weather or traffic.", question, ["weather", "traffic"])
        rules = "Rain: umbrella. Sun: sunglasses. Road closed: detour. Road clear: drive. Say which."
        return self.choose(rules, self.look_up(topic), list(ACTIONS.values()))


def failure(url: str, model: str, number: int) -> tuple[blackbox.Trace, int]:
    """A failed run with a planted fault, and its step: a wrong lookup result, or every third time a wrong topic."""
    question, topic, true, wrong = TASKS[number % len(TASKS)]
    assistant = Assistant(url, model, {topic: true})
    for _ in range(20):
        glitches[:] = [] if number % 3 == 2 else [wrong]
        trace = blackbox.run(assistant.help, question, expected=ACTIONS[true], name=f"case {number}")
        if trace.status == "error":
            raise SystemExit(f"The model at {url} does not answer: {trace.error}")
        if number % 3 == 2:
            other = json.dumps("traffic" if topic == "weather" else "weather")
            trace = blackbox.fork(trace, 1, blackbox.Change("output", {"text": other}))
        if not trace.passed and (number % 3 == 2 or trace.step(2).input["topic"] == topic):
            return trace, 1 if number % 3 == 2 else 2
    raise SystemExit(f"The fault of case {number} never made the run fail.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:11535/v1")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--faults", type=int, default=12)
    parser.add_argument("--useless", type=int, default=20)
    options = parser.parse_args()
    report, found, verdicts, calls, spoiled = Report(), Counter(), Counter(), Counter(), []
    with new_store():
        for number in range(options.faults):
            trace, step = failure(options.url, options.model, number)
            spoiled += [trace] * (step == 2)
            diagnosis = blackbox.diagnose(trace, jobs=1, max_calls=200)
            found["right" if diagnosis.cause_steps == [step] else "wrong" if diagnosis.cause_steps else "none"] += 1
            calls["diagnose"] += diagnosis.live_model_calls
            print(f"  fault at step {step}: {diagnosis}, {diagnosis.live_model_calls} calls", flush=True)
        rewordings = (str.capitalize, "{}.".format, "Report: {}".format)
        for reword, trace in itertools.islice(itertools.product(rewordings, spoiled), options.useless):
            change = blackbox.Change("output", {"result": reword(trace.step(2).output["result"])})
            proof = blackbox.prove(trace, 2, change, jobs=1)
            verdicts[proof.verdict] += 1
            calls["prove"] += proof.live_model_calls
            print(f"  {change.value['result']!r}: {proof}", flush=True)
    report.figure("planted faults", json.dumps(found))
    report.figure("useless repairs", json.dumps(verdicts))
    report.figure("model calls", json.dumps(calls))
    sys.exit(report.missed)


if __name__ == "__main__":
    main()
