"""One genai-prices model as our rates. What the formula cannot express is left unpriced, never priced low."""

from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from otelcost.config.rates import time_of_day
from otelcost.core.times import nanoseconds
from otelcost.core.units import SIDE, UNITS
from otelcost.pricing.rates import Prices, Rate, Window, is_flat

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_UNIT_OF = {key: unit for unit in UNITS for key in unit.catalog}
# A fee for a hosted tool, apart from the model's tokens. No span counts its uses.
_TOOL_FEES = ("storage_searches_kcount",)
_TIER_KEYS = ("service_tier", "processing", "speed")
_EPOCH = date(1970, 1, 1)


def rates_of(model: ModelInfo, *, with_tiers: bool, is_embedding: bool) -> tuple[Rate, ...]:
    """A rate for each day on which any of the model's prices changed."""
    variants = (model.price_variants or []) if with_tiers else []
    conditional = model.prices if isinstance(model.prices, list) else []
    constraints: list[Any] = [each.constraint for each in conditional] + [each.constraint for each in variants]
    days = {_EPOCH} | {each.start_date for each in constraints if hasattr(each, "start_date")}
    hours = sorted(
        {edge for each in constraints if hasattr(each, "start_time") for edge in (each.start_time, each.end_time)},
        key=time_of_day,
    )
    # The catalogue's own look-up resolves its precedence rules. We only ask at each moment of change.
    implied = _implied(model, is_embedding)
    rates: list[Rate] = []
    for day in sorted(days):
        midnight = datetime.combine(day, time(), UTC)
        rate = _rate_at(model, midnight, with_tiers, implied)
        windows = [
            Window(time_of_day(opens), time_of_day(closes), during)
            for opens, closes in zip(hours, hours[1:] + hours[:1], strict=True)
            if (during := _rate_at(model, datetime.combine(day, opens), with_tiers, implied)) != rate
        ]
        refused = next((window.rate for window in windows if window.rate.unpriced), None)
        rate = rate if rate.unpriced else refused or replace(rate, windows=tuple(windows))
        if not rates or rate != replace(rates[-1], start=0):
            rates.append(replace(rate, start=nanoseconds(midnight)))
    return tuple(rates)


def _implied(model: ModelInfo, is_embedding: bool) -> Prices:
    """The catalogue omits a price both when it is zero and when it is unknown. These are known to be zero."""
    free = ("input", "output") if model.id.endswith(":free") else ("output",) if is_embedding else ()
    return dict.fromkeys(free, Fraction(0))


def _rate_at(model: ModelInfo, moment: datetime, with_tiers: bool, implied: Prices) -> Rate:
    base = _rate(model.get_prices(moment), implied)
    if base.unpriced or not with_tiers:
        return base
    tiers = {}
    for name, (context, known_from) in _tiers(model).items():
        # Before a tier's first price the catalogue falls back to the standard one, which says nothing about the tier.
        # That first price holds instead, as far back as the standard price beside it does.
        when = max(moment, datetime.combine(known_from, moment.timetz()))
        if when == moment or _rate(model.get_prices(when), implied) == base:
            tier = _rate(model.get_prices(when, context), implied, {above for above, _ in base.long_context})
            if not tier.unpriced:
                tiers[name] = replace(tier, prices=_less_repeats(tier.prices, base.prices))
    return replace(base, tiers=dict(sorted(tiers.items())))


def _tiers(model: ModelInfo) -> dict[str, tuple[Any, date]]:
    """How to ask for each tier, and the day of its first price."""
    found: dict[str, tuple[Any, date]] = {}
    for variant in model.price_variants or ():
        (key, name), *more = variant.when.items()
        start = getattr(variant.constraint, "start_date", _EPOCH)
        if not more and key in _TIER_KEYS and name != "default" and (name not in found or start < found[name][1]):
            found[name] = variant.when, start
    return found


def _rate(price: ModelPrice, implied: Prices, thresholds: set[int] | None = None) -> Rate:
    """Every token price is spelled out at every threshold, so that none is scaled from another."""
    given = {key: value for key, value in vars(price).items() if value is not None and key not in _TOOL_FEES}
    if foreign := sorted(given.keys() - _UNIT_OF.keys()):
        return Rate({}, unpriced=f"its list price has a charge that spans do not count ({', '.join(foreign)})")

    def at(size: int) -> Prices:
        found = dict(implied)
        for key, unit in _UNIT_OF.items():
            if key in given:
                found[unit.name] = _at_size(given[key], size) * unit.per / unit.catalog[key]
        if "image_input" in found and "output" in found:  # the plain output price of an image model is for images
            found.setdefault("image_output", found["output"])
        return {unit.name: found[unit.name] for unit in UNITS if unit.name in found}

    if not is_flat(at(0)) and (missing := [side for side in ("input", "output") if side not in at(0)]):
        return Rate({}, unpriced=f"the catalogue gives it no {' or '.join(missing)} price")
    own = {step.start for value in given.values() for step in getattr(value, "tiers", ())}
    steps = sorted(own | (thresholds or set()))
    return Rate(at(0), tuple((above, _less_repeats(at(above + 1), at(0))) for above in steps))


def _less_repeats(prices: Prices, inherited: Prices) -> Prices:
    """Only the prices of what is not a token are inherited as they are."""
    return {name: price for name, price in prices.items() if name in SIDE or price != inherited.get(name)}


def _at_size(price: Any, input_tokens: int) -> Fraction:
    if isinstance(price, Decimal):
        return Fraction(price)
    return Fraction(next((step.price for step in reversed(price.tiers) if input_tokens > step.start), price.base))
