"""An index of calls that finds, for any call, all those that a counting rule could join it with."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

from otelcost.accounting.duplicates import is_proof
from otelcost.accounting.merge import ids_differ, same_model
from otelcost.accounting.overlaps import LONGEST_STREAM, MAY_MATCH_BY_TIME, STREAM, is_matched_by_time
from otelcost.core import traits
from otelcost.core.observations import Call, Claim

_NO_COUNT, _ANY_COUNT, _STREAMS = -1, -2, -3
_FOUND_BY = attrgetter("start", "end", "claim", "merged")


class _Entry(NamedTuple):
    end: int
    serial: int
    start: int
    claim: Claim
    key: Hashable


class _Timeline:
    """Entries by when they end, which is about the order in which they arrive."""

    __slots__ = ("entries", "longest")

    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self.longest = 0

    def during(self, start: int, end: int) -> list[_Entry]:
        entries = self.entries
        near = entries[bisect_left(entries, (start,)) : bisect_left(entries, (end + self.longest + 1,))]
        return [entry for entry in near if entry.start <= end]


class Neighbours[K: Hashable]:
    def __init__(self) -> None:
        self._serials = count()
        self._entries: dict[K, tuple[Call, int, list[tuple[_Timeline, _Entry]]]] = {}
        self._by_id: dict[str, dict[int, dict[K, None]]] = {}  # then by size
        self._timelines: dict[tuple[int, int], dict[Hashable, _Timeline]] = {}  # by resource and size, then by scope
        # Most resources have one scope, whose times nobody asks for. So they are indexed only once somebody does.
        self._unplaced: dict[int, dict[str, dict[K, None]]] = {}
        self._gateways: set[int] = set()  # resources

    def put(self, key: K, call: Call, is_paired: bool = False) -> None:
        """A span whose call has both halves of a stream no longer waits for one."""
        claim, stream = call.claim, 0 if is_paired else call.claim.traits & STREAM
        if known := self._entries.get(key):
            if known[1] == stream and _FOUND_BY(known[0]) == _FOUND_BY(call):
                return
            self.drop(key)
        self._entries[key] = call, stream, []
        self._unplaced.setdefault(claim.resource, {}).setdefault(claim.scope, {})[key] = None
        if claim.traits & traits.GATEWAY:
            self._gateways.add(claim.resource)
        if stream:
            self._place(key)
        for response_id in call.response_ids():
            self._by_id.setdefault(response_id, {}).setdefault(_size(call), {})[key] = None

    def drop(self, key: K) -> None:
        if known := self._entries.pop(key, None):
            call, _, places = known
            for timeline, entry in places:
                del timeline.entries[bisect_left(timeline.entries, entry[:2])]
            self._unplaced[call.claim.resource].get(call.claim.scope, {}).pop(key, None)
            for response_id in call.response_ids():
                del self._by_id[response_id][_size(call)][key]

    def near(self, call: Call) -> list[K]:
        claim, found = call.claim, list[Any]()
        for response_id in call.response_ids():
            if (by_size := self._by_id.get(response_id)) and is_proof(response_id):
                size = _size(call)
                for each in by_size if size == _NO_COUNT else (size, _NO_COUNT):
                    found += by_size.get(each, ())
        if claim.traits & traits.GATEWAY:
            self._gateways.add(claim.resource)
        if self._gateways:
            for resource in self._unplaced if claim.traits & traits.GATEWAY else self._gateways:
                found += self._during(call, resource) if resource != claim.resource else ()
        return found + self._during(call, claim.resource)

    def _during(self, call: Call, resource: int) -> list[Any]:
        claim, found = call.claim, list[Any]()
        scopes = self._unplaced.get(resource, {})
        if len(scopes) <= (claim.scope in scopes) and not claim.traits & STREAM:
            return found

        for key in [key for scope, keys in scopes.items() if keys and scope != claim.scope for key in keys]:
            self._place(key)
        size, start, end = _size(call), min(call.start, call.end), max(call.start, call.end)
        for each in (_ANY_COUNT,) if size == _NO_COUNT else (size, _NO_COUNT):
            for scope, timeline in self._timelines.get((resource, each), {}).items():
                if scope != claim.scope:
                    found += [entry.key for entry in timeline.during(start, end) if self._may_join(claim, entry.claim)]
        if claim.traits & STREAM:
            end += LONGEST_STREAM if claim.traits & traits.STREAM_REQUEST else 0
            for timeline in self._timelines.get((resource, _STREAMS), {}).values():
                found += [entry.key for entry in timeline.during(start, end)]
        return found

    def _may_join(self, claim: Claim, other: Claim) -> bool:
        """A quick test that spares most of a crowd. It need not be exact, so long as every real pair gets through."""
        if (claim.traits | other.traits) & traits.OUTER:
            return True
        if not self._gateways and ids_differ(claim, other):  # ids prove nothing once either has joined a gateway's span
            return False
        return claim.usage.input == other.usage.input > 0 or same_model(claim, other)

    def _place(self, key: K) -> None:
        call, stream, places = self._entries[key]
        claim, size = call.claim, _size(call)
        del self._unplaced[claim.resource][claim.scope][key]
        entry = _Entry(max(call.start, call.end), next(self._serials), min(call.start, call.end), claim, key)
        places += self._insert(size, claim.scope, entry), self._insert(_ANY_COUNT, claim.scope, entry)
        if stream:
            waits = LONGEST_STREAM if stream == traits.STREAM_REQUEST else 0
            places.append(self._insert(_STREAMS, stream, entry._replace(end=entry.end + waits)))

    def _insert(self, size: int, scope: Hashable, entry: _Entry) -> tuple[_Timeline, _Entry]:
        timelines = self._timelines.setdefault((entry.claim.resource, size), {})
        timeline = timelines.get(scope) or timelines.setdefault(scope, _Timeline())
        insort(timeline.entries, entry)
        timeline.longest = max(timeline.longest, entry.end - entry.start)
        return timeline, entry


def _size(call: Call) -> int:
    found = call.claim.traits
    fits_any = found & traits.INPUT_IN_DOUBT or (found & MAY_MATCH_BY_TIME and is_matched_by_time(call))
    return _NO_COUNT if fits_any else call.claim.usage.input
