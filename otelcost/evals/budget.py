"""One target's wallet, and how many attempts it can afford to have in flight."""

from collections.abc import Sequence

from otelcost.accounting.tally import Sum
from otelcost.core.money import Money
from otelcost.core.verdict import Limit
from otelcost.evals.attempt import Attempt
from otelcost.evals.bill import SuiteBill
from otelcost.pricing.pricer import CostClass
from otelcost.reports import gates


class SuiteWallet:
    def __init__(self, limit: Limit, reads_traces: bool) -> None:
        self.halt: str | None = None  # the reason; once given, it stays
        self._limit = limit
        self._bill = SuiteBill(reads_traces)
        self._dearest: Money = 0
        self._longest = 1
        self._samples = 0
        self._judges: set[str] = set()  # whose cost is in the samples

    def settle(self, attempt: Attempt) -> None:
        self._dearest = max(self._dearest, self._bill.add(attempt).amount)
        if attempt.status in ("passed", "failed"):
            self._samples += 1
            self._judges |= attempt.judges
            self._longest = max(self._longest, _length(attempt))
        was_stopped = attempt.untraced in ("cut_short", "left_running")
        if was_stopped and not self._limit.allow_unpriced:  # as unknown as an unpriced call
            self.halt = (
                self.halt or f"{attempt.case.id} was stopped before it could report its spend, which is unpriced"
            )

    def refusal(self) -> str | None:
        """Why no more may be spent. Being asked once the money is gone is what halts a run."""
        self.halt = self.halt or gates.why_spent(self._bill.priced, self._limit)
        self.close()
        return self.halt

    def close(self) -> None:
        """An unpriced call halts a run even when it was the last."""
        if not self.halt and self._bill.priced.unpriced_calls and not self._limit.allow_unpriced:
            tariff = next(each for each in self._bill.tally.lines if each.cost_class is CostClass.UNPRICED)
            self.halt = gates.why_unpriced_halts(tariff, self._limit)

    def can_add_to(self, in_flight: Sequence[Attempt]) -> bool:
        """One more, if each attempt in flight costs as much as the dearest so far, or more for a longer case.

        So only the last attempt can cross the limit. The width grows with the evidence, from one.
        """
        if not in_flight:
            return True
        so_far = [each.running + each.spent() for each in in_flight]
        is_blind = not self._limit.allow_unpriced and any(each.unpriced_calls for each in so_far)
        has_new_judge = any(each.judges - self._judges for each in in_flight)
        if len(in_flight) > self._samples or is_blind or has_new_judge:
            return False
        dearest = max(self._dearest, *(each.amount for each in so_far))
        expected = sum(dearest * max(_length(each), self._longest) // self._longest for each in in_flight)
        return self._limit.has_room((self._bill.priced + Sum(amount=expected)).priced_bounds)


def _length(attempt: Attempt) -> int:
    return len(attempt.case.input or "") + sum(map(len, attempt.case.context or ()))
