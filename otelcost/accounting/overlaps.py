"""Spans that are matched by time, since no input count can match them: those with none or a doubtful one, and
unlinked outer spans.

They join calls of their own resource, so this step can be split by resource.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import NamedTuple
from zlib import crc32

from otelcost.accounting.duplicates import IN_TIME_ORDER, is_proof, join, merge_by_id, merge_overlapping
from otelcost.accounting.losses import lost_spans
from otelcost.accounting.merge import (
    absorb,
    has_scope,
    ids_differ,
    is_counted,
    lacks_the_cache_of,
    outputs_agree,
    same_model,
)
from otelcost.core import traits
from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call, Claim
from otelcost.core.times import HOUR

# A claim with none of these has counts of its own.
MAY_MATCH_BY_TIME = traits.OUTER | traits.NO_USAGE | traits.GUESSED

LONGEST_STREAM = HOUR
STREAM = traits.STREAM_REQUEST | traits.STREAM_LOG
_MOST_OPEN_STREAMS = 256
_MOST_STEPS = 1024
_RESOURCE_SLOTS = 13
_MOST_SLOTS = 1 << 18
_MOST_INTERVALS = 1 << 16
_ANY_SCOPE = None  # it comes first, and spares most calls the look at each scope
_WITNESS_SLOTS = 4093

Witness = tuple[
    int, str, int
]  # a slot for a resource, a scope that records its calls, and their doubts about the input


class Interval(NamedTuple):
    """Enough about such a span to tell which calls it might join."""

    resource: int
    scope: str
    start: int
    end: int
    response_ids: list[str]


def is_matched_by_time(call: Call) -> bool:
    return call.claim.traits & traits.OUTER != 0 or not is_counted(call.claim)


def interval(call: Call) -> Interval:
    return Interval(call.claim.resource, call.claim.scope, call.start, call.end, call.response_ids())


def witnesses_of(calls: list[Call]) -> set[Witness]:
    claims, in_doubt = [call.claim for call in calls], traits.INPUT_IN_DOUBT
    return {(claim.resource % _WITNESS_SLOTS, claim.scope, claim.traits & in_doubt) for claim in claims}


class OverlapFilter:
    """Tells which calls the spans of these intervals might join. All the others are final.

    It is sent with every share of the calls, so its size is bounded: it may hold a call needlessly, but misses none.
    """

    def __init__(self, spans: Iterable[Interval], witnesses: set[Witness]) -> None:
        scopes = Counter(slot for slot, _ in {each[:2] for each in witnesses})
        # Only where two scopes record calls can one with a doubtful input count have a copy.
        self._contested = {slot for slot, _, is_in_doubt in witnesses if is_in_doubt and scopes[slot] > 1}
        ids: list[str] = []
        intervals: dict[tuple[int, str | None], list[tuple[int, int]]] = {}
        for resource, scope, start, end, response_ids in spans:
            intervals.setdefault((resource % _RESOURCE_SLOTS, scope), []).append((start, end))
            intervals.setdefault((resource % _RESOURCE_SLOTS, _ANY_SCOPE), []).append((start, end))
            ids += response_ids
        self._id_slots = bytearray(min(32 * len(ids) + 1, _MOST_SLOTS))
        for response_id in ids:
            self._id_slots[crc32(response_id.encode()) % len(self._id_slots)] = 1

        step = sum(map(len, intervals.values())) // _MOST_INTERVALS + 1  # this many neighbours become one
        self._busy: dict[int, list[tuple[str | None, array[int], array[int]]]] = {}
        for (resource, lane), times in sorted(intervals.items(), key=lambda item: item[0][1] is not _ANY_SCOPE):
            starts, ends = zip(*sorted(times), strict=True)
            latest = list(accumulate(ends, max))
            coarse = array("Q", starts[::step]), array("Q", [*latest[step - 1 :: step], latest[-1]])
            self._busy.setdefault(resource, []).append((lane, *coarse))

    def split(self, calls: list[Call]) -> tuple[list[Call], list[Call]]:
        """The calls that are final, and those that such a span may yet join."""
        final: list[Call] = []
        held: list[Call] = []
        busy, contested, slots = self._busy, self._contested, self._id_slots
        for call in calls:
            claim = call.claim
            is_held = claim.traits & STREAM or (
                claim.resource % _WITNESS_SLOTS in contested and _may_differ_by_the_cache(claim)
            )
            if busy and not is_held:
                is_held = self._overlaps(call)
                for each in call.response_ids() if call.merged else (claim.response_id,):
                    is_held = is_held or (each != "" and slots[crc32(each.encode()) % len(slots)])
            (held if is_held else final).append(call)
        return final, held

    def _overlaps(self, call: Call) -> bool:
        claim = call.claim
        for scope, starts, latest_ends in self._busy.get(claim.resource % _RESOURCE_SLOTS, ()):
            if scope != claim.scope:
                begun = bisect_right(starts, call.end)
                is_near = begun and latest_ends[begun - 1] >= call.start
                if scope is _ANY_SCOPE:
                    if not is_near:
                        return False
                elif is_near and not has_scope(call, scope):
                    return True
        return False


def join_by_time(calls: list[Call]) -> tuple[list[Call], list[Doubt]]:
    """Resolve such spans against each other and against the calls that overlap them."""
    by_resource: dict[int, list[Call]] = {}
    for call in calls:
        by_resource.setdefault(call.claim.resource, []).append(call)
    joined: list[Call] = []
    doubts: list[Doubt] = []
    for group in by_resource.values():
        group, lost = _drop_outer_spans(_join_stream_logs(sorted(group, key=IN_TIME_ORDER)))
        doubts += lost
        group = merge_by_id(group, _one_is_blind)
        if any(call.claim.traits & traits.INPUT_IN_DOUBT for call in group):
            group = merge_overlapping(group, _differ_by_the_cache)
        # Two spans without counts may each belong to a call with counts, so those pairs come first.
        joined += merge_overlapping(merge_overlapping(group, _fits_a_counted_call), _fits)
    return joined, doubts


def _fits_a_counted_call(one: Call, other: Call) -> bool:
    return is_matched_by_time(one) != is_matched_by_time(other) and _fits(one, other)


def _may_differ_by_the_cache(claim: Claim) -> bool:
    return bool(claim.traits & traits.INPUT_IN_DOUBT or claim.usage.cache_read or claim.usage.cache_write)


def _differ_by_the_cache(one: Call, other: Call) -> bool:
    """An input count that may leave out the cache is another call's fresh input."""
    less, more = (
        (one.claim, other.claim) if one.claim.usage.input < other.claim.usage.input else (other.claim, one.claim)
    )
    if not less.traits & traits.INPUT_IN_DOUBT or is_matched_by_time(one) or is_matched_by_time(other):
        return False
    has_one_id = less.response_id == more.response_id and is_proof(less.response_id)
    return lacks_the_cache_of(less, more) and (has_one_id or outputs_agree(less, more))


def _one_is_blind(one: Call, other: Call) -> bool:
    return not is_counted(one.claim) or not is_counted(other.claim)


def _fits(one: Call, other: Call) -> bool:
    ours, theirs = one.claim, other.claim
    if (either := ours.traits | theirs.traits) & traits.SIGN:
        return not (either & traits.AGENT_SIGN and either & traits.EMBEDDING)
    if (ours.traits ^ theirs.traits) & traits.FAILED:
        return False
    if is_counted(ours) and is_counted(theirs):
        return (is_matched_by_time(one) or is_matched_by_time(other)) and ours.usage.input == theirs.usage.input
    # With no counts to compare, the model is all the evidence there is.
    return bool(ours.model and theirs.model) or bool(ours.traits & traits.FAILED)


def _join_stream_logs(calls: list[Call]) -> list[Call]:
    """Logfire ends a stream's span when the request returns, and logs the usage when the stream ends."""
    kept: dict[int, Call] = {}
    waiting: dict[str, dict[int, Call]] = {}  # requests by trace; with no parent span, the log has its own trace
    anywhere: dict[int, Call] = {}
    # A log that has merged with another scope's span starts when that span does, maybe before the request.
    for call in sorted(calls, key=lambda call: call.end if call.claim.traits & traits.STREAM_LOG else call.start):
        kept[id(call)] = call
        role = call.claim.traits & STREAM
        if role == traits.STREAM_REQUEST:
            waiting.setdefault(call.trace_id, {})[id(call)] = anywhere[id(call)] = call
        elif role == traits.STREAM_LOG and (
            request := _latest_request(waiting.get(call.trace_id, {}), call) or _latest_request(anywhere, call)
        ):
            del waiting[request.trace_id][id(request)], anywhere[id(request)], kept[id(request)], kept[id(call)]
            # The request has the call's real start, and its place in the trace.
            request.end = max(request.end, call.end)
            absorb(request, call, "logs the end of its stream")
            kept[id(request)] = request
    return sorted(kept.values(), key=IN_TIME_ORDER)


def _latest_request(requests: dict[int, Call], log: Call) -> Call | None:
    for request in islice(reversed(requests.values()), _MOST_OPEN_STREAMS):
        if log.end - request.start > LONGEST_STREAM:
            break
        ours, theirs = request.claim, log.claim
        counts_agree = _one_is_blind(request, log) or ours.usage.input == theirs.usage.input
        if counts_agree and same_model(ours, theirs) and not ids_differ(ours, theirs):
            return request
    return None


def _drop_outer_spans(calls: list[Call]) -> tuple[list[Call], list[Doubt]]:
    """Vercel's outer span repeats one inner span within its interval, or sums them, even with no parent ids."""
    outers = [call for call in calls if call.claim.traits & traits.OUTER and is_counted(call.claim)]
    if not outers:
        return calls, []
    inners = [call for call in calls if not is_matched_by_time(call)]
    starts = [call.start for call in inners]
    gone: set[int] = set()
    doubts = []
    for outer in outers:
        at = bisect_left(starts, outer.start)
        inside = [
            call
            for call in inners[at : min(bisect_right(starts, outer.end), at + _MOST_STEPS)]
            if outer.claim.scope.startswith(call.claim.scope) and not has_scope(call, outer.claim.scope)
            if same_model(outer.claim, call.claim)
        ]
        tokens = outer.claim.usage.input
        if twin := next((call for call in inside if call.claim.usage.input == tokens), None):
            join(twin, outer, "surrounds it with the same counts")
        elif inside and (seen := sum(call.claim.usage.input for call in inside)) < tokens:
            why = f"surrounds it and claims {tokens:,} input tokens where {seen:,} were found: spans were lost"
            doubts.append(lost_spans(outer, inside))
            absorb(inside[0], _without_usage(outer), why)
        elif len(inside) > 1:
            absorb(inside[0], _without_usage(outer), "surrounds it and sums several calls")
        else:
            continue
        gone.add(id(outer))
    return [call for call in calls if id(call) not in gone], doubts


def _without_usage(call: Call) -> Call:
    claim = Claim(call.claim.scope, call.claim.resource, traits.NO_USAGE)
    return Call(call.trace_id, call.span_id, call.start, call.end, claim, call.labels, call.threshold)
