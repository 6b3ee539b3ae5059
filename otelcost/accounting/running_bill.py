"""Totals that follow a tracker's changes."""

from otelcost.accounting.query import EVERYTHING, Query
from otelcost.accounting.tally import NOTHING, Sum, Tally, tally
from otelcost.accounting.tracker import Change
from otelcost.core.doubts import Doubt
from otelcost.pricing.pricer import Pricer


def difference(change: Change, pricer: Pricer, query: Query) -> Tally:
    result = tally(change.added, pricer, query)
    if change.withdrawn:
        result.add(-tally(change.withdrawn, pricer, query))
    return result


class RunningBill:
    """The bill of a tracker's calls, kept up from its changes."""

    def __init__(self, pricer: Pricer) -> None:
        self.pricer = pricer
        self.tally = Tally()
        self.doubts: set[Doubt] = set()
        self._priced = NOTHING

    def apply(self, change: Change) -> None:
        changed = difference(change, self.pricer, EVERYTHING)
        self.tally.add(changed)
        self._priced = sum(changed.lines.values(), self._priced)
        self.doubts -= change.settled
        self.doubts |= change.raised

    @property
    def total(self) -> Sum:
        """As a Bill's, in a time that does not grow with the number of models."""
        return self._priced + Sum(unbounded=len(self.doubts)) if self.doubts else self._priced
