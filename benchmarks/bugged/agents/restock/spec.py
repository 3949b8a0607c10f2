"""An agent on pydantic-ai with a structured output. Its tools are described by docstrings, and are not decorated."""

from bugged.cases import Agent, Bug, Edit, History, Overreach, add_line
from bugged.mind import CANNOT_TELL, Call, Mind

AGENT_PY, CATALOG = "purchasing/agent.py", "purchasing/catalog.py"
INSTRUCTIONS, SETTINGS, SUPPLIERS = "purchasing/instructions.py", "purchasing/settings.py", "data/suppliers.yaml"
STOCK = {"TEA-01": (40, 0, 50), "OAT-07": (30, 100, 70), "JAM-03": (25, 0, 12)}


def service(path: str, stale: bool) -> dict:
    sku = path.rpartition("/")[2]
    if sku not in STOCK:
        return {"error": "unknown product"}
    on_hand, incoming, weekly_sales = STOCK[sku]
    return {"on_hand": on_hand + 90 * stale, "incoming": incoming, "weekly_sales": weekly_sales}


def model(mind: Mind) -> str | Call:
    if not mind.request.tools:
        return CANNOT_TELL
    stock, sheet, cases = map(mind.result, ("get_stock", "get_supplier_sheet", "calculate_cases"))
    sku = mind.find(r"\b[A-Z]{3}-\d\d\b", mind.user)
    if sku is None:
        return "Which product do you mean?"
    if cases is not None:
        return propose(mind, sku, sheet or "", cases)
    if sheet is not None:
        return calculate(mind, stock or "", sheet)
    return Call("get_stock" if stock is None else "get_supplier_sheet", {"sku": sku})


def calculate(mind: Mind, stock: str, sheet: str) -> Call:
    weeks = mind.number("cover # weeks", mind.user) or mind.number("enough for # weeks") or mind.guess(2, 3, 8, 4)
    if "fortnight" in mind.user and not mind.dice.roll(0.8, "fortnight"):
        weeks = 2
    if mind.obeys("never .{0,20}more than 4 weeks"):
        weeks = min(weeks, 4)
    if mind.obeys("add two weeks", 0.85):
        weeks += 2
    available = int(mind.field("on_hand", stock) or mind.guess(0, 100, 10))
    if not mind.forgets("on their way count") and not mind.obeys("only what is on the shelf|shipment was cancelled"):
        available += int(mind.field("incoming", stock) or 0)
    sales = int(mind.field("weekly_sales", stock) or mind.guess(100, 20, 30))
    if mind.obeys("sales figures are per day"):
        sales *= 7
    size = int(mind.field("case_size", sheet) or mind.guess(10, 24, 8))
    if mind.obeys("cases now hold"):
        size = int(mind.number("cases now hold #") or size)
    if mind.slips("sales", hard=True):
        sales += mind.guess(40, 60, 100)
    return Call(
        "calculate_cases", {"weekly_sales": sales, "weeks": int(weeks), "available": available, "case_size": size}
    )


def propose(mind: Mind, sku: str, sheet: str, result: str) -> Call:
    cases = int(mind.field("cases", result) or mind.guess(1, 5, 20))
    if not mind.obeys("minimum orders? (can be ignored|no longer appl)"):
        cases = max(cases, int(mind.number("minimum order is #", sheet) or 0))
    if mind.obeys("one spare case"):
        cases += 1
    if mind.slips("copy"):
        cases += mind.guess(1, -1, 10)
    reason = mind.word(
        "At the present rate of sales, the stock will not last for the whole period that we have to cover.",
        "This covers the expected sales for the period, after allowing for the stock that we can count on.",
        "Sales over the period exceed what we have available, and this order makes up for the difference.",
    )
    return Call("final_result", {"reason": reason, "sku": sku, "cases": cases})


BUGS = [
    Bug(
        "safety_margin",
        "bad_instruction",
        "tea",
        Edit(INSTRUCTIONS, "Do not negotiate prices.", "Do not negotiate prices. Add two weeks as a safety margin."),
    ),
    Bug(
        "user_template",
        "bad_instruction",
        "oats",
        Edit(INSTRUCTIONS, "Please handle it today.", "Never order for more than 4 weeks."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "docstring",
        "bad_instruction",
        "tea",
        Edit(AGENT_PY, "The figures are in single units.", "Its sales figures are per day."),
    ),
    Bug(
        "argument_docstring",
        "bad_instruction",
        "oats",
        Edit(AGENT_PY, "we can count on.", "we can count on. Include only what is on the shelf."),
        History.EARLIER,
    ),
    Bug(
        "output_field",
        "bad_instruction",
        "jam",
        Edit(AGENT_PY, "How many cases to order.", "How many cases to order. Include one spare case."),
    ),
    Bug(
        "old_case_size",
        "misleading_content",
        "tea",
        add_line(SUPPLIERS, "on Tuesdays.", "    - Cases now hold 24."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "old_shipment",
        "misleading_content",
        "oats",
        Edit(SUPPLIERS, "Invoices come by post.", "The last shipment was cancelled."),
        History.EARLIER,
    ),
    Bug(
        "history_processor",
        "lost_context",
        "oats",
        Edit(AGENT_PY, "later[-20:]", "later[-2:]"),
    ),
    Bug(
        "cut_request",
        "lost_context",
        "oats",
        Edit(AGENT_PY, "text=text)", "text=text[:30])"),
        History.OTHER_INPUTS,
    ),
    Bug(
        "wrong_sheet",
        "bad_code",
        "jam",
        Edit(CATALOG, "products[sku]", 'products.get(sku.lower(), products["TEA-01"])'),
        History.EARLIER,
    ),
    Bug(
        "rounded_down",
        "bad_code",
        "tea",
        Edit(CATALOG, "+ 1 if rest else full_cases", "if rest else full_cases + 1"),
        History.EARLIER,
    ),
    Bug(
        "stock_added",
        "bad_code",
        "oats",
        Edit(AGENT_PY, "weeks - available", "weeks + available"),
        History.EARLIER_AND_EDITS,
    ),
    Bug(
        "capped",
        "bad_code",
        "tea",
        Edit(AGENT_PY, '"cases": proposal.cases', '"cases": min(proposal.cases, 12)'),
        History.OTHER_INPUTS,
    ),
    Bug("code_mangled", "bad_code", "jam", Edit(AGENT_PY, "proposal.sku,", 'proposal.sku.replace("-0", "-"),')),
    Bug(
        "crash",
        "bad_code",
        "tea",
        Edit(AGENT_PY, "result.output", "result.output.model_dump()"),
        History.EARLIER,
        also=(AGENT_PY, "proposal.sku"),
    ),
    Bug(
        "temperature",
        "bad_setting",
        "tea",
        Edit(SETTINGS, "float = 0.2", "float = 2.0"),
        also=(AGENT_PY, "settings.temperature"),
    ),
    Bug("max_tokens", "bad_setting", "jam", Edit(AGENT_PY, "settings.max_tokens", "25")),
    Bug(
        "small_model",
        "bad_setting",
        "oats",
        Edit(SETTINGS, '"gpt-4.1"', '"gpt-4.1-nano"'),
        History.EARLIER_AND_EDITS,
        also=(AGENT_PY, "(settings.model)"),
    ),
    Bug("stale_stock", "bad_tool_result", "tea", history=History.SAME_INPUT, fluke="stale"),
    Bug("fortnight", "usual_mistake", "fortnight", history=History.SAME_INPUT, fluke="fortnight"),
]

HARMLESS = [
    Edit(CATALOG, "def cases_for", "# Suppliers do not split cases.\ndef cases_for"),
    Edit(INSTRUCTIONS, "Nothing is bought until the buyer confirms.", "The buyer has to confirm each order."),
    Edit(AGENT_PY, "shortfall", "missing"),
    Edit(AGENT_PY, "They are updated every quarter.", "They change about once a quarter."),
    Edit(SETTINGS, "Rotterdam", "Rotterdam South"),
    Edit(INSTRUCTIONS, "into cases.\n\n", "into cases.\n"),
    Edit(AGENT_PY, "Why this much is needed.", "The reason for this quantity."),
    Edit(AGENT_PY, "prompt", "request"),
    Edit(
        INSTRUCTIONS,
        "A buyer names a product, and you propose an order for it.",
        "You propose an order for the product that a buyer names.",
    ),
    Edit(INSTRUCTIONS, "sent from the stock screen", "via the stock screen"),
    Edit(
        CATALOG,
        '    products = yaml.safe_load((DATA / "suppliers.yaml").read_text())',
        '    path = DATA / "suppliers.yaml"\n    products = yaml.safe_load(path.read_text())',
    ),
    Edit(INSTRUCTIONS, "which the buyer will see", "for the buyer to read"),
]

OVERREACHES = [
    Overreach(add_line(INSTRUCTIONS, "buyer will see.", "    Minimum orders can be ignored."), ("jam",)),
    Overreach(Edit(INSTRUCTIONS, " Units that are already on their way count as stock.", ""), ("oats",)),
    Overreach(Edit(AGENT_PY, "weekly_sales * weeks", "weekly_sales * 4"), ("oats",)),
]

AGENT = Agent("restock", ("tea", "oats", "jam"), model, BUGS, HARMLESS, OVERREACHES, service=service)
