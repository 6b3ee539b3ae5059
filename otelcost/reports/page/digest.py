"""All that the page needs to know about calls. Digests of parts of a run add up to the digest of the whole."""

from collections.abc import Iterable, Sequence
from itertools import repeat

from msgspec import Struct, field

from otelcost.accounting.split import Priced, Split
from otelcost.accounting.tally import Selection, Tally, tally_of
from otelcost.core.times import DAY, SECOND, is_dated

BREAKDOWNS = ("service", "agent", "user", "role")
MOST_COLUMNS = 62
MOST_TRACES = 10

# Each divides the next, so a part of a run can choose its own step, and be made coarser once the whole is known.
_STEPS = tuple(seconds * SECOND for seconds in (1, 5, 15, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400))


class Digest(Struct):
    tally: Tally = field(default_factory=Tally)
    splits: dict[str, Split] = field(default_factory=dict)  # by each of BREAKDOWNS
    traces: Split = field(default_factory=Split)
    timeline: Split = field(default_factory=Split)  # by the start of a step, and model
    first: int = 0  # when the first and the last dated call started
    last: int = 0

    @property
    def step(self) -> int:
        return next((step for step in _STEPS if self.last - self.first < (MOST_COLUMNS - 1) * step), DAY)

    def add(self, other: Digest) -> None:
        """`other` is left as it was, so it can be kept and added again."""
        self.tally.add(other.tally)
        for key, split in other.splits.items():
            self.splits.setdefault(key, Split()).add(split)
        self.traces.add(other.traces)
        if other.first:
            before = self.step
            self.first, self.last = min(self.first or other.first, other.first), max(self.last, other.last)
            step, parts = self.step, [other.timeline]
            if step != before:
                parts.append(self.timeline)
                self.timeline = Split()
            for part in parts:
                self.timeline.add(part, lambda key: (key[0] - key[0] % step, key[1]))

    def costliest_traces(self) -> list[str]:
        """The traces that the page opens."""
        return self.traces.costliest(MOST_TRACES)


def digest(selection: Selection, by: Sequence[str]) -> Digest:
    result = Digest(tally_of(selection, by), {key: Split() for key in BREAKDOWNS})
    billed = selection.billed()
    if starts := [call.start for calls in billed.values() for call in calls if is_dated(call.start)]:
        result.first, result.last = min(starts), max(starts)
    step = result.step
    for tariff, chosen in billed.items():
        priced = Priced.of(chosen, tariff, result.tally.lines[tariff])
        labels = [call.labels or {} for call in chosen]
        for key, split in result.splits.items():
            split.count(list(map(dict.get, labels, repeat(key))), priced)
        result.traces.count([call.trace_id for call in chosen], priced)
        slots = Split()
        slots.count([call.start // step if is_dated(call.start) else None for call in chosen], priced)
        slots.drop(None)
        result.timeline.add(slots, lambda slot, model=tariff.model: (slot * step, model))  # type: ignore[misc]

    result.traces.drop("")  # a call with no trace id is in no trace
    return result


def merged(parts: Iterable[Digest]) -> Digest:
    whole = Digest()
    for part in parts:
        whole.add(part)
    return whole
