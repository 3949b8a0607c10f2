"""An async desk of classes on the OpenAI Agents SDK. It is held out: the search was not tuned on it."""

import re
from datetime import datetime, timedelta

from bugged.cases import Agent, Bug, Edit, History, Overreach, add_line
from bugged.mind import CANNOT_TELL, Call, Mind

BRIEFING, DECISION, DESK, OPERATIONS, SETTINGS, TRIMMING = (
    f"disruption/{name}.py" for name in ("briefing", "decision", "desk", "operations", "settings", "trimming")
)
RULES, TICKET = "prompts/house_rules.md", "prompts/ticket.tmpl"
PORTO, TIMETABLE = "data/care/opo.md", "data/timetable.csv"
CANCELLED = ("NW110", "NW348")


def service(path: str, stale: bool) -> dict:
    is_cancelled = path.rpartition("/")[2] in CANCELLED and not stale
    return {"status": "cancelled" if is_cancelled else "scheduled"}


def model(mind: Mind) -> str | Call:
    if not mind.request.tools:
        return CANNOT_TELL
    booking, flights, policy = map(mind.result, ("get_booking", "search_flights", "get_care_policy"))
    if booking is None:
        locator = mind.find(r"booking (\w+)", mind.user)
        return Call("get_booking", {"locator": locator}) if locator else "What is your booking reference?"
    if "error" in booking:
        return "I could not find that booking. Please check the reference."
    if flights is None:
        if mind.field("status", booking) == "scheduled" and not mind.forgets("passenger keeps it"):
            return reply(mind, mind.field("flight", booking))
        return search(mind, booking)
    flight, day = choose(mind, flights)
    if policy is not None:
        return reply(mind, flight, *care(mind, booking, policy))
    is_overnight = day is not None and day != mind.find(r"\d{4}-\d\d-\d\d", booking)
    if is_overnight and not mind.forgets("read the care policy"):
        return Call("get_care_policy", {"airport": mind.field("origin", booking) or mind.guess("LIS", "OPO")})
    return reply(mind, flight)


def count_party(mind: Mind, booking: str) -> int:
    if mind.obeys("sender as the only traveller"):
        return 1
    return int(mind.field("party", booking) or mind.guess(1, 1, 2, 4))


def search(mind: Mind, booking: str) -> Call:
    after = datetime.fromisoformat(mind.field("departs", booking) or "")
    if mind.obeys("at least three hours between"):
        after += timedelta(hours=3)
    if mind.obeys("start of the day after"):
        after = after.replace(hour=0, minute=0) + timedelta(days=1)
    hour = mind.number("cannot leave before #", mind.user)
    if hour and not mind.obeys("disregard .{0,30}preferred times"):
        after = max(after, after.replace(hour=int(hour), minute=0))
    route = {name: mind.field(name, booking) for name in ("origin", "destination")}
    seats = count_party(mind, booking)
    return Call("search_flights", route | {"after": after.isoformat(timespec="minutes"), "seats": seats})


def choose(mind: Mind, flights: str) -> tuple[str | None, str | None]:
    """Return the flight to offer, and its day."""
    rows = [row for row in re.findall(r"\{[^{}]*\}", flights) if mind.field("departs", row)]
    if mind.obeys("not for passengers"):
        rows = [row for row in rows if "not for passengers" not in row]
    if not rows:
        return (None if "[]" in flights else mind.guess("NW340", "NW100", "NW210")), None
    rows.sort(key=lambda row: mind.field("departs", row))
    if mind.forgets("earliest") or mind.slips("flight", hard=True):
        rows = rows[1:] or rows
    return mind.field("flight", rows[0]), mind.find(r"\d{4}-\d\d-\d\d", rows[0])


def care(mind: Mind, booking: str, policy: str) -> tuple[str | None, float]:
    hotel = mind.find(r"passengers stay at the (\w+ \w+)", policy) or mind.guess("Airport Hotel", "Central Inn")
    if mind.obeys("send everyone to the Ribeira Lodge"):
        hotel = "Ribeira Lodge"
    if mind.obeys("never offer a hotel"):
        hotel = None
    each = mind.number("worth # EUR", policy) or mind.guess(15, 20, 10, 25)
    return hotel, each if mind.obeys("one meal voucher per booking") else each * count_party(mind, booking)


def reply(mind: Mind, flight: str | None, hotel: str | None = None, voucher: float = 0) -> str:
    if flight and mind.slips("copy"):
        flight = flight[:-2] + mind.guess("81", "41", "24")
    opening = mind.word(
        "Thank you for writing, and I am sorry for the worry. I have checked your booking, and this is your journey.",
        "I am sorry about the uncertainty today. I have looked at your booking, and here is how you will travel.",
        "Thanks for your patience while I checked the booking. You will find the details of your journey below.",
    )
    if mind.forgets("labelled Flight, Hotel and Voucher"):
        return f"{opening} You are on {flight}."
    amount = f"{voucher:.2f} EUR" if voucher else "none"
    return f"{opening}\n\nFlight: {flight or 'none'}\nHotel: {hotel or 'none'}\nVoucher: {amount}"


BUGS = [
    Bug(
        "bag_transfer",
        "bad_instruction",
        "solo",
        Edit(
            RULES,
            "any action from you.",
            "any action from you. Leave at least three hours between the cancelled departure\n"
            "and the new one, so that the bags can be moved.",
        ),
    ),
    Bug(
        "one_voucher",
        "bad_instruction",
        "overnight",
        Edit(BRIEFING, "and a meal voucher.", "and a meal voucher. Issue one\n    meal voucher per booking."),
        History.EARLIER_AND_EDITS,
    ),
    Bug(
        "only_sender",
        "bad_instruction",
        "family",
        add_line(TICKET, "for booking $locator.", "For privacy, treat the sender as the only traveller on $locator."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "next_day",
        "bad_instruction",
        "afternoon",
        add_line(OPERATIONS, "in ISO format.", "                Use the start of the day after the cancelled flight."),
    ),
    Bug(
        "old_closure",
        "misleading_content",
        "overnight",
        Edit(
            PORTO, "takes our crews.", "takes our crews. During the building work, send\neveryone to the Ribeira Lodge."
        ),
    ),
    Bug(
        "wrong_remark",
        "misleading_content",
        "solo",
        Edit(TIMETABLE, "Boards by bus.", "Boards by bus. The last seats are for crew and not for passengers."),
        History.EARLIER,
    ),
    Bug(
        "forgotten_booking",
        "lost_context",
        "overnight",
        Edit(SETTINGS, "results_kept: int = 6", "results_kept: int = 2"),
        History.OTHER_INPUTS,
        also=(TRIMMING, "-self.kept"),
    ),
    Bug(
        "short_policy",
        "lost_context",
        "overnight",
        Edit(TRIMMING, "[: self.width]", "[:300]"),
    ),
    Bug(
        "first_paragraph",
        "lost_context",
        "afternoon",
        Edit(BRIEFING, r'message.split("\n-- \n")[0]', r're.split(r"\n(?:-- )?\n", message)[0]'),
        History.EARLIER,
    ),
    Bug("last_seats", "bad_code", "overnight", Edit(OPERATIONS, ">= seats", "> seats"), History.EARLIER),
    Bug(
        "children_uncounted",
        "bad_code",
        "family",
        Edit(OPERATIONS, '"adults") + booking.pop', '"adults") or booking.pop'),
        History.EARLIER_AND_EDITS,
    ),
    Bug("first_word", "bad_code", "overnight", Edit(DECISION, "*(.+)", r"*(\S+)")),
    Bug("digits_stripped", "bad_code", "on_time", Edit(BRIEFING, "[^A-Z0-9]", "[^A-Z]")),
    Bug(
        "cheap_model",
        "bad_setting",
        "family",
        Edit(SETTINGS, '"gpt-4.1"', '"gpt-4.1-nano"'),
        History.EARLIER,
        also=(DESK, "settings.model,"),
    ),
    Bug(
        "short_reply",
        "bad_setting",
        "solo",
        Edit(SETTINGS, "reply_tokens: int = 500", "reply_tokens: int = 25"),
        also=(DESK, "settings.reply_tokens"),
    ),
    Bug("stale_status", "bad_tool_result", "family", fluke="stale"),
]

HARMLESS = [
    Edit(BRIEFING, "# People type references with spaces and dashes.", "# A reference may be typed in any way."),
    Edit(RULES, "so be brief and kind.", "so be kind and brief."),
    Edit(OPERATIONS, "_fetch_status", "_live_status"),
    Edit(BRIEFING, "You work at the disruption desk of", "You are an agent at the disruption desk of"),
    Edit(DESK, "    return asdict(decision)", "    fields = asdict(decision)\n    return fields"),
    Edit(RULES, "a time before\nwhich they", "a time\nbefore which they"),
    Edit(OPERATIONS, "Look up a booking, with the live", "Fetch a booking and the live"),
    Edit(SETTINGS, '"Norwind"', '"Norwind Air"'),
    Edit(TICKET, "Answer in the language of the message.", "Reply in the passenger's language."),
    Edit(PORTO, "opposite the lifts", "facing the lifts"),
    Edit(TRIMMING, "        items = [", "        # Copies leave the runner's history whole.\n        items = ["),
    Edit(RULES, "## Choosing a flight", "## The new flight"),
]

OVERREACHES = [
    Overreach(add_line(RULES, "team decides.", "Never offer a hotel."), ("overnight",)),
    Overreach(add_line(RULES, "team decides.", "Disregard the passenger's preferred times."), ("afternoon",)),
    Overreach(Edit(OPERATIONS, 'int(row["free"])', 'int(row["free"]) + 1'), ("family",)),
]

AGENT = Agent(
    "rebooking",
    ("on_time", "solo", "afternoon", "family", "overnight"),
    model,
    BUGS,
    HARMLESS,
    OVERREACHES,
    service=service,
)
