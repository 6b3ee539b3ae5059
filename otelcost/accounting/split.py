"""Spend by one key, a column at a time. Far lighter than a tally's groups, for keys with a value for every call."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from heapq import nlargest
from itertools import repeat
from operator import add, attrgetter, mul
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import astuple

from otelcost.accounting.tally import Sum, add_up
from otelcost.core.money import Money, from_reported
from otelcost.core.observations import Call
from otelcost.core.units import UNIT
from otelcost.core.usage import Usage
from otelcost.pricing.formula import Card
from otelcost.pricing.pricer import CostClass, Tariff


class Priced(NamedTuple):
    """The fields of a Sum, for each of some calls that share a tariff. A column of zeros is empty."""

    amounts: Sequence[Money]
    unpriced: Sequence[int]
    below: Sequence[Money]
    above: Sequence[Money]
    unbounded: Sequence[int]

    @classmethod
    def of(cls, calls: list[Call], tariff: Tariff, line: Sum) -> Priced:
        """`line` is their sum."""
        usages, ones = [call.claim.usage for call in calls], [1] * len(calls)
        amounts = _costs(usages, line.usage, [tariff.card]) if tariff.cost_class is CostClass.DERIVED else []
        if tariff.cost_class is CostClass.REPORTED:
            amounts = [from_reported(call.claim.cost) for call in calls]
            sums = [add_up([call], tariff) for call in calls] if line.below or line.above else []
            below, above = [each.below for each in sums], [each.above for each in sums]
        else:
            below, above = (
                _costs(usages, line.usage, [each.card for each in tariff.margins if each.is_below is side])
                if size
                else []
                for side, size in ((True, line.below), (False, line.above))
            )
        return cls(amounts, ones if line.unpriced_calls else [], below, above, ones if line.unbounded else [])


class Split(Struct):
    calls: Counter[Any] = field(default_factory=Counter)
    # As in Priced. `amounts` lacks the values that have no priced call.
    columns: list[dict[Any, int]] = field(default_factory=lambda: [{} for _ in Priced._fields])

    @property
    def amounts(self) -> dict[Any, Money]:
        return self.columns[0]

    def count(self, values: Sequence[Hashable], priced: Priced) -> None:
        """Add calls with these values."""
        is_one = values and values[0] == values[-1] and values.count(values[0]) == len(values)  # an unused label, say
        self.calls.update({values[0]: len(values)} if is_one else values)
        for totals, column in zip(self.columns, priced, strict=True):
            _accumulate(totals, zip(values, [sum(column)] if is_one and column else column, strict=False))

    def add(self, other: Split, rename: Callable[[Any], Hashable] | None = None) -> None:
        for own, theirs in zip((self.calls, *self.columns), (other.calls, *other.columns), strict=True):
            _accumulate(own, zip(map(rename, theirs), theirs.values(), strict=True) if rename else theirs.items())

    def drop(self, value: Hashable) -> None:
        for column in (self.calls, *self.columns):
            column.pop(value, None)

    def sum(self, values: Iterable[Hashable]) -> Sum:
        """With no usage."""
        values = list(values)
        calls, amount, unpriced, below, above, unbounded = (
            sum(map(column.get, values, repeat(0))) for column in (self.calls, *self.columns)
        )
        return Sum(calls, unpriced, 0, amount, below, above, unbounded)

    def incomplete(self) -> set[Any]:
        """The values whose own calls may cost more."""
        *_, above, unbounded = self.columns
        return {value for value, size in above.items() if size} | unbounded.keys()

    def costliest(self, most: int) -> list[Any]:
        """Priced values by amount, then the others by calls. Ties go by name, so that the order is stable."""
        least = min(nlargest(most, self.amounts.values()), default=0)
        ranked = [value for value, amount in self.amounts.items() if amount >= least]
        if len(ranked) < most:
            ranked += self.calls.keys() - self.amounts.keys()
        return sorted(ranked, key=lambda value: (-self.amounts.get(value, -1), -self.calls[value], value or ""))[:most]


def _costs(usages: list[Usage], together: Usage, cards: Iterable[Card | None]) -> list[Money]:
    """The formula is linear, so it can be applied a column at a time, and only to the counts that are in use."""
    costs: Iterable[Money] = repeat(0, len(usages))
    for card in filter(None, cards):
        for unit, in_use, price in zip(UNIT, astuple(together), card.surcharges, strict=True):
            if in_use and price:
                costs = map(add, costs, map(mul, map(attrgetter(unit), usages), repeat(price)))
    return list(costs)


def _accumulate(totals: dict[Any, int], pairs: Iterable[tuple[Hashable, int]]) -> None:
    so_far = totals.get
    for key, number in pairs:
        totals[key] = so_far(key, 0) + number
