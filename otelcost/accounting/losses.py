"""A span that claims more tokens than the calls below it shows that calls are missing."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from otelcost.accounting.merge import is_counted
from otelcost.core import traits
from otelcost.core.doubts import LOST_SPANS, Doubt
from otelcost.core.observations import Call, SpanKey
from otelcost.core.times import LATEST, is_dated

# Words of labels that say nothing about the request next to it, which may be a sub-agent's or a judge's.
_OF_ONE_REQUEST = ("model", "provider", "system", "agent", "role", "operation", "tool")


class LateCounts(NamedTuple):
    """The counts that a call got from a copy, after its trace had been judged."""

    call: SpanKey
    input: int
    output: int


class Shortfall(Struct, frozen=True):
    """The tokens that a wrapper claims and no call below it shows."""

    doubt: Doubt
    input: int
    output: int
    awaited: tuple[str, ...] = ()  # the calls below it that have no counts, by span id
    counted: frozenset[str] = frozenset()  # those that have, and so explain nothing more

    def is_explained(self, counts_of: Callable[[SpanKey], LateCounts | None]) -> bool:
        trace_id = self.doubt.trace_id
        late = {
            counts
            for span_id in self.awaited
            if (counts := counts_of((trace_id, span_id)))
            if counts.call[0] != trace_id or counts.call[1] not in self.counted
        }
        return sum(each.input for each in late) >= self.input and sum(each.output for each in late) >= self.output


def late_counts(call: Call) -> LateCounts | None:
    claim = call.claim
    if claim.traits & traits.UNDER_A_CLAIM and is_counted(claim):
        return LateCounts(call.key, claim.usage.input, claim.usage.output)
    return None


def lost_spans(wrapper: Call, below: Iterable[Call]) -> Doubt:
    """The missing calls ran while the wrapper did, and had the labels that it shares with all the calls below it."""
    shared = {
        (key, value) for key, value in (wrapper.labels or {}).items() if not any(map(key.__contains__, _OF_ONE_REQUEST))
    }
    for call in below if shared else ():
        shared.intersection_update((call.labels or {}).items())
    is_timed = is_dated(wrapper.start) and wrapper.start <= wrapper.end < LATEST
    start, end = (wrapper.start, wrapper.end) if is_timed else (0, LATEST)
    return Doubt(LOST_SPANS, wrapper.trace_id, start, end, tuple(sorted(shared)), wrapper.span_id)
