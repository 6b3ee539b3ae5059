"""Parents that are missing all over a trace show that a batch was lost, and calls may have gone with it."""

from collections import Counter
from collections.abc import Iterable

from otelcost.core.doubts import LOST_SPANS, Doubt
from otelcost.core.observations import Observation
from otelcost.core.times import HOUR, LATEST, is_dated

# A caller in another service, or a filter that keeps only model spans, leaves orphans of a few kinds.
LEAST_KINDS = 6


class MissingParents:
    """Of one trace, whose spans may come in any order."""

    __slots__ = ("_end", "_has_claims", "_ids", "_kinds", "_orphans", "_start", "_trace_id")

    def __init__(self, trace_id: str) -> None:
        self._trace_id = trace_id
        self._ids: set[str] = {""}
        self._orphans: dict[str, set[str]] = {}  # their names, by the parent that they lack
        self._kinds: Counter[str] = Counter()
        self._has_claims = False
        self._start, self._end = LATEST, 0

    def add(self, observations: Iterable[Observation]) -> Doubt | None:
        for seen in observations:
            self._ids.add(seen.span_id)
            if found := self._orphans.pop(seen.span_id, None):
                self._kinds -= Counter(found)
            if seen.claim:
                self._has_claims = True
                self._start, self._end = min(self._start, seen.start), max(self._end, seen.end)
            elif seen.parent_id not in self._ids and not seen.is_tool:
                names = self._orphans.setdefault(seen.parent_id, set())
                self._kinds[seen.name] += seen.name not in names
                names.add(seen.name)
        if not self._has_claims or min(len(self._orphans), len(self._kinds)) < LEAST_KINDS:
            return None
        is_timed = is_dated(self._start) and is_dated(self._end)
        return Doubt(LOST_SPANS, self._trace_id, *((self._start - HOUR, self._end + HOUR) if is_timed else (0, LATEST)))


def missing_parents(trace_id: str, observations: list[Observation]) -> Doubt | None:
    """Of a whole trace."""
    lacking = {seen.parent_id for seen in observations}
    if len(lacking) >= LEAST_KINDS:
        lacking.difference_update([seen.span_id for seen in observations])
    return MissingParents(trace_id).add(observations) if len(lacking) >= LEAST_KINDS else None
