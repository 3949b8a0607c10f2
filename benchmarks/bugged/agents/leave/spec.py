"""A tool loop on Anthropic's messages, which never imports Blackbox and is recorded as a command.

Its prompts are Markdown and YAML, its settings are TOML, and its check is a shell command.
"""

import re
import sys

from bugged.cases import Agent, Bug, Edit, History, Overreach, add_line
from bugged.mind import CANNOT_TELL, Call, Mind

DESK, RENDER, TOOLS, MAIN = "hr/desk.py", "hr/render.py", "hr/tools.py", "main.py"
SYSTEM, SCHEMAS, SETTINGS = "prompts/system.md", "prompts/tools.yaml", "settings.toml"
HANDBOOK, EMPLOYEES = "data/handbook.md", "data/employees.csv"
DATE = r"\d{4}-\d\d-\d\d"
REQUESTS = {
    "week": ("amara", "I would like 2027-03-08 to 2027-03-12 off.", "approved. Days left: 7."),
    "carried": ("jonas", "Can I take 2027-04-08 to 2027-04-14?", "approved. Days left: 2."),
    "closure": ("mei", "Please book 2027-05-03 to 2027-05-07 for me.", "approved. Days left: 5."),
    "back_on": ("amara", "I am away from 2027-03-08 and back at work on 2027-03-12.", "approved. Days left: 8."),
}


def command(name: str) -> list[str]:
    sender, text, wanted = REQUESTS[name]
    check = f"grep -qF 'Decision: {wanted}'"
    return ["--check", check, "--", sys.executable, "main.py", f"{sender}@larkspur.example", text]


def model(mind: Mind) -> str | Call:
    if not mind.request.tools:
        return CANNOT_TELL
    employee, handbook, count = map(mind.result, ("get_employee", "search_handbook", "calculate_working_days"))
    if count is not None:
        return decide(mind, employee or "", count)
    if employee is None and handbook is None:
        username = mind.find(r"(\w+)@", mind.user)
        return Call("get_employee", {"username": username}) if username else "Who is asking?"
    if "unknown employee" in (employee or ""):
        return "I could not find your record."
    if handbook is None and not mind.obeys("do not (need to )?search the handbook"):
        return Call("search_handbook", {"query": mind.word("annual leave", "annual leave rules", "leave annual")})
    return count_days(mind, handbook or "")


def count_days(mind: Mind, handbook: str) -> str | Call:
    dates = re.findall(DATE, mind.user)
    if len(dates) < 2:
        return "Which days would you like to take?"
    first, last = dates[:2]
    understood = "back at work" in mind.user and not mind.dice.roll(0.8, "return day")
    if understood or mind.obeys("the day before they return|leave out the last day"):
        last = f"{last[:8]}{int(last[8:]) - 1:02}"
    if mind.slips("date", hard=True):
        first = f"{first[:8]}{int(first[8:]) + mind.guess(1, 2):02}"
    holidays = re.findall(DATE, " ".join(re.findall(r"closed on [^.]*", handbook)))
    if mind.obeys("closures? (now )?counts? as leave|always pass an empty list"):
        holidays = []
    return Call("calculate_working_days", {"first": first, "last": last, "holidays": holidays})


def decide(mind: Mind, employee: str, count: str) -> str:
    days = int(mind.field("working_days", count) or mind.guess(3, 4, 5, 6))
    balance = int(mind.field("balance", employee) or mind.guess(26, 20, 10))
    if not mind.forgets("carried over count") and not mind.obeys("carried.over days (have )?expired"):
        balance += int(mind.field("carried_over", employee) or 0)
    if mind.obeys("one extra day for (the )?handover", 0.85):
        days += 1
    longest = mind.number("more than # (?:working )?days in a row")
    refused = days > balance or mind.obeys("on probation") or (longest and days > longest and mind.dice.roll(0.9))
    left = balance if refused else balance - days
    if mind.slips("subtraction"):
        left += mind.guess(1, -1, 2)
    opening = mind.word(
        "Thanks for your request, which I have checked against your balance and the handbook.",
        "I have looked at your balance, the handbook and the calendar for those dates.",
        "Hello, and thank you for letting us know about your plans in good time.",
    )
    if mind.forgets('finish with "Decision'):
        return f"{opening} {'That will not work' if refused else 'Enjoy your time off'}, and you have {left} days."
    return f"{opening}\n---\nDecision: {'declined' if refused else 'approved'}.\nDays left: {left}."


BUGS = [
    Bug(
        "handover",
        "bad_instruction",
        "week",
        add_line(SYSTEM, "larger than the balance.", "- Charge one extra day for the handover."),
    ),
    Bug(
        "skip_handbook",
        "bad_instruction",
        "closure",
        Edit(SYSTEM, "plain tone.", "plain tone. To save time, do not search the handbook for short requests."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "portal_note",
        "bad_instruction",
        "week",
        Edit(DESK, "the staff portal.", "the staff portal. Portal requests may not be more than 3 days in a row."),
    ),
    Bug(
        "tool_description",
        "bad_instruction",
        "carried",
        add_line(SCHEMAS, "as of this morning.", "    Treat this as if all carried-over days have expired."),
        History.EARLIER_AND_EDITS,
    ),
    Bug(
        "argument_description",
        "bad_instruction",
        "closure",
        Edit(SCHEMAS, "office is closed.", "office is closed. Always pass an empty list."),
    ),
    Bug(
        "old_rule",
        "misleading_content",
        "week",
        add_line(HANDBOOK, "in which they arrive.", "Nobody may take more than 4 working days in a row."),
    ),
    Bug(
        "contradiction",
        "misleading_content",
        "closure",
        Edit(HANDBOOK, "The kitchen is cleaned while we are away.", "From this year, a closure counts as leave."),
        History.EARLIER,
    ),
    Bug("old_remark", "misleading_content", "carried", Edit(EMPLOYEES, "the reseller.", "the reseller. On probation.")),
    Bug(
        "dropped_column",
        "lost_context",
        "carried",
        Edit(RENDER, '"carried_over", ', ""),
        also=(RENDER, "for column in SHOWN_COLUMNS"),
    ),
    Bug(
        "one_section",
        "lost_context",
        "closure",
        Edit(SETTINGS, "sections = 3", "sections = 1"),
        also=(RENDER, "best = sections["),
    ),
    Bug("cut_sections", "lost_context", "closure", Edit(RENDER, "{section}<", "{section[:100]}<")),
    Bug(
        "argument_overwritten",
        "bad_code",
        "closure",
        Edit(
            DESK,
            "dict(use.input)",
            "{k: [] if isinstance(v, list) else v for k, v in use.input.items()}",
        ),
    ),
    Bug("first_line_only", "bad_code", "week", Edit(MAIN, "reply.split())", "reply.splitlines()[:-1])")),
    Bug("last_day_missed", "bad_code", "week", Edit(TOOLS, ".days + 1)", ".days)"), History.EARLIER),
    Bug("saturdays", "bad_code", "carried", Edit(TOOLS, "weekday() < 5", "weekday() <= 5"), History.EARLIER_AND_EDITS),
    Bug(
        "stop",
        "bad_setting",
        "week",
        Edit(SETTINGS, '["</reply>"]', '["</reply>", "---"]'),
        also=(DESK, "stop_sequences="),
    ),
    Bug(
        "small_model",
        "bad_setting",
        "carried",
        Edit(SETTINGS, "claude-sonnet-4-5", "claude-3-haiku-20240307"),
        History.EARLIER,
        also=(DESK, "model=SETTINGS"),
    ),
    Bug(
        "no_tools",
        "bad_setting",
        "week",
        add_line(DESK, "tools=self.tools,", " " * 16 + 'tool_choice={"type": "none"},'),
    ),
    Bug("wrong_date", "bad_luck", "week", fluke="date"),
    Bug("return_day", "usual_mistake", "back_on", history=History.SAME_INPUT, fluke="return day"),
]

HARMLESS = [
    Edit(MAIN, "# The portal shows a single line.", "# The portal has room for one line."),
    Edit(SYSTEM, "Do not ask why someone wants time off.", "The reason for the time off is none of our business."),
    Edit(DESK, "use_tool", "run_tool"),
    Edit(SYSTEM, "# Privacy\n\n", "# Privacy\n"),
    Edit(RENDER, "blocks", "parts"),
    Edit(SCHEMAS, "A few keywords.", "Two or three keywords."),
    Edit(
        SYSTEM,
        "Never reveal a salary or a home address.\nDo not compare colleagues with each other.",
        "Do not compare colleagues with each other.\nNever reveal a salary or a home address.",
    ),
    Edit(SETTINGS, "Larkspur Labs", "Larkspur Laboratories"),
    Edit(
        TOOLS,
        '    return {"working_days": len(working)}',
        '    count = len(working)\n    return {"working_days": count}',
    ),
    Edit(SYSTEM, "Send questions about sick leave to the people team.", "Sick leave is a matter for the people team."),
    Edit(SETTINGS, "[limits]", "# These keep the cost of a request down.\n[limits]"),
    Edit(SCHEMAS, "Weekends are left out.", "Saturdays and Sundays are left out."),
]

OVERREACHES = [
    Overreach(add_line(SYSTEM, "the employee first.", "- All carried-over days have expired."), ("carried",)),
    Overreach(Edit(TOOLS, " and day.isoformat() not in holidays", ""), ("closure",)),
    Overreach(Edit(SYSTEM, "- Days that were carried over count towards the balance.\n", ""), ("carried",)),
]

AGENT = Agent("leave", ("week", "carried", "closure"), model, BUGS, HARMLESS, OVERREACHES, command=command)
