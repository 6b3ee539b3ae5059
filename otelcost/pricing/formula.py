"""Counts times rates. The formula is linear, so a sum of calls at one card costs the sum of their costs."""

from collections.abc import Mapping
from operator import mul

from msgspec import Struct
from msgspec.structs import astuple

from otelcost.core.money import Money, from_usd
from otelcost.core.units import UNIT, UNITS, wholes_of
from otelcost.core.usage import Usage
from otelcost.pricing.rates import Prices

_WHOLES = {name: wholes_of(name) for name in UNIT}


class Card(Struct, frozen=True, cache_hash=True):
    """The price of one of each unit."""

    unit_prices: tuple[Money, ...]
    undeclared: frozenset[str]
    # A count includes its parts, so each part only adds what it costs beyond its wholes.
    surcharges: tuple[Money, ...]

    @classmethod
    def of(cls, prices: Prices) -> Card:
        each: dict[str, Money] = {}
        for unit in UNITS:
            declared = prices.get(unit.name)
            each[unit.name] = each.get(unit.fallback, 0) if declared is None else from_usd(declared, unit.per)
        return cls.at(each, frozenset(UNIT.keys() - prices.keys()))

    @classmethod
    def at(cls, each: Mapping[str, Money], undeclared: frozenset[str] = frozenset()) -> Card:
        surcharges: dict[str, Money] = {}
        for name, wholes in _WHOLES.items():
            surcharges[name] = each[name] - sum(surcharges[whole] for whole in wholes)
        return cls(tuple(each[name] for name in UNIT), undeclared, tuple(surcharges.values()))

    @property
    def prices(self) -> dict[str, Money]:
        return dict(zip(UNIT, self.unit_prices, strict=True))

    def cost(self, usage: Usage) -> Money:
        amount: Money = sum(map(mul, astuple(usage), self.surcharges))
        return amount
