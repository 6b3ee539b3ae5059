"""A tally with its doubts. Every total, bound and `complete` that the product shows is read from here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from otelcost.accounting.query import EVERYTHING, TIME_KEYS, Query
from otelcost.accounting.reach import Reach
from otelcost.accounting.tally import NOTHING, GroupKey, Sum, Tally, accumulate, total_of
from otelcost.core import traits
from otelcost.core.doubts import Doubt
from otelcost.core.verdict import Bounds
from otelcost.pricing.pricer import Tariff

_HIDES_TOKENS = traits.NO_INPUT | traits.BAD_COUNT | traits.GUESSED | traits.HIDDEN_USAGE
_HIDES_CALLS = traits.SUM | traits.HIDDEN_USAGE


class Bill:
    """`doubts` may be those of the whole input: the ones that the query cannot reach are left out."""

    def __init__(self, tally: Tally, doubts: Iterable[Doubt] = (), query: Query = EVERYTHING) -> None:
        self.tally = tally
        self.query = query
        self.doubts = query.reaches(doubts)
        self.undated = tally.undated or Tally()

    @cached_property
    def total(self) -> Sum:
        own, undated = (total_of(part.lines.values()) for part in (self.tally, self.undated))
        return own + undated.as_doubt() + Sum(unbounded=len(self.doubts))

    def by_tariff[K](self, key: Callable[[Tariff], K]) -> dict[K, Sum]:
        """By something that a tariff says, such as the model. A call that is missing could have had any."""
        sums: dict[K, Sum] = {}
        accumulate(sums, [(key(tariff), line) for tariff, line in self.tally.lines.items()])
        accumulate(sums, [(key(tariff), line.as_doubt()) for tariff, line in self.undated.lines.items()])
        return {each: own + Sum(unbounded=len(self.doubts)) for each, own in sums.items()} if self.doubts else sums

    def reach(self, by: Sequence[str]) -> Reach:
        """For groups under other keys than the query's. Calls with no time then reach every one."""
        return Reach(by, self.doubts, {}, total_of(self.undated.lines.values()).as_doubt())

    @cached_property
    def groups(self) -> Mapping[GroupKey, Sum]:
        """With a row of no calls for a doubt that reaches no other, so that the rows are never surer than the total."""
        by, sums = self.query.by, self.tally.groups
        if not by:
            return {}
        reach = Reach(by, self.doubts, self.undated.groups or (sums if not TIME_KEYS.keys().isdisjoint(by) else {}))
        if reach.is_empty:
            return sums
        groups = {key: reach.applied(key, each) for key, each in sums.items()}
        for key in reach.unmet(self.undated.groups):
            groups[key] = reach.applied(key, sums.get(key, NOTHING))
        return groups

    @property
    def tokens(self) -> Bounds:
        usage = self.total.usage
        tokens = usage.input + usage.output + usage.compaction_input + usage.compaction_output
        return self._count(tokens, any(map(hides_tokens, self.tally.lines)))

    @property
    def calls(self) -> Bounds:
        return self._count(self.total.calls, any(tariff.traits & _HIDES_CALLS for tariff in self.tally.lines))

    def _count(self, number: int, may_be_more: bool) -> Bounds:
        return Bounds(0, number, None if may_be_more or self.doubts or self.undated.lines else number)


def hides_tokens(tariff: Tariff) -> bool:
    if tariff.card and tariff.traits & traits.NO_USAGE == traits.NO_USAGE:  # it is billed by some other unit
        return False
    return bool(
        tariff.traits & _HIDES_TOKENS or tariff.traits & (traits.NO_OUTPUT | traits.EMBEDDING) == traits.NO_OUTPUT
    )
