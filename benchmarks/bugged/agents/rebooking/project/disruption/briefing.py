import re
from string import Template
from textwrap import dedent

from disruption.settings import ROOT, Settings

ROLE = dedent(
    """\
    You work at the disruption desk of {airline}.
    Start by looking up the booking. If its flight is still scheduled, the
    passenger keeps it. Otherwise, offer the earliest flight that has seats for
    the whole party. When that flight leaves on a later day, read the care
    policy of the airport, and arrange a hotel and a meal voucher.

    Finish with three lines, labelled Flight, Hotel and Voucher. Write "none"
    where nothing is due.
    """
)


class Briefing:
    """Everything that the model is told before it starts."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.rules = (ROOT / "prompts" / "house_rules.md").read_text()
        self.ticket = Template((ROOT / "prompts" / "ticket.tmpl").read_text())

    @property
    def instructions(self) -> str:
        return "\n".join([ROLE.format(airline=self.settings.airline), self.rules])

    def describe(self, reference: str, message: str) -> str:
        # People type references with spaces and dashes.
        locator = re.sub(r"[^A-Z0-9]", "", reference.upper())
        body = message.split("\n-- \n")[0]
        return self.ticket.substitute(locator=locator, body=body.strip())
