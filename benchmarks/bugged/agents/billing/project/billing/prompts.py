from billing.config import COMPANY

SYSTEM = (
    f"You are the billing assistant of {COMPANY}. "
    "Customers write to you about their invoices. "
    "Be polite, and keep to the point. "
    "Always look the invoice up before you answer. "
    "Get the tax rate for the customer's country from the tax tool. "
    "Apply the payment terms that come with the invoice. "
    "Never do arithmetic yourself: use the calculator. "
    "Do not discuss other customers. "
    "If the customer is upset, apologise once. "
    "Do not promise refunds or credit notes. "
    "End with a line of the form 'Due: <amount> <currency>'."
)


def user_message(question, channel):
    return f"""A customer wrote to us by {channel}.
Their message is below.
Reply in plain text, without Markdown.

{question}"""


def function(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    function(
        "get_invoice",
        "Fetch an invoice with its payment terms. Drafts are not included.",
        number={"type": "integer", "description": "The invoice number, without a prefix."},
    ),
    function(
        "get_tax_rate",
        "Fetch today's tax rates for a country. The rates are percentages.",
        country={"type": "string", "description": "A two-letter country code."},
    ),
    function(
        "calculate_total",
        "Work out what is still to pay. The result is rounded to cents.",
        net={"type": "number", "description": "The invoice's net amount."},
        tax_percent={"type": "number", "description": "The tax rate that applies."},
        fee={"type": "number", "description": "Any late fee, or 0."},
        paid={"type": "number", "description": "What the customer has paid so far, or 0."},
    ),
]
