"""Declared rates, and how long context and service tiers change them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, Protocol

from otelcost.core.teaching import Teachings
from otelcost.core.times import DAY
from otelcost.core.units import SIDE, UNIT

# Dollars for `Unit.per` of each unit, by its name. A unit with no rate is absent.
Prices = Mapping[str, Fraction]

DECLARED = "config"  # the source of a rate that the user wrote
OF_A_SUITE = "suite"  # and of one in the `cost:` block of an eval suite
BLANK = "PRICE"  # not a number, so a pasted line that is not filled in is an error and never a rate of 0

# The price whose change each unit follows, where a tier or long context omits it.
_FOLLOWS = {name: side for name, side in SIDE.items() if name != side}


@dataclass(frozen=True)
class Rate:
    prices: Prices
    long_context: tuple[tuple[int, Prices], ...] = ()  # by ascending threshold
    tiers: Mapping[str, Rate] = field(default_factory=dict)
    start: int = 0  # in force from this time, in nanoseconds since 1970
    windows: tuple[Window, ...] = ()
    unpriced: str = ""  # why there is no price, in a rate that only keeps a wider name from covering the model


class Window(NamedTuple):
    """A rate for part of every day, in nanoseconds since midnight UTC. It may run past midnight."""

    opens: int
    closes: int
    rate: Rate

    def covers(self, time: int) -> bool:
        return (time - self.opens) % DAY < (self.closes - self.opens) % DAY


@dataclass(frozen=True)
class Entry:
    """One declared name, with its rates in order of time."""

    name: str
    rates: tuple[Rate, ...]
    aliases: tuple[str, ...] = ()
    source: str = DECLARED


class Match(NamedTuple):
    entry: Entry
    name: str  # the declared name or alias that matched
    dropped_region: str = ""
    assumed_host: str = ""  # whose list price this is, where the span does not say who served the call


class Catalog(Protocol):
    """List prices. It travels to worker processes with every task, so it holds no data."""

    @property
    def source(self) -> str: ...

    def find(self, model: str, request_model: str = "", provider: str = "") -> Match:
        """Where there is no list price, the entry has no name and its one rate says why."""


@dataclass(frozen=True)
class RateTable:
    entries: tuple[Entry, ...] = ()
    prefer_derived: bool = False
    catalog: Catalog | None = None  # for the models that no entry covers
    teachings: Teachings = ()


def is_flat(prices: Prices) -> bool:
    """Whether it charges by the image, second, character or request, and nothing for tokens."""
    return prices.keys().isdisjoint(SIDE) and any(UNIT[name].stands_alone for name in prices)


def is_whole(prices: Prices, for_embeddings: bool) -> bool:
    return is_flat(prices) or ("input" in prices and (for_embeddings or "output" in prices))


def half_declared(entry: Entry, for_embeddings: bool = False) -> list[str]:
    """The parts of an entry that lack an input or output price, such as `o3 (tier flex)`."""
    for_embeddings = for_embeddings or "embed" in entry.name.lower()
    parts = []
    for rate in every_rate(entry):
        for tier, each in () if rate.unpriced else (("", rate), *rate.tiers.items()):
            for above, prices in ((0, each.prices), *each.long_context):
                if not is_whole(prices, for_embeddings) or is_flat(prices) != is_flat(rate.prices):
                    where = ", ".join(filter(None, (tier and f"tier {tier}", f"above {above:,}" if above else "")))
                    parts.append(f"{entry.name} ({where})" if where else entry.name)
    return list(dict.fromkeys(parts))


def in_force(entry: Entry, time: int) -> Rate | None:
    rate = next((rate for rate in reversed(entry.rates) if rate.start <= time), None)
    return next((window.rate for window in rate.windows if window.covers(time)), rate) if rate else None


def every_rate(entry: Entry) -> list[Rate]:
    return [each for rate in entry.rates for each in (rate, *(window.rate for window in rate.windows))]


def prices_for(rate: Rate, tier: str, input_tokens: int) -> tuple[Prices, int]:
    """The prices of one call, and the long-context threshold that it passed, if any. The tier must be declared."""
    base = rate.prices
    tiered = _override(base, rate.tiers[tier].prices) if tier else base
    if tier and (own := _long_context(rate.tiers[tier], input_tokens)):
        return _override(tiered, own[1]), own[0]
    passed = _long_context(rate, input_tokens)
    if not passed:
        return tiered, 0
    long = _override(base, passed[1])
    return (_compose(base, tiered, long) if tier else long), passed[0]


def thresholds(rate: Rate) -> set[int]:
    return {above for each in (rate, *rate.tiers.values()) for above, _ in each.long_context}


def _long_context(rate: Rate, input_tokens: int) -> tuple[int, Prices] | None:
    return next((step for step in reversed(rate.long_context) if input_tokens > step[0]), None)


def _ratio(changed: Prices, base: Prices, unit: str) -> Fraction:
    return changed[unit] / base[unit] if base.get(unit) and unit in changed else Fraction(1)


def _override(base: Prices, changes: Prices) -> Prices:
    """Input and output are never inherited. Other omitted rates change in step with them."""
    prices = {unit: price for unit, price in base.items() if unit not in ("input", "output")}
    for unit in prices.keys() & _FOLLOWS:
        prices[unit] *= _ratio(changes, base, _FOLLOWS[unit])
    return {**prices, **changes}


def _compose(base: Prices, tiered: Prices, long: Prices) -> Prices:
    """Apply both changes: a tier at half price is half the long-context price too."""
    prices = {}
    for unit in tiered.keys() | long.keys():
        leader = _FOLLOWS.get(unit, unit)
        if unit in tiered and unit in long:
            prices[unit] = long[unit] * _ratio(tiered, base, unit if unit in base else leader)
        elif unit not in ("input", "output"):
            declared, other = (tiered, long) if unit in tiered else (long, tiered)
            prices[unit] = declared[unit] * _ratio(other, base, leader)
    return prices
