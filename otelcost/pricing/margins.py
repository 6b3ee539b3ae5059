"""How far the bill of a priced call may lie from its cost, and why.

A margin is a card of differences, so it is linear like the formula: a sum of calls has the sum of their margins.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from fractions import Fraction

from msgspec import Struct

from otelcost.core import traits
from otelcost.core.money import Money
from otelcost.core.observations import Claim
from otelcost.core.units import PARTS, UNIT, UNITS, Unit, Unrated
from otelcost.pricing.formula import Card

LEAST_CACHED = 1024  # no provider caches a shorter prompt unasked

_REGIONAL_UPLIFT = Fraction(1, 10)


class Why(StrEnum):
    OVERPRICED = "overpriced"
    CACHE_OMITTED = "cache_counts_omitted"
    UNDERPRICED = "underpriced"
    NOT_STATED = "dearer_kind_not_stated"
    REGION = "regional_uplift"
    UNCOUNTED_REQUESTS = "uncounted_requests"
    GUESSED = "guessed_usage"
    HIDDEN = "hidden_usage"


class Margin(Struct, frozen=True):
    why: Why
    card: Card | None = None  # None when nothing bounds it
    is_below: bool = False
    unit: str = ""  # the one that it is about, if any


def of_counts(claim: Claim) -> Iterator[Margin]:
    """For any cost but the provider's own charge, which settles these."""
    if claim.traits & traits.GUESSED:
        yield Margin(Why.GUESSED)
    if claim.traits & traits.HIDDEN_USAGE:
        yield Margin(Why.HIDDEN)


def of_rates(claim: Claim, card: Card, may_be_regional: bool) -> Iterator[Margin]:
    """For a derived cost. They depend only on which counts the call has, and on whether it is long enough to cache."""
    prices = card.prices
    used = [unit for unit in UNITS if getattr(claim.usage, unit.name)]
    for unit in used:
        rated = UNIT[unit.fallback] if unit.unrated is Unrated.SAME and unit.name in card.undeclared else unit
        if rated.unrated is Unrated.CHEAPER and rated.name in card.undeclared and prices[unit.name]:
            yield Margin(Why.OVERPRICED, _only({unit.name: prices[unit.name]}), True, rated.name)
    if claim.traits & traits.OMITS_CACHE and claim.usage.input >= LEAST_CACHED:
        least = 0 if "cache_read" in card.undeclared else prices["cache_read"]
        if least < prices["input"]:
            yield Margin(Why.CACHE_OMITTED, _only({"input": prices["input"] - least}), True)

    if not any(prices.values()):  # a model declared free
        return
    highest = dict(prices)
    for unit in used:
        why, about, most = _dearest(unit, claim, card)
        if most is None:
            yield Margin(why, unit=about)
        elif most > prices[unit.name]:
            highest[unit.name] = most
            yield Margin(why, _only({unit.name: most - prices[unit.name]}), unit=about)
    if may_be_regional:
        yield Margin(Why.REGION, _only({name: round(price * _REGIONAL_UPLIFT) for name, price in highest.items()}))
    if claim.traits & traits.SUM and prices["requests"] and claim.usage.requests == 1:
        yield Margin(Why.UNCOUNTED_REQUESTS)


def _dearest(unit: Unit, claim: Claim, card: Card) -> tuple[Why, str, Money | None]:
    """The most that one of this unit may cost, with the reason and the unit that the reason is about."""
    prices = card.prices
    unstated = [
        part
        for part in map(UNIT.__getitem__, PARTS[unit.name])
        if part.part_of == (unit.name,) and part.stated_by and not claim.traits & part.stated_by
    ]
    # To declare no rate for a part that no span shows is to say that it is not in use.
    declared = [(prices[part.name], part.name) for part in unstated if part.name not in card.undeclared]
    most, dearest = max(declared, default=(0, ""))
    if unit.unrated is not Unrated.DEARER or unit.name not in card.undeclared:
        return Why.NOT_STATED, dearest, most
    if unit.ceiling is None:
        return Why.UNDERPRICED, unit.name, None
    ceiling = max(each.ceiling or 0 for each in (unit, *unstated))
    return Why.UNDERPRICED, unit.name, max(most, round(prices["input"] * ceiling))


def _only(differences: Mapping[str, Money]) -> Card:
    return Card.at(dict.fromkeys(UNIT, 0) | dict(differences))
