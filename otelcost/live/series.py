"""The spend behind /metrics, by a few labels."""

from otelcost.accounting.query import Query
from otelcost.accounting.reach import Reach
from otelcost.accounting.running_bill import difference
from otelcost.accounting.tally import NOTHING, GroupKey, Sum
from otelcost.accounting.tracker import Change
from otelcost.core.doubts import Doubt
from otelcost.pricing.pricer import Pricer

SERIES_KEYS = ("model", "service", "role", "class")
SERIES = Query(SERIES_KEYS)
MOST_SERIES = 500
OTHER = "(other)"

_LONGEST_LABEL = 128


class Series:
    """Past MOST_SERIES, new names are folded together and only the class is told apart."""

    def __init__(self, pricer: Pricer) -> None:
        self._pricer = pricer
        self._sums: dict[GroupKey, Sum] = {}

    def add(self, change: Change) -> None:
        for values, each in difference(change, self._pricer, SERIES).groups.items():
            key: GroupKey = tuple(map(label, values))
            if key not in self._sums and len(self._sums) >= MOST_SERIES:
                key = (OTHER, OTHER, OTHER, key[-1])
            self._sums[key] = self._sums.get(key, NOTHING) + each

    def sums(self, doubts: list[Doubt]) -> dict[GroupKey, Sum]:
        reach = Reach(SERIES_KEYS, doubts, {})
        return {key: reach.applied(key, each) for key, each in self._sums.items()}


def label(value: str | None) -> str:
    return value[:_LONGEST_LABEL] if value else ""
