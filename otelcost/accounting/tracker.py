"""The one incremental resolver: observations in, calls added and withdrawn out.

It has no counting rule of its own. It runs those of `resolve` on the spans that an arrival can affect, so that, fed
in any order and any pieces, it holds what `resolve` gives for them all.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from otelcost.accounting.growing_trace import GrowingTrace
from otelcost.accounting.lookalikes import Lookalikes
from otelcost.accounting.losses import LateCounts, Shortfall, late_counts
from otelcost.accounting.metric_check import MetricCheck, count
from otelcost.accounting.missing_parents import LEAST_KINDS, MissingParents
from otelcost.accounting.neighbours import Neighbours
from otelcost.accounting.overlaps import STREAM
from otelcost.accounting.resolve import Resolution, merge
from otelcost.core import traits
from otelcost.core.doubts import Doubt, sampling_doubts
from otelcost.core.observations import Call, Observation, SpanKey, Traces
from otelcost.core.token_metrics import SERIES_MARK, without_metrics


class Change(Struct):
    """A call that has changed is withdrawn as it was, and added as it is."""

    withdrawn: list[Call] = field(default_factory=list)
    added: list[Call] = field(default_factory=list)
    settled: set[Doubt] = field(default_factory=set)
    raised: set[Doubt] = field(default_factory=set)


class _Group:
    """The candidates that are one call."""

    __slots__ = ("call", "doubts", "members")

    def __init__(self, call: Call, members: list[Call]) -> None:
        self.call = call
        self.members = members
        self.doubts: tuple[Doubt, ...] = ()


class Tracker:
    def __init__(self, metrics: MetricCheck | None = None) -> None:
        """`metrics` is for a check that outlives this tracker. Otherwise one is begun when the first point comes."""
        self.spans = 0
        self._metrics = metrics
        self._lookalikes = Lookalikes()
        self.doubts: set[Doubt] = set()
        self._traces: dict[str, GrowingTrace] = {}
        self._parents: dict[str, tuple[MissingParents, Doubt | None]] = {}
        self._candidates: dict[SpanKey, Call] = {}  # the calls as their own traces give them
        self._groups: dict[SpanKey, _Group] = {}  # of each candidate
        self._neighbours: Neighbours[tuple[SpanKey, bool]] = Neighbours()  # candidates, and (True) merged calls
        self._shortfalls: dict[Doubt, Shortfall] = {}
        self._awaiting: dict[SpanKey, Doubt] = {}

    def __contains__(self, trace_id: str) -> bool:
        return trace_id in self._traces

    def resolution(self) -> Resolution:
        doubts = self.doubts | self._metrics.doubts if self._metrics else self.doubts
        return Resolution([group.call for group in dict.fromkeys(self._groups.values())], sorted(doubts))

    def candidates(self) -> Iterable[Call]:
        return self._candidates.values()

    def add(self, traces: Traces) -> Change:
        """Any spans and points, which may repeat earlier ones."""
        series_ids = [trace_id for trace_id in traces if trace_id.startswith(SERIES_MARK)]
        if series_ids and not self._metrics:
            calls, self._metrics = self.resolution().calls, MetricCheck()
            self._metrics.add_calls(count({}, calls))
        change = self.add_spans(without_metrics(traces) if series_ids else traces)
        if metrics := self._metrics:
            for series_id in series_ids:
                metrics.add_points(series_id, traces[series_id])
            metrics.add_calls(count(count({}, change.added), change.withdrawn, -1))
            for doubt in metrics.settle():
                (change.raised if doubt in metrics.doubts else change.settled).add(doubt)
        return change

    def add_spans(self, traces: Traces) -> Change:
        """Without telling the check of the metrics, as for spans that it has seen before."""
        old: dict[SpanKey, Call] = {}
        new: dict[SpanKey, Call] = {}
        standing: dict[Doubt, bool] = {}  # the doubts that may have changed, and whether each now stands
        for trace_id, observations in traces.items():
            self.spans += len(observations)
            trace = self._traces.get(trace_id) or self._traces.setdefault(trace_id, GrowingTrace(trace_id))
            before, after = trace.add(observations)
            old.update({call.key: call for part in before for call in part.calls})
            new.update({call.key: call for part in after for call in part.calls})
            for part in before:
                for shortfall in part.shortfalls:
                    del self._shortfalls[shortfall.doubt]
                    standing[shortfall.doubt] = False
            for part in after:
                for shortfall in part.shortfalls:
                    self._shortfalls[shortfall.doubt] = shortfall
                    self._awaiting |= {(trace_id, span_id): shortfall.doubt for span_id in shortfall.awaited}
                    standing[shortfall.doubt] = True
            standing |= dict.fromkeys(sampling_doubts(observations), True)
            if len(trace.observations) > LEAST_KINDS:
                standing |= self._missing_parents(trace_id, trace.observations, observations)

        gone = [key for key in old if key not in new]
        changed = [call for key, call in new.items() if old.get(key) != call]
        withdrawn, added = self._regroup(gone, self._lookalikes.follow(gone, changed))
        for groups, stands in ((withdrawn, False), (added, True)):
            for group in groups:
                standing |= dict.fromkeys(group.doubts, stands)
                if group.call.claim.traits & traits.UNDER_A_CLAIM:
                    awaiting = filter(None, map(self._awaiting.get, group.call.spans()))
                    standing |= {doubt: True for doubt in awaiting if doubt in self._shortfalls}

        change = Change([group.call for group in withdrawn], [group.call for group in added])
        for doubt, stands in standing.items():
            if shortfall_now := self._shortfalls.get(doubt):
                stands = not shortfall_now.is_explained(self._late_counts)
            (change.raised if stands else change.settled).add(doubt)
        change.raised -= self.doubts
        change.settled &= self.doubts
        self.doubts ^= change.raised | change.settled
        return change

    def _missing_parents(self, trace_id: str, whole: list[Observation], new: list[Observation]) -> dict[Doubt, bool]:
        known, before = self._parents.get(trace_id, (None, None))
        parents = known or MissingParents(trace_id)
        after = parents.add(new if known else whole)
        self._parents[trace_id] = parents, after
        return {doubt: doubt == after for doubt in (before, after) if doubt}

    def _late_counts(self, key: SpanKey) -> LateCounts | None:
        return late_counts(self._groups[key].call) if key in self._groups else None

    def _regroup(self, gone: list[SpanKey], changed: list[Call]) -> tuple[list[_Group], list[_Group]]:
        """The groups that are withdrawn, and those that are added.

        The rules choose greedily, so a group can only be upset by a change next to it. The region that is merged again
        therefore grows until nothing at its edge changes.
        """
        for key in gone:
            del self._candidates[key]
        self._candidates.update({call.key: call for call in changed})
        region = _Region(self._groups, self._neighbours)
        region.take([*gone, *(call.key for call in changed)])
        region.spread([*changed, *_calls_of(region.groups)])
        steps = 1
        while True:
            groups = _merged([self._candidates[key] for key in region.keys if key in self._candidates])
            added = [group for group in groups if not _is_same(group, self._groups.get(group.call.key))]
            kept = {group.call.key for group in groups} - {group.call.key for group in added}
            withdrawn = [group for group in region.groups if group.call.key not in kept]
            if not region.spread(_calls_of([*withdrawn, *added]), steps):
                break
            steps *= 2  # so that a long run of upsets takes few rounds

        for group in withdrawn:
            self._neighbours.drop((group.call.key, True))
        for key in gone:
            self._neighbours.drop((key, False))
            del self._groups[key]
        for group in added:
            is_merged = len(group.members) > 1
            is_paired = is_merged and group.call.claim.traits & STREAM == STREAM
            for member in group.members:
                self._groups[member.key] = group
                self._neighbours.put((member.key, False), member, is_paired)
            if is_merged:
                self._neighbours.put((group.call.key, True), group.call)
        return withdrawn, added


class _Region:
    """Whole groups, and the new candidates that are in none yet."""

    def __init__(self, groups: dict[SpanKey, _Group], neighbours: Neighbours[tuple[SpanKey, bool]]) -> None:
        self.keys: dict[SpanKey, None] = {}
        self.groups: list[_Group] = []
        self._group_of = groups
        self._neighbours = neighbours
        self._searched: dict[SpanKey, Call] = {}

    def take(self, keys: Iterable[SpanKey]) -> list[_Group]:
        known = len(self.groups)
        for key in keys:
            if key in self.keys:
                continue
            self.keys[key] = None
            if group := self._group_of.get(key):
                self.groups.append(group)
                self.keys.update(dict.fromkeys(member.key for member in group.members))
        return self.groups[known:]

    def spread(self, calls: Iterable[Call], steps: int = 1) -> bool:
        """Take in the groups this many steps from these calls. False if there were none."""
        known = len(self.groups)
        while calls:
            found = self.take(key for call in filter(self._is_new, calls) for key, _ in self._neighbours.near(call))
            steps -= 1
            # What an outer span is depends on every call within it, and not only on the one that it joined.
            calls = [call for call in _calls_of(found) if steps > 0 or call.claim.traits & traits.OUTER]
        return len(self.groups) > known

    def _is_new(self, call: Call) -> bool:
        is_new = self._searched.get(call.key) is not call
        self._searched[call.key] = call
        return is_new


def _merged(candidates: list[Call]) -> list[_Group]:
    by_key = {call.key: call for call in candidates}
    resolution = merge([call.copy() for call in candidates])
    groups = []
    for call in resolution.calls:
        own = by_key[call.key]
        if len(call.merged) == len(own.merged):
            groups.append(_Group(own, [own]))
        else:
            groups.append(_Group(call, [by_key[key] for key in call.spans() if key in by_key]))
    if doubts := {(doubt.trace_id, doubt.source): doubt for doubt in resolution.doubts}:
        for group in groups:
            group.doubts = tuple(doubts[member.key] for member in group.members if member.key in doubts)
    return groups


def _is_same(group: _Group, other: _Group | None) -> bool:
    return other is not None and (group.call, group.members, group.doubts) == (other.call, other.members, other.doubts)


def _calls_of(groups: Iterable[_Group]) -> Iterator[Call]:
    for group in groups:
        yield from group.members
        if len(group.members) > 1:
            yield group.call
