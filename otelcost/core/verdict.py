"""Bounds, and the one rule that holds them against a limit."""

from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

Amount = int | Decimal | Fraction  # money, dollars, tokens or calls


class Bounds(NamedTuple):
    low: Amount
    total: Amount  # the best figure, and what "spent" means wherever it is shown
    high: Amount | None  # None when nothing bounds it


class Verdict(StrEnum):
    HELD = "held"
    EXCEEDED = "exceeded"
    UNVERIFIABLE = "unverifiable"


class Limit(NamedTuple):
    amount: Amount
    allow_unpriced: bool = False  # hold it against the total, whatever may be missing from that

    def verdict(self, bounds: Bounds) -> Verdict:
        """Spending exactly the limit holds it."""
        if bounds.total > self.amount:
            return Verdict.EXCEEDED
        most = self._most(bounds)
        return Verdict.HELD if most is not None and most <= self.amount else Verdict.UNVERIFIABLE

    def has_room(self, bounds: Bounds) -> bool:
        """Whether it could still hold after more was spent. Whoever can refuse a call asks this first."""
        return self.verdict(bounds) is Verdict.HELD and self._most(bounds) != self.amount

    def _most(self, bounds: Bounds) -> Amount | None:
        return bounds.total if self.allow_unpriced else bounds.high
