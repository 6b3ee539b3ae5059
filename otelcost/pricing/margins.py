"""How far the bill of a priced call may lie from its cost, and why.

A margin is a card of differences, so it is linear like the formula: a sum of calls has the sum of their margins.
"""

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from fractions import Fraction

from msgspec import Struct

from otelcost.core import traits
from otelcost.core.money import Money
from otelcost.core.observations import Claim
from otelcost.core.units import PARTS, UNIT, UNITS, Unit, Unrated
from otelcost.core.usage import MOST_PROVISIONAL, Usage
from otelcost.pricing.formula import Card

LEAST_CACHED = 1024  # no provider caches a shorter prompt unasked

_CACHES = re.compile(r"gpt|\bo\d|claude|gemini|deepseek|grok|kimi|qwen|glm|nova", re.IGNORECASE)
_REGIONAL_UPLIFT = Fraction(1, 10)


class Why(StrEnum):
    OVERPRICED = "overpriced"
    CACHE_OMITTED = "cache_counts_omitted"
    UNDERPRICED = "underpriced"
    NOT_STATED = "dearer_kind_not_stated"
    SHARE_NOT_STATED = "share_not_stated"
    REGION = "regional_uplift"
    UNCOUNTED_REQUESTS = "uncounted_requests"
    GUESSED = "guessed_usage"
    HIDDEN = "hidden_usage"
    WRITES_OMITTED = "cache_writes_omitted"
    INPUT_OMITTED = "cached_input_omitted"
    CACHE_UNPLACED = "cache_convention_unknown"
    THOUGHTS_OMITTED = "reasoning_omitted"
    UNREAD = "unknown_usage_attributes"
    LOST_ATTRIBUTES = "dropped_attributes"
    INFLATED = "output_overstated"
    DECLINED = "refusal"
    RUNNING_TOTAL = "running_total"
    QUOTED = "possible_copy"
    LOOKALIKE = "lookalike"
    UNPROVEN_COST = "unproven_cost"


_MAY_BE_FREE = {
    traits.DECLINED: Why.DECLINED,
    traits.QUOTED: Why.QUOTED,
    traits.RUNNING_TOTAL: Why.RUNNING_TOTAL,
    traits.LOOKALIKE: Why.LOOKALIKE,
}
_UNBOUNDED = {
    traits.GUESSED: Why.GUESSED,
    traits.HIDDEN_USAGE: Why.HIDDEN,
    traits.OMITS_INPUT: Why.INPUT_OMITTED,
    traits.OMITS_THOUGHTS: Why.THOUGHTS_OMITTED,
}


class Margin(Struct, frozen=True):
    why: Why
    card: Card | None = None  # None when nothing bounds it
    is_below: bool = False
    unit: str = ""  # the one that it is about, if any
    of_reported: bool = False  # its size is the distance from the card's cost to the reported one

    def size(self, usage: Usage, amount: Money) -> Money | None:
        """For calls with this usage and this cost."""
        if self.card is None:
            return None
        return abs(amount - self.card.cost(usage)) if self.of_reported else self.card.cost(usage)


def of_counts(claim: Claim) -> Iterator[Margin]:
    """For any cost but the provider's own charge, which settles these."""
    yield from (Margin(why) for trait, why in _UNBOUNDED.items() if claim.traits & trait)
    if claim.unread:
        yield Margin(Why.UNREAD)


def of_reported(claim: Claim, card: Card | None, against_rates: int) -> Iterator[Margin]:
    """For a cost on the span. `against_rates` is the sign of an unproven one less the card's."""
    if why := _why_free(claim.traits & ~traits.DECLINED):
        yield Margin(why, _only({}), True, of_reported=True)
    if card and against_rates and not (why and against_rates > 0):
        yield Margin(Why.UNPROVEN_COST, card, against_rates > 0, of_reported=True)


def _why_free(found: int) -> Why | None:
    return next((why for trait, why in _MAY_BE_FREE.items() if found & trait), None)


def of_rates(claim: Claim, card: Card, may_be_regional: bool) -> Iterator[Margin]:
    """For a derived cost. They depend only on which counts the call has, and on whether it is long enough to cache."""
    prices = card.prices
    used = [unit for unit in UNITS if getattr(claim.usage, unit.name)]
    yield from _below(claim, card, used)
    if not any(prices.values()):  # a model declared free
        return
    yield from _of_unstated_shares(claim, card, used)
    highest = dict(prices)
    for unit in used:
        why, about, most = _dearest(unit, claim, card)
        if most is None:
            yield Margin(why, unit=about)
        elif most > prices[unit.name]:
            highest[unit.name] = most
            yield Margin(why, _only({unit.name: most - prices[unit.name]}), unit=about)
    if claim.traits & traits.OMITS_WRITES and claim.usage.input >= LEAST_CACHED // 2:
        why, _, most = _dearest(UNIT["cache_write"], claim, card)
        if (most := max(most or 0, prices["cache_write"])) > prices["input"]:
            highest["input"] = most
            yield Margin(Why.WRITES_OMITTED, _only({"input": most - prices["input"]}))
    if claim.traits & traits.CACHE_UNPLACED:
        cached = ("cache_read", "cache_write", *PARTS["cache_read"], *PARTS["cache_write"])
        yield Margin(Why.CACHE_UNPLACED, _only(dict.fromkeys(cached, prices["input"])))
    if claim.traits & traits.LOST_ATTRIBUTES and claim.traits & traits.OMITS_CACHE:
        yield Margin(Why.LOST_ATTRIBUTES)
    if may_be_regional or claim.traits & traits.REGIONAL:
        yield Margin(Why.REGION, _only({name: round(price * _REGIONAL_UPLIFT) for name, price in highest.items()}))
    if claim.traits & traits.SUM and prices["requests"] and claim.usage.requests == 1:
        yield Margin(Why.UNCOUNTED_REQUESTS)


def _below(claim: Claim, card: Card, used: list[Unit]) -> Iterator[Margin]:
    prices = card.prices
    if why := _why_free(claim.traits):
        yield Margin(why, card, True)
        return
    for unit in used:
        rated = UNIT[unit.fallback] if unit.unrated is Unrated.SAME and unit.name in card.undeclared else unit
        if rated.unrated is Unrated.CHEAPER and rated.name in card.undeclared and prices[unit.name]:
            yield Margin(Why.OVERPRICED, _only({unit.name: prices[unit.name]}), True, rated.name)
    if claim.traits & traits.OMITS_CACHE and claim.usage.input >= LEAST_CACHED:
        is_unrated = "cache_read" in card.undeclared
        least = 0 if is_unrated else prices["cache_read"]
        if least < prices["input"] and (not is_unrated or _CACHES.search(claim.model)):
            yield Margin(Why.CACHE_OMITTED, _only({"input": prices["input"] - least}), True)
    if claim.traits & traits.OUTPUT_INFLATED and claim.usage.output > MOST_PROVISIONAL:
        yield Margin(Why.INFLATED, _only({"requests": MOST_PROVISIONAL * prices["output"]}), True)
    elif claim.traits & traits.OUTPUT_INFLATED:
        yield Margin(Why.INFLATED, _only({"output": prices["output"]}), True)


def _of_unstated_shares(claim: Claim, card: Card, used: list[Unit]) -> Iterator[Margin]:
    """Parts that may be cheaper than their whole, and the overlap of two counts, which may go either way."""
    prices, names = card.prices, {unit.name for unit in used}
    for part in UNITS:
        if not part.stated_by or claim.traits & part.stated_by or not names.issuperset(part.part_of):
            continue
        whole, *modality = part.part_of
        change = prices[part.name] - prices[whole] + sum(prices["input"] - prices[name] for name in modality)
        if change < 0 or (change and modality):
            on = modality[0] if modality else whole
            yield Margin(
                Why.SHARE_NOT_STATED,
                _only({on: min(abs(change), prices[on]) if change < 0 else change}),
                change < 0,
                part.name,
            )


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
