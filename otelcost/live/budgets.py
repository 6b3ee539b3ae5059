"""Budgets for a day or a month: what each group has spent, and which levels that has crossed."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from hashlib import blake2b
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from otelcost.accounting.query import TIME_KEYS, Query, known_value
from otelcost.accounting.reach import Reach
from otelcost.accounting.running_bill import difference
from otelcost.accounting.tally import NOTHING, GroupKey, Sum, accumulate
from otelcost.accounting.tracker import Change
from otelcost.config.serve import PeriodBudget
from otelcost.core.doubts import (
    DAMAGED,
    DELETED,
    KEY_UNKNOWN,
    LOST_SPANS,
    METRICS_SHOW_MORE,
    SAMPLED,
    UNREADABLE_INPUT,
    Doubt,
)
from otelcost.core.money import dollars, from_usd, to_usd
from otelcost.core.observations import Call
from otelcost.core.times import SECOND, is_dated, nanoseconds
from otelcost.core.verdict import Limit, Verdict
from otelcost.ledger.follower import ARRIVED
from otelcost.pricing.pricer import Pricer
from otelcost.reports.build import row_fields
from otelcost.reports.model import Row
from otelcost.reports.outline import in_words
from otelcost.reports.words import count, listed

Kind = Literal["warning", "exceeded", "unverifiable"]

MOST_GROUPS_SHOWN = 20
STATES = ("ok", "warning", "exceeded", "unverifiable")
# The span that prices a call may be just behind the one that could not.
SETTLING_SECONDS = 5

_MISSING = {
    UNREADABLE_INPUT: "the server refused spans",
    DAMAGED: "the ledger is damaged",
    DELETED: "retention has deleted spans",
    KEY_UNKNOWN: "calls have no value for {keys}, which is misspelt, not sent, or was not kept",
    LOST_SPANS: "spans were lost",
    SAMPLED: "spans were sampled",
    METRICS_SHOW_MORE: "token metrics show more than the calls",
}


class Alert(Struct, tag_field="schema", tag="otelcost.alert.v1"):
    id: str
    kind: Kind
    budget: str
    period: str
    group: dict[str, str | None]
    level_percent: Decimal | None
    limit_usd: Decimal
    spent_usd: Decimal
    low_usd: Decimal
    high_usd: Decimal | None
    complete: bool
    text: str


class GroupStanding(NamedTuple):
    group: GroupKey
    row: Row
    state: str


class Standing(NamedTuple):
    """A budget in its current period."""

    budget: PeriodBudget
    period: str
    groups_by_state: Counter[str]
    top: list[GroupStanding]


class BudgetWatch:
    """A key is a period and then a group. For a budget with groups, the period alone stands for all of them."""

    def __init__(self, budget: PeriodBudget, pricer: Pricer, now: float) -> None:
        self._budget = budget
        self._pricer = pricer
        self._limit = Limit(from_usd(budget.limit_usd))
        self._levels = [(level, from_usd(budget.limit_usd * level / 100)) for level in sorted(set(budget.warn_at))]
        self._query = replace(budget.query(), by=(budget.period, *budget.by))
        self._period_of = TIME_KEYS[budget.period]
        self._sums: dict[GroupKey, Sum] = {}
        self._strays: dict[GroupKey, Sum] = {}  # calls that arrived in a period, and whose own time says otherwise
        self._doubts: set[Doubt] = set()
        wanted = Query(budget.by, tuple(each for each in self._query.where if not each.test()(None)))
        self._unseen = set(wanted.labels)  # the keys that no call has had
        self._everyone: dict[GroupKey, Sum] = {}  # by period, while there are any
        self._of_keys: set[Doubt] = set()
        self._raised: dict[str | None, set[str]] = {}
        self._changed: set[GroupKey] = set()
        self._in_doubt_since: dict[GroupKey, float] = {}
        self._current = ""
        self.advance(now)

    def advance(self, now: float) -> None:
        """Forget old periods. The one before this stays, as its last calls arrive after it has ended."""
        if (current := self._period_of(int(now) * SECOND)) == self._current:
            return
        today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        before = today - timedelta(days=1)
        if self._budget.period == "month":
            before = (today - timedelta(days=today.day)).replace(day=1)
        self._current, self._since = current, nanoseconds(before)
        previous = self._period_of(self._since)
        self._sums, self._strays = (
            {key: each for key, each in sums.items() if str(key[0]) >= previous} for sums in (self._sums, self._strays)
        )
        self._raised = {period: ids for period, ids in self._raised.items() if str(period) >= previous}
        self._set_doubts(self._doubts)
        self._doubt_the_keys()
        self._changed.update(key for key in self._sums if key[0] == current)

    @property
    def own_query(self) -> Query:
        """For the stored calls that `add_own` needs."""
        return replace(self._query, since=self._since)

    @property
    def stray_query(self) -> Query:
        return replace(self._query, by=(*self._query.by, ARRIVED))

    def add(self, change: Change) -> None:
        self.add_own(change)
        self.add_strays(change)
        if change.raised or change.settled:
            self._set_doubts(self._doubts.union(self._query.reaches(change.raised)) - change.settled)

    def add_own(self, change: Change) -> None:
        own = Change(self._own(change.withdrawn), self._own(change.added))
        self._accumulate(self._sums, own)
        if self._unseen and (own.added or own.withdrawn):
            self._unseen -= {key for call in own.added for key in call.labels or ()}
            accumulate(self._everyone, difference(own, self._pricer, Query(self._query.by[:1])).groups.items())
            self._doubt_the_keys()

    def add_strays(self, change: Change) -> None:
        self._accumulate(self._strays, Change(self._stray(change.withdrawn), self._stray(change.added)))

    def _accumulate(self, sums: dict[GroupKey, Sum], change: Change) -> None:
        groups = difference(change, self._pricer, self._query).groups
        # A call with no value for a key is nobody's so far: a late parent may yet say whose it is.
        accumulate(sums, changed := [(key, each) for key, each in groups.items() if None not in key])
        self._changed.update(key for key, _ in changed)

    def _doubt_the_keys(self) -> None:
        """A key that no call has may be misspelt. That matters once all calls together could break the limit."""
        is_at_stake = self._limit.verdict(self._everyone.get((self._current,), NOTHING).bounds) is not Verdict.HELD
        doubts = {Doubt(KEY_UNKNOWN, source=key) for key in self._unseen if is_at_stake}
        if doubts != self._of_keys:
            self._set_doubts(self._doubts - self._of_keys | doubts)
            self._of_keys = doubts

    def alerts(self, now: float) -> list[Alert]:
        """The crossings that this watch has not yet given."""
        changed, self._changed = self._changed | self._in_doubt_since.keys(), set()
        found = []
        for key in sorted((key for key in changed if str(key[0]) <= self._current), key=str):
            raised, budget = self._raised.setdefault(key[0], set()), self._budget
            for kind, level in self._crossings(key, now):
                subject = (budget.name, budget.by, key[1:], key[0], self._limit.amount, kind, level and float(level))
                identity = blake2b(msgspec.json.encode(subject), digest_size=16).hexdigest()
                if identity not in raised:
                    raised.add(identity)
                    found.append(self._alert(identity, kind, level, key))
        return found

    def standing(self) -> Standing:
        keys = [key for key in self._sums | self._strays if key[0] == self._current]
        if not keys and (not self._budget.by or self._kinds_of_doubt((self._current,))):
            keys = [(self._current,)]
        sums = {key: self._sum(key, self._all_doubts) for key in keys}
        top = heapq.nlargest(MOST_GROUPS_SHOWN, sums, key=lambda key: sums[key].amount)
        rows = [GroupStanding(key[1:], Row(**row_fields(sums[key])), self._state(sums[key])) for key in top]
        return Standing(self._budget, self._current, Counter(map(self._state, sums.values())), rows)

    def _own(self, calls: list[Call]) -> list[Call]:
        return [call for call in calls if call.start >= self._since and is_dated(call.start)]

    def _stray(self, calls: list[Call]) -> list[Call]:
        """Each as if it had started when it arrived."""
        return [
            msgspec.structs.replace(call, start=arrived)
            for call in calls
            if call.labels and (arrived := int(call.labels.get(ARRIVED, 0))) >= self._since
            if not is_dated(call.start) or self._period_of(call.start) != self._period_of(arrived)
        ]

    def _set_doubts(self, doubts: set[Doubt]) -> None:
        self._doubts = {doubt for doubt in doubts if doubt.end >= self._since}
        # One that could be any group's raises one alert, and not one for each group.
        own = [each for each in self._doubts if any(known_value(each, key) for key in self._budget.by)]
        self._all_doubts = Reach(self._query.by, list(self._doubts), {})
        self._own_doubts = Reach(self._query.by, own, {}) if self._budget.by else self._all_doubts
        self._shared_doubts = Reach(self._query.by[:1], list(self._doubts.difference(own)), {})
        self._changed |= {(self._current,), *(self._sums if own else ())}

    def _sum(self, key: GroupKey, doubts: Reach) -> Sum:
        if len(key) < len(self._query.by):
            return self._shared_doubts.applied(key, NOTHING)
        own = self._sums.get(key, NOTHING)
        return doubts.applied(key, own + self._strays[key].as_doubt() if key in self._strays else own)

    def _state(self, spent: Sum) -> str:
        if (verdict := self._limit.verdict(spent.bounds)) is not Verdict.HELD:
            return verdict.value
        return "warning" if self._levels and spent.amount >= self._levels[0][1] else "ok"

    def _crossings(self, key: GroupKey, now: float) -> Iterator[tuple[Kind, Decimal | None]]:
        spent = self._sum(key, self._own_doubts)
        since = self._in_doubt_since.pop(key, now)
        yield from (("warning", level) for level, amount in self._levels if spent.amount >= amount)
        verdict = self._limit.verdict(spent.bounds)
        if verdict is Verdict.EXCEEDED:
            yield "exceeded", Decimal(100)
        elif verdict is Verdict.UNVERIFIABLE:
            if now - since >= SETTLING_SECONDS or (len(key) == 1 and UNREADABLE_INPUT in self._kinds_of_doubt(key)):
                yield "unverifiable", None
            else:
                self._in_doubt_since[key] = since

    def _kinds_of_doubt(self, key: GroupKey) -> set[str]:
        return {
            each.kind
            for each in self._doubts
            if self._period_of(each.start) <= str(key[0]) <= self._period_of(each.end)
        }

    def _alert(self, identity: str, kind: Kind, level: Decimal | None, key: GroupKey) -> Alert:
        budget, period, spent = self._budget, str(key[0]), self._sum(key, self._all_doubts)
        names = dict(zip(budget.by, key[1:], strict=False))
        row = Row(**row_fields(spent)).model_copy(update={"cost_usd": to_usd(spent.amount)})
        news = f"has reached {level}%" if kind == "warning" else "is exceeded"
        if kind == "unverifiable":
            news = f"cannot be verified, as {self._why_unverifiable(key)}"
        whose = "".join(f", {name}={value}" for name, value in names.items())
        text = f"Budget '{budget.name}' ({period}{whose}) {news}"
        if len(names) == len(budget.by):  # else it is about every group at once
            text += f": {in_words(row)} of {dollars(budget.limit_usd)} spent"
        usd = budget.limit_usd, to_usd(spent.amount), row.low_usd, row.high_usd
        return Alert(identity, kind, budget.name, period, names, level, *usd, row.complete, text)

    def _why_unverifiable(self, key: GroupKey) -> str:
        if unbounded := self._sums.get(key, NOTHING).unbounded:
            return f"{count(unbounded, 'call')} had no full price"
        if self._sum(key, self._all_doubts).unbounded and (kinds := self._kinds_of_doubt(key)):
            keys = listed(doubt.source for doubt in self._doubts if doubt.kind == KEY_UNKNOWN)
            return " and ".join(words.format(keys=keys) for kind, words in _MISSING.items() if kind in kinds)
        if strays := self._strays.get(key, NOTHING).calls:
            return f"{count(strays, 'call')} arrived in this period with no time, or with a time far from it"
        return "the bill may be above the limit"
