"""Add up priced calls. Tallies of parts of a run add up to the tally of the whole, and can be taken out again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from operator import add, neg
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple

from otelcost.accounting.query import EVERYTHING, TIME_KEYS, Query, getter
from otelcost.core.money import Money, from_reported, to_usd
from otelcost.core.observations import Call
from otelcost.core.times import is_dated
from otelcost.core.usage import ZERO, Usage, total
from otelcost.core.verdict import Bounds
from otelcost.pricing.pricer import CostClass, Pricer, Tariff

GroupKey = tuple[str | None, ...]

_ALL_SAMPLES = 1 << 56
_FINE = 64


class Sum(Struct, frozen=True, gc=False):
    calls: int = 0
    unpriced_calls: int = 0
    failed_calls: int = 0
    amount: Money = 0
    below: Money = 0  # how much lower the bill may be
    above: Money = 0  # how much higher, from the doubts that have a size
    unbounded: int = 0  # the calls and doubts that have none
    at_rates: Money = 0  # the calls that a declared rate covers, at that rate, whatever their class
    dropped: int = 0  # the likely cost of the calls that samplers dropped, in 2^-64 of Money so that it adds exactly
    usage: Usage = ZERO

    @property
    def usd(self) -> Decimal | None:
        """None when no call has a price: unknown is never $0. Refused requests alone are known to cost nothing."""
        is_known = self.calls > self.unpriced_calls or (self.failed_calls and self.is_complete)
        return to_usd(self.amount) if is_known else None

    @property
    def scaled_for_sampling(self) -> Money:
        return self.amount + round(Fraction(self.dropped, 1 << _FINE))

    @property
    def is_complete(self) -> bool:
        return not self.unbounded and not self.above

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.amount - self.below, self.amount, None if self.unbounded else self.amount + self.above)

    @property
    def priced_bounds(self) -> Bounds:
        """Without the doubts that have no size."""
        return Bounds(self.amount - self.below, self.amount, self.amount + self.above)

    def as_doubt(self) -> Sum:
        """What these calls add to a sum that they may or may not belong to."""
        return Sum(above=self.amount + self.above, unbounded=self.unbounded)

    def __add__(self, other: Sum) -> Sum:
        numbers = map(add, astuple(self)[:-1], astuple(other)[:-1])
        return Sum(*numbers, Usage(*map(add, astuple(self.usage), astuple(other.usage))))  # type: ignore[call-arg]

    def __neg__(self) -> Sum:
        return Sum(*map(neg, astuple(self)[:-1]), Usage(*map(neg, astuple(self.usage))))  # type: ignore[call-arg]


NOTHING = Sum()
UNBOUNDED = Sum(unbounded=1)


def total_of(sums: Iterable[Sum]) -> Sum:
    *numbers, usages = zip(*map(astuple, (NOTHING, *sums)), strict=True)
    fields: list[Any] = [*map(sum, numbers), total(usages)]
    return Sum(*fields)


def accumulate[K](sums: dict[K, Sum], more: Iterable[tuple[K, Sum]]) -> None:
    """A sum that comes to nothing is removed."""
    for key, each in more:
        if key not in sums:
            sums[key] = each
        elif (both := sums[key] + each) == NOTHING:
            del sums[key]
        else:
            sums[key] = both


class Tally(Struct):
    lines: dict[Tariff, Sum] = field(default_factory=dict)
    groups: dict[GroupKey, Sum] = field(default_factory=dict)
    undated: Tally | None = None  # the calls that a time range left out, since nobody knows when they ran

    def add(self, other: Tally) -> None:
        accumulate(self.lines, other.lines.items())
        accumulate(self.groups, other.groups.items())
        if other.undated:
            self.undated = self.undated or Tally()
            self.undated.add(other.undated)

    def __neg__(self) -> Tally:
        lines = {tariff: -each for tariff, each in self.lines.items()}
        return Tally(lines, {key: -each for key, each in self.groups.items()}, -self.undated if self.undated else None)


def combined(parts: Iterable[Tally]) -> Tally:
    whole = Tally()
    for part in parts:
        whole.add(part)
    return whole


class Selection(Struct):
    """The calls that a query covers, refused requests included."""

    by_tariff: dict[Tariff, list[Call]]
    undated: Selection | None = None

    def billed(self) -> dict[Tariff, list[Call]]:
        return {tariff: calls for tariff, calls in self.by_tariff.items() if tariff.cost_class is not CostClass.FAILED}


def select(calls: Iterable[Call], pricer: Pricer, query: Query) -> Selection:
    undated = None
    if query.is_timed:
        calls = list(calls)
        if without_time := [call for call in calls if not is_dated(call.start)]:
            timeless = Query(where=tuple(each for each in query.where if each.key not in TIME_KEYS))
            undated = Selection(select(without_time, pricer, timeless).billed())
        if query.since is not None or query.until is not None:
            calls = [call for call in calls if is_dated(call.start) and query.covers(call.start, call.start)]
    alike: dict[Tariff, list[Call]] = defaultdict(list)
    tariff_of = pricer.tariff
    for call in calls:
        alike[tariff_of(call)].append(call)
    for condition in query.where:
        get, holds = getter(condition.key), condition.test()
        alike = {tariff: [call for call in chosen if holds(get(call, tariff))] for tariff, chosen in alike.items()}
    selection = Selection({tariff: chosen for tariff, chosen in alike.items() if chosen})
    # A filter that asks for the calls with no time has them.
    is_asked_for = any(not is_dated(call.start) for some in alike.values() for call in some) if undated else False
    selection.undated = undated if undated and undated.by_tariff and not is_asked_for else None
    return selection


def tally(calls: Iterable[Call], pricer: Pricer, query: Query = EVERYTHING) -> Tally:
    return tally_of(select(calls, pricer, query), query.by)


def tally_of(selection: Selection, by: Sequence[str]) -> Tally:
    result = Tally(undated=tally_of(selection.undated, by) if selection.undated else None)
    getters = [getter(key) for key in by]
    parts: dict[GroupKey, list[Sum]] = defaultdict(list)
    for tariff, chosen in selection.by_tariff.items():
        result.lines[tariff] = add_up(chosen, tariff)
        if getters:
            members: dict[GroupKey, list[Call]] = defaultdict(list)
            columns = [[get(call, tariff) for call in chosen] for get in getters]
            for key, call in zip(zip(*columns, strict=True), chosen, strict=True):
                members[key].append(call)
            for key, grouped in members.items():
                parts[key].append(add_up(grouped, tariff))
    result.groups = {key: total_of(sums) if len(sums) > 1 else sums[0] for key, sums in parts.items()}
    return result


def add_up(calls: list[Call], tariff: Tariff) -> Sum:
    """The sum of calls that share a tariff, and are all bundles or none."""
    cost_class, card = tariff.cost_class, tariff.card
    bundles = [call.bundle for call in calls if call.bundle] if calls[0].bundle else ()
    number = sum([each.calls for each in bundles]) if bundles else len(calls)
    if cost_class is CostClass.FAILED:
        return Sum(failed_calls=number)
    usages = [each.usage for each in bundles] if bundles else [call.claim.usage for call in calls]
    usage = total(usages) if len(usages) > 1 else usages[0]
    if cost_class is CostClass.UNPRICED:
        return Sum(number, number, unbounded=number, usage=usage)
    amount = at_rates = card.cost(usage) if card else 0
    if cost_class is CostClass.REPORTED:
        amount = sum(map(_reported, calls))
    below = above = unbounded = 0
    for margin in tariff.margins:
        if (size := margin.size(usage, amount)) is None:
            unbounded = number
        elif margin.is_below:
            below += size
        else:
            above += size
    dropped = sum([_dropped_with(call, tariff) for call in calls if call.threshold])
    return Sum(number, 0, 0, amount, below, above, unbounded, at_rates, dropped, usage)


def _reported(call: Call) -> Money:
    return call.bundle.cost if call.bundle else from_reported(call.claim.cost)


def _dropped_with(call: Call, tariff: Tariff) -> int:
    is_derived = tariff.card and tariff.cost_class is CostClass.DERIVED
    amount = tariff.card.cost((call.bundle or call.claim).usage) if tariff.card and is_derived else _reported(call)
    return amount * ((call.threshold << _FINE) // (_ALL_SAMPLES - call.threshold))
