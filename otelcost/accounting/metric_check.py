"""Token metrics as a cross-check: if they hold more tokens than the calls do, calls are missing."""

import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from otelcost.core import traits
from otelcost.core.doubts import METRICS_SHOW_MORE, Doubt
from otelcost.core.memo import Memo
from otelcost.core.observations import Call, Observation
from otelcost.core.times import HOUR, is_dated
from otelcost.core.usage import MOST_PROVISIONAL

_MOST_POINTS_KNOWN = 1 << 18  # to tell a point that is sent again
_maker = Memo[str, str](lambda scope: re.split(r"[._ ]", scope.removeprefix("com."))[0]).__getitem__

Hours = dict[int, list[int]]  # input and output tokens
# The calls' tokens by the hour of their start, under each resource and each maker of a scope that saw them.
Counted = dict[int | str, Hours]


def count(counted: Counted, calls: Iterable[Call], sign: int = 1) -> Counted:
    for call in calls:
        claim, hour = call.claim, call.start // HOUR if is_dated(call.start) else 0
        witnesses: set[int | str] = {claim.resource, _maker(claim.scope)}
        output = claim.usage.output
        for each in call.merged:
            witnesses |= {each.resource, _maker(each.scope)}
            output += MOST_PROVISIONAL  # a copy's metrics may have the inflated count that its span had
        for witness in witnesses:
            _add(counted.setdefault(witness, {}), hour, sign * claim.usage.input, sign * output)
    return counted


def _add(hours: Hours, hour: int, tokens_in: int, out: int) -> None:
    tokens = hours.setdefault(hour, [0, 0])
    tokens[0] += tokens_in
    tokens[1] += out


class _Series(Struct):
    hours: list[int] = field(default_factory=list)  # those in which it has a point, in order
    totals: dict[int, tuple[int, int]] = field(default_factory=dict)  # of a cumulative one, at the end of each
    starts: dict[int, int] = field(default_factory=dict)

    def since(self, hour: int) -> int:
        """When the tokens that it reported in this hour can have been used."""
        at = bisect_left(self.hours, hour)
        return self.hours[at - 1] * HOUR if at and self.totals else self.starts[hour]


class _Meter(Struct):
    """One instrument of one resource. Two instruments may count the same calls, so each is checked alone."""

    service: str
    tokens: Hours = field(default_factory=dict)
    series: dict[str, _Series] = field(default_factory=dict)
    doubts: set[Doubt] = field(default_factory=set)


class MetricCheck:
    """Points and calls may come in any order, and calls may be taken out again."""

    def __init__(self) -> None:
        self.doubts: set[Doubt] = set()
        self._counted: Counted = {}
        self._meters: dict[tuple[int, str], _Meter] = {}
        self._meters_of: dict[int | str, set[tuple[int, str]]] = defaultdict(set)
        self._stale: set[tuple[int, str]] = set()
        self._known: set[tuple[str, str]] = set()

    def add_calls(self, counted: Counted) -> None:
        for witness, hours in counted.items():
            own = self._counted.setdefault(witness, {})
            for hour, tokens in hours.items():
                _add(own, hour, *tokens)
                if own[hour] == [0, 0]:
                    del own[hour]
            self._stale.update(self._meters_of.get(witness, ()))

    def add_points(self, series_id: str, points: Iterable[Observation]) -> None:
        if len(self._known) > _MOST_POINTS_KNOWN:
            self._known.clear()
        for point in points:
            if not (claim := point.claim) or (series_id, point.span_id) in self._known:
                continue
            key, hour = (claim.resource, claim.scope), point.end // HOUR
            if key not in self._meters:
                self._meters[key] = _Meter((claim.resource_labels or {}).get("service", ""))
                for witness in (claim.resource, _maker(claim.scope)):
                    self._meters_of[witness].add(key)
            meter = self._meters[key]
            self._stale.add(key)
            series = meter.series.get(series_id) or meter.series.setdefault(series_id, _Series())
            if hour not in series.starts:
                insort(series.hours, hour)
            series.starts[hour] = min(point.start, series.starts.get(hour, point.start))
            if claim.traits & traits.CUMULATIVE:
                _raise_total(meter.tokens, series, hour, (claim.usage.input, claim.usage.output))
            else:
                self._known.add((series_id, point.span_id))
                _add(meter.tokens, hour, claim.usage.input, claim.usage.output)

    def settle(self) -> set[Doubt]:
        """Bring `doubts` up to date. Gives those that came or went."""
        changed: set[Doubt] = set()
        for resource, scope in self._stale:
            meter = self._meters[resource, scope]
            # A program may give its metrics another resource than its spans.
            counted = self._counted.get(resource) or self._counted.get(_maker(scope), {})
            before, meter.doubts = meter.doubts, set(_shortfalls(meter, counted, f"{resource:x} {scope}"))
            changed |= before ^ meter.doubts
        self._stale.clear()
        self.doubts ^= changed
        return changed


def _raise_total(tokens: Hours, series: _Series, hour: int, total: tuple[int, int]) -> None:
    """What an hour adds is its total less that of the hour before."""
    at = bisect_left(series.hours, hour)
    known = series.totals.get(hour, series.totals[series.hours[at - 1]] if at else (0, 0))
    series.totals[hour] = total = max(total, series.totals.get(hour, total))
    _add(tokens, hour, total[0] - known[0], total[1] - known[1])
    for following in series.hours[at + 1 : at + 2]:
        _add(tokens, following, known[0] - total[0], known[1] - total[1])


def _shortfalls(meter: _Meter, counted: Hours, source: str) -> Iterator[Doubt]:
    """A call is in the metrics some time after it starts, so tokens that are not yet claimed carry over."""
    spare_in = spare_out = 0
    for hour in sorted(meter.tokens.keys() | counted.keys()):
        called, claimed = counted.get(hour, (0, 0)), meter.tokens.get(hour, (0, 0))
        spare_in, spare_out = spare_in + called[0] - claimed[0], spare_out + called[1] - claimed[1]
        if spare_in < 0 or spare_out < 0:
            start = min((each.since(hour) for each in meter.series.values() if hour in each.starts), default=0)
            labels = (("service", meter.service),) if meter.service else ()
            yield Doubt(METRICS_SHOW_MORE, "", start, (hour + 1) * HOUR - 1, labels, source)
            spare_in, spare_out = max(spare_in, 0), max(spare_out, 0)
