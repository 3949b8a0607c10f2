"""Run the named examples: python evaluate.py plain late"""

import sys

from billing.agent import answer

import blackbox

EXAMPLES = {
    "plain": ("How much do we owe on invoice 1007?", 167.19, "EUR"),
    "late": ("Sorry for the delay. What is due on invoice 1012 now?", 1551.0, "EUR"),
    "partial": ("We paid 40 towards invoice 1019 last week. What is left?", 63.5, "GBP"),
    "twice": ("We paid 25 towards invoice 1019, and the same again on Monday. What is left?", 53.5, "GBP"),
}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        question, amount, currency = EXAMPLES[name]
        trace = blackbox.run(answer, question, expected={"amount": amount, "currency": currency})
        print(name, trace.passed)
