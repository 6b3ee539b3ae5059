"""Token metrics as a cross-check: if they hold more tokens than the calls do, calls are missing."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Protocol

from msgspec import Struct, field

from otelcost.core import traits
from otelcost.core.doubts import METRICS_SHOW_MORE, Doubt
from otelcost.core.memo import Memo
from otelcost.core.observations import Call, Claim, Observation
from otelcost.core.times import HOUR, is_dated
from otelcost.core.usage import MOST_PROVISIONAL

_MOST_POINTS_KNOWN = 256  # of one series
maker = Memo[str, str](lambda scope: re.split(r"[._ ]", scope.removeprefix("com."))[0]).__getitem__

Hours = dict[int, list[int]]  # input and output tokens
# The calls' tokens by the hour of their start, under each resource and each maker of a scope that saw them.
Counted = dict[int | str, Hours]


def count(counted: Counted, calls: Iterable[Call], sign: int = 1) -> Counted:
    for call in calls:
        claim, hour = call.claim, call.start // HOUR if is_dated(call.start) else 0
        witnesses: set[int | str] = {claim.resource, maker(claim.scope)}
        output = claim.usage.output
        for each in call.merged:
            witnesses |= {each.resource, maker(each.scope)}
            output += MOST_PROVISIONAL  # a copy's metrics may have the inflated count that its span had
        for witness in witnesses:
            _add(counted.setdefault(witness, {}), hour, sign * claim.usage.input, sign * output)
    return counted


def _add(hours: Hours, hour: int, tokens_in: int, out: int) -> None:
    tokens = hours.setdefault(hour, [0, 0])
    tokens[0] += tokens_in
    tokens[1] += out


MeterKey = tuple[int, str]  # a resource, and a scope with the instrument's name


class Series(Struct):
    hours: list[int] = field(default_factory=list)  # of a cumulative one: those in which it has a point, in order
    totals: dict[int, tuple[int, int]] = field(default_factory=dict)  # at the end of each
    points: list[str] = field(default_factory=list)  # of any other: the latest, to tell one that is sent again


class Meter(Struct):
    """One instrument of one resource. Two instruments may count the same calls, so each is checked alone."""

    service: str
    is_cumulative: bool
    tokens: Hours = field(default_factory=dict)
    starts: dict[int, int] = field(default_factory=dict)  # the earliest of each hour's points
    doubts: set[Doubt] = field(default_factory=set)


class News(Struct):
    """What a check has learnt since it was saved."""

    counted: Counted = field(default_factory=dict)
    meters: dict[MeterKey, Meter] = field(default_factory=dict)
    series: dict[str, Series] = field(default_factory=dict)


class Memory(Protocol):
    def counted(self, witness: int | str) -> Hours: ...
    def meters(self, witness: int | str) -> dict[MeterKey, Meter]: ...
    def series(self, series_id: str) -> Series | None: ...


class MetricCheck:
    """Points and calls may come in any order, and calls may be taken out again."""

    def __init__(self, memory: Memory | None = None) -> None:
        self.doubts: set[Doubt] = set()
        self.news = News()
        self._memory = memory
        self._counted: Counted = {}  # whole, for the witnesses that a meter has asked about
        self._meters: dict[MeterKey, Meter] = {}
        self._meters_of: dict[int | str, set[MeterKey]] = {}
        self._stale: set[MeterKey] = set()

    def mark_saved(self) -> None:
        self.news = News()

    def add_calls(self, counted: Counted) -> None:
        for witness, hours in counted.items():
            _add_hours(self.news.counted.setdefault(witness, {}), hours)
            if witness in self._counted:
                _add_hours(self._counted[witness], hours)
            self._stale |= self._watching(witness)

    def add_points(self, series_id: str, points: Iterable[Observation]) -> None:
        series = self.news.series.get(series_id) or (self._memory and self._memory.series(series_id)) or Series()
        self.news.series[series_id], known = series, set(series.points)
        for point in points:
            if not (claim := point.claim) or point.span_id in known:
                continue
            meter, hour = self._meter(claim), point.end // HOUR
            meter.starts[hour] = min(point.start, meter.starts.get(hour, point.start))
            if claim.traits & traits.CUMULATIVE:
                _raise_total(meter.tokens, series, hour, (claim.usage.input, claim.usage.output))
            else:
                meter.is_cumulative = False
                known.add(point.span_id)
                series.points.append(point.span_id)
                _add(meter.tokens, hour, claim.usage.input, claim.usage.output)
        del series.points[:-_MOST_POINTS_KNOWN]

    def settle(self) -> set[Doubt]:
        """Bring `doubts` up to date. Gives those that came or went."""
        changed: set[Doubt] = set()
        for resource, scope in self._stale:
            meter = self._meters[resource, scope]
            # A program may give its metrics another resource than its spans.
            counted = self._hours_of(resource) or self._hours_of(maker(scope))
            before, meter.doubts = meter.doubts, set(_shortfalls(meter, counted, f"{resource:x} {scope}"))
            if before != meter.doubts:
                changed |= before ^ meter.doubts
                self.news.meters[resource, scope] = meter
        self._stale.clear()
        self.doubts ^= changed
        return changed

    def _meter(self, claim: Claim) -> Meter:
        key = claim.resource, claim.scope
        for witness in (claim.resource, maker(claim.scope)):
            self._watching(witness).add(key)
        if key not in self._meters:
            self._meters[key] = Meter((claim.resource_labels or {}).get("service", ""), True)
        self._stale.add(key)
        return self.news.meters.setdefault(key, self._meters[key])

    def _watching(self, witness: int | str) -> set[MeterKey]:
        if witness not in self._meters_of:
            known = self._memory.meters(witness) if self._memory else {}
            self._meters_of[witness] = set(known)
            for key in known.keys() - self._meters.keys():
                self._meters[key] = known[key]
                self.doubts |= known[key].doubts
        return self._meters_of[witness]

    def _hours_of(self, witness: int | str) -> Hours:
        if witness not in self._counted:
            self._counted[witness] = self._memory.counted(witness) if self._memory else {}
            _add_hours(self._counted[witness], self.news.counted.get(witness, {}))
        return self._counted[witness]


def _add_hours(own: Hours, more: Hours) -> None:
    for hour, tokens in more.items():
        _add(own, hour, *tokens)
        if own[hour] == [0, 0]:
            del own[hour]


def _raise_total(tokens: Hours, series: Series, hour: int, total: tuple[int, int]) -> None:
    """What an hour adds is its total less that of the hour before."""
    at = bisect_left(series.hours, hour)
    if hour not in series.totals:
        series.hours.insert(at, hour)
    known = series.totals.get(hour, series.totals[series.hours[at - 1]] if at else (0, 0))
    series.totals[hour] = total = max(total, series.totals.get(hour, total))
    _add(tokens, hour, total[0] - known[0], total[1] - known[1])
    for following in series.hours[at + 1 : at + 2]:
        _add(tokens, following, known[0] - total[0], known[1] - total[1])


def _shortfalls(meter: Meter, counted: Hours, source: str) -> Iterator[Doubt]:
    """A call is in the metrics some time after it starts, so tokens that are not yet claimed carry over."""
    spare_in = spare_out = reported = 0
    for hour in sorted(meter.tokens.keys() | counted.keys()):
        called, claimed = counted.get(hour, (0, 0)), meter.tokens.get(hour, (0, 0))
        spare_in, spare_out = spare_in + called[0] - claimed[0], spare_out + called[1] - claimed[1]
        if spare_in < 0 or spare_out < 0:
            start = max(meter.starts.get(hour, 0), reported * HOUR if meter.is_cumulative else 0)
            labels = (("service", meter.service),) if meter.service else ()
            yield Doubt(METRICS_SHOW_MORE, "", start, (hour + 1) * HOUR - 1, labels, source)
            spare_in, spare_out = max(spare_in, 0), max(spare_out, 0)
        reported = hour if hour in meter.starts else reported
