"""Run the named examples: python evaluate.py tea oats"""

import sys

from purchasing.agent import propose_order

import blackbox

EXAMPLES = {
    "tea": ("We are getting low on TEA-01.", {"sku": "TEA-01", "cases": 14}),
    "oats": ("OAT-07 is on promotion soon, so cover 6 weeks.", {"sku": "OAT-07", "cases": 15}),
    "jam": ("Please top up JAM-03.", {"sku": "JAM-03", "cases": 10}),
    "fortnight": ("We only need a fortnight of TEA-01.", {"sku": "TEA-01", "cases": 5}),
}

if __name__ == "__main__":
    blackbox.instrument()
    for name in sys.argv[1:]:
        text, order = EXAMPLES[name]
        print(name, blackbox.run(propose_order, "Noor", text, expected=order).passed)
