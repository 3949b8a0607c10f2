"""Run the named examples: python evaluate.py tank filter"""

import sys

from qa.pipeline import answer_question

import blackbox

EARLIER = ["I bought a K2 in March.", "We live in a hard water area.", "The lid was loose.", "Thanks, that fixed it."]
EXAMPLES = {
    "tank": ("Hello! How much does the dehumidifier tank hold?", []),
    "filter": ("How often should I replace the dehumidifier filter?", []),
    "descale": ("How often should I descale my kettle?", EARLIER),
}
CARDS = {"tank": (2.5, "litres"), "filter": (6, "months"), "descale": (3, "weeks")}


def shows_right_card(trace):
    question = trace.header("arguments")["args"][0]
    name = next(name for name, example in EXAMPLES.items() if example[0] == question)
    card = trace.output["card"]
    return (card["value"], card["unit"]) == CARDS[name]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, blackbox.run(answer_question, *EXAMPLES[name], check=shows_right_card).passed)
