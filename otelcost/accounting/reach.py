"""Which groups a doubt reaches: those whose values the missing calls could have had."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from otelcost.accounting.query import TIME_KEYS, known_value
from otelcost.accounting.tally import NOTHING, UNBOUNDED, GroupKey, Sum
from otelcost.core.doubts import Doubt

_Period = tuple[str, str]  # the first and the last value of a time key
_LAST = "~"


class Reach:
    def __init__(
        self, by: Sequence[str], doubts: Sequence[Doubt], undated: Mapping[GroupKey, Sum], on_all: Sum = NOTHING
    ) -> None:
        """Of `undated`, only the groups with no time are used."""
        self._by = by
        self._on_all = None if on_all.is_complete else on_all
        self._doubts = doubts
        self._times = [at for at, key in enumerate(by) if key in TIME_KEYS]
        self._finest = next((by.index(key) for key in TIME_KEYS if key in by), None)
        finest = self._finest
        self._undated = {key: each.as_doubt() for key, each in undated.items() if finest is None or key[finest] is None}
        periods: dict[tuple[int, ...], dict[GroupKey, list[_Period]]] = defaultdict(lambda: defaultdict(list))
        for doubt in doubts:
            values = tuple(known_value(doubt, "trace" if key == "call" else key) for key in by)
            known = tuple(at for at, value in enumerate(values) if value is not None)
            periods[known][tuple(values[at] for at in known)].append(self._period(doubt))
        # By the positions of the values that are known, then by those values.
        self._periods = {
            known: {values: _joined(some) for values, some in of_values.items()} for known, of_values in periods.items()
        }
        self._met: set[object] = set()

    @property
    def is_empty(self) -> bool:
        return not self._periods and not self._undated and not self._on_all

    def applied(self, key: GroupKey, own: Sum) -> Sum:
        time = None if self._finest is None else key[self._finest]
        if (timeless := self._without_time(key)) in self._undated and (time or not own.calls or self._finest is None):
            self._met.add(timeless)
            own += self._undated[timeless]
        if self._on_all:
            own += self._on_all
        is_reached = False
        for known, of_values in self._periods.items():
            values = tuple(self._value(key, at) for at in known)
            periods = of_values.get(values, ())
            at = bisect_right(periods, (time or "", _LAST))
            if periods and (time is None or (at and periods[at - 1][1] >= time)):
                self._met.add((known, values))
                is_reached = True
        return own + UNBOUNDED if is_reached else own

    def during(self, start: int, end: int) -> bool:
        """Whether calls may be missing from this time, whatever their group."""
        return bool(self._on_all) or any(doubt.start <= end and start <= doubt.end for doubt in self._doubts)

    def unmet(self, left_out: Iterable[GroupKey]) -> list[GroupKey]:
        """A key for each doubt, and each group of calls that were left out, that has reached no group so far."""
        keys = [key for key in left_out if key not in self._met]
        for known, of_values in self._periods.items():
            for values in of_values:
                if (known, values) not in self._met:
                    given = dict(zip(known, values, strict=True))
                    keys.append(tuple(given.get(at) for at in range(len(self._by))))
        return list(dict.fromkeys(keys))

    def _value(self, key: GroupKey, at: int) -> str | None:
        """The calls of a trace stand in for one that is missing from it."""
        return (key[at] or "").rsplit("/", 1)[0] if self._by[at] == "call" else key[at]

    def _without_time(self, key: GroupKey) -> GroupKey:
        return tuple(None if at in self._times else value for at, value in enumerate(key)) if self._times else key

    def _period(self, doubt: Doubt) -> _Period:
        if self._finest is None:
            return "", _LAST
        name = TIME_KEYS[self._by[self._finest]]
        return name(doubt.start), name(doubt.end)


def _joined(periods: list[_Period]) -> list[_Period]:
    joined: list[_Period] = []
    for first, last in sorted(set(periods)):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], last)
        else:
            joined.append((first, last))
    return joined
