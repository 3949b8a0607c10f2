"""An agent that pays, in a module that the server's jobs can import, and ways to leave its runs paused."""

from pathlib import Path

from blackbox.evidence import list_decisions
from blackbox.store import Store

SHOP = """
    import os, time

    import blackbox


    @blackbox.tool(effect="money")
    def pay(to, cents, memo):
        with open("paid.txt", "a") as file:
            file.write(to + "\\n")
        if os.environ.get("BANK") == "slow":
            raise TimeoutError("the bank did not answer")
        return "receipt for " + to


    @blackbox.tool(effect="read")
    def get_approval(name):
        if os.environ.get("BANK") == "closed":
            raise KeyboardInterrupt
        while not os.path.exists("go"):
            time.sleep(0.05)
        return "approved"


    get_rate = blackbox.tool(lambda currency: 1.1, name="get_rate")


    def pays(to):
        return pay(to, 12345678901234567891, "Invoice 7. " * 30 + "The end.")


    def waits(name):
        get_rate("EUR")
        get_approval(name)
        return pay(name, 100, "")


    def start(agent, *names, **settings):
        # A short patience makes for a quick heartbeat, and so for a quick stop.
        guardian = blackbox.Guardian(backoff=0, stall_seconds=2, timeouts={"get_approval": 600}, **settings)
        for name in names:
            try:
                blackbox.run(agent, name, name=name, guardian=guardian)
            except KeyboardInterrupt:
                pass
"""


class Payments:
    """Makes runs of the shop, each named after whom it pays."""

    def __init__(self, shell):
        self._shell = shell
        shell.write("shop.py", SHOP)

    def run(self, code, bank):
        self._shell.record("-c", f"import blackbox, shop; {code}", env={"BANK": bank})

    def in_doubt(self, *names):
        """Leave a payment to each in doubt, and return the ids of the decisions about them."""
        self.run(f"shop.start(shop.pays, *{names})", "slow")
        return [decision["id"] for decision in list_decisions(Store())[-len(names) :]]

    def stopped(self, *names):
        """Leave a run for each stopped before its payment, and return their ids. Resumed, they wait for a file `go`."""
        self.run(f"shop.start(shop.waits, *{names})", "closed")
        return [Store().runs(name=name)[0].id for name in names]

    @property
    def paid(self):
        return Path("paid.txt").read_text().split() if Path("paid.txt").exists() else []

    @property
    def answers(self):
        return [decision["answer"] and decision["answer"]["choice"] for decision in list_decisions(Store())]
