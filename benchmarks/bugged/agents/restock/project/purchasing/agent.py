import json
from urllib.request import urlopen

from pydantic import BaseModel, Field
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.openai import OpenAIChatModel

from purchasing import catalog
from purchasing.instructions import INSTRUCTIONS, REQUEST
from purchasing.settings import WAREHOUSE_API, settings


class Proposal(BaseModel):
    """A purchase order for the buyer to confirm."""

    reason: str = Field(description="Why this much is needed.")
    sku: str = Field(description="The product's code.")
    cases: int = Field(description="How many cases to order.")


def keep_recent(messages):
    """Keep the request and the latest turns, to save tokens."""
    first, *later = messages
    return [first, *later[-20:]]


agent = Agent(
    OpenAIChatModel(settings.model),
    instructions=INSTRUCTIONS,
    output_type=Proposal,
    capabilities=[ProcessHistory(keep_recent)],
    model_settings={"temperature": settings.temperature, "max_tokens": settings.max_tokens},
)


@agent.tool_plain
def get_stock(sku: str) -> dict:
    """Get the live stock and the sales of a product. The figures are in single units.

    Args:
        sku: The product's code, such as TEA-01.
    """
    with urlopen(f"{WAREHOUSE_API}/stock/{sku}") as response:
        return json.load(response)


@agent.tool_plain
def get_supplier_sheet(sku: str) -> dict:
    """Get the supplier's terms for a product. They are updated every quarter.

    Args:
        sku: The product's code.
    """
    return catalog.load_sheet(sku)


@agent.tool_plain
def calculate_cases(weekly_sales: int, weeks: int, available: int, case_size: int) -> dict:
    """Work out how many cases cover a period. Part of a case is rounded up.

    Args:
        weekly_sales: Units sold in a week.
        weeks: The period to cover.
        available: The units that we can count on.
        case_size: Units in one case.
    """
    shortfall = weekly_sales * weeks - available
    return {"cases": catalog.cases_for(shortfall, case_size)}


def propose_order(buyer, text):
    prompt = REQUEST.format(buyer=buyer, text=text)
    result = agent.run_sync(prompt, usage_limits=UsageLimits(request_limit=6))
    proposal = result.output
    return {"sku": proposal.sku, "cases": proposal.cases}
