"""Resolve observations into calls, each provider request once, and the doubts that belong to no call.

The steps look at different slices of a run, so each can be spread over processes:

1. `find_calls` needs whole traces.
2. `mark_lookalikes` and `merge_by_count` need all the calls that have one input count.
3. `join_by_time` needs the spans of one resource that have no count to match, and the calls that step 2 held for them.
4. `unexplained` needs the shortfalls of step 1, and the counts that came late in step 3.
5. `doubts_from_metrics` needs the points of token metrics, and the tokens of every call.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct, field

from otelcost.accounting.duplicates import merge_copies
from otelcost.accounting.lookalikes import mark_lookalikes
from otelcost.accounting.losses import LateCounts, Shortfall, late_counts
from otelcost.accounting.metric_check import Counted, MetricCheck, count
from otelcost.accounting.missing_parents import LEAST_KINDS, missing_parents
from otelcost.accounting.overlaps import (
    MAY_MATCH_BY_TIME,
    OverlapFilter,
    interval,
    is_matched_by_time,
    join_by_time,
    witnesses_of,
)
from otelcost.accounting.traces import calls_in_trace
from otelcost.core.doubts import Doubt, sampling_doubts
from otelcost.core.observations import Call, SpanKey, Traces
from otelcost.core.token_metrics import SERIES_MARK


class Resolution(Struct):
    calls: list[Call] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)


class Candidates(Struct):
    """Calls whose copies in other places are still to be found."""

    calls: list[Call]
    shortfalls: list[Shortfall]
    doubts: set[Doubt]
    points: Traces  # of token metrics


def resolve(traces: Traces) -> Resolution:
    """All the steps in one process. The calls do not depend on the order of the spans; their own order may."""
    found = find_calls(traces)
    mark_lookalikes(split_by_match(found.calls)[0])
    merged = merge(found.calls)
    if found.points:
        found.doubts |= doubts_from_metrics(found.points, [count({}, merged.calls)])
    lost = unexplained(found.shortfalls, counts_that_came_late(merged.calls)) if found.shortfalls else []
    return Resolution(merged.calls, sorted({*found.doubts, *merged.doubts, *lost}))


def find_calls(traces: Traces) -> Candidates:
    found = Candidates([], [], set(), {})
    for trace_id, observations in traces.items():
        if trace_id.startswith(SERIES_MARK):
            found.points[trace_id] = observations
            continue
        of_trace = calls_in_trace(trace_id, observations)
        found.calls += of_trace.calls
        found.shortfalls += of_trace.shortfalls
        if len(observations) > LEAST_KINDS and (doubt := missing_parents(trace_id, observations)):
            found.doubts.add(doubt)
    if sampled := [seen for observations in traces.values() for seen in observations if seen.threshold]:
        found.doubts |= sampling_doubts(sampled)
    return found


def merge(calls: list[Call]) -> Resolution:
    """Steps 2 and 3."""
    by_count, by_time = split_by_match(calls)
    final, held = merge_by_count(by_count, OverlapFilter(map(interval, by_time), witnesses_of(by_count)))
    joined, doubts = join_by_time(by_time + held)
    return Resolution(final + joined, doubts)


def split_by_match(calls: list[Call]) -> tuple[list[Call], list[Call]]:
    """The calls whose copies are found by their count, and those whose copies are found by their time."""
    by_count: list[Call] = []
    by_time: list[Call] = []
    for call in calls:
        (by_time if call.claim.traits & MAY_MATCH_BY_TIME and is_matched_by_time(call) else by_count).append(call)
    return by_count, by_time


def merge_by_count(calls: list[Call], overlaps: OverlapFilter) -> tuple[list[Call], list[Call]]:
    """The calls that are final, and those that step 3 needs."""
    return overlaps.split(merge_copies(calls))


def counts_that_came_late(calls: Iterable[Call]) -> dict[SpanKey, LateCounts]:
    return {key: counts for call in calls if call.merged and (counts := late_counts(call)) for key in call.spans()}


def doubts_from_metrics(points: Traces, shares: Iterable[Counted]) -> set[Doubt]:
    check = MetricCheck()
    for series_id, of_series in points.items():
        check.add_points(series_id, of_series)
    for share in shares:
        check.add_calls(share)
    return check.settle()


def unexplained(shortfalls: Iterable[Shortfall], late: Mapping[SpanKey, LateCounts]) -> list[Doubt]:
    return [each.doubt for each in shortfalls if not each.is_explained(late.get)]
