"""Where the money went, by kind of unit, and what caching saved."""

from collections import Counter
from collections.abc import Iterator, Mapping

from otelcost.accounting.tally import Sum
from otelcost.core.money import Money, to_usd
from otelcost.core.units import SIDE, UNIT, UNITS, Unrated, wholes_of
from otelcost.core.usage import Usage, own_counts
from otelcost.pricing.formula import Card
from otelcost.pricing.pricer import CostClass, Tariff
from otelcost.reports.model import Item

REPORTED = "reported"
KINDS = {
    "input": "Fresh input",
    "cache_read": "Cache reads",
    "cache_write": "Cache writes",
    "output": "Output",
    "reasoning": "Reasoning",
    **{unit.name: unit.name.capitalize() for unit in UNITS if unit.name not in SIDE},
    "web_search": "Web searches",
    REPORTED: "Reported, not itemised",
}
# A rarer kind of token is shown with the nearest common one.
_KIND_OF = {name: next(each for each in (name, *wholes_of(name)) if each in KINDS) for name in UNIT}
_CACHE = ("cache_read", "cache_write")
_WITHOUT_CACHE = {
    name: next(each for each in wholes_of(name) if _KIND_OF[each] not in _CACHE)
    for name, kind in _KIND_OF.items()
    if kind in _CACHE
}


def charged(usage: Usage, card: Card) -> dict[str, int]:
    """The counts that the card is applied to, none of which overlaps another."""
    return {
        name: number
        for name, number in own_counts(usage).items()
        if number and not (UNIT[name].unrated is Unrated.FREE and name in card.undeclared)
    }


def itemise(lines: Mapping[Tariff, Sum]) -> list[Item]:
    counts: Counter[str] = Counter()
    amounts: Counter[str] = Counter()
    for unit, quantity, prices in _derived(lines):
        counts[_KIND_OF[unit]] += quantity
        amounts[_KIND_OF[unit]] += quantity * prices[unit]
    for tariff, line in lines.items():
        if tariff.cost_class is CostClass.REPORTED:
            counts[REPORTED] += line.usage.input + line.usage.output
            amounts[REPORTED] += line.amount
    return [
        Item(kind=kind, quantity=counts[kind], usd=to_usd(amounts[kind]))
        for kind in KINDS
        if counts[kind] or amounts[kind]
    ]


def saved_by_caching(lines: Mapping[Tariff, Sum]) -> Money:
    """Below zero when the premium on writes is more than the reads have earned back."""
    return sum(
        quantity * (prices[_WITHOUT_CACHE[unit]] - prices[unit])
        for unit, quantity, prices in _derived(lines)
        if unit in _WITHOUT_CACHE
    )


def _derived(lines: Mapping[Tariff, Sum]) -> Iterator[tuple[str, int, dict[str, Money]]]:
    for tariff, line in lines.items():
        if tariff.card and tariff.cost_class is CostClass.DERIVED:
            prices = tariff.card.prices
            yield from ((unit, quantity, prices) for unit, quantity in charged(line.usage, tariff.card).items())
