"""Calls priced straight from a config, with no trace file between."""

from datetime import datetime

from otelcost.config.settings import load_config
from otelcost.core.money import to_usd
from otelcost.core.observations import Call, Claim
from otelcost.core.times import nanoseconds
from otelcost.core.usage import Usage
from otelcost.pricing.pricer import Pricer

MILLION = 1_000_000


def rate(tokens_in, tokens_out, **more):
    """A config entry. `cache_read=1` is short for `cache_read_per_million=1`."""
    is_price = ("cache", "audio", "reasoning", "image_")
    named = {f"{key}_per_million" if key.startswith(is_price) else key: value for key, value in more.items()}
    return {"input_per_million": tokens_in, "output_per_million": tokens_out, **named}


def pricer(models=None, catalog=False, **settings):
    return Pricer(load_config({"models": models or {}, **settings}).rates(catalog))


def call(model="m", *, at="2026-01-01", traits=0, request_model="", provider="", tier="", cost=0.0, **counts):
    start = nanoseconds(datetime.fromisoformat(at)) if at else 0
    usage = Usage(**counts or {"input": MILLION, "output": MILLION})
    return Call("t", "s", start, start, Claim("app", 0, traits, model, request_model, provider, usage, "", tier, cost))


def outcome(priced_by, one):
    """The dollars, or the reason why there are none."""
    amount = priced_by.cost(one)
    return priced_by.tariff(one).reason if amount is None else to_usd(amount)
