"""Run the named examples: python evaluate.py price password"""

import re
import sys

from desk.agent import answer

import blackbox

EXAMPLES = {
    "price": ("How much is breakfast?", "14"),
    "password": ("What is the wifi password?", "tulip"),
    "parking": ("How much is parking?", "9"),
}


def has_the_fact(trace):
    [question] = trace.header("arguments")["args"]
    return dict(EXAMPLES.values())[question] in re.findall(r"\d+|[a-z]+", trace.output.lower())


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, blackbox.run(answer, EXAMPLES[name][0], check=has_the_fact).passed)
