"""List prices come out exactly as genai-prices has them, and loading them leaves an agent free to fork."""

import datetime as dt
import random

import freezegun
import genai_prices
from genai_prices.data_snapshot import get_snapshot

from blackbox.config.list_prices import Listing
from blackbox.trace.providers import Usage

MODELS = [(provider, model) for provider in get_snapshot().providers for model in provider.models]


def library_cost(provider, model, usage):
    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_hour,
        web_searches=usage.web_searches,
    )
    try:
        return float(model.calc_price(counts, provider, price_context=usage.service).total_price)
    except ValueError:
        return None


def some_usage(luck, model):
    prices = vars(model.get_prices(dt.datetime.now(dt.UTC))).values()
    edges = [tier.start + more for price in prices for tier in getattr(price, "tiers", ()) for more in (0, 1)]
    sent = luck.choice([0, luck.randrange(5000), luck.randrange(2_000_000), *edges])
    cached = luck.choice([0, luck.randint(0, sent), sent + 1])
    written = luck.choice([0, luck.randint(0, max(0, sent - cached))])
    services = [{}, {"service_tier": "default"}, *(variant.when for variant in model.price_variants or ())]
    usage = Usage(sent, luck.randrange(50_000), cached, written, luck.randint(0, written))
    usage.web_searches, usage.service = luck.choice([0, 3]), luck.choice(services)
    return usage


def test_every_model_costs_what_the_library_says():
    luck = random.Random(1)
    for provider, model in MODELS:
        listing = Listing(provider, model)
        for usage in (some_usage(luck, model) for _ in range(12 if model.price_variants else 2)):
            assert listing.cost(usage) == library_cost(provider, model, usage), (provider.id, model.id, usage)


def test_a_price_that_was_worked_out_follows_the_date_and_the_time_of_day():
    luck = random.Random(2)
    listings = [Listing(provider, model) for provider, model in MODELS if isinstance(model.prices, list)]
    changed = 0
    with freezegun.freeze_time() as clock:
        for listing in listings:
            costs = set()
            for _ in range(12):
                clock.move_to(dt.datetime(2024, 1, 1) + dt.timedelta(minutes=luck.randrange(4 * 365 * 24 * 60)))
                for usage in (some_usage(luck, listing.model), Usage(1000, 100)):
                    assert listing.cost(usage) == library_cost(listing.provider, listing.model, usage)
                costs.add(listing.cost(Usage(1000, 100)))
            changed += len(costs) > 1
    assert changed > 3
