import json
from urllib.request import urlopen

import blackbox
from billing import config


@blackbox.tool(effect="read")
def get_invoice(number):
    invoices = json.loads((config.DATA / "invoices.json").read_text())
    invoice = invoices.get(str(number))
    if invoice is None:
        return {"error": f"There is no invoice {number}."}
    net = sum(line["quantity"] * line["price"] for line in invoice["lines"])
    terms = (config.DATA / "terms.md").read_text()
    return {**invoice, "net": round(net, 2), "terms": terms}


@blackbox.tool(effect="read")
def get_tax_rate(country):
    with urlopen(f"{config.TAX_SERVICE}/rates/{country}") as response:
        return json.load(response)


@blackbox.tool(effect="read")
def calculate_total(net, tax_percent, fee, paid):
    gross = net * (1 + tax_percent / 100)
    due = gross + fee - paid
    return {"due": round(due, 2)}


REGISTRY = {"get_invoice": get_invoice, "get_tax_rate": get_tax_rate, "calculate_total": calculate_total}
