"""Run the named alerts: python evaluate.py [--unchecked] basket photos"""

import sys

from triage.graph import triage

import blackbox

ALERTS = {
    "basket": "Customers get a 502 when they pay for their basket.",
    "photos": "Some product photos fail to load.",
    "sign_in": "Sign-in attempts are timing out.",
}
PAGES = {"basket": "Page: storefront, SEV1", "photos": "Page: media, SEV3", "sign_in": "Page: storage, SEV1"}


def pages_right_team(trace):
    [alert] = trace.header("arguments")["args"]
    return any(ALERTS[name] == alert and page in trace.output for name, page in PAGES.items())


if __name__ == "__main__":
    blackbox.instrument()
    check = None if "--unchecked" in sys.argv else pages_right_team
    for name in sys.argv[1:]:
        if name in ALERTS:
            print(name, blackbox.run(triage, ALERTS[name], check=check).output)
