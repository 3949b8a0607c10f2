"""Run the named tickets: python evaluate.py solo overnight"""

import sys

from disruption.desk import handle_ticket

import blackbox

TICKETS = {
    "on_time": ("K7P2QD", "I heard that there is a strike today. Is my flight still going?"),
    "solo": ("m4t-9zb", "My flight has vanished from the board. Please get me to Amsterdam.\n-- \nSent from my phone"),
    "afternoon": ("M4T9ZB", "Hello,\nI need another flight.\n\nI went home, so I cannot leave before 15:00."),
    "family": ("R2D8HF", "We are at the gate with our daughter and nobody is here. What now?"),
    "overnight": ("W6C3LN ", "They say that tonight's flight is off. What do we do?"),
}
DECISIONS = {
    "on_time": {"flight": "NW118", "hotel": None, "voucher": 0.0},
    "solo": {"flight": "NW114", "hotel": None, "voucher": 0.0},
    "afternoon": {"flight": "NW122", "hotel": None, "voucher": 0.0},
    "family": {"flight": "NW118", "hotel": None, "voucher": 0.0},
    "overnight": {"flight": "NW342", "hotel": "Douro Park", "voucher": 35.0},
}

if __name__ == "__main__":
    blackbox.instrument()
    for name in sys.argv[1:]:
        trace = blackbox.run(handle_ticket, *TICKETS[name], expected=DECISIONS[name])
        print(name, trace.passed)
