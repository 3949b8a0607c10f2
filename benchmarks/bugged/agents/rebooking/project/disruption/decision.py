import re
from dataclasses import dataclass


@dataclass
class Decision:
    """What the reservation system is asked to do."""

    flight: str | None
    hotel: str | None
    voucher: float

    @classmethod
    def from_reply(cls, reply: str) -> "Decision":
        labelled = dict(re.findall(r"^(Flight|Hotel|Voucher): *(.+)", reply, re.MULTILINE))
        given = {label: value.strip() for label, value in labelled.items() if value.strip() != "none"}
        amount = given.get("Voucher", "0").removesuffix(" EUR")
        return cls(given.get("Flight"), given.get("Hotel"), float(amount))
