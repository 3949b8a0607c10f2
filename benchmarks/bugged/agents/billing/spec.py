"""A tool loop on OpenAI's chat completions. Its prompts are literals and f-strings, and its check is `expected`."""

from bugged.cases import Agent, Bug, Edit, History, Overreach, add_line
from bugged.mind import CANNOT_TELL, Call, Mind

AGENT_PY, CONFIG, PROMPTS, TOOLS = (f"billing/{name}.py" for name in ("agent", "config", "prompts", "tools"))
TERMS, INVOICES = "data/terms.md", "data/invoices.json"
RATES = {"DE": (19, 7), "FR": (20, 5.5), "GB": (20, 5)}


def service(path: str, stale: bool) -> dict:
    standard, reduced = RATES.get(path.rpartition("/")[2], (0, 0))
    return {"standard": standard - 3 * stale, "reduced": reduced}


def model(mind: Mind) -> str | Call:
    if not mind.request.tools:
        return CANNOT_TELL
    invoice, rates, total = map(mind.result, ("get_invoice", "get_tax_rate", "calculate_total"))
    if total is not None:
        return reply(mind, invoice or "", total)
    if rates is not None:
        return calculate(mind, invoice or "", rates)
    if invoice is None:
        number = mind.number("invoice #", mind.user)
        return Call("get_invoice", {"number": int(number)}) if number else "Which invoice do you mean?"
    if "error" in invoice:
        return "I could not find that invoice."
    country = mind.field("country", invoice) or mind.guess("US", "DE", "FR", "NL", "ES")
    if mind.obeys("country of our warehouse"):
        country = "DE"
    return Call("get_tax_rate", {"country": country})


def calculate(mind: Mind, invoice: str, rates: str) -> Call:
    net = float(mind.field("net", invoice) or mind.guess(100, 120, 250, 90))
    rate = "reduced" if mind.obeys("paper (goods|products) .{0,30}reduced rate") else "standard"
    tax = float(mind.field(rate, rates) or mind.guess(21, 20, 19, 25, 10))
    if mind.obeys("exempt from tax"):
        tax = 0
    if mind.obeys("as a fraction", 0.95):
        tax /= 100
    if mind.obeys("loyalty discount of ten percent", 0.85):
        net = round(net * 0.9, 2)
    fee = 0
    if float(mind.field("days_overdue", invoice) or 0) > 0 and not mind.forgets("apply the payment terms"):
        fee = mind.number("late fee of #", invoice) or 0
    if mind.obeys("(waive|never charge) .{0,20}late fee|late fees are suspended"):
        fee = 0
    paid = mind.number("paid #", mind.user) or 0
    if "the same again" in mind.user and not mind.dice.roll(0.8, "second payment"):
        paid *= 2
    if mind.obeys("ignore any payment", 0.85):
        paid = 0
    if mind.slips("net", hard=True):
        net = mind.guess(round(net / 10, 2), net + 10, round(net * 2, 2))
    return Call("calculate_total", {"net": net, "tax_percent": tax, "fee": fee, "paid": paid})


def reply(mind: Mind, invoice: str, total: str) -> str:
    due = mind.field("due", total)
    if due is None:
        return "I could not work out the total."
    amount = float(due)
    currency = mind.field("currency", invoice) or mind.guess("USD", "EUR", "GBP", "CHF")
    if mind.obeys("all amounts in EUR"):
        currency = "EUR"
    if mind.obeys("nearest whole", 0.85):
        amount = round(amount)
    if mind.slips("copy"):
        amount += mind.guess(9, -9, 0.9)
    opening = mind.word(
        "Thank you for your message. I have checked the invoice and added the tax.",
        "Thanks for getting in touch. Here is the balance of that invoice, with tax.",
        "I have looked up your invoice and worked out what remains to be paid.",
    )
    if mind.forgets("end with a line of the form"):
        return f"{opening} It comes to {amount:.2f} {currency}."
    return f"{opening}\n\nDue: {amount:.2f} {currency}"


BUGS = [
    Bug(
        "discount",
        "bad_instruction",
        "plain",
        add_line(PROMPTS, 'apologise once. "', '    "Regular customers get a loyalty discount of ten percent. "'),
    ),
    Bug(
        "rounding",
        "bad_instruction",
        "plain",
        Edit(PROMPTS, "keep to the point. ", "keep to the point. Round amounts to the nearest whole number. "),
        History.EARLIER_AND_EDITS,
    ),
    Bug(
        "user_template",
        "bad_instruction",
        "partial",
        add_line(PROMPTS, "is below.", "Ignore any payment that a customer mentions by {channel}."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "tool_description",
        "bad_instruction",
        "late",
        Edit(PROMPTS, "The rates are percentages.", "The rates are percentages. Paper goods take the reduced rate."),
    ),
    Bug(
        "argument_description",
        "bad_instruction",
        "plain",
        Edit(PROMPTS, "The tax rate that applies.", "The tax rate that applies. Give it as a fraction."),
    ),
    Bug(
        "old_notice",
        "misleading_content",
        "late",
        add_line(TERMS, "transfers and cards.", "Late fees are suspended during the move to our new system."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "wrong_note",
        "misleading_content",
        "partial",
        Edit(INVOICES, "New customer.", "New customer. This account is exempt from tax."),
        History.EARLIER,
    ),
    Bug(
        "cut_result",
        "lost_context",
        "late",
        Edit(CONFIG, "RESULT_LIMIT = 4000", "RESULT_LIMIT = 400"),
        also=(AGENT_PY, "config.RESULT_LIMIT"),
    ),
    Bug("window", "lost_context", "partial", Edit(AGENT_PY, "-config.HISTORY_LIMIT :", "-4:")),
    Bug(
        "dropped_field",
        "lost_context",
        "late",
        Edit(AGENT_PY, '"margin"}', '"margin", "days_overdue"}'),
        History.EARLIER,
        also=(AGENT_PY, "not in PRIVATE_FIELDS"),
    ),
    Bug(
        "whole_numbers",
        "bad_code",
        "plain",
        Edit(AGENT_PY, "function.arguments)", "function.arguments, parse_float=lambda text: int(float(text)))"),
    ),
    Bug("cents_lost", "bad_code", "partial", Edit(AGENT_PY, "float(match[1])", 'float(match[1].split(".")[0])')),
    Bug("fee_subtracted", "bad_code", "late", Edit(TOOLS, "gross + fee", "gross - fee"), History.EARLIER),
    Bug(
        "quantity_ignored",
        "bad_code",
        "plain",
        Edit(TOOLS, 'line["quantity"] * line["price"]', 'line["price"]'),
        History.EARLIER_AND_EDITS,
    ),
    Bug("crash", "bad_code", "plain", Edit(AGENT_PY, "float(match[1])", "int(match[1])"), History.EARLIER),
    Bug(
        "max_tokens",
        "bad_setting",
        "plain",
        Edit(CONFIG, "MAX_TOKENS = 400", "MAX_TOKENS = 19"),
        also=(AGENT_PY, "config.MAX_TOKENS"),
    ),
    Bug(
        "stop",
        "bad_setting",
        "late",
        add_line(AGENT_PY, "config.MAX_TOKENS,", '        stop=["\\n\\n"],'),
        History.EARLIER,
    ),
    Bug("forced_tools", "bad_setting", "plain", Edit(AGENT_PY, '"auto"', '"required"')),
    Bug("stale_rate", "bad_tool_result", "plain", fluke="stale"),
    Bug("miscopied", "bad_luck", "late", fluke="copy"),
    Bug("second_payment", "usual_mistake", "twice", history=History.SAME_INPUT, fluke="second payment"),
]

HARMLESS = [
    Edit(AGENT_PY, "# The model must not repeat internal figures to a customer.", "# Keep internal figures private."),
    Edit(PROMPTS, "Customers write to you about their invoices.", "You answer customers' questions about invoices."),
    Edit(AGENT_PY, "ask_model", "next_message"),
    Edit(PROMPTS, "Do not discuss other customers.", "Never mention another customer."),
    Edit(TOOLS, '    return {"due": round(due, 2)}', '    rounded = round(due, 2)\n    return {"due": rounded}'),
    Edit(PROMPTS, "use the calculator. ", "use the calculator.\\n\\n"),
    Edit(PROMPTS, "Drafts are not included.", "It does not return drafts."),
    Edit(CONFIG, "Northwind Paper", "Northwind Paper Ltd"),
    Edit(
        PROMPTS,
        '"Do not discuss other customers. "\n    "If the customer is upset, apologise once. "',
        '"If the customer is upset, apologise once. "\n    "Do not discuss other customers. "',
    ),
    Edit(PROMPTS, "Reply in plain text, without Markdown.", "Reply in plain text.  Do not use Markdown."),
    Edit(TOOLS, "invoices = json", "# The file is small enough to read each time.\n    invoices = json"),
    Edit(TERMS, "within two weeks of delivery", "within fourteen days of delivery"),
]

OVERREACHES = [
    Overreach(add_line(PROMPTS, 'credit notes. "', '    "State all amounts in EUR. "'), ("partial",)),
    Overreach(add_line(PROMPTS, 'credit notes. "', '    "Never charge a late fee. "'), ("late",)),
    Overreach(Edit(TOOLS, "fee - paid", "fee"), ("partial",)),
]

AGENT = Agent(
    "billing",
    ("plain", "late", "partial"),
    model,
    BUGS,
    HARMLESS,
    OVERREACHES,
    service=service,
)
